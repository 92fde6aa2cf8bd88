"""Noticing that a table with no stay column holds several admissions of one patient."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ns_envs.encoding.labels import fold
from ns_envs.errors import InputError
from ns_envs.readers.table.cells import matches, plain
from ns_envs.readers.table.layout import Layout
from ns_envs.readers.table.sheet import Sheet
from ns_envs.readers.table.stays import StayRows

# Both are multiples of the median gap between steps.
BREAK = 5  # may part two admissions
LONG_GAP = 50  # is worth a note even if no column marks it
# With less evidence than either of these, a measurement can look like a stay's id by chance.
MIN_IDS = 20
MIN_BREAKS = 3
FIRST_ROWS = 300


def refuse_merged_admissions(sheet: Sheet, layout: Layout, stays: StayRows) -> None:
    """Refuse the table if some column parts its patients' rows as the id or the number of an admission would."""
    within = stays.steps[1:] > 0
    if not within.any():
        return
    gaps = np.diff(stays.times[stays.order])
    usual_gap = np.median(gaps[within])
    breaks = within & (gaps > BREAK * usual_gap)
    stay_of_place = np.arange(len(stays)).repeat(stays.lengths)
    early = stays.order < FIRST_ROWS
    early_rows, early_stays = stays.order[early], stay_of_place[early]
    features = set(map(fold, layout.features or []))
    roles = {layout.patient, layout.step, layout.reward, layout.terminated, *layout.action, *layout.outcome}
    for column, cells in sheet.columns.items():
        may_be_id = fold(column) not in features
        if column in roles or not (may_be_id or breaks.any()):
            continue
        # Most columns are ruled out by the first rows, which spares reading them whole.
        early_codes = _codes(cells[:FIRST_ROWS])[early_rows]
        if not _steady(early_codes, early_stays) or not (breaks.any() or _never_shared(early_codes, early_stays)):
            continue
        codes, texts = sheet.distinct(column)
        codes = codes[stays.order]
        changes = within & (np.diff(codes) != 0)
        if not changes.any() or not _holds_labels(texts):
            continue
        is_id = may_be_id and _never_shared(codes, stay_of_place)
        if np.array_equal(changes, breaks):
            marks_admissions = is_id or breaks.sum() >= MIN_BREAKS
        else:
            marks_admissions = is_id and len(texts) >= MIN_IDS and _in_runs(changes, stay_of_place)
        if marks_admissions:
            problem = (
                f"a second admission of this patient seems to begin. Set stay to {column!r}, or to the column of "
                f"the admissions. If each patient has one stay, set stay to {layout.patient!r}."
            )
            raise InputError(sheet.describe(stays.order[1:][changes].min(), column, problem))
    reason = f"gaps in {layout.step!r} over {LONG_GAP} times the usual one (if they part admissions, set stay)"
    sheet.note(reason, (within & (gaps > LONG_GAP * usual_gap)).sum())


def _codes(cells: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.dictionary_encode(cells.combine_chunks(), null_encoding="encode").indices)


def _steady(codes: np.ndarray, stays: np.ndarray) -> bool:
    """Does the value stay the same over at least half of the steps?"""
    within = np.diff(stays) == 0
    return 2 * np.count_nonzero(np.diff(codes)[within]) <= within.sum()


def _never_shared(codes: np.ndarray, stays: np.ndarray) -> bool:
    """Is each value found in one unbroken run of one patient's rows?"""
    begins_run = np.ones(len(codes), bool)
    begins_run[1:] = (np.diff(codes) != 0) | (np.diff(stays) != 0)
    return pd.Index(codes[begins_run]).is_unique


def _in_runs(changes: np.ndarray, stays: np.ndarray) -> bool:
    """Do most of the parts have several rows? A slip in the last cell of a name makes a part of one."""
    starts = np.flatnonzero(np.append(True, changes | (np.diff(stays) != 0)))
    lengths = np.diff(starts, append=len(stays))
    of_parted_stays = np.isin(stays[starts], stays[1:][changes])
    return bool(np.mean(lengths[of_parted_stays] > 1) > 0.5)


def _holds_labels(texts: pa.Array) -> bool:
    """An id has no gaps, is no fraction, and differs from the next by more than letter case or spaces."""
    texts = plain(texts)
    return len(texts.drop_null().unique()) == len(texts) and not matches(texts, r"^[+-]?\d*[.,]\d*[1-9]\d*$").any()
