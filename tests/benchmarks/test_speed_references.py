"""The speed benchmark's references do the same work as the package. Nothing here is timed."""

import copy
import subprocess
import sys
from itertools import islice
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import ns_agents
import ns_envs
from benchmarks.speed_rows import algorithm_1, tabular, weighting
from ns_agents.algos.nurspecialist.agent import NurSpecialistDQN
from ns_agents.neural.adam import Adam
from ns_agents.neural.batches import Experience
from ns_agents.neural.networks import Linear, mlp
from ns_agents.ope import weighted
from ns_agents.quiet import seeded

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "speed.py"


@pytest.fixture(scope="module")
def cohort():
    """Stays of 48 steps, so that some windows are cut short by the admission and others by their length."""
    return ns_envs.load_task("oxygen", n_patients=10).train


def new_network(agent, cohort):
    with seeded(0):
        return agent.network(cohort.static_features, cohort.n_actions)


def one_batch(cohort, window):
    experience = Experience(cohort, ns_envs.Scaler.fit(cohort.obs), 1.0, window, "cpu")
    return next(experience.one_pass(cohort.n_steps, np.random.default_rng(0)))


def test_literal_algorithm_1_gives_our_networks_q(cohort):
    network, windows = new_network(NurSpecialistDQN(hidden=(8, 8)), cohort), one_batch(cohort, algorithm_1.WINDOW).now
    assert len(windows.obs) == 24
    torch.testing.assert_close(algorithm_1.main_forward(network, windows), windows.through(network))


def test_one_pass_over_whole_stays_gives_the_q_of_windows_that_reach_the_admission(cohort):
    network = new_network(NurSpecialistDQN(hidden=(8, 8)), cohort)
    literal = algorithm_1.main_forward(network, one_batch(cohort, 48).now)
    ours = one_batch(cohort, None).now.through(network)
    torch.testing.assert_close(literal.sort(dim=0).values, ours.sort(dim=0).values)  # the rows' order differs


def test_literal_training_has_the_losses_of_ns_dqn_with_the_same_window(cohort):
    agent = NurSpecialistDQN(
        hidden=(8, 8), window=24, pretraining=0, patience=None, max_updates=5, epoch_updates=1, target_period=2
    )
    rng = np.random.default_rng(0)
    rng.permutation(cohort.n_steps)  # the agent shuffles once to count the batches of a pass
    literal = list(islice(algorithm_1.updates(agent, new_network(agent, cohort), cohort, rng), 5))
    assert agent.fit(cohort, seed=0).history[:, 1] == pytest.approx(literal, rel=1e-4)


@pytest.mark.parametrize("name", ["q_learning", "sarsa"])
def test_the_plain_loop_learns_a_table_like_those_of_our_runs(name):
    env = gym.make("NS-SMART-Sim-v0", profile="M-O-L")
    ours = ns_agents.make(name).learn_online(env.unwrapped.dynamics, episodes=500, runs=2000).q
    plain = np.mean([tabular.plain_loop(env, 500, name == "sarsa", seed) for seed in range(40)], axis=0)
    assert plain.max() > 0.5
    assert (np.abs(plain - ours.mean(axis=0)) <= 4 * ours.std(axis=0) / 40**0.5).all()


def test_scope_rl_gives_our_three_estimates():
    pytest.importorskip("scope_rl")
    log = weighting.made_up_log(300)
    theirs = [estimator.estimate_policy_value(**log) for estimator in weighting.peer_estimators()]
    assert [estimate.value for estimate in weighting.our_estimates(log)] == pytest.approx(theirs)


def test_kept_resamples_give_the_interval_of_fresh_ones():
    def stays():
        return weighted.Stays(np.full(50, 2), np.arange(100.0), np.linspace(0.8, 1.2, 100))

    used = stays()
    first = weighted.bootstrap(weighted.per_decision_is, used, seed=1)
    assert weighted.bootstrap(weighted.wis, used, seed=1) == weighted.bootstrap(weighted.wis, stays(), seed=1)
    assert weighted.bootstrap(weighted.per_decision_is, used, seed=2) != first


def test_our_adam_takes_the_steps_of_torchs():
    with seeded(0):
        ours, inputs = mlp(5, [8], 3), torch.randn(16, 5)
    theirs = copy.deepcopy(ours)
    for network, kind in ((ours, Adam), (theirs, torch.optim.Adam)):
        optimiser = kind(network.parameters(), 0.01)
        for _ in range(20):
            optimiser.zero_grad()
            network(inputs).square().mean().backward()
            optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("shape", [(256, 200), (4, 64, 200), (255, 200)])
def test_large_products_have_torchs_values_and_gradients(shape):
    with seeded(0):
        layer, inputs = Linear(200, 100), torch.randn(shape, requires_grad=True)
    outputs = layer(inputs), torch.nn.Linear.forward(layer, inputs)
    torch.testing.assert_close(*outputs)
    gradients = (torch.autograd.grad(each.square().sum(), [inputs, *layer.parameters()]) for each in outputs)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-3)


def speed(*arguments):
    return subprocess.run([sys.executable, SCRIPT, *arguments], capture_output=True, text=True)


def test_the_script_prints_a_line_for_each_size_and_says_what_it_skips():
    printed = speed("--only", "oxygen,physionet").stdout
    assert printed.count("| Oxygen simulator: a step |") == 2
    assert "physionet row is skipped: it needs --data" in printed


def test_the_script_names_an_unknown_row():
    refused = speed("--only", "dqn,nope")
    assert refused.returncode == 2
    assert "no row 'nope'" in refused.stderr
