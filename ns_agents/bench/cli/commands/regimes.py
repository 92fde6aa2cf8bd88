"""`ns-bench regimes`: the value and interval of every regime embedded in a trial table."""

import argparse

from ns_agents.bench.cli import data_options

SMALL_GROUP = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a trial table: one row a patient (with --stages), or one row a step")
    parser.add_argument("--out", metavar="FILE.csv", help="also write the table to this file")
    data_options.add_table_arguments(parser)


def main(args: argparse.Namespace) -> int:
    from rich.table import Table
    from rich.text import Text

    from ns_agents.bench.spreadsheet import write_csv
    from ns_agents.ope.regimes import embedded_regimes
    from ns_envs.readers.table.reading import read_table

    out = args.out and data_options.output_path(args.out, args.file)
    settings = data_options.table_settings(args)
    tailor = None if "stages" in settings else settings.pop("tailor", None)
    cohort = read_table(args.file, **settings)
    regimes = embedded_regimes(cohort, tailor).sort_values("value", ascending=False, kind="stable")
    if settings.get("lower_is_better"):  # back to the outcome's own sign
        regimes[["value", "low", "high"]] = 0 - regimes[["value", "high", "low"]].to_numpy()
    stages = list(regimes.columns[: cohort.lengths.max()])
    table = Table(box=None, pad_edge=False)
    for name in settings.get("stages", stages)[: len(stages)]:
        table.add_column(Text(data_options.printable(name)), overflow="fold")
    for name in ("value", "95% interval", "patients"):
        table.add_column(name, justify="right", no_wrap=True)
    decimals = 2 if regimes["value"].abs().max() >= 1 else 4
    for row in regimes.to_dict("records"):
        value, low, high = (f"{row[name]:.{decimals}f}" for name in ("value", "low", "high"))
        patients = f"{row['patients']:,}" + ("*" if row["smallest_group"] < SMALL_GROUP else " ")
        rules = (Text(data_options.printable(row[stage])) for stage in stages)
        table.add_row(*rules, value, "undefined" if low == "nan" else f"{low} to {high}", patients)
    console = data_options.plain_console()
    direction = "lower" if settings.get("lower_is_better") else "higher"
    console.print(f"{len(regimes)} regimes in {len(cohort):,} {cohort.origin} patients; {direction} is better")
    console.print(table)
    if (regimes["smallest_group"] < SMALL_GROUP).any():
        console.print(f"* Part of this value rests on fewer than {SMALL_GROUP} patients.")
    console.print("Treatments are taken to be randomised. Each interval is for one regime, not for the best of all.")
    data_options.print_notes(console, cohort)
    if out:
        write_csv(regimes.assign(data=cohort.origin), out)
    return 0
