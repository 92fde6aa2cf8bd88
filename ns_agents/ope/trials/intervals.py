"""Confidence limits for contrasts of the leaves: a regime's value, or the difference of two.

A contrast is a row with 1 for each leaf that is added, -1 for each that is subtracted, and otherwise 0.
"""

import numpy as np
from scipy.special import ndtri, stdtrit

from ns_agents.ope.trials.estimation import Estimates

TAIL = 0.025  # on each side of a 95% interval
# A group's variance is raised as if this many more patients had the whole trial's. A few patients often show
# far too little spread, above all when the outcome is skewed.
PRIOR_PATIENTS = 4
# They add only half as many degrees of freedom, since they never lower a variance.
PRIOR_FREEDOM = PRIOR_PATIENTS / 2


def limits(estimates: Estimates, contrasts: np.ndarray, tail: float | np.ndarray = TAIL) -> np.ndarray:
    """`[2, contrasts]`: how far the lower and the upper limit lie from the estimate. Each is passed with chance `tail`.

    They are NaN where an outcome with no known bounds shows no spread.
    """
    variance = np.maximum(np.sum(contrasts @ estimates.covariance * contrasts, axis=1), 0)
    if estimates.trial.bounds:
        below, above = _adjusted_wald(estimates, contrasts, variance, tail)
    else:
        below, above = _welch(estimates, contrasts, variance, tail)
    unseen = estimates.leaves.unseen_time
    return np.array([below - (contrasts > 0) @ unseen, above + (contrasts < 0) @ unseen])


def _adjusted_wald(
    estimates: Estimates, contrasts: np.ndarray, variance: np.ndarray, tail: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Price and Bonett's interval (Computational Statistics and Data Analysis, 2004), for an outcome with bounds.

    About two patients at each bound are shared out among the groups of a contrast. For one proportion this is Agresti
    and Coull's interval, and for the difference of two, Agresti and Caffo's.
    """
    assert estimates.trial.bounds
    leaves = estimates.leaves
    low, high = estimates.trial.bounds
    z = ndtri(1 - tail)
    sizes = np.maximum(leaves.sizes, 1)
    shares = np.abs(contrasts) * leaves.shares
    spreads = shares**2 / sizes
    portions = spreads / np.maximum(spreads.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    added = np.reshape(z**2 / 2, (-1, 1)) * portions  # at each bound
    enlarged = sizes + 2 * added
    means = (sizes * leaves.means + added * (low + high)) / enlarged
    squares = sizes * (leaves.means - means) ** 2 + added * ((means - low) ** 2 + (high - means) ** 2)
    dilution = np.sum(portions * (sizes / enlarged) ** 2, axis=1)
    error = np.sqrt(variance * dilution + np.sum(shares**2 * squares / enlarged**2, axis=1))
    shift = np.sum(contrasts * leaves.shares * (means - leaves.means), axis=1)
    return np.minimum(shift - z * error, 0), np.maximum(shift + z * error, 0)


def _welch(
    estimates: Estimates, contrasts: np.ndarray, variance: np.ndarray, tail: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Welch and Satterthwaite's interval, lengthened on the side to which the outcome is skewed.

    With a skewed outcome the variance moves with the mean. So, as in Wilson's interval, the limit on the long side is
    the mean that lies t of its own standard errors from the estimate.
    """
    leaves = estimates.leaves
    used = np.abs(contrasts)
    freedom = leaves.freedom
    pooled = np.average(leaves.variances, weights=freedom) if freedom.sum() > 1e-6 else 0.0
    if not pooled > 1e-20 * estimates.centre**2:
        return np.full(len(contrasts), np.nan), np.full(len(contrasts), np.nan)
    skewness = np.average(leaves.third_moments, weights=freedom) / pooled**1.5

    raised_by = PRIOR_PATIENTS / (PRIOR_PATIENTS + freedom) * np.maximum(pooled - leaves.variances, 0)
    variances = leaves.variances + raised_by
    variance = variance + used @ (leaves.squared_weights * raised_by)
    within = leaves.squared_weights * variances
    between = np.maximum(variance - used @ within, 0)
    uncertainty = used @ (within**2 / (freedom + PRIOR_FREEDOM)) + between**2 / np.maximum(used @ leaves.sizes, 1)
    degrees = np.minimum((used @ within + between) ** 2 / uncertainty, max(freedom.sum(), 1))
    t = stdtrit(degrees, 1 - tail)

    lean = t / 2 * skewness * (contrasts @ (leaves.cubed_weights * variances**1.5)) / variance**1.5
    half_width = t * np.sqrt(variance)
    longer = half_width * (np.abs(lean) + np.sqrt(1 + lean**2))
    return -np.where(lean < 0, longer, half_width), np.where(lean > 0, longer, half_width)
