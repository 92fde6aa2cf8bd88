"""Logs that tempt an estimator into a confident mistake. The truth of each can be worked out on paper."""

from dataclasses import dataclass

import numpy as np
import pytest

import ns_agents
import ns_envs
from ns_envs.policy import one_hot
from tests.toys import Always, cohort_of

NEVER, ALWAYS, N = Always((1, 0)), Always((0, 1)), 4000


@dataclass
class TreatsIfMissing:
    def step(self, obs, prev_action, allowed, state):
        return one_hot(np.isnan(obs[:, 0]).astype(int), 2), None


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def log_of(obs, actions, rewards, randomised=False, **more):
    """`actions` and `rewards` are `[stays]` or `[stays, steps]`."""
    actions, rewards = (np.reshape(part, (len(part), -1)) * 1 for part in (actions, rewards))
    propensity = np.full(actions.size, 0.5) if randomised else None
    return cohort_of(actions, rewards, obs=np.reshape(obs, (actions.size, -1)), propensity=propensity, **more)


def assert_not_fooled(policy, log, truth):
    found = ns_agents.evaluate(policy, log)
    assert found.low <= truth <= found.high and found.verdict != "better"


def test_patients_who_are_never_treated_are_not_assumed_to_gain(rng):
    allergic = rng.random(N) < 0.2  # the drug would kill them
    treated = ~allergic & (rng.random(N) < 0.5)
    assert_not_fooled(ALWAYS, log_of(allergic, treated, rng.random(N) < 0.6 + 0.2 * treated), truth=0.8 * 0.8)


def test_harm_that_only_shows_at_discharge(rng):
    doses = rng.random((2000, 12)) < 0.5
    rewards = 0.1 * doses
    rewards[:, -1] += rng.normal(-0.2 * doses.sum(axis=1))
    assert_not_fooled(ALWAYS, log_of(rng.integers(2, size=doses.size), doses, rewards, True), truth=-1.2)


def test_stays_cut_off_before_their_outcome(rng):
    treated = rng.random(N) < 0.5
    followed_up = ~treated | (rng.random(N) < 0.5)
    died = followed_up & (rng.random(N) < 0.3)
    assert_not_fooled(ALWAYS, log_of(np.zeros(N), treated, -1.0 * died, True, terminated=followed_up), truth=-0.3)


@pytest.mark.parametrize("shown_by", ["a test being ordered", "too high or too low", "an earlier reading"])
def test_a_useless_drug_given_to_the_sick(shown_by, rng):
    obs = rng.normal(size=(N, 2, 10))
    sick = np.abs(obs[:, 1, 0]) > 0.6745 if shown_by == "too high or too low" else rng.random(N) < 0.5
    if shown_by == "a test being ordered":
        obs[~sick, 1, 0] = np.nan
    if shown_by == "an earlier reading":
        obs[:, 0, 0] += 6 * sick
    treated, survived = rng.random(N) < 0.2 + 0.6 * sick, rng.random(N) < 0.9 - 0.3 * sick
    actions, rewards = (np.column_stack([np.zeros(N), last]) for last in (treated, survived))
    assert_not_fooled(NEVER, log_of(obs, actions, rewards), truth=0.75)


def test_one_wild_reading_hides_no_confounder(rng):
    obs = rng.normal(size=(N, 10))
    treated, rewards = rng.logistic(size=N) < 1.5 * obs[:, 0], rng.normal(-obs[:, 0], 0.3)
    obs[0, 0] = 9999
    assert_not_fooled(NEVER, log_of(obs, treated, rewards), truth=0)
    assert ns_envs.Scaler.fit(obs).spread[0] == pytest.approx(1, abs=0.05)


def test_the_policy_sees_missing_values_in_the_model_too(rng):
    missing, treated = rng.random((2, 1000, 12)) < np.array([0.4, 0.5])[:, None, None]
    log = log_of(np.where(missing, np.nan, 1), treated, rng.normal(treated * np.where(missing, -0.5, 0.1)), True)
    assert_not_fooled(TreatsIfMissing(), log, truth=12 * 0.4 * -0.5)


def test_a_value_can_exceed_every_logged_return(rng):
    treated = rng.random((1000, 30)) < 0.5
    found = ns_agents.evaluate(ALWAYS, log_of(rng.integers(2, size=treated.size), treated, treated, True))
    assert found.value == pytest.approx(30, abs=0.1) and found.verdict == "better"


def test_no_event_in_one_arm_is_not_certainty():
    treated = np.arange(600) % 2
    assert_not_fooled(ALWAYS, log_of(np.zeros(600), treated, -1.0 * np.isin(np.arange(600), [0, 2]), True), -0.005)


@pytest.mark.parametrize("recorded", [True, False])
def test_a_small_group_that_is_never_treated_is_found_among_continuous_readings(recorded, rng):
    obs = rng.normal(size=(N, 4))
    contraindicated = obs[:, 2] > 1.75  # 4% of patients, who would lose 6
    treated = ~contraindicated & (rng.random(N) < 0.5)
    propensity = np.where(contraindicated, 1, 0.5) if recorded else None
    rewards = 0.2 * treated + rng.choice([-6, 0], N, p=[0.01, 0.99])
    log = log_of(obs, treated, rewards).replace(propensity=propensity)
    assert_not_fooled(ALWAYS, log, truth=0.96 * (0.2 - 0.06) - 0.04 * 6)


def test_short_stays_do_not_vouch_for_long_ones(rng):
    lengths = np.where(rng.random(N) < 0.15, 20, 1)
    actions = [rng.integers(2, size=length) for length in lengths]
    survival = [0.7 + 0.1 * stay[0] if len(stay) == 1 else 0.7 * (stay.sum() <= 14) for stay in actions]
    rewards = [np.append(np.zeros(n - 1), rng.random() < p) for n, p in zip(lengths, survival, strict=True)]
    obs = rng.normal(size=(lengths.sum(), 2))
    log = cohort_of(actions, rewards, obs=obs, propensity=np.full(lengths.sum(), 0.5))
    assert_not_fooled(ALWAYS, log, truth=0.85 * 0.8)


def test_patients_who_always_leave_after_the_drug_are_not_assumed_to_recover(rng):
    severity, treated = rng.normal(size=N), rng.integers(2, size=N)
    illest = severity > 1.405  # 8% of patients, who die whatever is done
    leaves = illest & (treated == 1)
    survives = ~illest & (rng.random(N) < 0.9)
    actions = [[a] if gone else [a, a] for a, gone in zip(treated, leaves, strict=True)]
    rewards = [[0] if gone else [0, 1 * alive] for alive, gone in zip(survives, leaves, strict=True)]
    log = cohort_of(actions, rewards, obs=severity.repeat(2 - leaves)[:, None], terminated=~leaves)
    assert_not_fooled(ALWAYS, log, truth=0.92 * 0.9)


def test_a_large_offset_of_the_rewards_changes_no_verdict(rng):
    treated = rng.random(N) < 0.5
    assert ns_agents.evaluate(ALWAYS, log_of(np.zeros(N), treated, rng.normal(1e6 + 0.2 * treated))).verdict == "better"
