"""`ns-bench run`."""

import argparse
from pathlib import Path

from ns_agents.bench.cli import data_options
from ns_agents.bench.cli.work_options import add_work_arguments, positive

QUICK_PATIENTS = 2_500


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--algos",
        default="ns_dqn,cql,ddpg",
        metavar="A,B",
        help="names, file.py:Class, or all (default: %(default)s)",
    )
    add("--seeds", type=positive, metavar="N", help="fits of each agent (default: 3, or 1 with --quick)")
    add("--set", action="append", default=[], metavar="ALGO.KEY=VALUE", help="an agent's setting; repeatable")
    add("--quick", action="store_true", help="a fifth of the updates, one seed and a small simulated cohort")
    add("--cohort-seed", type=int, default=0, metavar="N", help="draws and splits the cohort (default: 0)")
    add("--device", help="where neural agents train, such as cuda")
    add(
        "--timelines",
        type=int,
        metavar="N",
        help="show N patients' stays in the report (default: none if real)",
    )
    add_work_arguments(parser, "a folder under runs/, named after the data and settings")
    data_options.add_data_arguments(parser)


def main(args: argparse.Namespace) -> int:
    import traceback

    from ns_agents import registry
    from ns_agents.bench import results
    from ns_agents.bench.cli import terminal
    from ns_agents.bench.runs import plan, runner, workers
    from ns_agents.bench.runs.jobs import Job, Problem, digest
    from ns_envs.errors import InputError

    names = registry.agent_names() if args.algos == "all" else map(str.strip, args.algos.split(","))
    algos = [name for name in dict.fromkeys(names) if name and name != registry.LOGGED_POLICY]
    if not algos:
        raise InputError("--algos names no agent. `ns-bench list` shows them.")
    if args.cohort_seed < 0:
        raise InputError("--cohort-seed cannot be negative.")
    for algo in algos:
        registry.find(algo)
    settings, seeds = plan.chosen_settings(algos, args.set), args.seeds or (1 if args.quick else 3)
    task = data_options.load(args, seed=args.cohort_seed, n_patients=QUICK_PATIENTS if args.quick else None)
    console, problem = data_options.plain_console(), Problem(task)
    data_options.print_notes(console, task.train)
    timelines = int(task.test.simulated) if args.timelines is None else args.timelines
    jobs, broken = [], {}
    for algo in algos:
        try:
            settings[algo] = plan.shared_settings(algo, args.quick, args.device) | settings[algo]
            jobs += [Job.of(problem, algo, settings[algo], seed, timelines=timelines) for seed in range(seeds)]
        except InputError:
            raise
        except Exception as error:  # a plugin that cannot even be imported must not stop the others
            broken[algo] = workers.Crash(f"{type(error).__name__}: {error}", traceback.format_exc())
    out = Path(args.out or Path("runs", f"{task.name}-{digest([job.key for job in jobs])[:8]}"))
    with runner.running([problem], out, args.workers, args.cluster, console) as run_jobs:
        for algo, crash in broken.items():
            run_jobs.fail(algo, 0, crash)
        fits = [fit for found in run_jobs(jobs) for fit in found]
    asked = {"algos": settings, "seeds": seeds, "quick": args.quick, "cohort_seed": args.cohort_seed}
    asked |= {"task_set": args.task_set, "table": data_options.table_settings(args), "timelines": timelines}
    run = results.assemble(problem, fits, run_jobs.failures, asked)
    terminal.print_run(console, run)
    terminal.print_failures(console, run_jobs.failures)
    results.write_run(run, out)
    console.print(f"report.html, results.csv and policies/ are in {out}")
    return 1 if run.failures else 0
