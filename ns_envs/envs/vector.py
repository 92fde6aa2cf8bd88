"""The native vector environment: the same dynamics, stepped for a whole batch at once."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from ns_envs.dynamics.base import Dynamics
from ns_envs.envs.single import spaces_of
from ns_envs.errors import InputError


class TreatmentVectorEnv(gym.vector.VectorEnv):
    """As Gymnasium's own vector envs, it spends the step after a stay's end on the reset, with reward 0."""

    def __init__(self, dynamics: Dynamics, num_envs: int = 1, max_episode_steps: int | None = None) -> None:
        self.dynamics, self.num_envs = dynamics, num_envs
        self.horizon = min(dynamics.horizon, max_episode_steps or dynamics.horizon)
        self.single_observation_space, self.single_action_space = spaces_of(dynamics)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.feature_names, self.action_names = dynamics.schema.features, dynamics.schema.actions
        self.simulated, self.source = dynamics.simulated, dynamics.source
        modes = getattr(gym.vector, "AutoresetMode", None)  # new in Gymnasium 1.1
        self.metadata = {"render_modes": []} | ({"autoreset_mode": modes.NEXT_STEP} if modes else {})
        self._state: Any = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if options:
            raise InputError(f"The vector env takes no reset options, but got {', '.join(options)}.")
        super().reset(seed=seed)
        self._state = self.dynamics.start(self.np_random, self.num_envs)
        self._prev_action, self._age = np.full(self.num_envs, -1), np.zeros(self.num_envs, np.int64)
        self._ended = np.zeros(0, np.int64)
        return self._observe({"simulated": np.full(self.num_envs, self.simulated)})

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if self._state is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        actions, n_actions = np.asarray(actions), len(self.action_names)
        well_formed = actions.shape == (self.num_envs,) and actions.dtype.kind in "iu"
        if not (well_formed and actions.min() >= 0 and actions.max() < n_actions):
            raise InputError(f"step takes {self.num_envs} whole-number actions from 0 to {n_actions - 1}.")
        dynamics, rng, state, ended = self.dynamics, self.np_random, self._state, self._ended
        # Stepping the newcomers too and then undoing it is quicker than picking out the others.
        state[ended] = newcomers = dynamics.start(rng, len(ended))
        info = dynamics.describe_choice(state, actions)
        actions = dynamics.applied_action(state, actions, rng).astype(np.int64)
        self._state, reward, terminated, truncated = dynamics.advance(state, actions, self._prev_action, rng)
        self._age += 1
        truncated = (truncated | (self._age >= self.horizon)) & ~terminated
        self._state[ended], actions[ended] = newcomers, -1
        for array in (reward, terminated, truncated, self._age, *info.values()):
            array[ended] = 0
        self._prev_action, self._ended = actions, np.flatnonzero(terminated | truncated)
        obs, info = self._observe(info | {"action": actions.copy()})
        return obs, reward, terminated, truncated, info

    def _observe(self, info: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        info |= self.dynamics.describe(self._state)
        info["action_mask"] = self.dynamics.allowed(self._state).view(np.int8)
        present = {f"_{key}": np.ones(self.num_envs, bool) for key in info}
        return self.dynamics.observe(self._state, self.np_random), info | present
