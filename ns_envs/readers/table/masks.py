"""The `allowed:ACTION` columns. A mask that is not understood is refused, since ignoring it would allow harm."""

import difflib
import re
from collections.abc import Iterable

import numpy as np

from ns_envs.encoding.labels import fold, positions
from ns_envs.encoding.recipe import ActionCoding
from ns_envs.errors import InputError, unknown
from ns_envs.frames import ALLOWED
from ns_envs.readers.table.layout import Layout
from ns_envs.readers.table.sheet import UNKNOWN, Sheet

MASK = re.compile(r"allowed\s*[:\N{FULLWIDTH COLON}]\s*(.*)", re.IGNORECASE | re.DOTALL)
# How like "allowed" the rest of a name must be to pass for a mask: "allow" and "alowed" are, "followed" is not.
MIN_LIKENESS = 0.82


def mask_columns(sheet: Sheet) -> dict[str, str]:
    """The mask columns, by the action that each one names."""
    columns: dict[str, str] = {}
    for column in sheet.columns:
        if found := MASK.fullmatch(column):
            if found[1] in columns:
                raise InputError(f"{sheet.source} has two mask columns for {found[1]!r}.")
            columns[found[1]] = column
    return columns


def masks_by_action(sheet: Sheet, layout: Layout, actions: list[str]) -> dict[str, str]:
    """The mask column of each action that has one."""
    by_action = {}
    for label, column in mask_columns(sheet).items():
        if column in layout.ignore:
            continue
        (action,) = positions([label], actions, UNKNOWN)
        if action == UNKNOWN:
            raise InputError(
                f"{sheet.source}, column {column!r}: {unknown('action', label, actions)} "
                "If it is an action that was never logged, list it in actions."
            )
        if actions[action] in by_action:
            raise InputError(f"{sheet.source} has two mask columns for {actions[action]!r}.")
        by_action[actions[action]] = column
    _refuse_mangled(sheet, layout, actions)
    return by_action


def _refuse_mangled(sheet: Sheet, layout: Layout, actions: list[str]) -> None:
    """R, SQL and Stata turn the colon into another mark, and people misspell the word or put it last."""
    accounted_for = set(map(fold, [*layout.ignore, *(layout.features or []), *layout.header_names()]))
    by_letters = {_letters(action): action for action in actions if _letters(action)}
    for column in sheet.columns:
        if fold(column) in accounted_for or MASK.fullmatch(column):
            continue
        name = _letters(column)
        for letters, action in by_letters.items():
            rests = {name.removeprefix(letters), name.removesuffix(letters)} - {name}
            if rests and difflib.get_close_matches("allowed", rests, cutoff=MIN_LIKENESS):
                raise InputError(
                    f"{sheet.source}: if column {column!r} is a mask, name it {ALLOWED + action!r}. "
                    "If not, list it in features or ignore."
                )


def _letters(name: str) -> str:
    """A name's letters and digits."""
    return re.sub(r"[\W_]", "", fold(name))


def read_allowed(
    sheet: Sheet, layout: Layout, coding: ActionCoding, rows: np.ndarray, needed: Iterable[str]
) -> np.ndarray | bool:
    """`[rows, actions]`, or True if all is allowed. The actions in `needed` must have a mask column."""
    columns = masks_by_action(sheet, layout, coding.names)
    for name in needed:
        if name not in columns:
            raise InputError(
                f"{sheet.source} lacks the column {ALLOWED + name!r}. The policy was trained with it, and would "
                "otherwise give that action to patients who must not have it."
            )
    impossible = coding.impossible
    if not columns and not impossible:
        return True
    allowed = np.ones((len(rows), len(coding.names)), bool)
    for action, name in enumerate(coding.names):
        if name in impossible:
            allowed[:, action] = False
        elif name in columns:
            allowed[:, action] = sheet.flags(columns[name], rows)[rows]
    if columns:
        sheet.refuse_rows(rows[~allowed.any(axis=1)], next(iter(columns.values())), "no action is allowed.")
    return allowed
