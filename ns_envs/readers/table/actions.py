"""Action columns to action indices. The fitted coding is JSON data with `names`, and `edges` for doses."""

import math
from itertools import product
from typing import Any

import numpy as np

from ns_envs.encoding.schema import MAX_ACTIONS
from ns_envs.errors import InputError
from ns_envs.frames import ALLOWED
from ns_envs.readers.table.layout import Layout
from ns_envs.readers.table.sheet import NotNumbers, Sheet, fold

MISSING, UNKNOWN = -1, -2
# Undeclared whole numbers below this are indices. Larger, scattered ones (0, 250, 500) are labels.
SMALL_INDEX = 32
MANY_LABELS = 10


def fit_actions(sheet: Sheet, layout: Layout, training_rows: np.ndarray) -> dict[str, Any]:
    if layout.dose_bins is not None:
        return _fit_doses(sheet, layout, training_rows)
    if len(layout.action) > 1:
        raise InputError(f"{sheet.source}: several action columns are doses, so they need dose_bins.")
    column, declared, n = layout.action[0], layout.actions, layout.n_actions
    if declared and n not in (None, len(declared)):
        raise InputError(f"n_actions is {n}, but actions names {len(declared)}.")
    if not declared and not n and (distinct := sheet.n_distinct(column)) > MAX_ACTIONS:
        raise InputError(
            f"{sheet.source}: the action column {column!r} has {distinct:,} distinct values; the limit is "
            f"{MAX_ACTIONS}. Is it an id? If it is a dose, set dose_bins."
        )
    try:
        numbers = sheet.numbers(column)
    except NotNumbers as error:
        if not declared and error.share > 0.5 and (n or error.share > 0.9):
            raise InputError(f"{error} If it is an action, list all of them in actions.") from None
        names = declared or _distinct_labels(sheet, column)
        if n and len(names) > n:
            raise InputError(f"{sheet.source}: column {column!r} has {len(names)} actions, not {n}.") from None
        return {"names": names + [f"unlogged {i}" for i in range(len(names), n or 0)], "by": "label"}
    if declared:
        named_by_number = all(name.lstrip("+-").replace(".", "").isdigit() for name in declared)
        return {"names": declared, "by": "label" if named_by_number else "index"}
    values = np.unique(numbers[np.isfinite(numbers)])
    highest = int(values.max(initial=0))
    stored = sheet.header.schema.actions if sheet.header else list(allowed_columns(sheet))
    if highest < len(stored) and n in (None, len(stored)):
        return {"names": list(stored), "by": "index"}
    if n or (((values >= 0) & (values % 1 == 0)).all() and highest < max(SMALL_INDEX, 2 * len(values))):
        return {"names": [str(index) for index in range(n or highest + 1)], "by": "index"}
    reason = f"column {column!r} gives {len(values)} actions, one for each number. If it is a dose, set dose_bins"
    sheet.note(reason, len(values) > MANY_LABELS)
    return {"names": [np.format_float_positional(value, trim="-") for value in values], "by": "label"}


def _distinct_labels(sheet: Sheet, column: str) -> list[str]:
    codes, labels = sheet.labels(column)
    known = set(map(fold, labels))
    slips = [fold(label).rstrip(".,;\0") in known - {fold(label)} for label in labels]
    problem = "{} is another action but for its last character. Correct it, or list both in actions."
    sheet.refuse(np.array([*slips, False])[codes], column, problem)
    return labels


def _doses(sheet: Sheet, column: str) -> np.ndarray:
    try:
        return sheet.numbers(column)
    except NotNumbers as error:
        raise InputError(f"{error} dose_bins needs doses; for named treatments, leave it out.") from None


def _fit_doses(sheet: Sheet, layout: Layout, training_rows: np.ndarray) -> dict[str, Any]:
    edges = {}
    for column in layout.action:
        if isinstance(layout.dose_bins, int):
            doses = _doses(sheet, column)[training_rows]
            given = doses[(doses > 0) & np.isfinite(doses)]
            cuts = np.quantile(given if len(given) else [0], np.arange(1, layout.dose_bins) / layout.dose_bins)
            edges[column] = [0.0, *cuts.tolist()]
        else:
            cuts_by_name = {fold(name): cuts for name, cuts in (layout.dose_bins or {}).items()}
            if fold(column) not in cuts_by_name:
                raise InputError(f"dose_bins has no edges for the action column {column!r}.")
            edges[column] = sorted({0.0, *cuts_by_name[fold(column)]})
    n = math.prod(len(cuts) + 1 for cuts in edges.values())
    if n > MAX_ACTIONS:
        raise InputError(f"The dose bins make {n:,} actions; the limit is {MAX_ACTIONS}.")
    levels = ([f"{column} {level}" for level in range(len(cuts) + 1)] for column, cuts in edges.items())
    names = layout.actions or [" ".join(parts) for parts in product(*levels)]
    if len(names) != n or layout.n_actions not in (None, n):
        raise InputError(f"The dose bins make {n} actions, which is not the number declared.")
    return {"names": names, "by": "dose", "edges": edges}


def encode_actions(sheet: Sheet, layout: Layout, coding: dict[str, Any], needed: np.ndarray) -> np.ndarray:
    """An index for each row of the table. The rows in `needed` must have one; others may be `MISSING`."""
    names = coding["names"]
    if coding["by"] == "dose":
        actions, missing = np.zeros(len(sheet), np.int64), np.zeros(len(sheet), bool)
        for column, edges in zip(layout.action, coding["edges"].values(), strict=True):
            doses = _doses(sheet, column)
            sheet.refuse(~np.isfinite(doses), column, "the dose is missing or infinite. Write 0 for none.", needed)
            sheet.note(f"values below 0 in {column!r}, counted as no dose", (doses < 0).sum())
            actions = actions * (len(edges) + 1) + np.searchsorted(edges, doses)
            missing |= np.isnan(doses)
        return np.where(missing, MISSING, actions)
    column = layout.action[0]
    actions = _indices(sheet, column, names) if coding["by"] == "index" else sheet.lookup(column, names)
    choices = f"0 to {len(names) - 1}" if coding["by"] == "index" else ", ".join(names[:40])
    sheet.refuse(actions == UNKNOWN, column, f"unknown action {{}}. The actions are {choices}.")
    sheet.refuse(actions == MISSING, column, "the action is missing.", needed)
    return actions


def _indices(sheet: Sheet, column: str, names: list[str]) -> np.ndarray:
    try:
        numbers = sheet.numbers(column)
    except NotNumbers as error:
        if error.share > 0.5:
            raise
        return sheet.lookup(column, names)
    valid = (numbers >= 0) & (numbers < len(names)) & (numbers == numbers.round())
    return np.where(valid, numbers, np.where(np.isnan(numbers), MISSING, UNKNOWN)).astype(np.int64)


def allowed_columns(sheet: Sheet) -> dict[str, str]:
    """The `allowed:NAME` columns, by action name."""
    return {name[len(ALLOWED) :]: name for name in sheet.columns if name.lower().startswith(ALLOWED)}


def flags(sheet: Sheet, column: str, needed: np.ndarray) -> np.ndarray:
    codes = sheet.lookup(column, ["0", "1", "no", "yes"])
    sheet.refuse(codes < 0, column, "{} is not true or false.", needed)
    return codes % 2 == 1


def read_allowed(sheet: Sheet, names: list[str], rows: np.ndarray) -> np.ndarray | bool:
    """The mask of allowed actions at `rows`. An action with no column is always allowed."""
    if not allowed_columns(sheet):
        return True
    allowed = np.ones((len(rows), len(names)), bool)
    for index, name in enumerate(names):
        if column := sheet.first_of([ALLOWED + name]):
            allowed[:, index] = flags(sheet, column, rows)[rows]
    return allowed
