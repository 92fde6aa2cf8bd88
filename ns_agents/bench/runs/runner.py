"""Running jobs so that no finished one is ever lost or repeated."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ns_agents.bench.runs import workers
from ns_agents.bench.runs.execution import Result, execute
from ns_agents.bench.runs.groups import Group, grouped
from ns_agents.bench.runs.jobs import Job, Problem
from ns_agents.bench.runs.records import Failure, Finished, Fit
from ns_agents.bench.text import printable
from ns_agents.clinical.variables import counted
from ns_envs.errors import InputError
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

    Args:
        out: The folder for finished fits, policies and errors.
        pool: Where jobs run.
        problems: Those that its workers hold, by fingerprint. Errors on real patients are written without a message.
        console: Where to show progress, if anywhere.

    Attributes:
        failures: Every failure so far, on any problem.
    """

    def __init__(self, out: Path, pool: workers.Pool, problems: Mapping[str, Problem], console: Console | None) -> None:
        self.out = out
        self.failures: list[Failure] = []
        self._failure_by_key: dict[str, Failure] = {}
        self._pool = pool
        self._problems = problems
        self._console = console

    def __call__(self, jobs: Sequence[Job]) -> list[list[Fit]]:
        """Each job's fits, in order. A job that failed has none, and adds to `failures`."""
        unfinished = {job.key: job for job in jobs if not self._is_finished(job)}
        n_finished = sum(job.key not in unfinished for job in jobs)
        if self._console and n_finished:
            self._console.print(f"Reusing {counted(n_finished, 'finished fit')}.")
        for job in unfinished.values():
            self._record_path(job).unlink(missing_ok=True)  # or a failure would pass for the success that it replaces
        if unfinished:
            self._run(list(unfinished.values()))
        paths = map(self._record_path, jobs)
        return [Finished.read(path).fits if path.exists() else [] for path in paths]

    def policy_of(self, fit: Fit | None) -> bytes | None:
        """The content of a fit's stored policy, if it has one."""
        return (self.out / fit.policy_file).read_bytes() if fit and fit.policy_file else None

    def failures_of(self, jobs: Iterable[Job]) -> list[Failure]:
        """The failures of these jobs alone, in their order."""
        return [self._failure_by_key[job.key] for job in jobs if job.key in self._failure_by_key]

    def fail(self, algo: str, seed: int, crash: workers.Crash, job: Job | None = None) -> Failure:
        """Record a failure, and write its traceback to `out/errors`. There is no `job` if the agent was never made."""
        failure = Failure(algo=algo, seed=seed, error=crash.message)
        self.failures.append(failure)
        if job and self._problems[job.problem].has_real_patients:
            crash = crash.without_message()
        name = _file_name(algo, seed, job)
        lines = (crash.details or crash.message).split("\n")
        write_text(self.out / "errors" / f"{name}.txt", "\n".join(map(printable, lines)))
        return failure

    def _is_finished(self, job: Job) -> bool:
        """Whether the job's record and its policy are both there, and whole."""
        try:
            fits = Finished.read(self._record_path(job)).fits
            has_policies = all(_is_intact(self.out / fit.policy_file) for fit in fits if fit.policy_file)
        except (FileNotFoundError, InputError, zipfile.BadZipFile):
            return False
        has_results = job.only_trains or all(fit.evaluation for fit in fits)
        return has_policies and has_results and len(fits) > 0

    def _run(self, jobs: list[Job]) -> None:
        with progress_bars(self._console) as progress:
            totals = Counter(job.label for job in jobs)
            bars = {label: progress.add_task(printable(label), total=total) for label, total in totals.items()}
            for job, result in self._results(grouped(jobs, self._problems, self._pool.n_workers)):
                if isinstance(result, workers.Crash):
                    self._failure_by_key[job.key] = self.fail(job.label, job.seed, result, job)
                else:
                    self._store(job, *result)
                progress.advance(bars[job.label])

    def _results(self, groups: list[Group]) -> Iterator[tuple[Job, Result | workers.Crash]]:
        """A group may fail for one fit that diverges, or for want of memory. Its jobs are then tried one by one."""
        alone: list[Group] = []
        for group, results in self._pool(execute, groups):
            if not isinstance(results, workers.Crash):
                yield from zip(group, results, strict=True)
            elif len(group) == 1:
                yield group[0], results
            else:
                alone += [(job,) for job in group]
        if alone:
            yield from self._results(alone)

    def _record_path(self, job: Job) -> Path:
        return self.out / "fits" / f"{job.key}.json"

    def _store(self, job: Job, finished: Finished, policy: bytes | None) -> None:
        if policy is not None:
            policy_file = f"policies/{_file_name(job.label, job.seed, job)}.npz"
            with atomic_write(self.out / policy_file) as file:
                file.write(policy)
            finished.fits[0].policy_file = policy_file
        finished.write(self._record_path(job))  # last, so that a record always has its policy


def _is_intact(policy_file: Path) -> bool:
    with zipfile.ZipFile(policy_file) as archive:
        return archive.testzip() is None


def _file_name(algo: str, seed: int, job: Job | None) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", algo)[-NAME_LENGTH:].strip("-")
    if job is None:
        return f"{name}-seed{seed}"
    fold = "" if job.held_out is None else f"-fold{job.held_out}"
    return f"{name}-seed{seed}{fold}-{job.key[:KEY_LENGTH]}"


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
    with workers.pool(by_fingerprint, n_workers, cluster) as pool:
        yield Runner(out, pool, by_fingerprint, console)
