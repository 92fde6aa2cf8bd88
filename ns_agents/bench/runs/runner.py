"""Running jobs so that no finished one is ever lost or repeated."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ns_agents.bench.runs import workers
from ns_agents.bench.runs.jobs import Job, Problem, execute
from ns_agents.bench.runs.records import Failure, Finished, Fit
from ns_envs.files import atomic_write, write_text

# A file's name holds the end of the agent's name, which may be a long path, and the start of the job's key.
NAME_LENGTH = 60
KEY_LENGTH = 8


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
    """Keeps each finished job in `out/fits`, under a key that any change of data, code or settings changes.

    Attributes:
        failures: Every failure so far, on any problem.
    """

    def __init__(self, out: Path, mapper: workers.Mapper[Job], console: Console | None) -> None:
        self.out = out
        self.failures: list[Failure] = []
        self._failure_by_key: dict[str, Failure] = {}
        self._map = mapper
        self._console = console

    def __call__(self, jobs: Sequence[Job]) -> list[list[Fit]]:
        """Each job's fits, in order. A job that failed has none, and adds to `failures`."""
        unfinished = {job.key: job for job in jobs if not self._record_path(job).exists()}
        if self._console and len(unfinished) < len(jobs):
            self._console.print(f"Reusing {len(jobs) - len(unfinished)} finished fit(s).")
        if unfinished:
            self._run(list(unfinished.values()))
        paths = map(self._record_path, jobs)
        return [Finished.read(path).fits if path.exists() else [] for path in paths]

    def failures_of(self, jobs: Iterable[Job]) -> list[Failure]:
        """The failures of these jobs alone, in their order."""
        return [self._failure_by_key[job.key] for job in jobs if job.key in self._failure_by_key]

    def fail(self, algo: str, seed: int, crash: workers.Crash, key: str = "") -> Failure:
        """Record a failure, and write its traceback to `out/errors`. `key` is that of its job, if it had one."""
        failure = Failure(algo=algo, seed=seed, error=crash.message)
        self.failures.append(failure)
        write_text(self.out / "errors" / f"{_file_name(algo, seed, key)}.txt", crash.details or crash.message)
        return failure

    def _run(self, jobs: list[Job]) -> None:
        with progress_bars(self._console) as progress:
            totals = Counter(job.label for job in jobs)
            bars = {label: progress.add_task(label, total=total) for label, total in totals.items()}
            for job, result in self._map(execute, jobs):
                if isinstance(result, workers.Crash):
                    self._failure_by_key[job.key] = self.fail(job.label, job.seed, result, job.key)
                else:
                    self._store(job, *result)
                progress.advance(bars[job.label])

    def _record_path(self, job: Job) -> Path:
        return self.out / "fits" / f"{job.key}.json"

    def _store(self, job: Job, finished: Finished, policy: bytes | None) -> None:
        if policy is not None:
            policy_file = f"policies/{_file_name(job.label, job.seed, job.key)}.npz"
            with atomic_write(self.out / policy_file) as file:
                file.write(policy)
            finished.fits[0].policy_file = policy_file
        finished.write(self._record_path(job))  # last, so that a record always has its policy


def _file_name(algo: str, seed: int, key: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", algo)[-NAME_LENGTH:].strip("-")
    suffix = f"-{key[:KEY_LENGTH]}" if key else ""
    return f"{name}-seed{seed}{suffix}"


@contextmanager
def running(
    problems: Sequence[Problem],
    out: Path,
    n_workers: int | None = None,
    cluster: str | None = None,
    console: Console | None = None,
) -> Iterator[Runner]:
    """A context that gives a `Runner`, whose workers end with it.

    Args:
        problems: All that the jobs will refer to.
        out: The folder for finished fits, policies and errors.
        n_workers: The number of local processes. By default, one for each core.
        cluster: The address of a Dask scheduler to use instead.
        console: Where to show progress, if anywhere.
    """
    (out / "fits").mkdir(parents=True, exist_ok=True)  # a folder that cannot be written fails before training
    by_fingerprint = {problem.fingerprint: problem for problem in problems}
    with workers.pool(by_fingerprint, n_workers, cluster) as mapper:
        yield Runner(out, mapper, console)
