"""A run's results in the terminal."""

import math

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from ns_agents.bench.cli.data_options import printable
from ns_agents.bench.runs.records import Failure, Run
from ns_agents.ope.estimate import Estimate
from ns_agents.ope.evaluation import MIN_EFFECTIVE_PATIENTS
from ns_agents.registry import LOGGED_POLICY
from ns_envs.rollout import TrueValue


def decimals_for(run: Run) -> int:
    """Enough to show two figures of the clinicians' interval."""
    width = run.data.clinicians.high - run.data.clinicians.low
    return max(2, 1 - math.floor(math.log10(width))) if width > 1e-9 else 2


def print_table(console: Console, headers: list[str], rows: list[list[str]]) -> None:
    """Never wraps or cuts a cell, however narrow the terminal."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for place, header in enumerate(headers):
        table.add_column(header, justify="right" if place else "left", no_wrap=True)
    for row in rows:
        table.add_row(*map(printable, row))
    table.width = console.measure(table, options=console.options.update(width=10_000)).maximum
    console.print(table, crop=False)


def print_frame(console: Console, frame: pd.DataFrame) -> None:
    cells = frame.map(lambda cell: str(cell) if isinstance(cell, str | int) else "" if pd.isna(cell) else f"{cell:.4g}")
    print_table(console, [column.replace("_", " ") for column in frame], cells.to_numpy().tolist())


def print_run(console: Console, run: Run) -> None:
    data, digits = run.data, decimals_for(run)

    def row(algo: str, seed: str, found: Estimate, ess: float, verdict: str, truth: TrueValue | None) -> list[str]:
        value = "unknown" if verdict == "unsupported" else f"{found.value:.{digits}f}"
        cells = [algo, seed, value, f"{found.low:.{digits}f} to {found.high:.{digits}f}", f"{ess:,.0f}", verdict]
        return cells + ([f"{truth.value:.{digits}f} +/- {truth.error:.{digits}f}"] if truth else [])

    rows = [row(LOGGED_POLICY, "", data.clinicians, data.clinicians.ess, "", data.clinicians_truth)]
    reasons: dict[str, str] = {}
    for fit in run.fits:
        if found := fit.evaluation:
            rows.append(row(fit.algo, str(fit.seed), found.headline, found.ess, found.verdict, fit.truth))
            reasons.setdefault(fit.algo, f"{fit.algo}, seed {fit.seed}: {found.reason}")
    console.print(printable(f"{data.origin.upper()} data: {data.source}."))
    console.print(f"{data.train_stays:,} stays to train and validate, {data.test_stays:,} to test.")
    headers = ["agent", "seed", "value", "95% interval", "ESS", "verdict", "true value"]
    print_table(console, headers[: len(rows[0])], rows)
    for reason in reasons.values():
        console.print(printable(reason))
    if data.test_stays < 2 * MIN_EFFECTIVE_PATIENTS:
        console.print(
            f"A verdict needs {MIN_EFFECTIVE_PATIENTS} effective test patients, so this cohort is too small for most. "
            "For a trial, `ns-bench regimes` uses every patient."
        )
    for algo in sorted({fit.algo for fit in run.fits} - {fit.algo for fit in run.fits if fit.policy_file}):
        console.print(printable(f"The policy of {algo} was not stored, as it has no arrays() method."))


def print_failures(console: Console, failures: list[Failure]) -> None:
    for failure in failures:
        console.print(printable(f"FAILED {failure.algo}, seed {failure.seed}: {failure.error}"))
