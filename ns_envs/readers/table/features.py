"""Columns to features. The fitted coding maps each column to its category levels, or to None for numbers."""

import math

import numpy as np

from ns_envs.encoding.schema import MAX_FEATURES
from ns_envs.errors import InputError
from ns_envs.frames import ALLOWED, FEATURE, FINAL, ROLES, feature_column
from ns_envs.readers.table.layout import DEFAULT_COLUMNS, Layout
from ns_envs.readers.table.leaks import OUTCOME_WORDS, Outcomes, words_of
from ns_envs.readers.table.sheet import NotNumbers, Sheet, fold
from ns_envs.readers.table.stays import StayRows

Coding = dict[str, list[str] | None]
MAX_LEVELS = 64
STEP_FEATURE = "step number"
ID_WORDS = {"id", "no", "nr", "mrn", "encounter"}
MIN_STAYS = 20  # among fewer, chance makes a column look like an id, or a category like the outcome


def _candidates(sheet: Sheet, layout: Layout) -> list[str]:
    if layout.features is not None:
        columns = [sheet.first_of([feature_column(name)]) or sheet.find(name, "feature") for name in layout.features]
        for column in set(columns) & set(() if layout.next_action else layout.action):
            raise InputError(f"{sheet.source}: the action {column!r} cannot also be a feature of its own step.")
        return [column for column in columns if column not in layout.ignore]
    roles = [getattr(layout, role) for role in DEFAULT_COLUMNS if role != "action"]
    taken = {*roles, *layout.outcome, *layout.ignore, *(() if layout.next_action else layout.action)}
    columns = [name for name in sheet.columns if name not in taken and not fold(name).startswith((ALLOWED, FINAL))]
    for name in columns:
        sheet.note(f"column {name!r} left out: it is named like a role", fold(name) in ROLES)
    return [name for name in columns if fold(name) not in ROLES]


def fit_features(sheet: Sheet, layout: Layout, training: StayRows, outcomes: Outcomes) -> Coding:
    """Without `layout.features`, columns that cannot be features or that hold the outcome are left out."""
    columns = _candidates(sheet, layout)
    if len(columns) > MAX_FEATURES:
        raise InputError(f"{sheet.source} has {len(columns):,} features; the limit is {MAX_FEATURES:,}.")
    categorical = {sheet.find(name, "categorical column") for name in layout.categorical}
    vetted = {feature_column(name).strip() for name in (sheet.header.schema.features if sheet.header else ())}
    coding: Coding = {}
    for column in columns:
        values, levels, flaw = _read(sheet, column, column in categorical, training.order)
        if flaw and layout.features is not None:
            raise InputError(f"{sheet.source}: column {column!r} cannot be a feature: {flaw}.")
        if not flaw and layout.features is None and column not in vetted:
            if outcomes.copied_by(values):
                flaw = "it is a copy of the outcome"
            elif len(training) >= MIN_STAYS and levels and _has_outcome_level(values, outcomes):
                flaw = "one of its categories is a copy of the outcome"
            elif OUTCOME_WORDS & words_of(column):
                flaw = "it is named like an outcome"
            elif _one_for_each_stay(values, training):
                if levels is not None or ID_WORDS & words_of(column):
                    flaw = "it is an id, different for each stay"
                else:
                    sheet.note(f"column {column!r} is different for each stay. If it is an id, list it in ignore", 1)
        if flaw:
            sheet.note(f"column {column!r} left out: {flaw}", 1)
        else:
            coding[column] = levels
    return coding


def _has_outcome_level(codes: np.ndarray, outcomes: Outcomes) -> bool:
    """Such as the mortuary among discharge destinations."""
    return any(outcomes.copied_by((codes == code) * 1.0) for code in np.unique(codes[outcomes.stays.last]))


def _one_for_each_stay(values: np.ndarray, stays: StayRows) -> bool:
    first = values[stays.first]
    if len(stays) < MIN_STAYS or not np.array_equal(first, first.round()) or len(np.unique(first)) < len(stays):
        return False
    return np.array_equal(values[stays.order], first.repeat(stays.lengths))


def _read(
    sheet: Sheet, column: str, categorical: bool, training_rows: np.ndarray
) -> tuple[np.ndarray, list[str] | None, str]:
    """A column as numbers or level codes, its levels among the training rows, and why it is no feature."""
    if not categorical:
        if sheet.holds_dates(column):
            return np.empty(0), None, "it holds dates"
        try:
            return sheet.numbers(column), None, ""
        except NotNumbers as error:
            if error.share >= 0.5:
                hint = "Correct or empty the cell, or list the column under categorical or ignore."
                if error.cell.startswith(("<", ">", "≤", "≥")):
                    hint = "Write a number for a value past a limit, such as the limit itself."
                raise InputError(f"{error} {hint}") from None
    too_many = np.empty(0), None, f"it has more than {MAX_LEVELS} categories"
    if sheet.n_distinct(column) > 100 * MAX_LEVELS:  # spares free text the work of comparing spellings
        return too_many
    codes, labels = sheet.labels(column)
    levels = [labels[code] for code in np.unique(codes[training_rows]) if code >= 0]
    return too_many if len(levels) > MAX_LEVELS else (np.where(codes < 0, np.nan, codes), levels, "")


def fit_ranges(sheet: Sheet, coding: Coding, training: StayRows) -> dict[str, list[float]]:
    """Bounds far outside each numeric column's values, widened and rounded so that they are no patient's."""
    ranges = {}
    for column in (column for column, levels in coding.items() if levels is None):
        values = sheet.numbers(column)[training.order]
        low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
        if low < high:
            lowest = max(2 * low - high, low / 10) if low > 0 else 2 * low - high
            ranges[column] = [0 - _rounded_up(-lowest), _rounded_up(2 * high - low)]
    return ranges


def _rounded_up(value: float) -> float:
    """To one significant digit."""
    unit = 10.0 ** math.floor(math.log10(max(abs(value), 1e-30)))
    return float(f"{math.ceil(value / unit) * unit:.0e}")


def feature_names(coding: Coding) -> tuple[str, ...]:
    names = []
    for column, levels in coding.items():
        name = column.removeprefix(FEATURE)
        names += [name] if levels is None else [f"{name}={level}" for level in levels]
    return tuple(names) or (STEP_FEATURE,)


def encode_features(sheet: Sheet, coding: Coding, stays: StayRows, forward_fill: bool) -> np.ndarray:
    """`[rows of the table, features]`. A level unseen in training is 0 in every feature of its column."""
    obs = np.empty((len(feature_names(coding)), len(sheet)), np.float32)
    if not any(levels != [] for levels in coding.values()):
        obs[0, stays.order] = stays.steps
    place = 0
    for name, levels in coding.items():
        column = sheet.find(name, "feature")
        if levels is None:
            values = sheet.numbers(column)
            sheet.refuse(np.abs(values) > np.finfo(np.float32).max, column, "{} is infinite or too large.")
        else:
            codes = sheet.lookup(column, levels)
            sheet.note(f"cells of {column!r} with a category that training did not see", (codes == -2).sum())
            values = np.where(codes == -1, np.nan, codes)
        if forward_fill:
            values = stays.carried_forward(values)
        for level in [None] if levels is None else range(len(levels)):
            obs[place] = values if level is None else np.where(np.isnan(values), np.nan, values == level)
            place += 1
    return np.ascontiguousarray(obs.T)
