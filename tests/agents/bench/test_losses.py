"""A run loses nothing, reuses nothing stale, and leaves nothing running."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest

import ns_agents
from ns_agents.bench.cli import main
from ns_agents.bench.runs.jobs import Job, Problem
from ns_envs import load_task
from tests.agents.bench.test_run import COMMAND, PLUGIN, SMALL, fits_begun, run, wait_until

MINE = [*SMALL, "--quick", "--algos", "mine.py:Mine", "--set", "Mine.log=log", "--out", "out"]
ESCAPE = "\x1b[2J"


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "mine.py").write_text(PLUGIN)
    return tmp_path


def ward(n_patients=60):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": np.arange(n_patients).repeat(2),
            "step": [0, 1] * n_patients,
            "pulse": rng.normal(80, 9, 2 * n_patients).round(),
            "action": rng.choice([0, 200, 800], 2 * n_patients),
            "reward": rng.normal(size=2 * n_patients),
        }
    )


def test_doses_in_another_unit_give_a_new_fit(here):
    edges = []
    for unit in (1, 1000):
        ward().eval(f"action = action / {unit}").to_csv("ward.csv", index=False)
        assert run("--data", "ward.csv", "--dose-bins", "2", "--algos", "random", "--quick", "--out", "out") == 0
        [fit] = json.loads((here / "out/run.json").read_text())["fits"]
        edges.append(ns_agents.load(here / "out" / fit["policy_file"]).schema.recipe.actions.edges["action"])
    np.testing.assert_allclose(edges[0], 1000 * np.array(edges[1]))


@pytest.mark.parametrize(
    ("name", "statement"),
    [
        ("at_top", "import at_top"),
        ("in_function", "def later():\n    from in_function import tables"),
        ("by_name", "import importlib\ndef later():\n    importlib.import_module('by_name.tables')"),
    ],
)
def test_a_fits_key_follows_a_plugins_helpers_and_theirs(here, name, statement):
    (here / "mine.py").write_text(f"{PLUGIN}\n{statement}\n")
    (here / name).mkdir()
    (here / name / "tables.py").write_text(f"import {name}_doses")
    problem = Problem(load_task("smart", n_patients=50))

    def key_after(file, text):
        (here / file).write_text(text)
        return Job.of(problem, "mine.py:Mine", {}, 0).key

    first = key_after(f"{name}_doses.py", "DOSE = 1")
    assert key_after("unrelated.py", "DOSE = 2") == first
    assert key_after(f"{name}_doses.py", "DOSE = 2") != first


def test_an_edited_helper_changes_the_result(here):
    (here / "mine.py").write_text("import leaning\n" + PLUGIN.replace("1 + seed", "leaning.LEAN"))
    shares = []
    for lean in (1, 100):
        (here / "leaning.py").write_text(f"LEAN = {lean}")
        assert run(*MINE) == 0
        shares.append(json.loads((here / "out/run.json").read_text())["fits"][0]["summary"]["action_shares"][0])
    assert shares[1] > 1.5 * shares[0]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_folder_in_use_is_refused_and_a_stopped_run_leaves_no_worker_and_no_lock(here, capsys, stop):
    first = subprocess.Popen([*COMMAND, *MINE, "--workers", "1", "--set", "Mine.pause=100"])
    try:
        wait_until(lambda: fits_begun(here / "log"))
        children = psutil.Process(first.pid).children()
        assert run(*MINE) == 2
        assert "Another run is writing to out" in capsys.readouterr().err
        first.send_signal(stop)
        assert first.wait(30) in (-signal.SIGKILL, 128 + signal.SIGTERM)
    finally:
        first.kill()
    assert int(fits_begun(here / "log")[0][1]) in [child.pid for child in children]
    _, alive = psutil.wait_procs(children, timeout=5)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    assert run(*MINE) == 0


def test_lost_and_damaged_files_are_made_again(here):
    flags = [*SMALL, "--quick", "--algos", "planner", "--out", "out"]
    assert run(*flags) == 0
    table = (here / "out/results.csv").read_text()
    [policy] = here.glob("out/policies/*")
    [record] = here.glob("out/fits/*")

    def lose_the_policies_and_the_run():
        shutil.rmtree(policy.parent)
        (here / "out/run.json").write_text("[]")

    for damage in (lose_the_policies_and_the_run, lambda: os.truncate(policy, 999), lambda: os.truncate(record, 99)):
        damage()
        assert run(*flags) == 0
        assert ns_agents.load(policy).algo == "planner"
        assert (here / "out/results.csv").read_text() == table


def test_an_edited_run_gives_a_clear_error(here, capsys):
    assert run(*MINE) == 0
    original = (here / "out/run.json").read_text()
    edits = [
        lambda record: record["fits"][0].pop("evaluation"),
        lambda record: record["fits"][0].pop("summary"),
        lambda record: record["fits"][0]["evaluation"].update(comparisons=0),
        lambda record: record["data"]["actions"].pop(),
        lambda record: record["data"].update(clinicians_truth=None),
        lambda record: record["data"]["clinicians"].update(high="Infinity"),
        lambda record: record.update(format_version="one"),
    ]
    for edit in edits:
        record = json.loads(original)
        edit(record)
        (here / "out/run.json").write_text(json.dumps(record))
        assert main(["report", "out"]) == 2
        assert "run.json" in capsys.readouterr().err


def test_a_plugin_that_exits_is_a_named_failure(here, capsys):
    (here / "script.py").write_text("import sys; sys.exit(0)")
    (here / "quitter.py").write_text("import sys\nclass Agent:\n    def __init__(self): sys.exit()")
    assert run(*SMALL, "--quick", "--algos", "script.py:Agent,quitter.py:Agent,random", "--out", "out") == 1
    shown = capsys.readouterr().out
    assert "FAILED script.py:Agent, seed 0: ImportError: script.py calls exit(0)" in shown
    assert "FAILED quitter.py:Agent" in shown
    assert set(pd.read_csv("out/results.csv").algo) == {"clinicians", "random"}
    assert main(["list", "script.py:Agent"]) == 2
    assert "calls exit(0)" in capsys.readouterr().err


def test_terminal_escapes_are_plain_text(here, capsys):
    table = ward().rename(columns={"pulse": f"pulse{ESCAPE}"})
    table["action"] = np.where(table["action"] > 0, f"drug{ESCAPE}", "none")
    table.to_csv(f"ward{ESCAPE}.csv", index=False)
    shutil.copy("mine.py", f"mine{ESCAPE}.py")
    data = ["--data", f"ward{ESCAPE}.csv", "--quick", "--out", f"out{ESCAPE}"]
    assert run(*data, "--algos", f"random,mine{ESCAPE}.py:Raises") == 1
    assert run(*data, "--features", "absent") == 2
    assert main(["inspect", f"ward{ESCAPE}.csv"]) == 0
    [policy] = here.glob("out*/policies/*")
    assert main(["recommend", str(policy), f"ward{ESCAPE}.csv"]) == 0
    written = [here / f"out{ESCAPE}/results.csv", here / f"out{ESCAPE}/report.html", *here.glob("out*/errors/*")]
    for text in (*capsys.readouterr(), *(file.read_text() for file in written)):
        assert "\\x1b[2J" in text
        assert "\x1b" not in text


def test_a_failures_message_is_shown_but_not_stored_with_real_data(here, capsys):
    (here / "mine.py").write_text(PLUGIN.replace('"no luck"', "f'cannot use {cohort.patients[0]}'"))
    ward().assign(id=lambda table: "MRN" + table["id"].astype(str)).to_csv("ward.csv", index=False)
    assert run("--data", "ward.csv", "--algos", "mine.py:Raises", "--quick", "--out", "out") == 1
    assert "cannot use MRN" in capsys.readouterr().out
    [error] = here.glob("out/errors/*")
    assert "in fit" in error.read_text()
    assert not [file for file in here.glob("out/**/*.*") if b"use MRN" in file.read_bytes()]
