"""Planning in the model fitted to the cohort, and the clone of the clinicians that it falls back on."""

import warnings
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

MAX_HORIZON = 100  # the most steps that a plan looks ahead; each costs a pass over the log
TOLERANCE = 1e-3  # values that change by a smaller share have converged, since their sampling error is far larger


@plain_dataclass(frozen=True, repr=False)
class PlanPolicy:
    """Takes the action of highest `advantage` less the cost of switching.

    Where that is no better than what the clinicians would get, it does as they would.
    """

    states: States
    clinicians: ClinicianModel
    advantage: np.ndarray
    switch_cost: float

    def __repr__(self) -> str:
        n_states, n_actions = self.advantage.shape
        return f"PlanPolicy({n_states:,} states, {n_actions} actions)"

    def probs(self, obs: np.ndarray, step: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Action probabilities for any rows, given the `step` of its stay at which each stands."""
        n_actions = allowed.shape[1]
        state = self.states.of(obs, step, prev_action)
        usual_care = self.clinicians.probs(self.states.traits(obs), state, step, prev_action, allowed)
        cost = self.switch_cost * (1 - one_hot(prev_action, n_actions))
        scores = np.where(allowed, self.advantage[state] - cost, -np.inf)
        usual_care_score = -(usual_care * cost).sum(axis=1)  # its advantage is 0 by definition
        improves = scores.max(axis=1) > usual_care_score
        greedy = one_hot(scores.argmax(axis=1), n_actions)
        return np.where(improves[:, None], greedy, usual_care)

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
    """The clinicians' own policy, estimated from their log.

    It has no settings and ignores the rewards. Its value should be close to that of the logged care.
    """

    def advantage(self, model: FittedModel) -> np.ndarray:
        """How much better than usual care each action is in each state. A clone never departs from usual care."""
        return np.full(model.counts.shape, -np.inf)

    def fit(self, cohort: Cohort, *, seed: int) -> PlanPolicy:
        """Learn a policy from the stays of `cohort`. Nothing is random, so `seed` has no effect."""
        model = FittedModel(cohort, storable=True)
        traits = model.states.traits(cohort.obs)
        rows = np.arange(cohort.n_steps)
        clinicians = ClinicianModel.fit(cohort, traits, model.state_of_row, rows)
        return PlanPolicy(model.states, clinicians, self.advantage(model), model.switch_cost)

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> PlanPolicy:
        """Rebuild a policy from its `arrays()`."""
        return PlanPolicy.restore(arrays)


@dataclass(frozen=True, kw_only=True)
class Planner(Clone):
    """Value iteration in the model fitted to the cohort, on action effects that are shrunk by empirical Bayes.

    Where no action beats usual care, it acts as the clinicians would. The horizon is finite: it looks ahead until the
    values converge, but at most twice the longest stay and at most 100 steps. It warns if they have not converged at a
    horizon shorter than the longest stay.

    The method is this library's own. Its shrinkage follows Efron and Morris, Data analysis using Stein's estimator and
    its generalizations, JASA (1975).

    Args:
        min_count: An action's effect counts half when it is logged this often in a state. Under half as often, the
            action is never chosen.
        shrinkage: The logged steps that it takes to half believe an effect that is shared between states.
        value_shrinkage: The logged steps that it takes to half believe a state's own value.
        pessimism: How many posterior standard deviations are taken off each effect.
        gamma: The discount.
    """

    min_count: Positive = 6.0
    shrinkage: Positive = 300.0
    value_shrinkage: NonNegative = 15.0
    pessimism: NonNegative = 0.0
    gamma: Fraction = 1.0

    def advantage(self, model: FittedModel) -> np.ndarray:
        """How much better than usual care each action is in each state, if the plan is followed afterwards."""
        cohort = model.cohort
        effects = Effects(model, self.min_count, self.shrinkage)
        shaped_rewards = model.shaped_rewards(model.prognosis)
        next_states = model.next_states()
        usual_care_cost = model.switch_cost * model.mean_by_state(cohort.switches)[:, None]
        steps_in_state = model.counts.sum(axis=1)
        credibility = steps_in_state / (steps_in_state + self.value_shrinkage)
        longest_stay = cohort.lengths.max()
        horizon = min(MAX_HORIZON, 2 * longest_stay)  # the model can string together longer stays than any logged

        # By state and previous action. The last row is the terminal state, whose value stays 0.
        values = np.zeros((model.n_states + 1, cohort.n_actions))
        for _ in range(horizon):
            targets = shaped_rewards + self.gamma * values[next_states, cohort.actions]
            advantage = effects.advantage(targets, self.pessimism)
            state_values = credibility * model.mean_by_state(targets)
            # The choices are to keep the previous action for free, to pay for the best one, or to give usual care.
            best_switch = advantage.max(axis=1, keepdims=True) - model.switch_cost
            best_choice = np.maximum(advantage, np.maximum(best_switch, -usual_care_cost))
            previous_values = values.copy()
            values[:-1] = state_values[:, None] + best_choice
            if settled(values, previous_values, TOLERANCE):
                return advantage
        if horizon < longest_stay:
            warnings.warn(
                f"The planner's values had not converged after {horizon} sweeps. Its plan looks {horizon} steps "
                f"ahead, but the longest stay has {longest_stay:,}. Use longer time steps, or a lower gamma.",
                RuntimeWarning,
                stacklevel=2,
            )
        return advantage
