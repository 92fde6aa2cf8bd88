"""`ns-bench paper`: the NurSpecialist paper's experiment, with ablations and a sweep."""

import argparse
from dataclasses import replace
from pathlib import Path

from ns_agents.bench.cli.work_options import add_work_arguments, positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", metavar="DIR", help="the PhysioNet 2012 files (default: the oxygen simulator stands in)")
    add("--sepsis-data", metavar="FILE", help="an AI Clinician table (default: the ICU-Sepsis MDP)")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--full", action="store_true", help="the paper's whole protocol: thousands of fits")
    size.add_argument("--quick", action="store_true", help="a tiny run that only shows that everything works")
    add("--trials", type=positive, metavar="N", help="search N points of the paper's grid, on validation stays")
    add("--device", help="where neural agents train, such as cuda")
    add_work_arguments(parser, "runs/paper-PROTOCOL")


def main(args: argparse.Namespace) -> int:
    from ns_agents.bench import results
    from ns_agents.bench.cli import run_output, terminal
    from ns_agents.bench.runs import runner
    from ns_agents.bench.runs.locking import claimed
    from ns_agents.bench.studies.paper import protocol as paper
    from ns_agents.bench.studies.paper import study, tables

    if args.full:
        protocol = paper.FULL
    elif args.quick:
        protocol = paper.QUICK
    else:
        protocol = paper.REDUCED
    if args.trials:
        protocol = replace(protocol, trials=args.trials)
    console = terminal.plain_console()
    out = Path(args.out or f"runs/paper-{protocol.name}")
    problems = study.problems(protocol, args.data, args.sepsis_data)
    with claimed(out):
        with runner.running(list(problems.values()), out, args.workers, args.cluster, console) as run_jobs:
            experiment = study.Study(protocol, problems, run_jobs, args.device)
            runs = experiment.run()

        for task in paper.BEHAVIOUR:
            run_output.write_folder(runs[task], out / task)
        files = {
            "table1.csv": tables.table_one(runs),
            "ablations.csv": tables.ablations(runs),
            "sweep.csv": tables.sweep(runs),
        }
        results.write_tables(files, out)
    for name, table in files.items():
        console.print(name if name == "table1.csv" else f"{name} (SIMULATED sepsis)")
        terminal.print_frame(console, table)
    for name in problems:
        if failures := experiment.failures(name):
            console.print(f"On {name}:")
            run_output.print_failures(console, failures)
    console.print(f"The tables, and a report for each task, are in {out}")
    return 1 if run_jobs.failures else 0
