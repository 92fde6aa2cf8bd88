"""Other libraries' trained MLPs as plain arrays: storable without pickle, and usable without those libraries."""

from collections.abc import Iterable, Mapping

import numpy as np
from torch import nn

from ns_envs.policy import softmax
from ns_envs.scaling import Scaler


def layers(name: str, modules: Iterable[nn.Module]) -> dict[str, np.ndarray]:
    """The linear layers of an MLP with ReLUs between them, in order."""
    parts = nn.ModuleList(modules).modules()
    linear_layers = [part for part in parts if isinstance(part, nn.Linear)]
    arrays = {}
    for depth, layer in enumerate(linear_layers):
        for kind, parameter in layer.named_parameters():
            arrays[f"{name}.{depth}.{kind}"] = parameter.detach().cpu().numpy().copy()
    return arrays


class DensePolicy:
    """The softmax of an MLP's scores.

    Args:
        arrays: The `layers` named `scores`, a scaler's arrays, and perhaps a `history` and the `layers` named `gate`.
        temperature: Of the softmax. At 0 the policy is greedy.
        gate_share: BCQ's constraint. An action may be taken only if the `gate` MLP, a clone of the clinicians, gives
            it at least this share of the likeliest action's probability.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray], temperature: float, gate_share: float | None = None) -> None:
        self._arrays = dict(arrays)
        self.temperature = temperature
        self.gate_share = gate_share
        self.scaler = Scaler.restore(arrays)
        self.history = arrays.get("history")

    def _run(self, name: str, values: np.ndarray) -> np.ndarray:
        n_layers = sum(key.startswith(name) for key in self._arrays) // 2  # each has a weight and a bias
        for depth in range(n_layers):
            if depth > 0:
                values = np.maximum(values, 0)
            values = values @ self._arrays[f"{name}.{depth}.weight"].T + self._arrays[f"{name}.{depth}.bias"]
        return values

    def step(
        self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: None
    ) -> tuple[np.ndarray, None]:
        scaled = self.scaler(obs)
        if self.gate_share is not None:
            cloned_probs = softmax(self._run("gate", scaled), allowed)
            threshold = self.gate_share * cloned_probs.max(axis=1, keepdims=True)
            allowed = allowed & (cloned_probs >= threshold)
        return softmax(self._run("scores", scaled), allowed, self.temperature), None

    def arrays(self) -> dict[str, np.ndarray]:
        return self._arrays
