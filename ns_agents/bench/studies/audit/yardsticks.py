"""Two things to measure the estimators against. Neither has an interval."""

import numpy as np

from ns_agents.ope.estimate import Estimate
from ns_agents.ope.evidence import Evidence
from ns_envs.policy import sample
from ns_envs.scaling import Scaler

FQE_UPDATES = 3000
FQE_BATCH = 256


def no_difference(evidence: Evidence) -> Estimate:
    """The clinicians' return, whatever the policy. An estimator that cannot beat this has told us nothing."""
    return Estimate(value=float(evidence.cohort.returns().mean()))


def d3rlpy_fqe(evidence: Evidence) -> Estimate:
    """d3rlpy's DiscreteFQE, with each next action drawn from the policy."""
    from ns_agents.bench.studies.audit.drawn_fqe import DrawnFQE  # imports d3rlpy, which is slow

    cohort = evidence.cohort
    rng = np.random.default_rng(evidence.seed)
    scale = np.abs(cohort.returns()).max() or 1.0
    obs = Scaler.fit(cohort.obs)(cohort.obs)
    fqe = DrawnFQE(cohort.n_features, cohort.n_actions, evidence.seed)
    for _ in range(FQE_UPDATES):
        rows = rng.integers(cohort.n_steps, size=FQE_BATCH)
        later = (rows + 1) % cohort.n_steps
        next_actions = sample(evidence.probs[later], rng)
        fqe.update(
            obs[rows], cohort.actions[rows], cohort.rewards[rows] / scale, cohort.ends[rows], obs[later], next_actions
        )
    first = cohort.first_rows
    values = fqe.values(obs[first], sample(evidence.probs[first], rng))
    return Estimate(value=float(values.mean() * scale))
