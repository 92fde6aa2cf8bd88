"""The Gymnasium environment, for replay and simulators alike."""

import operator
from typing import Any

import gymnasium as gym
import numpy as np

from ns_envs.dynamics.base import Dynamics
from ns_envs.dynamics.logged import LoggedDynamics
from ns_envs.envs import render
from ns_envs.errors import InputError, unknown

MASK_TYPE = np.dtype(np.int8)  # what Gymnasium's `sample` takes


def spaces_of(dynamics: Dynamics) -> tuple[gym.spaces.Box, gym.spaces.Discrete]:
    bound = float(np.finfo(np.float32).max)
    observations = gym.spaces.Box(-bound, bound, (len(dynamics.schema.features),), np.float32)
    return observations, gym.spaces.Discrete(len(dynamics.schema.actions))


class TreatmentEnv(gym.Env[np.ndarray, Any]):
    """One patient at a time. `reset(options={"stay": i})` picks a logged stay.

    `info["action_mask"]` marks the allowed actions, and `info["action"]` is the one that was really applied.
    """

    metadata: dict[str, Any] = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, dynamics: Dynamics, render_mode: str | None = None) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise unknown("render mode", render_mode, self.metadata["render_modes"])
        self.dynamics, self.render_mode = dynamics, render_mode
        self.observation_space, self.action_space = spaces_of(dynamics)
        self.feature_names, self.action_names = dynamics.schema.features, dynamics.schema.actions
        self.simulated, self.source = dynamics.simulated, dynamics.source
        self._n_actions, self._steps_left = len(self.action_names), 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        stay = (options or {}).get("stay")
        if stay is None:
            self._state = self.dynamics.start(self.np_random)
        elif isinstance(self.dynamics, LoggedDynamics) and 0 <= stay < len(self.dynamics.cohort):
            self._state = self.dynamics.cohort.first_rows[stay]
        else:
            raise InputError(f"{self.source} has no logged stay at position {stay}.")
        self._prev_action, self._steps_left = -1, self.dynamics.horizon
        self._chart: list[tuple[np.ndarray, int]] = []
        return self._observe(self.np_random, {"simulated": self.simulated})

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._steps_left:
            raise gym.error.ResetNeeded("The stay is over, or has not begun. Call reset().")
        action = operator.index(action)
        if not 0 <= action < self._n_actions:
            raise InputError(f"The action must be from 0 to {self._n_actions - 1}, not {action}.")
        dynamics, rng, state = self.dynamics, self.np_random, self._state
        info = dynamics.describe_choice(state, action)
        action = info["action"] = int(dynamics.applied_action(state, action, rng))
        self._state, reward, terminated, truncated = dynamics.advance(state, action, self._prev_action, rng)
        self._prev_action = action
        self._steps_left = 0 if terminated or truncated else self._steps_left - 1
        obs, info = self._observe(rng, info)
        return obs, float(reward), bool(terminated), not (self._steps_left or terminated), info

    def _observe(self, rng: np.random.Generator, info: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        dynamics, state = self.dynamics, self._state
        obs = dynamics.observe(state, rng)
        info.update(dynamics.describe(state))
        info["action_mask"] = dynamics.allowed(state).view(MASK_TYPE)
        if self.render_mode:
            self._chart.append((obs.copy(), self._prev_action))
        return obs, info

    def action_masks(self) -> np.ndarray:
        """The allowed actions, under the name that maskable agents look for."""
        return self.dynamics.allowed(self._state)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return (render.as_text if self.render_mode == "ansi" else render.as_image)(self.dynamics, self._chart)
