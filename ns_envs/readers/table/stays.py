"""Which column has which role, and which rows make up each stay."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ns_envs.errors import InputError
from ns_envs.readers.table.layout import DEFAULT_COLUMNS, Layout
from ns_envs.readers.table.sheet import Sheet, fold

LONG_GAP = 50  # times the median gap between steps
SET_STAY = " If a patient can have several stays, set stay to their column."


def resolve(sheet: Sheet, layout: Layout, required: tuple[str, ...]) -> Layout:
    """`layout` with each role's column as the table spells it, and default columns in the roles left open."""
    roles = {role: getattr(layout, role) for role in (*DEFAULT_COLUMNS, "outcome")}
    found = {
        role: [sheet.find(name, f"{role} column") for name in ([names] if isinstance(names, str) else names or [])]
        for role, names in roles.items()
    }
    named = [name for role, names in found.items() if role != "stay" for name in names]
    if len(set(named)) < len(named):
        raise InputError(f"{sheet.source}: column {max(named, key=named.count)!r} is given two roles.")
    ignored = [sheet.find(name, "column to ignore") for name in layout.ignore]
    taken = {fold(name) for name in (*named, *found["stay"], *ignored, *(layout.features or []))}
    for role, defaults in DEFAULT_COLUMNS.items():
        if found[role] or (role == "reward" and found["outcome"]):
            continue
        default = sheet.first_of(name for name in defaults if name not in taken)
        if default is None and role in required:
            flags = "reward or outcome" if role == "reward" else role
            hint = " If this is the AI Clinician's table, pass --task sepsis." * bool(sheet.first_of(["bloc", "traj"]))
            raise InputError(
                f"{sheet.source} has no column named {defaults[0]!r}. Set {flags} to one of its columns: "
                f"{', '.join(list(sheet.columns)[:60])}.{hint}"
            )
        found[role] = [default] if default else []
    update = {
        role: names if role in ("action", "outcome") else next(iter(names), None) for role, names in found.items()
    }
    return layout.model_copy(update=update | {"ignore": ignored})


@dataclass(frozen=True)
class StayRows:
    """Stay `i` is the table's rows `order[offsets[i]:offsets[i + 1]]`, in time order."""

    order: np.ndarray
    offsets: np.ndarray
    patients: np.ndarray
    ids: np.ndarray

    def __len__(self) -> int:
        return len(self.patients)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def first(self) -> np.ndarray:
        return self.order[self.offsets[:-1]]

    @property
    def last(self) -> np.ndarray:
        return self.order[self.offsets[1:] - 1]

    @property
    def steps(self) -> np.ndarray:
        """The place of each row of `order` in its stay."""
        return np.arange(len(self.order)) - self.offsets[:-1].repeat(self.lengths)

    def select(self, mask: np.ndarray) -> "StayRows":
        offsets = np.append(0, self.lengths[mask].cumsum())
        return StayRows(self.order[mask.repeat(self.lengths)], offsets, self.patients[mask], self.ids[mask])

    def without(self, end: str) -> "StayRows":
        """Each stay less its "first" or its "last" row."""
        order = np.delete(self.order, self.offsets[:-1] if end == "first" else self.offsets[1:] - 1)
        return StayRows(order, self.offsets - np.arange(len(self.offsets)), self.patients, self.ids)

    def carried_forward(self, values: np.ndarray) -> np.ndarray:
        """A column in which each NaN is replaced by the latest earlier value of its stay, if any."""
        known = ~np.isnan(values[self.order])
        known[self.offsets[:-1]] = True
        filled = values.copy()
        filled[self.order] = values[self.order[np.maximum.accumulate(np.arange(len(known)) * known)]]
        return filled


def find_stays(sheet: Sheet, layout: Layout) -> StayRows:
    """Stays are sorted by id, so the order of rows does not matter. A stored cohort keeps its order."""
    assert layout.patient and layout.step
    patient, patients = sheet.ids(layout.patient)
    stay, ids = sheet.ids(layout.stay) if layout.stay else (patient, patients)
    group = patient * len(ids) + stay
    runs = np.append(0, (np.diff(group) != 0).cumsum())
    if sheet.header and runs[-1] + 1 == len(np.unique(group)):
        group = runs
    times, *other_readings = sheet.orderings(layout.step, layout.date_format)
    order = np.lexsort((times, group))
    for other in other_readings:
        differs = np.zeros(len(sheet), bool)
        differs[order] = np.lexsort((other, group)) != order
        problem = "{} may be day first or month first, which changes the order of steps."
        sheet.refuse(differs, layout.step, f"{problem} Set date_format, such as '%d/%m/%Y'.")
    same_stay = np.diff(group[order]) == 0
    gaps = np.diff(times[order])
    for place in np.flatnonzero(same_stay & (gaps == 0)):
        earlier, later = order[place : place + 2]
        who = str(patients[patient[later]])
        problem = f"duplicate step {{}}, which patient {who!r} also has in row {sheet.rows[earlier]}."
        raise InputError(sheet.describe(later, layout.step, problem + ("" if layout.stay else SET_STAY)))
    if not layout.stay and len(gaps := gaps[same_stay]):
        reason = f"gaps in {layout.step!r} over {LONG_GAP} times the usual one (if they part admissions, set stay)"
        sheet.note(reason, (gaps > LONG_GAP * np.median(gaps)).sum())
    offsets = np.flatnonzero(np.concatenate([[True], ~same_stay, [True]]))
    first = order[offsets[:-1]]
    return StayRows(order, offsets, patients[patient[first]], ids[stay[first]])
