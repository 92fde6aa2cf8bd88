"""Figures of the policies' values, and of the evidence behind them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ns_agents.bench.report.standings import judged, standings
from ns_agents.bench.report.style import (
    BLUE,
    FAINT,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PALETTE,
    RULE,
    SIZE,
    calm,
    key,
    literal,
    name_rows,
    new_figure,
)
from ns_agents.bench.runs.records import Fit, Run
from ns_agents.ope.estimate import Estimate
from ns_agents.ope.evaluation import MAX_UNSUPPORTED, MIN_EFFECTIVE_PATIENTS
from ns_agents.registry import LOGGED_POLICY

COLOURS = {"better": GREEN, "inconclusive": BLUE, "worse": ORANGE, "unsupported": FAINT}
TRUTH: dict[str, Any] = {"marker": "x", "color": INK, "ls": "", "ms": 4.5, "mew": 1.1}
CLINICIANS: dict[str, Any] = {"color": GREY, "lw": 0.9}
LIMIT: dict[str, Any] = {"color": ORANGE, "lw": 0.9, "ls": ":"}
ESTIMATOR_NAMES = {
    "is": "Ordinary IS",
    "wis": "Weighted IS",
    "wis_paper": "Paper's WIS",
    "pdis": "Per-decision IS",
    "pdwis": "Per-decision WIS",
    "dr": "Doubly robust",
    "wdr": "Weighted DR",
    "fqe": "Fitted Q",
    "model": "Fitted model",
}


def _span(run: Run, margin: float, also: Sequence[float] = ()) -> tuple[float, float]:
    """Room for all that is known. The intervals of unsupported policies do not count."""
    known = [run.data.clinicians, *(judged(fit).headline for fit in run.fits if judged(fit).verdict != "unsupported")]
    truths = [run.data.clinicians_truth, *(fit.truth for fit in run.fits)]
    ends = [end for found in known for end in (found.low, found.high)] + [truth.value for truth in truths if truth]
    ends = [end for end in [*ends, *also] if math.isfinite(end)] or [0]
    room = margin * (max(ends) - min(ends)) or 1
    return min(ends) - room, max(ends) + room


def _draw(
    axes: Axes, places: Sequence[float], found: Sequence[Estimate], colour: str, size: float, dots: bool = True
) -> None:
    """Intervals, with an arrow where one runs off the axis. Without `dots` they are dashed and show no value."""
    left, right = axes.get_xlim()
    y = np.asarray(places, float)
    value, low, high = np.array([(one.value, one.low, one.high) for one in found]).reshape(-1, 3).T
    ends = np.column_stack([low.clip(left, right), high.clip(left, right), np.full(len(y), np.nan)])
    axes.plot(ends.ravel(), y.repeat(3), color=colour, lw=size / (3 if dots else 5), ls="-" if dots else (0, (3, 2)))
    marks = [(value, (left <= value) & (value <= right) & dots, "o")]
    marks += [(np.full(len(y), left), low < left, "<"), (np.full(len(y), right), high > right, ">")]
    for x, shown, marker in marks:
        if shown.any():
            axes.plot(x[shown], y[shown], marker, color=colour, ms=size, mew=0, clip_on=False, in_layout=False)


def _mark_truth(axes: Axes, places: Sequence[float], fits: Sequence[Fit], size: float) -> None:
    (crosses,) = axes.plot([fit.truth.value if fit.truth else math.nan for fit in fits], places, **TRUTH)
    crosses.set_markersize(size)


def plot_intervals(run: Run) -> Figure:
    """Each seed's headline interval against the clinicians' line, with the truth where it is known."""
    agents, data = standings(run), run.data
    seeds = max((len(agent.fits) for agent in agents), default=1)
    figure = new_figure(1 + (len(agents) + 1) * (0.22 + 0.04 * min(seeds, 5)), data.origin)
    axes, size = calm(figure.subplots(), "Mean return, with 95% interval (higher is better)"), 5 if seeds < 3 else 3.5
    axes.set_xlim(_span(run, 0.12 if any(agent.supported for agent in agents) else 0.5))
    name_rows(axes, [LOGGED_POLICY, *(agent.name for agent in agents)])
    axes.axvspan(data.clinicians.low, data.clinicians.high, color=RULE, alpha=0.6, lw=0)
    axes.axvline(data.clinicians.value, **CLINICIANS)
    _draw(axes, [0], [data.clinicians], GREY, 5)
    placed = [
        (row + min(0.25, 0.7 / seeds) * (i - (len(agent.fits) - 1) / 2), fit)
        for row, agent in enumerate(agents, 1)
        for i, fit in enumerate(agent.fits)
    ]
    entries: dict[str, dict[str, Any]] = {}
    for verdict, colour in COLOURS.items():
        if chosen := [(place, judged(fit).headline) for place, fit in placed if judged(fit).verdict == verdict]:
            known = verdict != "unsupported"
            _draw(axes, [place for place, _ in chosen], [found for _, found in chosen], colour, size, known)
            entries[verdict] = {"color": colour} | ({"marker": "o", "ms": 4} if known else {"ls": "--", "lw": 1})
    if data.clinicians_truth:
        axes.plot(data.clinicians_truth.value, 0, **TRUTH)
        _mark_truth(axes, [place for place, _ in placed], [fit for _, fit in placed], size)
        entries["true value"] = TRUTH
    if entries:
        key(figure, entries, 5)
    return figure


def plot_estimators(run: Run) -> Figure:
    """A panel for each estimator, showing each agent's middle seed."""
    agents = standings(run)
    fits = [agent.typical for agent in agents]
    names = list(dict.fromkeys(name for fit in fits for name in judged(fit).estimates))
    n_rows = max(math.ceil(len(names) / 3), 1)
    figure = new_figure(0.5 + n_rows * (0.6 + 0.145 * len(agents)), run.data.origin)
    panels = figure.subplots(n_rows, 3, squeeze=False).ravel()
    span = _span(run, 0.6, [judged(fit).value for fit in fits])
    for place, (axes, name) in enumerate(zip(panels, names, strict=False)):
        calm(axes, title=literal(ESTIMATOR_NAMES.get(name, name), 16), ticks=3).set_xlim(span)
        name_rows(axes, [] if place % 3 else [agent.name for agent in agents])
        axes.set_ylim(len(agents) - 0.4, -0.6)
        axes.axvline(run.data.clinicians.value, **CLINICIANS)
        for colour, unsupported in ((BLUE, False), (FAINT, True)):
            rows = [row for row, fit in enumerate(fits) if (judged(fit).verdict == "unsupported") == unsupported]
            _draw(axes, rows, [judged(fits[row]).estimates.get(name, Estimate()) for row in rows], colour, 3.5)
        _mark_truth(axes, range(len(fits)), fits, 3.5)
    for spare in panels[len(names) :]:
        spare.remove()
    entries = {"supported": {"color": BLUE}, "unsupported": {"color": FAINT}, LOGGED_POLICY: CLINICIANS}
    key(figure, entries | ({"true value": TRUTH} if run.data.clinicians_truth else {}), 4)
    return figure


def plot_support(run: Run) -> Figure:
    """Effective patients, and the share of actions never logged in their state, for every seed."""
    agents = standings(run)
    figure = new_figure(1.15 + 0.2 * len(agents), run.data.origin)
    patients, untried = figure.subplots(1, 2)
    calm(patients, "Effective patients", ticks=3).set(xscale="symlog", xlim=(-0.2, 1.5 * max(run.data.test_stays, 50)))
    calm(untried, "Actions never tried", ticks=3).set_xlim(-0.05, 1.05)
    patients.xaxis.set_major_formatter("{x:,.0f}")
    patients.minorticks_off()
    untried.xaxis.set_major_formatter(PercentFormatter(1, 0))
    placed = [(row, judged(fit)) for row, agent in enumerate(agents) for fit in agent.fits]
    colours = [FAINT if found.verdict == "unsupported" else BLUE for _, found in placed]
    for axes, field, limit in ((patients, "ess", MIN_EFFECTIVE_PATIENTS), (untried, "unsupported", MAX_UNSUPPORTED)):
        name_rows(axes, [agent.name for agent in agents])
        axes.grid(axis="y", color=RULE, lw=0.6)
        axes.axvline(limit, **LIMIT)
        values = [getattr(found.diagnostics, field) for _, found in placed]
        axes.scatter(values, [row for row, _ in placed], s=20, c=colours, lw=0, zorder=3)
    untried.tick_params(labelleft=False)
    dot = {"marker": "o", "ls": "", "ms": 4}
    key(figure, {"supported": dot | {"color": BLUE}, "unsupported": dot | {"color": FAINT}, "limit": LIMIT})
    return figure


def plot_weights(run: Run) -> Figure:
    """How much of the importance weight the heaviest patients hold. The first six agents are named."""
    figure, entries = new_figure(2.7, run.data.origin), {}
    axes = calm(figure.subplots(), "Patients, heaviest first", "Share of all the weight")
    curves = {agent.name: np.array(agent.typical.summary["weights"]) for agent in standings(run)}
    curves = {name: curve for name, curve in curves.items() if curve[:, 1].any()}
    for place, (name, curve) in enumerate(curves.items()):
        named = place < len(PALETTE)
        look: dict[str, Any] = {"color": PALETTE[place], "lw": 1.4} if named else {"color": FAINT, "lw": 0.6}
        axes.plot(*curve.T, **look, zorder=2 + named)
        entries[f" {literal(name)}" if named else "the others"] = look  # a legend hides labels that start with _
    n_patients = max((curve[-1, 0] for curve in curves.values()), default=run.data.test_stays)
    equal, entries["equal weights"] = np.geomspace(1, n_patients), CLINICIANS | {"ls": "--"}
    axes.plot(equal, equal / n_patients, **entries["equal weights"])
    axes.set(xscale="log", xmargin=0, ylim=(0, 1.03))
    axes.minorticks_off()
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    key(figure, entries)
    return figure


def plot_calibration(run: Run) -> Figure:
    """The fitted behaviour model on held-out patients. Recorded propensities leave nothing to draw."""
    figure, bins = new_figure(2.7, run.data.origin), judged(run.fits[0]).behaviour.calibration if run.fits else []
    axes = calm(figure.subplots(), "Predicted chance of a treatment", "How often it was given")
    axes.plot([0, 1], [0, 1], **CLINICIANS, ls="--")
    if bins:
        predicted, observed, size = np.array(bins).T
        axes.plot(predicted, observed, color=BLUE, lw=1)
        axes.scatter(predicted, observed, s=8 + 70 * np.sqrt(size / size.max()), color=BLUE, lw=0, clip_on=False)
    else:
        axes.text(0.03, 0.9, "No behaviour model was fitted.", size=SIZE, color=GREY)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    return figure
