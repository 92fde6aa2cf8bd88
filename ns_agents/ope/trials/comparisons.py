"""Multiple comparisons with the best (Hsu, Annals of Statistics, 1984; Ertefaie et al., Biostatistics, 2016)."""

import numpy as np
from scipy.special import ndtr

from ns_agents.ope.trials.estimation import Estimates
from ns_agents.ope.trials.intervals import limits

# The chance that the set leaves out the best regime.
MISS = 0.05
# With this many draws a critical value is within about 0.015 of the exact one.
N_DRAWS = 20_000
# Simulating the critical values takes time as the square of the number of regimes. Past this, Bonferroni's serves.
MAX_SIMULATED = 64


def may_be_best(estimates: Estimates, regimes: np.ndarray, direction: int) -> np.ndarray:
    """Mask of the regimes that no other is shown to beat.

    Args:
        estimates: The trial's.
        regimes: `[regimes, leaves]`, 1 for the leaves of each.
        direction: 1 if a higher outcome is better, and -1 if a lower one is.
    """
    kept = np.ones(len(regimes), bool)
    if len(regimes) == 1:
        return kept
    for regime, tail in enumerate(_tails(regimes @ estimates.covariance @ regimes.T)):
        leads = direction * (regimes[regime] - np.delete(regimes, regime, axis=0))
        largest_leads = leads @ estimates.leaves.parts + limits(estimates, leads, tail)[1]
        kept[regime] = not (largest_leads < 0).any()
    return kept


def _tails(covariance: np.ndarray) -> np.ndarray:
    """For each regime, the one-sided level of its comparisons at which any goes wrong with chance `MISS`."""
    n_rivals = len(covariance) - 1
    bonferroni = MISS / n_rivals
    tails = np.full(len(covariance), bonferroni)
    if n_rivals == 1 or len(covariance) > MAX_SIMULATED:
        return tails
    rng = np.random.default_rng(0)  # the same table always gives the same set
    scale = covariance.diagonal().max() or 1
    covariance = covariance / scale
    # Regimes that share patients have a singular covariance, which rounding may leave a little negative.
    draws = rng.multivariate_normal(np.zeros(len(covariance)), covariance, N_DRAWS, "ignore", method="eigh")
    for regime in range(len(covariance)):
        variances = np.delete(covariance.diagonal() + covariance[regime, regime] - 2 * covariance[regime], regime)
        if variances.min() > 1e-9:
            leads = (np.delete(draws, regime, axis=1) - draws[:, [regime]]) / np.sqrt(variances)
            tails[regime] = ndtr(-np.quantile(leads.max(axis=1), 1 - MISS))
    return np.clip(tails, bonferroni, MISS)
