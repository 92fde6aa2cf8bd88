"""One figure for each table of the study, in the report's style."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ns_agents.bench.report import style
from ns_agents.bench.studies.smart.learning import LEARNERS
from ns_agents.ope.estimate import Z_95
from ns_envs.files import atomic_write
from ns_envs.tasks.smart import PROFILES, STAGES

REWARD_LOOKS: dict[str, style.Look] = {
    "IRL": {"color": style.BLUE, "ls": "-"},
    "random": {"color": style.ORANGE, "ls": "--"},
    "outcome": {"color": style.GREEN, "ls": "-."},
}
# Each first treatment has a dark and a light shade of one colour.
REGIME_COLOURS = (style.BLUE, style.SKY, style.ORANGE, style.AMBER)
# By the column that says who chose a regime: its marker, and how far above the bar it stands.
CHOICE_MARKS: dict[str, tuple[style.Look, float]] = {
    "true_best": ({"marker": "*", "ms": 6, "label": "True best"}, 0.035),
    "irl_reward": ({"marker": "o", "ms": 4, "label": "Chosen by the paper's reward"}, 0.085),
    "irl_contrast": ({"marker": "v", "ms": 4, "label": "Chosen by irl_contrast"}, 0.135),
}
BOUND: style.Look = {"color": style.GREY, "ls": ":"}
ITERATION_TICKS = (1, 2, 5, 10, 30)
DARK_VALUE = 0.55  # further from zero, a cell needs white text


def _new_figure(height: float) -> Figure:
    return style.new_figure(height, "simulated", width=style.PAGE_WIDTH)


def margins(table: pd.DataFrame) -> Figure:
    """Fig. 4: a panel for each profile, with the margin at each iteration."""
    figure = _new_figure(5.2)
    panels = figure.subplots(3, 4, sharex=True, sharey=True)
    for axes, profile in zip(panels.flat, PROFILES, strict=True):
        style.style_axes(axes, title=profile)
        rows = table[table["profile"] == profile]
        line = rows[rows["step"] == "line"]
        hull = rows[rows["step"] == "hull"]
        axes.plot(line["iteration"], line["margin"], color=style.BLUE, label="Line search (Eq. 15)")
        axes.plot(hull["iteration"], hull["margin"], "o", color=style.ORANGE, ms=3, label="Hull (Eq. 14)")
        axes.axhline(rows["floor"].iloc[0], **BOUND, label="Floor: no policy gets closer")
        axes.set(xscale="log", ylim=(0, 1.1 * table["margin"].max()))
        axes.set_xticks(ITERATION_TICKS, map(str, ITERATION_TICKS))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    for lowest in panels[-1]:
        lowest.set_xlabel("Iteration")
    figure.supylabel(r"Margin $\Vert\mu_E - \hat\mu\Vert_2$", **style.LABEL)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, **style.LEGEND)
    return figure


def rewards_and_values(table: pd.DataFrame) -> Figure:
    """Tables 3 and 4 as heat maps of profile against stage."""
    figure = _new_figure(4.1)
    titles = {"reward": "Learned reward (unit length)", "value": "Optimal value under that reward"}
    for axes, (column, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        style.style_axes(axes, title=title)
        grid = table[column].to_numpy().reshape(len(PROFILES), len(STAGES))
        axes.imshow(grid, cmap="RdBu", vmin=-1, vmax=1, aspect="auto")
        for (profile, stage), value in np.ndenumerate(grid):
            text = f"{value:z.3f}".replace("-", "\N{MINUS SIGN}")
            colour = "white" if abs(value) > DARK_VALUE else style.INK
            axes.text(stage, profile, text, ha="center", va="center", size=style.SMALL_SIZE, color=colour)
        axes.set_xticks(range(len(STAGES)), STAGES, rotation=35, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(PROFILES)), PROFILES)
        axes.set_frame_on(False)
        axes.tick_params(length=0)
    figure.supylabel("Patient profile", **style.LABEL)
    return figure


def treatment_values(table: pd.DataFrame) -> Figure:
    """Figs. 5 and 6: a panel for each first treatment, with a bar for each profile and second treatment."""
    figure = _new_figure(4.4)
    panels = figure.subplots(2, sharex=True, sharey=True)
    centres = np.arange(len(PROFILES))
    for axes, (first, arm) in zip(panels, table.groupby("first"), strict=True):
        style.style_axes(axes, title=f"{first} first")
        for place, (second, rows) in enumerate(arm.groupby("second", sort=False)):
            who = "responders" if place == 0 else "non-responders"
            x = centres + 0.27 * (place - 1)
            axes.bar(x, rows["value"], width=0.25, color=style.PALETTE[place], label=f"then {second} ({who})")
        axes.axhline(0, **style.REFERENCE_LINE)
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3, **style.LEGEND)
    panels[-1].set_xticks(centres, PROFILES)
    panels[-1].set_xlabel("Patient profile")
    figure.supylabel("Sum of the two treatments' values under the learned reward", **style.LABEL)
    return figure


def regimes(table: pd.DataFrame) -> Figure:
    """Each regime's true success above its value under the learned reward, with marks for who chooses it."""
    figure = _new_figure(4.6)
    true, learned = figure.subplots(2, sharex=True, height_ratios=[3, 2])
    style.style_axes(true, ylabel="True chance of success")
    style.style_axes(learned, "Patient profile", "Value under the\npaper's reward")
    centres = np.arange(len(PROFILES))
    offsets = 0.2 * (np.arange(len(REGIME_COLOURS)) - 1.5)
    table = table.assign(x=np.add.outer(centres, offsets).ravel())

    bars = []
    for (name, rows), colour in zip(table.groupby("regime", sort=False), REGIME_COLOURS, strict=True):
        bars.append(true.bar(rows["x"], rows["true_success"], width=0.19, color=colour, label=name))
        learned.bar(rows["x"], rows["learned_value"], width=0.19, color=colour)
    marks = []
    for column, (look, lift) in CHOICE_MARKS.items():
        chosen = table[table[column]]
        marks += true.plot(chosen["x"], chosen["true_success"] + lift, ls="", color=style.INK, mew=0.5, **look)

    true.set_ylim(0, 1)
    learned.axhline(0, **style.REFERENCE_LINE)
    learned.set_xticks(centres, PROFILES)
    true.legend(handles=marks, loc="lower center", bbox_to_anchor=(0.5, 0.94), ncols=3, **style.LEGEND)
    title = "First treatment, then the one for non-responders (responders get TM)"
    figure.legend(handles=bars, loc="outside upper center", ncols=4, title=title, **style.LEGEND)
    return figure


def regret(table: pd.DataFrame) -> Figure:
    """A row for each method, with its regret in every drawn trial and their mean."""
    figure = _new_figure(2.8)
    axes = style.style_axes(figure.subplots(), "Regret: success lost against the best regime (percentage points)")
    points = 100 * table["regret"]
    for row, (_, lost) in enumerate(points.groupby(table["method"], sort=False)):
        jitter = np.linspace(-0.25, 0.25, len(lost))
        (dots,) = axes.plot(lost, row + jitter, ".", color=style.BLUE, alpha=0.35, ms=4, mew=0)
        mean = axes.errorbar(lost.mean(), row, xerr=Z_95 * lost.sem(), fmt="D", color=style.INK, ms=3.5)
        axes.text(lost.max() + 0.2, row, f"mean {lost.mean():.2f}", va="center", size=style.TICK_SIZE, color=style.INK)
    methods = table["method"].unique()
    axes.set_yticks(range(len(methods)), methods)
    axes.invert_yaxis()
    axes.set_xlim(-0.3, 1.18 * points.max())  # with room for the last label
    axes.legend([dots, mean], ["One drawn trial", "Mean, with 95% interval"], loc="lower right", **style.LEGEND)
    return figure


def learning_curves(table: pd.DataFrame) -> Figure:
    """Fig. 7: a column for each learner, with the share of runs converged above their true success."""
    figure = _new_figure(5)
    panels = figure.subplots(2, 2, sharex=True, sharey="row")
    for (top, bottom), learner in zip(panels.T, LEARNERS.values(), strict=True):
        style.style_axes(top, title=learner)
        style.style_axes(bottom, "Episodes")
        for reward, look in REWARD_LOOKS.items():
            rows = table[(table["learner"] == learner) & (table["reward"] == reward)]
            for axes, column in ((top, "converged"), (bottom, "success")):
                axes.plot(rows["episode"], rows[column], **look, label=f"{reward} reward")
                band = rows[f"{column}_low"], rows[f"{column}_high"]
                axes.fill_between(rows["episode"], *band, color=look["color"], alpha=0.18, lw=0)
        top.set_ylim(0, 1)
        bottom.axhline(table["best_success"].iloc[0], **BOUND, label="best regime")
        bottom.set_xmargin(0)
    # The x axis is shared, and styling a panel resets its ticks, so the scale comes last.
    bottom.set_xscale("log")
    bottom.xaxis.set_major_formatter("{x:,.0f}")
    panels[0, 0].set_ylabel("Share of runs converged")
    panels[1, 0].set_ylabel("True success of greedy regime")
    title = "Means over runs, with 95% bands"
    figure.legend(*bottom.get_legend_handles_labels(), loc="outside upper center", ncols=4, title=title, **style.LEGEND)
    return figure


def convergence(table: pd.DataFrame) -> Figure:
    """The median episodes to converge for each learner and reward, beside the paper's figure."""
    figure = _new_figure(2.8)
    axes = style.style_axes(figure.subplots(), "Episodes to converge")
    limit = table["episodes"].iloc[0]
    above: style.Look = {"xytext": (0, 4.5), "textcoords": "offset points", "ha": "center", "size": style.SMALL_SIZE}
    for y, row in enumerate(table.itertuples()):
        low, median, high = np.minimum([row.low, row.median, row.high], limit)
        ours = axes.errorbar(median, y, xerr=[[median - low], [high - median]], fmt="o", color=style.BLUE, ms=4)
        text = f"{median:,.0f}" if row.median <= limit else f"over {limit:,}"
        axes.annotate(text, (median, y), color=style.BLUE, **above)
        (published,) = axes.plot(row.paper, y, "D", color=style.ORANGE, ms=4)
        axes.annotate(f"{row.paper:.0f}", (row.paper, y), color=style.ORANGE, **above)
    axes.set_yticks(range(len(table)), table["learner"] + ", " + table["reward"] + " reward")
    axes.set(xlim=(0, None), ylim=(len(table) - 0.5, -0.8))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    handles: list[Any] = [ours, published]
    labels = [f"Median of {table['runs'].iloc[0]} runs, with 95% interval", "The paper (convergence undefined)"]
    figure.legend(handles, labels, loc="outside upper center", ncols=2, **style.LEGEND)
    return figure


# By the name of the table that each one draws.
FIGURES = {
    draw.__name__: draw
    for draw in (margins, rewards_and_values, treatment_values, regimes, regret, learning_curves, convergence)
}


def save(name: str, table: pd.DataFrame, folder: Path) -> None:
    """Draw the figure of a table as PNG and PDF."""
    figure = FIGURES[name](table)
    for kind in ("png", "pdf"):
        with atomic_write(folder / f"{name}.{kind}") as file:
            file.write(style.to_bytes(figure, kind))
