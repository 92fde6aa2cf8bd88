"""`ns-bench regimes`: the value and interval of every regime embedded in a trial table."""

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ns_agents.bench.cli import data_options

if TYPE_CHECKING:
    import pandas as pd

# A regime is starred if part of its value rests on fewer patients than this.
SMALL_GROUP = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a trial table: one row a patient (with --stages), or one row a step")
    parser.add_argument("--out", metavar="FILE.csv", help="also write the table to this file")
    data_options.add_table_arguments(parser)


def main(args: argparse.Namespace) -> int:
    from ns_agents.bench.cli import terminal
    from ns_agents.bench.spreadsheet import write_csv
    from ns_agents.ope.regimes import embedded_regimes
    from ns_envs.readers.table.reading import read_table

    out = data_options.output_path(args.out, args.file) if args.out else None
    settings = data_options.table_settings(args)
    # With one row a patient, the reader takes `tailor` and records it in the cohort.
    tailor = None if "stages" in settings else settings.pop("tailor", None)
    cohort = read_table(args.file, **settings)
    regimes = embedded_regimes(cohort, tailor).sort_values("value", ascending=False, kind="stable")
    if settings.get("lower_is_better"):  # back to the outcome's own sign
        regimes[["value", "low", "high"]] = 0 - regimes[["value", "high", "low"]].to_numpy()

    console = terminal.plain_console()
    direction = "lower" if settings.get("lower_is_better") else "higher"
    console.print(f"{len(regimes)} regimes in {len(cohort):,} {cohort.origin} patients; {direction} is better")
    stages = list(regimes.columns[: cohort.lengths.max()])
    stage_names = settings.get("stages", stages)[: len(stages)]
    headers = [*stage_names, "value", "95% interval", "patients"]
    terminal.print_table(console, headers, _rows(regimes, stages), labels=len(stages))
    if (regimes["smallest_group"] < SMALL_GROUP).any():
        console.print(f"* Part of this value rests on fewer than {SMALL_GROUP} patients.")
    console.print("Treatments are taken to be randomised. Each interval is for one regime, not for the best of all.")
    terminal.print_notes(console, cohort)
    if out:
        write_csv(regimes.assign(data=cohort.origin), out)
    return 0


def _rows(regimes: "pd.DataFrame", stages: list[str]) -> Iterator[list[str]]:
    """Each regime's rule at every stage, then its value, its interval and its number of patients."""
    decimals = 2 if regimes["value"].abs().max() >= 1 else 4
    for regime in regimes.to_dict("records"):
        rules = [regime[stage] for stage in stages]
        value, low, high = (f"{regime[name]:.{decimals}f}" for name in ("value", "low", "high"))
        interval = "undefined" if low == "nan" else f"{low} to {high}"
        star = "*" if regime["smallest_group"] < SMALL_GROUP else " "
        yield [*rules, value, interval, f"{regime['patients']:,}{star}"]
