"""The user's own table to a cohort, or to a task that is encoded from its training patients."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ns_envs.cohort import Cohort, Schema
from ns_envs.errors import InputError
from ns_envs.readers.table.derived import with_derived_columns
from ns_envs.readers.table.formats import open_sheet
from ns_envs.readers.table.layout import FILE_SETTINGS, SPLIT_SETTINGS, Layout, make_layout
from ns_envs.readers.table.like import carried_layout, check_agreement, recipe_of
from ns_envs.readers.table.tidy import TidyTable
from ns_envs.task import Task


def read_table(
    path_or_dataframe: Any,
    patient: str | None = None,
    step: str | None = None,
    action: str | Sequence[str] | None = None,
    reward: str | None = None,
    n_actions: int | None = None,
    features: Sequence[str] | None = None,
    propensity: str | None = None,
    *,
    like: Schema | None = None,
    **settings: Any,
) -> Cohort:
    """Read a table with one row for each step, or with `stages` one for each patient.

    Dose bins and categories are fitted on all of its patients. To hold some out, use `read_task`.

    Args:
        path_or_dataframe: A CSV, TSV, Parquet, Excel, OpenDocument, Stata, SPSS, SAS or R file, or a DataFrame.
        patient: The column of patient ids. Each column defaults to its name in `Cohort.to_frame`.
        step: The column of step numbers or times.
        action: The column of actions, or with `dose_bins` the columns of doses.
        reward: The column of each step's reward, which is maximised.
        n_actions: The actions are the whole numbers below this, logged or not.
        features: The columns that were known before the action. Without them the other columns are used, and an
            evaluation gives no verdict.
        propensity: The column with the chance of the logged action.
        like: A policy's or a cohort's schema. The table is then read with its column roles, dose edges and
            category levels, and refused if it lacks one of its masks or is in other units.
        **settings: The others in docs/data.md, such as `outcome` with `higher_is_better`, `lower_is_better` or
            `payoff`. `columns` names a TOML file of settings, which keywords override.

    Returns:
        All of the table's stays.

    Raises:
        InputError: If the table or a setting is faulty or ambiguous. The message names the place and the fix.
    """
    roles = {"patient": patient, "step": step, "action": action, "reward": reward, "propensity": propensity}
    layout = make_layout(roles | {"n_actions": n_actions, "features": features} | settings)
    if like is not None:
        return _read_like(path_or_dataframe, layout, like)
    table = TidyTable(open_sheet(path_or_dataframe, layout), layout)
    return table.cohort(table.fit())


def read_task(
    path_or_dataframe: Any, *, name: str | None = None, seed: int = 0, test_data: Any = None, **settings: Any
) -> Task:
    """Read a table as `read_table` does, and hold out test patients, on whom nothing is fitted.

    Args:
        path_or_dataframe: The table.
        name: The task's name. By default the file's.
        seed: Draws the test patients.
        test_data: A second table that holds the test patients. It is read with the encoding of the first.
        **settings: Those of `read_table`. A fifth of the patients are held out, or else `test_share` of them.
            With `split_by` they are the last sites or the latest dates of that column, or else those in
            `test_values` or from `test_from` on.

    Returns:
        The training and the test cohort, in one encoding.
    """
    layout = make_layout(settings)
    if name is None:
        name = Path(path_or_dataframe).stem if isinstance(path_or_dataframe, str | Path) else "table"
    if test_data is not None and (chosen := [setting for setting in SPLIT_SETTINGS if getattr(layout, setting)]):
        raise InputError(f"test_data holds the test patients, so {chosen[0]} cannot choose them too.")
    table = TidyTable(open_sheet(path_or_dataframe, layout), layout)
    if test_data is None:
        return table.task(name, seed=seed)
    train = table.cohort(table.fit())
    file_settings = {setting: getattr(layout, setting) for setting in FILE_SETTINGS}
    test = _read_like(test_data, Layout(**file_settings), train.schema, stored_as=layout)
    if n_shared := len(np.intersect1d(train.patients, test.patients)):
        raise InputError(
            f"{n_shared:,} patient ids of {test.source} are also in {train.source}, and that overlap would flatter "
            "a policy. Remove those patients. If they are other people, give them other ids."
        )
    return Task(name, train, test)


def _read_like(source: Any, given: Layout, like: Schema, stored_as: Layout | None = None) -> Cohort:
    """A stored cohort is encoded already, so it is read by `stored_as` or `given`, and then matched by name."""
    recipe = recipe_of(like)
    sheet = open_sheet(source, carried_layout(recipe, given.given()))
    if sheet.header:
        table = TidyTable(sheet, stored_as or given)
        return table.cohort(table.fit()).read_as(like)
    sheet = with_derived_columns(sheet, recipe.actions.edges)
    table = TidyTable(sheet, carried_layout(recipe, given.given(), sheet), recipe.design)
    check_agreement(table.sheet, table.layout, recipe, table.stays, given.same_units)
    return table.cohort(recipe, like)
