"""The NurSpecialist paper's experiment."""

from dataclasses import replace

import pandas as pd
import pytest

from ns_agents.bench.cli import main, run_output
from ns_agents.bench.runs.jobs import Problem
from ns_agents.bench.runs.records import Failure, Finished
from ns_agents.bench.runs.runner import Runner, running
from ns_agents.bench.runs.workers import Crash, Pool
from ns_agents.bench.studies.paper import protocol, study
from ns_envs import Task, load_task


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_search_reads_no_test_stay(here):
    task = load_task("smart", n_patients=200)
    blind = Problem(task, study.paper_strata(task.train))
    blind.task = Task("smart", task.train, None)
    brief = protocol.Protocol("brief", seeds=(1,), training={"max_updates": 30, "hidden": 8}, trials=3)
    with running([blind], here, n_workers=1) as run_jobs:
        chosen = study.Study(brief, {"smart": blind}, run_jobs, None).tuned_settings("smart", "dqn")
    assert not run_jobs.failures and len(list(here.glob("fits/*.json"))) == 3 * protocol.FOLDS
    assert all(chosen[name] in values for name, values in protocol.GRID.items())


def test_the_full_protocol_tests_the_searchs_models_of_lowest_validation_loss(here, monkeypatch):
    monkeypatch.setattr(protocol, "PAPER_AGENTS", ("dqn",))
    monkeypatch.setattr(protocol, "OTHER_AGENTS", ())
    monkeypatch.setattr(protocol, "SWEEP", [])
    problem = Problem(load_task("smart", n_patients=200))
    brief = replace(protocol.FULL, seeds=(1,), training={"max_updates": 10, "hidden": 8}, trials=2, best_models=3)
    with running([problem], here, n_workers=1) as run_jobs:
        runs = study.Study(brief, {"oxygen": problem, "sepsis": problem}, run_jobs, None).run()

    def lowest_loss(fit):
        return min(epoch.validation_loss for epoch in fit.history)

    fits = [Finished.read(path).fits[0] for path in here.glob("fits/*.json")]
    searched = sorted(lowest_loss(fit) for fit in fits if not fit.evaluation)
    tested = [fit for fit in runs["sepsis"].fits if fit.algo == "dqn"]
    assert len(searched) == 2 * protocol.FOLDS
    assert sorted(map(lowest_loss, tested)) == searched[:3]
    assert all(fit.truth and fit.settings["selection"] == "td_error" for fit in tested)
    run_output.write_folder(runs["sepsis"], here / "sepsis")
    assert "dqn, greedy" in (here / "sepsis/report.html").read_text()


def test_the_papers_experiment_fills_its_tables(here):
    assert main(["paper", "--quick", "--workers", "1", "--out", "out"]) == 0
    table = pd.read_csv("out/table1.csv").set_index(["data", "policy"])
    assert table.paper["sepsis (simulated)", "ns_dqn"] == 67.12 and table[["value", "truth"]].notna().all(axis=None)
    assert table.switches["oxygen (simulated)", "ns_dqn, nurse always continues"] == 0
    assert [pd.read_csv(f"out/{name}.csv").truth.notna().sum() for name in ("ablations", "sweep")] == [8, 20]


def test_a_failed_fit_is_listed_under_its_own_task_only(here, monkeypatch):
    default_world = protocol.SWEEP[0]
    monkeypatch.setattr(protocol, "SWEEP", [default_world])
    oxygen, sepsis = (Problem(load_task("smart", seed=seed, n_patients=100)) for seed in (0, 1))
    # As in the real experiment, the sweep's first world holds the same data as the sepsis task.
    problems = {"oxygen": oxygen, "sepsis": sepsis, study.world_name(default_world): sepsis}
    errors = {
        (oxygen.fingerprint, "ddpg"): "one",
        (sepsis.fingerprint, "ddpg"): "two",
        (sepsis.fingerprint, "cql"): "3",
    }

    def without_training(function, groups):
        for group in groups:
            error = errors.get((group[0].problem, group[0].algo))
            yield group, Crash(error) if error else [(Finished(fits=[]), None)] * len(group)

    run_jobs = Runner(here, Pool(without_training, 1), {one.fingerprint: one for one in (oxygen, sepsis)}, None)
    runs = study.Study(protocol.QUICK, problems, run_jobs, None).run()
    assert [run.failures for run in runs.values()] == [
        [Failure(algo="ddpg", seed=1, error="one")],
        [Failure(algo="ddpg", seed=1, error="two"), Failure(algo="cql", seed=1, error="3")],
        [],
    ]
    assert sorted(path.read_text() for path in here.glob("errors/ddpg-*.txt")) == ["one", "two"]
