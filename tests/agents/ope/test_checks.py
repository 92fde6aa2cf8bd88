"""A model carries the headline only where the log bears out what it assumes."""

from dataclasses import dataclass

import numpy as np
import pytest

import ns_agents
import ns_envs
from ns_agents.bench.studies.audit.panel import Blend
from ns_agents.bench.studies.audit.worlds import oberst_sontag
from ns_envs.policy import count_steps, one_hot
from tests.toys import Always, Delayed, FollowsTheCoin, cohort_of

ALWAYS = Always((0, 1))


@dataclass
class TreatsEarly:
    steps: int

    def step(self, obs, prev_action, allowed, state):
        step = count_steps(state, len(obs))
        return one_hot((step < self.steps).astype(int), 2), step


def failed(result):
    return {(check.estimator, check.name) for check in result.checks if not check.passed}


def linear_stays(n, steps, rng, hidden_harm=0.0):
    """x' = 0.5 x + a + noise from x = 0, and each step pays x'. Clinicians treat low values more often."""
    obs, treated = np.zeros((n, steps + 1)), np.zeros((n, steps), int)
    for step in range(steps):
        treated[:, step] = rng.logistic(size=n) > obs[:, step] - 1
        obs[:, step + 1] = 0.5 * obs[:, step] + treated[:, step] + rng.normal(size=n)
    rewards = obs[:, 1:].copy()
    rewards[:, -1] -= hidden_harm * treated.sum(axis=1)
    return cohort_of(treated, rewards, obs=obs[:, :-1].reshape(-1, 1))


def test_marginal_weights_value_long_stays_that_whole_stay_weights_cannot():
    result = ns_agents.evaluate(ALWAYS, linear_stays(1500, 30, np.random.default_rng(0)))
    truth = sum(2 * (1 - 0.5**step) for step in range(1, 31))
    assert (result.basis, result.verdict) == ("marginal", "better") and result.ess < 10
    assert result.low < truth < result.high < result.low + 8


def test_harm_that_builds_up_unseen_takes_the_headline_from_the_markov_model():
    result = ns_agents.evaluate(ALWAYS, linear_stays(1500, 30, np.random.default_rng(0), hidden_harm=3))
    assert ("marginal", "Markov state") in failed(result) and result.basis != "marginal"
    assert result.verdict in ("worse", "unsupported") and result.low < 58 - 90 < result.high


def test_the_table_is_pooled_over_time_and_still_ends_at_the_time_limit():
    simulator = oberst_sontag.simulator()
    best = simulator.best_and_worst()[0]
    result = ns_agents.evaluate(best, ns_envs.draw_cohort(simulator, 2000, seed=7700))
    model, truth = result.estimates["model"], ns_envs.true_value(best, simulator, n_patients=50_000).value
    assert not {name for estimator, name in failed(result) if estimator == "model"}
    assert model.low < truth < model.high < model.low + 15 and result.verdict == "better"


def test_the_table_follows_a_policy_that_counts_steps():
    rng = np.random.default_rng(0)
    treated = rng.integers(2, size=(2000, 8))
    on_the_drug = np.column_stack([np.zeros(2000), treated[:, :-1]])
    rewards = np.zeros((2000, 8))
    rewards[:, -1] = on_the_drug[:, -1]  # only the last treatment but one pays
    evaluator = ns_agents.Evaluator(cohort_of(treated, rewards, obs=on_the_drug.reshape(-1, 1)))
    values = [evaluator(TreatsEarly(steps)).estimates["model"].value for steps in (6, 7)]
    assert values == pytest.approx([0, 1], abs=0.01)


def test_propensities_that_vary_within_a_state_show_that_the_clinicians_saw_more():
    simulator = oberst_sontag.simulator(hidden=True)
    log = ns_envs.draw_cohort(simulator, 2000, seed=7700)
    clone = ns_agents.make("clone").fit(ns_envs.draw_cohort(simulator, 2000, seed=7701))
    tilted = Blend(simulator.best_and_worst()[0], clone, 0.3)
    result, truth = ns_agents.evaluate(tilted, log), ns_envs.true_value(tilted, simulator).value
    assert truth < result.clinicians.value - 5 and result.estimates["model"].gain_low > 0
    assert ("model", "propensities within states") in failed(result)
    assert result.verdict != "better" and result.low < truth < result.high


def test_an_unsupported_result_shows_no_value_and_has_one_effective_sample_size():
    result = ns_agents.evaluate(ALWAYS, ns_envs.draw_cohort(Delayed(), 60))
    assert str(result).startswith("unsupported") and f"{result.value:.4g}" not in str(result) + repr(result)
    assert result.headline.ess == result.ess and str(result).count("effective patients") == 1


def test_thresholds_decide_what_is_supported():
    log = ns_envs.draw_cohort(Delayed(), 1000)
    strict = ns_agents.Thresholds(min_effective_patients=900)
    assert ns_agents.evaluate(FollowsTheCoin(), log).verdict == "better"
    assert ns_agents.evaluate(FollowsTheCoin(), log, thresholds=strict).verdict == "unsupported"
    with pytest.raises(ValueError, match="check_level"):
        ns_agents.Thresholds(check_level=5)


def test_no_verdict_is_given_until_the_features_and_the_direction_are_declared():
    log = ns_envs.draw_cohort(Delayed(), 1000)
    result = ns_agents.evaluate(FollowsTheCoin(), log.replace(declared=ns_envs.Declared(features=False)))
    assert result.headline.gain_low > 0 and result.verdict == "inconclusive" and "--features" in result.reason
    with pytest.raises(ns_envs.InputError, match="higher_is_better"):
        ns_agents.evaluate(FollowsTheCoin(), log.replace(declared=ns_envs.Declared(objective=None)))
