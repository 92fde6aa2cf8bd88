"""The estimator of the NurSpecialist paper (Luo, Watkinson and Zhu, 2022)."""

import numpy as np

from ns_agents.ope.weighted.means import mean_over_stays
from ns_agents.ope.weighted.stays import LOG_ZERO, Stays, relative

PAPER_CUT_OFF = 1e6


def wis_paper(stays: Stays, counts: np.ndarray) -> np.ndarray:
    """Eq. 20 of the NurSpecialist paper: `wis` without the stays whose weight exceeds a million.

    Args:
        stays: The log, with the ratios of the policy.
        counts: `[resamples, stays]`, how often each stay is counted.
    """
    kept = np.where(stays.final_log_weights > np.log(PAPER_CUT_OFF), LOG_ZERO, stays.final_log_weights)
    return mean_over_stays(stays.returns, counts, relative(kept))
