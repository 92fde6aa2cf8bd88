import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import ns_envs
from ns_envs.dynamics.alias import RowSampler
from ns_envs.tasks import smart


@pytest.fixture(scope="module")
def sepsis():
    return ns_envs.load_simulator("sepsis")


def test_sepsis_has_the_published_survival_rates(sepsis):
    mdp, shape = sepsis.mdp, sepsis.masks.shape
    tables = (
        sepsis.logging_policy,
        np.full(shape, 1 / 25),
        np.tile(np.eye(25)[0], (shape[0], 1)),
        mdp.optimal_policy(),
    )
    assert [round(0.5 + mdp.value(table) / 200, 4) for table in tables] == [0.7818, 0.7801, 0.7824, 0.8751]
    assert mdp.occupancy(sepsis.logging_policy)[~mdp.terminal].sum() == pytest.approx(9.24, abs=0.005)


def test_monte_carlo_agrees_with_the_exact_values(sepsis):
    for policy, exact in ((None, 56.37), (sepsis.optimal_policy(), 75.03)):
        sharpened = ns_envs.true_value(policy, sepsis)
        assert sharpened.value == pytest.approx(exact, abs=3 * sharpened.error) and sharpened.error < 0.4
        plain = ns_envs.draw_cohort(sepsis, 20_000, policy=policy).returns()
        assert plain.mean() == pytest.approx(exact, abs=3 * plain.std() / 20_000**0.5)


def test_our_sepsis_env_agrees_with_the_icu_sepsis_package():
    from icu_sepsis.envs import ICUSepsisEnv

    def play(env, action):
        env.reset(seed=0)
        stays = []
        for _ in range(3000):
            env.reset()
            length, over = 0, False
            while not over:
                _, reward, over, _, _ = env.step(action)
                length += 1
            stays.append((reward > 0, length))
        return np.mean(stays, axis=0), np.std(stays, axis=0) / 3000**0.5

    (ours, error), (theirs, _) = play(gym.make("NS-Sepsis-Sim-v0"), 15), play(ICUSepsisEnv(), [3, 0])
    assert (abs(ours - theirs) < 3 * 2**0.5 * error).all()


def test_noise_stickiness_and_switch_cost_do_what_they_say(sepsis):
    plain = ns_envs.draw_cohort(sepsis, 3000)
    varied = ns_envs.load_task("sepsis", n_patients=3000, obs_noise=0.5, stickiness=0.8, switch_cost=2).train
    assert 1 - plain.switches[plain.steps > 0].mean() == pytest.approx(0.31, abs=0.01)
    assert 1 - varied.switches[varied.steps > 0].mean() > 0.8
    assert (varied.rewards[~varied.ends] == -2 * varied.switches[~varied.ends]).all()
    assert (varied.obs.var(axis=0) - plain.obs.var(axis=0)).mean() == pytest.approx(0.25, abs=0.03)


def test_smart_matches_a_value_worked_on_paper():
    trial = ns_envs.load_simulator("smart", profile="M-O-L")
    best = trial.mdp.optimal_policy()
    assert trial.mdp.value(best) == pytest.approx(0.6 * 0.8 + 0.4 * 0.5)
    first = [smart.ACTIONS[action] for action in best[:: len(smart.STAGES)].argmax(axis=1)]
    assert first[smart.PROFILES.index("M-O-L")] == "MED" and "PSY" in first


def test_the_smart_trial_is_balanced_and_records_its_propensities():
    task = ns_envs.load_task("smart")
    starts = np.vstack([cohort.obs[cohort.first_rows] for cohort in (task.train, task.test)])
    assert np.unique(starts, axis=0, return_counts=True)[1].tolist() == [500] * 12
    assert (task.train.propensity == 1 / task.train.allowed.sum(axis=1)).all()
    assert ns_envs.load_task("smart", logging="expert").train.returns().mean() > 0.63


def test_smart_probabilities_can_be_replaced_and_are_checked():
    table = smart.default_probabilities()
    table.iloc[:, 1:] = 1.0
    assert ns_envs.load_task("smart", n_patients=50, probabilities=table).train.returns().min() == 1
    table.loc[3, "MED>TM"] = 1.5
    with pytest.raises(ValueError, match=r"M-O-L.*MED>TM"):
        ns_envs.load_simulator("smart", probabilities=table)


@given(st.lists(st.lists(st.integers(0, 20), min_size=6, max_size=6).filter(any), min_size=1, max_size=4))
def test_alias_sampling_gives_each_outcome_its_share(weights):
    probs = np.array(weights) / np.sum(weights, axis=1, keepdims=True)
    sampler, grid = RowSampler(sparse.csr_array(probs)), (np.arange(6000) + 0.5) / 6000
    for row, expected in enumerate(probs):
        shares = np.bincount(sampler(np.full(6000, row), grid), minlength=6) / 6000
        np.testing.assert_allclose(shares, expected, atol=2e-3)
