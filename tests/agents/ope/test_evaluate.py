import weakref
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import ns_agents
import ns_envs
from ns_agents.ope.estimate import Estimate
from ns_envs.policy import one_hot
from tests.toys import Always, Delayed, FollowsTheCoin, Memory, cohort_of


class RemembersTheCue:
    def step(self, obs, prev_action, allowed, state):
        cue = obs[:, 1] > 0 if state is None else state
        return one_hot(cue * (obs[:, 0] == 2), 2), cue


@pytest.fixture(scope="module")
def sepsis():
    return ns_envs.load_simulator("sepsis")


@pytest.fixture(scope="module")
def large_sepsis(sepsis):
    return ns_envs.draw_cohort(sepsis, 10_000, seed=77)


def test_every_estimator_finds_the_exact_value_of_a_small_trial(capfd):
    trial = ns_envs.load_simulator("smart", profile="M-O-L")
    found = ns_agents.evaluate(trial.optimal_policy(), ns_envs.draw_cohort(trial, 20_000))
    assert set(found.estimates) >= {"is", "wis", "pdis", "pdwis", "dr", "wdr", "fqe", "model", "wis_paper"}
    assert set(found.estimates) >= {"ltmle", "marginal", "marginal_history"}
    for estimate in found.estimates.values():
        assert estimate.low < 0.68 < estimate.high and estimate.high - estimate.low < 0.08
    assert found.verdict == "better" and "simulated" in str(found) and capfd.readouterr() == ("", "")


@pytest.mark.parametrize("behaviour", [None, "logistic", "kmeans", "recurrent"])
def test_a_log_without_propensities_is_evaluated_with_a_fitted_model(behaviour):
    log = ns_envs.draw_cohort(Delayed(skill=0.7), 1000).replace(propensity=None)
    found = ns_agents.evaluate(FollowsTheCoin(), log, behaviour=behaviour)
    entropy = -(0.7 * np.log(0.7) + 0.3 * np.log(0.3))
    assert found.behaviour.model == (behaviour or "learned")
    assert found.behaviour.log_loss == pytest.approx(entropy, abs=0.03) and found.behaviour.calibration_error < 0.05
    assert found.value == pytest.approx(1, abs=0.02) and found.verdict == "better" and "unrecorded" in found.reason


def test_the_behaviour_model_sees_the_previous_action():
    log = ns_envs.load_task("sepsis", n_patients=5000, stickiness=0.9).test
    fitted = ns_agents.Evaluator(log.replace(propensity=None)).behaviour
    assert fitted.log_loss < -np.log(log.propensity).mean() + 0.15


def test_the_optimal_sepsis_policy_is_better_and_the_worst_is_worse(sepsis, large_sepsis):
    best, worst = map(ns_agents.Evaluator(large_sepsis), sepsis.best_and_worst())
    assert (best.basis, best.verdict, worst.verdict) == ("model", "better", "worse")
    in_model = best.estimates["model"]  # the headline also bounds the actions that were never logged
    assert best.low <= in_model.low < 75.03 < in_model.high < in_model.low + 12


def test_a_model_that_passes_its_checks_says_better_on_an_observational_log(sepsis, large_sepsis):
    found = ns_agents.evaluate(sepsis.optimal_policy(), large_sepsis.replace(propensity=None))
    assert (found.basis, found.verdict) == ("model", "better") and found.low < 75.03 < found.high
    assert "passed its checks" in found.reason and "unrecorded" in found.reason


def test_the_models_are_freed_with_their_evaluator():
    evaluator = ns_agents.Evaluator(ns_envs.draw_cohort(Delayed(), 200))
    evidence = evaluator.evidence(FollowsTheCoin())
    evaluator.judge(evidence)
    log = weakref.ref(evidence.log)
    del evaluator, evidence
    assert log() is None  # a circle of references would keep it until the next full collection


def test_a_policy_that_the_log_does_not_cover_is_unsupported():
    log = cohort_of([[0, 0]] * 100, [[0, 1], [0, 5]] * 50)
    found = ns_agents.evaluate(Always((0, 1)), log)
    assert (found.verdict, found.low, found.high, found.diagnostics.unsupported) == ("unsupported", 1, 5, 1)
    assert np.isnan(found.estimates["wis"].value)


def test_weights_overrule_a_model_that_lacks_the_memory_a_task_needs():
    found = ns_agents.evaluate(RemembersTheCue(), ns_envs.draw_cohort(Memory(), 4000))
    assert found.estimates["model"].high < 0.7 and found.basis == "ltmle" and found.value == pytest.approx(1, abs=0.05)


def test_the_cost_of_switching_is_counted():
    task = ns_envs.load_task("sepsis", seed=77, switch_cost=3, stickiness=0.3)
    policy = ns_agents.make("clone").fit(task.train)
    found, truth = ns_agents.evaluate(policy, task.test), ns_envs.true_value(policy, task.simulator).value
    assert [found.estimates[name].value for name in ("model", "fqe", "wdr")] == pytest.approx([truth] * 3, abs=5)
    assert found.diagnostics.switches == pytest.approx(task.test.switches.sum() / 2000, rel=0.15)


def test_many_comparisons_raise_the_bar():
    found = ns_agents.evaluate(FollowsTheCoin(), ns_envs.draw_cohort(Delayed(), 1000))
    narrowly = replace(found, headline=Estimate.around(0.61, 0.05, baseline=0.5, gain_error=0.05))
    assert (narrowly.verdict, replace(narrowly, comparisons=10).verdict) == ("better", "inconclusive")


def test_training_patients_are_refused_unless_asked_for(tmp_path):
    task = ns_envs.load_task("smart", n_patients=500)
    ns_agents.make("planner").fit(task.train).save(tmp_path / "policy")
    policy = ns_agents.load(tmp_path / "policy")
    mixed = task.test.replace(patients=[*task.train.patients[:1], *task.test.patients[1:]])
    with pytest.raises(ValueError, match=f"trained on 1 of these patients .{task.train.patients[0]}"):
        ns_agents.evaluate(policy, mixed)
    assert ns_agents.evaluate(policy, task.train, allow_overlap=True).value > 0.5
    with pytest.raises(ValueError, match="what an agent's fit returns"):
        ns_agents.evaluate(ns_agents.make("planner"), task.test)
    with pytest.raises(ValueError, match="differ in their features"):
        ns_agents.evaluate(policy, ns_envs.load_task("sepsis", n_patients=20).test)


def test_three_patients_are_evaluated_but_support_no_verdict():
    log = cohort_of([[0], [0, 1, 1], [1] * 7], [[1], [0, 0, 2], [0] * 6 + [4]], propensity=np.full(11, 0.5))
    found = ns_agents.evaluate(Always((0.25, 0.75)), log)
    weights = np.array([0.5, 0.5 * 1.5**2, 1.5**7])
    assert found.estimates["wis"].value == pytest.approx(weights @ [1, 2, 4] / weights.sum())
    assert found.verdict == "unsupported"


def test_real_oxygen_gives_no_false_hope_and_recovers_the_clinicians(test_data):
    task = ns_envs.load_task("oxygen", data=test_data / "physionet2012")
    evaluator = ns_agents.Evaluator(task.test)
    zero, random, clone = (evaluator(ns_agents.make(name).fit(task.train)) for name in ("zero", "random", "clone"))
    assert zero.verdict == random.verdict == "unsupported" and clone.origin == "real"
    assert zero.diagnostics.switches == 0
    assert clone.low < 58.78 < clone.high < clone.low + 20


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"behaviour": LogisticRegression}, "not its class"),
        ({"behaviour": Ridge()}, "predict_proba"),
        ({"prognosis": "ridge"}, "regressor"),
        ({"thresholds": {"check_level": 0.1}}, "Thresholds"),
        ({"training": "train.csv"}, "takes a Cohort"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(setting, message):
    with pytest.raises(ns_envs.InputError, match=message):
        ns_agents.evaluate(FollowsTheCoin(), ns_envs.draw_cohort(Delayed(), 20), **setting)
