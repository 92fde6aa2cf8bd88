"""A two-stage SMART trial for alcohol dependence, with seven states for each of 12 patient profiles.

The design is that of the projection IRL paper. It prints no transition probabilities, so those in
`smart_probabilities.csv` are ours. Column `MED` is the chance of responding to MED, and `MED>PSY` the chance
of success when PSY follows it. The true state is `7 * profile + stage`.
"""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ns_envs.cohort import Schema
from ns_envs.dynamics.tabular import TabularSimulator
from ns_envs.errors import InputError, unknown
from ns_envs.task import Task

N_PATIENTS = 6_000
PROFILES = tuple("-".join(parts) for parts in product("MF", "DO", "LMH"))
ACTIONS = ("MED", "PSY", "TM", "PSY+MED")
STAGES = (
    "start",
    "PSY responder",
    "PSY non-responder",
    "MED responder",
    "MED non-responder",
    "success",
    "failure",
)
START, SUCCESS, FAILURE = 0, 5, 6
FEATURES = (*STAGES, "female", "outskirts", "culture low", "culture medium", "culture high")
# (stage, action): the column that holds the chance of the good outcome, the good stage and the bad one.
BRANCHES = {
    (START, "PSY"): ("PSY", 1, 2),
    (START, "MED"): ("MED", 3, 4),
    (1, "TM"): ("PSY>TM", SUCCESS, FAILURE),
    (2, "MED"): ("PSY>MED", SUCCESS, FAILURE),
    (2, "PSY+MED"): ("PSY>PSY+MED", SUCCESS, FAILURE),
    (3, "TM"): ("MED>TM", SUCCESS, FAILURE),
    (4, "PSY"): ("MED>PSY", SUCCESS, FAILURE),
    (4, "PSY+MED"): ("MED>PSY+MED", SUCCESS, FAILURE),
}
EXPERT_SLIPS = 0.1


def default_probabilities() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("smart_probabilities.csv"))


def _checked(probabilities: pd.DataFrame) -> pd.DataFrame:
    columns = [column for column, _, _ in BRANCHES.values()]
    if "profile" not in probabilities or probabilities["profile"].duplicated().any():
        raise InputError("The SMART probabilities need a 'profile' column that names each profile once.")
    table = probabilities.set_index("profile").reindex(index=PROFILES, columns=columns)
    table = table.apply(pd.to_numeric, errors="coerce")
    for row, column in np.argwhere(~((table >= 0) & (table <= 1)).to_numpy()):
        raise InputError(f"SMART profile {PROFILES[row]} needs a probability in column {columns[column]!r}.")
    return table


def simulator(probabilities: Any = None, logging: str = "trial", profile: str | None = None) -> TabularSimulator:
    """`probabilities` replaces our table, and `profile` enrols only that profile.

    `logging="trial"` randomises evenly. `"expert"` follows the best regime, but randomises one step in ten.
    """
    if logging not in ("trial", "expert"):
        raise unknown("logging policy", logging, ("trial", "expert"))
    if profile is not None and profile not in PROFILES:
        raise unknown("profile", profile, PROFILES)
    table = _checked(default_probabilities() if probabilities is None else probabilities)
    profile_of, stage_of = np.divmod(np.arange(len(PROFILES) * len(STAGES)), len(STAGES))
    starts = np.flatnonzero(stage_of == START)
    outcomes = np.zeros((len(stage_of), len(ACTIONS), len(stage_of)))
    for (stage, action), (column, good, bad) in BRANCHES.items():
        outcomes[starts + stage, ACTIONS.index(action), starts + good] = table[column]
        outcomes[starts + stage, ACTIONS.index(action), starts + bad] = 1 - table[column]
    terminal = stage_of >= SUCCESS
    masks = outcomes.any(axis=2) | terminal[:, None]
    enrolled = (stage_of == START) & (True if profile is None else profile_of == PROFILES.index(profile))
    traits = [np.eye(len(STAGES))[stage_of], profile_of // 6, profile_of // 3 % 2, np.eye(3)[profile_of % 3]]
    trial = TabularSimulator(
        schema=Schema(FEATURES, ACTIONS),
        source=f"the SMART simulator ({logging} logs)",
        horizon=2,
        observations=np.column_stack(traits).astype(np.float32),
        outcomes=sparse.csr_array(outcomes.reshape(masks.size, -1)),
        outcome_of=np.arange(masks.size).reshape(masks.shape),
        payoff=(stage_of == SUCCESS).astype(float),
        terminal=terminal,
        start_probs=enrolled / enrolled.sum(),
        masks=masks,
        logging_policy=masks / masks.sum(axis=1, keepdims=True),
    )
    if logging == "expert":
        best = trial.mdp.optimal_policy()
        trial.logging_policy = (1 - EXPERT_SLIPS) * best + EXPERT_SLIPS * trial.logging_policy
    return trial


def first_states(trial: TabularSimulator, n_patients: int, rng: np.random.Generator) -> np.ndarray:
    """Enrol the same number of patients from each profile."""
    return rng.permutation(np.resize(np.flatnonzero(trial.start_probs), max(n_patients, 0)))


def read(data: Any, *, seed: int, **settings: Any) -> Task:
    """A trial of the user's own: a stored cohort, a tidy table, or with `stages` a wide one."""
    from ns_envs.readers.table.reading import read_task  # simulating needs no reader

    return read_task(data, name="smart", seed=seed, **settings)
