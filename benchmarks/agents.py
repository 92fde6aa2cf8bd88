"""True values of agents on fresh cohorts of each simulator, at full size and with a tenth of the patients."""

import argparse
from itertools import product
from pathlib import Path

import pandas as pd

from ns_agents.bench import results
from ns_agents.bench.cli import run_output, terminal
from ns_agents.bench.cli.work_options import add_work_arguments, positive
from ns_agents.bench.runs import runner
from ns_agents.bench.runs.jobs import Job, Problem
from ns_envs import load_task

PATIENTS = {"sepsis": 10_000, "oxygen": 6_000, "smart": 6_000}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algos", default="planner,ns_safe,irl,cql,bcq,sb3_ppo")
    parser.add_argument("--cohorts", type=positive, default=5, help="with seeds from 1")
    add_work_arguments(parser, "runs/agents")
    args, console = parser.parse_args(), terminal.plain_console()
    out, algos = Path(args.out or "runs/agents"), args.algos.split(",")
    problems = {
        (task, size // share, seed): Problem(load_task(task, seed=seed, n_patients=size // share))
        for (task, size), share, seed in product(PATIENTS.items(), (1, 10), range(1, args.cohorts + 1))
    }
    jobs = {(*key, algo): Job.of(problems[key], algo, {}, 0) for key, algo in product(problems, algos)}
    with runner.running(list(problems.values()), out, args.workers, args.cluster, console) as run_jobs:
        found = dict(zip(jobs, run_jobs(list(jobs.values())), strict=True))
    truths = {(*key, "clinicians"): problem.truth(None) for key, problem in problems.items()}
    truths |= {key: fits[0].truth for key, fits in found.items() if fits}
    values = pd.Series({key: truth.value for key, truth in truths.items() if truth})
    groups = values.rename_axis(["task", "patients", "cohort", "agent"]).groupby(
        ["task", "patients", "agent"], sort=False
    )
    table = groups.agg(true_value="mean", standard_error="sem", worst_cohort="min").reset_index()
    table = table.sort_values(["task", "patients", "true_value"], ascending=False)
    results.write_tables({"agents.csv": table}, out)
    console.print("SIMULATED data.")
    terminal.print_frame(console, table)
    run_output.print_failures(console, run_jobs.failures)
    return 1 if run_jobs.failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
