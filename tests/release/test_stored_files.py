"""What users stored with 0.1.0 opens with the same numbers. `write_stored.py` wrote the files, with that release."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ns_agents
import ns_envs
from ns_agents.bench import report
from ns_agents.bench.cli import main
from ns_agents.bench.results import read_run
from ns_envs.policy import logged_probs

STORED = Path(__file__).parent / "stored/0.1.0"
EXPECTED = dict(np.load(STORED / "expected.npz"))
COHORT_ARRAYS = "obs actions rewards offsets allowed propensity remaining patients stays terminated final_obs"
ROUNDING = 1e-5  # networks compute in float32, and processors round it differently


def stems(pattern):
    return sorted(path.stem for path in STORED.glob(pattern))


def assert_same_cohort(cohort, name):
    for part in COHORT_ARRAYS.split():
        np.testing.assert_array_equal(getattr(cohort, part), EXPECTED.get(f"{name}.{part}"), err_msg=part)
    assert list(cohort.schema.features) == EXPECTED[f"{name}.feature_names"].tolist()
    assert list(cohort.schema.actions) == EXPECTED[f"{name}.action_names"].tolist()
    assert cohort.simulated


def assert_run_matches_its_table(folder):
    """`results.csv` holds what the release made of `run.json`."""
    run = read_run(folder)
    table = pd.read_csv(folder / "results.csv").set_index(["algo", "estimator"])
    assert {fit.algo for fit in run.fits} == set(table.index.get_level_values("algo")) - {"clinicians"}
    assert run.data.clinicians.value == pytest.approx(table.loc["clinicians", "headline"].value)
    for fit in run.fits:
        rows = table.loc[fit.algo]
        assert fit.evaluation.verdict == rows.verdict["headline"]
        assert fit.evaluation.basis == rows.basis["headline"]
        assert (fit.truth.value if fit.truth else np.nan) == pytest.approx(rows.true_value["headline"], nan_ok=True)
        estimates = {"headline": fit.evaluation.headline, **fit.evaluation.estimates}
        for column in ("value", "low", "high", "gain", "gain_low", "gain_high"):
            found = [getattr(estimates[name], column) for name in rows.index]
            np.testing.assert_allclose(found, rows[column], rtol=1e-9, atol=1e-12, err_msg=f"{fit.algo} {column}")
        assert ns_agents.load(folder / fit.policy_file).algo == fit.algo


def assert_report_rebuilds(folder, scratch):
    copy = shutil.copytree(folder, scratch / "run", copy_function=shutil.copyfile)
    assert main(["report", str(copy), "--out", str(scratch / "report.html")]) == 0
    page = (scratch / "report.html").read_text()
    run = read_run(copy)
    markdown = report.to_markdown(run)
    for fit in run.fits:
        assert fit.algo in page
        assert fit.evaluation.verdict in page
        assert fit.evaluation.verdict in markdown
    assert (copy / "run.json").read_bytes() == (folder / "run.json").read_bytes()


def assert_recommends(policy, table, expected, scratch):
    assert main(["recommend", str(policy), str(table), "--out", str(scratch / "advice.csv")]) == 0
    expected = pd.read_csv(expected)
    pd.testing.assert_frame_equal(pd.read_csv(scratch / "advice.csv")[expected.columns], expected, atol=ROUNDING)


@pytest.mark.parametrize("name", stems("policies/*.npz"))
def test_a_policy_gives_the_same_probabilities(name):
    table, _, algo = name.partition("-")
    policy = ns_agents.load(STORED / f"policies/{name}.npz")
    cohort = ns_envs.read_table(STORED / f"cohorts/{table}.parquet")
    assert policy.algo == algo
    np.testing.assert_allclose(logged_probs(policy, cohort), EXPECTED[name], atol=ROUNDING)


def test_a_policy_can_be_stored_again(tmp_path):
    ns_agents.load(STORED / "policies/ward-planner.npz").save(tmp_path / "again.npz")
    assert_recommends(tmp_path / "again.npz", STORED / "ward.csv", STORED / "recommended/ward-planner.csv", tmp_path)


def test_a_policy_stored_again_drops_its_hashes_of_ids_and_still_refuses_its_training_stays(tmp_path):
    old = STORED / "policies/trial-planner.npz"
    ns_agents.load(old).save(tmp_path / "again.npz")
    content = (tmp_path / "again.npz").read_bytes()
    assert not [hashed for hashed in np.load(old)["trained_on"] if hashed.tobytes() in content]
    again = ns_agents.load(tmp_path / "again.npz")
    cohort = ns_envs.read_table(STORED / "cohorts/trial.parquet").select([0] * 100)
    again.refuse_training_patients(cohort.replace(patients=[f"other {number}" for number in range(100)]))
    with pytest.raises(ns_envs.InputError, match="allow_overlap"):
        ns_agents.evaluate(again, cohort.replace(patients=[f"row {number}" for number in range(100)]))


@pytest.mark.parametrize("prefix", ["", "0a1b2c3d "])
def test_a_policy_still_knows_its_training_patients(prefix):
    cohort = ns_envs.read_table(STORED / "cohorts/trial.parquet")
    rows_of_the_trial = [f"{prefix}row {number}" for number in range(1, len(cohort) + 1)]
    with pytest.raises(ns_envs.InputError, match="allow_overlap"):
        policy = ns_agents.load(STORED / "policies/trial-planner.npz")
        ns_agents.evaluate(policy, cohort.replace(patients=rows_of_the_trial))


@pytest.mark.parametrize("name", stems("cohorts/*.parquet"))
def test_a_parquet_cohort_has_the_same_arrays(name):
    assert_same_cohort(ns_envs.read_table(STORED / f"cohorts/{name}.parquet"), name)


def test_a_minari_cohort_has_the_same_arrays():
    pytest.importorskip("minari")
    assert_same_cohort(ns_envs.from_minari(STORED / "cohorts/complete-v0"), "complete")


@pytest.mark.parametrize("name", stems("runs/*"))
def test_a_run_has_the_same_values_and_verdicts(name):
    assert_run_matches_its_table(STORED / "runs" / name)


def test_a_run_with_a_nurse_and_fitted_propensities_rebuilds_its_report(tmp_path):
    assert_report_rebuilds(STORED / "runs/ward", tmp_path)
    run = read_run(STORED / "runs/ward")
    for plot in (report.plot_calibration, report.plot_early_warning, report.plot_timeline):
        assert plot(run).axes


@pytest.mark.parametrize("name", stems("recommended/*.csv"))
def test_recommendations_are_the_same(name, tmp_path):
    table = STORED / f"{name.partition('-')[0]}.csv"
    assert_recommends(STORED / f"policies/{name}.npz", table, STORED / f"recommended/{name}.csv", tmp_path)


def test_oxygen_parameters_give_the_same_patients():
    cohort = ns_envs.load_task("oxygen", n_patients=10, parameters=STORED / "oxygen_parameters.json").train
    np.testing.assert_allclose(cohort.final_obs, EXPECTED["oxygen.final_obs"], rtol=ROUNDING)
    np.testing.assert_array_equal(cohort.actions, EXPECTED["oxygen.actions"])
    np.testing.assert_array_equal(cohort.returns(), EXPECTED["oxygen.returns"])


@pytest.fixture
def second_set(test_data):
    """Other files of the same release, at the agents' default sizes."""
    return test_data / "released-4ea6f9a"


@pytest.mark.parametrize("task", ["smart", "oxygen"])
def test_the_second_sets_cohorts_and_policies_give_the_same_numbers(second_set, task):
    expected = dict(np.load(second_set / "expected.npz"))
    cohort = ns_envs.read_table(second_set / f"{task}.parquet")
    np.testing.assert_allclose(cohort.returns(), expected[f"{task}.returns"])
    policies = [name for name in expected if name.startswith(f"{task}-")]
    assert policies
    for name in policies:
        probs = logged_probs(ns_agents.load(second_set / f"{name}.npz"), cohort)
        np.testing.assert_allclose(probs, expected[name], atol=ROUNDING, err_msg=name)


def test_the_second_sets_run_opens_reports_and_recommends(second_set, tmp_path):
    assert_run_matches_its_table(second_set / "run")
    assert_report_rebuilds(second_set / "run", tmp_path)
    [planner] = second_set.glob("run/policies/planner-*.npz")
    assert_recommends(planner, second_set / "ward.csv", second_set / "recommended.csv", tmp_path)
