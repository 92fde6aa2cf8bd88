"""The report's tables as text, and their export to Markdown and LaTeX."""

import math
import re
from dataclasses import dataclass

from ns_agents.bench.report.standings import judged, nurses, standings
from ns_agents.bench.runs.records import Run
from ns_agents.bench.text import printable
from ns_agents.registry import LOGGED_POLICY

LATEX = {letter: "\\" + letter for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After the end of a row, these would be read as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[str]]


def number(value: float, digits: int, sign: str = "") -> str:
    return f"{value:{sign}z,.{digits}f}" if math.isfinite(value) else "n/a"


def with_interval(value: float, low: float, high: float, digits: int, sign: str = "") -> str:
    return "{} ({} to {})".format(*(number(part, digits, sign) for part in (value, low, high)))


def results_table(run: Run) -> Table:
    """A row for each policy. Where there is no support it gives the range that remains, and no value."""
    digits, logged, truth = run.data.decimals, run.data.clinicians, run.data.clinicians_truth
    headers = ["Agent", "Seed", "Verdict", "Value (95% interval)", "Gain over clinicians", "Effective patients"]
    value = with_interval(logged.value, logged.low, logged.high, digits)
    rows, truths = [[LOGGED_POLICY, "", "", value, "", number(logged.ess, 0)]], [truth]
    for fit in (fit for agent in standings(run) for fit in agent.fits):
        verdict, found = judged(fit).verdict, judged(fit).headline
        value = with_interval(found.value, found.low, found.high, digits)
        gain = with_interval(found.gain, found.gain_low, found.gain_high, digits, "+")
        if verdict == "unsupported":
            value, gain = f"unknown ({value.partition('(')[2]}", "unknown"
        rows.append([fit.algo, str(fit.seed), verdict, value, gain, number(judged(fit).ess, 0)])
        truths.append(fit.truth)
    if truth:
        headers.append("True value (standard error)")
        for row, known in zip(rows, truths, strict=True):
            row.append(f"{number(known.value, digits)} ({number(known.error, digits)})" if known else "")
    rows += [[failure.algo, str(failure.seed), "failed", *[""] * (len(headers) - 3)] for failure in run.failures]
    return Table(headers, rows)


def nurse_table(run: Run) -> Table:
    """Each nurse's middle seed, then the baseline when it may make as many requests."""
    rows = []
    for agent in nurses(run):
        found = agent.typical.summary["nurse"]
        now = next((row for row in found["leads"] if row["lead"] == 0), None)
        for name, who, caught in ((agent.name, "nurse", "caught"), ("its baseline", "baseline", "caught_by_baseline")):
            area, low, high = now[who] if now else (math.nan,) * 3
            wrong = [_out_of(found[total] - found[caught], found[total]) for total in ("changes", "requests")]
            requests = f"{found['requests'] / found['steps']:.0%} of steps"
            rows.append([name, with_interval(area, low, high, 2) if now else "n/a", requests, *wrong])
    return Table(["Nurse", "AUROC (95% interval)", "Requests", "Changes missed", "Requests unnecessary"], rows)


def _out_of(part: float, whole: float) -> str:
    return f"{part:z,.0f} of {whole:,.0f} ({part / whole:z.0%})" if whole >= 0.5 else "n/a"


def _caption(run: Run) -> str:
    data = run.data
    return f"{data.origin.capitalize()} data from {data.source}: mean return on {data.test_stays:,} held-out stays."


def to_markdown(run: Run) -> str:
    """The table of results, under a line that names the data."""

    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.)", r"\\\1", printable(text))

    table = results_table(run)
    head, *rows = ("| " + " | ".join(map(escaped, row)) + " |" for row in [table.headers, *table.rows])
    return "\n".join([escaped(_caption(run)), "", head, "|:--" + "|--:" * (len(table.headers) - 1) + "|", *rows, ""])


def to_latex(run: Run) -> str:
    """The table of results, for a document that loads `booktabs`."""

    def escaped(text: str) -> str:
        return printable(text).translate(str.maketrans(LATEX))

    table = results_table(run)
    head, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in [table.headers, *table.rows])
    lines = [r"\begin{table}", r"\centering\scriptsize", rf"\caption{{{escaped(_caption(run))}}}"]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.headers) - 1)}}}", r"\toprule", head, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])
