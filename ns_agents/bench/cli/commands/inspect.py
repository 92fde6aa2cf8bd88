"""`ns-bench inspect`: how a table was understood. It shows counts, never a patient's rows."""

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ns_agents.bench.cli import assignments, data_options
from ns_agents.bench.text import printable

if TYPE_CHECKING:
    from ns_envs.cohort import Cohort

# An action that was given in fewer stays than this is marked as thin.
THIN_SUPPORT = 20
ROLES = ("patient", "stay", "step", "action", "reward", "outcome", "propensity", "terminated", "remaining")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="file", help="a table, or with --task the task's own files")
    data_options.add_task_arguments(parser)
    data_options.add_table_arguments(parser)


def main(args: argparse.Namespace) -> int:
    from ns_agents.bench.cli import terminal
    from ns_envs.readers.table.reading import read_table

    console = terminal.plain_console()
    if args.task is None:
        settings = data_options.table_settings(args) | dict(map(assignments.parse, args.task_set))
        cohort = read_table(args.data, **settings)
    else:
        task = data_options.load(args)
        cohort = task.train
        console.print(f"The training part; {len(task.test):,} more stays are held out.")
    for line in _summary(cohort):
        console.print(printable(line))
    terminal.print_table(console, ("action", "steps", "share", "stays", "support"), _action_rows(cohort))
    terminal.print_table(console, ("feature", "missing", "share", "min", "mean", "max"), _feature_rows(cohort))
    terminal.print_notes(console, cohort)
    if not cohort.notes:
        console.print("No row or column was dropped.")
    for line in _leak_warnings(cohort):
        console.print(line)
    return 0


def _summary(cohort: "Cohort") -> Iterator[str]:
    import numpy as np

    n_patients = cohort.patient_codes.max() + 1
    yield f"{len(cohort):,} {cohort.origin} stays of {n_patients:,} patients, {cohort.n_steps:,} steps"
    recipe = cohort.schema.recipe
    layout = recipe.settings if recipe else {}
    if recipe and recipe.design:
        yield f"Stages: {', '.join(recipe.design.stages)}"
    elif layout:
        roles = [f"{role} = {' and '.join(np.atleast_1d(layout[role]))}" for role in ROLES if role in layout]
        yield f"Columns: {', '.join(roles)}"
    lengths = cohort.lengths
    yield f"Steps a stay: {lengths.min():,} to {lengths.max():,}, median {np.median(lengths):g}"
    yield f"Stays cut off by a time limit: {(~cohort.terminated).sum():,}"
    returns = cohort.returns()
    yield f"Return to maximise: mean {returns.mean():.4g}, from {returns.min():.4g} to {returns.max():.4g}"
    if cohort.propensity is None:
        yield "Propensities: none recorded, so evaluation will fit them"
    else:
        yield f"Propensities: recorded, the lowest {cohort.propensity.min():.3g}"
    for column, edges in (recipe.actions.edges if recipe else {}).items():
        yield f"Dose levels of {column} rise above {', '.join(f'{edge:.4g}' for edge in edges)}"


def _action_rows(cohort: "Cohort") -> Iterator[tuple[str, ...]]:
    import numpy as np

    given_in_stay = np.zeros((len(cohort), cohort.n_actions), bool)
    given_in_stay[cohort.stay_of_row, cohort.actions] = True
    stay_counts = given_in_stay.sum(axis=0)
    step_counts = np.bincount(cohort.actions, minlength=cohort.n_actions)
    for name, steps, stays in zip(cohort.schema.spelled_actions, step_counts, stay_counts, strict=True):
        yield name, f"{steps:,}", f"{steps / cohort.n_steps:.1%}", f"{stays:,}", _support(stays)


def _support(stays: int) -> str:
    if stays == 0:
        return "never logged"
    return "thin" if stays < THIN_SUPPORT else ""


def _feature_rows(cohort: "Cohort") -> Iterator[tuple[str, ...]]:
    import numpy as np

    for name, values in zip(cohort.schema.features, cohort.obs.T, strict=True):
        known = values[~np.isnan(values)]
        missing = len(values) - len(known)
        spread = ["", "", ""]
        if len(known):
            spread = [f"{known.min():.4g}", f"{known.mean():.4g}", f"{known.max():.4g}"]
        yield name, f"{missing:,}", f"{missing / len(values):.1%}", *spread


def _leak_warnings(cohort: "Cohort") -> Iterator[str]:
    from ns_envs.readers.table.leaks import giveaways

    leaks = giveaways(cohort)
    for leak in leaks:
        yield (
            f"Warning: {leak.feature!r} gives away the {leak.target} "
            f"({leak.share:.0%} explained). Unless it is known before the decision, --ignore it."
        )
    if not leaks:
        yield "No single feature gives away the action or the outcome."
