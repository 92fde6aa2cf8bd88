"""How many patients must share a value before an output may show it."""

import math
from collections.abc import Callable

import numpy as np

# Health statistics agencies commonly withhold groups smaller than this.
MIN_PATIENTS = 10


def shared_range(values: np.ndarray, patients: np.ndarray) -> tuple[float, float] | None:
    """A range in place of the minimum and the maximum, which are single patients' values.

    Its ends are those of the tenth most extreme patients, rounded outwards. None if there are too few patients.
    `patients` has an integer for each value, and NaN is missing.
    """
    lowest = np.full(patients.max(initial=0) + 1, np.nan)
    highest = lowest.copy()
    values = np.asarray(values, float)  # `at` is slow on mixed types
    np.fmin.at(lowest, patients, values)
    np.fmax.at(highest, patients, values)
    measured = ~np.isnan(lowest)
    if measured.sum() < 2 * MIN_PATIENTS:
        return None
    low = np.sort(lowest[measured])[MIN_PATIENTS - 1]
    high = np.sort(highest[measured])[-MIN_PATIENTS]
    return two_digits(low, math.floor), two_digits(high, math.ceil)


def two_digits(value: float, rounding: Callable[[float], int] = round) -> float:
    """`value` to two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(max(abs(value), 1e-30))) - 1)
    units = round(value / unit, 4)  # 0.3 / 0.01 is not quite 30
    return float(f"{rounding(units) * unit:.1e}")
