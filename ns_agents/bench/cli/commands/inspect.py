"""`ns-bench inspect`: how a table was understood, and a draft of its columns file.

It shows counts, means and rounded ranges, never a value that belongs to a few patients.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ns_agents.bench.cli import assignments, data_options
from ns_agents.bench.text import printable
from ns_envs.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from ns_envs.cohort import Cohort
    from ns_envs.readers.table.leaks import Giveaway

# An action that was given in fewer stays than this is marked as thin.
THIN_SUPPORT = 20
ROLES = ("patient", "stay", "step", "action", "reward", "outcome", "propensity", "terminated", "remaining")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="file", help="a table, or with --task the task's own files")
    parser.add_argument("--out", metavar="FILE.toml", help="write the draft of the columns file here")
    data_options.add_task_arguments(parser)
    data_options.add_table_arguments(parser)


def main(args: argparse.Namespace) -> int:
    from ns_agents.bench.cli import terminal
    from ns_envs.files import write_text

    if args.out and args.task:
        raise InputError("A built-in task needs no columns file, so leave out --out.")
    if args.out and Path(args.out).exists():
        raise InputError(f"{args.out} exists, and may hold your own edits. Name another file.")
    console = terminal.plain_console()
    cohort, leaks, draft = _read(args)
    if args.task:
        console.print("The training part; the test stays are held out.")
    for line in _summary(cohort):
        console.print(printable(line))
    terminal.print_table(console, ("action", "steps", "share", "stays", "support"), _action_rows(cohort))
    terminal.print_table(console, ("feature", "missing", "share", "mean", "usual range"), _feature_rows(cohort))
    terminal.print_notes(console, cohort)
    if not cohort.notes:
        console.print("No row or column was dropped.")
    for line in _leak_warnings(leaks):
        console.print(line)
    if args.out:
        write_text(args.out, draft)
        console.print(printable(f"Check and edit {args.out}, then pass it as --columns."))
    elif draft and (cohort.declared.objective is None or not cohort.declared.features):
        console.print("\nA verdict needs the choices below. Save them with --out, edit, and pass them as --columns:\n")
        console.print("\n".join(map(printable, draft.splitlines())))
    return 0


def _read(args: argparse.Namespace) -> "tuple[Cohort, list[Giveaway], str]":
    """The cohort, its suspect features, and for the user's own table the draft."""
    from ns_envs.readers.table.draft import draft_columns_file
    from ns_envs.readers.table.formats import open_sheet
    from ns_envs.readers.table.layout import make_layout
    from ns_envs.readers.table.leaks import giveaways
    from ns_envs.readers.table.tidy import TidyTable

    if args.task:
        cohort = data_options.load(args).train
        return cohort, giveaways(cohort), ""
    layout = make_layout(data_options.table_settings(args) | dict(map(assignments.parse, args.task_set)))
    table = TidyTable(open_sheet(args.data, layout), layout)
    recipe = table.fit()
    cohort = table.cohort(recipe)
    leaks = giveaways(cohort)
    return cohort, leaks, draft_columns_file(table, recipe, cohort, leaks)


def _summary(cohort: "Cohort") -> Iterator[str]:
    import numpy as np

    yield f"Maximising: {cohort.declared.objective or 'nothing yet, as the outcome has no direction'}."
    yield f"{len(cohort):,} {cohort.origin} stays of {cohort.n_patients:,} patients, {cohort.n_steps:,} steps"
    recipe = cohort.schema.recipe
    if recipe and recipe.design:
        yield f"Stages: {', '.join(recipe.design.stages)}"
    elif recipe:
        named = {role: np.atleast_1d(recipe.settings[role]) for role in ROLES if role in recipe.settings}
        yield "Columns: " + ", ".join(f"{role} = {' and '.join(columns)}" for role, columns in named.items())
    yield f"Steps a stay: {_spread(cohort.lengths, cohort.patient_codes)}"
    yield f"Stays cut off by a time limit: {(~cohort.terminated).sum():,}"
    yield f"Return: {_spread(cohort.returns(), cohort.patient_codes)}"
    if cohort.propensity is None:
        yield "Propensities: none recorded, so evaluation will fit them"
    else:
        yield f"Propensities: recorded, {_spread(cohort.propensity, cohort.patient_codes[cohort.stay_of_row])}"


def _mean_and_range(values: "np.ndarray", patients: "np.ndarray") -> tuple[str, str]:
    """Both are empty where too few patients have a value."""
    import numpy as np

    from ns_envs.privacy import shared_range

    usual = shared_range(values, patients)
    if usual is None:
        return "", ""
    return f"{np.nanmean(values, dtype=float):.4g}", f"{usual[0]:g} to {usual[1]:g}"


def _spread(values: "np.ndarray", patients: "np.ndarray") -> str:
    mean, usual = _mean_and_range(values, patients)
    return f"mean {mean}, usually {usual}" if mean else "too few patients to summarise"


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

    patients = cohort.patient_codes[cohort.stay_of_row]
    for name, values in zip(cohort.schema.features, cohort.obs.T, strict=True):
        missing = np.isnan(values).sum()
        yield name, f"{missing:,}", f"{missing / len(values):.1%}", *_mean_and_range(values, patients)


def _leak_warnings(leaks: "list[Giveaway]") -> Iterator[str]:
    for leak in leaks:
        yield (
            f"Warning: {leak.feature!r} gives away the {leak.target} "
            f"({leak.share:.0%} explained). Keep it only if it was known before the action."
        )
    if not leaks:
        yield "No single feature gives away the action or the outcome."
