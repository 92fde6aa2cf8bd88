"""Wide trial tables, one row for each patient, melted into one row for each stage."""

from typing import Any

import numpy as np
import pyarrow as pa

from ns_envs.errors import InputError
from ns_envs.frames import ALLOWED, feature_column
from ns_envs.readers.table.actions import encode_actions, fit_actions
from ns_envs.readers.table.layout import DEFAULT_COLUMNS, Layout
from ns_envs.readers.table.outcomes import read_outcome, refuse_missing
from ns_envs.readers.table.sheet import Sheet, fold

MAX_STAGES = 12
NO_ROWS = np.arange(0)
TRIAL_SETTINGS = {"patient", "stages", "actions", "outcome", "payoff", "higher_is_better", "lower_is_better"}
FEATURE_SETTINGS = {"features", "tailor", "interim", "categorical"}
WIDE_SETTINGS = TRIAL_SETTINGS | FEATURE_SETTINGS | {"simulated", "sheet", "encoding", "decimal"}


def fit_design(sheet: Sheet, layout: Layout) -> dict[str, Any]:
    """The trial as JSON data: its stages, their treatments, and the stage from which each column is known.

    Nothing says when an unnamed column was measured, so none becomes a feature.
    """
    for name in sorted(layout.given().keys() - WIDE_SETTINGS):
        raise InputError(f"{name} does not apply to a table with stages. It takes {', '.join(sorted(WIDE_SETTINGS))}.")
    if not layout.outcome:
        raise InputError(f"{sheet.source}: set outcome to the column of the final outcome, or to one for each stage.")
    if len(layout.outcome) not in (1, len(layout.stages)) or len(layout.stages) > MAX_STAGES:
        raise InputError(f"A trial has up to {MAX_STAGES} stages, and one outcome column or one for each stage.")
    stages = [sheet.find(name, "stage") for name in layout.stages]

    def known_from(columns: list[str] | dict[str, list[str]]) -> dict[str, int]:
        by_stage = columns if isinstance(columns, dict) else {stages[min(1, len(stages) - 1)]: columns}
        for stage in by_stage:
            if sheet.find(stage, "stage") not in stages:
                raise InputError(f"{stage!r} is not one of the stages, {', '.join(stages)}.")
        return {
            sheet.find(name): stages.index(sheet.find(stage)) for stage, names in by_stage.items() for name in names
        }

    tailor = known_from(layout.tailor)
    known = tailor | known_from(layout.interim) | {sheet.find(name, "feature"): 0 for name in layout.features or []}
    outcomes = [sheet.find(name, "outcome column") for name in layout.outcome]
    # An outcome is known only after its stage, and a single one after the last.
    known_after = dict(zip(outcomes[::-1], range(len(stages))[::-1], strict=False))
    for name in (*stages, *known):
        if [*stages, *known].count(name) > 1 or known_after.get(name, -1) >= known.get(name, 0):
            raise InputError(f"{sheet.source}: column {name!r} is given two roles.")
    codings = [fit_actions(sheet, Layout(action=[name], actions=layout.actions), NO_ROWS) for name in stages]
    options = [
        [coding["names"][action] for action in np.unique(given[given >= 0])]
        for coding, given in zip(codings, _treatments(sheet, stages, codings, finished=True), strict=True)
    ]
    patient = (
        sheet.find(layout.patient, "patient column") if layout.patient else sheet.first_of(DEFAULT_COLUMNS["patient"])
    )
    return {
        "patient": patient,
        "stages": stages,
        "codings": codings,
        "options": options,
        "known": known,
        "tailor": tailor,
    }


def _treatments(sheet: Sheet, stages: list[str], codings: list[dict[str, Any]], finished: bool) -> np.ndarray:
    """`[stages, patients]`: an index in the stage's coding, or -1 where the stage was not reached."""
    given = np.full((len(stages), len(sheet)), -1)
    for stage, (name, coding) in enumerate(zip(stages, codings, strict=True)):
        if not finished and sheet.first_of([name]) is None:
            continue
        column = sheet.find(name, "stage")
        given[stage] = encode_actions(sheet, Layout(action=[column]), coding, NO_ROWS)
        if stage:
            sheet.refuse((given[stage] >= 0) & (given[stage - 1] < 0), column, "{} follows a stage with no treatment.")
        elif finished:
            sheet.refuse(given[0] < 0, column, "the first treatment is missing.")
    return given


def _rewards(sheet: Sheet, layout: Layout, reached: np.ndarray) -> np.ndarray:
    rewards = np.zeros(reached.shape)
    for stage, name in enumerate(layout.outcome):
        column = sheet.find(name, "outcome column")
        outcome = read_outcome(sheet, column, layout)
        refuse_missing(sheet, column, ~np.isfinite(outcome), np.flatnonzero(reached[stage]))
        # One outcome belongs to the last stage reached, and so does that of a stage not reached.
        last = reached.sum(axis=0) - 1
        earned_at = last if len(layout.outcome) == 1 else np.minimum(stage, last)
        rewards[earned_at, np.arange(len(sheet))] += np.nan_to_num(outcome)
    return rewards


def melt(sheet: Sheet, design: dict[str, Any], layout: Layout) -> tuple[Sheet, Layout]:
    """The tidy table and its layout. Without `layout.outcome`, each patient's next stage gets a row too."""
    stages, finished = design["stages"], bool(layout.outcome)
    given = _treatments(sheet, stages, design["codings"], finished)
    reached = given >= 0
    if not finished:
        reached = np.arange(len(stages))[:, None] <= reached.sum(axis=0)
    for name, stage in design["tailor"].items():
        unknown = sheet.labels(sheet.find(name, "feature"))[0] < 0
        sheet.refuse(unknown & (given[stage] >= 0), sheet.find(name), "the tailoring variable is missing.")
        reached[stage:] &= ~unknown | (given[stage:] >= 0)
    patient_of, stage_of = np.nonzero(reached.T)
    id_column = sheet.first_of([design["patient"]]) if design["patient"] else None
    if id_column:
        codes, ids = sheet.ids(id_column)
        sheet.refuse(np.bincount(codes)[codes] > 1, id_column, "patient {} has more than one row.")
    else:
        codes, ids = np.arange(len(sheet)), np.char.add("row ", np.arange(1, len(sheet) + 1).astype(str))
    spelling = {fold(name): name for options in reversed(design["options"]) for name in options}
    actions = layout.actions or list(
        dict.fromkeys(spelling[fold(name)] for options in design["options"] for name in options)
    )
    labels = np.array(
        [np.array([*coding["names"], None])[row] for coding, row in zip(design["codings"], given, strict=True)]
    )
    roles = {
        "patient": ids[codes[patient_of]],
        "step": stage_of,
        "action": pa.array(labels[stage_of, patient_of], pa.string()),
    }
    if finished:
        roles["reward"] = _rewards(sheet, layout, reached)[stage_of, patient_of]
    for name in actions:
        offered = [fold(name) in map(fold, options) for options in design["options"]]
        roles[ALLOWED + name] = np.array(offered)[stage_of]
    features = {f"stage {name}": stage_of == stage for stage, name in enumerate(stages)}
    for stage, name in enumerate(stages[:-1]):
        features[name] = pa.array(np.where(stage_of > stage, labels[stage, patient_of], None), pa.string())
    for name, stage in design["known"].items():
        features[name] = sheet.columns[sheet.find(name, "feature")].take(pa.array(patient_of, mask=stage_of < stage))
    columns = roles | {feature_column(name): column for name, column in features.items()}
    arrays = {
        name: pa.chunked_array(column if isinstance(column, pa.ChunkedArray) else [column])
        for name, column in columns.items()
    }
    categorical = [*stages[:-1], *design["tailor"], *layout.categorical]
    tidy = Layout(
        features=list(features),
        categorical=list(map(feature_column, categorical)),
        actions=actions,
        lower_is_better=layout.lower_is_better,
        simulated=layout.simulated,
    )
    return Sheet(sheet.source, arrays, sheet.rows[patient_of], sheet.decimal, notes=sheet.notes), tidy
