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


def foreign_dataset(actions, terminals, timeouts=None, **settings):
    rows = np.arange(len(actions), dtype=float)
    return import_d3rlpy().dataset.MDPDataset(rows[:, None], np.array(actions), rows, terminals, timeouts, **settings)


def test_timed_out_episodes_have_the_steps_that_d3rlpy_counts():
    dataset = foreign_dataset([0, 1, 0] * 10, terminals=np.zeros(30), timeouts=np.tile([0, 0, 1], 10))
    cohort = from_d3rlpy(dataset)
    assert cohort.n_steps == dataset.transition_count == 20
    last = dataset.transition_picker(dataset.episodes[0], 1)
    assert (cohort.rewards[1], cohort.final_obs[0]) == (last.reward[0], last.next_observation)
    assert not cohort.terminated.any()
    assert cohort.notes == {"rewards on the last row of a timed-out episode": 10}


def test_an_episode_with_no_transition_is_left_out_as_d3rlpy_leaves_it():
    cohort = from_d3rlpy(foreign_dataset([0, 1, 1], terminals=np.array([0, 0, 1]), timeouts=np.array([1, 0, 0])))
    assert cohort.returns().tolist() == [3]


@pytest.mark.parametrize(
    ("logged", "settings", "names", "indices"),
    [
        ([0, 10, 4, 8], {}, ["0", "4", "8", "10"], [0, 3, 1, 2]),
        ([0, 500, 250, 0], {}, ["0", "250", "500"], [0, 2, 1, 0]),
        ([-1, 1, 1, -1], {}, ["-1", "1"], [0, 1, 1, 0]),
        ([0, 2, 3, 0], {}, ["0", "1", "2", "3"], [0, 2, 3, 0]),
        ([0, 2, 3, 0], {"action_size": 25}, list(map(str, range(25))), [0, 2, 3, 0]),
    ],
)
def test_scattered_doses_are_one_action_each_and_indices_stay_indices(logged, settings, names, indices):
    cohort = from_d3rlpy(foreign_dataset(logged, terminals=np.ones(4), **settings))
    assert list(cohort.schema.actions) == names
    assert cohort.actions.tolist() == indices


def test_scattered_indices_are_kept_when_known_to_be_indices():
    declared = from_d3rlpy(foreign_dataset([0, 24], terminals=np.ones(2)), n_actions=25)
    for cohort in (declared, from_d3rlpy(to_d3rlpy(declared))):
        assert (cohort.n_actions, cohort.actions.tolist()) == (25, [0, 24])


def test_missing_features_are_filled_or_refused():
    cohort = awkward_cohort()
    with pytest.raises(InputError, match=r"feature .* is missing in row"):
        to_d3rlpy(cohort)
    assert np.isfinite(from_d3rlpy(to_d3rlpy(cohort, impute=Scaler.fit(cohort.obs))).obs).all()
