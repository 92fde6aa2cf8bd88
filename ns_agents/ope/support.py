"""How much of what a policy would do the log does not show. That share is bounded, never estimated.

It is the support deficiency of Sachdeva, Su and Joachims (KDD 2020): the policy's probability of what the log cannot
hold, which is also how far the importance ratios fall short of 1 in expectation.
"""

import numpy as np

from ns_agents.ope.estimate import Z_95
from ns_agents.ope.evidence import Evidence
from ns_agents.ope.influence import Linearised, patient_influence
from ns_agents.ope.weighted.stays import absolute
from ns_envs.cohort import Cohort
from ns_envs.models.log_models import drops_out


def unshown_share(name: str, evidence: Evidence) -> float:
    """The share of the policy's stays whose return the log cannot show to an estimator, by the union bound."""
    fit = evidence.linearised[name]
    untreated = _avoided_actions(evidence, fit)
    if name == "ltmle":  # its weights can also run out, which the other ways of falling short are part of
        final_weights = absolute(evidence.stays.final_log_weights)
        untreated = max(untreated, _if_significant(evidence.cohort, 1 - final_weights), _outlasting(evidence, fit))
    return float(min(untreated + _lost_outcomes(evidence, fit), 1))


def _avoided_actions(evidence: Evidence, fit: Linearised) -> float:
    """The stays that would get an action that the clinicians avoid."""
    cohort = evidence.cohort
    avoided = (evidence.probs * evidence.log.avoided).sum(axis=1)
    known = max(_of_previous_step(cohort, fit.weights) @ avoided / len(cohort), 0)
    # The ratios average 1 over the actions that do get logged, so a shortfall is avoidance that nothing pointed out.
    # Only steps that follow one of the policy's own count. An estimator's weights will not do for this, as they were
    # fitted to the same actions.
    shortfall = 1 - avoided - evidence.ratios
    follows_policy = _of_previous_step(cohort, evidence.ratios)
    least_error = np.linalg.norm(follows_policy) * shortfall.std() / len(cohort)  # large ratios may be absent by luck
    return known + _if_significant(cohort, cohort.sum_by_stay(follows_policy * shortfall), float(least_error))


def _outlasting(evidence: Evidence, fit: Linearised) -> float:
    """The stays that go on past the last step with enough weighted stays, beyond the longest few of any log."""
    cohort, least = evidence.cohort, evidence.log.thresholds.min_effective_at_a_step

    def going_on(weights: np.ndarray) -> float:
        squares = np.maximum(np.bincount(cohort.steps, weights**2), np.finfo(float).tiny)
        thin = np.flatnonzero(np.bincount(cohort.steps, weights) ** 2 / squares < least)
        if not len(thin):
            return 0.0
        return _of_previous_step(cohort, weights)[cohort.steps == thin[0]].sum() / len(cohort)

    return going_on(fit.weights) - going_on(evidence.log.usual_care.weights)


def _lost_outcomes(evidence: Evidence, fit: Linearised) -> float:
    """The stays that no one who was followed up can stand for, and any change in those that meet a time limit."""
    cohort, log = evidence.cohort, evidence.log
    taken = _of_previous_step(cohort, fit.weights) * log.of_logged_actions(evidence.probs) / log.propensities
    # The clinicians' value is as blind to its own such stays, and a gain rests on both.
    dropped = (max(taken @ log.never_followed, 0) + log.never_followed.sum()) / len(cohort)
    more_at_the_limit = cohort.sum_by_stay((fit.weights - log.usual_care.weights) * _outcome_hidden(cohort))
    return dropped + _if_significant(cohort, more_at_the_limit) + _if_significant(cohort, -more_at_the_limit)


def _of_previous_step(cohort: Cohort, weights: np.ndarray) -> np.ndarray:
    return np.where(cohort.steps == 0, 1, np.roll(weights, 1))


def _outcome_hidden(cohort: Cohort) -> np.ndarray:
    """The rows at which a time limit cuts a stay off, in a log whose rewards all come when a stay truly ends."""
    finished = cohort.ends & cohort.terminated[cohort.stay_of_row]
    return cohort.ends & ~finished & ~drops_out(cohort) & (not cohort.rewards[~finished].any())


def _if_significant(cohort: Cohort, per_stay: np.ndarray, least_error: float = 0.0) -> float:
    """The mean over stays if its 95% interval lies above 0, and otherwise 0."""
    error = max(float(np.linalg.norm(patient_influence(cohort, per_stay))), least_error)
    return float(per_stay.mean()) if per_stay.mean() > Z_95 * error else 0.0
