import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ns_agents import analyse_trial
from ns_envs import InputError, read_table

SURVIVAL = {"outcome": "time", "event": "died"}
SMART = SURVIVAL | {"stages": ["first", "second"], "rerandomised": {"response": 1}, "horizon": 2}


def kaplan_meier_mean(arm, horizon):
    """The area under SciPy's curve, and Greenwood's standard error of it."""
    curve = stats.ecdf(stats.CensoredData.right_censored(arm["time"], arm["died"] == 0)).sf
    times = np.unique([0, *curve.quantiles[curve.quantiles < horizon], horizon])
    areas = np.diff(times) * curve.evaluate(times[:-1])
    later_areas = areas[::-1].cumsum()[::-1]
    deaths = np.array([(arm["died"][arm["time"] == time]).sum() for time in times[:-1]])
    at_risk = np.array([(arm["time"] >= time).sum() for time in times[:-1]])
    return areas.sum(), np.sqrt(np.sum(later_areas**2 * deaths / (at_risk * (at_risk - deaths))))


def test_one_stage_gives_kaplan_meier_and_greenwood_in_each_arm():
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=3000)
    death = rng.exponential(10, 3000).round()
    end = rng.exponential(40 - 33 * arm).round()
    table = pd.DataFrame({"arm": arm, "time": np.minimum(death, end), "died": death <= end})
    regimes = analyse_trial(read_table(table, stages="arm", horizon=12, **SURVIVAL)).regimes
    means, errors = np.transpose([kaplan_meier_mean(rows, 12) for _, rows in table.groupby("arm")])
    assert regimes["value"].tolist() == pytest.approx(means)
    assert (regimes["high"] - regimes["low"]).tolist() == pytest.approx(2 * 1.96 * errors, rel=0.02)


def test_censoring_may_depend_on_a_feature():
    """A third of the frail and two thirds of the others live to 9, and the rest die at 1."""
    rows = [(1, 1, 1, 400), (1, 4, 0, 150), (1, 9, 1, 50), (0, 1, 1, 200), (0, 9, 1, 400)]
    table = pd.DataFrame(rows, columns=["frail", "time", "died", "n"]).assign(arm="A")
    cohort = read_table(table, stages="arm", features="frail", weight="n", horizon=9, **SURVIVAL)
    assert analyse_trial(cohort).regimes["value"].item() == pytest.approx(5, abs=0.03)


def smart(rng, assessed_at, censoring, unassessed):
    """Half would respond, and live longer. Returns the trial, and the restricted mean under each second treatment."""
    n = len(assessed_at)
    second, response = rng.integers(2, size=(2, n))
    early_death = rng.exponential(3, n)
    later = np.where(response, rng.exponential(1 + 2 * second), rng.exponential(0.4, n))
    death = np.where(early_death < assessed_at, early_death, assessed_at + later)
    end = censoring(response * second)
    time = np.minimum(death, end)
    response = np.where(time < assessed_at, unassessed, response)
    table = pd.DataFrame({"first": "A", "response": response, "second": second, "time": time, "died": death <= end})
    return table, [death.clip(max=2)[second == treatment].mean() for treatment in (0, 1)]


@pytest.mark.parametrize("unassessed", [0, np.nan])
def test_censoring_before_the_second_stage(unassessed):
    rng = np.random.default_rng(0)
    table, truth = smart(rng, rng.exponential(0.6, 30_000), lambda arm: rng.uniform(0, 3, len(arm)), unassessed)
    assert analyse_trial(read_table(table, **SMART)).regimes["value"].tolist() == pytest.approx(truth, abs=0.02)


@pytest.mark.parametrize("unassessed", [0, np.nan])
def test_censoring_that_differs_by_second_treatment(unassessed):
    rng = np.random.default_rng(0)

    def censoring(arm):
        return np.minimum(rng.exponential(3, len(arm)), 0.5 + rng.exponential(np.where(arm, 1, 100)))

    table, truth = smart(rng, np.full(30_000, 0.5), censoring, unassessed)
    assert analyse_trial(read_table(table, **SMART)).regimes["value"].tolist() == pytest.approx(truth, abs=0.02)


def test_a_horizon_past_follow_up_is_refused_for_the_trial_and_explained_for_an_arm():
    rows = [("A", 2, 1, 50), ("A", 8, 0, 50), ("B", 2, 1, 50), ("B", 4, 0, 50)]
    table = pd.DataFrame(rows, columns=["arm", "time", "died", "n"])
    design = SURVIVAL | {"stages": "arm", "weight": "n"}
    with pytest.raises(InputError, match="past the end of follow-up"):
        analyse_trial(read_table(table, horizon=9, **design))
    analysis = analyse_trial(read_table(table, horizon=8, **design))
    assert analysis.regimes["unsupported"].tolist() == pytest.approx([0, 0.5])
    assert analysis.regimes.loc[1, "low"] < 3 < 5 < analysis.regimes.loc[1, "high"]
    assert "follow-up ends before the horizon" in analysis.assumptions[-1]


def test_a_time_to_recovery_is_shown_as_a_time():
    table = pd.DataFrame({"arm": [*"AB"] * 40, "time": [2, 7, 3, 30] * 20, "died": 1})
    analysis = analyse_trial(read_table(table, stages="arm", horizon=9, lower_is_better=True, **SURVIVAL))
    assert analysis.regimes["value"].tolist() == pytest.approx([2.5, 8])
    assert analysis.best_set()["stage 1"].tolist() == ["A"]
