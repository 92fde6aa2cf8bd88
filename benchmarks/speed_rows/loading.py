"""Reading the PhysioNet 2012 stays, and users' tables."""

import atexit
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pandas as pd

import ns_envs
from ns_envs.readers.physionet.files import locate, stay_files

from .timing import Trial, timed

SETS = "abc"
PUBLISHED_STAYS = 12_000


def _scratch() -> Path:
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    return folder


def _unpack(data: Path, letter: str, n_stays: int, folder: Path) -> list[Path]:
    """Write the first stays of a set and their outcomes into `folder`."""
    archive, outcomes = locate(data, letter)
    files = dict(sorted(stay_files(archive).items())[:n_stays])
    table = pd.read_csv(outcomes)
    table[table["RecordID"].isin(files)].to_csv(folder / outcomes.name, index=False)
    for record, content in files.items():
        (folder / f"{record}.txt").write_bytes(content)
    return [folder / f"{record}.txt" for record in files]


def _repack(data: Path, stays_a_set: int) -> Path:
    """Smaller archives of the published kinds."""
    folder = _scratch()
    for letter in "ab":
        with zipfile.ZipFile(folder / f"set-{letter}.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
            for file in _unpack(data, letter, stays_a_set, folder):
                zipped.write(file, file.name)
    with tarfile.open(folder / "set-c.tar.gz", "w:gz", format=tarfile.GNU_FORMAT) as tar:
        for file in _unpack(data, "c", stays_a_set, folder):
            tar.add(file, file.name)
    return folder


def physionet(data: Path, n_stays: int) -> Trial:
    folder = data if n_stays == PUBLISHED_STAYS else _repack(data, n_stays // len(SETS))
    return timed(lambda: ns_envs.load_task("oxygen", folder))


def pandas_by_file(data: Path, n_stays: int) -> Trial:
    folder = _scratch()
    files = [file for letter in SETS for file in _unpack(data, letter, n_stays // len(SETS), folder)]
    return timed(lambda: pd.concat([pd.read_csv(file) for file in files], keys=[file.stem for file in files]))


def write_table(n_patients: int, path: Path) -> Trial:
    """Runs in a process of its own, so that writing adds nothing to the reader's memory."""
    frame = ns_envs.draw_cohort(ns_envs.load_simulator("sepsis"), n_patients).to_frame()
    return timed(lambda: frame.to_csv(path, index=False, float_format="%.4g"))


def table(path: Path) -> Trial:
    read = ns_envs.read_table  # imported here, off the clock
    return timed(lambda: read(path))
