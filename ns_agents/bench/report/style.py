"""The look that all figures share. It is set on each figure, so matplotlib's own settings stay as they are."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ns_agents.bench.text import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#555555"
PALETTE = (BLUE, ORANGE, GREEN, "#CC79A7", "#E69F00", "#56B4E9")
INK, FAINT, RULE = "#1f2933", "#9aa3ad", "#e4e7eb"
WIDTH = 4.8  # inches: still readable on a phone
SIZE = 8.5


def literal(name: str, limit: int = 22) -> str:
    """A user's name as matplotlib should show it: short, on one line, and never as mathematics."""
    name, half = printable(name), limit // 2
    return (name if len(name) <= limit else f"{name[: half - 1]}…{name[-half:]}").replace("$", r"\$")


def new_figure(height: float, origin: str) -> Figure:
    """It says whether its data is real, since a figure travels without its page."""
    figure, footer = Figure(figsize=(WIDTH, height + 0.12), layout="constrained"), 0.12 / (height + 0.12)
    figure.set_layout_engine("constrained", rect=(0, footer, 1, 1 - footer), w_pad=0.07, h_pad=0.06)
    figure.text(0.995, footer / 3, f"{origin.capitalize()} data", ha="right", size=6.5, color=GREY)
    return figure


def calm(axes: Axes, xlabel: str = "", ylabel: str = "", title: str = "", ticks: int = 5) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(FAINT)
    axes.tick_params(which="both", labelsize=SIZE - 0.5, length=2, color=FAINT, labelcolor=INK)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
        axis.get_offset_text().set_fontsize(SIZE - 1.5)
    axes.set_xlabel(xlabel, size=SIZE, color=INK)
    axes.set_ylabel(ylabel, size=SIZE, color=INK)
    axes.set_title(title, size=SIZE, color=INK, loc="left", y=1, pad=4)
    return axes


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Row 0 at the top."""
    axes.set_yticks(range(len(names)), [literal(name) for name in names])
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0, pad=6)
    axes.spines["left"].set_visible(False)


def key(figure: Figure, entries: dict[str, dict[str, Any]], columns: int = 3) -> None:
    """A legend above the plot, from each label's line properties."""
    handles = [Line2D([], [], **look) for look in entries.values()]
    look: dict[str, Any] = {"fontsize": SIZE - 1, "frameon": False, "columnspacing": 1.2, "handlelength": 1.6}
    figure.legend(handles, list(entries), loc="outside upper center", ncols=columns, labelcolor=INK, **look)


def to_bytes(figure: Figure, kind: str) -> bytes:
    """Text stays text in an SVG, and a PDF has none of the Type 3 fonts that journals refuse."""
    file = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}), warnings.catch_warnings():
        if kind == "svg":  # the viewer's fonts draw it
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=kind, dpi=200)
    return file.getvalue()
