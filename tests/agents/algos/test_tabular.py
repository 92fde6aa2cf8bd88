import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import ns_agents
import ns_envs
from ns_envs import Cohort, InputError, Schema
from ns_envs.dynamics.tabular import TabularSimulator
from ns_envs.tasks import smart

SCHEMA = Schema(("x",), ("a", "b"))


def simulator_of(moves, payoff, terminal, **settings):
    """`moves[state, action]` is the next state's distribution. Stays start in state 0."""
    n_states, n_actions = moves.shape[:2]
    defaults = {"horizon": 100, "masks": np.ones((n_states, n_actions), bool)}
    return TabularSimulator(
        schema=SCHEMA,
        source="a test",
        observations=np.arange(n_states, dtype=np.float32)[:, None],
        outcomes=sparse.csr_array(moves.reshape(-1, n_states)),
        outcome_of=np.arange(n_states * n_actions).reshape(n_states, n_actions),
        payoff=np.array(payoff, float),
        terminal=np.isin(np.arange(n_states), terminal),
        start_probs=np.eye(n_states)[0],
        logging_policy=np.full((n_states, n_actions), 1 / n_actions),
        **defaults | settings,
    )


def corridor(**settings):
    """State 0 leads to state 1 and pays 1. There action 0 ends the stay with 8, and action 1 with -8."""
    return simulator_of(np.eye(4)[[[1, 1], [2, 3], [2, 2], [3, 3]]], [0, 1, 8, -8], [2, 3], **settings)


@pytest.mark.parametrize("name", ["q_learning", "sarsa"])
def test_first_online_updates_match_figures_worked_on_paper(name):
    agent = ns_agents.make(name, gamma=0.5, learning_rate=0.5, decay=0, epsilon=0)
    # Episode 1: 0.5 * 1 and 0.5 * 8. Episode 2: 0.5 + 0.5 * (1 + 0.5 * 4 - 0.5) and 4 + 0.5 * (8 - 4).
    for episodes, expected in ((1, [0.5, 4]), (2, [1.75, 6])):
        runs = agent.learn_online(corridor(), episodes=episodes)
        assert runs.q[0, :2, 0].tolist() == expected
        assert runs.returns.tolist() == [[9] * episodes]


@pytest.mark.parametrize("name", ["q_learning", "sarsa"])
def test_first_logged_updates_match_figures_worked_on_paper(name):
    cohort = Cohort(
        schema=SCHEMA,
        obs=[[0], [1]] * 2,
        actions=[0, 1] * 2,
        rewards=[2, -8] * 2,
        offsets=[0, 2, 4],
        patients=range(2),
    )
    policy = ns_agents.make(name, gamma=1, learning_rate=0.5, decay=0, epochs=1).fit(cohort)
    # Stay 1, from its end: -4, then 0.5 * (2 - 4). Stay 2: -6, then -1 + 0.5 * (2 - 6 + 1).
    # Q-learning must not look ahead to the 0 of the action that was never logged.
    assert policy.q[policy.states.of_cohort(cohort)[:2], [0, 1]].tolist() == [-2.5, -6]


@pytest.mark.parametrize(("name", "ahead"), [("q_learning", 8), ("sarsa", 0.8 * 8 + 0.2 * -8)])
def test_online_fixed_points_differ_as_theory_says(name, ahead):
    runs = ns_agents.make(name, gamma=0.5, epsilon=0.4).learn_online(corridor(), episodes=20_000, runs=20)
    assert runs.q.mean(axis=0)[:2] == pytest.approx(np.array([[1 + 0.5 * ahead] * 2, [8, -8]]), abs=0.05)


@given(seed=st.integers(0, 1000), name=st.sampled_from(["q_learning", "sarsa"]))
def test_fixed_points_on_random_mdps(seed, name):
    rng = np.random.default_rng(seed)
    moves = 0.8 * rng.dirichlet(np.ones(4), (4, 2)) + 0.05
    simulator = simulator_of(moves, rng.uniform(-1, 1, 4), [3], horizon=5)
    expected = np.zeros((4, 2))
    for _ in range(100):
        best = expected.max(axis=1)
        values = best if name == "q_learning" else 0.5 * best + 0.5 * expected.mean(axis=1)
        expected[:3] = moves[:3] @ (simulator.payoff + 0.7 * values)
    agent = ns_agents.make(name, gamma=0.7, epsilon=0.5)
    runs = agent.learn_online(simulator, episodes=20_000, runs=4, seed=seed)
    assert runs.q.mean(axis=0) == pytest.approx(expected, abs=0.05)
    assert np.array_equal(runs.greedy[:, -1], runs.q.argmax(axis=2))


@pytest.mark.parametrize("name", ["q_learning", "sarsa"])
def test_logged_fixed_points_are_the_optimal_and_the_clinicians_values(name):
    simulator = smart.simulator(profile="M-O-L")
    cohort = ns_envs.draw_cohort(simulator, 40_000)
    policy = ns_agents.make(name, gamma=1, decay=1, epochs=10).fit(cohort)
    start = policy.states.of_cohort(cohort)[0]
    if name == "q_learning":
        expected = [0.6 * 0.8 + 0.4 * 0.5, 0.35 * 0.65 + 0.65 * 0.4]
    else:
        expected = [0.6 * 0.8 + 0.4 * 0.425, 0.35 * 0.65 + 0.65 * 0.35]
    assert policy.q[start, :2] == pytest.approx(expected, abs=0.012)


def test_online_runs_keep_to_allowed_actions_and_repeat_with_their_seed():
    simulator, agent = smart.simulator(), ns_agents.make("sarsa", epsilon=1)
    runs, again = (agent.learn_online(simulator, episodes=5000, runs=8, every=500) for _ in range(2))
    assert not runs.q[:, ~simulator.masks].any()
    assert simulator.masks[np.arange(len(simulator.masks)), runs.greedy].all()
    assert np.array_equal(runs.q, again.q) and not np.array_equal(runs.q[0], runs.q[1])
    assert runs.returns.mean() == pytest.approx(simulator.mdp.value(simulator.logging_policy), abs=0.01)


def test_each_run_can_have_its_own_payoff_and_switches_cost():
    payoff = np.array([[0, 0, 5, 1], [0, 0, 1, 5]])
    simulator = corridor(switch_cost=2.0, masks=np.array([[1, 0], [1, 1], [1, 1], [1, 1]], bool))
    runs = ns_agents.make("q_learning").learn_online(simulator, episodes=200, runs=2, payoff=payoff)
    assert runs.q[:, 1].tolist() == [[5, -1], [1, 3]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"episodes": 0}, "at least 1"),
        ({"episodes": 10**9}, "fewer runs"),
        ({"episodes": 5, "payoff": [1, 2]}, r"shape \(4,\)"),
        ({"episodes": 5, "simulator": "smart"}, "tabular simulator"),
    ],
)
def test_bad_input_names_its_cause(settings, message):
    with pytest.raises(InputError, match=message):
        ns_agents.make("sarsa").learn_online(**{"simulator": corridor()} | settings)
