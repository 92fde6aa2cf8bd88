"""Putting the page together."""

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from ns_agents.bench.report import behaviour_figures as behaviour
from ns_agents.bench.report import findings, tables
from ns_agents.bench.report import value_figures as value
from ns_agents.bench.report.standings import by_data, judged, nurses, standings
from ns_agents.bench.report.style import to_bytes
from ns_agents.bench.runs.records import Run
from ns_envs.errors import InputError
from ns_envs.files import PathLike, atomic_write, write_text


def figures(run: Run) -> Iterator[tuple[str, Figure]]:
    """Every figure that has something to show, by name."""
    yield "intervals", value.plot_intervals(run)
    if not run.fits:
        return
    shown = {
        value.plot_estimators: True,
        value.plot_support: True,
        value.plot_weights: True,
        value.plot_calibration: judged(run.fits[0]).behaviour.calibration,
        behaviour.plot_treatments: True,
        behaviour.plot_switches: True,
        behaviour.plot_learning_curves: any(fit.history for fit in run.fits),
        behaviour.plot_early_warning: any(agent.typical.summary["nurse"]["leads"] for agent in nurses(run)),
    }
    yield from ((plot.__name__.removeprefix("plot_"), plot(run)) for plot, wanted in shown.items() if wanted)
    yield from ((name, behaviour.plot_timeline(run, stay)) for stay, name in enumerate(_timeline_names(run)))


def _timeline_names(run: Run) -> list[str]:
    return [f"timeline_{stay + 1}" for stay in range(behaviour.count_timelines(run))]


def write_figures(run: Run, folder: PathLike, kind: str = "png") -> None:
    """Write the report's figures as "png", "svg" or "pdf" files."""
    for name, figure in figures(run):
        with atomic_write(Path(folder, f"{name}.{kind}")) as file:
            file.write(to_bytes(figure, kind))


def _embedded(run: Run) -> dict[str, str]:
    return {name: base64.b64encode(to_bytes(figure, "svg")).decode() for name, figure in figures(run)}


def write_report(runs: Sequence[Run], path: PathLike, names: Sequence[str] = ()) -> None:
    """Write one self-contained page. Only runs on the same data are ranked together. `names` label the runs."""
    if not runs:
        raise InputError("A report needs at least one run.")
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["count_of"] = "{:,}".format
    helpers = {"findings": findings, "tables": tables, "standings": standings, "embedded": _embedded}
    helpers["timeline_names"] = _timeline_names
    page = pages.get_template("report.html").render(studies=by_data(runs), names=dict(enumerate(names, 1)), **helpers)
    write_text(path, page)
