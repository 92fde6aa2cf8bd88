"""Importance sampling of whole stays (Precup, Sutton and Singh, ICML 2000)."""

import numpy as np

from ns_agents.ope.weighted.means import mean_over_stays
from ns_agents.ope.weighted.stays import Stays, absolute, relative


def importance_sampling(stays: Stays, counts: np.ndarray) -> np.ndarray:
    """The mean of each stay's weight times its return (Precup, Sutton and Singh, 2000).

    Args:
        stays: The log, with the ratios of the policy.
        counts: `[resamples, stays]`, how often each stay is counted.
    """
    return mean_over_stays(absolute(stays.final_log_weights) * stays.returns, counts)


def wis(stays: Stays, counts: np.ndarray) -> np.ndarray:
    """Weighted importance sampling: the weighted mean of the returns (Precup, Sutton and Singh, 2000).

    Args:
        stays: The log, with the ratios of the policy.
        counts: `[resamples, stays]`, how often each stay is counted.
    """
    return mean_over_stays(stays.returns, counts, relative(stays.final_log_weights))
