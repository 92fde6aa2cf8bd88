"""The optional extras of an agent and its policy are recognised, also through the wrappers that forward them."""

from types import SimpleNamespace

import numpy as np
import pytest

import ns_agents
from ns_agents.contract import awkward_cohort
from ns_agents.protocol import can_restore, has_history, has_roles, is_storable
from tests.toys import Always


def test_extras_are_seen_through_the_wrappers():
    agent = ns_agents.make("ns_dqn", max_updates=1)
    policy = agent.fit(awkward_cohort())
    assert can_restore(agent) and has_roles(policy) and has_history(policy) and is_storable(policy)
    planned = ns_agents.make("planner").fit(awkward_cohort())
    assert is_storable(planned) and not has_roles(planned) and not has_history(planned)
    assert not is_storable(Always((1, 0)))


@pytest.mark.parametrize("history", [None, ["a note"], np.zeros(3), np.zeros((4, 2))])
def test_another_kind_of_history_is_no_learning_curve(history):
    assert not has_history(SimpleNamespace(history=history))


def test_loading_names_an_agent_that_cannot_restore(tmp_path):
    ns_agents.make("random").fit(awkward_cohort()).save(tmp_path / "policy.npz")
    (tmp_path / "agent.py").write_text("class Forgetful:\n    def fit(self, cohort, *, seed): ...\n")
    with pytest.raises(ValueError, match=r"Forgetful' needs restore\(\)"):
        ns_agents.load(tmp_path / "policy.npz", agent=f"{tmp_path}/agent.py:Forgetful")
