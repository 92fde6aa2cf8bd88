"""Which column has which role."""

from collections import Counter

import numpy as np

from ns_envs.encoding.labels import fold
from ns_envs.errors import InputError
from ns_envs.readers.table.layout import DEFAULT_COLUMNS, Layout
from ns_envs.readers.table.sheet import MAX_QUOTED, NotNumbers, Sheet

ROLES = (*DEFAULT_COLUMNS, "outcome")
SEVERAL_COLUMNS = ("action", "outcome")


def resolve(sheet: Sheet, layout: Layout, required: tuple[str, ...]) -> Layout:
    """`layout` with each role's column as the table spells it, and default columns in the roles left open."""
    found = {role: [sheet.find(name, f"{role} column") for name in _named(layout, role)] for role in ROLES}
    # The patient's id may also be the stay's.
    uses = Counter(name for role in ROLES if role != "stay" for name in found[role])
    for name, count in uses.items():
        if count > 1:
            raise InputError(f"{sheet.source}: column {name!r} is given two roles.")
    ignored = [sheet.find(name, "column to ignore") for name in layout.ignore]
    taken = set(map(fold, [*uses, *ignored, *(layout.features or [])]))
    open_roles = [role for role in DEFAULT_COLUMNS if not found[role]]
    if found["outcome"] and "reward" in open_roles:
        open_roles.remove("reward")
    for role in open_roles:
        unavailable = taken if role == "patient" else taken | set(map(fold, found["stay"]))
        default = sheet.first_of(name for name in DEFAULT_COLUMNS[role] if name not in unavailable)
        if default and not _may_be_a_vital_sign(sheet, default):
            found[role] = [default]
    _require(sheet, [role for role in open_roles if role in required and not found[role]])

    update: dict[str, object] = {"ignore": ignored}
    for role, names in found.items():
        update[role] = names if role in SEVERAL_COLUMNS else next(iter(names), None)
    if layout.split_by:
        update["split_by"] = sheet.find(layout.split_by, "column to split by")
    return layout.model_copy(update=update)


def _named(layout: Layout, role: str) -> list[str]:
    named = getattr(layout, role)
    return [named] if isinstance(named, str) else named or []


def _may_be_a_vital_sign(sheet: Sheet, column: str) -> bool:
    """On a chart, T and R are the temperature and the respiratory rate. Beside A they are the step and the reward."""
    if column in ("T", "R") and "A" not in sheet.columns:
        return True
    if fold(column) != "t":
        return False
    try:
        values = sheet.numbers(column)
    except NotNumbers:
        return False
    # A clock starts near zero, or counts in whole steps.
    return bool(np.fmin.reduce(values) > 1 and (values % 1 > 0).any())


def _require(sheet: Sheet, lacking: list[str]) -> None:
    if not lacking:
        return
    sheet.require_header()
    names = " or ".join(repr(role) for role in lacking)
    settings = ", ".join("reward or outcome" if role == "reward" else role for role in lacking)
    columns = ", ".join(list(sheet.columns)[:MAX_QUOTED])
    message = f"{sheet.source} has no column named {names}. Set {settings} to one of its columns: {columns}."
    if sheet.first_of(["bloc", "traj"]):
        message += " If this is the AI Clinician's table, pass --task sepsis."
    raise InputError(message)
