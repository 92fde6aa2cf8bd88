"""Which patients of a table are held out for testing: a random share, or by a column such as site or date."""

import numpy as np
import pandas as pd

from ns_envs.errors import InputError
from ns_envs.privacy import MIN_PATIENTS
from ns_envs.readers.table.layout import Layout
from ns_envs.readers.table.sheet import GAP, NotNumbers, Sheet
from ns_envs.readers.table.stays import StayRows
from ns_envs.readers.table.times import AMBIGUOUS, EMPTY, Times, read_times
from ns_envs.splits import TEST_SHARE, held_out_stays


def held_out(sheet: Sheet, layout: Layout, stays: StayRows, *, seed: int, strata: np.ndarray | None) -> np.ndarray:
    """A mask of the test stays. All of a patient's stays are on one side."""
    column = layout.split_by
    if column is None:
        share = layout.test_share or TEST_SHARE
        return held_out_stays(stays.patient_codes, share, seed=seed, strata=strata, source=sheet.source)
    if layout.test_values:
        chosen = _with_values(sheet, column, layout.test_values, stays)
    elif layout.test_from or _is_ordered(sheet, column):
        chosen = _latest(sheet, column, layout, stays)
    else:
        chosen = _last_labels(sheet, column, layout, stays)
    if chosen.all() or not chosen.any():
        side = "train" if chosen.all() else "test"
        raise InputError(f"{sheet.source}: the split by {column!r} leaves no patient to {side} on.")
    sheet.note(f"patients held out by {column!r}", chosen.sum())
    return chosen[stays.patient_codes]


def _is_ordered(sheet: Sheet, column: str) -> bool:
    try:
        sheet.numbers(column)
    except NotNumbers:
        return sheet.holds_dates(column)
    return True


def _lowest_by_patient(values: np.ndarray, stays: StayRows) -> np.ndarray:
    by_stay = np.minimum.reduceat(values[stays.order], stays.starts)
    return pd.Series(by_stay).groupby(stays.patient_codes).min().to_numpy()


def _top_share(keys: np.ndarray, layout: Layout) -> np.ndarray:
    """The patients with the highest keys, as near to the test share as is possible without parting equal keys."""
    values, counts = np.unique(keys, return_counts=True)
    if len(values) == 1:
        return np.zeros(len(keys), bool)
    share_from = counts[::-1].cumsum()[::-1] / len(keys)
    best = 1 + np.abs(share_from[1:] - (layout.test_share or TEST_SHARE)).argmin()
    return keys >= values[best]


def _with_values(sheet: Sheet, column: str, values: list[str], stays: StayRows) -> np.ndarray:
    """The patients who have one of `values` in any row."""
    codes = sheet.lookup(column, values)
    sheet.refuse(codes == GAP, column, EMPTY)
    for place, value in enumerate(values):
        if place not in codes:
            raise InputError(f"{sheet.source}: no row of column {column!r} is {value!r}.")
    return _lowest_by_patient((codes < 0).astype(int), stays) == 0


def _last_labels(sheet: Sheet, column: str, layout: Layout, stays: StayRows) -> np.ndarray:
    codes, labels = sheet.labels(column)
    sheet.refuse(codes == GAP, column, EMPTY)
    keys = _lowest_by_patient(codes, stays)
    chosen = _top_share(keys, layout)
    common = np.flatnonzero(np.bincount(keys[chosen]) >= MIN_PATIENTS)
    if len(common):
        sheet.note(f"column {column!r}: the test patients are from {', '.join(labels[code] for code in common)}")
    return chosen


def _latest(sheet: Sheet, column: str, layout: Layout, stays: StayRows) -> np.ndarray:
    """Patients go by their earliest value, so nobody in the test set was seen before it began."""
    # `date_format` describes the dates, and a column of site numbers has none.
    times = read_times(sheet, column, layout.date_format if sheet.holds_dates(column) else None)
    choices = []
    for reading in times.readings:
        keys = _lowest_by_patient(reading, stays)
        choices.append(keys >= _threshold(layout.test_from, times) if layout.test_from else _top_share(keys, layout))
    if any((other != choices[0]).any() for other in choices):
        sheet.refuse(times.readings[0] != times.readings[-1], column, AMBIGUOUS)
    return choices[0]


def _threshold(text: str, times: Times) -> float:
    try:
        if times.kind == "date":
            return pd.to_datetime(text, format="ISO8601", utc=True).timestamp() * 1e6
        return float(text)
    except ValueError:
        expected = "a date such as 2024-01-31" if times.kind == "date" else "a number"
        raise InputError(f"test_from cannot be {text!r}. The column needs {expected}.") from None
