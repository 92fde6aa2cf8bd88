"""The speed benchmark's references do the same work as the package. Nothing here is timed."""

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
from ns_agents.neural.adam import Adam, AdamState
from ns_agents.neural.weights import to_arrays
from ns_agents.ope import weighted
from ns_agents.quiet import seeded
from tests.toys import one_pass

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "speed.py"


@pytest.fixture(scope="module")
def cohort():
    """Stays of 48 steps, so that some windows are cut short by the admission and others by their length."""
    return ns_envs.load_task("oxygen", n_patients=10).train


def both_networks(agent, cohort):
    """Ours, and the literal one with the same weights."""
    with seeded(0):
        ours = agent.network(cohort.static_features, cohort.n_actions)
    return ours, algorithm_1.Network(to_arrays(ours), agent.hidden, cohort.n_actions)


def test_literal_algorithm_1_gives_our_networks_q(cohort):
    ours, literal = both_networks(NurSpecialistDQN(hidden=(8, 8)), cohort)
    [batch] = one_pass(cohort, algorithm_1.WINDOW, cohort.n_steps)
    assert batch.now.obs.shape[2] == 24
    torch.testing.assert_close(literal(batch.now), batch.now.through(ours))


def test_one_pass_over_whole_stays_gives_the_q_of_windows_that_reach_the_admission(cohort):
    ours, literal = both_networks(NurSpecialistDQN(hidden=(8, 8)), cohort)
    [windows] = one_pass(cohort, 48, cohort.n_steps)
    [stays] = one_pass(cohort, None, len(cohort))
    in_rows_order = literal(windows.now)[..., windows.row.argsort()[0]]
    torch.testing.assert_close(in_rows_order[..., stays.row[0]], stays.now.through(ours))


def test_literal_training_has_the_losses_of_ns_dqn_with_the_same_window(cohort):
    agent = NurSpecialistDQN(
        hidden=(8, 8), window=24, pretraining=0, patience=None, max_updates=5, epoch_updates=1, target_period=2
    )
    rng = np.random.default_rng(0)
    rng.permutation(cohort.n_steps)  # the agent shuffles once to count the batches of a pass
    literal = list(islice(algorithm_1.updates(agent, both_networks(agent, cohort)[1], cohort, rng), 5))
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


def test_our_adam_gives_each_fit_the_steps_of_torchs():
    rates = (0.01, 0.1, 0.01)
    with seeded(0):
        ours = torch.randn(3, 4, 5, requires_grad=True)
    theirs = [own.clone().requires_grad_() for own in ours.detach()]
    optimiser = Adam([ours], [AdamState.before_training([ours], rate) for rate in rates])
    reference = torch.optim.Adam([{"params": own, "lr": rate} for own, rate in zip(theirs, rates, strict=True)])
    for _ in range(20):
        optimiser.descend(ours.cos().sum(dim=(1, 2)))
        reference.zero_grad()
        torch.stack(theirs).cos().sum().backward()
        reference.step()
    torch.testing.assert_close(ours, torch.stack(theirs))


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
