"""The history's summaries, and the cross-fitted models that read them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ns_envs.models.history import History
from ns_envs.models.learners import log_loss
from ns_envs.models.log_models import LogModels
from ns_envs.models.markov import MarkovTests
from tests.toys import cohort_of


def ward(n, seed=0, sign=1, prefix="p"):
    """Three visits and three drugs. Drug 2 follows a high *previous* reading, and each reading is a reward."""
    rng = np.random.default_rng(seed)
    obs = rng.normal(size=(n, 3))
    chance = expit(2 * sign * np.column_stack([np.zeros(n), obs[:, :2]]))
    actions = np.where(rng.random((n, 3)) < chance, 2, rng.integers(2, size=(n, 3)))
    propensity = np.where(actions == 2, chance, (1 - chance) / 2).ravel()
    return cohort_of(actions, obs, n_actions=3, obs=obs.reshape(-1, 1), propensity=propensity, prefix=prefix)


def excess_loss(probs, log):
    return log_loss(probs, log.actions) + np.log(log.propensity).mean()


@given(st.lists(st.lists(st.floats(-9, 9), min_size=1, max_size=6), min_size=1, max_size=5))
def test_the_recent_mean_equals_a_plain_loop_over_the_stays_own_earlier_rows(stays):
    history = History(cohort_of([[0] * len(stay) for stay in stays], stays))
    expected = []
    for stay in stays:
        mean = 0
        for value in stay:
            expected.append(mean)
            mean = 0.7 * mean + 0.3 * value
    assert history.recent_mean(np.concatenate(stays)[:, None])[:, 0] == pytest.approx(expected, abs=1e-4)


def test_the_clinicians_model_finds_a_cause_in_the_history():
    log = ward(1500)
    assert excess_loss(LogModels(log).clinicians(), log) < 0.015


def test_the_order_of_the_action_labels_does_not_matter():
    log, relabel = ward(400), np.array([2, 0, 1])
    renamed = LogModels(log.replace(actions=relabel[log.actions])).clinicians()
    np.testing.assert_allclose(renamed[:, relabel], LogModels(log).clinicians(), atol=1e-12)


def test_nothing_that_a_fold_did_last_reaches_its_own_predictions():
    log = ward(400)
    models = LogModels(log)
    others = models.fold_of_row != models.fold_of_row[0]  # the first rows number the actions
    own_fold = models.fold_of_row == models.fold_of_row[others][-1]
    changed = own_fold & log.ends
    other = LogModels(log.replace(actions=np.where(changed, 1, log.actions), rewards=log.rewards + 50 * changed))
    np.testing.assert_allclose(other.clinicians()[own_fold], models.clinicians()[own_fold], atol=1e-6)
    np.testing.assert_allclose(other.prognosis()[own_fold], models.prognosis()[own_fold], atol=1e-6)
    assert other.prognosis()[~own_fold].mean() > models.prognosis()[~own_fold].mean() + 5


def test_training_stays_help_unless_their_clinicians_differ():
    log = ward(150)
    alone = excess_loss(LogModels(log).clinicians(), log)
    alike, contrary = (LogModels(log, ward(2000, 1, sign, "t")).clinicians() for sign in (1, -1))
    assert excess_loss(alike, log) < alone / 2 and excess_loss(contrary, log) < alone + 0.03


@pytest.mark.parametrize("is_final", [True, False])
def test_models_that_share_their_work_equal_those_fitted_apart(is_final):
    def with_step_outcome(log):
        return log.replace(rewards=(log.obs[:, 0] > 0.5) * (log.ends | (not is_final)) * 1.0)

    log, training = (part.replace(rewards=part.rewards * part.ends) for part in (ward(500), ward(300, 1, prefix="t")))
    models = LogModels(log, training)
    prognosis, choices = models.prognosis(), models.clinicians()
    shared = models.with_rewards(with_step_outcome(log).rewards, with_step_outcome(training)).prognosis()
    np.testing.assert_array_equal(shared, LogModels(with_step_outcome(log), with_step_outcome(training)).prognosis())
    np.testing.assert_array_equal(choices, LogModels(log, training).clinicians())
    models.free_memory()
    np.testing.assert_array_equal(models.prognosis(), prognosis)


def test_the_size_of_the_blocks_changes_no_result(monkeypatch):
    def results():
        models = LogModels(ward(300))
        return np.append(models.prognosis(), MarkovTests(models.history, None).treatments_given_readings)

    in_one_block = results()
    monkeypatch.setattr("ns_envs.numerics.CELLS_PER_BLOCK", 500)
    np.testing.assert_allclose(results(), in_one_block, atol=1e-5)


def test_any_scikit_learn_estimator_can_stand_in():
    log = ward(600)
    models = LogModels(log)
    forest = make_pipeline(StandardScaler(), RandomForestClassifier(30, min_samples_leaf=20, random_state=0))
    assert excess_loss(models.clinicians(forest), log) < 0.06
    assert np.abs(models.prognosis(LinearRegression()) - log.obs[:, 0]).mean() < 0.2


@pytest.mark.parametrize("memory", [0, 0.2])
def test_the_markov_test_keeps_its_level_in_thin_cells_and_finds_a_second_lag(memory):
    def p_value(seed):
        rng = np.random.default_rng(seed)
        states = rng.integers(150, size=(300, 12))
        for step in range(2, 12):
            chance = rng.random(300)
            states[:, step] = np.where(chance < 0.5, states[:, step - 1], states[:, step])
            states[:, step] = np.where(chance < memory, states[:, step - 2], states[:, step])
        actions = rng.integers(2, size=(300, 12))
        log = cohort_of(actions, np.zeros((300, 12)), obs=states.reshape(-1, 1))
        return MarkovTests(History(log), None).history_given_observation

    rejected = np.mean([p_value(seed) < 0.05 for seed in range(20)])
    assert rejected >= 0.8 if memory else rejected <= 0.1
