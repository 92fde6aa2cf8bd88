"""Covariates, re-randomisation, counts and missing outcomes, on tables whose answers are worked on paper."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import ns_agents
import ns_envs
from ns_agents import analyse_trial
from ns_agents.bench.cli import main
from ns_envs import InputError, read_table
from ns_envs.readers.table.new_rows import read_new_rows

ONE_STAGE = {"stages": ["arm"], "outcome": "y"}
TWO_STAGES = {"stages": ["first", "second"], "outcome": "y"}
FIGURES = ["value", "low", "high", "patients", "smallest_group"]


def expanded(columns, rows):
    """A row for each patient, from rows that end with a count."""
    counted = pd.DataFrame(rows, columns=[*columns, "n"])
    return counted.loc[counted.index.repeat(counted.pop("n"))].reset_index(drop=True)


def regimes_of(table, **settings):
    return analyse_trial(read_table(table, **settings)).regimes


def sicker_get_the_drug(sick=1, well=0):
    """The drug adds 2. A third are sick, which costs 9: the values are 17 and 19."""
    rows = [("no", well, 20, 48), ("drug", well, 22, 12), ("no", sick, 11, 6), ("drug", sick, 13, 24)]
    return expanded(["arm", "sick", "y"], rows)


@pytest.mark.parametrize("levels", [(1, 0), ("sick", "well")])
def test_a_baseline_confounder_is_adjusted_for(levels):
    table = sicker_get_the_drug(*levels)
    assert regimes_of(table, **ONE_STAGE)["value"].tolist() == pytest.approx([16, 19])
    analysis = analyse_trial(read_table(table, features=["sick"], **ONE_STAGE))
    assert analysis.regimes["value"].tolist() == pytest.approx([19, 17])
    assert "Adjusted for sick" in analysis.assumptions[0]


def test_a_table_of_steps_is_adjusted_only_for_declared_features():
    table = sicker_get_the_drug().rename(columns={"arm": "action", "y": "reward"}).assign(id=range(90), step=0)
    assert regimes_of(table)["value"].tolist() == pytest.approx([16, 19])
    assert regimes_of(table, features=["sick"])["value"].tolist() == pytest.approx([19, 17])


def test_an_interim_confounder_keeps_the_effect_that_runs_through_it():
    """A makes a quarter relapse and B three quarters. A relapse costs 8, and mostly leads to D, which adds 1."""
    rows = []
    for first, relapsed, n in [("A", 0, 60), ("A", 1, 20), ("B", 0, 20), ("B", 1, 60)]:
        on_d = n * (4 if relapsed else 1) // 5
        rows += [(first, relapsed, "C", 10 - 8 * relapsed, n - on_d), (first, relapsed, "D", 11 - 8 * relapsed, on_d)]
    table = expanded(["first", "relapsed", "second", "y"], rows)
    assert regimes_of(table, interim="relapsed", **TWO_STAGES)["value"].tolist() == pytest.approx([8, 9, 4, 5])


@pytest.mark.parametrize("wrong_model", ["outcome", "treatment"])
def test_one_right_model_of_a_continuous_confounder_is_enough(wrong_model):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 40_000)
    log_odds = x if wrong_model == "outcome" else 2 * np.sin(2 * x)
    arm = (rng.random(len(x)) < expit(log_odds)).astype(int)
    effect_of_x = 3 * np.sign(x) + x**3 if wrong_model == "outcome" else 3 * x
    table = pd.DataFrame({"x": x, "arm": arm, "y": arm + effect_of_x + rng.normal(size=len(x))})
    assert np.diff(regimes_of(table, **ONE_STAGE)["value"]) > 2
    assert np.diff(regimes_of(table, features="x", **ONE_STAGE)["value"]) == pytest.approx(1, abs=0.08)


def test_a_regime_that_a_stratum_never_received_is_flagged_and_its_interval_widened():
    rows = [("no", 0, 9, 30), ("no", 0, 11, 30), ("drug", 0, 9, 30), ("drug", 0, 11, 30), ("no", 1, 2, 80)]
    drug, none = regimes_of(expanded(["arm", "sick", "y"], rows), features="sick", **ONE_STAGE).itertuples()
    assert (drug.unsupported, none.unsupported) == pytest.approx((0.4, 0))
    assert drug.low < none.value == pytest.approx(6.8)


def test_a_treatment_that_a_history_never_had_is_reported():
    table = expanded(["first", "second", "y"], [("A", "C", 1, 5), ("A", "D", 2, 5), ("B", "C", 3, 5)])
    analysis = analyse_trial(read_table(table, **TWO_STAGES))
    assert len(analysis.regimes) == 3
    assert "In 1 of the 2 groups that reached stage 2" in analysis.assumptions[-1]


def responders_stay(filler):
    rows = [("A", "yes", filler, 12, 10), ("A", "no", "C", 4, 20), ("A", "no", "D", 8, 10)]
    rows += [("B", "yes", filler, 10, 20), ("B", "no", "C", 2, 10), ("B", "no", "D", 0, 10)]
    return expanded(["first", "response", "second", "y"], rows)


@pytest.mark.parametrize("filler", ["C", "continue", None])
def test_only_those_randomised_again_have_a_second_treatment(filler):
    regimes = regimes_of(responders_stay(filler), rerandomised={"response": "No"}, **TWO_STAGES)
    assert regimes["stage 2"].tolist() == ["C", "D", "C", "D"]
    assert regimes["value"].tolist() == pytest.approx([6, 9, 6, 5])


def test_a_responder_gets_no_advice_for_the_second_stage():
    schema = read_table(responders_stay("C"), rerandomised={"response": "no"}, **TWO_STAGES).schema
    today = pd.DataFrame({"first": ["A", "A"], "response": ["yes", "no"]})
    assert read_new_rows(today, schema).keys["step"].tolist() == ["first", "first", "second"]


def test_each_of_three_stages_has_its_own_rule():
    rows = [("A", 1, "X", 1, "X", 9, 20), ("A", 0, "B", 1, "X", 6, 10)]
    rows += [("A", 0, "B", 0, "C", 3, 5), ("A", 0, "B", 0, "D", -1, 5)]
    table = expanded(["a1", "r1", "a2", "r2", "a3", "y"], rows)
    design = {"stages": ["a1", "a2", "a3"], "outcome": "y", "rerandomised": {"r1": 0, "r2": 0}}
    assert regimes_of(table, interim={"a3": "r2"}, **design)["value"].tolist() == pytest.approx([6.75, 5.75])
    with pytest.raises(InputError, match="Which stage"):
        read_table(table, **design)


def test_missing_outcomes_are_weighted_by_the_chance_of_being_observed():
    table = sicker_get_the_drug()
    table.loc[table.query("arm == 'drug' and sick == 1").index[:18], "y"] = np.nan
    analysis = analyse_trial(read_table(table, features="sick", **ONE_STAGE))
    assert analysis.regimes["value"].tolist() == pytest.approx([19, 17])
    assert "18 patients have no outcome" in analysis.assumptions[1]


def test_one_who_drops_out_before_the_second_stage_is_no_responder():
    """With 40 more non-responders, A has 1 responder in 8. Those lost before any assessment change nothing."""
    lost = [("A", "no", None, np.nan, 40), ("B", None, None, np.nan, 15)]
    table = pd.concat([responders_stay(None), expanded(["first", "response", "second", "y"], lost)], ignore_index=True)
    regimes = regimes_of(table, rerandomised={"response": "no"}, **TWO_STAGES)
    assert regimes["value"].tolist() == pytest.approx([5, 8.5, 6, 5])


def test_a_regime_with_no_outcomes_has_no_value_and_is_not_ruled_out():
    table = expanded(["arm", "y"], [("A", 1, 20), ("A", 2, 20), ("B", np.nan, 20), ("C", 9, 20)])
    analysis = analyse_trial(read_table(table, higher_is_better=True, **ONE_STAGE))
    assert analysis.regimes["value"].isna().tolist() == [False, True, False]
    assert analysis.best_set()["stage 1"].tolist() == ["C", "B"]


@given(st.integers(0, 10**6), st.sampled_from(["number", "yes/no", "time"]))
def test_a_counted_row_is_that_many_patients(seed, kind):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.integers(2, size=(30, 4)), columns=["first", "r", "second", "died"])
    table["site"] = rng.choice(["north", "south", "east"], 30)
    table["y"] = rng.integers(2, size=30) if kind == "yes/no" else rng.integers(1, 9, size=30)
    table["y"] = table["y"].mask(rng.random(30) < 0.1)
    table["n"] = rng.integers(0, 7, size=30)
    design = TWO_STAGES | {"rerandomised": {"r": 0}, "features": ["site"]}
    if kind == "time":
        design |= {"event": "died", "horizon": 5}
    counted = regimes_of(table, weight="n", **design)
    listed = regimes_of(table.loc[table.index.repeat(table["n"])], **design)
    np.testing.assert_allclose(counted[FIGURES], listed[FIGURES], atol=1e-3)


def test_billions_of_counted_patients_are_no_more_work():
    rows = [("A", 1, 3e9), ("A", 0, 1e9), ("B", 1, 1e9), ("B", 0, 9e9), ("C", 1, 0)]
    regimes = regimes_of(pd.DataFrame(rows, columns=["arm", "y", "n"]), weight="n", **ONE_STAGE)
    assert regimes["value"].tolist() == pytest.approx([0.75, 0.1])
    assert regimes["patients"].tolist() == [4 * 10**9, 10**10]
    assert regimes.loc[0, "high"] - 0.75 == pytest.approx(1.96 * np.sqrt(0.75 * 0.25 / 4e9), rel=1e-3)


INCOMPLETE = [
    ({"n": 2}, {"weight": "n"}, r"several patients \(weight\)"),
    ({"y": [np.nan, *range(89)]}, {}, "outcome is missing"),
    ({"died": [0, 1] * 45}, {"event": "died", "horizon": 21}, "censored times"),
]


@pytest.mark.parametrize(("change", "settings", "named"), INCOMPLETE)
def test_all_else_refuses_counts_missing_outcomes_and_censored_times(change, settings, named, tmp_path, capsys):
    design = ONE_STAGE | {"features": ["sick"], "higher_is_better": True}
    table = sicker_get_the_drug().assign(**change)
    cohort = read_table(table, **design, **settings)
    policy = ns_agents.make("random").fit(read_table(sicker_get_the_drug().iloc[::-1], **design))
    uses = [
        lambda: ns_agents.make("clone").fit(cohort),
        lambda: ns_agents.make("planner").fit(cohort.select(np.arange(60)).replace(source="a copy")),
        lambda: ns_agents.evaluate(policy, cohort),
        lambda: ns_agents.to_d3rlpy(cohort),
        lambda: ns_envs.read_task(table, **design, **settings),
        lambda: ns_envs.replay_env(cohort),
        lambda: ns_envs.simulator_env(cohort),
        lambda: ns_envs.to_minari(cohort, tmp_path / "trial-v0"),
        lambda: cohort.to_parquet(tmp_path / "trial.parquet"),
        cohort.to_frame,
        cohort.returns,
        cohort.split,
    ]
    for use in uses:
        with pytest.raises(InputError, match=named):
            use()
    table.to_csv(tmp_path / "trial.csv", index=False)
    flags = [f"--{name}={value}" for name, value in settings.items()]
    flags += ["--stages=arm", "--outcome=y", "--higher-is-better", f"--out={tmp_path / 'run'}"]
    assert main(["run", f"--data={tmp_path / 'trial.csv'}", *flags]) != 0
    assert "ns-bench regimes" in capsys.readouterr().err


def test_a_stored_trial_gives_the_same_analysis(tmp_path):
    design = TWO_STAGES | {"rerandomised": {"response": "no"}, "lower_is_better": True}
    cohort = read_table(responders_stay("C"), **design)
    cohort.to_parquet(tmp_path / "trial.parquet")
    pd.testing.assert_frame_equal(regimes_of(tmp_path / "trial.parquet"), analyse_trial(cohort).regimes)


def test_a_small_trial_is_adjusted_for_categories_too_rare_to_name():
    table = pd.DataFrame({"stage": ["late"] * 8 + ["early"] * 8, "drug": [1] * 6 + [0] * 8 + [1] * 2})
    table["y"] = [0, 2] * 4 + [4, 6] * 4
    trial = read_table(table, stages=["drug"], outcome="y", features=["stage"])
    assert analyse_trial(trial).regimes["value"].tolist() == pytest.approx([3, 3], abs=0.01)


def test_a_baseline_feature_may_say_who_is_randomised_again():
    table = pd.DataFrame({"risk": [0, 1] * 24, "a1": [0, 0, 1, 1] * 12, "a2": [0] * 24 + [1] * 24, "y": range(48)})
    trial = read_table(table, stages=["a1", "a2"], outcome="y", features=["risk"], rerandomised={"risk": 1})
    analysis = analyse_trial(trial)
    assert len(analysis.regimes) == 4
    assert "did not rule one out" not in " ".join(analysis.assumptions)
