"""The one model fitted to a cohort. It serves the fitted simulator, the planner, IRL and evaluation."""

from functools import cached_property

import numpy as np
from scipy import sparse

from ns_envs.cohort import Cohort
from ns_envs.dynamics.mdp import Mdp
from ns_envs.models.states import States
from ns_envs.numerics import at_most, following, group_means, ridge


class FittedModel:
    """What follows an action in a state is what followed it in the log.

    With `shrinkage` k, an action logged n times in a state borrows a share k / (n + k) of its outcomes from
    all the steps logged in that state. An action that was never logged there borrows all of them.
    """

    def __init__(self, cohort: Cohort) -> None:
        self.cohort = cohort
        self.states, self.state_of_row = States.fit(cohort)
        self.n_states = len(self.states)
        self.cell_of_row = self.state_of_row * cohort.n_actions + cohort.actions
        self.counts = np.bincount(self.cell_of_row, minlength=self.n_states * cohort.n_actions).reshape(
            self.n_states, cohort.n_actions
        )

    def borrowed(self, shrinkage: float) -> np.ndarray:
        """For each state and action, the share of outcomes taken from the state as a whole."""
        return np.where(self.counts > 0, shrinkage / np.maximum(self.counts + shrinkage, 1), 1.0)

    def average(self, per_row: np.ndarray, shrinkage: float) -> np.ndarray:
        """The shrunk mean of a logged quantity for each state and action."""
        own = group_means(self.cell_of_row, per_row, self.counts.size).reshape(self.counts.shape)
        return own + self.borrowed(shrinkage) * (group_means(self.state_of_row, per_row)[:, None] - own)

    def mean_by_state(self, per_row: np.ndarray) -> np.ndarray:
        """The mean of a per-step array in each state."""
        return self._state_averager @ per_row

    @cached_property
    def _state_averager(self) -> sparse.csr_array:
        rows = np.arange(self.cohort.n_steps)
        weights = 1 / self.counts.sum(axis=1)[self.state_of_row]
        return sparse.csr_array((weights, (self.state_of_row, rows)))

    def next_states(self, endings: np.ndarray | int = 0) -> np.ndarray:
        """The state after each row. A stay ends in terminal state `n_states + endings[stay]`."""
        after = np.roll(self.state_of_row, -1)
        after[self.cohort.last_rows] = self.n_states + endings
        return after

    def mdp(self, shrinkage: float, rewards: np.ndarray | None = None, endings: np.ndarray | int = 0) -> Mdp:
        """The model as an MDP, with a terminal state for each kind of ending after the `n_states` others."""
        n_actions, after = self.cohort.n_actions, self.next_states(endings)
        size = self.n_states + int(np.max(endings)) + 1
        pad = ((0, size - self.n_states), (0, 0))
        counts, borrowed = self.counts.ravel(), self.borrowed(shrinkage).ravel()
        cells = np.arange(len(counts))
        own_weights = ((1 - borrowed) / np.maximum(counts, 1))[self.cell_of_row]
        own = sparse.csr_array((own_weights, (self.cell_of_row, after)), (size * n_actions, size))
        pooled_weights = 1 / self.counts.sum(axis=1)[self.state_of_row]
        pooled = sparse.csr_array((pooled_weights, (self.state_of_row, after)), (size, size))
        borrow = sparse.csr_array((borrowed, (cells, cells // n_actions)), (size * n_actions, size))
        return Mdp(
            transitions=own + borrow @ pooled,
            rewards=np.pad(self.average(self.cohort.rewards if rewards is None else rewards, shrinkage), pad),
            start=np.bincount(self.state_of_row[self.cohort.first_rows], minlength=size) / len(self.cohort),
            allowed=np.pad(self.allowed, pad, constant_values=True),
            terminal=np.arange(size) >= self.n_states,
        )

    @cached_property
    def allowed(self) -> np.ndarray:
        """The actions that each state has been seen to allow."""
        if self.cohort.allowed.all():
            return np.ones(self.counts.shape, bool)
        return self.mean_by_state(self.cohort.allowed) > 0

    @cached_property
    def switch_cost(self) -> float:
        """What a change of treatment takes off the reward, other things equal."""
        rows = ~self.cohort.ends & (self.cohort.steps > 0)
        cells, switched = self.cell_of_row[rows], self.cohort.switches[rows]
        surprise = switched - group_means(cells, switched, self.counts.size)[cells]
        return float(-(surprise @ self.cohort.rewards[rows]) / max(surprise @ surprise, 1.0))

    def forecast(self, rows: np.ndarray) -> np.ndarray:
        """A linear forecast of every row's remaining return, fitted on some `rows`."""
        cohort = self.cohort
        n_stays, rows = cohort.ends[rows].sum(), rows[at_most(200_000, len(rows))]
        to_go, inputs = cohort.returns_to_go()[rows], self.states.encode(cohort.obs).clip(-5, 5)
        if self.states.timed and not self.states.exact:
            clock = np.minimum(cohort.steps / self.states.lookup.shape[1], 1).astype(np.float32)[:, None]
            inputs = np.hstack([inputs, inputs * (clock - clock.mean())])
        # Steps of one stay share its outcome, so the penalty counts stays.
        slopes = ridge(inputs[rows], to_go - to_go.mean(), penalty=50 * len(rows) / n_stays)
        return to_go.mean() + (inputs @ slopes).astype(np.float64)

    @cached_property
    def prognosis(self) -> np.ndarray:
        """The forecast from all rows. It tells apart patients who share a state."""
        return self.forecast(np.arange(self.cohort.n_steps))

    def shaped_rewards(self, prognosis: np.ndarray) -> np.ndarray:
        """Each row's reward before any switch cost, plus the change in prognosis.

        Over a stay these add up to the return less the first prognosis, so they rank policies as rewards do.
        But they show a treatment's effect at once, even one too small to move a patient to another state.
        """
        cohort = self.cohort
        return cohort.rewards + self.switch_cost * cohort.switches + following(prognosis, cohort.ends) - prognosis
