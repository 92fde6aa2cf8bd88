"""One command at a time in an output folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from ns_envs.errors import InputError

LOCK_FILE = ".lock"


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder, and refuse other commands that want it. The lock ends with the process, even a killed one."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK_FILE, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another run is writing to {folder}. Wait for it to end, or choose another --out.") from None
    try:
        yield
    finally:
        lock.release()
