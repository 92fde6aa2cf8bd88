"""Intervals for the weighted estimators, by the Bayesian bootstrap (Rubin, 1981)."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from ns_agents.ope.estimate import Estimate
from ns_agents.ope.weighted.means import mean_over_stays
from ns_agents.ope.weighted.stays import Stays

RESAMPLES = 400
BLOCK_SIZE = 20_000_000  # counts in memory at a time
TAILS = (0.025, 0.975)
# An outcome that none of n patients had may still have a chance of 3 / n (Hanley and Lippman-Hand, 1983).
RULE_OF_THREE = 3

Statistic = Callable[[Stays, np.ndarray], np.ndarray]


def bootstrap(statistic: Statistic, stays: Stays, *, seed: int = 0, resamples: int = RESAMPLES) -> Estimate:
    """An estimate with percentile intervals, from Rubin's (1981) bootstrap over patients.

    The weights are renormalised in every resample. Resampling cannot see past a few heavy stays, so no interval is
    narrower than Student's for the effective number of patients, or than the rule of three.

    Args:
        statistic: One of this package's estimators, or a function like them.
        stays: The log, with the ratios of the policy.
        seed: Draws the resamples.
        resamples: How many to draw.
    """
    if stays.ess == 0:
        return Estimate(ess=0.0, note="Undefined: no logged stay agrees with the policy.")
    as_logged = np.ones((1, len(stays.lengths)))
    value = float(statistic(stays, as_logged)[0])
    if np.isnan(value):
        return Estimate(ess=0.0, note="Undefined: every stay that agrees with the policy was left out.")
    values = []
    gains = []
    for counts in _resampled_counts(stays, seed, resamples):
        values.append(statistic(stays, counts))
        gains.append(values[-1] - _clinicians(stays, counts))
    low, high = np.quantile(np.concatenate(values), TAILS)
    gain_low, gain_high = np.quantile(np.concatenate(gains), TAILS)
    narrowest = _narrowest(value, float(_clinicians(stays, as_logged)[0]), stays)
    return narrowest.covering(low, high, gain_low, gain_high).within(*stays.possible)


def _clinicians(stays: Stays, counts: np.ndarray) -> np.ndarray:
    return mean_over_stays(stays.returns, counts, stays.clinicians_weights)


def _narrowest(value: float, baseline: float, stays: Stays) -> Estimate:
    """The intervals that the effective number of patients allows."""
    n_patients = len(stays.shares)
    ess = min(stays.ess, n_patients)
    students = special.stdtrit(max(ess - 1, 0.5), TAILS[1]) * stays.returns.std()

    def margin(inverse_size: float) -> float:
        return max(students * np.sqrt(inverse_size), RULE_OF_THREE * np.ptp(stays.returns) * inverse_size)

    return Estimate.around(value, margin(1 / ess), baseline, margin(1 / ess - 1 / n_patients), stays.ess, quantile=1)


def _resampled_counts(stays: Stays, seed: int, resamples: int) -> Iterator[np.ndarray]:
    """Blocks of `counts[resample, stay]`. A patient's stays share one count."""
    if (seed, resamples) in stays.resamples:
        yield stays.resamples[seed, resamples]
        return
    n_stays = len(stays.lengths)
    n_patients = len(stays.shares)
    n_blocks = min(resamples, 1 + resamples * n_stays // BLOCK_SIZE)
    rng = np.random.default_rng(seed)
    for block in np.array_split(np.arange(resamples), n_blocks):
        counts = rng.standard_exponential((len(block), n_patients))
        if stays.patients is not None and n_patients != n_stays:
            counts = counts[:, stays.patients]
        if n_blocks == 1:
            stays.resamples[seed, resamples] = counts
        yield counts
