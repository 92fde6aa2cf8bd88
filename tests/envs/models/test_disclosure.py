"""What a policy stores of real patients rests on at least ten of them."""

import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ns_agents
from ns_envs import FittedModel, Scaler, load_task, storable_scaler, true_value
from ns_envs.numerics import ridge
from tests.toys import cohort_of


def stays_with(obs, n_steps):
    rng = np.random.default_rng(0)
    shape = (len(obs) // n_steps, n_steps)
    actions = rng.integers(2, size=shape)
    return cohort_of(actions, actions * np.roll(actions, 1, axis=1) + rng.normal(0, 0.1, shape), obs=obs)


@given(st.integers(10, 150), st.integers(1, 30), st.booleans(), st.sampled_from([2, 4, 1000]), st.integers(1, 2))
def test_every_state_has_ten_patients(n_patients, n_steps, static, n_levels, stays_each):
    rng = np.random.default_rng(n_patients)
    n_stays = n_patients * stays_each
    obs = rng.integers(n_levels, size=(n_stays * n_steps, 3))
    if static:
        obs = obs[:n_stays].repeat(n_steps, axis=0)
    cohort = stays_with(obs, n_steps).replace(patients=np.arange(n_stays) % n_patients)
    model = FittedModel(cohort, storable=True)
    patients = cohort.patients[cohort.stay_of_row]
    assert min(len(set(patients[model.state_of_row == state])) for state in range(model.n_states)) >= 10


def test_no_centre_is_a_patients_row():
    rows = np.random.default_rng(0).normal(size=(100, 5))
    cohort = stays_with(rows.repeat(30, axis=0), 30)

    def closest(states):
        centres = states.centres @ np.linalg.pinv(states.projection)
        return np.linalg.norm(states.encode(rows)[:, None] - centres, axis=2).min()

    assert closest(FittedModel(cohort).states) < 1e-3
    assert closest(FittedModel(cohort, storable=True).states) > 0.1


@pytest.mark.parametrize("others", [np.nan, 0, 37])
def test_a_feature_is_ignored_until_ten_patients_differ_in_it(others):
    def scaler_with(n_patients):
        column = np.full((100, 5), float(others))
        column[:n_patients] = 8765.4 + np.arange(n_patients)[:, None]
        return storable_scaler(stays_with(column.reshape(-1, 1), 5))

    for few in (1, 9):
        assert scaler_with(few).mean == 0
        assert scaler_with(few)(np.array([[8765.4]])) == 0
    assert np.isfinite(scaler_with(11).spread)


def test_one_huge_value_cannot_be_read_from_a_mean_and_a_spread():
    column = np.append(np.ones(12), np.zeros(1988))
    first, second = (storable_scaler(stays_with(np.append(column, huge)[:, None], 1)) for huge in (8765, 4321))
    assert (first.mean, first.spread) == (second.mean, second.spread)


def test_common_features_and_simulated_patients_are_scaled_as_ever():
    obs = np.random.default_rng(0).normal(size=(400, 2))
    cohort = stays_with(obs, 2)
    np.testing.assert_array_equal(storable_scaler(cohort)(obs), Scaler.fit(cohort.obs)(obs))
    few = cohort.select(range(5)).replace(simulated=True)
    np.testing.assert_array_equal(FittedModel(few, storable=True).states.centres, FittedModel(few).states.centres)


@pytest.mark.parametrize("name", ["planner", "q_learning"])
def test_a_policy_of_nine_real_patients_is_not_stored(name, tmp_path):
    cohort = stays_with(np.arange(18)[:, None], 2)
    with pytest.raises(ValueError, match="fewer than 10 real patients"):
        ns_agents.make(name).fit(cohort).save(tmp_path / "policy.npz")
    assert not list(tmp_path.iterdir())


def test_the_planner_keeps_most_of_its_gain_on_patients_taken_for_real():
    task = load_task("oxygen", n_patients=1500)
    cohorts = (task.train, task.train.replace(simulated=False))
    policies = [None, *(ns_agents.make("planner").fit(cohort) for cohort in cohorts)]
    clinicians, free, protected = (true_value(policy, task.simulator, n_patients=1500).value for policy in policies)
    assert protected - clinicians > 0.7 * (free - clinicians) > 0


def test_a_wide_table_is_quick_and_has_the_plain_ridge_forecast():
    obs = np.random.default_rng(0).normal(size=(180, 4000))
    started = time.process_time()
    policy = ns_agents.make("planner").fit(stays_with(obs, 3))
    assert time.process_time() - started < 5
    assert sum(array.nbytes for array in policy.arrays().values()) < 10e6

    model = FittedModel(stays_with(obs[:, :600], 1))
    inputs = model.states.encode(model.cohort.obs)
    returns = model.cohort.returns()
    expected = returns.mean() + inputs @ ridge(inputs, returns - returns.mean(), penalty=50)
    np.testing.assert_allclose(model.prognosis, expected, atol=1e-4)
