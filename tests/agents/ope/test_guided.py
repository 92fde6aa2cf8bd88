"""Guided care, held against gains that can be worked out on paper."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

import ns_agents
import ns_envs
from ns_agents.bench.studies.audit.guided_truth import true_guided_gains
from tests.toys import Always, Change, Delayed, FollowsTheCoin, cohort_of

TREAT, WAIT = Always((0.0, 1.0)), Always((1.0, 0.0))


def tilted(chance, odds):
    return odds * chance / (odds * chance + 1 - chance)


def ward(n, seed, effect=0.0):
    """One step. The sick are treated more often, and do worse."""
    rng = np.random.default_rng(seed)
    severity = rng.standard_normal(n)
    chance = expit(severity)
    treated = (rng.random(n) < chance).astype(int)
    outcome = effect * treated - 3 * severity + rng.standard_normal(n)
    obs = np.column_stack([severity, rng.standard_normal(n)])
    return cohort_of(treated[:, None], outcome[:, None], obs=obs), chance


@pytest.mark.parametrize("recorded", [True, False])
def test_the_curve_follows_the_exact_gain_of_a_delayed_reward(recorded):
    log = ns_envs.draw_cohort(Delayed(skill=0.3), 4000, seed=1)
    guided = ns_agents.evaluate(FollowsTheCoin(), log if recorded else log.replace(propensity=None)).guided
    curve = guided.to_frame()
    exact = tilted(0.3, curve.odds) - 0.3
    assert (curve.band_low <= exact).all() and (exact <= curve.band_high).all()
    assert (curve.band_low < curve.gain_low).all() and (curve.gain_high < curve.band_high).all()
    assert guided.gain_high - guided.gain_low < 0.05 and guided.verdict == "better"
    assert guided.odds == curve.odds.max() >= 2
    assert (guided.robustness is None) == recorded


def test_the_audits_truth_is_the_exact_gain():
    [gains] = true_guided_gains([FollowsTheCoin()], Delayed(skill=0.3), 20_000)
    for odds in (1.1, 3.0):
        assert gains[odds].value == pytest.approx(tilted(0.3, odds) - 0.3, abs=3 * gains[odds].error)


def test_the_odds_do_not_depend_on_the_outcomes():
    log = ns_envs.draw_cohort(Change(), 500, seed=2).replace(propensity=None)
    shuffled = np.zeros(log.n_steps)
    shuffled[log.last_rows] = np.random.default_rng(0).standard_normal(len(log))
    first, second = (ns_agents.evaluate(TREAT, one).guided for one in (log, log.replace(rewards=shuffled)))
    assert first.odds == second.odds and first.effective_patients == second.effective_patients
    assert first.effective_patients >= len(log) / 2


def test_advice_that_favours_no_action_changes_nothing():
    guided = ns_agents.evaluate(Always((0.5, 0.5)), ward(300, seed=3)[0]).guided
    assert (guided.gain, guided.gain_low, guided.gain_high, guided.verdict) == (0, 0, 0, "inconclusive")


def test_a_step_toward_a_worse_policy_can_be_better():
    """Treating 60% is worse than the clinicians' 80%, but it does favour treating."""
    rng = np.random.default_rng(4)
    treated = (rng.random(3000) < 0.8).astype(int)
    log = cohort_of(treated[:, None], (treated + rng.normal(0, 0.3, 3000))[:, None], propensity=0.2 + 0.6 * treated)
    result = ns_agents.evaluate(Always((0.4, 0.6)), log)
    assert (result.verdict, result.guided.verdict) == ("worse", "better")
    assert result.guided.gain_low < tilted(0.8, result.guided.odds**0.2) - 0.8 < result.guided.gain_high
    assert "a different policy: better" in str(result)
    assert result.to_frame().query("verdict.notna()")[["care", "verdict"]].values.tolist() == [
        ["policy", "worse"],
        ["guided", "better"],
    ]


def test_recorded_confounding_is_removed_and_shown():
    log, chance = ward(4000, seed=5, effect=1.0)
    guided = ns_agents.evaluate(TREAT, log).guided
    assert guided.gain_low < (tilted(chance, guided.odds) - chance).mean() < guided.gain_high
    severity, noise = guided.balance_frame().itertuples()
    assert (severity.feature, noise.feature) == ("x0", "x1")
    # Given a logit of slope 1 on a standard normal, the two groups' means are 0.83 apart.
    assert severity.before == pytest.approx(0.83, abs=0.06) and abs(severity.after) < 0.05
    assert set(guided.negative_controls) == {"predicted return before the decision", "x0 on admission"}
    assert all(control.low < 0 < control.high for control in guided.negative_controls.values())


def test_the_negative_controls_expose_a_model_that_ignores_the_confounder():
    from sklearn.dummy import DummyClassifier

    guided = ns_agents.evaluate(WAIT, ward(2000, seed=6)[0], behaviour=DummyClassifier()).guided
    assert guided.negative_controls["x0 on admission"].high < 0
    assert guided.negative_controls["predicted return before the decision"].low > 0
    assert abs(guided.balance[0].after) > 0.5


def test_drop_out_that_follows_the_treatment_makes_no_gain():
    """Everyone's outcome is 10 on average, and half of those who are first treated drop out before it."""
    rng = np.random.default_rng(7)
    actions = rng.integers(2, size=(3000, 2))
    lost = (actions[:, 0] == 1) & (rng.random(3000) < 0.5)
    stays = [pair[: 2 - gone] for pair, gone in zip(actions, lost, strict=True)]
    rewards = [[0] if gone else [0, rng.normal(10)] for gone in lost]
    guided = ns_agents.evaluate(WAIT, cohort_of(stays, rewards, terminated=~lost)).guided
    assert -0.2 < guided.gain_low < 0 < guided.gain_high < 0.2


@pytest.mark.parametrize("states_recur", [True, False])
def test_with_several_actions_the_recorded_chance_and_the_others_shares_give_the_gain(states_recur):
    rng = np.random.default_rng(8)
    chances = np.array([0.5, 0.3, 0.2])
    actions = rng.choice(3, 3000, p=chances)
    outcomes = actions + rng.standard_normal(3000)
    obs = None if states_recur else rng.standard_normal((3000, 1))
    log = cohort_of(actions[:, None], outcomes[:, None], n_actions=3, obs=obs, propensity=chances[actions])
    guided = ns_agents.evaluate(Always((0.0, 0.25, 0.75)), log).guided
    weights = chances * guided.odds ** np.array([0.0, 0.25, 0.75])
    margin = guided.gain_high - guided.gain
    assert margin < 0.05
    assert guided.gain == pytest.approx((weights / weights.sum() - chances) @ np.arange(3), abs=1.5 * margin)


def test_few_patients_and_undeclared_features_give_no_verdict():
    assert ns_agents.evaluate(TREAT, ward(30, seed=9, effect=9.0)[0]).guided.verdict == "unsupported"
    log = ward(500, seed=9, effect=9.0)[0]
    undeclared = log.replace(declared=replace(log.declared, features=False))
    assert ns_agents.evaluate(TREAT, log).guided.verdict == "better"
    assert ns_agents.evaluate(TREAT, undeclared).guided.verdict == "inconclusive"


def test_the_number_of_comparisons_reaches_the_guided_verdict():
    result = ns_agents.evaluate(TREAT, ward(1000, seed=10, effect=0.25)[0])
    assert result.guided.verdict == "better"
    assert replace(result, comparisons=10**9).guided.verdict == "inconclusive"


def chosen_by_a_later_treatment(n, seed):
    """Treatment does nothing. An unseen crisis can bring it at step 2, and only the stays ever treated are kept."""
    rng = np.random.default_rng(seed)
    crisis = rng.random(n) < 0.5
    actions = np.column_stack([rng.random(n) < 0.3, rng.random(n) < 0.3, crisis]).astype(int)
    actions[:, 2] = np.where(actions[:, :2].any(axis=1), rng.random(n) < 0.5, crisis)
    rewards = np.column_stack([np.zeros((n, 2)), rng.standard_normal(n) - 5 * crisis])
    kept = actions.any(axis=1)
    return cohort_of(actions[kept], rewards[kept]), actions[kept].argmax(axis=1) + 1


def test_no_gain_rests_on_the_steps_before_a_stay_qualified():
    log, entry = chosen_by_a_later_treatment(6000, seed=11)
    assert ns_agents.evaluate(TREAT, log).guided.verdict == "better"
    for policy in (TREAT, WAIT):
        result = ns_agents.evaluate(policy, log.replace(entry=entry))
        assert result.verdict == result.guided.verdict == "inconclusive"
        assert "held as logged" in str(result)


def test_endpoints_change_in_their_own_units():
    log = ns_envs.draw_cohort(Delayed(skill=0.3), 3000, seed=12)
    follows = (log.actions == log.obs[:, 1]) * 24.0
    log = log.replace(endpoints={"failures per 1,000": 1000 * (log.ends - log.rewards), "hours followed": follows})
    result = ns_agents.evaluate(FollowsTheCoin(), log)
    failures, hours = result.endpoints.values()
    assert (failures.change, failures.low) == pytest.approx((-1000 * result.gain, -1000 * result.gain_high))
    assert failures.usual == pytest.approx(1000 * (1 - log.returns().mean()))
    assert hours.usual == pytest.approx(follows.sum() / len(log))
    assert hours.low < 3 * 24 * 0.7 < hours.high
    guided_hours = result.guided.endpoints["hours followed"]
    assert guided_hours.low < 3 * 24 * (tilted(0.3, result.guided.odds) - 0.3) < guided_hours.high
    assert guided_hours.high - guided_hours.low < 4


def test_an_endpoint_that_is_missing_for_the_worst_stays_is_bounded():
    log = ward(2000, seed=13)[0]
    days = 10.0 * (np.random.default_rng(0).random(2000) < 0.3)
    recorded = np.where((days > 0) & (log.actions == 1) & (np.arange(2000) % 4 > 0), np.nan, days)
    change = ns_agents.evaluate(TREAT, log.replace(endpoints={"days": recorded})).guided.endpoints["days"]
    assert change.change < -0.2 and change.low < 0 < change.high


def test_no_deaths_among_a_few_treated_patients_is_no_gain():
    """One in twenty is treated and one in twenty dies, so in a third of such trials none of the treated dies."""
    treated = np.arange(400) % 20 == 0
    died = np.arange(400) % 20 == 1
    propensity = np.where(treated, 0.05, 0.95)
    log = cohort_of(1 * treated[:, None], -1 * died[:, None], propensity=propensity, endpoints={"x": np.roll(died, 1)})
    guided = ns_agents.evaluate(TREAT, log).guided
    assert guided.gain > 0 and guided.verdict == "inconclusive"
    assert guided.endpoints["x"].low < 0 < guided.endpoints["x"].high
    assert ns_agents.compare(TREAT, Always((0.1, 0.9)), log).guided.verdict == "inconclusive"


def test_an_endpoint_that_few_patients_have_is_left_out():
    log = ward(500, seed=14)[0]
    first = np.arange(500) == 0
    endpoints = {
        "never recorded": np.full(500, np.nan),
        "recorded once": np.where(first, 4.257, np.nan),
        "no event": np.zeros(500),
        "one event": 137.0 * first,
        "ten events": 1.0 * (np.arange(500) < 10),
    }
    result = ns_agents.evaluate(TREAT, log.replace(endpoints=endpoints))
    assert list(result.endpoints) == list(result.guided.endpoints) == ["ten events"]


def test_a_model_of_the_return_does_not_vouch_for_harm_that_builds_up():
    rng = np.random.default_rng(15)
    actions = rng.integers(2, size=(1000, 10))
    toxicity = np.zeros((1000, 10))
    toxicity[:, -1] = rng.random(1000) < 0.05 + 0.5 * actions.all(axis=1)
    rewards = actions + rng.standard_normal(actions.shape)
    log = cohort_of(actions, rewards, propensity=0.5, endpoints={"toxicity": toxicity.ravel()})
    result = ns_agents.evaluate(TREAT, log)
    assert result.verdict == "better" and not result.endpoints and "toxicity" in result.guided.endpoints
