import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from ns_agents.bench.runs.early_warning import auroc, early_warning
from ns_agents.bench.runs.summaries import concentration
from tests.toys import cohort_of


def logged(actions):
    return cohort_of(actions, [[0.0] * len(stay) for stay in actions])


@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), max_size=40))
def test_auroc_matches_scikit_learn_ties_included(pairs):
    scores, events = map(np.array, zip(*pairs, (3, True), (2, False), strict=True))
    area, low, high = auroc(scores, events, np.arange(len(scores)))
    assert area == pytest.approx(roc_auc_score(events, scores))
    assert low - 1e-9 <= area <= high + 1e-9


def test_the_auroc_interval_covers_the_truth_when_a_patients_steps_repeat():
    rng = np.random.default_rng(0)
    covered = 0
    for _ in range(300):
        events = rng.random(200) < 0.4
        ranks = (rng.normal(size=200) + events).argsort().argsort()
        _, low, high = auroc(ranks.repeat(5), events.repeat(5), np.arange(200).repeat(5))
        covered += low <= 0.76025 <= high  # the normal distribution function at 1 / sqrt(2)
    assert 0.91 < covered / 300 < 0.99


def test_requests_are_counted_as_on_paper():
    requests = np.array([np.nan, 0.2, 0.9, 0.1, np.nan, np.nan, 0.5])
    found = early_warning(requests, logged([[0, 0, 1, 1], [0], [1, 0]]))
    assert (found.steps, found.changes, found.leads) == (4, 2, [])
    assert (found.requests, found.caught) == pytest.approx((1.7, 1.4))


def test_a_nurse_who_calls_two_steps_early_is_perfect_at_that_lead_alone():
    change = np.random.default_rng(0).integers(4, 10, size=200)
    cohort = logged([(np.arange(12) >= step).astype(int) for step in change])
    found = early_warning(1.0 * (cohort.steps == change[cohort.stay_of_row] - 2), cohort)
    areas = [lead.nurse.area for lead in found.leads]
    assert areas[2] == 1
    assert max(areas[:2] + areas[3:]) <= 0.5
    assert (found.requests, found.caught) == (200, 0)
    json.dumps(found.model_dump(), allow_nan=False)


def test_the_baseline_catches_changes_that_come_by_the_clock():
    found = early_warning(np.full(120, 0.25), logged([[0, 0, 1, 1, 1, 1]] * 20))
    assert (found.requests, found.caught, found.caught_by_baseline) == (25, 5, 20)
    assert (found.leads[0].nurse.area, found.leads[0].baseline.area) == (0.5, 1)


def test_stays_of_one_step_give_the_nurse_no_say():
    assert early_warning(np.full(2, np.nan), logged([[0], [1]])) is None


def test_concentration_adds_up_the_heaviest_first():
    assert concentration(np.array([0.1, 0.6, 0.3])) == [(1, 0.6), (2, 0.9), (3, 1)]
