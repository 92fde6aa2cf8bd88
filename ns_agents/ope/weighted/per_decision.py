"""Per-decision importance sampling (Precup, Sutton and Singh, ICML 2000)."""

import numpy as np

from ns_agents.ope.weighted.means import mean_over_stays, sum_of_step_means
from ns_agents.ope.weighted.stays import Stays, absolute


def per_decision_is(stays: Stays, counts: np.ndarray) -> np.ndarray:
    """Each reward is weighted by the ratios up to its own step (Precup, Sutton and Singh, 2000).

    Args:
        stays: The log, with the ratios of the policy.
        counts: `[resamples, stays]`, how often each stay is counted.
    """
    return mean_over_stays(stays.total(absolute(stays.log_weights) * stays.discounted), counts)


def per_decision_wis(stays: Stays, counts: np.ndarray) -> np.ndarray:
    """`per_decision_is` with the weights normalised at each step (Thomas, 2015).

    Args:
        stays: The log, with the ratios of the policy.
        counts: `[resamples, stays]`, how often each stay is counted.
    """
    return sum_of_step_means(stays, stays.discounted, counts)
