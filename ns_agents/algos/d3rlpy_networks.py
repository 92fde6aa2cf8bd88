"""The networks of a d3rlpy algorithm, reached through the factories that d3rlpy lets its users supply."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


class Remembering(nn.Module):
    """An encoder that gives its last output again when it gets the very same tensor.

    d3rlpy encodes a batch anew for each term of a loss, and so would also pass gradients back once for each.
    It makes new tensors for every update, so no output outlives the weights that gave it.
    """

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self._last: tuple[Tensor, Tensor] | None = None

    def forward(self, obs: Tensor) -> Tensor:
        if self._last is None or self._last[0] is not obs:
            self._last = (obs, self.encoder(obs))
        return self._last[1]


class Networks:
    """Collects an algorithm's networks as d3rlpy builds them with `factories`.

    Attributes:
        trained: All that the optimiser moves: the Q function, the imitator of the clinicians, or both in that order.
        q_functions: The Q function and then its target, if the algorithm has them.
    """

    def __init__(self) -> None:
        self.trained = nn.ModuleList()
        self.q_functions: list[nn.Module] = []

    @property
    def imitator(self) -> nn.Module:
        """The classifier of the clinicians' actions, in the algorithms that have one."""
        return self.trained[-1]

    def values(self, obs: Tensor) -> Tensor:
        """`[rows, actions]`, by the Q function."""
        return self.q_functions[0](obs).q_value

    def target_values(self, obs: Tensor) -> Tensor:
        """`[rows, actions]`, by the target network."""
        return self.q_functions[1](obs).q_value

    def log_probs(self, obs: Tensor) -> Tensor:
        """`[rows, actions]`, by the imitator."""
        return self.imitator(obs).logits

    def factories(self, d3rlpy: Any, hidden: Iterable[int], has_q_function: bool) -> dict[str, Any]:
        """Settings for an algorithm's config. They make d3rlpy's usual networks, and Adam with its fused kernel."""
        networks = self

        class Encoders(d3rlpy.models.VectorEncoderFactory):
            def create(self, observation_shape: Any) -> nn.Module:
                return Remembering(super().create(observation_shape))

        class QFunctions(d3rlpy.models.MeanQFunctionFactory):
            def create_discrete(self, encoder: nn.Module, hidden_size: int, action_size: int) -> tuple[nn.Module, Any]:
                q_function, forwarder = super().create_discrete(encoder, hidden_size, action_size)
                networks.q_functions.append(q_function)
                return q_function, forwarder

        class Optimisers(d3rlpy.optimizers.AdamFactory):
            def create_optimizer(self, named_modules: list[tuple[str, nn.Module]], lr: float) -> torch.optim.Adam:
                networks.trained.extend(module for name, module in named_modules if not name)  # the rest are parts
                return torch.optim.Adam(networks.trained.parameters(), lr, fused=True)

        factories = {"encoder_factory": Encoders(list(hidden)), "optim_factory": Optimisers()}
        if has_q_function:
            factories["q_func_factory"] = QFunctions()
        return factories
