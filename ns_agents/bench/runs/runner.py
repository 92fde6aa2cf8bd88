"""Running jobs so that no finished one is ever lost or repeated."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ns_agents.bench.runs import workers
from ns_agents.bench.runs.jobs import Job, Problem, execute
from ns_agents.bench.runs.records import Failure, Finished, Fit
from ns_envs.files import atomic_write, write_text


def progress_bars(console: Console | None) -> Progress:
    """Silent without a console."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    return Progress(*columns, console=console, disable=console is None)


class Runner:
    """Keeps each finished job in `out/fits`, under a key that any change of data, code or settings changes."""

    def __init__(self, out: Path, mapper: workers.Mapper[Job], console: Console | None) -> None:
        self.out, self._map, self._console = out, mapper, console
        self.failures: list[Failure] = []

    def _record(self, job: Job) -> Path:
        return self.out / "fits" / f"{job.key}.json"

    def __call__(self, jobs: Sequence[Job]) -> list[list[Fit]]:
        """Each job's fits, in order. A job that failed has none, and adds to `failures`."""
        to_do = list({job.key: job for job in jobs if not self._record(job).exists()}.values())
        if self._console and len(to_do) < len(jobs):
            self._console.print(f"Reusing {len(jobs) - len(to_do)} finished fit(s).")
        with progress_bars(self._console if to_do else None) as progress:
            bars = {label: progress.add_task(label, total=n) for label, n in Counter(j.label for j in to_do).items()}
            for job, result in self._map(execute, to_do):
                if isinstance(result, workers.Crash):
                    self.fail(job.label, job.seed, result)
                else:
                    self._store(job, *result)
                progress.advance(bars[job.label])
        return [Finished.read(path).fits if path.exists() else [] for path in map(self._record, jobs)]

    def fail(self, algo: str, seed: int, crash: workers.Crash) -> None:
        self.failures.append(Failure(algo=algo, seed=seed, error=crash.message))
        write_text(self.out / "errors" / f"{_file_name(algo, seed)}.txt", crash.details or crash.message)

    def _store(self, job: Job, finished: Finished, policy: bytes | None) -> None:
        if policy is not None:
            finished.fits[0].policy_file = f"policies/{_file_name(job.label, job.seed)}-{job.key[:8]}.npz"
            with atomic_write(self.out / finished.fits[0].policy_file) as file:
                file.write(policy)
        finished.write(self._record(job))  # last, so that a record always has its policy


def _file_name(algo: str, seed: int) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', algo)[-60:].strip('-')}-seed{seed}"


@contextmanager
def running(
    problems: Sequence[Problem],
    out: Path,
    n_workers: int | None = None,
    cluster: str | None = None,
    console: Console | None = None,
) -> Iterator[Runner]:
    (out / "fits").mkdir(parents=True, exist_ok=True)  # a folder that cannot be written fails before training
    with workers.pool({problem.fingerprint: problem for problem in problems}, n_workers, cluster) as mapper:
        yield Runner(out, mapper, console)
