import argparse
import io
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import ns_agents
import ns_envs
from ns_agents.bench.cli import data_options, main
from ns_agents.bench.runs.jobs import Problem
from ns_agents.team import logged_requests
from ns_envs.policy import logged_probs
from ns_envs.readers.table.layout import Layout

SETTINGS = {"patient": "mrn", "step": "hour", "action": "dose", "dose_bins": 2, "outcome": "score"}
SETTINGS["higher_is_better"] = True
FLAGS = ["--patient", "mrn", "--step", "hour", "--action", "dose", "--dose-bins", "2", "--outcome", "score"]
FLAGS += ["--higher-is-better"]


@pytest.fixture
def ward(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "mrn": [f"{patient:03}" for patient in np.arange(60).repeat(3)],
            "hour": np.tile([8, 9, 10], 60),
            "dose": rng.normal(size=180).clip(0).round(2),
            "score": rng.integers(9, size=60).repeat(3),
            "pulse": np.where(np.arange(180) % 10, rng.normal(80, 9, 180).round(), np.nan),
            "[red]unit": rng.choice(["a", "b"], 180),
        }
    )
    table.to_csv(tmp_path / "ward.csv", index=False)
    return table, str(tmp_path / "ward.csv")


def load(*argv):
    parser = argparse.ArgumentParser()
    data_options.add_data_arguments(parser)
    assert "--date-format" in parser.format_help()
    return data_options.load(parser.parse_args(argv), n_patients=50)


def test_the_default_data_is_simulated_sepsis():
    task = load("--task-set", "stickiness=0.7")
    assert (task.name, len(task.train), task.train.simulated) == ("sepsis", 40, True)
    assert "stickiness 0.7" in task.train.source
    assert len(load("--task", "smart", "--patients", "100").test) == 20
    assert len(load("--task", "smart", "--test-share", "0.4").test) == 20


def test_flags_override_a_columns_file(ward, tmp_path):
    columns = tmp_path / "columns.toml"
    columns.write_text('patient = "mrn"\nstep = "hour"\naction = "dose"\ndose_bins = 4\noutcome = "score"\n')
    task = load("--data", ward[1], "--columns", str(columns), "--dose-bins", "2")
    assert task.fingerprint == load("--data", ward[1], *FLAGS).fingerprint
    assert (task.name, task.train.simulated) == ("ward", False)
    assert load("--data", ward[1], *FLAGS, "--simulated").test.simulated


def test_table_flags_without_a_table_are_refused():
    with pytest.raises(ns_envs.InputError, match="--data"):
        load("--outcome", "y")


def test_inspect_shows_what_was_understood(ward, capsys):
    table, path = ward
    table.assign(copy=table["score"], rate=table["dose"] * 60).to_csv(path, index=False)
    assert main(["inspect", path, *FLAGS]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "60 real stays of 60 patients, 180 steps" in shown
    assert f"dose level 0 (none) {(table['dose'] == 0).sum()} " in shown
    assert "pulse 18 10.0%" in shown
    assert "[red]unit=a" in shown
    assert "'copy' left out: it is a copy of the outcome" in shown
    assert "'rate' gives away the action" in shown


def test_recommend_gives_the_policys_probabilities_in_a_new_process(ward, tmp_path):
    table, path = ward
    cohort = ns_envs.read_table(path, **SETTINGS)
    policy = ns_agents.make("ns_dqn", max_updates=3, hidden=8).fit(cohort, seed=0)
    policy.save(tmp_path / "policy.npz")
    undecided = table.drop(columns="score").assign(dose=table["dose"].where(table["hour"] < 10))
    undecided.iloc[::-1, ::-1].rename(columns=str.upper).to_csv(path, sep=";", decimal=",", index=False)
    command = "import sys; from ns_agents.bench.cli import main; sys.exit(main())"
    printed = subprocess.check_output([sys.executable, "-c", command, "recommend", tmp_path / "policy.npz", path])
    found = pd.read_csv(io.BytesIO(printed), dtype={"patient": str})[::-1]
    assert found["patient"].tolist() == table["mrn"].tolist()
    np.testing.assert_allclose(found.filter(like="p:"), logged_probs(policy, cohort), atol=1e-6)
    np.testing.assert_allclose(found["p_request"], logged_requests(policy, cohort), atol=1e-6)


@pytest.mark.parametrize("column", ["pulse", "dose", "mrn"])
def test_recommend_refuses_a_table_that_lacks_a_column(ward, tmp_path, capsys, column):
    table, path = ward
    ns_agents.make("continue").fit(ns_envs.read_table(path, **SETTINGS)).save(tmp_path / "policy.npz")
    table.drop(columns=column).to_csv(path, index=False)
    assert main(["recommend", str(tmp_path / "policy.npz"), path]) == 2
    message = capsys.readouterr().err
    assert "ward.csv" in message
    assert repr(column) in message


def recommended(cohort, table, tmp_path):
    ns_agents.make("random").fit(cohort).save(tmp_path / "policy.npz")
    table.to_csv(tmp_path / "new.csv", index=False)
    policy, new, out = (str(tmp_path / name) for name in ("policy.npz", "new.csv", "out.csv"))
    assert main(["recommend", policy, new, "--out", new]) == 2
    assert main(["recommend", policy, new, "--out", out]) == 0
    return pd.read_csv(out)


def test_recommend_takes_a_policy_trained_on_a_simulator(tmp_path):
    cohort = ns_envs.load_task("smart", n_patients=20).train
    found = recommended(cohort, cohort.to_frame(), tmp_path)
    np.testing.assert_array_equal(found.filter(like="p:") > 0, cohort.allowed)


def test_recommend_gives_each_trial_patient_their_next_stage(tmp_path):
    trial = pd.DataFrame({"id": [1, 2], "A1": ["a", "b"], "O": [0, 1], "A2": ["c", "d"], "Y": [1, 2]})
    cohort = ns_envs.read_table(trial, stages=["A1", "A2"], outcome="Y", higher_is_better=True, tailor="O")
    waiting = pd.DataFrame({"id": ["=1+1", "x", "y"], "A1": [None, "a", "b"], "O": [None, 1, None]})
    found = recommended(cohort, waiting, tmp_path)
    assert found[["patient", "step"]].to_numpy().tolist() == [
        ["'=1+1", "A1"],
        ["x", "A1"],
        ["x", "A2"],
        ["y", "A1"],
    ]
    assert found["p:c"].tolist() == [0, 0, 0.5, 0]


def test_recommend_spells_out_dose_levels_and_refuses_other_units(ward, tmp_path, capsys):
    table = ward[0]
    cohort = ns_envs.read_table(table, **SETTINGS | {"dose_bins": {"dose": [0.5]}})
    found = recommended(cohort, table, tmp_path)
    assert found.filter(like="p:").iloc[0].to_dict() == {
        "p:dose level 0 (none)": 0.333333,
        "p:dose level 1 (over 0 up to 0.5)": 0.333333,
        "p:dose level 2 (over 0.5)": 0.333333,
    }
    assert "far outside" not in capsys.readouterr().err
    command = ["recommend", str(tmp_path / "policy.npz"), str(tmp_path / "new.csv")]
    for column, factor, n_rows in [("pulse", 60, 180), ("pulse", 1 / 60, 180), ("dose", 1000, 180), ("pulse", 60, 3)]:
        table.assign(**{column: table[column] * factor})[:n_rows].to_csv(tmp_path / "new.csv", index=False)
        assert main(command) == 2
        assert f"the values of {column!r} are of another size" in capsys.readouterr().err
        assert main([*command, "--same-units", column]) == 0


@pytest.mark.parametrize("command", [["recommend", "policy.npz"], ["regimes"]])
def test_csv_is_not_written_under_another_suffix(ward, tmp_path, capsys, command):
    assert main([*command, ward[1], "--out", str(tmp_path / "advice.xlsx")]) == 2
    assert "advice.csv" in capsys.readouterr().err
    assert not (tmp_path / "advice.xlsx").exists()


def test_recommend_lists_the_policies_of_a_run(ward, tmp_path, capsys):
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies" / "planner-seed0-1.npz").touch()
    assert main(["recommend", str(tmp_path), ward[1]]) == 2
    assert "planner-seed0-1.npz" in capsys.readouterr().err


def test_dose_edges_as_a_flag_point_to_the_columns_file(ward, capsys):
    with pytest.raises(SystemExit):
        main(["inspect", ward[1], "--dose-bins", "0.1,0.2"])
    assert "Edges go in the --columns file" in capsys.readouterr().err


def test_every_setting_of_the_reader_is_a_flag():
    parser = argparse.ArgumentParser()
    data_options.add_table_arguments(parser)
    assert set(vars(parser.parse_args([]))) == {"columns", *Layout.model_fields}


def test_the_test_patients_are_chosen_by_flags(ward, tmp_path):
    table, path = ward
    assert len(load("--data", path, *FLAGS, "--test-share", "0.5").test) == 30
    table.assign(site=np.repeat(["north", "south", "west"], 60)).to_csv(path, index=False)
    by_site = load("--data", path, *FLAGS, "--split-by", "site", "--test-values", "North")
    assert by_site.test.patients.tolist() == [f"{patient:03}" for patient in range(20)]
    table[:120].to_csv(path, index=False)
    table[120:].to_csv(tmp_path / "later.csv", index=False)
    by_file = load("--data", path, *FLAGS, "--test-data", str(tmp_path / "later.csv"))
    assert (len(by_file.train), len(by_file.test)) == (40, 20)


def test_inspect_drafts_a_columns_file_with_the_suspects_commented_out(ward, tmp_path, capsys):
    table, path = ward
    days = table["score"] + np.random.default_rng(1).normal(size=60).repeat(3)
    table.assign(days=days, copy=table["score"] * 2).to_csv(path, index=False)
    draft = tmp_path / "ward.toml"
    assert main(["inspect", path, *FLAGS[:-1], "--out", str(draft)]) == 0
    assert capsys.readouterr().out.startswith("Maximising: nothing yet")
    assert '# "days",  # it alone explains' in draft.read_text()
    assert '# "copy",  # it is a copy of the outcome' in draft.read_text()
    drafted = ns_envs.read_table(path, columns=draft)
    assert drafted.schema.features == ("pulse", "[red]unit=a", "[red]unit=b")
    assert drafted.declared == ns_envs.Declared(objective=None, features=True)
    draft.write_text(draft.read_text().replace("# lower_is_better", "lower_is_better"))
    assert ns_envs.read_table(path, columns=draft).declared.objective == "minus score (lower is better)"
    assert main(["inspect", path, *FLAGS, "--out", str(draft)]) == 2
    assert "\nlower_is_better" in draft.read_text()


def test_inspect_shows_no_value_of_a_few_patients(ward, capsys):
    table, path = ward
    table = table.assign(name="Quixote " + table["mrn"], remark=None)
    table.loc[4, ["remark", "pulse", "dose"]] = "Quixote fell", 731, 9137
    table.loc[3:5, "score"] = 4242
    table.to_csv(path, index=False)
    assert main(["inspect", path, *FLAGS]) == 0
    assert not re.search("Quixote|731|9137|4242", capsys.readouterr().out)


def test_recommend_obeys_a_mask_and_refuses_a_table_without_it(ward, tmp_path, capsys):
    table = ward[0].assign(dose=np.where(ward[0]["hour"] == 9, "opioid", "none"))
    settings = SETTINGS | {"dose_bins": None}
    cohort = ns_envs.read_table(table.assign(**{"allowed:opioid": table["hour"] > 8}), **settings)
    today = table[:1]
    assert recommended(cohort, today.assign(**{"Allowed : Opioid": "no"}), tmp_path)["p:opioid"].tolist() == [0]
    for mask in ({}, {"allowed:opiod": 0}, {"alowed:opioid": 0}, {"allowed.opioid": 0}):
        today.assign(**mask).to_csv(tmp_path / "new.csv", index=False)
        assert main(["recommend", str(tmp_path / "policy.npz"), str(tmp_path / "new.csv")]) == 2
        assert "opioid" in capsys.readouterr().err


def test_nothing_is_trained_or_stepped_without_a_direction(ward, tmp_path, capsys):
    path, out = ward[1], tmp_path / "out"
    assert main(["run", "--data", path, *FLAGS[:-1], "--algos", "random", "--out", str(out)]) == 2
    assert "--higher-is-better" in capsys.readouterr().err and not out.exists()
    cohort = ns_envs.read_table(path, **SETTINGS | {"higher_is_better": False})
    for use in (ns_agents.make("random").fit, ns_envs.replay_env, ns_envs.simulator_env):
        with pytest.raises(ns_envs.InputError, match="'score' is good or bad"):
            use(cohort)


def test_too_few_patients_are_refused_before_training(ward, tmp_path, capsys):
    ward[0][:18].to_csv(ward[1], index=False)
    assert main(["run", "--data", ward[1], *FLAGS, "--algos", "dqn", "--out", str(tmp_path / "out")]) == 2
    assert "1 to test on" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_run_and_its_report_open_with_what_is_maximised(ward, tmp_path, capsys):
    flags = [*FLAGS[:-1], "--lower-is-better", "--algos", "zero", "--quick", "--workers", "1"]
    assert main(["run", "--data", ward[1], *flags, "--out", str(tmp_path / "out")]) == 0
    shown = capsys.readouterr().out
    assert shown.startswith("Maximising: minus score (lower is better).") and "--features" in shown
    assert "minus score (lower is better)" in (tmp_path / "out/report.html").read_text().partition("<h1>")[0]


def test_a_fit_is_not_reused_once_the_table_means_something_else(ward):
    table = ward[0]
    variations = [
        (table, {}),
        (table, {"features": ["pulse", "[red]unit"]}),
        (table.assign(dose=table["dose"] * 1000), {}),
    ]
    tasks = [ns_envs.read_task(rows, **SETTINGS, **more) for rows, more in variations]
    assert len({task.fingerprint for task in tasks}) == 1
    assert len({Problem(task).fingerprint for task in tasks}) == 3


def test_zero_never_treats_whatever_the_order_of_the_labels(ward, tmp_path):
    settings = SETTINGS | {"dose_bins": None}
    table = ward[0].assign(dose=np.resize(["aspirin", "none", "warfarin"], 180))
    cohort = ns_envs.read_table(table, **settings)
    ns_agents.make("zero").fit(cohort).save(tmp_path / "zero.npz")
    assert logged_probs(ns_agents.load(tmp_path / "zero.npz"), cohort).mean(axis=0).tolist() == [0, 1, 0]
    with pytest.raises(ns_envs.InputError, match="list them all in actions"):
        ns_agents.make("zero").fit(ns_envs.read_table(table.replace("none", "saline"), **settings))
