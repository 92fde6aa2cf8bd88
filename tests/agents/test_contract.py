"""`check_agent` passes an honest agent, and names the rule that another breaks."""

import numpy as np
import pytest

import ns_agents
import ns_envs


class Honest:
    def fit(self, cohort, *, seed):
        return self

    def step(self, obs, prev_action, allowed, state):
        return allowed / allowed.sum(axis=1, keepdims=True), None


class IgnoresMask(Honest):
    def step(self, obs, prev_action, allowed, state):
        return super().step(obs, prev_action, np.ones_like(allowed), state)


class Chatty(Honest):
    def fit(self, cohort, *, seed):
        print("epoch 1")
        return self


class Reseeds(Honest):
    def fit(self, cohort, *, seed):
        np.random.seed(seed)  # noqa: NPY002
        return self


class PeeksAtTheBatch(Honest):
    def step(self, obs, prev_action, allowed, state):
        return ns_envs.policy.softmax(np.arange(25) / len(obs), allowed), None


@pytest.mark.parametrize(
    ("agent", "rule"),
    [(IgnoresMask, "not allowed"), (Chatty, "must not print"), (Reseeds, "global"), (PeeksAtTheBatch, "batch")],
)
def test_check_agent_names_the_broken_rule(agent, rule):
    ns_agents.check_agent(Honest)
    with pytest.raises(AssertionError, match=rule):
        ns_agents.check_agent(agent)
