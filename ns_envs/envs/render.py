"""A stay so far, as text or as a picture."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ns_envs.dynamics.base import Dynamics
from ns_envs.errors import unknown

# Each observation, with the action that led to it.
Chart = list[tuple[np.ndarray, int]]

TEXT_COLUMNS = 3
PANEL_COLUMNS = 6
MAX_FEATURES_DRAWN = 47  # with the treatment they fill eight rows; more would be too flat to read
MAX_NAME_LENGTH = 17
TREATMENT_COLOUR = "#d55e00"
FEATURE_COLOUR = "#0072b2"
# In pixels.
WIDTH, HEIGHT = 800, 480
HEADING_HEIGHT = 48
LABEL_HEIGHT = 18
LEFT_MARGIN = 8
COLUMN_GAP, ROW_GAP = 24, 10


def as_text(dynamics: Dynamics, chart: Chart) -> str:
    """The latest observation, by feature."""
    obs, _ = chart[-1]
    cells = [f"{name:>20} {value:<9.4g}" for name, value in zip(dynamics.schema.features, obs, strict=True)]
    lines = [_heading(dynamics, chart)]
    for first in range(0, len(cells), TEXT_COLUMNS):
        lines.append("".join(cells[first : first + TEXT_COLUMNS]).rstrip())
    return "\n".join(lines)


def as_image(dynamics: Dynamics, chart: Chart) -> np.ndarray:
    """One small line chart for the treatment and for each feature."""
    from PIL import Image, ImageDraw

    obs, actions = (np.array(column, float) for column in zip(*chart, strict=True))
    features = zip(dynamics.schema.features[:MAX_FEATURES_DRAWN], obs.T, strict=False)
    panels = [("treatment", actions), *features]
    width = WIDTH / PANEL_COLUMNS
    height = (HEIGHT - HEADING_HEIGHT) / math.ceil(len(panels) / PANEL_COLUMNS)

    image = Image.new("RGB", (WIDTH, HEIGHT), "white")
    pen = ImageDraw.Draw(image)
    pen.text((LEFT_MARGIN, 6), _heading(dynamics, chart), fill="black", font_size=14)
    for place, (name, series) in enumerate(panels):
        row, column = divmod(place, PANEL_COLUMNS)
        left = LEFT_MARGIN + column * width
        top = HEADING_HEIGHT + row * height
        xs = left + np.linspace(0, width - COLUMN_GAP, len(series))
        ys = top + height - ROW_GAP - _from_0_to_1(series) * (height - ROW_GAP - LABEL_HEIGHT)
        colour = FEATURE_COLOUR if place else TREATMENT_COLOUR
        pen.text((left, top), f"{name[:MAX_NAME_LENGTH]} {series[-1]:.3g}", fill="#444444", font_size=11)
        pen.line(list(zip(xs, ys, strict=True)), fill=colour, width=2)
        pen.ellipse((xs[-1] - 2, ys[-1] - 2, xs[-1] + 2, ys[-1] + 2), fill=colour)
    return np.array(image)


MODES: dict[str, Callable[[Dynamics, Chart], Any]] = {"ansi": as_text, "rgb_array": as_image}


def checked_mode(render_mode: str | None) -> str | None:
    if render_mode is not None and render_mode not in MODES:
        raise unknown("render mode", render_mode, MODES)
    return render_mode


def _heading(dynamics: Dynamics, chart: Chart) -> str:
    _, action = chart[-1]
    treatment = dynamics.schema.actions[action] if action >= 0 else "none yet"
    origin = "Simulated" if dynamics.simulated else "Real"
    return f"{origin} data from {dynamics.source}\nStep {len(chart) - 1}, last treatment: {treatment}"


def _from_0_to_1(series: np.ndarray) -> np.ndarray:
    if not np.ptp(series):
        return np.full(len(series), 0.5)
    return (series - series.min()) / np.ptp(series)
