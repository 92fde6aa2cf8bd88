"""Telling from the size of its values that a column is in other units than it was in training."""

from dataclasses import dataclass

import numpy as np

from ns_envs.privacy import MIN_PATIENTS, two_digits

# Quartiles of fewer patients than this are too close to single patients' values to be stored.
MIN_PATIENTS_TO_STORE = 2 * MIN_PATIENTS
FENCE = 1.5  # interquartile ranges above the upper quartile: the inner fence of Tukey (1977)
# Common changes of unit multiply by more than this (pounds are 2.2). Sodium or the calendar year never do.
SMALLEST_FACTOR = 2
# A few patients may all be extreme, so among them only this much more counts as other units.
FEW_PATIENTS_FACTOR = 10


@dataclass(frozen=True)
class Scale:
    """How large a column's values are, leaving out signs, zeros and gaps. Both ends have two significant digits.

    Attributes:
        low: The median patient's smallest value.
        high: The upper fence of the patients' largest values.
    """

    low: float
    high: float


@dataclass(frozen=True)
class Sizes:
    """The smallest and the largest size of a column's values, for each patient who has one other than zero."""

    smallest: np.ndarray
    largest: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, starts: np.ndarray) -> "Sizes":
        """`values` holds one patient after another, and `starts` is where each begins."""
        sizes = np.where((values != 0) & np.isfinite(values), np.abs(values), np.nan)
        smallest = np.fmin.reduceat(sizes, starts)
        largest = np.fmax.reduceat(sizes, starts)
        measured = ~np.isnan(smallest)
        return cls(np.sort(smallest[measured]), np.sort(largest[measured]))

    def __len__(self) -> int:
        return len(self.smallest)

    def scale(self) -> Scale:
        n = len(self)
        lower_quartile, median, upper_quartile = self.largest[[n // 4, n // 2, 3 * n // 4]].tolist()
        fence = upper_quartile + FENCE * (upper_quartile - lower_quartile)
        high = max(fence, SMALLEST_FACTOR * median)
        return Scale(two_digits(float(self.smallest[n // 2])), two_digits(high))

    def contradict(self, trained: Scale) -> bool:
        """Are these values in other units than those that gave `trained`?"""
        if len(self) >= MIN_PATIENTS:
            return apart(self.scale(), trained)
        return len(self) > 0 and self.scale().low > FEW_PATIENTS_FACTOR * trained.high


def apart(first: Scale, second: Scale) -> bool:
    return first.low > second.high or second.low > first.high


def other_units(source: str, column: str) -> str:
    """The message for a column whose scale is not the policy's."""
    return (
        f"{source}: the values of {column!r} are of another size than in the policy's training data, as other units "
        "would be. Convert them. If the units are the same, read the table with the policy's encoding and list the "
        "column in same_units."
    )
