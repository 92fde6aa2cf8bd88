"""The simulator of a known finite MDP."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ns_envs.cohort import Schema
from ns_envs.dynamics.alias import RowSampler
from ns_envs.dynamics.base import Simulator, Transition, switched
from ns_envs.dynamics.mdp import Mdp
from ns_envs.errors import InputError
from ns_envs.numerics import nearest
from ns_envs.policy import one_hot


@dataclass(eq=False)
class TabularSimulator(Simulator):
    """Action `a` in state `s` draws the next state from row `outcome_of[s, a]` of `outcomes`.

    The reward is `payoff` of the next state, less `switch_cost` if the treatment changed. The clinicians
    repeat their last action with chance `stickiness`, and otherwise follow `logging_policy`.
    """

    schema: Schema
    source: str
    horizon: int
    observations: np.ndarray
    outcomes: sparse.csr_array
    outcome_of: np.ndarray
    payoff: np.ndarray
    terminal: np.ndarray
    start_probs: np.ndarray
    masks: np.ndarray
    logging_policy: np.ndarray
    obs_noise: float = 0.0
    stickiness: float = 0.0
    switch_cost: float = 0.0

    def __post_init__(self) -> None:
        if not (0 <= self.stickiness <= 1 and self.obs_noise >= 0 and self.switch_cost >= 0):
            raise InputError("stickiness must be from 0 to 1; obs_noise and switch_cost cannot be negative.")
        self.masked = not self.masks.all()
        self._next_state = RowSampler(self.outcomes)
        self._start_cumulative = self.start_probs.cumsum() / self.start_probs.cumsum()[-1]

    def start(self, rng: np.random.Generator, n: int | None = None) -> Any:
        return self._start_cumulative.searchsorted(rng.random(n), "right")

    def observe(self, state: Any, rng: np.random.Generator) -> np.ndarray:
        obs = self.observations.take(state, 0)
        if self.obs_noise:
            obs += np.float32(self.obs_noise) * rng.standard_normal(obs.shape, np.float32)
        return obs

    def allowed(self, state: Any) -> np.ndarray:
        return self.masks.take(state, 0)

    def advance(self, state: Any, action: Any, prev_action: Any, rng: np.random.Generator) -> Transition:
        after = self._next_state(self.outcome_of[state, action], rng.random(state.shape or None))
        reward = self.payoff[after]
        if self.switch_cost:
            reward = reward - self.switch_cost * switched(action, prev_action)
        return after, reward, self.terminal[after], False

    def describe(self, state: Any) -> dict[str, Any]:
        return {"state": +state}

    def clinicians(self, state: np.ndarray, prev_action: np.ndarray) -> np.ndarray:
        repeat = self.stickiness * one_hot(prev_action, len(self.schema.actions)) * self.masks[state]
        return repeat + (1 - repeat.sum(axis=1, keepdims=True)) * self.logging_policy[state]

    def control_variate(self, state: Any, action: Any, next_state: Any, reward: Any) -> Any:
        values, q = self._logging_values
        return self.payoff[next_state] + values[next_state] - q[state, action]

    @cached_property
    def mdp(self) -> Mdp:
        """The exact model on the true states, without the switch cost."""
        running = np.repeat(~self.terminal, len(self.schema.actions)).astype(float)
        transitions = (sparse.diags_array(running) @ self.outcomes[self.outcome_of.ravel()]).tocsr()
        rewards = (transitions @ self.payoff).reshape(self.outcome_of.shape)
        return Mdp(transitions, rewards, self.start_probs, self.masks, self.terminal)

    @cached_property
    def _logging_values(self) -> tuple[np.ndarray, np.ndarray]:
        values = self.mdp.values(self.logging_policy)
        return values, self.mdp.q_values(values)

    def as_policy(self, table: np.ndarray) -> "LookupPolicy":
        """A `[states, actions]` table as a policy that takes the nearest state to what it observes."""
        return LookupPolicy(self.observations[~self.terminal], table[~self.terminal])

    def optimal_policy(self) -> "LookupPolicy":
        return self.as_policy(self.mdp.optimal_policy())

    def best_and_worst(self) -> tuple["LookupPolicy", "LookupPolicy"]:
        return self.optimal_policy(), self.as_policy(replace(self.mdp, rewards=-self.mdp.rewards).optimal_policy())


@dataclass(frozen=True)
class LookupPolicy:
    observations: np.ndarray
    table: np.ndarray

    def step(
        self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: None
    ) -> tuple[np.ndarray, None]:
        return self.table[nearest(obs, self.observations)], None
