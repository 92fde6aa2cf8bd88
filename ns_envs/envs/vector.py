"""The native vector environment: the same dynamics, stepped for a whole batch at once."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from ns_envs.dynamics.base import Dynamics
from ns_envs.envs import render
from ns_envs.envs.single import MASK_TYPE, TreatmentEnv, first_state, spaces_of
from ns_envs.errors import InputError, unknown

RESET_OPTIONS = ("reset_mask", "stay")


class TreatmentVectorEnv(gym.vector.VectorEnv):
    """Many patients at a time. `gym.make_vec` builds it, and it has the attributes of `TreatmentEnv`.

    As Gymnasium's own vector envs, it spends the step after a stay's end on the reset, with reward 0.

    Args:
        dynamics: A simulator, or the replay of a cohort.
        num_envs: The number of patients.
        max_episode_steps: Cuts stays off sooner than the dynamics would.
        render_mode: `"ansi"` for text, `"rgb_array"` for pictures, or None.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.dynamics = dynamics
        self.num_envs = num_envs
        self.horizon = min(dynamics.horizon, max_episode_steps or dynamics.horizon)
        self.render_mode = render.checked_mode(render_mode)
        self.single_observation_space, self.single_action_space = spaces_of(dynamics)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.feature_names = dynamics.schema.features
        self.action_names = dynamics.schema.actions
        self.simulated = dynamics.simulated
        self.source = dynamics.source
        self.metadata = dict(TreatmentEnv.metadata)
        if hasattr(gym.vector, "AutoresetMode"):  # new in Gymnasium 1.1
            self.metadata["autoreset_mode"] = gym.vector.AutoresetMode.NEXT_STEP
        self._state: Any = None
        self._prev_action = np.full(num_envs, -1)
        self._steps_taken = np.zeros(num_envs, np.int64)
        self._ended = np.zeros(0, np.int64)  # the envs whose next step is a reset
        self._charts: dict[int, render.Chart] = {}

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Admit new patients.

        Args:
            seed: One seed for the batch, or a list with a seed or None for each env. A listed seed admits the
                patient that a single env would with it. Later chance comes from one generator for the whole
                batch, which is seeded when every env is.
            options: `"reset_mask"`, a boolean array, resets only some envs. `"stay"` picks a logged stay.
        """
        options = options or {}
        for name in options:
            if name not in RESET_OPTIONS:
                raise unknown("reset option", name, RESET_OPTIONS)
        mask = self._checked_mask(options.get("reset_mask"))
        stay = options.get("stay")
        if mask.all() and stay is None and (seed is None or isinstance(seed, int)):
            super().reset(seed=seed)
            self._state = self.dynamics.start(self.np_random, self.num_envs)
            obs = self.dynamics.observe(self._state, self.np_random)
        else:
            obs = self._admit_one_by_one(mask, self._seed_of_each(seed), stay)
        self._prev_action[mask] = -1
        self._steps_taken[mask] = 0
        self._ended = self._ended[~mask[self._ended]]
        self._remember(obs, np.flatnonzero(mask))
        return obs, self._info({"simulated": np.full(self.num_envs, self.simulated)}, present=mask)

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Give each patient a treatment. An env that resets in this step ignores it, and reports action -1."""
        if self._state is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        actions = self._checked_actions(actions)
        dynamics = self.dynamics
        rng = self.np_random
        resetting = self._ended

        # Stepping the newcomers too and then undoing it is quicker than picking out the others.
        newcomers = dynamics.start(rng, len(resetting))
        self._state[resetting] = newcomers
        info = dynamics.describe_choice(self._state, actions)
        actions = dynamics.applied_action(self._state, actions, rng).astype(np.int64)
        self._state, reward, terminated, truncated = dynamics.advance(self._state, actions, self._prev_action, rng)
        self._steps_taken += 1
        truncated = (truncated | (self._steps_taken >= self.horizon)) & ~terminated

        self._state[resetting] = newcomers
        actions[resetting] = -1
        for array in (reward, terminated, truncated, self._steps_taken, *info.values()):
            array[resetting] = 0

        self._prev_action = actions
        self._ended = np.flatnonzero(terminated | truncated)
        obs = dynamics.observe(self._state, rng)
        self._remember(obs, range(self.num_envs))
        info["action"] = actions.copy()
        return obs, reward, terminated, truncated, self._info(info, present=np.ones(self.num_envs, bool))

    def render(self) -> tuple[Any, ...]:
        """Each env's stay so far, as `render_mode` asks."""
        if self.render_mode is None:
            return (None,) * self.num_envs
        if self._state is None:
            raise gym.error.ResetNeeded("Call reset() before render().")
        return tuple(render.MODES[self.render_mode](self.dynamics, chart) for chart in self._charts.values())

    def _admit_one_by_one(self, mask: np.ndarray, seeds: list[int | None], stay: int | None) -> np.ndarray:
        """Replace the patients in `mask`, and return every env's observation."""
        states, observations = [], []
        for env in np.flatnonzero(mask):
            rng = self.np_random if seeds[env] is None else np.random.default_rng(seeds[env])
            states.append(first_state(self.dynamics, rng, stay))
            observations.append(self.dynamics.observe(states[-1], rng))
        if not mask.all():
            obs = self._noisy_obs if self.dynamics.noisy else self.dynamics.observe(self._state, self.np_random)
            obs[mask] = observations
            self._state[mask] = states
            return obs
        given = [seed for seed in seeds if seed is not None]
        if len(given) == self.num_envs:
            [self.np_random] = np.random.default_rng(given).spawn(1)  # a stream that repeats no env's own
        self._state = np.array(states)
        return np.array(observations)

    def _remember(self, obs: np.ndarray, changed: range | np.ndarray) -> None:
        """Keep what `render` and a reset of only some envs will need."""
        if self.dynamics.noisy:
            self._noisy_obs = obs.copy()
        if self.render_mode:
            for env in changed:
                if self._steps_taken[env] == 0:
                    self._charts[env] = []
                self._charts[env].append((obs[env].copy(), self._prev_action[env]))

    def _info(self, info: dict[str, Any], present: np.ndarray) -> dict[str, Any]:
        """In Gymnasium's form: beside each key, `_key` marks the envs that it speaks of."""
        info |= self.dynamics.describe(self._state)
        info["action_mask"] = self.dynamics.allowed(self._state).view(MASK_TYPE)
        return info | {f"_{key}": present.copy() for key in info}

    def _checked_actions(self, given: Any) -> np.ndarray:
        actions = np.asarray(given)
        n_actions = len(self.action_names)
        well_formed = actions.shape == (self.num_envs,) and actions.dtype.kind in "iu"
        if not (well_formed and actions.min() >= 0 and actions.max() < n_actions):
            raise InputError(f"step takes {self.num_envs} whole-number actions from 0 to {n_actions - 1}.")
        return actions

    def _checked_mask(self, given: Any) -> np.ndarray:
        mask = np.ones(self.num_envs, bool) if given is None else np.asarray(given)
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
            raise InputError(f"reset_mask takes {self.num_envs} booleans, of which at least one is true.")
        if self._state is None and not mask.all():
            raise gym.error.ResetNeeded("Reset every env once before resetting only some.")
        return mask

    def _seed_of_each(self, seed: Any) -> list[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if isinstance(seed, Integral):
            return [int(seed) + env for env in range(self.num_envs)]
        if len(seed) != self.num_envs:
            raise InputError(f"A list of seeds needs one for each of the {self.num_envs} envs, not {len(seed)}.")
        return list(seed)
