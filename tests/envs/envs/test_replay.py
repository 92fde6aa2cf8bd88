"""Replay, and the simulator fitted to a cohort. CI also runs this file on the latest Gymnasium."""

import gymnasium as gym
import numpy as np
import pytest

import ns_envs
from ns_envs.models.simulator import FittedSimulator
from tests.toys import Always, cohort_of

TASKS = ["Oxygen", "Sepsis", "SMART"]


def next_observations(cohort):
    following = np.roll(cohort.obs, -1, axis=0)
    following[cohort.last_rows] = cohort.final_obs
    return following


@pytest.mark.parametrize("mode", ["resample", "truncate", "follow"])
@pytest.mark.parametrize("task", TASKS)
def test_the_logged_action_reproduces_every_stay(task, mode):
    cohort = ns_envs.load_task(task, n_patients=200).test
    env = gym.make(f"NS-{task}-Offline-v0", n_patients=200, split="test", on_mismatch=mode)
    following = next_observations(cohort)
    for stay in range(len(cohort)):
        obs, info = env.reset(options={"stay": stay})
        assert (obs == cohort.obs[cohort.first_rows[stay]]).all()
        for row in range(*cohort.offsets[stay : stay + 2]):
            assert info["logged_action"] == cohort.actions[row]
            obs, reward, terminated, truncated, info = env.step(info["logged_action"])
            assert (obs == following[row]).all() and reward == cohort.rewards[row]
            assert (terminated, truncated, info["mismatch"]) == (cohort.ends[row], False, False)


@pytest.mark.parametrize("task", TASKS)
def test_every_resampled_transition_was_logged_under_the_action_taken(task):
    cohort = ns_envs.load_task(task, n_patients=1000).train
    logged = set(zip(cohort.actions, cohort.rewards, map(bytes, next_observations(cohort)), strict=True))
    env = gym.make(f"NS-{task}-Offline-v0", data=cohort)
    env.action_space.seed(0)
    _, info = env.reset(seed=0)
    for _ in range(1000):
        action = env.action_space.sample(info["action_mask"])
        obs, reward, terminated, truncated, info = env.step(action)
        assert (action, reward, bytes(obs)) in logged
        if terminated or truncated:
            _, info = env.reset()


def test_resampling_keeps_to_the_hour_when_time_matters():
    env = gym.make("NS-Oxygen-Offline-v0", n_patients=500)
    env.reset(seed=0)
    endings = [env.step(step % 2)[2] for step in range(48)]
    assert endings == [False] * 47 + [True]


def test_truncate_follow_and_an_action_that_nobody_got():
    cohort = cohort_of([[0, 1]], [[3.0, 5.0]], n_actions=3)

    def first_step(action, mode):
        env = ns_envs.replay_env(cohort, on_mismatch=mode)
        env.reset(seed=0)
        obs, reward, terminated, truncated, info = env.step(action)
        return obs[0], reward, terminated, truncated, info["action"], info["mismatch"]

    assert first_step(1, "truncate") == (0, 0.0, False, True, 1, True)
    assert first_step(1, "follow") == (1, 3.0, False, False, 0, True)
    assert first_step(1, "resample")[1:3] == (5.0, True)
    assert first_step(2, "resample") == (0, 0.0, False, True, 2, True)


def test_a_one_step_stay_cut_off_by_a_time_limit_keeps_its_transition():
    env = ns_envs.replay_env(cohort_of([[1]], [[2.0]], terminated=[False], final_obs=[[9.0]]))
    env.reset()
    obs, *rest, _ = env.step(1)
    assert (obs[0], *rest) == (9.0, 2.0, False, True)


def test_missing_features_are_filled_with_the_mean():
    env = ns_envs.replay_env(cohort_of([[0, 0, 0]], [[0, 0, 1]], obs=[[np.nan], [2], [4]]))
    assert env.reset()[0][0] == 3


def test_the_fitted_simulator_punishes_an_action_without_support():
    env = ns_envs.simulator_env(cohort_of([[0, 0], [0, 0]], [[0, 5.0], [0, -2.0]]))
    env.reset(seed=0)
    assert env.step(1)[1:3] == (-2.0, True)
    assert env.simulated and "fitted" in env.source


def test_sampling_the_fitted_model_agrees_with_solving_it():
    model = ns_envs.FittedModel(ns_envs.load_task("sepsis", n_patients=1000).train)
    probs = np.arange(25) / 300
    exact = model.mdp(shrinkage=3).value(np.tile(probs, (model.n_states + 1, 1)))
    sampled = ns_envs.true_value(Always(probs), FittedSimulator(model, 3, pessimistic=False), n_patients=40_000)
    assert sampled.value == pytest.approx(exact, abs=3 * sampled.error)
