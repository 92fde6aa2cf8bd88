"""The PhysioNet/CinC Challenge 2012 stays (Silva, Moody, Scott, Celi and Mark), hour by hour."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from ns_envs.errors import InputError
from ns_envs.files import PathLike
from ns_envs.readers.physionet.files import locate, stay_files

HOURS = 48
MIN_DAYS, MAX_DAYS = 2, 30
MAX_GAP_HOURS, CARRY_HOURS = 8, 5
MISSING = -1
FILES_AT_ONCE = 400  # few enough that each block reuses the memory of the last
# What a living patient's reading can be. RespRate is left out: the files hold it only for stays that are
# never ventilated, so it would tell the future.
# fmt: off
LIMITS = {
    "Age": (10, 120), "Gender": (0, 1), "Height": (100, 250), "ICUType": (1, 4), "Weight": (20, 400),
    "Albumin": (0.5, 7), "ALP": (1, 10_000), "ALT": (1, 50_000), "AST": (1, 50_000), "Bilirubin": (0.05, 100),
    "BUN": (1, 300), "Cholesterol": (10, 1_000), "Creatinine": (0.1, 30), "DiasABP": (5, 250),
    "FiO2": (0.21, 1), "GCS": (3, 15), "Glucose": (5, 2_500), "HCO3": (2, 60), "HCT": (5, 75),
    "HR": (10, 300), "K": (1, 13), "Lactate": (0.1, 40), "Mg": (0.2, 15), "MAP": (10, 250), "Na": (90, 190),
    "NIDiasABP": (5, 250), "NIMAP": (10, 250), "NISysABP": (20, 300), "PaCO2": (5, 200), "PaO2": (15, 700),
    "pH": (6.3, 8), "Platelets": (1, 3_000), "SaO2": (20, 100), "SysABP": (20, 300), "Temp": (24, 45),
    "TroponinI": (0, 200), "TroponinT": (0, 100), "Urine": (0, 5_000), "WBC": (0, 1_000),
}
# fmt: on
MEASURES = tuple(LIMITS)
N_DESCRIPTORS = 5  # the first measures; stamped 00:00, they describe the admission
VENTILATION, NEW_FILE, UNUSED, UNKNOWN = range(len(MEASURES), len(MEASURES) + 4)
CODES = {name.lower(): code for code, name in enumerate(MEASURES)} | {
    "mechvent": VENTILATION,
    "new file": NEW_FILE,
    **dict.fromkeys(("parameter", "recordid", "resprate"), UNUSED),
}
TIME = re.compile(r"(\d{1,3}):([0-5]\d)(?::00)?")


@dataclass(frozen=True)
class ChallengeSet:
    """One set. `charted[stay, t]` is the latest hourly mean of each measure before hour t, or NaN.

    t runs from 0, which has only the admission descriptors, to 48. `ventilated` is `[stays, 48]`.
    """

    ids: np.ndarray
    days: np.ndarray
    died: np.ndarray
    charted: np.ndarray
    ventilated: np.ndarray
    notes: dict[str, int]


def read_sets(folder: PathLike, *, ventilated_only: bool = True) -> list[ChallengeSet]:
    """Sets A, B and C: the stays of 2 to 30 days in hospital."""
    paths = [locate(Path(folder).expanduser(), letter) for letter in "abc"]
    sets = [_read_set(stays, outcomes, ventilated_only) for stays, outcomes in paths]
    ids, counts = np.unique(np.concatenate([stays.ids for stays in sets]), return_counts=True)
    if counts.max() > 1:
        raise InputError(f"{folder}: stay {ids[counts.argmax()]} is in more than one set.")
    return sets


def ventilation_episodes(marks: np.ndarray) -> np.ndarray:
    """The ventilated hours, from those with a mark. Marks come about every 3 hours and none says "off"."""
    hours = np.arange(HOURS)
    latest = np.maximum.accumulate(np.where(marks, hours, -HOURS), axis=1)
    coming = np.minimum.accumulate(np.where(marks, hours, 2 * HOURS)[:, ::-1], axis=1)[:, ::-1]
    return (coming - latest <= MAX_GAP_HOURS) | (latest >= HOURS - CARRY_HOURS)


def _read_set(stays_path: Path, outcomes_path: Path, ventilated_only: bool) -> ChallengeSet:
    outcomes, files = _read_outcomes(outcomes_path), stay_files(stays_path)
    ids, days, died = outcomes.T
    if absent := set(ids.tolist()) - files.keys():
        raise InputError(f"{stays_path} lacks {len(absent):,} stay(s) of {outcomes_path.name}: {min(absent)}.txt.")
    if extra := files.keys() - set(ids.tolist()):
        raise InputError(f"{outcomes_path} lacks {len(extra):,} stay(s) of {stays_path.name}: {min(extra)}.")
    kept = (days >= MIN_DAYS) & (days <= MAX_DAYS)
    notes = {
        "stays with no length of stay": int((days < 0).sum()),
        f"stays under {MIN_DAYS} or over {MAX_DAYS} days": int((~kept & (days >= 0)).sum()),
    }
    if ventilated_only:
        # Searching the bytes spares parsing a third of the files.
        marked = np.array([b"MechVent" in files[i] or b"mechvent" in files[i].lower() for i in ids.tolist()])
        notes["stays never ventilated"] = int((kept & ~marked).sum())
        kept &= marked
    if not kept.any():
        raise InputError(f"{stays_path} has no stay left after dropping {notes}.")
    ids, dropped = ids[kept], Counter[str]()
    charted, marks = np.empty((len(ids), HOURS + 1, len(MEASURES)), np.float32), np.empty((len(ids), HOURS), bool)
    for first in range(0, len(ids), FILES_AT_ONCE):
        block = slice(first, first + FILES_AT_ONCE)
        charted[block], marks[block], counts = _hourly(stays_path, {i: files.pop(i) for i in ids[block].tolist()})
        dropped.update(counts)
    return ChallengeSet(ids, days[kept], died[kept] == 1, charted, ventilation_episodes(marks), notes | dropped)


def _read_outcomes(path: Path) -> np.ndarray:
    """Rows of record id, days in hospital and death, in order of id."""
    columns = ["RecordID", "Length_of_stay", "In-hospital_death"]
    try:
        table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", dtype=str)
    except Exception as error:
        raise InputError(f"{path} is not a table of outcomes ({error}).") from error
    table.columns = table.columns.str.strip().str.lower()
    for name in columns:
        if name.lower() not in table:
            raise InputError(f"{path} has no column {name!r} in its first line.")
    table = table[[name.lower() for name in columns]].dropna(how="all").fillna("")
    values = table.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    bad = (values != values.round()) | (np.abs(values) > 1e15)
    bad[:, 0] |= pd.Index(values[:, 0]).duplicated()
    bad[:, 2] |= ~np.isin(values[:, 2], (0, 1))
    for row, column in np.argwhere(bad):
        wanted = ("a whole number that no other row has", "a whole number", "0 or 1")[column]
        raise InputError(f"{path}: {columns[column]} {table.iat[row, column]!r} should be {wanted}.")
    return values[values[:, 0].argsort()].astype(np.int64)


def _parse(contents: list[bytes]) -> pa.Table:
    """All files in one call, each led by a row of our own that marks its start."""
    text = pa.dictionary(pa.int32(), pa.string())
    return csv.read_csv(
        pa.py_buffer(b"\n0:00,new file,\n".join([b"", *contents])),
        csv.ReadOptions(column_names=["time", "name", "value"], use_threads=False),
        convert_options=csv.ConvertOptions(
            column_types={"time": text, "name": text, "value": pa.float32()},
            null_values=["", "Value", "value", "VALUE", "NA"],
        ),
    )


@lru_cache(maxsize=4096)
def _minute(time: str) -> int:
    """-1 for anything that is not a time."""
    stamp = TIME.fullmatch(time.strip())
    return 60 * int(stamp[1]) + int(stamp[2]) if stamp else -1


def _readings(path: Path, files: dict[int, bytes]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For every row: its file's position, the minute, the code of its name, and the value."""
    try:
        table = _parse(list(files.values()))
    except pa.ArrowInvalid as error:
        for record, content in files.items():
            try:
                _parse([content])
            except pa.ArrowInvalid as cause:
                detail = re.sub(r"Row #\d+: ", "", str(cause)[:200])  # the count includes our own row
                problem = f"{record}.txt is not a Time,Parameter,Value table ({detail})"
                raise InputError(f"{path}: {problem}.") from cause
        raise InputError(f"{path} is damaged ({str(error)[:200]}).") from error
    times, names, values = (column.combine_chunks() for column in table.columns)
    minute = np.array([_minute(time) for time in times.dictionary.to_pylist()], np.int32)
    code = np.array([CODES.get(name.strip().lower(), UNKNOWN) for name in names.dictionary.to_pylist()], np.int32)
    minute, code = minute.take(times.indices.to_numpy()), code.take(names.indices.to_numpy())
    starts = np.flatnonzero(code == NEW_FILE)
    stay = np.repeat(np.arange(len(starts), dtype=np.int32), np.diff(starts, append=len(code)))
    if len(starts) != len(files):
        raise InputError(f"{path} is damaged: its files' rows run into each other.")
    for row in np.flatnonzero(((minute < 0) | (minute > 60 * HOURS)) & (code <= VENTILATION)):
        problem = f"the time {times[row].as_py()!r}; times run from 00:00 to {HOURS}:00"
        raise InputError(f"{path}: {list(files)[stay[row]]}.txt has {problem}.")
    return stay, minute, code, values.to_numpy(zero_copy_only=False)


def _hourly(path: Path, files: dict[int, bytes]) -> tuple[np.ndarray, np.ndarray, dict[str, int]]:
    """What was charted before each hour, the hours with a ventilation mark, and what was dropped."""
    stay, minute, code, value = _readings(path, files)
    hour = np.minimum(minute // 60, HOURS - 1)
    marks = np.zeros((len(files), HOURS), bool)
    marked = np.flatnonzero((code == VENTILATION) & (value == 1))
    marks[stay[marked], hour[marked]] = True

    low, high = np.array([*LIMITS.values(), *[(np.nan, np.nan)] * 4], np.float32).T
    possible = (value >= low.take(code)) & (value <= high.take(code))
    left_out = np.flatnonzero(~possible)
    left_out = left_out[np.isfinite(value[left_out]) & (value[left_out] != MISSING)]
    counts = np.bincount(code[left_out], minlength=UNKNOWN + 1).tolist()
    dropped = {f"impossible {name} readings": n for name, n in zip(MEASURES, counts, strict=False) if n}
    dropped["readings with no known name"] = counts[UNKNOWN]

    # A reading is seen from the next hour on: FiO2 in the same hour would give the action away.
    seen_from = hour + ((minute > 0) | (code >= N_DESCRIPTORS))
    shape = (len(files), HOURS + 1, len(MEASURES))
    cell = ((stay.astype(np.int64) * shape[1] + seen_from) * shape[2] + code)[possible]
    charted = np.bincount(cell, value[possible], np.prod(shape)).astype(np.float32).reshape(shape)
    count = np.bincount(cell, minlength=charted.size).astype(np.float32).reshape(shape)
    with np.errstate(invalid="ignore"):
        charted /= count
    for t in range(1, HOURS + 1):
        np.copyto(charted[:, t], charted[:, t - 1], where=count[:, t] == 0)
    return charted, marks, dropped
