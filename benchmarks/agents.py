"""True values of agents on fresh cohorts: of each task's simulator, or of the audit's random worlds.

Each value is kept in the output folder, so the same command resumes.
"""

import argparse
import json
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from rich.console import Console

import ns_agents
from ns_agents.bench import results
from ns_agents.bench.cli import terminal
from ns_agents.bench.cli.work_options import add_work_arguments, positive
from ns_agents.bench.runs import workers
from ns_agents.bench.runs.digests import digest, versions
from ns_agents.bench.runs.runner import progress_bars
from ns_agents.bench.studies.audit.panel import CLEARLY
from ns_agents.bench.studies.audit.settings import SETTINGS
from ns_agents.bench.studies.audit.worlds.random_world import OLD, MarkerRule, RandomWorld
from ns_envs import Cohort, load_simulator, load_task, true_value
from ns_envs.dynamics.base import Simulator
from ns_envs.files import write_text
from ns_envs.policy import Policy

OUT = "runs/agents"
CLINICIANS, BEST_KNOWN = "clinicians", "best known"

PATIENTS = {"sepsis": 10_000, "oxygen": 6_000, "smart": 6_000}
TRUTH_PATIENTS = {"sepsis": 20_000, "oxygen": 4_000, "smart": 20_000}

RANDOM = "random-observational"
FIRST_WORLD = 400  # no design was chosen on the worlds from here to 999
WORLD_STAYS = (4000, 400)
# A true value in a random world is a mean over about so many steps, within limits on the number of patients.
TRUTH_STEPS, MIN_TRUTH_PATIENTS, MAX_TRUTH_PATIENTS = 200_000, 5000, 20_000
TOXICITY_WEIGHTS = (0, 0.5, 1, 2)  # harm and benefit fade differently over a stay, so several balances are tried
PEERS = ("cql", "bcq", "d3_dqn", "d3_ddqn", "bc")


class Trial(NamedTuple):
    """One policy in one simulator. `setting` is a task or `RANDOM`. Only an agent needs `patients` to learn from."""

    setting: str
    seed: int
    algo: str
    patients: int = 0

    def simulator(self) -> Simulator:
        return RandomWorld(self.seed) if self.setting == RANDOM else load_simulator(self.setting)

    def cohort(self) -> Cohort:
        if self.setting == RANDOM:
            return SETTINGS[RANDOM].draw(self.patients, self.seed)
        return load_task(self.setting, seed=self.seed, n_patients=self.patients).train


@dataclass(frozen=True)
class InformedRule:
    """A random world's own rule, which also knows of its contraindication."""

    rule: MarkerRule

    def step(self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
        design = self.rule.design
        marker, age = obs[:, :2].T
        harmed = np.outer((age >= OLD) & (marker > 0) & design.contraindication, design.doses == 1)
        return self.rule.step(obs, prev_action, allowed & ~harmed, state)


def known_rules(world: Simulator) -> list[Policy | None]:
    """The candidates for the best known policy. None stands for the clinicians."""
    if not isinstance(world, RandomWorld):
        return [world.best_and_worst()[0]]
    toxicities = sorted({weight * world.design.toxicity for weight in TOXICITY_WEIGHTS})
    return [None, *(InformedRule(MarkerRule(replace(world.design, toxicity=one), sign=1)) for one in toxicities)]


def measure(trial: Trial, _: None) -> dict[str, Any]:
    """The trial's true value, with its standard error and the processor time of the fit."""
    simulator = trial.simulator()
    in_random_world = int(np.clip(TRUTH_STEPS / simulator.horizon, MIN_TRUTH_PATIENTS, MAX_TRUTH_PATIENTS))
    n_patients = TRUTH_PATIENTS.get(trial.setting, in_random_world)
    seconds = 0.0
    policies: list[Policy | None] = [None]
    if trial.algo == BEST_KNOWN:
        policies = known_rules(simulator)
    elif trial.algo != CLINICIANS:
        agent = ns_agents.make(trial.algo)
        cohort = trial.cohort()
        started = time.process_time()
        policies = [agent.fit(cohort)]
        seconds = time.process_time() - started
    truth = max((true_value(one, simulator, n_patients=n_patients) for one in policies), key=lambda one: one.value)
    return trial._asdict() | {"value": truth.value, "error": truth.error, "seconds": seconds}


def measured(trials: list[Trial], args: argparse.Namespace, console: Console) -> pd.DataFrame:
    """A row for each trial. Those that the output folder holds for this very code are not run again."""
    records = {trial: Path(args.out or OUT, "values", f"{digest(trial, versions())}.json") for trial in trials}
    unfinished = [trial for trial, path in records.items() if not path.exists()]
    with workers.pool(None, args.workers, args.cluster) as mapper, progress_bars(console) as progress:
        for trial, row in progress.track(mapper(measure, unfinished), len(unfinished), description="policies"):
            if isinstance(row, workers.Crash):
                raise SystemExit(f"{trial} failed. {row.message}\n{row.details}")
            write_text(records[trial], json.dumps(row))
    return pd.DataFrame([json.loads(path.read_text()) for path in records.values()])


def on_tasks(args: argparse.Namespace, console: Console) -> dict[str, pd.DataFrame]:
    """A row for each task, size and agent, over the cohorts."""
    trials = []
    for task in args.tasks:
        trials += [Trial(task, 0, CLINICIANS), Trial(task, 0, BEST_KNOWN)]
        for seed in range(args.first_cohort, args.first_cohort + args.cohorts):
            trials += [Trial(task, seed, algo, PATIENTS[task] // args.divide) for algo in args.algos.split(",")]
    groups = measured(trials, args, console).groupby(["setting", "patients", "algo"], sort=False)
    table = groups.agg(
        true_value=("value", "mean"),
        standard_error=("value", "sem"),
        worst_cohort=("value", "min"),
        fit_seconds=("seconds", "mean"),
    )
    return {"agents.csv": table.reset_index()}


def in_random_worlds(args: argparse.Namespace, console: Console) -> dict[str, pd.DataFrame]:
    """Each agent's share of the gap from the clinicians to the best known policy, without propensities."""
    seeds = range(args.first_world, args.first_world + args.worlds)
    trials = [Trial(RANDOM, seed, name) for seed in seeds for name in (CLINICIANS, BEST_KNOWN)]
    trials += [Trial(RANDOM, seed, algo, n) for seed in seeds for algo in args.algos.split(",") for n in WORLD_STAYS]
    peer_seeds = seeds[: args.peer_worlds]
    trials += [Trial(RANDOM, seed, peer, WORLD_STAYS[0]) for seed in peer_seeds for peer in PEERS]
    table = measured(trials, args, console)

    usual, best = (table[table.algo == name].set_index("seed") for name in (CLINICIANS, BEST_KNOWN))
    table = table[table.patients > 0].copy()
    table["gain"] = table.value - table.seed.map(usual.value)
    table["gap"] = table.seed.map(best.value - usual.value)
    table["share"] = table.gain / table.gap.where(table.gap > 0)
    table["clearly_below"] = table.gain < -CLEARLY * np.hypot(table.error, table.seed.map(usual.error))
    table["confounded"] = [not SETTINGS[RANDOM].is_identified(seed) for seed in table.seed]
    ours = table[~table.algo.isin(PEERS)]
    parts = {
        "all": ours,
        "not confounded": ours[~ours.confounded],
        "with peers": table[table.seed.isin(peer_seeds) & (table.patients == WORLD_STAYS[0])],
    }
    summary = pd.concat({name: shares(part) for name, part in parts.items()}, names=["worlds"])
    return {"worlds.csv": table, "shares.csv": summary.reset_index()}


def shares(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each agent and size, over the worlds."""
    groups = table.assign(gap_left=table.gap - table.gain).groupby(["algo", "patients"], sort=False)
    return groups.agg(
        n_worlds=("seed", "size"),
        median_share=("share", "median"),
        mean_gap_left=("gap_left", "mean"),
        clearly_below=("clearly_below", "sum"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", choices=("tasks", "worlds"), default="tasks")
    parser.add_argument("--algos", default="auto", help="names, separated by commas")
    parser.add_argument("--tasks", nargs="+", choices=PATIENTS, default=list(PATIENTS))
    parser.add_argument("--cohorts", type=positive, default=5, help="of each task")
    parser.add_argument("--first-cohort", type=int, default=1, help="its seed; `load_task` has 0 by default")
    parser.add_argument("--divide", type=positive, default=1, help="each task's default number of patients by this")
    parser.add_argument("--worlds", type=positive, default=100)
    parser.add_argument("--first-world", type=int, default=FIRST_WORLD)
    parser.add_argument("--peer-worlds", type=int, default=44, help="in how many of them d3rlpy's agents run too")
    add_work_arguments(parser, OUT)
    args = parser.parse_args()
    console = terminal.plain_console()

    study = on_tasks if args.study == "tasks" else in_random_worlds
    tables = study(args, console)
    results.write_tables(tables, Path(args.out or OUT))
    console.print("SIMULATED data.")
    terminal.print_frame(console, list(tables.values())[-1])


if __name__ == "__main__":
    main()
