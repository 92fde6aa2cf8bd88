import json
from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from ns_agents.bench.cli import main
from ns_envs import InputError, draw_cohort, load_simulator, load_task, true_value
from ns_envs.readers.physionet.records import read_sets
from ns_envs.tasks.oxygen import FailureRule
from ns_envs.tasks.oxygen_calibration import fit
from ns_envs.tasks.oxygen_features import FEATURES
from ns_envs.tasks.oxygen_parameters import SHIPPED, Parameters
from ns_envs.tasks.oxygen_simulator import INJURY, SCORE

NEVER, ALWAYS = FailureRule(threshold=np.inf), FailureRule(threshold=-np.inf)


@pytest.fixture(scope="module")
def simulator():
    return load_simulator("oxygen")


@pytest.fixture(scope="module")
def logged(simulator):
    return draw_cohort(simulator, 10_000, seed=5)


def follow(simulator, actions, seed, n=None):
    rng = np.random.default_rng(seed)
    states = [simulator.start(rng, n)]
    for action in actions:
        action = action if n is None else np.full(n, action)
        state, reward, terminated, _ = simulator.advance(states[-1], action, -1, rng)
        states.append(state)
    return np.array(states), reward, terminated


def test_task_needs_no_data_and_repeats_with_its_seed():
    task = load_task("oxygen", n_patients=100, seed=3)
    train = task.train
    assert train.origin == "simulated" and train.schema.actions == ("off", "ventilate")
    assert (train.lengths == 48).all() and train.terminated.all()
    assert np.array_equal(train.obs[:, FEATURES.index("Hour")], train.steps)
    assert np.array_equal(train.rewards != 0, train.ends)
    assert np.array(FEATURES)[train.static_features].tolist() == ["Age"]
    assert task.fingerprint == load_task("oxygen", n_patients=100, seed=3).fingerprint


def test_clinicians_are_close_to_set_c(logged):
    assert (logged.returns() < 0).mean() == pytest.approx(0.1731, abs=0.02)
    assert logged.actions.mean() == pytest.approx(0.636, abs=0.05)
    assert logged.switches.sum() / len(logged) == pytest.approx(1.44, rel=0.25)


def test_never_and_always_are_worse_than_the_clinicians_and_the_rule_is_better(simulator):
    never, always, usual, rule = (true_value(p, simulator) for p in (NEVER, ALWAYS, None, FailureRule()))
    for worse, better in [(never, usual), (always, usual), (usual, rule)]:
        assert better.value - worse.value > 3 * np.hypot(worse.error, better.error)


def test_without_the_assumed_harms_treatment_changes_nothing():
    inert = load_simulator("oxygen", untreated_harm=0, ventilator_harm=0)
    assert inert.source == "the oxygen simulator, untreated_harm 0, ventilator_harm 0"
    assert true_value(NEVER, inert, n_patients=200) == true_value(ALWAYS, inert, n_patients=200)


def test_harm_is_the_stated_log_odds_and_shows_only_in_the_labs():
    simulator = load_simulator("oxygen", untreated_harm=0.02, ventilator_harm=0.005)
    off, on = (follow(simulator, [action] * 48, seed=0, n=500)[0] for action in (0, 1))
    failing = (off[:-1, :, SCORE] > 0).sum(axis=0)
    gap = logit(simulator.death_risk(off[-1])) - logit(simulator.death_risk(on[-1]))
    # A few patients' labs reach the end of their scale.
    assert np.isclose(gap, 0.02 * failing - 0.005 * (48 - failing), atol=1e-4).mean() > 0.95
    differs = ~np.isclose(simulator.observe(off[-1]), simulator.observe(on[-1])).all(axis=0)
    assert np.array(FEATURES)[differs].tolist() == ["BUN", "Creatinine", "Lactate"]
    assert abs(off[0, :, INJURY]).max() == 0


def test_the_control_variate_keeps_the_value_and_shrinks_the_error(simulator, logged):
    returns, value = logged.returns(), true_value(None, simulator)
    error = returns.std() / np.sqrt(len(returns))
    assert abs(returns.mean() - value.value) < 3 * np.hypot(error, value.error)
    assert value.error < 0.6 * error


@given(st.lists(st.integers(0, 1), min_size=48, max_size=48), st.integers(0, 1000))
def test_one_patient_and_a_batch_of_one_agree(simulator, actions, seed):
    alone, reward, terminated = follow(simulator, actions, seed)
    batch, rewards, ended = follow(simulator, actions, seed, n=1)
    assert np.allclose(alone, batch[:, 0])
    assert np.ndim(reward) == 0 and reward == rewards[0] and terminated and ended[0]
    assert simulator.allowed(alone[0]).tolist() == simulator.allowed(batch[0])[0].tolist() == [True, True]


def test_a_batch_at_different_hours_rewards_only_those_who_end(simulator):
    states = follow(simulator, [1] * 47, seed=0)[0][[0, 47, 20]]
    before = states.copy()
    _, reward, terminated, _ = simulator.advance(states, np.ones(3, int), -1, np.random.default_rng(0))
    assert terminated.tolist() == (reward != 0).tolist() == [False, True, False]
    assert np.array_equal(states, before)


def test_rule_matches_a_score_worked_on_paper_and_the_simulators_own(simulator):
    features = ("GCS", "pH", "PaO2", "FiO2")
    obs = np.array([[8, 7.25, 50, 0.5], [14, 7.35, 100, 0.5]])
    scores = np.array([np.log(2) + 0.5 + 1, -1])
    arguments = obs, np.array([-1, -1]), np.ones((2, 2), bool), None
    assert FailureRule(features=features).step(*arguments)[0].tolist() == [[0, 1], [1, 0]]
    assert FailureRule(1, 2, features).step(*arguments)[0][:, 1] == pytest.approx(expit((scores - 1) / 2))
    states = follow(simulator, [0] * 48, seed=1, n=300)[0]
    assert np.mean((FailureRule().score(simulator.observe(states)) > 0) == (states[..., SCORE] > 0)) > 0.97


@pytest.mark.parametrize("harm", [-0.1, 2, float("nan"), "high"])
def test_impossible_harms_are_refused(harm):
    with pytest.raises(InputError, match="ventilator_harm"):
        load_simulator("oxygen", ventilator_harm=harm)


def test_own_parameters_are_used_and_named_in_the_source(tmp_path):
    replace(Parameters.load(), payoffs=np.array([1.0, 0.0])).save(tmp_path / "own.json")
    task = load_task("oxygen", n_patients=100, parameters=tmp_path / "own.json")
    assert set(task.train.returns()) == {0, 1}
    assert "parameters" in task.train.source


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "not version 1"),
        ({"death": [1.0]}, "death is not a finite array"),
        ({"payoffs": [1, None]}, "payoffs is not a finite array"),
        ({"death": [0] * 18}, "do not raise the risk"),
    ],
)
def test_bad_parameter_files_are_refused(tmp_path, change, message):
    (tmp_path / "bad.json").write_text(json.dumps(json.loads(SHIPPED.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load_simulator("oxygen", parameters=tmp_path / "bad.json")


def test_calibrate_rebuilds_the_shipped_parameters_from_sets_a_and_b_alone(test_data, tmp_path, capsys):
    data, out = test_data / "physionet2012", tmp_path / "new/parameters.json"
    assert main(["calibrate", "--data", str(data), "--out", str(out)]) == 0
    table = " ".join(capsys.readouterr().out.split())
    assert "real: set C 17.3% 63.6% 1.44 58.8" in table and "simulated: never ventilate" in table
    assert "Silva" in json.loads(out.read_text())["credit"]
    shipped = Parameters.load()
    for rebuilt in (Parameters.load(out), fit(read_sets(data)[:2])):
        for part in fields(Parameters):
            assert getattr(rebuilt, part.name) == pytest.approx(getattr(shipped, part.name), rel=0.01, abs=1e-4)
