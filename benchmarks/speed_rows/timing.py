"""Running the sides of a comparison in fresh processes, turn by turn."""

import importlib
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, redirect_stderr
from dataclasses import dataclass
from functools import cache
from io import StringIO
from typing import Any

import numpy as np

# Does the work once and returns the seconds for each unit of it.
Trial = Callable[[], float]
# "module.function" of this package, then its arguments. The function prepares the work and returns a trial.
Side = tuple[Any, ...]


class GaveUp(float):
    """The seconds spent by a peer that never reached its goal: a lower bound on those it needs."""


@dataclass(frozen=True)
class Timings:
    """One side's seconds in each turn, its peak memory, and whether it ever gave up."""

    seconds: np.ndarray
    peak_mb: float
    gave_up: bool


def timed(work: Callable[[], object], units: float = 1) -> Trial:
    """Processor time over all threads, so that neither extra threads nor a busy machine favour a side."""

    def trial() -> float:
        start = time.process_time()
        work()
        return (time.process_time() - start) / units

    return trial


def peak_mb(who: int) -> float:
    bytes_a_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(who).ru_maxrss * bytes_a_unit / 1e6


@cache
def _prepared(side: Side) -> Any:
    name, *arguments = side
    module, function = name.split(".")
    with redirect_stderr(StringIO()):  # the peers import the legacy `gym`, which prints a banner
        prepare = getattr(importlib.import_module(f".{module}", __package__), function)
        return prepare(*arguments)


def _run(side: Side) -> tuple[float, float]:
    """One turn of a side, in its own process: the seconds, and the peak memory so far."""
    trial = _prepared(side)
    seconds = trial()
    return seconds, max(peak_mb(resource.RUSAGE_SELF), peak_mb(resource.RUSAGE_CHILDREN))


def _own_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def apart(side: Side) -> Any:
    """What a side's function returns, in another process. Later ones would inherit this one's peak of memory."""
    with _own_process() as pool:
        return pool.submit(_prepared, side).result()


def measure(sides: Sequence[Side], repeats: int) -> list[Timings]:
    """Each side has a process of its own, and only one works at a time."""
    turns: list[list[tuple[float, float]]] = [[] for _ in sides]
    with ExitStack() as stack:
        pools = [stack.enter_context(_own_process()) for _ in sides]
        for _ in range(repeats):
            for side, pool, own_turns in zip(sides, pools, turns, strict=True):
                own_turns.append(pool.submit(_run, side).result())
    return [_timings(own_turns) for own_turns in turns]


def _timings(turns: list[tuple[float, float]]) -> Timings:
    seconds, peaks = zip(*turns, strict=True)
    gave_up = any(isinstance(spent, GaveUp) for spent in seconds)
    return Timings(np.array(seconds), max(peaks), gave_up)
