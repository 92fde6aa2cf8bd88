"""Importance-weighted estimators, as pure functions of arrays.

Each takes the stays and `counts[resample, stay]`, how often each stay is counted, and gives one value for each
resample. `bootstrap` turns any of them into an estimate with an interval.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ns_agents.ope.estimate import Estimate
from ns_envs.numerics import following

RESAMPLES = 400
BLOCK_SIZE = 20_000_000  # counts in memory at a time
PAPER_CUT_OFF = 1e6
LOG_ZERO = -1e30  # finite, so that it can be subtracted


@dataclass(frozen=True)
class Stays:
    """Flat per-step arrays for stays of the given `lengths`.

    `ratios` is the policy's probability of each logged action over the clinicians'. The doubly robust
    estimators also need `q`, the policy's value of the logged action, and `v`, its value of the step.
    `patients` numbers the patient of each stay, if some have several.
    """

    lengths: np.ndarray
    rewards: np.ndarray
    ratios: np.ndarray
    q: np.ndarray | None = None
    v: np.ndarray | None = None
    patients: np.ndarray | None = None
    gamma: float = 1.0

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.lengths))

    @cached_property
    def steps(self) -> np.ndarray:
        return np.arange(self.offsets[-1]) - np.repeat(self.offsets[:-1], self.lengths)

    def total(self, per_step: np.ndarray) -> np.ndarray:
        return np.add.reduceat(per_step, self.offsets[:-1])

    def _running_total(self, per_step: np.ndarray) -> np.ndarray:
        running = np.cumsum(per_step)
        return running - np.repeat((running - per_step)[self.offsets[:-1]], self.lengths)

    @cached_property
    def log_weights(self) -> np.ndarray:
        """The log of the product of a stay's ratios up to each step."""
        impossible = np.asarray(self.ratios) == 0
        logs = self._running_total(np.log(np.where(impossible, 1, self.ratios)))
        return np.where(self._running_total(impossible) > 0, LOG_ZERO, logs)

    @cached_property
    def final_log_weights(self) -> np.ndarray:
        return self.log_weights[self.offsets[1:] - 1]

    @cached_property
    def discounted(self) -> np.ndarray:
        return self.gamma**self.steps * self.rewards

    @cached_property
    def returns(self) -> np.ndarray:
        return self.total(self.discounted)

    @cached_property
    def ends(self) -> np.ndarray:
        return self.steps == np.repeat(self.lengths, self.lengths) - 1

    @cached_property
    def possible(self) -> tuple[float, float]:
        """The worst and the best return that could be put together from each step's logged rewards."""

        def best(rewards: np.ndarray) -> float:
            peaks = np.full((2, np.max(self.lengths)), -np.inf)  # on the way, and at a stay's end
            np.maximum.at(peaks.ravel(), self.ends * peaks.shape[1] + self.steps, rewards)
            return float((np.append(0, peaks[0, :-1].cumsum()) + peaks[1]).max())

        return -best(-self.discounted), best(self.discounted)

    @cached_property
    def first_values(self) -> np.ndarray:
        return np.asarray(self.v)[self.offsets[:-1]]

    @cached_property
    def surprises(self) -> np.ndarray:
        """The discounted error of `q` at each step."""
        return self.discounted + self.gamma**self.steps * (
            self.gamma * following(np.asarray(self.v), self.ends) - self.q
        )

    @cached_property
    def shares(self) -> np.ndarray:
        """Each patient's share of the total weight. All are 0 if no stay agrees with the policy."""
        weights = _relative(self.final_log_weights)
        weights = weights if self.patients is None else np.bincount(self.patients, weights)
        return weights / max(weights.sum(), 1)

    @property
    def ess(self) -> float:
        return float(1 / (self.shares**2).sum()) if self.shares.any() else 0.0

    @property
    def mean_weight(self) -> float:
        """1 in expectation. Far less means that the log lacks much of what the policy would do."""
        return float(_absolute(self.final_log_weights).mean())

    @property
    def missing_share(self) -> float:
        """How far the mean weight falls short of 1, beyond two standard errors."""
        error = self.mean_weight * max(1 / max(self.ess, 1) - 1 / len(self.shares), 0) ** 0.5
        return max(1 - self.mean_weight - 2 * error, 0.0)

    @cached_property
    def _kept_resamples(self) -> dict[tuple[int, int], tuple[np.ndarray, np.ndarray]]:
        return {}

    def resampled(self, seed: int, resamples: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of `counts`, with the mean return under each resample.

        Drawing takes longer than most estimators do, so what fits in one block is kept for the next estimator.
        """
        if (seed, resamples) in self._kept_resamples:
            yield self._kept_resamples[seed, resamples]
            return
        n_stays, rng = len(self.lengths), np.random.default_rng(seed)
        for block in np.array_split(np.arange(resamples), min(resamples, 1 + resamples * n_stays // BLOCK_SIZE)):
            counts = rng.standard_exponential((len(block), len(self.shares)))
            counts = counts if self.patients is None or len(self.shares) == n_stays else counts[:, self.patients]
            drawn = counts, _mean(self.returns, counts)
            if len(block) == resamples:
                self._kept_resamples[seed, resamples] = drawn
            yield drawn


Statistic = Callable[[Stays, np.ndarray], np.ndarray]


def _absolute(log_weights: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(log_weights, 300))


def _relative(log_weights: np.ndarray) -> np.ndarray:
    return np.exp(log_weights - log_weights.max()) * (log_weights > LOG_ZERO)


def _mean(per_stay: np.ndarray, counts: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    weights = np.ones(len(per_stay)) if weights is None else weights
    with np.errstate(invalid="ignore"):
        return counts @ (weights * per_stay) / (counts @ weights)


def _normalised_by_step(stays: Stays, per_step: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The sum over steps of weighted means. A stay that has ended keeps its last weight and adds nothing."""
    n_steps = int(np.max(stays.lengths))
    peak = np.full(n_steps, LOG_ZERO)
    np.maximum.at(peak, stays.steps, stays.log_weights)
    weights = np.exp(stays.log_weights - peak[stays.steps]) * (stays.log_weights > LOG_ZERO)

    def by_step(values: np.ndarray, steps: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        matrix = sparse.csc_array((values, steps, offsets), (n_steps, len(stays.lengths)))
        return (matrix.toarray() if n_steps <= 64 else matrix) @ counts.T

    last, one_each = stays.offsets[1:] - 1, np.arange(len(stays.lengths) + 1)
    with np.errstate(divide="ignore"):
        ending = np.log(by_step(weights[last], stays.steps[last], one_each)) + peak[:, None]
    ended = np.vstack([np.full(len(counts), -np.inf), np.logaddexp.accumulate(ending)[:-1]])
    totals = by_step(weights, stays.steps, stays.offsets) + _absolute(ended - peak[:, None])
    return (by_step(weights * per_step, stays.steps, stays.offsets) / np.maximum(totals, 1e-300)).sum(axis=0)


def importance_sampling(stays: Stays, counts: np.ndarray) -> np.ndarray:
    return _mean(_absolute(stays.final_log_weights) * stays.returns, counts)


def wis(stays: Stays, counts: np.ndarray) -> np.ndarray:
    return _mean(stays.returns, counts, _relative(stays.final_log_weights))


def wis_paper(stays: Stays, counts: np.ndarray) -> np.ndarray:
    """Eq. 20 of the NurSpecialist paper, which leaves out patients whose weight exceeds a million."""
    kept = np.where(stays.final_log_weights > np.log(PAPER_CUT_OFF), LOG_ZERO, stays.final_log_weights)
    return _mean(stays.returns, counts, _relative(kept))


def per_decision_is(stays: Stays, counts: np.ndarray) -> np.ndarray:
    return _mean(stays.total(_absolute(stays.log_weights) * stays.discounted), counts)


def per_decision_wis(stays: Stays, counts: np.ndarray) -> np.ndarray:
    return _normalised_by_step(stays, stays.discounted, counts)


def doubly_robust(stays: Stays, counts: np.ndarray) -> np.ndarray:
    return _mean(stays.first_values + stays.total(_absolute(stays.log_weights) * stays.surprises), counts)


def weighted_doubly_robust(stays: Stays, counts: np.ndarray) -> np.ndarray:
    return _mean(stays.first_values, counts) + _normalised_by_step(stays, stays.surprises, counts)


def bootstrap(statistic: Statistic, stays: Stays, *, seed: int = 0, resamples: int = RESAMPLES) -> Estimate:
    """Rubin's bootstrap over patients, which renormalises the weights in every resample."""
    if stays.ess == 0:
        return Estimate(ess=0.0, note="Undefined: no logged stay agrees with the policy.")
    value, baseline = float(statistic(stays, np.ones((1, len(stays.lengths))))[0]), float(stays.returns.mean())
    if np.isnan(value):
        return Estimate(ess=0.0, note="Undefined: every stay that agrees with the policy was left out.")
    values, gains = [], []
    for counts, baselines in stays.resampled(seed, resamples):
        values.append(statistic(stays, counts))
        gains.append(values[-1] - baselines)
    low, high = np.quantile(np.concatenate(values), [0.025, 0.975])
    gain_low, gain_high = np.quantile(np.concatenate(gains), [0.025, 0.975])
    point = Estimate.around(value, 0, baseline, 0, stays.ess)
    # Resampling cannot see past a few heavy stays, hence the floor.
    floor = point.no_tighter_than(stays.returns, len(stays.shares))
    return floor.reaching(low, high, gain_low, gain_high).within(*stays.possible)
