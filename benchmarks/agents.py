"""True values of agents on fresh cohorts of each simulator, at full size and with a tenth of the patients."""

import argparse
from itertools import product
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ns_agents.bench import results
from ns_agents.bench.cli import run_output, terminal
from ns_agents.bench.cli.work_options import add_work_arguments, positive
from ns_agents.bench.runs import runner
from ns_agents.bench.runs.jobs import Job, Problem
from ns_envs import load_task
from ns_envs.rollout import TrueValue

PATIENTS = {"sepsis": 10_000, "oxygen": 6_000, "smart": 6_000}
OUT = "runs/agents"


class Draw(NamedTuple):
    """One simulated cohort."""

    task: str
    patients: int
    seed: int


def draws(n_cohorts: int) -> list[Draw]:
    return [
        Draw(task, patients, seed)
        for task, full_size in PATIENTS.items()
        for patients in (full_size, full_size // 10)
        for seed in range(1, n_cohorts + 1)
    ]


def summarise(truths: dict[tuple[Draw, str], TrueValue | None]) -> pd.DataFrame:
    """A row for each task, size and agent, over the cohorts."""
    groups = ["task", "patients", "agent"]
    rows = [(draw.task, draw.patients, agent, truth.value) for (draw, agent), truth in truths.items() if truth]
    values = pd.DataFrame(rows, columns=[*groups, "value"]).groupby(groups, sort=False)["value"]
    table = values.agg(true_value="mean", standard_error="sem", worst_cohort="min").reset_index()
    return table.sort_values(["task", "patients", "true_value"], ascending=False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algos", default="planner,ns_safe,irl,cql,bcq,sb3_ppo")
    parser.add_argument("--cohorts", type=positive, default=5, help="with seeds from 1")
    add_work_arguments(parser, OUT)
    args = parser.parse_args()
    console = terminal.plain_console()
    out = Path(args.out or OUT)

    problems = {
        draw: Problem(load_task(draw.task, seed=draw.seed, n_patients=draw.patients)) for draw in draws(args.cohorts)
    }
    pairs = list(product(problems, args.algos.split(",")))
    with runner.running(list(problems.values()), out, args.workers, args.cluster, console) as run_jobs:
        finished = run_jobs([Job.of(problems[draw], algo, {}, seed=0) for draw, algo in pairs])
    truths = {(draw, "clinicians"): problem.truth(None) for draw, problem in problems.items()}
    truths |= {pair: fits[0].truth for pair, fits in zip(pairs, finished, strict=True) if fits}

    table = summarise(truths)
    results.write_tables({"agents.csv": table}, out)
    console.print("SIMULATED data.")
    terminal.print_frame(console, table)
    run_output.print_failures(console, run_jobs.failures)
    return 1 if run_jobs.failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
