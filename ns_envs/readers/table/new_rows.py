"""A new table, coded as a policy's training table was. It needs no rewards, and no action on a last row."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from ns_envs.cohort import Cohort, Schema
from ns_envs.errors import InputError
from ns_envs.frames import feature_column
from ns_envs.readers.table.actions import MISSING, encode_actions, read_allowed
from ns_envs.readers.table.derived import with_vasopressor_level
from ns_envs.readers.table.features import encode_features
from ns_envs.readers.table.formats import open_sheet
from ns_envs.readers.table.layout import Layout, make_layout
from ns_envs.readers.table.stays import find_stays, resolve
from ns_envs.readers.table.wide import melt

# The settings that carry over from training. The others describe one file, or columns that are not needed.
CARRIED = ("patient", "stay", "step", "action", "next_action", "forward_fill")


@dataclass(frozen=True)
class NewRows:
    """`cohort` is for a policy to read: its rewards are 0, and actions not yet taken are placeholders.

    `keys` says which row of the table each of its steps is.
    """

    cohort: Cohort
    keys: pd.DataFrame


def read_new_rows(path_or_dataframe: Any, schema: Schema, **settings: Any) -> NewRows:
    """`settings` describe the file, or rename the patient, stay, step and action columns."""
    recipe = asdict(schema.recipe) if schema.recipe else {}
    given = make_layout(settings).given()
    carried = {name: value for name, value in recipe.get("settings", {}).items() if name in CARRIED}
    layout, design = make_layout(carried | given), recipe.get("design")
    sheet = open_sheet(path_or_dataframe, layout, [*schema.features, *(design["stages"] if design else ())])
    if sheet.header or not recipe:  # already coded: the table holds the features and action indices
        layout, design = make_layout(given), None
        recipe = {
            "features": {feature_column(name): None for name in schema.features},
            "actions": {"names": list(schema.actions), "by": "index"},
        }
        if sheet.header and sheet.header.schema.actions != schema.actions:
            raise InputError(f"{sheet.source} has other actions than the policy's: {', '.join(schema.actions)}.")
    if design:
        design = design | {"patient": given.get("patient", design["patient"])}
        sheet, layout = melt(sheet, design, Layout(actions=list(schema.actions)))
    if recipe.get("vasopressor_level"):
        sheet = with_vasopressor_level(sheet)
    lacking = [name for name in recipe["features"] if sheet.first_of([name]) is None]
    if lacking:
        raise InputError(f"{sheet.source} lacks columns that the policy needs: {', '.join(map(repr, lacking))}.")
    for name, scale in recipe.get("scales", {}).items():
        values = sheet.numbers(sheet.find(name))
        reason = f"cells of {name!r} far outside the training range (in other units?)"
        sheet.note(reason, ((abs(values) < scale["low"]) | (abs(values) > scale["high"])).sum())
    untreated = not any(sheet.first_of([name]) for name in layout.action or ["action", "a"])
    layout = resolve(sheet, layout.model_copy(update={"action": []}) if untreated else layout, ("patient", "step"))
    stays = find_stays(sheet, layout)
    actions = np.full(len(sheet), MISSING)
    if len(stays) < len(sheet):
        if untreated:
            name = (carried.get("action") or ["action"])[0]
            raise InputError(f"{sheet.source} lacks the column {name!r}: the policy reads earlier treatments.")
        earlier = stays.without("first" if layout.next_action else "last").order
        actions[stays.without("last").order] = encode_actions(sheet, layout, recipe["actions"], earlier)[earlier]
    actions = actions[stays.order]
    allowed = read_allowed(sheet, list(schema.actions), stays.order)
    cohort = Cohort(
        schema=schema,
        obs=encode_features(sheet, recipe["features"], stays, layout.forward_fill)[stays.order],
        actions=np.where(actions == MISSING, np.atleast_2d(allowed).argmax(axis=1), actions),
        rewards=0,
        offsets=stays.offsets,
        patients=stays.patients,
        stays=stays.ids,
        allowed=allowed,
        source=sheet.source,
        notes=sheet.notes,
    )
    keys = {"row": sheet.rows[stays.order], "patient": stays.patients.repeat(stays.lengths)}
    if layout.stay:
        keys["stay"] = stays.ids.repeat(stays.lengths)
    assert layout.step
    steps = sheet.columns[layout.step].take(stays.order).to_pandas().to_numpy()
    keys["step"] = np.array(design["stages"])[steps] if design else steps
    return NewRows(cohort, pd.DataFrame(keys))
