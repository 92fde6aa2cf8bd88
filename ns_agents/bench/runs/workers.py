"""Doing pieces of work side by side: in local processes, or on a Dask cluster.

Each worker gets the shared data once, and does one piece at a time on one thread, so the numbers do not depend
on where they were computed.
"""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import loky
from threadpoolctl import threadpool_limits

from ns_envs.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")
# Calls `function(item, shared)` for each item, and yields (item, result or Crash) as they finish.
Mapper = Callable[[Callable[[Item, Any], Any], Sequence[Item]], Iterator[tuple[Item, Any]]]

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# loky would take an imported torch for a leak, and restart the worker.
WORKER_ENV = ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}
CONNECT_SECONDS = 20
TERMINATED = 143  # the shell's status for SIGTERM
# A worker's shared data, by the name of its pool. A Dask worker can serve several pools, a local one only its own.
_shared: dict[str, Any] = {}
LOCAL_POOL = "local"
_one_at_a_time = threading.Lock()  # agents seed global generators


@dataclass(frozen=True)
class Crash:
    """A piece of work that failed.

    Attributes:
        message: The kind of error, and after a colon its message.
        details: The whole traceback.
        stack: The lines of code that led to the error. Unlike a message, they cannot quote any data.
    """

    message: str
    details: str = ""
    stack: str = ""

    @classmethod
    def of(cls, error: BaseException) -> "Crash":
        details = "".join(traceback.format_exception(error))
        stack = "".join(traceback.format_tb(error.__traceback__))
        return cls(f"{type(error).__name__}: {error}", details, stack)

    def without_message(self) -> "Crash":
        """Only the kind of error and where it arose, since a message may quote a patient's data."""
        kind = self.message.partition(":")[0]
        return Crash(kind, f"{self.stack}{kind}\n", self.stack)


@dataclass(frozen=True)
class Pool:
    """Workers, to be called as a `Mapper`. A cluster may gain or lose some after they were counted."""

    mapper: Mapper[Any]
    n_workers: int

    def __call__(self, function: Callable[[Item, Any], Any], items: Sequence[Item]) -> Iterator[tuple[Item, Any]]:
        return self.mapper(function, items)


def attempt(function: Callable[..., Result], *arguments: Any) -> Result | Crash:
    """What the function returns, or else how it failed."""
    try:
        return function(*arguments)
    except (Exception, SystemExit) as error:
        return Crash.of(error)


def _keep(name: str, shared: Any) -> None:
    _shared[name] = shared


def _start_worker(shared: Any, lifeline: Connection) -> None:
    """Only the command holds the other end of the pipe `lifeline`, so that closes however the command ends."""

    def end_with_the_command() -> None:
        multiprocessing.connection.wait([lifeline])
        os._exit(TERMINATED)

    threading.Thread(target=end_with_the_command, daemon=True).start()
    _keep(LOCAL_POOL, shared)


def _do(function: Callable[[Any, Any], Any], item: Any, name: str) -> Any:
    with _one_at_a_time, threadpool_limits(1):
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(1)
        return attempt(lambda: function(item, _shared[name]))


@contextmanager
def _local(shared: Any, n_workers: int) -> Iterator[Pool]:
    lifeline, own_end = multiprocessing.Pipe(duplex=False)
    # An executor for each worker: when a process dies, its executor fails every piece that it holds.
    new_executor = partial(
        loky.ProcessPoolExecutor, 1, initializer=_start_worker, initargs=(shared, lifeline), env=WORKER_ENV
    )
    executors = [new_executor() for _ in range(n_workers)]

    def run(function: Callable[[Any, Any], Any], items: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        waiting = deque(items)
        idle = list(range(n_workers))
        running: dict[futures.Future[Any], tuple[int, Any]] = {}
        while waiting or running:
            while waiting and idle:
                worker = idle.pop()
                item = waiting.popleft()
                future = executors[worker].submit(_do, function, item, LOCAL_POOL)
                running[future] = worker, item
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                worker, item = running.pop(future)
                idle.append(worker)
                if future.exception() is None:
                    yield item, future.result()
                else:
                    executors[worker].shutdown(kill_workers=True)
                    executors[worker] = new_executor()
                    yield item, Crash("Its process died, perhaps out of memory.", str(future.exception()))

    try:
        yield Pool(run, n_workers)
    finally:
        for executor in executors:
            executor.shutdown(kill_workers=True)
        own_end.close()
        lifeline.close()


@contextmanager
def _cluster(shared: Any, address: str) -> Iterator[Pool]:
    try:
        import distributed
    except ImportError:
        raise InputError("--cluster needs Dask: install this package with its `dask` extra.") from None
    name = uuid.uuid4().hex

    class Share(distributed.WorkerPlugin):  # unlike scattered data, it also reaches workers that start later
        def setup(self, worker: Any) -> None:
            _keep(name, shared)

        def teardown(self, worker: Any) -> None:
            _forget(name)

    def run(function: Callable[[Any, Any], Any], items: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        running = {}
        for item in items:
            future = client.submit(partial(_do, function, item, name), key=uuid.uuid4().hex)
            running[future] = item
        for future in distributed.as_completed(list(running), loop=client.loop):
            result = future.result() if future.status == "finished" else Crash("It was lost on the cluster.")
            yield running.pop(future), result

    with distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False) as client:
        client.register_plugin(Share(), name=name)
        try:
            yield Pool(run, len(client.nthreads()))
        finally:
            client.unregister_worker_plugin(name)


def _forget(name: str) -> None:
    """The plugin travels by value, so only a function of this module can reach the worker's own `_shared`."""
    _shared.pop(name, None)


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """By default SIGTERM skips all cleaning up, which would leave the data on a cluster's workers."""
    if threading.current_thread() is not threading.main_thread():  # no other may set a handler
        yield
        return
    earlier_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)


@contextmanager
def pool(shared: Any, n_workers: int | None = None, cluster: str | None = None) -> Iterator[Pool]:
    """A context that gives a `Pool`, and ends its workers on leaving.

    Args:
        shared: The data that every piece of work gets.
        n_workers: The number of local processes. By default, one for each core.
        cluster: The address of a Dask scheduler to use instead.
    """
    if n_workers is not None and n_workers < 1:
        raise InputError(f"--workers must be at least 1, not {n_workers}.")
    place = _cluster(shared, cluster) if cluster else _local(shared, n_workers or loky.cpu_count())
    with _unwinding_on_sigterm(), place as started:
        yield started
