"""Two things to measure the estimators against. Neither has an interval."""

from types import SimpleNamespace

import numpy as np

from ns_agents.ope.estimate import Estimate
from ns_agents.ope.evidence import Evidence
from ns_envs.policy import sample
from ns_envs.scaling import Scaler

FQE_UPDATES, FQE_BATCH, FQE_TARGET_PERIOD = 3000, 256, 50


def no_difference(evidence: Evidence) -> Estimate:
    """The clinicians' return, whatever the policy. An estimator that cannot beat this has told us nothing."""
    return Estimate(value=float(evidence.cohort.returns().mean()))


def d3rlpy_fqe(evidence: Evidence) -> Estimate:
    """d3rlpy's DiscreteFQE. It only takes greedy policies, so a stand-in hands it draws from ours."""
    import torch

    from ns_agents.quiet import import_d3rlpy, seeded

    d3rlpy, cohort, rng = import_d3rlpy(), evidence.cohort, np.random.default_rng(evidence.seed)
    scale = np.abs(cohort.returns()).max() or 1.0
    obs = torch.from_numpy(Scaler.fit(cohort.obs)(cohort.obs))
    logged = {"actions": cohort.actions, "rewards": cohort.rewards / scale, "terminals": cohort.ends}
    later = np.zeros(0, int)
    columns = {name: torch.tensor(values[:, None], dtype=torch.float32) for name, values in logged.items()}
    stand_in = SimpleNamespace(predict_best_action=lambda _: torch.from_numpy(sample(evidence.probs[later], rng)))
    config = d3rlpy.ope.FQEConfig(
        gamma=1.0,
        learning_rate=3e-4,
        target_update_interval=FQE_TARGET_PERIOD,
        encoder_factory=d3rlpy.models.VectorEncoderFactory([128, 128]),
    )
    with seeded(evidence.seed):
        fqe = d3rlpy.ope.DiscreteFQE(SimpleNamespace(impl=stand_in), config, device="cpu:0")
        fqe.create_impl((cohort.n_features,), cohort.n_actions)
    for update in range(FQE_UPDATES):
        rows = rng.integers(cohort.n_steps, size=FQE_BATCH)
        later = (rows + 1) % cohort.n_steps
        batch = {name: column[rows] for name, column in columns.items()}
        fqe.impl.update(
            SimpleNamespace(observations=obs[rows], next_observations=obs[later], intervals=1, **batch), update
        )
    first = cohort.first_rows.copy()
    values = fqe.predict_value(obs[first].numpy(), sample(evidence.probs[first], rng))
    return Estimate(value=float(values.mean() * scale))
