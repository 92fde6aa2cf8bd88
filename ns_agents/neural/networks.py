"""Building blocks.

A network maps `obs [time, batch, features]`, `prev_action [time, batch]` and its memory to
`[time, batch, outputs]` and the new memory: None, or a tuple of `[batch, width]` tensors.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

Memory = tuple[Tensor, ...] | None
LARGE_PRODUCT = 3_000_000  # multiplications; below this, converting the inputs for oneDNN costs more than it saves
ROUND_ROWS = 64  # the usual batch sizes are multiples of this
MASKED_SCORE = -1e9  # finite, so that multiplying by zero at a stay's end gives zero


class Linear(nn.Linear):
    """Hands large products to oneDNN, which on AMD processors is twice as quick as torch's default.

    oneDNN builds a kernel for each new shape, so it gets only round numbers of rows, as training repeats them.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        size = inputs.numel()
        is_large = size * self.out_features >= LARGE_PRODUCT
        has_round_rows = size % (ROUND_ROWS * self.in_features) == 0
        if is_large and has_round_rows and _suits_onednn(inputs):
            return functional.linear(inputs.to_mkldnn(), self.weight, self.bias).to_dense()
        return functional.linear(inputs, self.weight, self.bias)


def _suits_onednn(inputs: Tensor) -> bool:
    return inputs.is_cpu and inputs.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def mlp(n_inputs: int, hidden: Sequence[int], n_outputs: int) -> nn.Sequential:
    """Linear layers with a ReLU after each but the last."""
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise([n_inputs, *hidden, n_outputs]):
        layers += [Linear(fan_in, fan_out), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


class Backbone(nn.Module):
    """NurSpecialist's state representation: an LSTM on changing features and an MLP on static ones, then joined."""

    changing: Tensor
    static: Tensor

    def __init__(self, static: np.ndarray, width: int) -> None:
        super().__init__()
        self.width = width
        # A branch that would have no features of its own reads them all.
        self.register_buffer("changing", torch.from_numpy(np.flatnonzero(~static | static.all())))
        self.register_buffer("static", torch.from_numpy(np.flatnonzero(static | ~static.any())))
        self.lstm = nn.LSTM(len(self.changing), width)
        self.static_mlp = nn.Sequential(nn.Linear(len(self.static), width), nn.ReLU(inplace=True))
        self.join = nn.Sequential(Linear(2 * width, width), nn.ReLU(inplace=True))

    def forward(self, obs: Tensor, prev_action: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        if memory is not None:
            hidden, cell = memory
            memory = (hidden[None], cell[None])  # nn.LSTM has a first axis for its layers
        changing_code, (hidden, cell) = self.lstm(obs.index_select(2, self.changing), memory)
        static_code = self.static_mlp(obs.index_select(2, self.static))
        state = self.join(torch.cat([changing_code, static_code], dim=2))
        return state, (hidden[0], cell[0])


class NoBackbone(nn.Module):
    """Hands the observation straight to the head."""

    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.width = n_features

    def forward(self, obs: Tensor, prev_action: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        return obs, None


class Headed(nn.Module):
    """A backbone with a head that has no memory."""

    def __init__(self, backbone: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head

    def forward(self, obs: Tensor, prev_action: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        state, memory = self.backbone(obs, prev_action, memory)
        return self.head(state), memory


def masked(scores: Tensor, allowed: Tensor) -> Tensor:
    """`scores`, with the actions that are not allowed ranked last."""
    return torch.where(allowed, scores, MASKED_SCORE)


def at(scores: Tensor, action: Tensor) -> Tensor:
    """Each row's score of its own action."""
    return scores.gather(1, action[:, None]).squeeze(1)
