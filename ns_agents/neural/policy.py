"""A trained network as a policy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ns_agents.neural.arrays import on_device, to_numpy
from ns_agents.neural.networks import Memory
from ns_agents.neural.weights import to_arrays
from ns_envs.policy import softmax
from ns_envs.scaling import Scaler


@dataclass(frozen=True, repr=False)
class Trained:
    """A network with what it needs to act, and its learning curve."""

    network: nn.Module
    scaler: Scaler
    static: np.ndarray
    window: int | None
    device: str
    history: np.ndarray

    def outputs(self, obs: np.ndarray, prev_action: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
        """The network's outputs `[batch, outputs]` at one time step, and the state to pass to the next."""
        obs = self.scaler(obs)[:, None]
        prev_action = prev_action.astype(np.int64)[:, None]
        if self.window is None:
            return self._from_memory(obs, prev_action, state)
        return self._from_window(obs, prev_action, state, self.window)

    def _from_memory(self, obs: np.ndarray, prev_action: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
        """The state is the network's memory."""
        memory = None if state is None else tuple(on_device(part.T[None], self.device) for part in state)
        outputs, memory = self._run(obs, prev_action, memory)
        if memory is None:
            return outputs, None
        return outputs, tuple(to_numpy(part)[0].T for part in memory)

    def _from_window(self, obs: np.ndarray, prev_action: np.ndarray, state: Any, window: int) -> tuple[np.ndarray, Any]:
        """The state is the recent inputs, which are run again from blank memory."""
        if state is not None:
            earlier_obs, earlier_prev_action = state
            obs = np.hstack([earlier_obs, obs])
            prev_action = np.hstack([earlier_prev_action, prev_action])
        outputs, _ = self._run(obs, prev_action, memory=None)
        if window == 1:
            return outputs, None
        n_kept = window - 1
        return outputs, (obs[:, -n_kept:], prev_action[:, -n_kept:])

    def _run(self, obs: np.ndarray, prev_action: np.ndarray, memory: Memory) -> tuple[np.ndarray, Memory]:
        """The outputs at the last step of `[batch, time, ...]` inputs."""
        with torch.inference_mode():
            outputs, memory = self.network(self._of_one_fit(obs), self._of_one_fit(prev_action), memory)
        return outputs.cpu().numpy()[0, :, -1].T, memory

    def _of_one_fit(self, batch_first: np.ndarray) -> Tensor:
        return torch.from_numpy(batch_first.T[None]).to(self.device)

    def arrays(self) -> dict[str, np.ndarray]:
        weights = to_arrays(self.network, prefix="network.")
        return weights | self.scaler.arrays() | {"static": self.static, "history": self.history}


class NetworkPolicy:
    """The softmax of the network's first outputs, one for each action (Eq. 21 of the NurSpecialist paper)."""

    def __init__(self, trained: Trained, temperature: float) -> None:
        self.trained = trained
        self.temperature = temperature
        self.history = trained.history

    def step(self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
        outputs, state = self.trained.outputs(obs, prev_action, state)
        scores = outputs[:, : allowed.shape[1]]
        return softmax(scores, allowed, self.temperature), state

    def arrays(self) -> dict[str, np.ndarray]:
        return self.trained.arrays()
