"""How `auto` weighs its learners' evidence, and what it does where the whole return may mislead."""

import numpy as np
import pytest
from scipy.special import expit

import ns_agents
from ns_agents.algos.advantages.caution import Price, shows_hidden_trait
from ns_agents.algos.advantages.policy import Validation
from ns_agents.algos.advantages.stagewise import Learned
from ns_agents.algos.advantages.training import TrainingLog
from ns_envs.policy import logged_probs
from tests.toys import cohort_of

VISITS = 8


def visits(intuition=0.0, habit=0.0, preference=0.0, harm=0.0, effect=np.sign, noise=1.0, n=1500):
    """A dose lowers severity for good by `effect`. An unrecorded frailty sways the clinicians by their `intuition`.

    Each stay's doctor also has a `preference`, which bears on nothing else.
    """
    rng = np.random.default_rng(0)
    frailty = rng.normal(size=n) * (intuition > 0)
    leaning = intuition * frailty + preference * rng.normal(size=n)
    marker = rng.normal(size=(n, VISITS))
    severity = rng.normal(0, noise, size=(n, VISITS + 1))
    actions = np.zeros((n, VISITS), int)
    chances = np.zeros((n, VISITS))
    for step in range(VISITS):
        running = (2 * actions[:, step - 1] - 1) * (step > 0)
        chances[:, step] = expit(0.3 * np.tanh(severity[:, step]) + leaning + habit * running)
        actions[:, step] = rng.random(n) < chances[:, step]
        severity[:, step + 1] += severity[:, step] + 0.3 * noise * frailty - actions[:, step] * effect(marker[:, step])
    rewards = np.zeros((n, VISITS))
    rewards[:, -1] = -severity[:, -1] - 10 * frailty - harm * actions.sum(axis=1)
    log = cohort_of(actions, rewards, obs=np.column_stack([marker.ravel(), severity[:, :-1].ravel()]))
    return log.replace(propensity=None), np.where(actions, chances, 1 - chances).ravel()


def test_a_hidden_trait_is_told_from_habit_and_needs_no_caution_with_propensities():
    confounded, propensities = visits(intuition=1)
    habitual, _ = visits(habit=1.5)
    assert shows_hidden_trait(TrainingLog(confounded, seed=0))
    assert not shows_hidden_trait(TrainingLog(confounded.replace(propensity=propensities), seed=0))
    assert not shows_hidden_trait(TrainingLog(habitual, seed=0))


def test_a_drug_that_only_looks_harmful_still_goes_to_those_whom_it_helps(tmp_path):
    log, _ = visits(intuition=1.5)
    responds = log.obs[:, 0] > 0
    assert logged_probs(ns_agents.make("a_learning").fit(log), log)[responds, 1].mean() < 0.5

    ns_agents.make("auto").fit(log).save(tmp_path / "auto.npz")
    policy = ns_agents.load(tmp_path / "auto.npz")
    treated = logged_probs(policy, log)[:, 1]
    assert treated[responds].mean() > 0.85
    assert treated[~responds].mean() < 0.15
    assert "something that the log lacks" in policy.choice


def test_the_readings_are_not_trusted_over_a_harm_that_may_be_real():
    # Every dose improves the readings by 1 and does a harm of 3. The log cannot tell that from the frailty.
    log, _ = visits(intuition=1.5, harm=3, effect=lambda marker: 1, noise=4)
    choice = ns_agents.make("auto").fit(log).choice
    assert "stays with usual care" in choice
    assert "once the dose is in doubt" in choice


def test_doctors_preferences_do_not_hide_a_benefit_that_shows_only_at_the_end():
    log, _ = visits(preference=1, harm=-1, effect=lambda marker: 0)
    assert logged_probs(ns_agents.make("auto").fit(log), log)[:, 1].mean() > 0.95


@pytest.mark.parametrize("habit", [0, 1])
def test_the_price_is_the_harm_of_one_dose_however_many_habit_adds(habit):
    log = TrainingLog(visits(habit=habit, harm=2, effect=lambda marker: 0)[0], seed=0)
    barely_prefers_none = np.tile([1e-6, 0], (log.cohort.n_steps, 1))
    price = Price.beyond(Learned(log, (), barely_prefers_none, barely_prefers_none))
    assert price.per_dose * (log.doses[1] - log.doses[0]) == pytest.approx(-2, abs=0.2)


def test_a_few_wild_estimates_do_not_hide_a_clear_effect():
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=(2000, 1))
    log = TrainingLog(cohort_of(actions, 0.3 * actions + rng.normal(size=(2000, 1))), seed=0)
    advantages = np.tile([0, 0.3], (2000, 1))
    advantages[:10, 1] = [30, -30] * 5
    assert log.z_score(log.centred(advantages) * log.whole_return.values) < 2.5
    # With the true advantages, the z score is about 0.3 * sqrt(2000) / 2, or 6.7.
    assert Validation.of(log, advantages, log.decisions(advantages), [log.whole_return], required=0).clearest > 5


def test_once_usual_care_is_beaten_a_better_rival_need_not_pass_the_gate_again():
    # A first dose moves a sign, clearly but for little gain. The second helps or harms by ward, with no pattern.
    # The gate is set between the planner's evidence and A-learning's.
    rng = np.random.default_rng(0)
    n_stays = 4000
    ward = rng.integers(150, size=n_stays)
    helps = rng.random(150) < 0.5
    actions = rng.integers(2, size=(n_stays, 2))
    outcomes = 0.3 * actions[:, 0] + (actions[:, 1] - 0.5) * np.where(helps[ward], 1, -1) + rng.normal(size=n_stays)
    obs = np.column_stack([np.zeros((n_stays, 2)), 1 + ward, actions[:, 0]]).reshape(-1, 2)
    log = cohort_of(actions, np.column_stack([np.zeros(n_stays), outcomes]), obs=obs)
    policy = ns_agents.make("auto", min_z=30).fit(log)
    assert "planner" in policy.choice
    assert policy.policy.validation.clearest < 30
