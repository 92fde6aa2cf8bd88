"""The order in which one fit meets its data."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ns_envs.cohort import Cohort

SHORT_STAY = 16  # stays under twice this many steps share one length bucket, since padding them costs little
ROUND_WIDTH = 16  # the numbers in a processor's widest vector; rounding up to it also gives most folds one width


class Shape(NamedTuple):
    """Of a batch of one fit: the most steps that a transition's history has, and the columns."""

    n_steps: int
    width: int


class Draw(NamedTuple):
    """What one fit has in one batch.

    Attributes:
        members: The stays, or with a window the rows.
        shape: What they are padded to.
        mean_size: The mean number of transitions in the batches of a pass over the data.
    """

    members: np.ndarray
    shape: Shape
    mean_size: float


class Order:
    """Passes over a cohort in random order.

    Args:
        cohort: The logged stays.
        window: With None, a batch is `batch_size` whole stays of like length. Otherwise it is `batch_size` steps,
            each with up to `window` steps of history.
        batch_size: The most stays or steps in a batch.
        rng: Shuffles them.
        step_discount: With a `window` and a discount below 1, step t is drawn in proportion to `step_discount ** t`.
    """

    def __init__(
        self, cohort: Cohort, window: int | None, batch_size: int, rng: np.random.Generator, step_discount: float = 1.0
    ) -> None:
        self.cohort = cohort
        self.window = window
        self.batch_size = batch_size
        self.rng = rng
        self.step_discount = step_discount

    def groups(self) -> list[np.ndarray]:
        """One pass over the data, as the stays or the rows of each batch."""
        return self._groups_of_stays() if self.window is None else self._groups_of_rows()

    def one_pass(self) -> Iterator[Draw]:
        """Batches that hold every transition."""
        groups = self.groups()
        mean_size = self.cohort.n_steps / len(groups)
        shape = batch_shape(self.cohort, self.window, self.batch_size)
        n_observed = _n_observed(self.cohort)
        return (Draw(group, shape or Shape(n_observed[group].max(), len(group)), mean_size) for group in groups)

    def forever(self) -> Iterator[Draw]:
        """One pass after another."""
        while True:
            yield from self.one_pass()

    def _groups_of_rows(self) -> list[np.ndarray]:
        """The last batch is filled up with rows of the first."""
        n_rows = self.cohort.n_steps
        shape = (math.ceil(n_rows / self.batch_size), min(self.batch_size, n_rows))
        if self.step_discount < 1:
            weights = self.step_discount**self.cohort.steps
            return list(self.rng.choice(n_rows, shape, p=weights / weights.sum()))
        return list(np.resize(self.rng.permutation(n_rows), shape))

    def _groups_of_stays(self) -> list[np.ndarray]:
        """A bucket for each doubling of length keeps one very long stay from padding a whole batch to its length."""
        lengths = self.cohort.lengths
        tie_breakers = self.rng.random(len(lengths))
        shortest_first = np.argsort(lengths + tie_breakers)
        bucket_of_stay = np.log2(lengths[shortest_first].clip(min=SHORT_STAY)).astype(int)
        bucket_starts = np.flatnonzero(np.diff(bucket_of_stay)) + 1
        groups = []
        for bucket in np.split(shortest_first, bucket_starts):
            groups += np.array_split(bucket, math.ceil(len(bucket) / self.batch_size))
        return [groups[place] for place in self.rng.permutation(len(groups))]


def batch_shape(cohort: Cohort, window: int | None, batch_size: int) -> Shape | None:
    """The shape that every batch has. None for whole stays that differ in length, or in whether they are cut off."""
    n_observed = _n_observed(cohort)
    if window is not None:
        return Shape(min(window, int(cohort.lengths.max()) + 1), min(batch_size, cohort.n_steps))
    if np.ptp(cohort.lengths) or np.ptp(n_observed):
        return None
    n_batches = math.ceil(len(cohort) / batch_size)
    width = ROUND_WIDTH * math.ceil(len(cohort) / n_batches / ROUND_WIDTH)
    return Shape(int(n_observed[0]), min(width, batch_size))


def _n_observed(cohort: Cohort) -> np.ndarray:
    """The observations that training reads of each stay. Only one that is cut off needs its final observation."""
    return cohort.lengths + ~cohort.terminated
