"""Finding the PhysioNet 2012 files in a folder and reading their bytes. Nothing is unpacked to disk."""

import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ns_envs.errors import InputError

# A published set has 4,000 stays and 28 MB.
MAX_SET_STAYS = 40_000
MAX_SET_BYTES = 300_000_000
HEAD_BYTES = 1000  # a stay's RecordID row lies within these
STAY_FILE = re.compile(r"(?:^|[/\\])(\d{1,15})\.txt$", re.IGNORECASE)
HOW_TO_GET = "`ns-bench download oxygen` fetches the PhysioNet 2012 files."

# A file's name, its size, and how to read it.
Member = tuple[str, int, Callable[[], bytes]]


def locate(folder: Path, letter: str) -> tuple[Path, Path]:
    """A set's stays and its outcomes. An archive comes before a folder, which may be half unpacked."""
    if not folder.is_dir():
        problem = "is a file; give the folder that holds it" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}. {HOW_TO_GET}")
    present = {path.name.lower(): path for path in folder.iterdir()}

    def first_of(*names: str) -> Path:
        for name in names:
            if name.lower() in present:
                return present[name.lower()]
        raise InputError(f"{folder} has no {' or '.join(names)}. {HOW_TO_GET}")

    stays = first_of(*(f"set-{letter}{ending}" for ending in (".zip", ".tar.gz", ".tgz", ".tar", "")))
    return stays, first_of(f"Outcomes-{letter}.txt", f"Outcomes-{letter}.csv")


def stay_files(path: Path) -> dict[int, bytes]:
    """The content of each stay's file, by record id."""
    contents: dict[int, bytes] = {}
    total = 0
    try:
        for name, size, read in _members(path):
            total += size
            if total > MAX_SET_BYTES or len(contents) >= MAX_SET_STAYS:
                limit = f"{MAX_SET_STAYS:,} stays or {MAX_SET_BYTES // 10**6} MB"
                raise InputError(f"{path} is past the limit of {limit}, ten times a published set.")
            match = STAY_FILE.search(name)
            if not match:
                continue
            record = int(match[1])
            content = read()
            if b"recordid" not in content[:HEAD_BYTES].lower():
                raise InputError(f"{path}: {name} is empty or damaged; no RecordID row leads it.")
            if contents.setdefault(record, content) != content:
                raise InputError(f"{path} holds two different files for stay {match[1]}.")
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise InputError(f"{path} is damaged or unreadable ({error}). {HOW_TO_GET}") from error
    return contents


def _members(path: Path) -> Iterator[Member]:
    if path.is_dir():
        for file in path.rglob("*.[tT][xX][tT]"):
            yield file.name, file.stat().st_size, file.read_bytes
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            for entry in zipped.infolist():
                yield entry.filename, entry.file_size, partial(zipped.read, entry)
    else:
        with tarfile.open(path) as tar:
            for member in tar:
                if member.isfile() and (stream := tar.extractfile(member)):
                    yield member.name, member.size, stream.read
            # gzip verifies its checksum only at the end of the stream, which tarfile never reaches.
            tar.fileobj.read(2**20)
