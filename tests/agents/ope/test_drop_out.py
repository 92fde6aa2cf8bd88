"""A stay that is cut off while others go on is censored, not worth zero."""

import numpy as np
import pandas as pd
import pytest

import ns_agents
import ns_envs
from tests.toys import Always, cohort_of

NEVER, ALWAYS = Always((1, 0)), Always((0, 1))


def two_visits():
    """Whatever the treatment, 1 in 5 relapse at each visit: 0.36 in all. Of the treated who do not, 3 in 4 leave."""
    kinds = [  # treatment, rewards, followed to the end, patients
        (0, [1], True, 100),
        (0, [0, 1], True, 80),
        (0, [0, 0], True, 320),
        (1, [1], True, 100),
        (1, [0], False, 300),
        (1, [0, 1], True, 20),
        (1, [0, 0], True, 80),
    ]
    stays = [kind[:3] for kind in kinds for _ in range(kind[3])]
    actions = [[treatment] * len(rewards) for treatment, rewards, _ in stays]
    return cohort_of(actions, [stay[1] for stay in stays], terminated=[stay[2] for stay in stays])


def test_every_estimator_and_the_clinicians_value_are_corrected():
    result = ns_agents.evaluate(ALWAYS, two_visits())
    assert result.value == pytest.approx(0.36, abs=0.01) and result.verdict == "inconclusive"
    assert result.clinicians.value == pytest.approx(0.36, abs=0.01)
    for name in ("wis", "pdwis", "wdr", "ltmle", "marginal", "model"):
        assert (result.estimates[name].value, result.estimates[name].gain) == pytest.approx((0.36, 0), abs=0.02)


def test_the_ill_who_leave_are_stood_for_by_the_ill_who_stay():
    rng = np.random.default_rng(0)
    severity = rng.normal(size=4000)
    treated = rng.integers(2, size=4000)
    leaves = rng.logistic(size=4000) < severity + 2 * treated - 2
    actions = [[a] if gone else [a, a] for a, gone in zip(treated, leaves, strict=True)]
    rewards = [[0] if gone else [0, rng.normal(-s)] for s, gone in zip(severity, leaves, strict=True)]
    log = cohort_of(actions, rewards, obs=severity.repeat(2 - leaves)[:, None], terminated=~leaves)
    result = ns_agents.evaluate(ALWAYS, log)
    assert log.returns()[treated == 1].mean() > 0.15  # the drug does nothing, and the truth is 0
    assert result.low < 0 < result.high < 0.25 and result.verdict == "inconclusive"


def test_a_time_limit_is_not_drop_out_even_if_one_stay_runs_past_it():
    rng = np.random.default_rng(0)
    actions = [*rng.integers(2, size=(1000, 2)).tolist(), [1] * 9]
    result = ns_agents.evaluate(ALWAYS, cohort_of(actions, actions, terminated=False))
    assert result.value == pytest.approx(2, abs=0.1) and result.verdict == "better"


def test_the_risks_published_with_gformula_lie_inside_the_intervals(test_data):
    table = pd.read_csv(test_data / "cohort-studies/basicdata_nocomp.csv")
    columns = {"patient": "id", "step": "t0", "action": "A", "features": ["L1", "L2", "L3"]}
    evaluator = ns_agents.Evaluator(ns_envs.read_table(table, reward="Y", lower_is_better=True, **columns))
    for policy, risk, verdict in ((ALWAYS, 0.234, "better"), (NEVER, 0.731, "worse")):
        result = evaluator(policy)
        assert result.low < -risk < result.high and result.verdict == verdict
