"""The simulator fitted to a cohort."""

from typing import Any

import numpy as np

from ns_envs.dynamics.base import Transition, switched
from ns_envs.dynamics.logged import LoggedDynamics, RowPools, any_patient, transition_where
from ns_envs.models.fitted import FittedModel
from ns_envs.scaling import Scaler


class FittedSimulator(LoggedDynamics):
    """Samples the fitted model: each step goes on from a logged step of the same state and action.

    Args:
        model: The model fitted to a cohort.
        shrinkage: How many steps' worth of outcomes each action borrows from its state as a whole.
        pessimistic: Whether an action that was never logged in the state ends the stay with the worst logged
            return. Otherwise it is taken to do what the state's actions do on average.
        keep_gaps: Whether missing features stay NaN. Otherwise they show as the cohort's mean.
    """

    def __init__(
        self, model: FittedModel, shrinkage: float = 5.0, pessimistic: bool = True, keep_gaps: bool = False
    ) -> None:
        cohort = model.cohort
        super().__init__(cohort, impute=None if keep_gaps else Scaler.fit(cohort.obs))
        self.model = model
        self.source = f"a model fitted to {cohort.source}"
        self.simulated = True
        self._borrowed = model.borrowed(shrinkage)
        self._rows_by_cell = RowPools(model.cell_of_row, model.counts.size)
        self._rows_by_state = RowPools(model.state_of_row, model.n_states)
        self._unsupported = (model.counts == 0) & pessimistic
        self._worst_return = float(cohort.returns_to_go().min())
        self._rewards_before_cost = cohort.rewards + model.switch_cost * cohort.switches

    def advance(self, state: Any, action: Any, prev_action: Any, rng: np.random.Generator) -> Transition:
        model_state = self.model.state_of_row[state]
        borrows = rng.random(state.shape or None) < self._borrowed[model_state, action]
        own_row = self._rows_by_cell.draw(model_state * self.cohort.n_actions + action, rng)
        borrowed_row = self._rows_by_state.draw(model_state, rng)
        row = own_row + (borrowed_row - own_row) * borrows  # quicker than np.where on one patient
        next_state, _, terminated, truncated = self.transition_at(row)
        reward = self._rewards_before_cost[row] - self.model.switch_cost * switched(action, prev_action)
        transition = (next_state, reward, terminated, truncated)
        unsupported = self._unsupported[model_state, action]
        if not any_patient(unsupported):
            return transition
        return transition_where(unsupported, (state, self._worst_return, True, False), transition)
