"""`ns-bench regimes`: the value of every regime embedded in a trial table, and which may be the best."""

import argparse
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ns_agents.bench.cli import data_options

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import Console

    from ns_agents.ope.trials.analysis import TrialAnalysis
    from ns_envs.cohort import Cohort

# A regime is starred if part of its value rests on fewer patients than this.
SMALL_GROUP = 5
# The differences of more regimes than this would fill the screen.
MAX_PAIRED_ON_SCREEN = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a trial table: one row a patient (with --stages), or one row a step")
    parser.add_argument("--out", metavar="FILE.csv", help="also write the regimes to this file")
    parser.add_argument("--differences", metavar="FILE.csv", help="write the difference of each two regimes to this")
    data_options.add_table_arguments(parser)


def main(args: argparse.Namespace) -> int:
    from ns_agents.bench.cli import terminal
    from ns_agents.bench.spreadsheet import write_csv
    from ns_agents.bench.text import printable
    from ns_agents.ope.trials.analysis import analyse_trial
    from ns_envs.errors import InputError
    from ns_envs.readers.table.reading import read_table

    out = data_options.output_path(args.out, args.file) if args.out else None
    pairs_out = data_options.output_path(args.differences, args.file) if args.differences else None
    if out and pairs_out and out.resolve() == pairs_out.resolve():
        raise InputError("--out and --differences name the same file.")
    settings = data_options.table_settings(args)
    # With one row a patient, the reader takes `tailor` and records it in the cohort.
    tailor = None if "stages" in settings else settings.pop("tailor", None)
    cohort = read_table(args.file, **settings)
    analysis = analyse_trial(cohort, tailor)
    regimes = _ranked(analysis, cohort)
    on_screen = 1 < len(regimes) <= MAX_PAIRED_ON_SCREEN
    differences = _numbered_differences(analysis, regimes) if on_screen or pairs_out else None

    console = terminal.plain_console()
    console.print(f"{len(regimes)} regimes in {analysis.n_patients:,} {cohort.origin} patients; {_direction(cohort)}")
    _print_regimes(console, regimes, settings.get("stages"))
    if on_screen:
        _print_differences(console, differences, _decimals(regimes))
    for assumption in analysis.assumptions:
        console.print(printable(assumption))
    terminal.print_notes(console, cohort)
    if out:
        write_csv(regimes.assign(data=cohort.origin), out)
    if pairs_out:
        write_csv(differences, pairs_out)
    return 0


def _direction(cohort: "Cohort") -> str:
    if cohort.declared.objective is None:
        return "not ranked. To see which may be the best, add --higher-is-better or --lower-is-better"
    return "lower is better" if cohort.declared.minimised else "higher is better"


def _ranked(analysis: "TrialAnalysis", cohort: "Cohort") -> "pd.DataFrame":
    """The regimes with a number for each: best first if the direction was stated, and otherwise as designed."""
    from ns_agents.ope.trials.analysis import MAX_COMPARED

    regimes = analysis.regimes
    if cohort.declared.objective is not None:
        regimes = regimes.sort_values("value", ascending=cohort.declared.minimised, kind="stable")
        if len(regimes) <= MAX_COMPARED:
            regimes = regimes.assign(may_be_best=regimes.index.isin(analysis.best_set().index))
    return regimes.assign(regime=range(1, len(regimes) + 1))


def _numbered_differences(analysis: "TrialAnalysis", regimes: "pd.DataFrame") -> "pd.DataFrame":
    """Each regime less each later one, by the numbers in `regimes`."""
    pairs = analysis.differences()
    pairs["first"] = pairs["first"].map(regimes["regime"])
    pairs["second"] = pairs["second"].map(regimes["regime"])
    turned = pairs["first"] > pairs["second"]
    pairs.loc[turned, ["first", "second"]] = pairs.loc[turned, ["second", "first"]].to_numpy()
    pairs.loc[turned, ["difference", "low", "high"]] = 0 - pairs.loc[turned, ["difference", "high", "low"]].to_numpy()
    return pairs.sort_values(["first", "second"])


def _print_regimes(console: "Console", regimes: "pd.DataFrame", stage_names: list[str] | None) -> None:
    from ns_agents.bench.cli import terminal

    stages = [column for column in regimes if column.startswith("stage ")]
    headers = ["", *(stage_names or stages)[: len(stages)], "value", "95% interval", "patients"]
    if regimes["unsupported"].any():
        headers.append("unsupported")
    if "may_be_best" in regimes:
        headers.append("may be best")
    terminal.print_table(console, headers, _rows(regimes, stages), labels=len(stages) + 1)
    if (regimes["smallest_group"] < SMALL_GROUP).any():
        console.print(f"* Part of this value rests on fewer than {SMALL_GROUP} patients.")
    if regimes["unsupported"].any():
        console.print(
            "Unsupported: for this share of the patients the value is a guess, since nobody like them received the "
            "regime and was followed to an outcome."
        )
    console.print("Each interval is for one regime or one pair, not for the best of all.")
    if "may_be_best" in regimes:
        console.print("Those that may be best include the best with a chance of 95%, allowing for their number.")


def _rows(regimes: "pd.DataFrame", stages: list[str]) -> Iterator[list[str]]:
    decimals = _decimals(regimes)
    any_unsupported = regimes["unsupported"].any()
    for regime in regimes.to_dict("records"):
        star = "*" if regime["smallest_group"] < SMALL_GROUP else " "
        row = [str(regime["regime"]), *(regime[stage] for stage in stages)]
        row += _estimate(regime["value"], regime["low"], regime["high"], decimals)
        row.append(f"{regime['patients']:,}{star}")
        if any_unsupported:
            row.append(f"{regime['unsupported']:.1%}" if regime["unsupported"] else "")
        if "may_be_best" in regime:
            row.append("yes" if regime["may_be_best"] else "no")
        yield row


def _print_differences(console: "Console", differences: "pd.DataFrame", decimals: int) -> None:
    from ns_agents.bench.cli import terminal

    rows = []
    for pair in differences.itertuples():
        rows.append([f"{pair.first} less {pair.second}", *_estimate(pair.difference, pair.low, pair.high, decimals)])
    terminal.print_table(console, ["regimes", "difference", "95% interval"], rows)


def _decimals(regimes: "pd.DataFrame") -> int:
    return 2 if regimes["value"].abs().max() >= 1 else 4


def _estimate(value: float, low: float, high: float, decimals: int) -> list[str]:
    interval = "undefined" if math.isnan(low) else f"{low:z.{decimals}f} to {high:z.{decimals}f}"
    return ["no outcomes" if math.isnan(value) else f"{value:z.{decimals}f}", interval]
