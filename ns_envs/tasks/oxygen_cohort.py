"""The oxygen task on the real PhysioNet 2012 stays: sets A and B train, and set C tests."""

import os
from collections import Counter
from typing import Any

import numpy as np

from ns_envs.cohort import Cohort, Schema
from ns_envs.errors import InputError
from ns_envs.readers.physionet.records import HOURS, MEASURES, ChallengeSet, read_sets
from ns_envs.task import Task
from ns_envs.tasks.oxygen_simulator import ACTIONS

UNITS = ("Coronary care", "Cardiac surgery", "Medical ICU", "Surgical ICU")
FEATURES = (*(name for name in MEASURES if name != "ICUType"), *UNITS, "Hour")
DAILY_DISCOUNT = 0.99


def eq19_rewards(days: np.ndarray, died: np.ndarray) -> np.ndarray:
    """The reward on a stay's last step, from its days in hospital."""
    return np.where(died, -100, 100) * DAILY_DISCOUNT ** (days - 2.0)


def real_task(folder: Any, ventilated_only: bool) -> Task:
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"The oxygen data is a folder of PhysioNet 2012 files, not a {type(folder).__name__}.")
    if ventilated_only not in (True, False):
        raise InputError(f"ventilated_only must be True or False, not {ventilated_only!r}.")
    *training, testing = read_sets(folder, ventilated_only=ventilated_only)
    total, count = np.zeros(len(MEASURES)), np.zeros(len(MEASURES))
    for stays in training:
        charted = stays.charted[:, :HOURS]
        total += np.fmax(charted, 0).sum(axis=1).sum(axis=0, dtype=np.float64)  # no reading is negative
        count += np.isfinite(charted).sum(axis=1, dtype=np.uint8).sum(axis=0)
    mean = (total / np.maximum(count, 1)).astype(np.float32)
    which = "ventilated stays" if ventilated_only else "stays"
    return Task(
        "oxygen",
        _cohort(training, mean, f"the {which} of PhysioNet 2012, sets A and B"),
        _cohort([testing], mean, f"the {which} of PhysioNet 2012, set C"),
    )


def _cohort(sets: list[ChallengeSet], mean: np.ndarray, source: str) -> Cohort:
    ids, days, died, charted, ventilated = (
        np.concatenate([getattr(stays, part) for stays in sets])
        for part in ("ids", "days", "died", "charted", "ventilated")
    )
    column = MEASURES.index("ICUType")
    unit = charted[..., column : column + 1] == np.arange(1, len(UNITS) + 1, dtype=np.float32)
    np.copyto(charted, mean, where=np.isnan(charted))
    hours = np.broadcast_to(np.arange(HOURS + 1, dtype=np.float32)[:, None], (len(ids), HOURS + 1, 1))
    parts = (charted[..., :column], charted[..., column + 1 :], unit, hours)
    rewards = np.zeros((len(ids), HOURS))
    rewards[:, -1] = eq19_rewards(days, died)
    return Cohort(
        schema=Schema(FEATURES, ACTIONS),
        obs=np.concatenate([part[:, :HOURS] for part in parts], axis=2).reshape(-1, len(FEATURES)),
        actions=ventilated.ravel(),
        rewards=rewards.ravel(),
        offsets=np.arange(len(ids) + 1) * HOURS,
        patients=ids,
        final_obs=np.concatenate([part[:, HOURS] for part in parts], axis=1),
        remaining=(days[:, None] - np.arange(HOURS) / 24).ravel(),
        source=source,
        notes=sum((Counter(stays.notes) for stays in sets), Counter()),
    )
