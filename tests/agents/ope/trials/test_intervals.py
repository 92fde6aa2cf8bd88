import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.trial_coverage import OUTCOMES, World, coverage, true_values
from ns_agents import analyse_trial, embedded_regimes
from ns_envs import InputError, read_table


def analysed(outcomes_by_arm, **settings):
    rows = [(arm, y) for arm, outcomes in enumerate(outcomes_by_arm) for y in outcomes]
    return analyse_trial(read_table(pd.DataFrame(rows, columns=["arm", "y"]), stages="arm", outcome="y", **settings))


@pytest.mark.parametrize(("no", "yes"), [(0, 1), (1, 2)])
def test_a_small_group_that_is_all_cured_has_agresti_and_coulls_interval(no, yes):
    regimes = analysed([[yes] * 10, [no] * 10]).regimes
    np.testing.assert_allclose(regimes[["low", "high"]] - no, [[0.679, 1], [0, 0.321]], atol=1e-3)


def test_a_trial_with_no_event_at_all_has_intervals():
    analysis = analysed([[0] * 30, [0] * 30], lower_is_better=True)
    assert analysis.regimes["high"].tolist() == pytest.approx([0.135, 0.135], abs=1e-3)
    assert len(analysis.best_set()) == 2


@pytest.mark.parametrize("n", [10, 25])
def test_the_exact_coverage_of_a_proportion(n):
    regimes = analysed([[1] * cures + [0] * (n - cures) for cures in range(n + 1)]).regimes
    for chance in np.linspace(0.01, 0.99, 50):
        covers = (regimes["low"] <= chance) & (chance <= regimes["high"])
        assert stats.binom.pmf(range(n + 1), n, chance) @ covers > 0.92


def test_a_cost_has_no_negative_limit():
    assert analysed([[0, 0, 0, 1, 40], [0, 2, 3, 0, 0]]).regimes["low"].tolist() == [0, 0]


def test_a_difference_of_two_large_arms_is_welchs():
    first, second = np.random.default_rng(0).normal(size=(2, 400))
    pair = analysed([first, 2 * second]).differences().iloc[0]
    welch = stats.ttest_ind(first, 2 * second, equal_var=False).confidence_interval()
    assert [pair["low"], pair["high"]] == pytest.approx(list(welch), abs=0.003)


def test_shared_responders_cancel_in_a_difference():
    """Half respond, with wild outcomes. The difference is half of that between the others' two groups."""
    rng = np.random.default_rng(0)
    second = np.repeat([np.nan, 0, 1], [400, 200, 200])
    y = rng.normal(size=800) * np.where(np.isnan(second), 2, 1)
    table = pd.DataFrame({"first": 0, "second": second, "y": y})
    pair = analyse_trial(read_table(table, stages=["first", "second"], outcome="y")).differences().iloc[0]
    welch = stats.ttest_ind(y[second == 0], y[second == 1], equal_var=False).confidence_interval()
    assert [pair["low"], pair["high"]] == pytest.approx(np.array(welch) / 2, abs=0.005)


def test_the_best_set_uses_dunnetts_critical_value():
    """Against 4 rivals it is 2.16. One comparison would use 1.64, and Bonferroni 2.24."""
    noise = np.tile([-1.0, 1.0], 1000)
    error = np.sqrt(2 / len(noise))
    arms = [noise - lag * error for lag in (0, 1.9, 2.12, 2.2, 5)]
    assert analysed(arms, higher_is_better=True).best_set().index.tolist() == [0, 1, 2]
    assert analysed(arms, lower_is_better=True).best_set().index.tolist() == [4]


def test_there_is_no_best_set_without_a_direction():
    with pytest.raises(InputError, match="higher_is_better"):
        analysed([[1, 2, 3], [4, 5, 6]]).best_set()


def test_embedded_regimes_gives_returns_and_the_analysis_the_outcomes_own_sign():
    table = pd.DataFrame({"arm": [0, 0, 1, 1], "pain": [1, 3, 5, 9]})
    cohort = read_table(table, stages="arm", outcome="pain", lower_is_better=True)
    assert analyse_trial(cohort).regimes["value"].tolist() == pytest.approx([2, 7])
    assert embedded_regimes(cohort)["value"].tolist() == pytest.approx([-2, -7])


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_simulated_trials_are_covered(outcome):
    """The benchmark in small. The bar is 95% less two standard errors of a share of 40 trials."""
    found = []
    for covariates, n in [(False, 20), (True, 20), (False, 200), (True, 200)]:
        world = World(outcome, covariates)
        found.append(coverage(world, true_values(world, 100_000), n, range(10)))
    assert pd.DataFrame(found)[["values", "differences", "best set"]].mean().min() > 0.88
