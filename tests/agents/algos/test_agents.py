"""What every built-in agent must do."""

import json
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch

import ns_agents
import ns_envs
from ns_agents.bench.runs.plan import setting_names
from ns_agents.contract import awkward_cohort
from ns_agents.neural import loop
from ns_agents.neural.settings import NeuralSettings
from ns_agents.quiet import seeded
from ns_envs.policy import logged_probs
from tests.toys import Delayed, cohort_of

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


def test_the_planner_can_act_on_a_value_being_missing():
    readings, actions = np.resize([0, 1, 2, np.nan], 400), np.arange(400) // 4 % 2
    log = cohort_of(actions[:, None], (actions == np.isnan(readings))[:, None], obs=readings[:, None])
    probs, _ = make("planner", None).fit(log).step([[1], [np.nan], [np.inf]], [-1] * 3, np.ones((3, 2)))
    assert probs.argmax(axis=1).tolist() == [0, 1, 1]


def test_a_cut_off_stay_bootstraps_and_an_ending_does_not():
    # Both actions pay 1. Action 0 ends the stay; action 1 is cut off in the same state: Q = 1 + Q / 2.
    cohort = cohort_of([[0], [1]] * 8, [[1.0]] * 16, terminated=[True, False] * 8)
    agent = ns_agents.make("dqn", backbone="mlp", gamma=0.5, max_updates=400, learning_rate=1e-2)
    q, _ = agent.fit(cohort).trained.outputs(np.zeros((1, 1)), np.array([-1]), None)
    np.testing.assert_allclose(q, [[1, 2]], atol=0.02)


def test_early_stopping_keeps_the_best_weights():
    network, losses = torch.nn.Linear(1, 1), iter([3.0, 1.0, 2.0, 2.0, 0.0])

    def advance(n_updates):
        network.bias.data += n_updates
        return 0.0

    network.bias.data.zero_()
    history = loop.train(network, advance, lambda: next(losses), NeuralSettings(epoch_updates=10, patience=2), 1)
    assert history[:, 0].tolist() == [10, 20, 30, 40] and network.bias.item() == 20


@pytest.mark.parametrize("name", ["cql", "bcq", "bc"])
def test_the_exported_policy_acts_as_d3rlpy_does(name):
    agent, obs = ns_agents.make(name).agent, np.random.default_rng(0).normal(0, 5, (200, 3)).astype(np.float32)
    with seeded(0):
        algo = agent.build(3, 6)
    unchanged = ns_envs.Scaler(np.zeros(3, np.float32), np.ones(3, np.float32))
    policy = agent.restore(None, agent.export(algo.impl.modules) | unchanged.arrays())
    assert (policy.step(obs, None, np.ones((200, 6), bool), None)[0].argmax(axis=1) == algo.predict(obs)).all()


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
    with pytest.warns(RuntimeWarning, match="not converged after 100 sweeps.*longest stay has 400"):
        ns_agents.make("planner").fit(stays_paid_at_every_step(400))
    with warnings.catch_warnings(action="error"):
        ns_agents.make("planner", gamma=0.5).fit(stays_paid_at_every_step(400))
        ns_agents.make("planner").fit(stays_paid_at_every_step(20))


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


def rewritten(path, **changes):
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {"header": json.dumps(json.loads(str(arrays["header"])) | changes)})
    return path


def test_bad_policy_files_are_refused_by_name(tmp_path):
    path = tmp_path / "policy.npz"
    policy = ns_agents.make("planner").fit(awkward_cohort().replace(patients=[f"MRN{i}" for i in range(60)]))
    policy.save(path)
    whole = path.read_bytes()
    assert "MRN".encode("utf-32-le") not in whole
    (tmp_path / "trap.py").write_text("raise SystemExit('ran')")
    with pytest.raises(ValueError, match=r"policy\.npz needs the agent"):
        ns_agents.load(rewritten(path, algo=f"{tmp_path}/trap.py:Agent"))
    with pytest.raises(ValueError, match=r"policy\.npz .* newer version"):
        ns_agents.load(rewritten(path, version=2))
    for damaged in (whole[: len(whole) // 2], whole[:2000] + b"xx" + whole[2002:], b""):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"policy\.npz is damaged"):
            ns_agents.load(path)
    np.savez(path, header=np.array([{"a": "pickle"}]))
    with pytest.raises(ValueError, match=r"policy\.npz is damaged"):
        ns_agents.load(path)


def test_mistyped_names_and_settings_are_refused_with_near_matches():
    with pytest.raises(ValueError, match="Did you mean 'ns_dqn'"):
        ns_agents.make("nsdqn")
    with pytest.raises(ValueError, match="Did you mean 'batch_size'"):
        ns_agents.make("cql", batchsize=3)
    with pytest.raises(ValueError, match=r"dqn\.gamma cannot be 2"):
        ns_agents.make("dqn", gamma=2)
    with pytest.raises(ValueError, match=r"dqn\.device cannot be 'abacus'"):
        ns_agents.make("dqn", device="abacus")
    with pytest.raises(ValueError, match="is taken"):
        ns_agents.register("cql", "elsewhere:CQL")


class Honest:
    def fit(self, cohort, *, seed):
        return self

    def step(self, obs, prev_action, allowed, state):
        return allowed / allowed.sum(axis=1, keepdims=True), None


class IgnoresMask(Honest):
    def step(self, obs, prev_action, allowed, state):
        return super().step(obs, prev_action, np.ones_like(allowed), state)


class Chatty(Honest):
    def fit(self, cohort, *, seed):
        print("epoch 1")
        return self


class Reseeds(Honest):
    def fit(self, cohort, *, seed):
        np.random.seed(seed)  # noqa: NPY002
        return self


class PeeksAtTheBatch(Honest):
    def step(self, obs, prev_action, allowed, state):
        return ns_envs.policy.softmax(np.arange(25) / len(obs), allowed), None


@pytest.mark.parametrize(
    ("agent", "rule"),
    [(IgnoresMask, "not allowed"), (Chatty, "must not print"), (Reseeds, "global"), (PeeksAtTheBatch, "batch")],
)
def test_check_agent_names_the_broken_rule(agent, rule):
    ns_agents.check_agent(Honest)
    with pytest.raises(AssertionError, match=rule):
        ns_agents.check_agent(agent)
