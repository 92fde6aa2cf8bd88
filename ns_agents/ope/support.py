"""How much of what a policy would do the log does not show. That share is bounded, never estimated."""

import numpy as np

from ns_agents.ope.estimate import Z_95
from ns_agents.ope.evidence import Evidence
from ns_agents.ope.influence import Linearised, patient_influence
from ns_envs.cohort import Cohort
from ns_envs.models.log_models import drops_out


def unshown_share(evidence: Evidence, fit: Linearised) -> float:
    """The share of the policy's stays whose return the log cannot show, under the weights of an estimator.

    A stay is unshown if it takes an action that the clinicians avoid, or if it meets a time limit that hides its
    outcome. Such stays are counted by the union bound.
    """
    cohort = evidence.cohort
    arrivals = _of_previous_step(cohort, fit.weights)
    avoided = (evidence.probs * _avoided(evidence)).sum(axis=1)
    # The ratios average 1 over the actions that do get logged, so a shortfall is avoidance that no model pointed out.
    # Only steps that follow one of the policy's own count. An estimator's weights will not do for this, as they were
    # fitted to the same actions.
    shortfall = 1 - avoided - evidence.ratios
    follows_policy = _of_previous_step(cohort, evidence.ratios)
    typical_error = np.linalg.norm(follows_policy) * shortfall.std() / len(cohort)  # large ratios may be absent by luck
    share = max(arrivals @ avoided / len(cohort), 0)
    share += _beyond_chance(cohort, follows_policy * shortfall, float(typical_error))
    more_at_the_limit = (fit.weights - evidence.log.usual_care.weights) * _outcome_hidden(cohort)
    share += _beyond_chance(cohort, more_at_the_limit) + _beyond_chance(cohort, -more_at_the_limit)
    return float(min(share, 1))


def _of_previous_step(cohort: Cohort, weights: np.ndarray) -> np.ndarray:
    return np.where(cohort.steps == 0, 1, np.roll(weights, 1))


def _avoided(evidence: Evidence) -> np.ndarray:
    """`[steps, actions]`: the actions that the clinicians do not give, as far as the log can tell."""
    cohort, log = evidence.cohort, evidence.log
    never_logged = np.bincount(cohort.actions, minlength=cohort.n_actions) == 0
    if log.states is None:
        return never_logged if log.usual_probs is None else never_logged | (log.usual_probs < log.positivity_bound)
    counts = np.zeros((log.states.max() + 1, cohort.n_actions))
    np.add.at(counts, (log.states, cohort.actions), 1)
    under_even_use = counts.sum(axis=1)[log.states] / cohort.allowed.sum(axis=1)
    well_seen = under_even_use >= log.thresholds.steps_to_show_avoidance
    return never_logged | ((counts == 0)[log.states] & well_seen[:, None])


def _outcome_hidden(cohort: Cohort) -> np.ndarray:
    """The rows at which a time limit cuts a stay off, in a log whose rewards all come when a stay truly ends."""
    finished = cohort.ends & cohort.terminated[cohort.stay_of_row]
    return cohort.ends & ~finished & ~drops_out(cohort) & (not cohort.rewards[~finished].any())


def _beyond_chance(cohort: Cohort, per_step: np.ndarray, least_error: float = 0.0) -> float:
    """The lower confidence limit of a sum's mean over stays, if that is above 0."""
    per_stay = cohort.sum_by_stay(per_step)
    error = max(float(np.linalg.norm(patient_influence(cohort, per_stay))), least_error)
    return float(max(per_stay.mean() - Z_95 * error, 0))
