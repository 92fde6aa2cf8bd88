"""The six ids and their vector envs. CI also runs this file on the latest Gymnasium."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as check_sb3

import ns_envs
from ns_envs.envs.vector import TreatmentVectorEnv

IDS = [f"NS-{task}-{kind}-v0" for task in ("Oxygen", "Sepsis", "SMART") for kind in ("Offline", "Sim")]


def small(env_id):
    return {"n_patients": 300} if "Offline" in env_id else {}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env_id", IDS)
def test_checkers_pass_without_warnings(env_id):
    env = gym.make(env_id, **small(env_id))
    check_env(env.unwrapped)
    check_sb3(env)
    assert env.reset(seed=0)[1]["simulated"] is True


# Gymnasium gives this one notice for any wrapper at all.
@pytest.mark.filterwarnings("error", "ignore:.*different from the unwrapped version")
@pytest.mark.parametrize("env_id", IDS)
def test_the_two_agent_wrapper_passes_the_checkers(env_id):
    env = ns_envs.NurseSpecialist(gym.make(env_id, **small(env_id)), request_cost=0.5)
    check_env(env)
    check_sb3(env)
    assert env.action_space == gym.spaces.MultiDiscrete([2, env.unwrapped.action_space.n])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env_id", IDS)
def test_a_vector_env_of_one_gives_the_single_envs_first_stay(env_id):
    single, vector = gym.make(env_id, **small(env_id)), gym.make_vec(env_id, 1, **small(env_id))
    assert isinstance(vector, TreatmentVectorEnv)
    np.testing.assert_allclose(single.reset(seed=3)[0], vector.reset(seed=3)[0][0], rtol=1e-5)
    over = False
    while not over:
        obs, reward, terminated, truncated, info = single.step(1)
        batch = vector.step(np.array([1]))
        np.testing.assert_allclose(obs, batch[0][0], rtol=1e-4)
        assert (reward, terminated, truncated) == (batch[1][0], batch[2][0], batch[3][0])
        assert info["action"] == batch[4]["action"][0]
        over = terminated or truncated


def test_the_step_after_an_ending_is_a_reset():
    envs = gym.make_vec("NS-SMART-Sim-v0", 500)
    envs.reset(seed=0)
    for step in range(6):
        obs, reward, terminated, truncated, info = envs.step(np.zeros(500, int))
        assert terminated.all() == terminated.any() == (step % 3 == 1)
        assert not truncated.any()
        if step % 3 == 2:
            assert (obs[:, 0] == 1).all() and not reward.any() and (info["action"] == -1).all()


def test_gymnasiums_statistics_wrapper_sees_the_exact_value():
    envs = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec("NS-SMART-Sim-v0", 20_000))
    _, info = envs.reset(seed=0)
    policy = envs.unwrapped.dynamics.mdp.optimal_policy()
    for _ in range(2):
        info = envs.step(policy[info["state"]].argmax(axis=1))[4]
    assert info["episode"]["r"].mean() == pytest.approx(0.6704, abs=0.01)


def test_a_time_limit_truncates_but_an_ending_on_the_last_step_terminates():
    envs = gym.make_vec("NS-Sepsis-Sim-v0", 2000, max_episode_steps=1)
    envs.reset(seed=0)
    _, reward, terminated, truncated, _ = envs.step(np.zeros(2000, int))
    assert terminated.any() and (terminated == (reward != 0)).all() and (truncated == ~terminated).all()


def test_bad_calls_are_refused():
    env = gym.make("NS-SMART-Sim-v0")
    env.reset(seed=0)
    with pytest.raises(ValueError, match="from 0 to 3"):
        env.step(-1)
    env.step(0), env.step(0)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    with pytest.raises(ValueError, match="Did you mean 'stickiness'"):
        gym.make("NS-Sepsis-Sim-v0", stickyness=0.5)
    with pytest.raises(ValueError, match="Did you mean 'resample'"):
        gym.make("NS-SMART-Offline-v0", on_mismatch="resampled")


def test_an_action_that_is_not_allowed_is_replaced_and_reported():
    env = gym.make("NS-SMART-Sim-v0")
    applied = {env.reset(seed=seed) and env.step(2)[4]["action"] for seed in range(20)}
    assert applied == {0, 1}


def test_renders_name_the_origin_and_the_treatment():
    text, picture = (gym.make("NS-Sepsis-Sim-v0", render_mode=mode) for mode in ("ansi", "rgb_array"))
    text.reset(seed=0), picture.reset(seed=0)
    before = picture.render()
    text.step(7), picture.step(7)
    assert "Simulated" in text.render() and "fluid 1 vaso 2" in text.render() and "SOFA" in text.render()
    assert before.shape == (480, 800, 3) and (before != picture.render()).any()


def test_making_envs_loads_neither_torch_nor_d3rlpy_and_prints_nothing():
    code = f"""
import sys, gymnasium as gym
for env_id in {IDS}:
    env = gym.make("ns_envs:" + env_id, **({{"n_patients": 50}} if "Offline" in env_id else {{}}))
    env.reset(), env.step(0)
assert not {{"torch", "d3rlpy", "gym", "ns_agents"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def noisy_or_small(env_id):
    return small(env_id) | ({"obs_noise": 0.5} if "Sepsis" in env_id else {})


@pytest.mark.parametrize("env_id", IDS)
def test_a_list_of_seeds_admits_the_patients_of_gymnasiums_own_vector_env(env_id):
    ours = gym.make_vec(env_id, 3, render_mode=None, **noisy_or_small(env_id))
    theirs = gym.make_vec(env_id, 3, vectorization_mode="sync", **noisy_or_small(env_id))
    obs, info = ours.reset(seed=[1, 2, 1])
    their_obs, their_info = theirs.reset(seed=[1, 2, 1])
    np.testing.assert_array_equal(obs, their_obs)
    assert info.keys() == their_info.keys()
    for key in info:
        np.testing.assert_array_equal(info[key], their_info[key])
    first_step = ours.step([0, 0, 0])[0]
    ours.reset(seed=[1, 2, 1])
    np.testing.assert_array_equal(ours.step([0, 0, 0])[0], first_step)
    np.testing.assert_array_equal(ours.reset(seed=[None, 2, None])[0][1], obs[1])


@pytest.mark.parametrize("env_id", IDS)
def test_a_reset_mask_leaves_the_other_envs_alone(env_id):
    envs = gym.make_vec(env_id, 3, **noisy_or_small(env_id))
    envs.reset(seed=0)
    returned = envs.step([0, 0, 0])[0]
    before = returned.copy()
    returned[:] = 0  # as a wrapper that transforms in place would
    mask = np.array([False, True, False])
    obs, info = envs.reset(seed=10, options={"reset_mask": mask})
    np.testing.assert_array_equal(obs[~mask], before[~mask])
    np.testing.assert_array_equal(obs[1], gym.make(env_id, **noisy_or_small(env_id)).reset(seed=11)[0])
    np.testing.assert_array_equal(info["_action_mask"], mask)


def test_an_env_reset_by_mask_does_not_reset_again_but_the_others_do():
    envs = gym.make_vec("NS-SMART-Sim-v0", 2, max_episode_steps=1)
    envs.reset(seed=0)
    assert envs.step([0, 0])[3].all()
    envs.reset(options={"reset_mask": np.array([True, False])})
    _, _, _, truncated, info = envs.step([1, 1])
    assert info["action"].tolist() == [1, -1]
    assert truncated.tolist() == [True, False]


@pytest.mark.parametrize("mode", ["ansi", "rgb_array"])
def test_a_vector_env_renders_as_gymnasiums_own(mode):
    settings = {"n_patients": 20, "render_mode": mode, "on_mismatch": "follow"}
    frames = []
    for kind in ("vector_entry_point", "sync"):
        envs = gym.make_vec("NS-SMART-Offline-v0", 2, vectorization_mode=kind, **settings)
        envs.reset(options={"stay": 3})
        envs.step(np.array([0, 0]))
        frames.append(envs.render())
        envs.step(np.array([0, 0]))
        envs.step(np.array([0, 0]))
        assert mode != "ansi" or all("Step 0" in frame for frame in envs.render())
    np.testing.assert_array_equal(*frames)


def test_bad_resets_of_a_vector_env_are_refused():
    envs = gym.make_vec("NS-SMART-Sim-v0", 2)
    with pytest.raises(gym.error.ResetNeeded):
        envs.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(ValueError, match="each of the 2 envs"):
        envs.reset(seed=[1, 2, 3])
    with pytest.raises(ValueError, match="2 booleans"):
        envs.reset(options={"reset_mask": np.array([0, 1])})
    with pytest.raises(ValueError, match="Did you mean 'reset_mask'"):
        envs.reset(options={"resetmask": np.array([True, False])})
