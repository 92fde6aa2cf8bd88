"""Doubly robust estimators (Jiang and Li, ICML 2016; Thomas and Brunskill, ICML 2016)."""

import numpy as np

from ns_agents.ope.weighted.means import mean_over_stays, sum_of_step_means
from ns_agents.ope.weighted.stays import Stays, absolute


def doubly_robust(stays: Stays, counts: np.ndarray) -> np.ndarray:
    """The first step's value, plus the weighted TD residuals (Jiang and Li, 2016). It needs `q` and `v`.

    Args:
        stays: The log, with the ratios of the policy.
        counts: `[resamples, stays]`, how often each stay is counted.
    """
    corrections = stays.total(absolute(stays.log_weights) * stays.td_residuals)
    return mean_over_stays(stays.first_values + corrections, counts)


def weighted_doubly_robust(stays: Stays, counts: np.ndarray) -> np.ndarray:
    """`doubly_robust` with the weights normalised at each step (Thomas and Brunskill, 2016).

    Args:
        stays: The log, with the ratios of the policy.
        counts: `[resamples, stays]`, how often each stay is counted.
    """
    return mean_over_stays(stays.first_values, counts) + sum_of_step_means(stays, stays.td_residuals, counts)
