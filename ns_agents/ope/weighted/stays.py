"""The arrays that the weighted estimators read, and their importance weights in log space."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ns_envs.numerics import following

LOG_ZERO = -1e30  # finite, so that it can be subtracted
MAX_LOG_WEIGHT = 300  # its square still fits in a float


@dataclass(frozen=True, repr=False)
class Stays:
    """Stays in flat arrays, with one entry for each step.

    Args:
        lengths: The number of steps of each stay.
        rewards: The reward of each step.
        ratios: The policy's probability of each logged action over the clinicians'. Where stays drop out, times
            `follow_up`.
        q: For the doubly robust estimators, the policy's value of each logged action.
        v: For the same, its value of each step.
        patients: The number of each stay's patient, if some have several.
        gamma: The discount.
        follow_up: Where stays drop out, each step's inverse probability of censoring weight. It corrects the
            clinicians' return, which gains are measured from.
    """

    lengths: np.ndarray
    rewards: np.ndarray
    ratios: np.ndarray
    q: np.ndarray | None = None
    v: np.ndarray | None = None
    patients: np.ndarray | None = None
    gamma: float = 1.0
    follow_up: np.ndarray | None = None
    # Drawing resamples takes longer than most estimators do, so `bootstrap` keeps them here for the next one.
    resamples: dict[tuple[int, int], np.ndarray] = field(default_factory=dict, init=False, compare=False)

    def __repr__(self) -> str:
        return f"<Stays: {len(self.lengths):,} stays, {len(self.rewards):,} steps>"

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.lengths))

    @cached_property
    def steps(self) -> np.ndarray:
        return np.arange(self.offsets[-1]) - np.repeat(self.offsets[:-1], self.lengths)

    @cached_property
    def ends(self) -> np.ndarray:
        return self.steps == np.repeat(self.lengths, self.lengths) - 1

    def total(self, per_step: np.ndarray) -> np.ndarray:
        """The sum over each stay."""
        return np.add.reduceat(per_step, self.offsets[:-1])

    def _running_total(self, per_step: np.ndarray) -> np.ndarray:
        running = np.cumsum(per_step)
        return running - np.repeat((running - per_step)[self.offsets[:-1]], self.lengths)

    def _log_products(self, factors: np.ndarray) -> np.ndarray:
        impossible = np.asarray(factors) == 0
        logs = self._running_total(np.log(np.where(impossible, 1, factors)))
        return np.where(self._running_total(impossible) > 0, LOG_ZERO, logs)

    @cached_property
    def log_weights(self) -> np.ndarray:
        """The log of the product of a stay's ratios up to each step."""
        return self._log_products(self.ratios)

    @cached_property
    def final_log_weights(self) -> np.ndarray:
        return self.log_weights[self.ends]

    @cached_property
    def clinicians_weights(self) -> np.ndarray:
        """Each stay's weight in the clinicians' return."""
        if self.follow_up is None:
            return np.ones(len(self.lengths))
        return relative(self._log_products(self.follow_up)[self.ends])

    @cached_property
    def discounted(self) -> np.ndarray:
        return self.gamma**self.steps * self.rewards

    @cached_property
    def returns(self) -> np.ndarray:
        return self.total(self.discounted)

    @cached_property
    def possible(self) -> tuple[float, float]:
        """The worst and the best return that could be put together from each step's logged rewards."""

        def best(rewards: np.ndarray) -> float:
            peaks = np.full((2, np.max(self.lengths)), -np.inf)
            np.maximum.at(peaks.ravel(), self.ends * peaks.shape[1] + self.steps, rewards)
            on_the_way, at_the_end = peaks
            return float((np.append(0, on_the_way[:-1].cumsum()) + at_the_end).max())

        return -best(-self.discounted), best(self.discounted)

    @cached_property
    def first_values(self) -> np.ndarray:
        return np.asarray(self.v)[self.offsets[:-1]]

    @cached_property
    def td_residuals(self) -> np.ndarray:
        """The discounted temporal-difference residual of `q` at each step."""
        next_values = following(np.asarray(self.v), self.ends)
        return self.discounted + self.gamma**self.steps * (self.gamma * next_values - self.q)

    @cached_property
    def shares(self) -> np.ndarray:
        """Each patient's share of the total weight. All are 0 if no stay agrees with the policy."""
        weights = relative(self.final_log_weights)
        if self.patients is not None:
            weights = np.bincount(self.patients, weights)
        return weights / max(weights.sum(), 1)

    @property
    def ess(self) -> float:
        """Kish's effective number of patients."""
        return float(1 / (self.shares**2).sum()) if self.shares.any() else 0.0

    @property
    def mean_weight(self) -> float:
        """1 in expectation. Far less means that the log lacks much of what the policy would do."""
        return float(absolute(self.final_log_weights).mean())


def absolute(log_weights: np.ndarray) -> np.ndarray:
    """The weights themselves."""
    return np.exp(np.minimum(log_weights, MAX_LOG_WEIGHT))


def relative(log_weights: np.ndarray) -> np.ndarray:
    """The weights as shares of the largest, which never underflows."""
    return np.exp(log_weights - log_weights.max()) * (log_weights > LOG_ZERO)
