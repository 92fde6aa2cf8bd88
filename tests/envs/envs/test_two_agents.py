"""The nurse and the specialist. CI also runs this file on the latest Gymnasium."""

import gymnasium as gym
import pytest
from pettingzoo.test import api_test, seed_test
from sb3_contrib import MaskablePPO

import ns_envs
from tests.toys import cohort_of


def test_the_treatment_changes_only_at_the_first_step_and_on_request():
    env = ns_envs.NurseSpecialist(gym.make("NS-Oxygen-Sim-v0"), request_cost=2.0)
    obs, _ = env.reset(seed=0)
    assert obs[-2:].tolist() == [0, 0]
    #        joint action, treatment given, reward
    script = [([0, 1], 1, 0), ([0, 0], 1, 0), ([0, 1], 1, 0), ([1, 1], 1, -2), ([1, 0], 0, -2)]
    for action, treatment, cost in script:
        obs, reward, _, _, info = env.step(action)
        assert (info["action"], obs[-2:].argmax(), reward) == (treatment, treatment, cost)
    assert [info[count] for count in ("requests", "missed_requests", "unnecessary_requests")] == [2, 1, 1]


def test_a_treatment_that_is_no_longer_allowed_goes_to_the_specialist():
    env = ns_envs.NurseSpecialist(gym.make("NS-SMART-Sim-v0"), request_cost=5.0)
    env.reset(seed=0)
    info = env.step([0, 0])[4]
    choice = info["treatment_mask"].argmax()
    _, reward, _, _, info = env.step([0, choice])
    assert (info["action"], info["escalations"], info["missed_requests"]) == (choice, 1, 0) and reward >= 0


def test_the_specialist_only_has_a_turn_when_asked():
    log = cohort_of([[0, 0, 1, 1]], [[0, 0, 0, 7.0]])
    env = ns_envs.NurseSpecialistAEC(ns_envs.replay_env(log, on_mismatch="follow"), request_cost=1.0)
    env.reset(seed=0)
    turns = []
    for action in (0, 0, 0, 1, 1):
        turns.append(env.agent_selection)
        env.step(action)
    assert turns == ["specialist", "nurse", "nurse", "nurse", "specialist"]
    _, reward, terminated, _, info = env.last()
    assert (reward, terminated, info["missed_requests"], info["unnecessary_requests"]) == (6.0, True, 1, 1)


@pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo")  # advice on agents' names and the like
@pytest.mark.parametrize("env_id", ["NS-Sepsis-Sim-v0", "NS-Oxygen-Sim-v0", "NS-SMART-Offline-v0"])
def test_pettingzoos_api_and_seed_tests(env_id, capsys):
    def make():
        return ns_envs.NurseSpecialistAEC(gym.make(env_id), request_cost=0.1)

    api_test(make(), num_cycles=100)
    seed_test(make, num_cycles=100)
    assert "Passed API test" in capsys.readouterr().out


class RefuseForbidden(gym.Wrapper):
    """Counts the steps, and fails on a treatment that the env would have had to replace."""

    steps = 0

    def step(self, action):
        assert self.unwrapped.action_masks()[action]
        self.steps += 1
        return super().step(action)


def test_sampling_with_the_mask_gives_only_allowed_treatments():
    env = ns_envs.NurseSpecialist(RefuseForbidden(gym.make("NS-SMART-Sim-v0")))
    env.action_space.seed(0)
    first_actions = set()
    for seed in range(40):
        _, info = env.reset(seed=seed)
        action = env.action_space.sample(mask=info["action_mask"])
        first_actions.add(tuple(action))
        info = env.step(action)[4]
        env.step(env.action_space.sample(mask=info["action_mask"]))
    assert first_actions == {(0, 0), (0, 1), (1, 0), (1, 1)}


def test_maskable_ppo_trains_on_the_joint_action():
    watched = RefuseForbidden(gym.make("NS-SMART-Sim-v0"))
    env = ns_envs.NurseSpecialist(watched)
    MaskablePPO("MlpPolicy", env, n_steps=64, n_epochs=1, seed=0, device="cpu").learn(128)
    assert watched.steps == 128
    env.reset(seed=0)
    assert env.action_masks().tolist() == [True, True, True, True, False, False]


def test_each_turn_taking_agent_gets_a_mask_of_its_own_actions():
    env = ns_envs.NurseSpecialistAEC(gym.make("NS-SMART-Sim-v0"))
    env.reset(seed=0)
    assert env.infos["nurse"]["action_mask"].tolist() == [1, 1]
    assert env.infos["specialist"]["action_mask"].tolist() == [1, 1, 0, 0]
