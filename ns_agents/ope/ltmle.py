"""Longitudinal targeted minimum loss estimation, on whole histories.

Van der Laan and Gruber (2012), in the cross-fitted form for policies of Bibaut, Malenica, Vlassis and van der Laan
(ICML 2019). From the last step back, each step's Q is moved by the constant that zeroes its mean TD residual under the
cumulative importance weights. It is right if either the propensities or Q are, and assumes no Markov state.
"""

import numpy as np

from ns_agents.ope.influence import Linearised
from ns_agents.ope.weighted import Stays
from ns_agents.ope.weighted.means import weights_within_steps
from ns_envs.cohort import Cohort


def ltmle(cohort: Cohort, stays: Stays) -> Linearised:
    """The estimate from `stays`, which holds the cohort's ratios and a cross-fitted `q` and `v`."""
    steps = stays.steps
    weights = weights_within_steps(stays)[0]
    shares = weights / np.maximum(np.bincount(steps, weights), np.finfo(float).tiny)[steps]
    # With a linear fluctuation the backward pass has a closed form: each step's move reaches the first step in
    # proportion to the chance that a stay lasts so long under the policy.
    continuing = np.bincount(steps, shares * ~stays.ends)
    lasting = np.append(1, continuing[:-1].cumprod())
    weights = len(cohort) * lasting[steps] * shares
    residuals = stays.td_residuals if stays.follow_up is None else stays.td_residuals * (stays.follow_up > 0)
    value = stays.first_values.mean() + weights @ residuals / len(cohort)
    value = float(np.clip(value, *stays.possible))
    return Linearised(cohort, value, stays.first_values, weights, residuals, stays.ess, noise_groups=steps)
