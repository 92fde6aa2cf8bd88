"""One figure for each table of the study. Nothing here touches pyplot's global state."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from ns_agents.bench.report.style import BLUE, GREEN, GREY, ORANGE
from ns_agents.bench.studies.smart.learning import LEARNERS, REWARDS, Z_95
from ns_envs.files import atomic_write
from ns_envs.tasks.smart import PROFILES, STAGES

WIDTH = 7.2  # inches: two columns of a journal page
REWARD_STYLES = dict(zip(REWARDS, [(BLUE, "-"), (ORANGE, "--"), (GREEN, "-.")], strict=True))


def _figure(height: float) -> Figure:
    figure = Figure(figsize=(WIDTH, height), layout=ConstrainedLayoutEngine(rect=(0, 0.02, 1, 0.98)))
    figure.text(0.995, 0.008, "Simulated SMART trial", ha="right", size=6, color=GREY)
    return figure


def margins(table: pd.DataFrame) -> Figure:
    figure = _figure(5.2)
    panels = figure.subplots(3, 4, sharex=True, sharey=True)
    for axes, profile in zip(panels.flat, PROFILES, strict=True):
        rows = table[table["profile"] == profile]
        line, hull = (rows[rows["step"] == step] for step in ("line", "hull"))
        axes.plot(line["iteration"], line["margin"], color=BLUE, label="Line search (Eq. 15)")
        axes.plot(hull["iteration"], hull["margin"], "o", color=ORANGE, ms=3, label="Hull (Eq. 14)")
        axes.axhline(rows["floor"].iloc[0], color=GREY, ls=":", label="Floor: no policy gets closer")
        axes.set(title=profile, xscale="log", ylim=(0, 1.1 * table["margin"].max()))
        axes.set_xticks([1, 2, 5, 10, 30], ["1", "2", "5", "10", "30"])
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    for bottom in panels[-1]:
        bottom.set_xlabel("Iteration")
    figure.supylabel(r"Margin $\Vert\mu_E - \hat\mu\Vert_2$")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def rewards_and_values(table: pd.DataFrame) -> Figure:
    figure = _figure(4.1)
    titles = {"reward": "Learned reward (unit length)", "value": "Optimal value under that reward"}
    for axes, (column, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        grid = table[column].to_numpy().reshape(len(PROFILES), len(STAGES))
        axes.imshow(grid, cmap=colormaps["RdBu"], vmin=-1, vmax=1, aspect="auto")
        for (row, stage), value in np.ndenumerate(grid):
            text = f"{value:z.3f}".replace("-", "\N{MINUS SIGN}")
            colour = "white" if abs(value) > 0.55 else "black"
            axes.text(stage, row, text, ha="center", va="center", size=7, color=colour)
        axes.set_xticks(range(len(STAGES)), STAGES, rotation=35, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(PROFILES)), PROFILES)
        axes.set(title=title, frame_on=False)
        axes.tick_params(length=0)
    figure.supylabel("Patient profile")
    return figure


def treatment_values(table: pd.DataFrame) -> Figure:
    figure, places = _figure(4.4), np.arange(len(PROFILES))
    panels = figure.subplots(2, sharex=True, sharey=True)
    for axes, (first, arm) in zip(panels, table.groupby("first"), strict=True):
        for i, (second, rows) in enumerate(arm.groupby("second", sort=False)):
            label = f"then {second} ({'non-responders' if i else 'responders'})"
            axes.bar(places + 0.27 * (i - 1), rows["value"], 0.25, color=(BLUE, ORANGE, GREEN)[i], label=label)
        axes.axhline(0, color="black", lw=0.6)
        axes.set_title(f"{first} first", loc="left")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3, columnspacing=1)
    axes.set_xticks(places, PROFILES)
    axes.set_xlabel("Patient profile")
    figure.supylabel("Sum of the two treatments' values under the learned reward")
    return figure


def regimes(table: pd.DataFrame) -> Figure:
    figure = _figure(4.6)
    names = table["regime"].unique()
    true, learned = figure.subplots(2, sharex=True, height_ratios=[3, 2])
    places = (np.arange(len(PROFILES))[:, None] + 0.2 * (np.arange(len(names)) - 1.5)).ravel()
    for name, colour in zip(names, (BLUE, "#56B4E9", ORANGE, "#E69F00"), strict=True):
        rows = (table["regime"] == name).to_numpy()
        true.bar(places[rows], table["true_success"][rows], 0.19, color=colour, label=name)
        learned.bar(places[rows], table["learned_value"][rows], 0.19, color=colour)
    marks = {
        "true_best": ("*", "True best"),
        "irl_reward": ("o", "Chosen by the paper's reward"),
        "irl_contrast": ("v", "Chosen by irl_contrast"),
    }
    for i, (column, (marker, label)) in enumerate(marks.items()):
        chosen = table[column].to_numpy()
        height = table["true_success"][chosen] + 0.035 + 0.05 * i
        true.plot(places[chosen], height, marker, color="black", ms=4 if i else 6, mew=0.5, label=label)
    true.set(ylabel="True chance of success", ylim=(0, 1))
    learned.set(ylabel="Value under the\npaper's reward", xlabel="Patient profile")
    learned.axhline(0, color="black", lw=0.6)
    learned.set_xticks(range(len(PROFILES)), PROFILES)
    handles, labels = true.get_legend_handles_labels()
    true.legend(handles[:3], labels[:3], loc="lower center", bbox_to_anchor=(0.5, 0.94), ncols=3)
    title = "First treatment, then the one for non-responders (responders get TM)"
    figure.legend(handles[3:], labels[3:], loc="outside upper center", ncols=4, title=title)
    return figure


def regret(table: pd.DataFrame) -> Figure:
    figure = _figure(2.8)
    axes, methods = figure.subplots(), table.groupby("method", sort=False)["regret"]
    for place, (_, regrets) in enumerate(methods):
        points = 100 * regrets
        spread = np.linspace(-0.25, 0.25, len(points))
        (dots,) = axes.plot(points, place + spread, ".", color=BLUE, alpha=0.35, ms=4, mew=0)
        mean = axes.errorbar(points.mean(), place, xerr=Z_95 * points.sem(), fmt="D", color="black", ms=3.5)
        axes.text(points.max() + 0.2, place, f"mean {points.mean():.2f}", va="center")
    axes.set_yticks(range(methods.ngroups), table["method"].unique())
    axes.set(
        xlabel="Regret: success lost against the best regime (percentage points)",
        xlim=(-0.3, 118 * table["regret"].max()),
    )
    axes.invert_yaxis()
    axes.legend([dots, mean], ["One drawn trial", "Mean, with 95% interval"], loc="lower right")
    return figure


def learning_curves(table: pd.DataFrame) -> Figure:
    figure = _figure(5)
    panels = figure.subplots(2, 2, sharex=True, sharey="row")
    for (top, bottom), learner in zip(panels.T, LEARNERS.values(), strict=True):
        for reward, (colour, dashes) in REWARD_STYLES.items():
            rows = table[(table["learner"] == learner) & (table["reward"] == reward)]
            for axes, column in ((top, "converged"), (bottom, "success")):
                axes.plot(rows["episode"], rows[column], dashes, color=colour, label=f"{reward} reward")
                band = rows[f"{column}_low"], rows[f"{column}_high"]
                axes.fill_between(rows["episode"], *band, color=colour, alpha=0.18, lw=0)
        bottom.axhline(table["best_success"].iloc[0], color=GREY, ls=":", label="best regime")
        top.set(title=learner, ylim=(0, 1))
        bottom.set(xlabel="Episodes", xscale="log", xmargin=0)
        bottom.xaxis.set_major_formatter("{x:,.0f}")
    panels[0, 0].set_ylabel("Share of runs converged")
    panels[1, 0].set_ylabel("True success of greedy regime")
    title = "Means over runs, with 95% bands"
    figure.legend(*bottom.get_legend_handles_labels(), loc="outside upper center", ncols=4, title=title)
    return figure


def convergence(table: pd.DataFrame) -> Figure:
    figure = _figure(2.8)
    axes, limit = figure.subplots(), table["episodes"].iloc[0]
    for place, row in enumerate(table.itertuples()):
        low, median, high = np.minimum([row.low, row.median, row.high], limit)
        ours = axes.errorbar(median, place, xerr=[[median - low], [high - median]], fmt="o", color=BLUE, ms=4)
        (theirs,) = axes.plot(row.paper, place, "D", color=ORANGE, ms=4)
        text = f"{median:,.0f}" if row.median <= limit else f"over {limit:,}"
        above: dict[str, Any] = {"xytext": (0, 4.5), "textcoords": "offset points", "ha": "center", "size": 7}
        axes.annotate(text, (median, place), color=BLUE, **above)
        axes.annotate(f"{row.paper:.0f}", (row.paper, place), color=ORANGE, **above)
    axes.set_yticks(range(len(table)), table["learner"] + ", " + table["reward"] + " reward")
    axes.set(xlabel="Episodes to converge", xlim=(0, None), ylim=(len(table) - 0.5, -0.8))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    labels = [
        f"Median of {table['runs'].iloc[0]} runs, with 95% interval",
        "The paper (convergence undefined)",
    ]
    handles: list[Any] = [ours, theirs]
    figure.legend(handles, labels, loc="outside upper center", ncols=2)
    return figure


FIGURES = {
    draw.__name__: draw
    for draw in (margins, rewards_and_values, treatment_values, regimes, regret, learning_curves, convergence)
}


def save(name: str, table: pd.DataFrame, folder: Path) -> None:
    """Draw the figure of a table as PNG and PDF."""
    with rc_context(
        {
            "font.size": 8,
            "axes.titlesize": 9,
            "figure.labelsize": 8,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
            "lines.linewidth": 1.3,
            "pdf.fonttype": 42,  # journals refuse Type 3 fonts
        }
    ):
        figure = FIGURES[name](table)
        for kind in ("png", "pdf"):
            with atomic_write(folder / f"{name}.{kind}") as file:
                figure.savefig(file, format=kind, dpi=200)
