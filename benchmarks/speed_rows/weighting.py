"""WIS, per-decision importance sampling and doubly robust, each with a bootstrap interval, from the same arrays."""

from typing import Any

import numpy as np

from ns_agents.ope import weighted
from ns_agents.ope.weighted.resampling import RESAMPLES

from .timing import Trial, timed

STEPS = 20
ACTIONS = 25


def made_up_log(n_stays: int) -> dict[str, Any]:
    """The arrays that scope-rl takes. Stays are of one length, so that it has no padding to work through."""
    rng = np.random.default_rng(0)
    n_rows = n_stays * STEPS
    return {
        "step_per_trajectory": STEPS,
        "action": rng.integers(ACTIONS, size=n_rows),
        "reward": rng.normal(1, 1, n_rows),
        "pscore": np.full(n_rows, 1 / ACTIONS),
        "evaluation_policy_action_dist": rng.dirichlet(np.full(ACTIONS, 20), n_rows),
        "state_action_value_prediction": rng.normal(10, 1, (n_rows, ACTIONS)),
    }


def our_estimates(log: dict[str, Any]) -> list[Any]:
    probs = log["evaluation_policy_action_dist"]
    q = log["state_action_value_prediction"]
    lengths = np.full(len(q) // STEPS, STEPS)
    logged = np.arange(len(q)), log["action"]
    ratios = probs[logged] / log["pscore"]
    v = np.einsum("ij,ij->i", probs, q)
    stays = weighted.Stays(lengths, log["reward"], ratios, q[logged], v)
    return [
        weighted.bootstrap(each, stays) for each in (weighted.wis, weighted.per_decision_is, weighted.doubly_robust)
    ]


def peer_estimators() -> list[Any]:
    from scope_rl.ope import discrete

    return [discrete.SelfNormalizedTIS(), discrete.PerDecisionImportanceSampling(), discrete.DoublyRobust()]


def ours(n_stays: int) -> Trial:
    log = made_up_log(n_stays)
    return timed(lambda: our_estimates(log))


def peer(n_stays: int) -> Trial:
    log = made_up_log(n_stays)
    estimators = peer_estimators()
    settings = {"n_bootstrap_samples": RESAMPLES, "random_state": 0}
    return timed(lambda: [estimator.estimate_interval(**log, **settings) for estimator in estimators])
