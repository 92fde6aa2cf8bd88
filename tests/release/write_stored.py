"""Write a folder of `stored/` with the code of a release. Every patient in them is made up.

    PYTHONPATH=CLONE_OF_THE_RELEASE python tests/release/write_stored.py tests/release/stored/0.1.0

The files of a release are written once and never again: they stand for what its users have on their disks.
"""

import contextlib
import dataclasses
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import ns_agents
import ns_envs
from ns_envs.policy import logged_probs
from ns_envs.tasks.oxygen_simulator import Parameters

RELEASE = Path(ns_envs.__file__).parents[1]
PAGES = [RELEASE / "README.md", *sorted(RELEASE.glob("docs/*.md"))]
COMMANDS = "run list report inspect recommend regimes download calibrate audit paper smart".split()  # noqa: SIM905
COHORT_ARRAYS = "obs actions rewards offsets allowed propensity remaining patients stays terminated final_obs"
KEPT_STAYS = 12
SMALL = {"hidden": 4, "max_updates": 20, "temperature": 0.5}  # a soft policy shows any change in its weights
WARD = {
    "patient": "mrn",
    "step": "hour",
    "action": "fluid",
    "dose_bins": 2,
    "outcome": "died",
    "payoff": {0: 100, 1: -100},
    "simulated": True,
}
WARD_FLAGS = "--patient mrn --step hour --action fluid --dose-bins 2 --outcome died --payoff 0=100,1=-100 --simulated"
TRIAL = {"stages": ["first", "second"], "tailor": "response", "outcome": "score", "simulated": True}


def ward_table(n_patients=1500):
    """Two steps a patient, with doses, a category, gaps and a mask. Fluid helps."""
    rng = np.random.default_rng(0)
    n_rows = 2 * n_patients
    overloaded = rng.random(n_rows) < 0.2
    treated = ~overloaded & (rng.random(n_rows) < 0.7)
    risk = 0.7 - 0.3 * treated.reshape(-1, 2).sum(axis=1)
    return pd.DataFrame(
        {
            "mrn": np.arange(n_patients).repeat(2),
            "hour": np.tile([0, 4], n_patients),
            "lactate": np.where(rng.random(n_rows) < 0.1, np.nan, rng.gamma(2, size=n_rows).round(2)),
            "pulse": rng.normal(90, 15, n_rows).round(),
            "unit": rng.choice(["medical", "surgical"], n_patients).repeat(2),
            "fluid": treated * rng.integers(100, 900, n_rows),
            "allowed:fluid 1": ~overloaded,
            "allowed:fluid 2": ~overloaded,
            "died": (rng.random(n_patients) < risk).astype(int).repeat(2),
        }
    )


def trial_table(n_patients=300):
    rng = np.random.default_rng(1)
    trial = pd.DataFrame(
        {
            "first": rng.choice(["drug", "therapy"], n_patients),
            "response": rng.integers(2, size=n_patients),
            "second": rng.choice(["stay", "switch"], n_patients),
        }
    )
    suited = (trial["second"] == "stay") == (trial["response"] == 1)
    trial["score"] = (1.0 * (trial["first"] == "drug") + suited + rng.normal(size=n_patients)).round(2)
    return trial


def ns_bench(line):
    code = "import sys; from ns_agents.bench.cli import main; sys.exit(main(sys.argv[1:]))"
    return subprocess.run([sys.executable, "-c", code, *line.split()], check=True, capture_output=True, text=True)


def write_cohorts(cohorts, expected):
    for name, cohort in cohorts.items():
        cohort.to_parquet(f"cohorts/{name}.parquet")
        for part in COHORT_ARRAYS.split():
            if getattr(cohort, part) is not None:
                expected[f"{name}.{part}"] = getattr(cohort, part)
        expected[f"{name}.feature_names"] = np.array(cohort.schema.features)
        expected[f"{name}.action_names"] = np.array(cohort.schema.actions)
    ns_envs.to_minari(cohorts["complete"], Path("cohorts/complete-v0").resolve())


def write_policies(table, algos, training, cohort, expected):
    for algo in algos:
        settings = {name: value for name, value in SMALL.items() if name in ns_agents.make(algo).settings}
        policy = ns_agents.make(algo, **settings).fit(training, seed=0)
        policy.save(f"policies/{table}-{algo}.npz")
        expected[f"{table}-{algo}"] = logged_probs(policy, cohort)


def write_runs(ward):
    ward.to_csv("all.csv", index=False)
    small_nurse = "--set ns_dqn.hidden=4 --set ns_dqn.max_updates=20"
    ns_bench(f"run --data all.csv {WARD_FLAGS} --algos ns_dqn,planner,zero {small_nurse} --seeds 1 --out runs/ward")
    ns_bench("run --task smart --patients 2000 --algos q_learning,random --seeds 1 --out runs/smart")
    Path("all.csv").unlink()
    for report in Path("runs").glob("*/report.html"):
        report.unlink()


def write_oxygen_parameters(expected):
    shipped = Parameters.load()
    dataclasses.replace(shipped, payoffs=np.array([80.0, -70.0])).save("oxygen_parameters.json")
    cohort = ns_envs.load_task("oxygen", n_patients=10, parameters="oxygen_parameters.json").train
    expected["oxygen.final_obs"] = cohort.final_obs
    expected["oxygen.actions"] = cohort.actions
    expected["oxygen.returns"] = cohort.returns()


def write_manual():
    """The manual's programs, and the flags and the agents' settings that it shows."""
    Path("programs").mkdir()
    for page in PAGES:
        if blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M):
            Path(f"programs/{page.name}.txt").write_text("\n".join(blocks))
    for script in RELEASE.glob("examples/*.py"):
        shutil.copy(script, f"programs/{script.name}.txt")
    manual = "\n".join(page.read_text() for page in PAGES)
    shown = {"flags": {}, "agents": {}}
    for command in COMMANDS:
        flags = set(re.findall(r"--[a-z][a-z-]+", ns_bench(f"{command} --help").stdout))
        in_manual = [flag for flag in flags if flag in manual or f"`{flag[2:].replace('-', '_')}`" in manual]
        shown["flags"][command] = " ".join(sorted(in_manual))
    for algo in ns_agents.agent_names():
        in_manual = [name for name in ns_agents.make(algo).settings if re.search(rf"[`.]{name}[`=]", manual)]
        shown["agents"][algo] = " ".join(in_manual)
    Path("shown.json").write_text(json.dumps(shown, indent=1) + "\n")


def main():
    ward = ward_table()
    trial = trial_table()
    ward_task = ns_envs.read_task(ward, **WARD)
    trial_task = ns_envs.read_task(trial, **TRIAL)
    smart = ns_envs.load_task("smart", n_patients=20).test.select(np.arange(3))
    cohorts = {
        "ward": ward_task.test.select(np.arange(KEPT_STAYS)),
        "trial": trial_task.test.select(np.arange(KEPT_STAYS)),
        "complete": smart.replace(remaining=2 - smart.steps, terminated=[True, False, True], stays=["a", "b", "c"]),
    }
    expected = {}
    write_cohorts(cohorts, expected)
    ward_training = ward_task.train.select(np.arange(300))
    write_policies("ward", ns_agents.agent_names(), ward_training, cohorts["ward"], expected)
    write_policies("trial", ["planner", "q_learning"], trial_task.train, cohorts["trial"], expected)
    write_runs(ward)
    write_oxygen_parameters(expected)
    np.savez_compressed("expected.npz", **expected)

    Path("recommended").mkdir()
    ward.head(2 * KEPT_STAYS).drop(columns="died").to_csv("ward.csv", index=False)
    trial.head(KEPT_STAYS).drop(columns=["second", "score"]).to_csv("trial.csv", index=False)
    for table, algo in (("ward", "planner"), ("ward", "ns_dqn"), ("trial", "planner")):
        ns_bench(f"recommend policies/{table}-{algo}.npz {table}.csv --out recommended/{table}-{algo}.csv")
    write_manual()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    with contextlib.chdir(sys.argv[1]):
        main()
