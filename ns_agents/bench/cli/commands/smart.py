"""`ns-bench smart`: the projection IRL paper's tables and figures, held against the simulator's truth."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

# Option: default, least, most, meaning.
SIZES = {
    "trials": (100, 2, 1_000, "trials of 6,000 patients drawn for the regret"),
    "seeds": (240, 1, 2_400, "runs of each learner and reward, rounded up to a multiple of the 12 profiles"),
    "episodes": (5_000, 10, 50_000, "episodes in each run"),
    "seed": (0, 0, 2**32, "seed of the first trial"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("runs/smart"), help="folder (default %(default)s)")
    for name, (default, _, _, meaning) in SIZES.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{meaning} (default %(default)s)")


def main(args: argparse.Namespace) -> int:
    from ns_agents.bench.spreadsheet import write_csv
    from ns_agents.bench.studies.smart import figures, learning, trials
    from ns_envs.errors import InputError

    for name, (_, least, most, _) in SIZES.items():
        if not least <= getattr(args, name) <= most:
            raise InputError(f"--{name} must be from {least:,} to {most:,}, not {getattr(args, name):,}.")
    args.out.mkdir(parents=True, exist_ok=True)
    truth, runs_per_profile = trials.Truth(), -(-args.seeds // len(trials.PROFILES))
    drawn = [trials.Trial(truth, args.seed + i) for i in range(max(args.trials, runs_per_profile))]
    curves, convergence = learning.learning_curves(drawn[:runs_per_profile], args.episodes, args.seed)
    tables = {
        "margins": trials.margins(drawn[0]),
        "stops": trials.stops(drawn[: args.trials]),
        "rewards_and_values": trials.rewards_and_values(drawn[0]),
        "treatment_values": trials.treatment_values(drawn[0]),
        "regimes": trials.regimes(drawn[0]),
        "regret": trials.regrets(drawn[: args.trials]),
        "learning_curves": curves,
        "convergence": convergence,
    }
    for name, table in tables.items():
        write_csv(table, args.out / f"{name}.csv")
        if name in figures.FIGURES:
            figures.save(name, table, args.out)
    _summarise(tables, args)
    return 0


def _summarise(tables: "dict[str, pd.DataFrame]", args: argparse.Namespace) -> None:
    from rich.console import Console
    from rich.table import Table

    from ns_agents.bench.studies.smart.learning import Z_95

    def episodes(count: float) -> str:
        return f"{count:,.0f}" if count <= args.episodes else f">{args.episodes:,}"

    console, stops = Console(markup=False, highlight=False), tables["stops"]
    med_first = (stops["first_treatment"][stops["profile"] == "M-O-L"] == "MED").sum()
    console.print(
        f"Simulated data. With the paper's settings, IRL stopped within {stops['iterations'].max()} "
        f"iterations in all {len(stops):,} fits, at a median floor of {stops['floor'].median():.4f}. "
        f"Its regime for M-O-L starts with MED in {med_first} of {args.trials} trials."
    )
    regret = Table("Method", "Regret, points (95%)", title=f"Success lost over {args.trials} trials")
    for method, lost in tables["regret"].groupby("method", sort=False)["regret"]:
        regret.add_row(str(method), f"{100 * lost.mean():.2f} ± {100 * Z_95 * lost.sem():.2f}")
    columns = ("Learner", "Reward", "Median (95%)", "Paper", "Converged", "True success")
    converge = Table(*columns, title=f"Episodes to converge, {tables['convergence']['runs'].iloc[0]} runs each")
    for row in tables["convergence"].itertuples():
        converge.add_row(
            row.learner,
            row.reward,
            f"{episodes(row.median)} ({episodes(row.low)} to {episodes(row.high)})",
            f"{row.paper:.0f}" if row.paper > 0 else "",
            f"{row.converged:.0%}",
            f"{row.success:.3f} ± {row.success_high - row.success:.3f}",
        )
    best = tables["learning_curves"]["best_success"].iloc[0]
    console.print(regret, converge, f"The best regimes reach {best:.3f}. Figures and tables: {args.out}")
