"""Dynamics whose every transition is a logged one: replay, and the simulator fitted to a cohort."""

from functools import cached_property
from typing import Any

import numpy as np

from ns_envs.cohort import Cohort
from ns_envs.dynamics.base import Dynamics, Transition, switched
from ns_envs.errors import unknown
from ns_envs.models.fitted import FittedModel
from ns_envs.numerics import nearest, whole
from ns_envs.scaling import Scaler

MISMATCH_MODES = ("resample", "truncate", "follow")


class Pools:
    """Draws a row at random from the rows that carry a given label."""

    def __init__(self, label_of_row: np.ndarray, n_labels: int) -> None:
        self._rows = np.append(np.argsort(label_of_row, kind="stable"), 0)  # the spare serves empty pools
        sizes = np.bincount(label_of_row, minlength=n_labels)
        self._first, self._size = (sizes.cumsum() - sizes).astype(float), sizes.astype(float)

    def draw(self, label: Any, rng: np.random.Generator) -> Any:
        return self._rows[whole(self._first[label] + rng.random(label.shape or None) * self._size[label])]


class LoggedDynamics(Dynamics):
    """The state is a row of the cohort, or `n_steps + stay` for the observation that ends a stay.

    Missing features show as the cohort's mean, as Gymnasium needs, unless `keep_gaps`.
    """

    def __init__(self, cohort: Cohort, keep_gaps: bool = False) -> None:
        self.cohort, self.schema = cohort, cohort.schema
        self.source, self.simulated = cohort.source, cohort.simulated
        self.horizon = 4 * int(cohort.lengths.max())  # stitched stays can outlast the logged ones
        self.masked = not cohort.allowed.all()
        self._obs = np.vstack([cohort.obs, cohort.final_obs])
        if not keep_gaps:
            self._obs = Scaler.fit(cohort.obs).fill(self._obs)
        self._masks = np.vstack([cohort.allowed, np.ones((len(cohort), cohort.n_actions), bool)])
        self._after = np.where(cohort.ends, cohort.n_steps + cohort.stay_of_row, np.arange(cohort.n_steps) + 1)
        self._terminated = cohort.ends & cohort.terminated[cohort.stay_of_row]
        self._truncated = cohort.ends & ~self._terminated

    def start(self, rng: np.random.Generator, n: int | None = None) -> Any:
        return self.cohort.first_rows[rng.integers(len(self.cohort), size=n)]

    def observe(self, state: Any, rng: np.random.Generator) -> np.ndarray:
        return self._obs.take(state, 0)

    def allowed(self, state: Any) -> np.ndarray:
        return self._masks.take(state, 0)

    def _play(self, row: Any) -> Transition:
        return self._after[row], self.cohort.rewards[row], self._terminated[row], self._truncated[row]


def _any(flags: Any) -> Any:
    """`np.any` would take longer on one patient than the step itself."""
    return flags.any() if flags.ndim else flags


def _unless(condition: Any, instead: Transition, usual: Transition) -> Any:
    return tuple(np.where(condition, a, b)[()] for a, b in zip(instead, usual, strict=True))


class Replay(LoggedDynamics):
    """The logged action replays the stay. For any other, `on_mismatch` decides."""

    def __init__(self, cohort: Cohort, on_mismatch: str = "resample") -> None:
        if on_mismatch not in MISMATCH_MODES:
            raise unknown("on_mismatch", on_mismatch, MISMATCH_MODES)
        super().__init__(cohort)
        self.on_mismatch = on_mismatch
        nothing = np.full(len(cohort), -1)
        self._logged = np.append(cohort.actions, nothing)
        self._row = np.append(np.arange(cohort.n_steps), nothing)
        self._stay = np.append(cohort.stay_of_row, np.arange(len(cohort)))
        self._unanswerable = np.bincount(cohort.actions, minlength=cohort.n_actions) == 0
        if on_mismatch == "truncate":
            self._unanswerable[:] = True

    def describe(self, state: Any) -> dict[str, Any]:
        return {"logged_action": self._logged[state], "row": self._row[state], "stay": self._stay[state]}

    def describe_choice(self, state: Any, action: Any) -> dict[str, Any]:
        return {"mismatch": self._logged[state] != action}

    def admit(self, state: Any, action: Any, rng: np.random.Generator) -> Any:
        return self._logged[state] if self.on_mismatch == "follow" else super().admit(state, action, rng)

    def advance(self, state: Any, action: Any, prev_action: Any, rng: np.random.Generator) -> Transition:
        mismatch = self._logged[state] != action
        if not _any(mismatch):
            return self._play(state)
        row = state
        if self.on_mismatch == "resample":
            state_of_row, donor_cell, pools = self._similar
            row = state + (pools.draw(donor_cell[state_of_row[state], action], rng) - state) * mismatch
        stuck = mismatch & self._unanswerable[action]
        if not _any(stuck):
            return self._play(row)
        return _unless(stuck, (state, 0.0, False, True), self._play(row))

    @cached_property
    def _similar(self) -> tuple[np.ndarray, np.ndarray, Pools]:
        """For each state and action, the rows of the nearest state in which that action was logged."""
        model = FittedModel(self.cohort)
        example = np.unique(model.state_of_row, return_index=True)[1]
        places = model.mean_by_state(model.states.encode(self.cohort.obs))
        if model.states.timed:  # a patient at the same step is nearer than any at another
            stride = 1 + 2 * np.linalg.norm(places, axis=1).max()
            places = np.column_stack([places, stride * self.cohort.steps[example]])
        cells = np.zeros(model.counts.shape, np.int64)
        for action in np.flatnonzero(model.counts.any(axis=0)):
            donors = np.flatnonzero(model.counts[:, action])
            closest = donors[nearest(places, places[donors])]
            closest[donors] = donors
            cells[:, action] = closest * self.cohort.n_actions + action
        return model.state_of_row, cells, Pools(model.cell_of_row, model.counts.size)


class FittedSimulator(LoggedDynamics):
    """Samples the fitted model: each step goes on from a logged step of the same state and action.

    If `pessimistic`, an action that was never logged in the state ends the stay with the worst logged return.
    Otherwise it is taken to do what the state's actions do on average.
    """

    def __init__(
        self, model: FittedModel, shrinkage: float = 5.0, pessimistic: bool = True, keep_gaps: bool = False
    ) -> None:
        super().__init__(model.cohort, keep_gaps)
        self.model, self.source, self.simulated = model, f"a model fitted to {model.cohort.source}", True
        self._borrowed = model.borrowed(shrinkage)
        self._by_cell = Pools(model.cell_of_row, model.counts.size)
        self._by_state = Pools(model.state_of_row, model.n_states)
        self._fatal = (model.counts == 0) & pessimistic
        self._worst = float(model.cohort.returns_to_go().min())
        self._base_rewards = model.cohort.rewards + model.switch_cost * model.cohort.switches

    def advance(self, state: Any, action: Any, prev_action: Any, rng: np.random.Generator) -> Transition:
        group = self.model.state_of_row[state]
        borrow = rng.random(state.shape or None) < self._borrowed[group, action]
        own = self._by_cell.draw(group * self.cohort.n_actions + action, rng)
        row = own + (self._by_state.draw(group, rng) - own) * borrow
        after, _, terminated, truncated = self._play(row)
        reward = self._base_rewards[row] - self.model.switch_cost * switched(action, prev_action)
        fatal, usual = self._fatal[group, action], (after, reward, terminated, truncated)
        return _unless(fatal, (state, self._worst, True, False), usual) if _any(fatal) else usual
