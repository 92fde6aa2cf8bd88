"""Weighted means for many resamples at once."""

import numpy as np
from scipy import sparse

from ns_agents.ope.weighted.stays import LOG_ZERO, Stays, absolute

MAX_DENSE_STEPS = 64  # up to here a table of steps by stays is quicker than a sparse one


def mean_over_stays(per_stay: np.ndarray, counts: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The weighted mean in each resample. NaN where all the weights are 0."""
    weights = np.ones(len(per_stay)) if weights is None else weights
    with np.errstate(invalid="ignore"):
        return counts @ (weights * per_stay) / (counts @ weights)


def weights_within_steps(stays: Stays) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weight as a share of the largest at its step, and the log of each step's largest."""
    log_peaks = np.full(np.max(stays.lengths), LOG_ZERO)
    np.maximum.at(log_peaks, stays.steps, stays.log_weights)
    return np.exp(stays.log_weights - log_peaks[stays.steps]) * (stays.log_weights > LOG_ZERO), log_peaks


def sum_of_step_means(stays: Stays, per_step: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The sum over steps of weighted means. A stay that has ended keeps its last weight and adds nothing."""
    weights, log_peaks = weights_within_steps(stays)
    n_stays = len(stays.lengths)

    def by_step(values: np.ndarray, steps: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        matrix = sparse.csc_array((values, steps, offsets), (len(log_peaks), n_stays))
        return (matrix.toarray() if len(log_peaks) <= MAX_DENSE_STEPS else matrix) @ counts.T

    ending = by_step(weights[stays.ends], stays.steps[stays.ends], np.arange(n_stays + 1))
    with np.errstate(divide="ignore"):
        log_ending = np.log(ending) + log_peaks[:, None]
    log_ended = np.vstack([np.full(len(counts), -np.inf), np.logaddexp.accumulate(log_ending)[:-1]])
    totals = by_step(weights, stays.steps, stays.offsets) + absolute(log_ended - log_peaks[:, None])
    sums = by_step(weights * per_step, stays.steps, stays.offsets)
    return (sums / np.maximum(totals, np.finfo(float).tiny)).sum(axis=0)
