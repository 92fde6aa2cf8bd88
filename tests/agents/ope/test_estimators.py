"""The weighted estimators, on arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ns_agents.ope import weighted
from ns_agents.ope.weighted import Stays, bootstrap
from ns_agents.quiet import silenced

PLAIN = [weighted.importance_sampling, weighted.wis, weighted.wis_paper, weighted.per_decision_is]
PLAIN += [weighted.per_decision_wis]
ROBUST = [weighted.doubly_robust, weighted.weighted_doubly_robust]


def stays_of(rewards, ratios, **more):
    flat = {name: np.concatenate(value) * 1.0 if name in "qv" else value for name, value in more.items()}
    return Stays(
        np.array([len(stay) for stay in rewards]), np.concatenate(rewards) * 1.0, np.concatenate(ratios), **flat
    )


def value(statistic, stays):
    return bootstrap(statistic, stays).value


def test_stays_of_1_3_and_7_steps_match_figures_worked_on_paper():
    stays = stays_of([[10], [0, 0, 20], [1, 0, 0, 0, 0, 0, 40]], [[2], [1, 2, 2], [0.5, 1, 1, 1, 1, 1, 2]])
    # The weights are 2, 4 and 1. At the first step they are 2, 1 and 0.5; at the third, 2, 4 and 0.5.
    assert value(weighted.wis, stays) == pytest.approx((20 + 80 + 41) / 7)
    assert value(weighted.importance_sampling, stays) == pytest.approx((20 + 80 + 41) / 3)
    assert value(weighted.per_decision_is, stays) == pytest.approx((20 + 80 + 40.5) / 3)
    assert value(weighted.per_decision_wis, stays) == pytest.approx(20.5 / 3.5 + 80 / 6.5 + 40 / 7)
    assert stays.ess == pytest.approx(49 / 21)


@pytest.mark.parametrize("statistic", PLAIN)
def test_a_reward_on_the_last_step_counts(statistic):
    assert value(statistic, stays_of([[0, 0, 3], [0, 5]], [[1, 1, 1], [1, 1]])) == pytest.approx(4)


@pytest.mark.parametrize("n_steps", [18, 2000])
def test_tiny_weights_are_renormalised_in_the_interval_too(n_steps):
    found = bootstrap(weighted.wis, stays_of([[0] * (n_steps - 1) + [1]] * 5, [[0.1] * n_steps] * 5))
    assert (found.value, found.low, found.high, found.ess) == pytest.approx((1, 1, 1, 5))


@pytest.mark.parametrize("statistic", PLAIN)
def test_with_no_agreeing_stay_the_value_is_undefined_and_says_so(statistic):
    found = bootstrap(statistic, stays_of([[1, 1], [1]], [[2, 0], [0]]))
    assert np.isnan(found.value) and found.ess == 0 and "no logged stay agrees" in found.note


@pytest.mark.parametrize("statistic", ROBUST)
def test_doubly_robust_with_exact_q_discounts(statistic):
    exact = [[-0.5, -1]] * 2
    assert value(statistic, stays_of([[0, -1]] * 2, [[2, 3], [1, 0.5]], q=exact, v=exact, gamma=0.5)) == -0.5


def test_the_papers_cut_off_leaves_out_the_heaviest_patients():
    stays = stays_of([[100], [1], [3]], [[1.1e6], [1], [1]])
    assert value(weighted.wis_paper, stays) == 2 and value(weighted.wis, stays) > 99


def test_one_dominant_patient_does_not_give_a_narrow_interval():
    found = bootstrap(weighted.wis, stays_of([[100]] + [[-100], [100]] * 50, [[1e9]] + [[1]] * 100))
    assert found.value == pytest.approx(100) and found.low == -100


def test_copies_of_a_patients_stay_add_no_certainty():
    returns = np.random.default_rng(0).normal(size=100)
    once = bootstrap(weighted.wis, Stays(np.ones(100, int), returns, np.ones(100)))
    copied = Stays(np.ones(900, int), returns.repeat(9), np.ones(900), patients=np.arange(100).repeat(9))
    assert bootstrap(weighted.wis, copied).high == pytest.approx(once.high)


step = st.tuples(st.floats(-10, 10), st.floats(0.01, 5))


@given(st.lists(st.lists(step, min_size=1, max_size=6), min_size=1, max_size=6))
def test_per_decision_wis_equals_a_padded_table_and_wis_stays_in_range(log):
    stays = stays_of([[r for r, _ in stay] for stay in log], [[w for _, w in stay] for stay in log])
    rewards, ratios = np.transpose([stay + [(0, 1)] * (6 - len(stay)) for stay in log], (2, 0, 1))
    weights = ratios.cumprod(axis=1)
    expected = ((weights * rewards).sum(axis=0) / weights.sum(axis=0)).sum()
    assert value(weighted.per_decision_wis, stays) == pytest.approx(expected, abs=1e-9)
    found = bootstrap(weighted.wis, stays)
    assert stays.returns.min() - 1e-9 <= found.value <= stays.returns.max() + 1e-9
    assert -10 * 6 <= found.low <= found.value <= found.high <= 10 * 6


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (weighted.importance_sampling, "TrajectoryWiseImportanceSampling"),
        (weighted.wis, "SelfNormalizedTIS"),
        (weighted.per_decision_is, "PerDecisionImportanceSampling"),
        (weighted.per_decision_wis, "SelfNormalizedPDIS"),
        (weighted.doubly_robust, "DoublyRobust"),
        (weighted.weighted_doubly_robust, "SelfNormalizedDR"),
    ],
)
def test_point_estimates_agree_with_scope_rl_at_a_fixed_horizon(ours, theirs):
    with silenced():
        from scope_rl.ope import discrete

    rng, rows = np.random.default_rng(0), np.arange(1000)
    probs, action, reward = rng.dirichlet([9] * 3, 1000), rng.integers(3, size=1000), rng.normal(1, 1, 1000)
    q = rng.normal(2, 1, (1000, 3))
    expected = getattr(discrete, theirs)().estimate_policy_value(
        step_per_trajectory=5,
        action=action,
        reward=reward,
        pscore=np.full(1000, 1 / 3),
        evaluation_policy_action_dist=probs,
        state_action_value_prediction=q,
        gamma=0.9,
    )
    stays = Stays(np.full(200, 5), reward, 3 * probs[rows, action], q[rows, action], (q * probs).sum(axis=1), gamma=0.9)
    assert value(ours, stays) == pytest.approx(expected, rel=1e-6)
