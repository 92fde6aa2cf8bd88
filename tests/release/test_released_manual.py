"""A program that follows the manual of 0.1.0 keeps working."""

import json
import pkgutil
import re
from operator import attrgetter
from pathlib import Path

import gymnasium as gym
import pytest

import ns_agents
import ns_envs
from ns_agents.bench.cli import main
from tests.test_docs import PAGES, ROOT, code_of, python

STORED = Path(__file__).parent / "stored/0.1.0"
SHOWN = json.loads((STORED / "shown.json").read_text())
NAMES = {
    "ns_envs": """FittedModel NurseSpecialist NurseSpecialistAEC Cohort Task Scaler.fit from_minari to_minari
        load_simulator load_task read_table read_task replay_env simulator_env true_value""",
    "ns_envs.readers.physionet": "LIMITS",
    "ns_envs.tasks.oxygen": "FailureRule",
    "ns_envs.tasks.smart": "default_probabilities",
    "ns_envs.dynamics.mdp": "Mdp.optimal_q",
    "ns_agents": """Estimate Evaluator Team audit check_agent embedded_regimes evaluate from_d3rlpy to_d3rlpy load make
        projection_irl register register_estimator""",
    "ns_agents.ope.weighted": """Stays bootstrap importance_sampling wis wis_paper per_decision_is per_decision_wis
        doubly_robust weighted_doubly_robust""",
    "ns_agents.bench.results": "read_run",
    "ns_agents.bench.report": """plot_calibration plot_early_warning plot_estimators plot_intervals plot_learning_curves
        plot_support plot_switches plot_timeline plot_treatments plot_weights to_latex to_markdown write_figures
        write_report""",
    "ns_agents.neural.networks": "Backbone",
    "ns_agents.algos.nurspecialist.losses": "logged_request consistency miscommunication",
    "ns_agents.algos.nurspecialist.agent": "NurSpecialistDQN.total_loss NurSpecialistDQN.validation_loss",
    "ns_agents.algos.irl.projection": "visits project hull_step line_step rewarded",
}
FILES = """benchmarks/run.py benchmarks/agents.py benchmarks/ope_audit.py benchmarks/paper.py benchmarks/smart_curves.py
    benchmarks/speed.py benchmarks/tune.py examples/plugin examples/two_agents.py
    ns_envs/tasks/smart_probabilities.csv"""


def assert_has(thing, names):
    missing = []
    for name in names.split():
        try:
            attrgetter(name)(thing)
        except AttributeError:
            missing.append(name)
    assert missing == []


@pytest.mark.parametrize("module", NAMES)
def test_a_modules_names_are_where_they_were(module):
    assert_has(pkgutil.resolve_name(module), NAMES[module])


def test_the_scripts_are_where_they_were():
    assert [name for name in FILES.split() if not (ROOT / name).exists()] == []


def test_the_environments_keep_their_ids_and_attributes():
    for task in ("Oxygen", "Sepsis", "SMART"):
        for kind, settings in (("Offline", {"n_patients": 20, "cohort_seed": 1, "split": "test"}), ("Sim", {})):
            env = gym.make(f"NS-{task}-{kind}-v0", **settings)
            assert_has(env.unwrapped, "feature_names action_names simulated source action_masks")


def test_cohorts_policies_and_results_keep_their_attributes():
    task = ns_envs.load_task("smart", n_patients=300)
    assert_has(task, "train test simulator.mdp.value simulator.mdp.optimal_policy simulator.optimal_policy")
    assert_has(
        task.train,
        """obs actions rewards allowed propensity remaining offsets lengths patients terminated final_obs prev_actions
        steps stay_of_row ends returns_to_go returns first_rows last_rows n_actions split notes fingerprint
        schema.features to_frame to_parquet""",
    )
    assert_has(ns_envs.true_value(None, task.simulator, n_patients=10), "value error")
    assert_has(ns_agents.load(STORED / "policies/ward-ns_dqn.npz"), "step roles save arrays")
    policy = ns_agents.make("irl").fit(task.train, seed=0)
    assert_has(
        policy.result,
        """reward.table reward.endings reward.relabel reward.wrap members weights policy regime q agreement margins
        floor stopped""",
    )
    result = ns_agents.evaluate(policy, task.test)
    assert_has(result, "value low high verdict reason basis headline.gain_low diagnostics behaviour.log_loss")
    assert {"is", "wis", "pdis", "pdwis", "wis_paper", "dr", "wdr", "fqe", "model"} <= result.estimates.keys()
    assert_has(result.estimates["wis"], "value note")


@pytest.mark.parametrize("algo", SHOWN["agents"])
def test_an_agent_keeps_its_name_and_settings(algo):
    assert set(SHOWN["agents"][algo].split()) <= ns_agents.make(algo).settings.keys()


@pytest.mark.parametrize("command", SHOWN["flags"])
def test_a_command_keeps_its_flags(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")  # so that no flag is broken over two lines
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(SHOWN["flags"][command].split()) <= set(re.findall(r"--[a-z-]+", capsys.readouterr().out))


def changed_programs():
    """`test_docs.py` already runs those that stand unchanged in today's manual and examples."""
    current = {*map(code_of, PAGES), *(script.read_text() for script in ROOT.glob("examples/*.py"))}
    return [program for program in sorted(STORED.glob("programs/*")) if program.read_text() not in current]


@pytest.mark.parametrize("program", changed_programs(), ids=lambda program: program.stem)
def test_a_released_program_runs(program, tmp_path):
    done = python(program, folder=tmp_path)
    assert done.returncode == 0, done.stderr
