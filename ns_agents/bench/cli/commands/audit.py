"""`ns-bench audit`."""

import argparse
from pathlib import Path

from ns_agents.bench.cli.work_options import add_work_arguments, positive

SHOWN = [
    "estimator",
    "rmse",
    "bias",
    "coverage",
    "width",
    "rank_correlation",
    "regret",
    "false_better",
    "missed_better",
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--settings", metavar="A,B", help="such as sepsis,oxygen,smart (default: all seven)")
    add("--cohorts", type=positive, default=20, metavar="N", help="cohorts in each setting (default: %(default)s)")
    add("--first-seed", type=int, default=0, metavar="N", help="develop on other seeds than you report (default: 0)")
    add("--fqe-cohorts", type=int, default=1, metavar="N", help="cohorts on which d3rlpy's FQE runs (default: 1)")
    add("--estimator", action="append", default=[], metavar="FILE.py:FUNCTION", help="audit yours too; repeatable")
    add_work_arguments(parser, "runs/audit")


def main(args: argparse.Namespace) -> int:
    from ns_agents import registry
    from ns_agents.bench import results
    from ns_agents.bench.cli import terminal
    from ns_agents.bench.studies.audit import study

    console, out = terminal.plain_console(), Path(args.out or "runs/audit")
    out.mkdir(parents=True, exist_ok=True)
    rows = study.audit(
        {target: registry.resolve(target) for target in args.estimator},
        settings=args.settings.split(",") if args.settings else study.SETTINGS,
        cohorts=args.cohorts,
        first_seed=args.first_seed,
        fqe_cohorts=args.fqe_cohorts,
        n_workers=args.workers,
        cluster=args.cluster,
        console=console,
    )
    scores = study.score(rows)
    results.write_tables({"estimates.csv": rows, "scores.csv": scores}, out)
    for setting, table in scores.groupby("setting", sort=False):
        console.print(f"SIMULATED data: {setting}, {args.cohorts} cohorts of {study.SETTINGS[setting].stays:,} stays.")
        terminal.print_frame(console, table[SHOWN])
    console.print(f"Every estimate and score is in {out}")
    return 0
