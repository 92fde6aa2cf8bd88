"""The AI Clinician's MIMIC-III sepsis table (`MIMICtable.csv`), and Microsoft's `mimic_sepsis` form of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ns_envs.errors import InputError, unknown
from ns_envs.readers.table.derived import VASOPRESSOR_LEVEL, with_vasopressor_level
from ns_envs.readers.table.layout import make_layout, with_columns_file
from ns_envs.readers.table.reading import Reading
from ns_envs.readers.table.sheet import Sheet
from ns_envs.task import Task

MARKERS = ("bloc", "icustayid", "mortality_90d", "traj", "a:action", "r:reward")
FOUR_ACTIONS = ("none", "ventilation", "vasopressor", "both")
DAYS_A_YEAR = 365.25


def is_ai_clinician(sheet: Sheet) -> bool:
    return not sheet.header and sheet.first_of(["bloc", "traj"]) is not None


def _require(sheet: Sheet, names: Sequence[str]) -> None:
    if lacking := [name for name in dict.fromkeys(names) if sheet.first_of([name]) is None]:
        raise InputError(
            f"{sheet.source} lacks columns that the AI Clinician layout needs: {', '.join(map(repr, lacking))}. "
            "Add them, or read it as your own table, without --task."
        )


def read_ai_clinician(
    sheet: Sheet,
    features: Sequence[str],
    doses: Sequence[str],
    *,
    seed: int,
    scheme: int,
    settings: dict[str, Any],
) -> Task:
    """`features` are the 47 column names, and `doses` names the 25 actions."""
    if scheme not in (25, 4):
        raise unknown("sepsis action scheme", scheme, ("25", "4"))
    microsoft = sheet.first_of(["traj"]) is not None
    prefix = "o:" if microsoft else ""
    if microsoft:
        roles: dict[str, Any] = {
            "patient": "traj",
            "step": "step",
            "outcome": "r:reward",
            "payoff": {1: 100, -1: -100},
        }
        roles["action"] = "a:action" if scheme == 25 else [VASOPRESSOR_LEVEL, "o:mechvent"]
        sheet = sheet if scheme == 25 else with_vasopressor_level(sheet)
    else:
        roles = {
            "patient": "icustayid",
            "step": "bloc",
            "outcome": "mortality_90d",
            "payoff": {0: 100, 1: -100},
        }
        roles["action"] = ["input_4hourly", "max_dose_vaso"] if scheme == 25 else ["max_dose_vaso", "mechvent"]
    roles |= (
        {"actions": FOUR_ACTIONS, "dose_bins": 1}
        if scheme == 4
        else {"actions": doses, "dose_bins": None if microsoft else 4}
    )
    # A row's doses and vitals cover the same four hours, so a decision is the next row's dose.
    roles |= {"next_action": True, "features": [prefix + name for name in features]}
    settings = with_columns_file(settings)
    groups = [prefix + name for name in ("age", "gender", "re_admission")]
    layout = make_layout(roles | settings)
    own = [roles[role] for role in ("patient", "step", "action", "outcome", "features") if role not in settings]
    _require(sheet, np.hstack([*own, groups]).tolist())
    reading = Reading(sheet, layout, {"vasopressor_level": microsoft and scheme == 4})
    age, gender, readmitted = (sheet.numbers(sheet.find(name))[reading.stays.first] for name in groups)
    # Ages are in days, unless they are standardised; then the mean stands in for 60 years.
    older = age > (0 if np.nanmin(age) < 0 else 60 * DAYS_A_YEAR)
    died = reading.rewards[reading.stays.last] < 0
    return reading.task("sepsis", seed=seed, strata=8 * older + 4 * (gender > 0) + 2 * (readmitted > 0) + died)
