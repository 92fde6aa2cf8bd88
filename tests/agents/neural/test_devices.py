"""Training off the processor. Torch's meta device holds no numbers, so anything that needs NumPy fails on it."""

import numpy as np
import pytest

import ns_agents
from ns_agents.contract import awkward_cohort
from ns_agents.neural.batches import Experience
from ns_agents.neural.orders import Order
from ns_agents.neural.weights import stacked
from ns_agents.quiet import seeded
from ns_envs.scaling import Scaler


@pytest.mark.parametrize("window", [None, 2])
@pytest.mark.parametrize("algo", ["ns_dqn", "ns_ddqn", "ns_safe", "dqn", "ddpg"])
def test_the_loss_and_every_gradient_stay_on_the_device(algo, window):
    cohort = awkward_cohort()
    cohort = cohort.select(cohort.lengths <= 3)
    agent = ns_agents.make(algo, hidden=4, device="meta").agent
    experience = Experience([cohort] * 2, [Scaler.fit(cohort.obs)] * 2, [1.0] * 2, window, device="meta")
    labels = np.ones((cohort.n_steps, 2 * cohort.n_actions + 1))
    rng = np.random.default_rng(0)
    draws = Order(cohort, window, 256, rng).forever()
    batch = experience.labelled([labels] * 2).batch({0: next(draws), 1: next(draws)}, [rng, rng])
    assert batch.now.obs.shape[2] > 1
    with seeded(0):
        network = stacked([agent.network(cohort.static_features, cohort.n_actions).to("meta")] * 2)
    batch.mean(agent.loss(network, stacked([network]), batch)).sum().backward()
    assert all(parameter.grad.is_meta for parameter in network.parameters())
