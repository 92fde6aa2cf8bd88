"""What was known before each action of a log, as a fixed number of columns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ns_envs.cohort import Cohort
from ns_envs.models.predictors import Linear
from ns_envs.numerics import at_most, distinct_rows
from ns_envs.policy import one_hot
from ns_envs.scaling import Scaler

# The weight that a step keeps in the recent average, each time that another follows. It halves in two steps.
RECENT_DECAY = 0.7
# Past this many changing features, only their main directions are remembered, so that memory follows the table.
MAX_REMEMBERED = 48
DIRECTION_ROWS = 20_000  # are enough to find the main directions
# In standard deviations. A linear model would otherwise be all but certain about one extreme reading.
MAX_DEVIATIONS = 5.0
# Counts can stand for a state only if most steps share their observation with another.
MAX_UNIQUE_SHARE = 0.2
MAX_STATES = 20_000  # so that a table of states, actions and steps fits in memory
SUM_DECIMALS = 6  # sums are rounded, or a tree could split on the order in which equal amounts were added
ROUNDING = 1e-5  # a spread that is this small beside the values is float32's error


@dataclass(frozen=True)
class History:
    """Summaries of each row's past. All are float32 `[steps, columns]`, with about unit spread.

    None reads a later step, or the row's own action or reward. Actions are numbered by their first appearance in
    the log, so that nothing depends on the order of their labels.
    """

    cohort: Cohort

    def lend_to(self, other: "History") -> None:
        """Spare the history of the same stays with other rewards the summaries that are the same."""
        shared = vars(self) | {"cohort": other.cohort}
        is_remembered = ~self.cohort.ends
        if not np.array_equal(self.cohort.rewards[is_remembered], other.cohort.rewards[is_remembered]):
            shared.pop("earlier_readings", None)
        vars(other).update(shared)

    @property
    def steps(self) -> np.ndarray:
        return self.cohort.steps

    @cached_property
    def action_order(self) -> np.ndarray:
        """For each of the cohort's actions, its number here."""
        first_row = np.full(self.cohort.n_actions, self.cohort.n_steps)
        np.minimum.at(first_row, self.cohort.actions, np.arange(self.cohort.n_steps))
        return first_row.argsort(kind="stable").argsort()

    @cached_property
    def actions(self) -> np.ndarray:
        return self.action_order[self.cohort.actions]

    @cached_property
    def given(self) -> np.ndarray:
        """Each row's own action, one-hot. It is no part of the history."""
        return one_hot(self.actions, self.cohort.n_actions).astype(np.float32)

    @cached_property
    def readings(self) -> np.ndarray:
        """The standardised observation, then a flag for each feature that is sometimes missing."""
        obs = self.cohort.obs
        return readings_of(obs, Scaler.fit(obs), np.isnan(obs).any(axis=0))

    @cached_property
    def states(self) -> np.ndarray | None:
        """A number for each distinct observation, pooled over time. None unless observations recur."""
        state = distinct_rows(comparable(self.cohort.obs))[1]
        unique_share = np.mean(np.bincount(state)[state] == 1)
        return state if unique_share <= MAX_UNIQUE_SHARE and state.max() < MAX_STATES else None

    @cached_property
    def clock(self) -> np.ndarray:
        """Whether it is the first step, and how far the stay has come."""
        return clock_of(self.cohort.steps, self.cohort.lengths.max())

    @cached_property
    def previous_action(self) -> np.ndarray:
        return self.previous(self.given)

    @cached_property
    def earlier_actions(self) -> np.ndarray:
        """Each action's recent use, then its count so far."""
        return np.hstack([self.recent_mean(self.given), self.running_total(self.given)])

    @cached_property
    def changing_readings(self) -> np.ndarray:
        """The readings that change within a stay."""
        cohort = self.cohort
        changes = (self.readings[1:] != self.readings[:-1]).any(axis=0, where=~cohort.ends[:-1, None])
        return main_directions(self.readings.compress(changes, axis=1), MAX_REMEMBERED)

    @cached_property
    def earlier_readings(self) -> np.ndarray:
        """The previous value, the recent mean and the mean so far of each changing reading and of the reward."""
        rewards = self.cohort.rewards[~self.cohort.ends]
        remembered = self.changing_readings
        if len(rewards) and rewards.std() > 0:
            scaled = (self.cohort.rewards - rewards.mean()) / rewards.std()
            remembered = np.column_stack([remembered, scaled.astype(np.float32)])
        earlier = np.empty((self.cohort.n_steps, 3, remembered.shape[1]), np.float32)
        earlier[:, 0] = self.previous(remembered)
        earlier[:, 1] = self.recent_mean(remembered)
        earlier[:, 2] = self._decayed_sum(remembered, 1.0, divisor=np.maximum(self.cohort.steps, 1))
        return earlier.reshape(self.cohort.n_steps, -1)

    def previous(self, values: np.ndarray) -> np.ndarray:
        """The row before in the same stay; 0 at a first step."""
        shifted = np.roll(values, 1, axis=0)
        shifted[self.cohort.first_rows] = 0
        return shifted

    def recent_mean(self, values: np.ndarray) -> np.ndarray:
        """The exponentially weighted mean of the earlier rows of the stay."""
        return self._decayed_sum(values, RECENT_DECAY, divisor=1 / (1 - RECENT_DECAY))

    def running_total(self, values: np.ndarray) -> np.ndarray:
        """The sum over the earlier rows of the stay, in units that give a sum of noise about unit spread."""
        typical_length = self.cohort.n_steps / len(self.cohort)
        return self._decayed_sum(values, 1.0, divisor=np.sqrt(typical_length))

    def _decayed_sum(self, values: np.ndarray, decay: float, divisor: np.ndarray | float) -> np.ndarray:
        """The decayed sum of the earlier rows of the stay, over a `divisor` for all rows or for each."""
        divisors = np.broadcast_to(divisor, len(values))
        sums = np.empty(values.shape, np.float32)
        running = np.zeros((len(self.cohort), values.shape[1]))
        for _, rows in self.cohort.rows_by_step():
            running = running[: len(rows)]
            sums[rows] = running.round(SUM_DECIMALS) / divisors[rows, None]
            running *= decay
            running += values.take(rows, axis=0)
        return sums


def readings_of(obs: np.ndarray, scaler: Scaler, gappy: np.ndarray) -> np.ndarray:
    """The standardised observation, then a flag for each feature in the mask `gappy` that is missing."""
    scaled = scaler(obs).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    return np.hstack([scaled, ~np.isfinite(obs[:, gappy])], dtype=np.float32)


def clock_of(steps: np.ndarray, horizon: float) -> np.ndarray:
    """Whether it is the first step, and how far the stay has come, on a linear and a logarithmic scale."""
    return np.column_stack([steps == 0, 2 * steps / horizon, np.log1p(steps)]).astype(np.float32)


def comparable(obs: np.ndarray) -> np.ndarray:
    """Observations whose bits are equal where their values are: with one kind of zero, and one of missing value."""
    return np.where(np.isfinite(obs), obs + 0.0, np.inf).astype(np.float32, copy=False)


def standardised(columns: np.ndarray) -> np.ndarray:
    """The columns that vary, with mean 0 and unit spread, as float32."""
    highest = columns.max(axis=0)
    lowest = columns.min(axis=0)
    centred = np.subtract(columns, columns.mean(axis=0, dtype=float), out=np.empty(columns.shape, np.float32))
    spread = np.sqrt(np.einsum("ij,ij->j", centred, centred, dtype=float) / len(centred))
    varies = (highest > lowest) & (spread > ROUNDING * np.maximum(np.abs(highest), np.abs(lowest)))
    if not varies.all():
        centred = centred.compress(varies, axis=1)
    centred /= spread[varies].astype(np.float32)
    return centred


def main_directions(columns: np.ndarray, limit: int) -> np.ndarray:
    """`columns` if there are at most `limit`, and otherwise their leading principal components, with unit spread."""
    projection = principal_components(columns, limit)
    return columns if projection is None else projection(columns)


def principal_components(columns: np.ndarray, limit: int) -> Linear | None:
    """The map to the `main_directions`, for new rows too. None if the columns need none."""
    if columns.shape[1] <= limit:
        return None
    from sklearn.decomposition import PCA

    sample = columns[at_most(DIRECTION_ROWS, len(columns))].astype(float)
    if not np.ptp(sample, axis=0).any():
        return Linear(np.zeros((0, 0), np.float32), np.zeros(0, np.float32))
    components = PCA(min(limit, len(sample) - 1), random_state=0).fit(sample)
    spread = np.sqrt(components.explained_variance_)
    real = spread > ROUNDING * spread.max()
    loadings = components.components_[real].T / spread[real]
    return Linear(loadings.astype(np.float32), -(components.mean_ @ loadings).astype(np.float32))
