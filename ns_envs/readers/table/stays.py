"""Which rows of a table make up each stay, and in what order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ns_envs.errors import InputError
from ns_envs.readers.table.layout import Layout
from ns_envs.readers.table.sheet import Sheet
from ns_envs.readers.table.times import AMBIGUOUS, HOURS_A_DAY, Times, read_times

SET_STAY = " If a patient can have several stays, set stay to their column."
# A day, in hours and in times written as 2300.
DAY_LENGTHS = (HOURS_A_DAY, 100 * HOURS_A_DAY)
HALF_A_YEAR = 183 * HOURS_A_DAY * 3600 * 10**6  # in microseconds


@dataclass(frozen=True)
class StayRows:
    """Stay `i` is the table's rows `order[offsets[i]:offsets[i + 1]]`, in time order.

    `patients` and `ids` hold each stay's patient id and its own. `times` has the time of each row of the table.
    """

    order: np.ndarray
    offsets: np.ndarray
    patients: np.ndarray
    ids: np.ndarray
    times: np.ndarray

    def __len__(self) -> int:
        return len(self.patients)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def patient_codes(self) -> np.ndarray:
        """As in a `Cohort`: one integer a stay, shared by the stays of one patient."""
        return np.unique(self.patients, return_inverse=True)[1]

    @property
    def starts(self) -> np.ndarray:
        """Where each stay begins in `order`."""
        return self.offsets[:-1]

    @cached_property
    def first(self) -> np.ndarray:
        """The table's row at which each stay begins."""
        return self.order[self.starts]

    @cached_property
    def last(self) -> np.ndarray:
        return self.order[self.offsets[1:] - 1]

    @cached_property
    def steps(self) -> np.ndarray:
        """The place of each row of `order` in its stay."""
        return np.arange(len(self.order)) - self.starts.repeat(self.lengths)

    def select(self, mask: np.ndarray) -> "StayRows":
        order = self.order[mask.repeat(self.lengths)]
        offsets = np.append(0, self.lengths[mask].cumsum())
        return StayRows(order, offsets, self.patients[mask], self.ids[mask], self.times)

    def sample(self, n_patients: int) -> "StayRows":
        """One stay each of about `n_patients` evenly spaced patients, or of all if there are fewer."""
        one_each = np.unique(self.patient_codes, return_index=True)[1]
        chosen = np.zeros(len(self), bool)
        chosen[one_each[:: max(1, len(one_each) // n_patients)]] = True
        return self.select(chosen)

    def without_first_rows(self) -> "StayRows":
        return self._without(self.starts)

    def without_last_rows(self) -> "StayRows":
        return self._without(self.offsets[1:] - 1)

    def _without(self, one_of_each: np.ndarray) -> "StayRows":
        offsets = self.offsets - np.arange(len(self.offsets))
        return StayRows(np.delete(self.order, one_of_each), offsets, self.patients, self.ids, self.times)

    def carried_forward(self, values: np.ndarray) -> np.ndarray:
        """A column in which each NaN is replaced by the latest earlier value of its stay, if any."""
        known = ~np.isnan(values[self.order])
        known[self.starts] = True
        latest_known = np.maximum.accumulate(np.arange(len(known)) * known)
        filled = values.copy()
        filled[self.order] = values[self.order[latest_known]]
        return filled


def find_stays(sheet: Sheet, layout: Layout) -> StayRows:
    """Stays are sorted by id, so the order of rows does not matter. A stored cohort keeps its order."""
    assert layout.patient and layout.step
    patient_of_row, patients = sheet.ids(layout.patient)
    sheet.patients = patient_of_row
    id_of_row, ids = sheet.ids(layout.stay) if layout.stay else (patient_of_row, patients)
    stay_of_row = patient_of_row * len(ids) + id_of_row
    if sheet.header:
        stay_of_row = _in_stored_order(stay_of_row)
    times = read_times(sheet, layout.step, layout.date_format)
    order = _time_order(sheet, layout.step, stay_of_row, times)
    begins = np.append(True, np.diff(stay_of_row[order]) != 0)
    first = order[begins]
    offsets = np.append(np.flatnonzero(begins), len(order))
    stays = StayRows(order, offsets, patients[patient_of_row[first]], ids[id_of_row[first]], times.readings[0])
    _refuse_duplicate_steps(sheet, layout, stays)
    if times.kind != "date" and not sheet.header:
        _refuse_passing_midnight(sheet, layout.step, stays, times)
    if not times.has_years:
        doubtful = stays.times[stays.last] - stays.times[stays.first] > HALF_A_YEAR
        problem = "this stay may pass New Year, so its order is unknown. Give each date its year, or number the steps."
        sheet.refuse_rows(stays.first[doubtful], layout.step, problem)
    return stays


def _in_stored_order(stay_of_row: np.ndarray) -> np.ndarray:
    """Stays numbered as they appear, if each one's rows are still together."""
    runs = np.append(0, (np.diff(stay_of_row) != 0).cumsum())
    return runs if runs[-1] + 1 == len(np.unique(stay_of_row)) else stay_of_row


def _time_order(sheet: Sheet, column: str, stay_of_row: np.ndarray, times: Times) -> np.ndarray:
    order, *other_orders = (np.lexsort((reading, stay_of_row)) for reading in times.readings)
    for other in other_orders:
        sheet.refuse_rows(order[other != order], column, AMBIGUOUS)
    return order


def _refuse_duplicate_steps(sheet: Sheet, layout: Layout, stays: StayRows) -> None:
    assert layout.step
    repeats = (np.diff(stays.times[stays.order]) == 0) & (stays.steps[1:] > 0)
    if repeats.any():
        earlier, later = stays.order[repeats.argmax() :][:2]
        problem = f"duplicate step, which the same patient also has in row {sheet.rows[earlier]}."
        raise InputError(sheet.describe(later, layout.step, problem + ("" if layout.stay else SET_STAY)))


def _refuse_passing_midnight(sheet: Sheet, column: str, stays: StayRows, times: Times) -> None:
    """Sorting 22:00, 23:00, 00:00 would put the last step first, and no date says which day each is on."""
    day = next((length for length in DAY_LENGTHS if stays.times.max() <= length), None)
    if day is None or stays.times.min() < 0:
        return
    within = stays.steps[1:] > 0
    stay_of_place = np.arange(len(stays)).repeat(stays.lengths)
    reordered = within & (np.diff(stays.order) < 0)
    if times.kind == "time of day":
        long_gap = within & (np.diff(stays.times[stays.order]) > day / 2)
        long_stay = (stays.times[stays.last] - stays.times[stays.first] > day / 2)[stay_of_place[1:]]
        doubtful = long_gap | (reordered & long_stay)
    elif reordered.any():
        # Plain numbers are hours of the day only if, as saved, every stay moves on round the clock.
        as_saved = stays.order[np.lexsort((stays.order, stay_of_place))]
        moves = np.diff(stays.times[as_saved])[within] % day
        doubtful = reordered & (moves < day / 2).all()
    else:
        return
    problem = "this stay may pass midnight, so its order is unknown. Give each time its date, or number the steps."
    sheet.refuse_rows(stays.order[1:][doubtful], column, problem)
