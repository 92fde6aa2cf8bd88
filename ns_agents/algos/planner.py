"""Planning in the model fitted to the cohort, and the clone of the clinicians that it falls back on."""

from collections.abc import Mapping
from dataclasses import dataclass as plain_dataclass
from typing import Self

import numpy as np
from pydantic.dataclasses import dataclass

from ns_agents.algos.effects import Effects
from ns_agents.settings import Fraction, NonNegative, Positive
from ns_envs.cohort import Cohort, Schema
from ns_envs.dynamics.mdp import settled
from ns_envs.models.clinicians import ClinicianModel
from ns_envs.models.fitted import FittedModel
from ns_envs.models.states import States
from ns_envs.policy import count_steps, one_hot

MAX_SWEEPS = 100


@plain_dataclass(frozen=True)
class PlanPolicy:
    """Takes the action of highest `advantage` less the cost of switching.

    Where that is no better than what the clinicians would get, it does as they would.
    """

    states: States
    clinicians: ClinicianModel
    advantage: np.ndarray
    switch_cost: float

    def probs(self, obs: np.ndarray, step: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        state, n_actions = self.states.of(obs, step, prev_action), allowed.shape[1]
        usual = self.clinicians.probs(self.states.traits(obs), state, step, prev_action, allowed)
        cost = self.switch_cost * (1 - one_hot(prev_action, n_actions))
        scores = np.where(allowed, self.advantage[state] - cost, -np.inf)
        improves = scores.max(axis=1) > -(usual * cost).sum(axis=1)
        return np.where(improves[:, None], one_hot(scores.argmax(axis=1), n_actions), usual)

    def step(
        self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        step = count_steps(state, len(obs))
        return self.probs(obs, step, prev_action, allowed), step

    def arrays(self) -> dict[str, np.ndarray]:
        own = {"advantage": self.advantage, "switch_cost": np.array(self.switch_cost)}
        return self.states.arrays() | self.clinicians.arrays() | own

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(
            States.restore(arrays),
            ClinicianModel.restore(arrays),
            arrays["advantage"],
            float(arrays["switch_cost"]),
        )


class Clone:
    """The clinicians' own policy, as the evaluation's default behaviour model estimates it."""

    def advantage(self, model: FittedModel) -> np.ndarray:
        return np.full(model.counts.shape, -np.inf)

    def fit(self, cohort: Cohort, *, seed: int) -> PlanPolicy:
        model = FittedModel(cohort)
        traits, rows = model.states.traits(cohort.obs), np.arange(cohort.n_steps)
        clinicians = ClinicianModel.fit(cohort, traits, model.state_of_row, rows)
        return PlanPolicy(model.states, clinicians, self.advantage(model), model.switch_cost)

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> PlanPolicy:
        return PlanPolicy.restore(arrays)


@dataclass(frozen=True, kw_only=True)
class Planner(Clone):
    """Value iteration on shrunk action effects.

    An action's effect counts half when it is logged `min_count` times in a state, and under half that many it is
    never chosen. `shrinkage` and `value_shrinkage` are the logged steps that it takes to half believe an effect
    shared between states, and a state's own value. `pessimism` is in posterior standard deviations.
    """

    min_count: Positive = 6.0
    shrinkage: Positive = 300.0
    value_shrinkage: NonNegative = 15.0
    pessimism: NonNegative = 0.0
    gamma: Fraction = 1.0

    def advantage(self, model: FittedModel) -> np.ndarray:
        cohort, effects = model.cohort, Effects(model, self.min_count, self.shrinkage)
        rewards, after, cost = model.shaped_rewards(model.prognosis), model.next_states(), model.switch_cost
        usual_cost = cost * model.mean_by_state(cohort.switches)[:, None]
        belief = effects.totals / (effects.totals + self.value_shrinkage)
        values = np.zeros((model.n_states + 1, cohort.n_actions))  # by state and previous action
        for _ in range(min(MAX_SWEEPS, 2 * cohort.lengths.max())):
            outcome = rewards + self.gamma * values[after, cohort.actions]
            advantage = effects(outcome, self.pessimism)
            switching = np.maximum(advantage.max(axis=1, keepdims=True) - cost, -usual_cost)
            previous = values.copy()
            values[:-1] = (belief * model.mean_by_state(outcome))[:, None] + np.maximum(advantage, switching)
            if settled(values, previous, 1e-3):
                break
        return advantage
