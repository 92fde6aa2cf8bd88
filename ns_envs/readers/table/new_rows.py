"""Patients who await a decision, encoded as a policy's training table was.

Their table needs no rewards, and no action on a stay's last row.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ns_envs.cohort import Cohort, Schema
from ns_envs.declared import Declared
from ns_envs.encoding.recipe import Recipe, TrialDesign
from ns_envs.errors import InputError
from ns_envs.readers.table.actions import encode_actions
from ns_envs.readers.table.admissions import refuse_merged_admissions
from ns_envs.readers.table.derived import with_derived_columns
from ns_envs.readers.table.features import encode_features
from ns_envs.readers.table.formats import open_sheet
from ns_envs.readers.table.layout import DEFAULT_COLUMNS, Layout, make_layout
from ns_envs.readers.table.like import check_agreement, recipe_of
from ns_envs.readers.table.masks import read_allowed
from ns_envs.readers.table.reading import read_table
from ns_envs.readers.table.roles import resolve
from ns_envs.readers.table.sheet import GAP, Sheet
from ns_envs.readers.table.stays import StayRows, find_stays
from ns_envs.readers.table.wide import melt

# The settings that carry over from training. The others describe one file, or columns that are not needed.
CARRIED = ("patient", "stay", "step", "action", "next_action", "forward_fill", "features")


@dataclass(frozen=True)
class NewRows:
    """`cohort` is for a policy to read: its rewards are 0, and actions not yet taken are placeholders.

    `keys` says which row of the table each of its steps is.
    """

    cohort: Cohort
    keys: pd.DataFrame


def read_new_rows(path_or_dataframe: Any, schema: Schema, **settings: Any) -> NewRows:
    """`settings` describe the file, or rename the patient, stay, step and action columns."""
    given = make_layout(settings)
    recipe = recipe_of(schema)
    carried = {name: value for name, value in recipe.settings.items() if name in CARRIED}
    layout = make_layout(carried | given.given())
    stages = recipe.design.stages if recipe.design else []
    sheet = open_sheet(path_or_dataframe, layout, expected=[*recipe.features, *stages])
    if sheet.header:
        return _from_stored_cohort(sheet, given, schema)
    if recipe.design:
        melted = melt(sheet, recipe.design, Layout(patient=given.patient, actions=list(schema.actions)))
        sheet, layout = melted.sheet, melted.layout
    sheet = with_derived_columns(sheet, recipe.actions.edges)

    action_columns = layout.action or list(DEFAULT_COLUMNS["action"])
    if sheet.first_of(action_columns) is None:  # patients at their first step have no treatment yet
        layout = layout.model_copy(update={"action": []})
    layout = resolve(sheet, layout, required=("patient", "step"))
    stays = find_stays(sheet, layout)
    if not layout.action and stays.lengths.max() > 1:
        raise InputError(f"{sheet.source} lacks the column {action_columns[0]!r}: the policy reads earlier treatments.")
    if layout.stay is None and recipe.design is None:
        refuse_merged_admissions(sheet, layout, stays)
    check_agreement(sheet, layout, recipe, stays, given.same_units)

    allowed = read_allowed(sheet, layout, recipe.actions, stays.order, schema.needed_masks)
    actions = _earlier_actions(sheet, layout, recipe, stays)
    if layout.next_action and not isinstance(allowed, bool):
        # As in training, a mask is on the row of the action. A last row has only its own.
        allowed[stays.steps < stays.lengths.repeat(stays.lengths) - 1] = allowed[stays.steps > 0]
    first_allowed = np.atleast_2d(allowed).argmax(axis=1)
    cohort = Cohort(
        schema=schema,
        obs=encode_features(sheet, recipe.features, stays, layout.forward_fill)[stays.order],
        actions=np.where(actions == GAP, first_allowed, actions),
        rewards=0,
        offsets=stays.offsets,
        patients=stays.patients,
        stays=stays.ids,
        allowed=allowed,
        source=sheet.source,
        notes=sheet.notes,
        declared=Declared(objective=None),
    )
    return NewRows(cohort, _keys(sheet, layout, stays, recipe.design))


def _from_stored_cohort(sheet: Sheet, given: Layout, schema: Schema) -> NewRows:
    """Its rows are encoded already."""
    cohort = read_table(sheet, like=schema, **given.given())
    layout = resolve(sheet, given, required=("patient", "step"))
    return NewRows(cohort, _keys(sheet, layout, find_stays(sheet, layout), design=None))


def _earlier_actions(sheet: Sheet, layout: Layout, recipe: Recipe, stays: StayRows) -> np.ndarray:
    """The action of each step, which is `GAP` at a stay's last."""
    actions = np.full(len(sheet), GAP)
    if stays.lengths.max() > 1:
        decided = stays.without_last_rows().order
        logged_in = stays.without_first_rows().order if layout.next_action else decided
        actions[decided] = encode_actions(sheet, layout.action, recipe.actions, logged_in)[logged_in]
    return actions[stays.order]


def _keys(sheet: Sheet, layout: Layout, stays: StayRows, design: TrialDesign | None) -> pd.DataFrame:
    assert layout.step
    keys = {"row": sheet.rows[stays.order], "patient": stays.patients.repeat(stays.lengths)}
    if layout.stay:
        keys["stay"] = stays.ids.repeat(stays.lengths)
    steps = sheet.columns[layout.step].take(stays.order).to_pandas().to_numpy()
    keys["step"] = np.array(design.stages)[steps] if design else steps
    return pd.DataFrame(keys)
