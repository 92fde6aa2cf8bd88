"""The action column as action indices."""

import numpy as np

from ns_envs.encoding.labels import fold, meaning
from ns_envs.encoding.recipe import ActionCoding
from ns_envs.encoding.schema import MAX_ACTIONS
from ns_envs.errors import InputError
from ns_envs.readers.table.doses import encode_doses
from ns_envs.readers.table.layout import Layout
from ns_envs.readers.table.masks import mask_columns
from ns_envs.readers.table.sheet import GAP, UNKNOWN, NotNumbers, Sheet

# More labels than this are unusual for treatments, and usual for doses, names or notes.
MANY_LABELS = 10
# Among this many patients, a label that only one has is likelier a slip or a note about them than a treatment.
MANY_PATIENTS = 100


def check_action_column(sheet: Sheet, layout: Layout) -> None:
    """Refuse at once, before any sorting, what cannot be a column of labelled actions."""
    if len(layout.action) > 1:
        raise InputError(f"{sheet.source}: several action columns are doses, so they need dose_bins.")
    if layout.actions and layout.n_actions not in (None, len(layout.actions)):
        raise InputError(f"n_actions is {layout.n_actions}, but actions names {len(layout.actions)}.")
    column = layout.action[0]
    if not layout.actions and not layout.n_actions and (distinct := sheet.n_distinct(column)) > MAX_ACTIONS:
        raise InputError(
            f"{sheet.source}: the action column {column!r} has {distinct:,} distinct values; the limit is "
            f"{MAX_ACTIONS}. Is it an id? If it is a dose, set dose_bins."
        )


def fit_actions(sheet: Sheet, layout: Layout) -> ActionCoding:
    """The actions are those that `actions` or `n_actions` declare, and otherwise exactly those that were logged."""
    column = layout.action[0]
    if column in sheet.value_labels:
        return ActionCoding(layout.actions or _logged_labels(sheet, column, layout), "label")
    try:
        numbers = sheet.numbers(column)
    except NotNumbers as error:
        if layout.actions:
            return ActionCoding(layout.actions, "label")
        mostly_numbers = error.share > (0.5 if layout.n_actions else 0.9)
        if mostly_numbers:
            raise InputError(f"{error} If it is an action, list all of them in actions.") from None
        return ActionCoding(_logged_labels(sheet, column, layout), "label")
    if layout.actions:
        return ActionCoding(layout.actions, "label" if _are_numbers(layout.actions) else "index")
    logged = np.unique(numbers[np.isfinite(numbers)])
    stored = _stored_names(sheet)
    if logged.max(initial=0) < len(stored) and layout.n_actions in (None, len(stored)):
        return ActionCoding(stored, "index")
    if layout.n_actions or np.array_equal(logged, np.arange(len(logged))):
        return ActionCoding([str(index) for index in range(layout.n_actions or max(1, len(logged)))], "index")
    if len(logged) > MANY_LABELS:
        sheet.note(f"column {column!r} gives {len(logged)} actions, one a number. If it is a dose, set dose_bins")
    return ActionCoding([np.format_float_positional(value, trim="-") for value in logged], "label")


def _are_numbers(labels: list[str]) -> bool:
    return all(isinstance(meaning(label), float) for label in labels)


def _stored_names(sheet: Sheet) -> list[str]:
    """The names of the indices in a table from `Cohort.to_frame`. Saved as CSV, only its mask columns have them."""
    if sheet.header:
        return list(sheet.header.schema.actions)
    masked = list(mask_columns(sheet))
    return [] if _are_numbers(masked) else masked


def _logged_labels(sheet: Sheet, column: str, layout: Layout) -> list[str]:
    n_actions = layout.n_actions
    codes, labels = sheet.labels(column)
    if n_actions and len(labels) > n_actions:
        raise InputError(f"{sheet.source}: column {column!r} has {len(labels)} actions, not {n_actions}.")
    keys = list(map(fold, labels))
    slips = [key.rstrip(".,;\0") in set(keys) - {key} for key in keys]
    problem = "{} is another action but for its last character. Correct it, or list both in actions."
    sheet.refuse(np.array([*slips, False])[codes], column, problem, public=True)
    _refuse_lone_labels(sheet, column, layout, codes)
    return labels + [f"unlogged {index}" for index in range(len(labels), n_actions or 0)]


def _refuse_lone_labels(sheet: Sheet, column: str, layout: Layout, codes: np.ndarray) -> None:
    """Every output names the actions, so they must not be names or notes."""
    if sheet.patients is None:
        return
    n_labels = codes.max() + 1
    logged = codes != GAP
    pairs = np.unique(sheet.patients[logged] * n_labels + codes[logged])
    lone = np.flatnonzero(np.bincount(pairs % n_labels) == 1)
    if len(lone) > MANY_LABELS:
        raise InputError(
            f"{sheet.source}: the action column {column!r} has many labels that only one patient has, as names "
            "or notes would. If they are treatments, list them in actions."
        )
    if sheet.patients.max() + 1 >= MANY_PATIENTS and not layout.simulated:
        problem = "only one patient has {}. Correct it or, if it is a treatment, list all of them in actions."
        sheet.refuse(np.isin(codes, lone), column, problem)


def encode_actions(sheet: Sheet, columns: list[str], coding: ActionCoding, needed: np.ndarray) -> np.ndarray:
    """An index for each row of the table. The rows in `needed` must have one; others may be `GAP`."""
    if coding.by == "dose":
        return encode_doses(sheet, columns, coding, needed)
    column = columns[0]
    if coding.by == "index":
        actions = _indices(sheet, column, coding.names)
        choices = f"0 to {len(coding.names) - 1}"
    else:
        actions = sheet.lookup(column, coding.names)
        choices = ", ".join(coding.names[:40])
    if (actions == UNKNOWN).any():
        are_codes = _are_numbers(sheet.labels(column)[1])  # stray text could be anything, even a name
        sheet.refuse(actions == UNKNOWN, column, f"unknown action: {{}}. The actions are {choices}.", public=are_codes)
    sheet.refuse(actions == GAP, column, "the action is missing.", needed)
    return actions


def _indices(sheet: Sheet, column: str, names: list[str]) -> np.ndarray:
    try:
        numbers = sheet.numbers(column)
    except NotNumbers as error:
        if error.share > 0.5:
            raise
        return sheet.lookup(column, names)
    indices = np.where(np.isin(numbers, np.arange(len(names))), numbers, UNKNOWN).astype(np.int64)
    indices[np.isnan(numbers)] = GAP
    return indices
