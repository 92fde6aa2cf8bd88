import numpy as np
import pytest

from ns_agents.d3rlpy_datasets import from_d3rlpy, to_d3rlpy
from ns_agents.quiet import import_d3rlpy
from ns_envs import InputError, Scaler
from tests.envs.readers.test_conversions import awkward_cohort


def complete_cohort():
    cohort = awkward_cohort()
    return cohort.replace(obs=np.nan_to_num(cohort.obs))


def test_a_cut_off_stay_keeps_its_last_transition(capfd):
    cohort = complete_cohort()
    dataset = to_d3rlpy(cohort)
    assert (dataset.transition_count, dataset.dataset_info.action_size) == (cohort.n_steps, 4)
    transition = dataset.transition_picker(dataset.episodes[0], 0)
    assert (transition.reward[0], transition.terminal) == (cohort.rewards[0], 0)
    np.testing.assert_array_equal(transition.next_observation, cohort.final_obs[0])
    assert dataset.sample_transition_batch(2).rewards.dtype == np.float32
    assert capfd.readouterr() == ("", "")


def test_the_round_trip_loses_nothing():
    cohort = complete_cohort()
    assert from_d3rlpy(to_d3rlpy(cohort), like=cohort).fingerprint == cohort.fingerprint
    bare = from_d3rlpy(to_d3rlpy(cohort))
    for name in ("obs", "actions", "rewards", "offsets", "terminated", "n_actions"):
        np.testing.assert_array_equal(getattr(bare, name), getattr(cohort, name))


def test_a_foreign_timeout_keeps_its_reward():
    dataset = import_d3rlpy().dataset.MDPDataset(
        np.eye(3), np.array([0, 1, 1]), np.array([0, 5.0, 1]), np.array([0, 0, 1]), np.array([0, 1, 0])
    )
    cohort = from_d3rlpy(dataset)
    assert (cohort.returns().tolist(), cohort.terminated.tolist()) == ([5, 1], [False, True])


def test_missing_features_are_filled_or_refused():
    cohort = awkward_cohort()
    with pytest.raises(InputError, match=r"feature .* is missing in row"):
        to_d3rlpy(cohort)
    assert np.isfinite(from_d3rlpy(to_d3rlpy(cohort, impute=Scaler.fit(cohort.obs))).obs).all()
