"""The planner."""

import warnings

import numpy as np
import pytest

import ns_agents
import ns_envs
from tests.toys import cohort_of


def test_the_planner_can_act_on_a_value_being_missing():
    readings, actions = np.resize([0, 1, 2, np.nan], 400), np.arange(400) // 4 % 2
    log = cohort_of(actions[:, None], (actions == np.isnan(readings))[:, None], obs=readings[:, None])
    probs, _ = ns_agents.make("planner").fit(log).step([[1], [np.nan], [np.inf]], [-1] * 3, np.ones((3, 2)))
    assert probs.argmax(axis=1).tolist() == [0, 1, 1]


@pytest.mark.parametrize(("task", "n_patients"), [("smart", 600), ("oxygen", 600), ("sepsis", 1000)])
def test_the_planner_is_no_worse_than_the_clinicians_on_a_tenth_of_the_data(task, n_patients):
    task = ns_envs.load_task(task, n_patients=n_patients, seed=77)
    ours, theirs = (
        ns_envs.true_value(policy, task.simulator, n_patients=3000)
        for policy in (ns_agents.make("planner").fit(task.train), None)
    )
    assert ours.value > theirs.value - 2 * theirs.error


def test_the_planner_keeps_a_treatment_when_switching_costs_more_than_it_gains():
    task = ns_envs.load_task("sepsis", n_patients=3000, seed=77, switch_cost=20)
    played = ns_envs.draw_cohort(task.simulator, 500, policy=ns_agents.make("planner").fit(task.train))
    assert played.returns().mean() > task.train.returns().mean() + 30


def stays_paid_at_every_step(length):
    """The pay depends on a reading that never changes, in a way that a linear prognosis cannot see."""
    readings = np.repeat([-1, 0, 1] * 4, length)
    actions = np.resize([0, 1], (12, length))
    return cohort_of(actions, (readings != 0).reshape(12, length), obs=readings[:, None])


def test_the_planner_says_when_it_stops_short_of_a_stay_without_converging():
    with pytest.warns(RuntimeWarning, match=r"not converged after 100 sweeps.*longest stay has 400"):
        ns_agents.make("planner").fit(stays_paid_at_every_step(400))
    with warnings.catch_warnings(action="error"):
        ns_agents.make("planner", gamma=0.5).fit(stays_paid_at_every_step(400))
        ns_agents.make("planner").fit(stays_paid_at_every_step(20))
