"""The Gymnasium environment, for replay and simulators alike."""

import operator
from typing import Any

import gymnasium as gym
import numpy as np

from ns_envs.dynamics.base import Dynamics
from ns_envs.dynamics.logged import LoggedDynamics
from ns_envs.envs import render
from ns_envs.errors import InputError

MASK_TYPE = np.dtype(np.int8)  # what Gymnasium's `sample` takes


def spaces_of(dynamics: Dynamics) -> tuple[gym.spaces.Box, gym.spaces.Discrete]:
    """The observation space and the action space of one patient."""
    bound = float(np.finfo(np.float32).max)
    observations = gym.spaces.Box(-bound, bound, (len(dynamics.schema.features),), np.float32)
    return observations, gym.spaces.Discrete(len(dynamics.schema.actions))


def first_state(dynamics: Dynamics, rng: np.random.Generator, stay: int | None) -> Any:
    """The state of one new patient: drawn, or the start of the logged stay at position `stay`."""
    if stay is None:
        return dynamics.start(rng)
    if isinstance(dynamics, LoggedDynamics) and 0 <= stay < len(dynamics.cohort):
        return dynamics.cohort.first_rows[stay]
    raise InputError(f"{dynamics.source} has no logged stay at position {stay}.")


class TreatmentEnv(gym.Env[np.ndarray, Any]):
    """One patient at a time. `gym.make`, `replay_env` and `simulator_env` build it.

    `info["action_mask"]` marks the allowed actions, and `info["action"]` is the one that was really applied.

    Args:
        dynamics: A simulator, or the replay of a cohort.
        render_mode: `"ansi"` for text, `"rgb_array"` for a picture, or None.

    Attributes:
        feature_names: What each entry of an observation is.
        action_names: What each action is.
        simulated: Whether the stays are simulated.
        source: Where they come from, in words.
    """

    metadata: dict[str, Any] = {"render_modes": list(render.MODES), "render_fps": 4}  # noqa: RUF012

    def __init__(self, dynamics: Dynamics, render_mode: str | None = None) -> None:
        self.dynamics = dynamics
        self.render_mode = render.checked_mode(render_mode)
        self.observation_space, self.action_space = spaces_of(dynamics)
        self.feature_names = dynamics.schema.features
        self.action_names = dynamics.schema.actions
        self.simulated = dynamics.simulated
        self.source = dynamics.source
        self._n_actions = len(self.action_names)
        self._steps_left = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Admit a new patient.

        Args:
            seed: Decides this patient and all later chance.
            options: `{"stay": i}` picks the logged stay at position `i`.
        """
        super().reset(seed=seed)
        self._state = first_state(self.dynamics, self.np_random, (options or {}).get("stay"))
        self._prev_action = -1
        self._steps_left = self.dynamics.horizon
        self._chart: render.Chart = []
        return self._observe(self.np_random, {"simulated": self.simulated})

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Give a treatment. One that is not allowed is replaced by a random one that is."""
        if not self._steps_left:
            raise gym.error.ResetNeeded("The stay is over, or has not begun. Call reset().")
        action = operator.index(action)
        if not 0 <= action < self._n_actions:
            raise InputError(f"The action must be from 0 to {self._n_actions - 1}, not {action}.")
        dynamics = self.dynamics
        rng = self.np_random
        info = dynamics.describe_choice(self._state, action)
        action = int(dynamics.applied_action(self._state, action, rng))
        info["action"] = action
        self._state, reward, terminated, truncated = dynamics.advance(self._state, action, self._prev_action, rng)
        self._prev_action = action
        self._steps_left = 0 if terminated or truncated else self._steps_left - 1
        truncated = not (self._steps_left or terminated)
        obs, info = self._observe(rng, info)
        return obs, float(reward), bool(terminated), truncated, info

    def _observe(self, rng: np.random.Generator, info: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        dynamics = self.dynamics
        state = self._state
        obs = dynamics.observe(state, rng)
        info |= dynamics.describe(state)
        info["action_mask"] = dynamics.allowed(state).view(MASK_TYPE)
        if self.render_mode:
            self._chart.append((obs.copy(), self._prev_action))
        return obs, info

    def action_masks(self) -> np.ndarray:
        """The allowed actions, under the name that maskable agents look for."""
        return self.dynamics.allowed(self._state)

    def render(self) -> Any:
        """The stay so far, as `render_mode` asks."""
        if self.render_mode is None:
            return None
        return render.MODES[self.render_mode](self.dynamics, self._chart)
