"""Dynamics whose every transition is a logged one. Replay and the fitted simulator choose which."""

from typing import Any

import numpy as np

from ns_envs.cohort import Cohort
from ns_envs.dynamics.base import Dynamics, Transition
from ns_envs.numerics import as_index
from ns_envs.scaling import Scaler

# A stay stitched from several can outlast the longest logged one. It is cut off at this multiple of that.
HORIZON_MULTIPLE = 4


class LoggedDynamics(Dynamics):
    """The state is a row of the cohort, or `n_steps + stay` for the observation that ends a stay.

    Args:
        cohort: The logged stays.
        impute: What fills missing features, as Gymnasium needs. Without it they stay NaN.
    """

    def __init__(self, cohort: Cohort, impute: Scaler | None) -> None:
        self.cohort = cohort
        self.schema = cohort.schema
        self.source = cohort.source
        self.simulated = cohort.simulated
        self.horizon = HORIZON_MULTIPLE * int(cohort.lengths.max())
        self.masked = not cohort.allowed.all()
        obs = np.vstack([cohort.obs, cohort.final_obs])
        self._obs = obs if impute is None else impute.fill(obs)
        # States past the end of this table get its last row, which allows all. Without masks that is its only row.
        self._masks = np.vstack(
            [cohort.allowed if self.masked else cohort.allowed[:0], np.ones(cohort.n_actions, bool)]
        )
        self._next_state = np.where(cohort.ends, cohort.n_steps + cohort.stay_of_row, np.arange(cohort.n_steps) + 1)
        self._terminated = cohort.ends & cohort.terminated[cohort.stay_of_row]
        self._truncated = cohort.ends & ~self._terminated

    def start(self, rng: np.random.Generator, n: int | None = None) -> Any:
        return self.cohort.first_rows[rng.integers(len(self.cohort), size=n)]

    def observe(self, state: Any, rng: np.random.Generator) -> np.ndarray:
        return self._obs.take(state, 0)

    def allowed(self, state: Any) -> np.ndarray:
        return self._masks.take(state, 0, None, "clip")

    def transition_at(self, row: Any) -> Transition:
        """What followed a logged row."""
        return self._next_state[row], self.cohort.rewards[row], self._terminated[row], self._truncated[row]


class RowPools:
    """Draws a row at random from the rows that carry a given label."""

    def __init__(self, label_of_row: np.ndarray, n_labels: int) -> None:
        sizes = np.bincount(label_of_row, minlength=n_labels)
        self._rows = np.append(np.argsort(label_of_row, kind="stable"), 0)  # the spare serves empty pools
        self._first = (sizes.cumsum() - sizes).astype(float)
        self._size = sizes.astype(float)

    def draw(self, label: Any, rng: np.random.Generator) -> Any:
        uniform = rng.random(label.shape or None)
        return self._rows[as_index(self._first[label] + uniform * self._size[label])]


def any_patient(flags: Any) -> Any:
    """Whether any flag is set. `np.any` would take longer on one patient than the step itself."""
    return flags.any() if flags.ndim else flags


def transition_where(condition: Any, chosen: Transition, otherwise: Transition) -> Any:
    """`np.where` for transitions."""
    return tuple(np.where(condition, this, that)[()] for this, that in zip(chosen, otherwise, strict=True))
