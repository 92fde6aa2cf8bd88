"""`ns-bench run`: train agents, evaluate them on held-out patients, and write the results."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ns_agents.bench.cli import assignments, data_options
from ns_agents.bench.cli.work_options import add_work_arguments, positive

if TYPE_CHECKING:
    from ns_agents.bench.runs.jobs import Job, Problem
    from ns_agents.bench.runs.workers import Crash
    from ns_envs.task import Task

SEEDS = 3
QUICK_SEEDS = 1
QUICK_PATIENTS = 2_500
MIN_PATIENTS_A_SIDE = 2  # training holds some out to validate on, and evaluation cross-fits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--algos", default="ns_dqn,cql,ddpg", metavar="A,B", help="names, file.py:Class, or all (default: %(default)s)")
    add("--seeds", type=positive, metavar="N", help=f"fits of each agent (default: {SEEDS}, or 1 with --quick)")
    add("--set", action="append", default=[], metavar="ALGO.KEY=VALUE", help="an agent's setting; repeatable")
    add("--quick", action="store_true", help="a fifth of the updates, one seed and a small simulated cohort")
    add("--cohort-seed", type=int, default=0, metavar="N", help="draws and splits the cohort (default: 0)")
    add("--device", help="where neural agents train, such as cuda")
    add("--timelines", type=int, metavar="N", help="show N patients' stays in the report (default: none if real)")
    add_work_arguments(parser, "a folder under runs/, named after the data and settings")
    data_options.add_data_arguments(parser)


def main(args: argparse.Namespace) -> int:
    from ns_agents.bench import results
    from ns_agents.bench.cli import run_output, terminal
    from ns_agents.bench.runs import runner
    from ns_agents.bench.runs.digests import digest
    from ns_agents.bench.runs.jobs import Problem
    from ns_agents.bench.runs.locking import claimed
    from ns_envs.errors import InputError

    if args.cohort_seed < 0:
        raise InputError("--cohort-seed cannot be negative.")
    settings = assignments.by_agent(_algos(args.algos), args.set)
    task = data_options.load(args, seed=args.cohort_seed, n_patients=QUICK_PATIENTS if args.quick else None)
    _refuse_unusable(task)
    problem = Problem(task)
    console = terminal.plain_console()
    run_output.print_opening(console, task)

    if args.seeds is None:
        args.seeds = QUICK_SEEDS if args.quick else SEEDS
    if args.timelines is None:
        args.timelines = 1 if task.test.simulated else 0
    jobs, broken = _plan(problem, settings, args)
    jobs_digest = digest([job.key for job in jobs])
    out = Path(args.out or f"runs/{task.name}-{jobs_digest[: runner.KEY_LENGTH]}")
    asked = {
        "algos": settings | {job.algo: job.settings for job in jobs},
        "seeds": args.seeds,
        "quick": args.quick,
        "cohort_seed": args.cohort_seed,
        "task_set": args.task_set,
        "table": data_options.table_settings(args),
        "test_data": args.test_data,
        "timelines": args.timelines,
    }
    with claimed(out):
        with runner.running([problem], out, args.workers, args.cluster, console) as run_jobs:
            for algo, crash in broken.items():
                run_jobs.fail(algo, 0, crash)
            fits = [fit for job_fits in run_jobs(jobs) for fit in job_fits]
        run = results.assemble(problem, fits, run_jobs.failures, asked)
        run_output.print_run(console, run)
        run_output.print_failures(console, run_jobs.failures)
        run_output.write_folder(run, out)
    console.print(f"report.html, results.csv and policies/ are in {out}")
    return 1 if run.failures else 0


def _refuse_unusable(task: "Task") -> None:
    """Say before any training what would stop a fit or its evaluation."""
    from ns_envs.errors import InputError

    task.train.require_objective()
    task.test.require_objective()
    if min(task.train.n_patients, task.test.n_patients) < MIN_PATIENTS_A_SIDE:
        raise InputError(
            f"{task.train.source} gives {task.train.n_patients} patient(s) to train on and {task.test.n_patients} to "
            f"test on, but each needs at least {MIN_PATIENTS_A_SIDE} patients."
        )


def _algos(text: str) -> list[str]:
    """The agents that `--algos` names, each once. The clinicians need no fit, so they are left out."""
    from ns_agents import registry
    from ns_envs.errors import InputError

    names = registry.agent_names() if text == "all" else map(str.strip, text.split(","))
    algos = [name for name in dict.fromkeys(names) if name and name != registry.LOGGED_POLICY]
    if not algos:
        raise InputError("--algos names no agent. `ns-bench list` shows them.")
    for algo in algos:
        registry.find(algo)  # a misspelt name fails before any data is read
    return algos


def _plan(
    problem: "Problem", settings: dict[str, dict[str, Any]], args: argparse.Namespace
) -> "tuple[list[Job], dict[str, Crash]]":
    """A job for each agent and seed, and the error of each agent that could not even be made."""
    from ns_agents.bench.runs import plan
    from ns_agents.bench.runs.jobs import Job
    from ns_agents.bench.runs.workers import Crash
    from ns_envs.errors import InputError

    jobs = []
    broken = {}
    for algo, chosen in settings.items():
        try:
            in_effect = plan.shared_settings(algo, args.quick, args.device) | chosen
            jobs += [Job.of(problem, algo, in_effect, seed, timelines=args.timelines) for seed in range(args.seeds)]
        except InputError:
            raise
        except (Exception, SystemExit) as error:  # a plugin that cannot be made must not stop the others
            broken[algo] = Crash.of(error)
    return jobs, broken
