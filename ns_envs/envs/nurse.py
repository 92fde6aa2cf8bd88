"""The nurse and the specialist as one Gymnasium agent with a joint action."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from ns_envs.errors import InputError

CONTINUE, REQUEST = 0, 1
COUNTS = ("requests", "missed_requests", "unnecessary_requests", "escalations")
NURSE_MASK = np.ones(2, np.int8)  # either answer is accepted, also where it has no effect


class NurseSpecialist(gym.Wrapper[np.ndarray, Any, np.ndarray, Any], gym.utils.RecordConstructorArgs):
    """The action is `[nurse, treatment]`, and the nurse either continues (0) or requests (1).

    This is Eq. 1 of Luo, Watkinson and Zhu, *NurSpecialist* (2022). The specialist's treatment applies at the
    first step and after a request; otherwise the previous one carries on. If that is no longer allowed, the case
    is escalated: the specialist decides, at no cost. The observation ends with the previous treatment, one-hot.

    `info` gains `prev_action`, `nurse_decides`, `treatment_mask`, and the stay's running counts of `requests`,
    `missed_requests`, `unnecessary_requests` and `escalations`. Its `action_mask` is the pair of masks that
    `action_space.sample` takes.

    Args:
        env: An env with Box observations and Discrete actions.
        request_cost: Taken off the reward at each request.
    """

    def __init__(self, env: gym.Env[np.ndarray, Any], request_cost: float = 0.0) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, request_cost=request_cost)
        super().__init__(env)
        features = env.observation_space
        treatments = env.action_space
        if not (isinstance(features, gym.spaces.Box) and isinstance(treatments, gym.spaces.Discrete)):
            raise InputError("NurseSpecialist wraps an env with Box observations and Discrete actions.")
        self.request_cost = request_cost
        self.n_treatments = int(treatments.n)
        one_hot = np.eye(self.n_treatments + 1, self.n_treatments, dtype=np.float32)  # row -1 is zeros
        # For each previous treatment, an observation with room for the features. Filling it is quicker than joining.
        self._blank_obs = list(np.pad(one_hot, ((0, 0), (features.low.size, 0))))
        self._features = slice(features.low.size)
        low = np.append(features.low, np.zeros(self.n_treatments, np.float32))
        high = np.append(features.high, np.ones(self.n_treatments, np.float32))
        self.observation_space = gym.spaces.Box(low, high, dtype=np.float32)
        self.action_space = gym.spaces.MultiDiscrete([2, self.n_treatments])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        self.prev_action = -1
        self._counts = dict.fromkeys(COUNTS, 0)
        return self._observe(*self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        nurse, treatment = action.tolist() if isinstance(action, np.ndarray) else action
        if nurse not in (CONTINUE, REQUEST) or not 0 <= treatment < self.n_treatments:
            raise InputError(f"The action must be [0 or 1, 0 to {self.n_treatments - 1}], not {action}.")
        cost = 0.0
        counts = self._counts
        if not self.nurse_decides:
            counts["escalations"] += self.prev_action >= 0
        elif nurse == REQUEST:
            cost = self.request_cost
            counts["requests"] += 1
            counts["unnecessary_requests"] += int(treatment == self.prev_action)
        else:
            counts["missed_requests"] += int(treatment != self.prev_action)
            treatment = self.prev_action
        obs, reward, terminated, truncated, info = self.env.step(treatment)
        self.prev_action = int(info.get("action", treatment))
        obs, info = self._observe(obs, info)
        return obs, float(reward) - cost, terminated, truncated, info

    def action_masks(self) -> np.ndarray:
        """The nurse's two entries and then the treatments', in one array as sb3-contrib's `MaskablePPO` takes it."""
        return np.concatenate((NURSE_MASK, self._treatment_mask)).astype(bool)

    def _observe(self, obs: np.ndarray, info: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        previous = self.prev_action
        mask = info.get("action_mask")
        if mask is None:
            mask = np.ones(self.n_treatments, np.int8)
        self._treatment_mask = mask
        self.nurse_decides = previous >= 0 and bool(mask[previous])
        info |= self._counts
        info["prev_action"] = previous
        info["nurse_decides"] = self.nurse_decides
        info["treatment_mask"] = mask
        info["action_mask"] = (NURSE_MASK.copy(), np.asarray(mask, np.int8))
        joined = self._blank_obs[previous].copy()
        joined[self._features] = obs
        return joined, info
