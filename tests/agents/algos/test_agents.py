"""What every built-in agent must do."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch

import ns_agents
import ns_envs
from ns_agents.algos.d3rlpy_adapter import _mini_batch
from ns_agents.bench.runs.plan import setting_names
from ns_agents.contract import awkward_cohort
from ns_agents.quiet import import_d3rlpy, seeded
from ns_envs.policy import logged_probs
from tests.toys import Delayed, cohort_of, one_pass

AGENTS = ns_agents.agent_names()
NEURAL = [name for name in AGENTS if "max_updates" in setting_names(name)]
IMITATORS = ["bc", "clone"]


def make(name, max_updates):
    return ns_agents.make(name, **({"max_updates": max_updates} if name in NEURAL else {}))


@pytest.mark.parametrize("name", AGENTS)
def test_the_contract_holds_and_no_file_is_written(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch_state = torch.get_rng_state()
    ns_agents.check_agent(make(name, 5))
    assert not list(tmp_path.iterdir()) and (torch.get_rng_state() == torch_state).all()


@pytest.mark.parametrize("name", sorted(set(AGENTS) - {"random", "zero", "continue"}))
def test_each_learner_solves_a_delayed_reward(name):
    task = Delayed(skill=0.97 if name in IMITATORS else 0.5)
    policy = make(name, 400).fit(ns_envs.draw_cohort(task, 600), seed=0)
    assert ns_envs.true_value(policy, task).value > 0.94


@pytest.mark.parametrize("name", NEURAL)
def test_neural_agents_share_their_setting_names(name):
    shared = {"hidden", "batch_size", "learning_rate", "gamma", "max_updates", "patience", "device"}
    assert shared <= set(setting_names(name))


@pytest.mark.parametrize("name", ["dqn", "cql", "ns_dqn", "sb3_ppo"])
def test_a_missing_value_is_imputed_with_the_training_mean(name):
    cohort = awkward_cohort()
    policy, mean = make(name, 5).fit(cohort), np.nanmean(cohort.obs, axis=0)
    obs = np.array([[np.nan, 90, 1], [np.inf, 90, 1], [mean[0], 90, 1]])
    probs, _ = policy.step(obs, np.full(3, -1), np.ones((3, 25), bool), None)
    np.testing.assert_allclose(probs[:2], probs[[2, 2]], atol=1e-4)


def test_a_cut_off_stay_bootstraps_and_an_ending_does_not():
    # Both actions pay 1. Action 0 ends the stay; action 1 is cut off in the same state: Q = 1 + Q / 2.
    cohort = cohort_of([[0], [1]] * 8, [[1.0]] * 16, terminated=[True, False] * 8)
    agent = ns_agents.make("dqn", backbone="mlp", gamma=0.5, max_updates=400, learning_rate=1e-2)
    q, _ = agent.fit(cohort).trained.outputs(np.zeros((1, 1)), np.array([-1]), None)
    np.testing.assert_allclose(q, [[1, 2]], atol=0.02)


@pytest.mark.parametrize("name", ["cql", "bcq", "bc"])
def test_the_exported_policy_acts_as_d3rlpy_does(name):
    agent, obs = ns_agents.make(name).agent, np.random.default_rng(0).normal(0, 5, (200, 3)).astype(np.float32)
    with seeded(0):
        algo, networks = agent.build(3, 6)
    unchanged = ns_envs.Scaler(np.zeros(3, np.float32), np.ones(3, np.float32))
    policy = agent.restore(None, agent.export(networks) | unchanged.arrays())
    assert (policy.step(obs, None, np.ones((200, 6), bool), None)[0].argmax(axis=1) == algo.predict(obs)).all()


@pytest.mark.parametrize("name", ["d3_dqn", "d3_ddqn", "cql", "bcq", "bc"])
def test_the_validation_loss_is_the_one_that_d3rlpy_minimises(name):
    agent = ns_agents.make(name, gamma=0.9, learning_rate=0.01).agent
    cohort = ns_envs.load_task("oxygen", n_patients=20).train
    with seeded(0):
        algo, networks = agent.build(cohort.n_features, cohort.n_actions)
    for batch in one_pass(cohort, window=1, batch_size=64, scale=10.0)[:8]:  # the target network falls behind
        ours = agent.loss(networks, batch).mean().item()
        assert ours == pytest.approx(algo.update(_mini_batch(import_d3rlpy(), batch))["loss"], rel=1e-5)


def test_stock_ppo_comes_close_to_the_smart_optimum():
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    with seeded(0):
        envs = make_vec_env(lambda: gym.make("NS-SMART-Sim-v0"), 16, seed=0)
        model = PPO("MlpPolicy", envs, n_steps=256, batch_size=512, learning_rate=1e-3, seed=0).learn(200_000)
    trial = ns_envs.load_simulator("smart")
    chosen = np.eye(4)[model.predict(trial.observations, deterministic=True)[0]] * trial.masks
    value = trial.mdp.value(ns_envs.policy.restrict(chosen, trial.masks))
    assert value > 0.65  # random 0.566, optimum 0.670


def test_stored_policies_give_the_same_probabilities_in_a_new_process(tmp_path):
    cohort, names = awkward_cohort(), ["ns_ddqn", "ns_safe", "ddpg", "bcq", "sb3_ppo", "planner", "irl", "sarsa"]
    for name in names:
        policy = make(name, 5).fit(cohort)
        policy.save(tmp_path / name)
        np.save(tmp_path / f"{name}.npy", logged_probs(policy, cohort))
    code = f"""
import numpy as np, ns_agents, ns_agents.contract, ns_envs.policy
for name in {names}:
    probs = ns_envs.policy.logged_probs(ns_agents.load(name), ns_agents.contract.awkward_cohort())
    np.testing.assert_allclose(probs, np.load(name + ".npy"), atol=1e-5)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
