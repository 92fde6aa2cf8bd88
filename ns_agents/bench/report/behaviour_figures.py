"""Figures of how the agents learned, and of what they and their nurses would do."""

import math
import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ns_agents.bench.report.standings import judged, nurses, standings
from ns_agents.bench.report.style import (
    BLUE,
    FAINT,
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
from ns_agents.bench.runs.records import Run
from ns_agents.registry import LOGGED_POLICY
from ns_envs.errors import InputError

SHADES = LinearSegmentedColormap.from_list("shades", ["#f5f8fa", "#7db7da", "#084c7a"])
MAX_COLUMNS = 12
DOSE_PAIR = re.compile(r"(.{1,80}?)[ =:]*(\d{1,3})[ ,;/]+(.{1,80}?)[ =:]*(\d{1,3})")


def dose_grid(actions: Sequence[str]) -> tuple[tuple[str, str], list[list[int]], np.ndarray] | None:
    """If names such as "fluid 2 vaso 3" fill a grid: the two drugs, their levels, and each cell's action."""
    pairs = [match for name in actions if (match := DOSE_PAIR.fullmatch(name))]
    drugs, cells = {(pair[1], pair[3]) for pair in pairs}, [(int(pair[2]), int(pair[4])) for pair in pairs]
    levels = [sorted(set(side)) for side in zip(*cells, strict=True)]
    if len(drugs) != 1 or not len(actions) == len(set(cells)) == len(levels[0]) * len(levels[1]):
        return None
    grid = np.array(sorted(range(len(cells)), key=cells.__getitem__)).reshape(len(levels[0]), -1)
    return (drugs.pop(), levels, grid) if min(grid.shape) > 1 else None


def plot_treatments(run: Run) -> Figure:
    """How often each agent would give each treatment on the logged steps: dose maps, or else a table."""
    agents = standings(run)
    names = [LOGGED_POLICY, *(agent.name for agent in agents)]
    shares = np.array([run.data.action_shares, *(agent.action_shares for agent in agents)])
    return (
        _dose_maps(run, names, shares, *grid) if (grid := dose_grid(run.data.actions)) else _shares(run, names, shares)
    )


def _dose_maps(
    run: Run, names: list[str], shares: np.ndarray, drugs: tuple[str, str], levels: list[list[int]], grid: np.ndarray
) -> Figure:
    """All maps share one axes, which draws many times faster than one each."""
    (height, width), columns = grid.shape, 4 if len(names) > 6 or len(names) == 4 else min(len(names), 3)
    n_rows, pitch = math.ceil(len(names) / columns), (1.14, 1.34)
    figure = new_figure(0.95 + n_rows * 4.7 / max(columns, 3), run.data.origin)
    axes = calm(figure.subplots(), f"{literal(drugs[1])} level", f"{literal(drugs[0])} level")
    norm, across, up = PowerNorm(0.5, 0, shares.max()), np.linspace(0, 1, width + 1), np.linspace(0, 1, height + 1)
    for place, name in enumerate(names):
        x, y = pitch[0] * (place % columns), -pitch[1] * (place // columns)
        mesh = axes.pcolormesh(x + across, y + up, shares[place][grid], cmap=SHADES, norm=norm, ec="white", lw=0.4)
        axes.text(x, y + 1.05, literal(name, 14), size=SIZE - 0.5, color=INK, in_layout=False)
    for axis, starts, named in (
        (axes.xaxis, pitch[0] * np.arange(columns), levels[1]),
        (axes.yaxis, -pitch[1] * np.arange(n_rows), levels[0]),
    ):
        shown = range(0, len(named), math.ceil(len(named) / 6))
        places = [start + (i + 0.5) / len(named) for start in starts for i in shown]
        axis.set_ticks(places, [str(named[i]) for _ in starts for i in shown])
    axes.set(frame_on=False, aspect=1, xlim=(0, pitch[0] * (columns - 1) + 1), ylim=(pitch[1] * (1 - n_rows), 1.22))
    axes.tick_params(length=0, labelsize=SIZE - 1.5)
    bar = figure.colorbar(mesh, location="top", shrink=0.6, aspect=35, pad=0.01, format=PercentFormatter(1, 0))
    bar.set_ticks([share for share in (0, 0.01, 0.05, 0.1, 0.25, 0.5, 1) if share <= shares.max()])
    bar.set_label("Share of steps", size=SIZE - 0.5, color=INK)
    bar.ax.tick_params(labelsize=SIZE - 1.5, length=0)
    bar.ax.set_frame_on(False)
    return figure


def _shares(run: Run, names: list[str], shares: np.ndarray) -> Figure:
    actions = run.data.actions
    if len(actions) > MAX_COLUMNS:
        order = np.argsort(-(shares[0] + shares.mean(axis=0)), kind="stable")
        kept, rest = np.sort(order[: MAX_COLUMNS - 1]), order[MAX_COLUMNS - 1 :]
        actions = [*(actions[i] for i in kept), f"{len(rest)} others"]
        shares = np.column_stack([shares[:, kept], shares[:, rest].sum(axis=1)])
    slanted = len(actions) * max(map(len, actions)) > 42
    figure = new_figure(0.55 + 0.75 * slanted + 0.24 * len(names), run.data.origin)
    axes = calm(figure.subplots(), "Share of steps (%)")
    edges = [np.arange(n + 1) - 0.5 for n in shares.shape[::-1]]
    axes.pcolormesh(*edges, shares, cmap=SHADES, vmin=0, vmax=1, ec="white", lw=1)
    for (row, column), share in np.ndenumerate(shares):
        colour = "white" if share > 0.65 else INK
        axes.text(column, row, f"{100 * share:.0f}", ha="center", va="center", size=8, color=colour, in_layout=False)
    name_rows(axes, names)
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axes.set_xticks(range(len(actions)), [literal(action, 18) for action in actions], **slant)
    axes.tick_params(length=0)
    axes.set_frame_on(False)
    return figure


def plot_switches(run: Run) -> Figure:
    """Changes of treatment a stay: the clinicians' in the log, and each agent's in the fitted model."""
    agents = standings(run)
    figure = new_figure(0.85 + 0.2 * len(agents), run.data.origin)
    axes = calm(figure.subplots(), "Changes of treatment a stay")
    means = [run.data.switches, *(fmean(judged(fit).diagnostics.switches for fit in one.fits) for one in agents)]
    bars = axes.barh(range(len(means)), means, 0.62, color=[GREY] + [BLUE] * len(agents))
    axes.bar_label(bars, fmt="{:.1f}", padding=3, size=SIZE - 0.5, color=INK)
    name_rows(axes, [LOGGED_POLICY, *(agent.name for agent in agents)])
    axes.set_xlim(0, 1.12 * max(means) or 1)
    return figure


def _panels(run: Run, names: list[str], columns: int, height: float, xlabel: str) -> tuple[Figure, list[Axes]]:
    columns = max(min(columns, len(names)), 1)
    n_rows = math.ceil(len(names) / columns)
    figure = new_figure(0.7 + height * n_rows, run.data.origin)
    grid = figure.add_gridspec(max(n_rows, 1), columns)
    labels = [xlabel if place >= len(names) - columns else "" for place in range(len(names))]
    titles = [literal(name, 50 // columns) for name in names]
    return figure, [calm(figure.add_subplot(grid[i]), labels[i], "", titles[i], 3) for i in range(len(names))]


def plot_learning_curves(run: Run) -> Figure:
    """Training and validation loss of every seed, for the agents that record them."""
    agents = [agent for agent in standings(run) if any(fit.history for fit in agent.fits)]
    figure, panels = _panels(run, [agent.name for agent in agents], 3, 1.2, "Updates")
    looks: dict[str, dict[str, Any]] = {"training loss": {"color": BLUE}, "validation loss": {"color": ORANGE}}
    for axes, agent in zip(panels, agents, strict=True):
        for updates, *losses in (np.array(fit.history).T for fit in agent.fits if fit.history):
            for loss, look in zip(losses, looks.values(), strict=True):
                axes.plot(updates, loss, **look, lw=1, marker="o" if len(updates) < 8 else "", ms=2.5)
        axes.set_xlim(left=0)
    key(figure, looks)
    return figure


def plot_early_warning(run: Run) -> Figure:
    """How well each nurse's requests foretell the clinicians' next change, by how far off it is."""
    agents = [agent for agent in nurses(run) if agent.typical.summary["nurse"]["leads"]]
    figure, panels = _panels(run, [agent.name for agent in agents], 2, 1.6, "Steps before the change")
    colours = {"nurse": BLUE, "baseline": ORANGE}
    for place, (axes, agent) in enumerate(zip(panels, agents, strict=True)):
        rows = agent.typical.summary["nurse"]["leads"]
        leads = np.array([row["lead"] for row in rows])
        axes.axhline(0.5, color=FAINT, lw=0.9, ls="--")
        for shift, (name, colour) in zip((-0.05, 0.05), colours.items(), strict=True):
            area, low, high = np.array([row[name] for row in rows]).T
            axes.errorbar(leads + shift, area, [area - low, high - area], fmt="o-", color=colour, ms=3, lw=1)
        axes.set(xticks=leads, xlim=(leads.max() + 0.5, -0.5), yticks=[0, 0.25, 0.5, 0.75, 1], ylim=(0, 1.02))
        axes.set_ylabel("" if place % 2 else "AUROC")
    key(
        figure, {name: {"color": colour} for name, colour in colours.items()} | {"chance": {"color": FAINT, "ls": "--"}}
    )
    return figure


def count_timelines(run: Run) -> int:
    return max((len(agent.typical.summary["timelines"]) for agent in nurses(run)), default=0)


def plot_timeline(run: Run, stay: int = 0) -> Figure:
    """One stay's measurements and treatments, and the chance of a request from each of the first six nurses."""
    if not 0 <= stay < count_timelines(run):
        raise InputError(f"This run holds {count_timelines(run)} timeline(s). Ask for more with --timelines.")
    stored = {agent.name: agent.typical.summary["timelines"] for agent in nurses(run)}
    lines = {name: timelines[stay] for name, timelines in stored.items() if stay < len(timelines)}
    features, actions = (next(iter(lines.values()))[part] for part in ("features", "actions"))
    given, rows = np.unique(actions, return_inverse=True)
    heights = [*[0.7] * len(features), 0.3 + 0.13 * min(len(given), MAX_COLUMNS), 1]
    figure = new_figure(0.9 + sum(heights) + 0.1 * len(heights), run.data.origin)
    *vitals, treatment, request = panels = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    for axes, (name, values) in zip(vitals, features.items(), strict=True):
        calm(axes, title=literal(name, 40), ticks=2).plot(np.array(values, float), ".-", color=INK, lw=0.9, ms=2.5)
    calm(treatment, title="The clinicians' treatment").plot(rows, ".-", drawstyle="steps-post", color=GREY, lw=1.2)
    named = range(0, len(given), math.ceil(len(given) / MAX_COLUMNS))
    treatment.set_yticks(named, [literal(run.data.actions[given[i]], 18) for i in named])
    treatment.set_ylim(-0.5, len(given) - 0.5)
    calm(request, "Step", title="Chance that the nurse calls the specialist").set(
        ylim=(-0.06, 1.06), yticks=[0, 0.5, 1]
    )
    request.xaxis.set_major_locator(MaxNLocator(integer=True))
    request.yaxis.set_major_formatter(PercentFormatter(1, 0))
    entries: dict[str, dict[str, Any]] = {"clinicians' change": {"color": RULE, "lw": 4}}
    for (name, line), colour in zip(lines.items(), PALETTE, strict=False):
        request.plot(np.array(line["requests"], float), ".-", color=colour, lw=1.2, ms=3)
        entries[f" {literal(name)}"] = {"color": colour}
    for axes in panels:
        changes = np.flatnonzero(np.diff(actions)) + 1
        axes.vlines(changes, 0, 1, transform=axes.get_xaxis_transform(), color=RULE, lw=3, zorder=0)
    key(figure, entries)
    return figure
