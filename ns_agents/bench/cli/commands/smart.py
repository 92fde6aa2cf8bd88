"""`ns-bench smart`: the projection IRL paper's tables and figures, held against the simulator's truth."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import Console


class Size(NamedTuple):
    """A flag that takes a whole number."""

    default: int
    least: int
    most: int
    meaning: str


SIZES = {
    "trials": Size(100, 2, 1_000, "trials of 6,000 patients drawn for the regret"),
    "seeds": Size(240, 1, 2_400, "runs of each learner and reward, rounded up to a multiple of the 12 profiles"),
    "episodes": Size(5_000, 10, 50_000, "episodes in each run"),
    "seed": Size(0, 0, 2**32, "seed of the first trial"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("runs/smart"), help="folder (default %(default)s)")
    for name, size in SIZES.items():
        parser.add_argument(f"--{name}", type=int, default=size.default, help=f"{size.meaning} (default %(default)s)")


def main(args: argparse.Namespace) -> int:
    from ns_agents.bench.cli import terminal
    from ns_agents.bench.runs.locking import claimed
    from ns_agents.bench.spreadsheet import write_csv
    from ns_agents.bench.studies.smart import figures, study
    from ns_envs.errors import InputError

    for name, size in SIZES.items():
        value = getattr(args, name)
        if not size.least <= value <= size.most:
            raise InputError(f"--{name} must be from {size.least:,} to {size.most:,}, not {value:,}.")
    with claimed(args.out):
        tables = study.run(args.trials, args.seeds, args.episodes, args.seed)
        for name, table in tables.items():
            write_csv(table, args.out / f"{name}.csv")
            if name in figures.FIGURES:
                figures.save(name, table, args.out)

    console = terminal.plain_console()
    _print_stops(console, tables["stops"], args.trials)
    _print_regret(console, tables["regret"], args.trials)
    _print_convergence(console, tables["convergence"], args.episodes)
    best = tables["learning_curves"]["best_success"].iloc[0]
    console.print(f"The best regimes reach {best:.3f}. Figures and tables: {args.out}")
    return 0


def _print_stops(console: "Console", stops: "pd.DataFrame", n_trials: int) -> None:
    first_treatments = stops.loc[stops["profile"] == "M-O-L", "first_treatment"]
    console.print(
        f"Simulated data. With the paper's settings, IRL stopped within {stops['iterations'].max()} "
        f"iterations in all {len(stops):,} fits, at a median floor of {stops['floor'].median():.4f}. "
        f"Its regime for M-O-L starts with MED in {(first_treatments == 'MED').sum()} of {n_trials} trials."
    )


def _print_regret(console: "Console", regret: "pd.DataFrame", n_trials: int) -> None:
    from ns_agents.bench.cli import terminal
    from ns_agents.ope.estimate import Z_95

    rows = [
        [str(method), f"{100 * lost.mean():.2f} ± {100 * Z_95 * lost.sem():.2f}"]
        for method, lost in regret.groupby("method", sort=False)["regret"]
    ]
    console.print(f"Success lost over {n_trials} trials:")
    terminal.print_table(console, ["Method", "Regret, points (95%)"], rows)


def _print_convergence(console: "Console", convergence: "pd.DataFrame", limit: int) -> None:
    from ns_agents.bench.cli import terminal

    def episodes(count: float) -> str:
        return f"{count:,.0f}" if count <= limit else f">{limit:,}"

    rows = [
        [
            row.learner,
            row.reward,
            f"{episodes(row.median)} ({episodes(row.low)} to {episodes(row.high)})",
            f"{row.paper:.0f}" if row.paper > 0 else "",
            f"{row.converged:.0%}",
            f"{row.success:.3f} ± {row.success_high - row.success:.3f}",
        ]
        for row in convergence.itertuples()
    ]
    console.print(f"Episodes to converge, {convergence['runs'].iloc[0]} runs each:")
    headers = ["Learner", "Reward", "Median (95%)", "Paper", "Converged", "True success"]
    terminal.print_table(console, headers, rows, labels=2)
