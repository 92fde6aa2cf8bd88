"""`ns-bench inspect`: how a table was understood. It shows counts, never a patient's rows."""

import argparse
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from ns_agents.bench.cli import data_options
from ns_agents.bench.cli.data_options import printable

if TYPE_CHECKING:
    from ns_envs.cohort import Cohort

THIN_SUPPORT = 20
ROLES = ("patient", "stay", "step", "action", "reward", "outcome", "propensity", "terminated", "remaining")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="file", help="a table, or with --task the task's own files")
    data_options.add_task_arguments(parser)
    data_options.add_table_arguments(parser)


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> Any:
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for place, name in enumerate(header):
        table.add_column(name, justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def _summary(cohort: "Cohort") -> Iterator[str]:
    import numpy as np

    recipe, lengths, returns = cohort.schema.recipe.get("table", {}), cohort.lengths, cohort.returns()
    n_patients = cohort.patient_codes.max() + 1
    yield f"{len(cohort):,} {cohort.origin} stays of {n_patients:,} patients, {cohort.n_steps:,} steps"
    layout = recipe.get("layout", {})
    if "design" in recipe:
        yield f"Stages: {', '.join(recipe['design']['stages'])}"
    elif layout:
        roles = [f"{role} = {' and '.join(np.atleast_1d(layout[role]))}" for role in ROLES if role in layout]
        yield f"Columns: {', '.join(roles)}"
    yield f"Steps a stay: {lengths.min():,} to {lengths.max():,}, median {np.median(lengths):g}"
    yield f"Stays cut off by a time limit: {(~cohort.terminated).sum():,}"
    yield f"Return to maximise: mean {returns.mean():.4g}, from {returns.min():.4g} to {returns.max():.4g}"
    if cohort.propensity is None:
        yield "Propensities: none recorded, so evaluation will fit them"
    else:
        yield f"Propensities: recorded, the lowest {cohort.propensity.min():.3g}"
    for column, edges in recipe.get("actions", {}).get("edges", {}).items():
        yield f"Dose levels of {column} rise above {', '.join(f'{edge:.4g}' for edge in edges)}"


def _actions(cohort: "Cohort") -> Iterator[tuple[str, ...]]:
    import numpy as np

    from ns_envs.readers.table.actions import spelled_actions

    given = np.zeros((len(cohort), cohort.n_actions), bool)
    given[cohort.stay_of_row, cohort.actions] = True
    counts = np.bincount(cohort.actions, minlength=cohort.n_actions)
    for name, steps, stays in zip(spelled_actions(cohort.schema), counts, given.sum(axis=0), strict=True):
        support = "never logged" if stays == 0 else "thin" if stays < THIN_SUPPORT else ""
        yield name, f"{steps:,}", f"{steps / cohort.n_steps:.1%}", f"{stays:,}", support


def _features(cohort: "Cohort") -> Iterator[tuple[str, ...]]:
    import numpy as np

    for name, values in zip(cohort.schema.features, cohort.obs.T, strict=True):
        known = values[~np.isnan(values)]
        spread = [f"{f(known):.4g}" if len(known) else "" for f in (np.min, np.mean, np.max)]
        yield name, f"{len(values) - len(known):,}", f"{1 - len(known) / len(values):.1%}", *spread


def main(args: argparse.Namespace) -> int:
    from ns_agents.bench.cli import assignments
    from ns_envs.readers.table.leaks import giveaways
    from ns_envs.readers.table.reading import read_table

    console = data_options.plain_console()
    if args.task is None:
        cohort = read_table(
            args.data, **data_options.table_settings(args) | dict(map(assignments.parse, args.task_set))
        )
    else:
        task = data_options.load(args)
        cohort = task.train
        console.print(f"The training part; {len(task.test):,} more stays are held out.")
    for line in _summary(cohort):
        console.print(printable(line))
    console.print()
    console.print(_table(("action", "steps", "share", "stays", "support"), _actions(cohort)))
    console.print()
    console.print(_table(("feature", "missing", "share", "min", "mean", "max"), _features(cohort)))
    console.print()
    data_options.print_notes(console, cohort)
    if not cohort.notes:
        console.print("No row or column was dropped.")
    found = giveaways(cohort)
    for giveaway in found:
        console.print(
            f"Warning: {giveaway.feature!r} gives away the {giveaway.target} "
            f"({giveaway.share:.0%} explained). Unless it is known before the decision, --ignore it."
        )
    if not found:
        console.print("No single feature gives away the action or the outcome.")
    return 0
