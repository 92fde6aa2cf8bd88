"""The report's tables, with every cell as text."""

import math
from dataclasses import dataclass

from ns_agents.bench.report.standings import nurses, standings
from ns_agents.bench.runs.records import Auroc, EarlyWarning, Fit, Run
from ns_agents.registry import LOGGED_POLICY
from ns_envs.rollout import TrueValue

AUROC_DECIMALS = 2


@dataclass(frozen=True)
class Table:
    """The name of each column, and each row's cells."""

    headers: list[str]
    rows: list[list[str]]


def number(value: float, digits: int, sign: str = "") -> str:
    """A number with so many decimals, or "n/a".

    With a `sign` of "+" it always shows its sign, even where it rounds to zero: an interval that starts just below
    zero must not seem to start above it.
    """
    if not math.isfinite(value):
        return "n/a"
    if sign and value < 0:
        return f"{value:,.{digits}f}"
    return f"{value:{sign}z,.{digits}f}"


def interval(low: float, high: float, digits: int, sign: str = "") -> str:
    """Such as "(1.0 to 2.0)"."""
    return f"({number(low, digits, sign)} to {number(high, digits, sign)})"


def with_interval(value: float, low: float, high: float, digits: int, sign: str = "") -> str:
    """Such as "1.5 (1.0 to 2.0)"."""
    return f"{number(value, digits, sign)} {interval(low, high, digits, sign)}"


def results_table(run: Run) -> Table:
    """A row for each policy. Where there is no support it gives the range that remains, and no value."""
    data = run.data
    digits = data.decimals
    fits = [fit for agent in standings(run) for fit in agent.fits]
    headers = ["Agent", "Seed", "Verdict", "Value (95% interval)", "Gain over clinicians", "Effective patients"]
    logged_value = with_interval(data.clinicians.value, data.clinicians.low, data.clinicians.high, digits)
    rows = [[LOGGED_POLICY, "", "", logged_value, "", number(data.clinicians.ess, 0)]]
    rows += [_fit_row(fit, digits) for fit in fits]
    if data.clinicians_truth:
        headers.append("True value (standard error)")
        truths = [data.clinicians_truth, *(fit.truth for fit in fits)]
        for row, truth in zip(rows, truths, strict=True):
            row.append(_truth_cell(truth, digits))
    for failure in run.failures:
        row = [failure.algo, str(failure.seed), "failed"]
        rows.append(row + [""] * (len(headers) - len(row)))
    return Table(headers, rows)


def _fit_row(fit: Fit, digits: int) -> list[str]:
    headline = fit.result.headline
    if fit.supported:
        value = with_interval(headline.value, headline.low, headline.high, digits)
        gain = with_interval(headline.gain, headline.gain_low, headline.gain_high, digits, "+")
    else:
        value = f"unknown {interval(headline.low, headline.high, digits)}"
        gain = "unknown"
    return [fit.algo, str(fit.seed), fit.result.verdict, value, gain, number(fit.result.effective_patients, 0)]


def _truth_cell(truth: TrueValue | None, digits: int) -> str:
    return f"{number(truth.value, digits)} ({number(truth.error, digits)})" if truth else ""


def nurse_table(run: Run) -> Table:
    """Each nurse's middle seed, then the baseline when it may make as many requests."""
    rows = []
    for name, warning in nurses(run).items():
        same_step = next((lead for lead in warning.leads if lead.lead == 0), None)
        nurse_auroc = same_step.nurse if same_step else None
        baseline_auroc = same_step.baseline if same_step else None
        rows.append([name, *_warning_cells(warning, nurse_auroc, warning.caught)])
        rows.append(["its baseline", *_warning_cells(warning, baseline_auroc, warning.caught_by_baseline)])
    return Table(["Nurse", "AUROC (95% interval)", "Requests", "Changes missed", "Requests unnecessary"], rows)


def _warning_cells(warning: EarlyWarning, auroc: Auroc | None, caught: float) -> list[str]:
    return [
        with_interval(*auroc, AUROC_DECIMALS) if auroc else "n/a",
        f"{warning.requests / warning.steps:.0%} of steps",
        _out_of(warning.changes - caught, warning.changes),
        _out_of(warning.requests - caught, warning.requests),
    ]


def _out_of(part: float, whole: float) -> str:
    rounds_to_nothing = whole < 0.5
    return "n/a" if rounds_to_nothing else f"{part:z,.0f} of {whole:,.0f} ({part / whole:z.0%})"
