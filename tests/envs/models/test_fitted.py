import numpy as np
import pytest

import ns_envs
from tests.toys import cohort_of


def test_shrinkage_matches_a_figure_worked_on_paper():
    model = ns_envs.FittedModel(cohort_of([[0], [0], [0], [1]], [[1], [2], [3], [6]], n_actions=3))
    # The state's mean is 3. With one borrowed step: (6 + 3) / 4, (6 + 3) / 2, and 3 for the unseen action.
    assert model.mdp(shrinkage=1).rewards[0].tolist() == [2.25, 4.5, 3]


def test_recurring_observations_are_exact_states():
    model = ns_envs.FittedModel(ns_envs.load_task("smart").train)
    assert model.states.exact and model.states.lookup.shape == (60, 1, 1)
    assert (model.states.of_cohort(model.cohort) == model.state_of_row).all()


def test_the_state_knows_the_time_and_the_previous_action_where_they_matter():
    actions = np.random.default_rng(0).integers(2, size=(500, 2))
    rewards = np.column_stack([np.zeros(500), actions[:, 0] == actions[:, 1]])
    model = ns_envs.FittedModel(cohort_of(actions, rewards, obs=np.zeros((1000, 1))))
    assert model.states.lookup.shape == (1, 2, 3)
    mdp = model.mdp(shrinkage=0)
    assert mdp.value(mdp.optimal_policy()) == pytest.approx(1)


def test_a_switch_cost_is_recovered_and_shaped_rewards_add_up_to_the_return():
    cohort = ns_envs.load_task("sepsis", n_patients=500, obs_noise=0.3, switch_cost=1.5).train
    model = ns_envs.FittedModel(cohort)
    assert not model.states.exact and model.switch_cost == pytest.approx(1.5)
    rebuilt = model.prognosis[cohort.first_rows] + cohort.sum_by_stay(
        model.shaped_rewards(model.prognosis) - 1.5 * cohort.switches
    )
    np.testing.assert_allclose(rebuilt, cohort.returns(), atol=1e-6)
