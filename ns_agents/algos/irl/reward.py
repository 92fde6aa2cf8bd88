"""A learned reward, and the two ways to hand it to another agent."""

from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from ns_envs.cohort import Cohort, Schema
from ns_envs.errors import InputError
from ns_envs.models.states import States


@dataclass(frozen=True, eq=False, repr=False)
class LearnedReward:
    """A reward for each step of a stay, and for how it ends.

    The last step is also paid the whole discounted tail of its ending, so an agent that discounts by `gamma` gains
    nothing from the length of a stay as such.

    Attributes:
        schema: The features and actions that it was learned on.
        states: Maps observations to the rows of `table`.
        table: What is earned at each step, `[states, actions]`.
        endings: What is earned at every step after the last: for a failure, and for a success.
        gamma: The discount that it was learned with. An agent that learns from it should use the same.
        success_above: A stay succeeds if its original return is higher.
    """

    schema: Schema
    states: States
    table: np.ndarray
    endings: np.ndarray
    gamma: float
    success_above: float

    def __repr__(self) -> str:
        n_states, n_actions = self.table.shape
        return f"LearnedReward({n_states:,} states, {n_actions} actions, gamma={self.gamma:g})"

    def tail(self, original_return: Any) -> Any:
        """The discounted sum of all that is earned after a stay with this return. It also takes an array."""
        ending = np.int64(original_return > self.success_above)
        return self.gamma / (1 - self.gamma) * self.endings[ending]

    def relabel(self, cohort: Cohort) -> Cohort:
        """The same stays with this reward in place of their own.

        Args:
            cohort: Stays with the features and actions that the reward was learned on.
        """
        if cohort.schema != self.schema:
            raise InputError(f"{cohort.source} has other features or actions than the reward was learned on.")
        rewards = self.table[self.states.of_cohort(cohort), cohort.actions]
        rewards[cohort.last_rows] += self.tail(cohort.returns())
        return cohort.replace(rewards=rewards)

    def wrap(self, env: gymnasium.Env) -> "LearnedRewardEnv":
        """The same environment with this reward in place of its own, which goes to `info["original_reward"]`.

        Args:
            env: A single environment, with the features and actions that the reward was learned on.
        """
        return LearnedRewardEnv(env, self)


class LearnedRewardEnv(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Pays a learned reward. The environment's own is in `info["original_reward"]`."""

    def __init__(self, env: gymnasium.Env, reward: LearnedReward) -> None:
        shape = (len(reward.schema.features),)
        actions = gymnasium.spaces.Discrete(len(reward.schema.actions))
        if env.observation_space.shape != shape or env.action_space != actions:
            raise InputError(
                f"The reward needs a single environment with observations of shape {shape} and {actions}, "
                f"not {env.observation_space.shape} and {env.action_space}."
            )
        gymnasium.utils.RecordConstructorArgs.__init__(self, reward=reward)
        super().__init__(env)
        self._reward = reward

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._steps = 0
        self._original_return = 0.0
        self._observe(obs, prev_action=-1)
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        obs, original, terminated, truncated, info = self.env.step(action)
        applied = int(info.get("action", action))  # the env may have applied another action than was asked for
        self._steps += 1
        self._original_return += float(original)
        reward = self._reward.table[self._state, applied]
        if terminated or truncated:
            reward += self._reward.tail(self._original_return)
        self._observe(obs, applied)
        return obs, float(reward), terminated, truncated, info | {"original_reward": original}

    def _observe(self, obs: np.ndarray, prev_action: int) -> None:
        self._state = self._reward.states.of(obs[None], np.array([self._steps]), np.array([prev_action]))[0]
