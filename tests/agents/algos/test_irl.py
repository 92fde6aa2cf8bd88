from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import ns_agents
import ns_envs
from ns_agents.algos.irl.agent import projection_irl
from ns_agents.algos.irl.projection import hull_step, line_step, project
from ns_envs import Cohort, InputError, Schema
from ns_envs.dynamics.mdp import Mdp
from ns_envs.policy import logged_probs
from ns_envs.tasks import smart

PAPER = {"gamma": 0.01, "step": "line", "shrinkage": 0}
MED, PSY, TM, BOTH = range(4)


def cohort_of(stays, n_actions=2):
    """Each stay is a list of (observation, action), and its return."""
    steps = [step for path, _ in stays for step in path]
    offsets = np.cumsum([0, *(len(path) for path, _ in stays)])
    rewards = np.zeros(len(steps))
    rewards[offsets[1:] - 1] = [outcome for _, outcome in stays]
    return Cohort(
        schema=Schema(("x",), tuple(f"a{i}" for i in range(n_actions))),
        obs=[[x] for x, _ in steps],
        actions=[action for _, action in steps],
        rewards=rewards,
        offsets=offsets,
        patients=range(len(stays)),
    )


def two_arms():
    """One decision. Action 0 succeeds 6 times in 10, and action 1 twice."""
    return cohort_of([([(0, arm)], i < wins) for arm, wins in enumerate((6, 2)) for i in range(10)])


def table_in(simulator, policy):
    return policy.step(simulator.observations, np.full(len(simulator.masks), -1), simulator.masks, None)[0]


def random_mdp(rng, n_states, n_actions):
    """The last state is terminal."""
    moves = rng.dirichlet(np.full(n_states, 0.4), (n_states, n_actions))
    moves[-1] = 0
    terminal = np.arange(n_states) == n_states - 1
    start = np.append(rng.dirichlet(np.ones(n_states - 1)), 0)
    shape = (n_states, n_actions)
    transitions = sparse.csr_array(moves.reshape(-1, n_states))
    moves[-1, :, -1] = 1
    return Mdp(transitions, np.zeros(shape), start, np.ones(shape, bool), terminal), moves


def exact_features(mdp, moves, policy, features, gamma):
    chain = np.einsum("sa,sat->st", policy, moves)
    return np.linalg.solve(np.eye(len(chain)) - gamma * chain.T, mdp.start) @ features


def test_the_two_steps_match_figures_worked_on_paper():
    # The target is the origin. From (2, 0) toward (0, 2) the closest point is halfway.
    assert line_step(np.array([[2.0, 0], [0, 2]]), np.ones(1)) == pytest.approx([0.5, 0.5])
    # The unclipped step would be 2, and would give the first policy a weight of -1.
    assert line_step(np.array([[2.0, 0], [1, 0]]), np.ones(1)) == pytest.approx([0, 1])
    assert hull_step(np.array([[5.0, 5], [1, 3], [1, -1]]), np.ones(2)) == pytest.approx([0, 0.25, 0.75])


@given(
    seed=st.integers(0, 10_000),
    n_states=st.integers(3, 7),
    n_actions=st.integers(2, 3),
    gamma=st.sampled_from([0.3, 0.6, 0.9]),
    step=st.sampled_from(["line", "hull"]),
    iterations=st.sampled_from([1, 3, 30]),
)
def test_the_margin_bounds_the_distance_to_a_known_experts_value(seed, n_states, n_actions, gamma, step, iterations):
    rng = np.random.default_rng(seed)
    mdp, moves = random_mdp(rng, n_states, n_actions)
    features, true_w = rng.random((n_states, 4)), rng.normal(size=4)
    values = np.zeros(n_states)
    for _ in range(300):
        q = (features @ true_w)[:, None] + gamma * moves @ values
        values = q.max(axis=1)
    expert = q.argmax(axis=1)
    states = rng.choice(n_states, 300, p=mdp.start)
    demonstrated = np.zeros(4)
    for t in range(120):
        demonstrated += gamma**t * features[states].mean(axis=0)
        states = (moves[states, expert[states]].cumsum(axis=1)[:, :-1] < rng.random((300, 1))).sum(axis=1)
    matrix = sparse.csr_array(features.repeat(n_actions, axis=0))
    found = project(mdp, matrix, demonstrated, gamma=gamma, step=step, epsilon=1e-6, max_iterations=iterations)

    mixed = found.weights @ [exact_features(mdp, moves, member, features, gamma) for member in found.members]
    assert found.weights.min() > 0 and found.weights.sum() == pytest.approx(1)
    assert np.linalg.norm(mixed - demonstrated) == pytest.approx(found.margins[-1], abs=1e-6)
    assert exact_features(mdp, moves, found.table, features, gamma) == pytest.approx(mixed, abs=1e-6)
    assert (np.diff(found.margins) <= 1e-6).all()
    sampling_error = np.linalg.norm(
        exact_features(mdp, moves, np.eye(n_actions)[expert], features, gamma) - demonstrated
    )
    bound = np.linalg.norm(true_w) * (found.margins[-1] + sampling_error)
    assert abs(mdp.start @ values - true_w @ mixed) <= bound + 1e-6
    assert found.floor <= sampling_error + 1e-6


@pytest.mark.parametrize("seed", range(5))
def test_at_a_margin_of_zero_the_reward_still_recovers_the_expert(seed):
    rng = np.random.default_rng(seed)
    mdp, moves = random_mdp(rng, 5, 2)
    expert = np.eye(2)[rng.integers(2, size=5)]
    target = exact_features(mdp, moves, expert, np.eye(5), 0.8)
    matrix = sparse.csr_array(np.eye(5).repeat(2, axis=0))
    found = project(mdp, matrix, target, gamma=0.8, step="hull", epsilon=1e-6, max_iterations=50)
    assert found.stopped == "matched"
    policies = [np.eye(2)[list(actions)] for actions in product(range(2), repeat=5)]
    best = max(exact_features(mdp, moves, p, np.eye(5), 0.8) @ found.reward_weights for p in policies)
    assert target @ found.reward_weights == pytest.approx(best)


@pytest.mark.parametrize("step", ["line", "hull"])
def test_unreachable_demonstrations_stop_at_the_floor_worked_on_paper(step):
    # Each ending weighs 0.5 / (1 - 0.5) = 1. The demonstrations always succeed, and the best policy 60%.
    result = projection_irl(two_arms(), gamma=0.5, step=step, shrinkage=0)
    assert result.stopped == "floor"
    assert result.margins == pytest.approx(np.sqrt(2) * np.array([0.6, 0.4]))
    assert result.floor == pytest.approx(0.4 * np.sqrt(2))
    assert result.table == pytest.approx(np.array([[1, 0]]))
    assert result.reward.endings == pytest.approx([-np.sqrt(0.5), np.sqrt(0.5)])
    assert result.agreement == 0.75


def test_failures_move_the_mixture_away_from_what_they_share():
    # Action 0 is in 6/8 of the successes and 4/12 of the failures; the discount makes endings immaterial.
    settings = {"gamma": 1e-6, "features": "state_action", "epsilon": 1e-8}
    assert projection_irl(two_arms(), **settings).table[0, 0] == pytest.approx(0.75, abs=1e-4)
    contrasted = projection_irl(two_arms(), contrast=0.3, **settings)
    assert contrasted.table[0, 0] == pytest.approx(0.75 + 0.3 * (0.75 - 1 / 3), abs=1e-4)


def test_own_features_equal_the_built_in_ones_that_they_spell_out():
    cohort = ns_envs.draw_cohort(smart.simulator(profile="M-O-L"), 500)
    own = projection_irl(cohort, features=lambda obs, actions: obs[:, :5], gamma=0.3)
    built_in = projection_irl(cohort, gamma=0.3)
    assert own.margins == pytest.approx(built_in.margins)
    assert own.reward.table == pytest.approx(built_in.reward.table)


@pytest.mark.parametrize("profile", smart.PROFILES)
def test_with_the_papers_settings_every_profile_stops_early(profile):
    simulator = smart.simulator(profile=profile)
    result = projection_irl(ns_envs.draw_cohort(simulator, 500), **PAPER)
    assert result.stopped == "floor" and len(result.margins) < 30
    if profile == "M-O-L":
        start = simulator.start_probs.argmax()
        for policy in (result.regime, result.policy):
            assert table_in(simulator, policy)[[start, start + 3]].argmax(axis=1).tolist() == [MED, TM]


def test_length_does_not_leak_into_the_reward():
    stays = [([(0, 0)] * length, outcome) for length in (1, 3, 7) for outcome in (1, -1)]
    cohort = cohort_of(stays)
    # A constant feature tells stays apart only if their length leaks into it.
    result = projection_irl(cohort, features=lambda obs, actions: np.ones((len(obs), 1)), gamma=0.9)
    shifted = type(result.reward)(
        **vars(result.reward) | {"table": result.reward.table + 1, "endings": result.reward.endings + 1}
    )
    gain = shifted.relabel(cohort).rewards - result.reward.relabel(cohort).rewards
    assert cohort.sum_by_stay(0.9**cohort.steps * gain) == pytest.approx(np.full(6, 10))
    # Successes and failures last equally long, so time in hospital earns nothing.
    assert np.abs(result.reward.table).max() < 0.02


def test_the_wrapped_env_pays_what_the_relabelled_cohort_holds():
    cohort = ns_envs.load_task("sepsis", n_patients=300).train
    reward = projection_irl(cohort, features="state_action", gamma=0.8, max_iterations=3).reward
    env = reward.wrap(ns_envs.replay_env(cohort))
    paid, original = [], []
    for stay in range(20):
        info, done = env.reset(options={"stay": stay})[1], False
        while not done:
            _, earned, terminated, truncated, info = env.step(info["logged_action"])
            done = terminated or truncated
            paid.append(earned)
            original.append(info["original_reward"])
    assert paid == pytest.approx(reward.relabel(cohort).rewards[: cohort.offsets[20]])
    assert original == cohort.rewards[: cohort.offsets[20]].tolist()


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_another_agent_finds_the_best_regime_from_the_learned_reward():
    simulator = smart.simulator(profile="F-D-H")
    cohort = ns_envs.draw_cohort(simulator, 3000)
    reward = projection_irl(cohort, **PAPER).reward
    policy = ns_agents.make("q_learning", gamma=reward.gamma).fit(reward.relabel(cohort))
    assert simulator.mdp.value(table_in(simulator, policy)) == pytest.approx(0.65 * 0.85 + 0.35 * 0.6)
    check_env(reward.wrap(gym.make("NS-SMART-Sim-v0", profile="F-D-H")), skip_render_check=True)


@pytest.mark.parametrize("name", ["irl", "irl_contrast"])
def test_on_sepsis_the_agents_beat_the_clinicians(name):
    task = ns_envs.load_task("sepsis")
    policy, simulator = ns_agents.make(name).fit(task.train), task.simulator
    assert policy.result.stopped == "floor"
    assert simulator.mdp.value(table_in(simulator, policy)) > simulator.mdp.value(simulator.logging_policy) + 3


@pytest.mark.parametrize("name", ["irl", "irl_contrast", "q_learning", "sarsa"])
@pytest.mark.parametrize("stays", [[([(0, 2)], 1)], [([(0, 2), (np.nan, 0)], 1), ([(0, 3)], -1)]])
def test_tiny_cohorts_give_storable_policies_over_logged_actions(name, stays, tmp_path):
    cohort = cohort_of(stays, n_actions=25).replace(simulated=True)
    policy = ns_agents.make(name).fit(cohort)
    policy.save(tmp_path / "policy.npz")
    probs = logged_probs(ns_agents.load(tmp_path / "policy.npz"), cohort)
    assert np.array_equal(probs, logged_probs(policy, cohort))
    assert probs[:, [0, 2, 3]].sum(axis=1) == pytest.approx(1)


def test_real_oxygen_stays_give_a_reward_for_survival(test_data):
    task = ns_envs.load_task("oxygen", data=test_data / "physionet2012")
    reward = projection_irl(task.train).reward
    survived, returns = task.test.returns() > 0, reward.relabel(task.test).returns()
    assert returns[survived].min() > returns[~survived].max()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: projection_irl(c, success_above=1), "no successful stay.*success_above, which is 1"),
        (lambda c: ns_agents.make("irl").fit(c.replace(rewards=-c.rewards)), "no successful stay"),
        (lambda c: projection_irl(c, gamma=1), "gamma"),
        (lambda c: projection_irl(c, step="newton"), "'hull' or 'line'"),
        (lambda c: projection_irl(c, features=lambda obs, actions: actions), r"not \(20, k\)"),
        (lambda c: projection_irl(c, features=lambda obs, actions: obs * np.nan), "not always finite"),
        (lambda c: projection_irl(c.to_frame()), "takes a Cohort"),
        (lambda c: projection_irl(c).reward.relabel(cohort_of([([(0, 0)], 1)], 3)), "other features"),
        (lambda c: projection_irl(c).reward.wrap(gym.make("NS-SMART-Sim-v0")), "observations of shape"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call(two_arms())
