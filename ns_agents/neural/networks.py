"""Building blocks. Each holds the weights of one or more fits, and runs them all at once.

A network maps `obs [fits, features, time, batch]`, `prev_action [fits, time, batch]` and its memory to
`[fits, outputs, time, batch]` and the new memory: None, or a tuple of `[fits, width, batch]` arrays.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from ns_agents.neural.arrays import Array, as_array, filled
from ns_agents.neural.unrolled import Affine, AllAtOnce, Chain, Layer, Lstm, OverTime, Relu, through
from ns_agents.neural.weights import Weights

Memory = tuple[Array, ...] | None
LSTM_PARTS = 2  # an LSTM layer's memory is its hidden state and its cell state
MASKED_SCORE = -1e9  # finite, so that multiplying by zero at a stay's end gives zero


class Perceptron(nn.Module):
    """Linear layers with ReLUs, from torch's own, on the second axis of `[fits, features, ...]`."""

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        super().__init__()
        self.ends_in_relu = isinstance(modules[-1], nn.ReLU)
        self.linear = [Weights(module) for module in modules[::2]]
        for depth, weights in enumerate(self.linear):
            self.add_module(str(2 * depth), weights)  # its name in an `nn.Sequential`

    @property
    def matrices(self) -> list[Tensor]:
        return [weights.matrix for weights in self.linear]

    def forward(self, inputs: Tensor) -> Tensor:
        matrices = self.matrices
        layers = dense_layers(matrices, n_data=0 if inputs.requires_grad else inputs.shape[1])
        if self.ends_in_relu:
            layers.append(Relu())
        return through(AllAtOnce(Chain(layers)), inputs, matrices)


def dense_layers(matrices: Sequence[Tensor], n_data: int = 0) -> list[Layer]:
    """For one pass, with a ReLU between each two. The first `n_data` inputs need no gradient."""
    layers: list[Layer] = [Affine(as_array(matrices[0]), n_data=n_data)]
    for matrix in matrices[1:]:
        layers += [Relu(), Affine(as_array(matrix))]
    return layers


def linear_layers(n_inputs: int, hidden: Sequence[int], n_outputs: int) -> list[nn.Module]:
    """Linear layers with a ReLU after each but the last."""
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise([n_inputs, *hidden, n_outputs]):
        layers += [nn.Linear(fan_in, fan_out), nn.ReLU()]
    return layers[:-1]


def mlp(n_inputs: int, hidden: Sequence[int], n_outputs: int) -> Perceptron:
    """A perceptron of `linear_layers`."""
    return Perceptron(linear_layers(n_inputs, hidden, n_outputs))


def blank_memory(inputs: Tensor, widths: Iterable[int]) -> tuple[Array, ...]:
    """The memory before the first step of `[fits, features, time, batch]` inputs."""
    first_step = as_array(inputs)[:, :, 0]
    return tuple(filled(first_step, width, 0) for width in widths)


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
        self.lstm = Weights(nn.LSTM(len(self.changing), width))
        self.static_mlp = Perceptron([nn.Linear(len(self.static), width), nn.ReLU()])
        self.join = Perceptron([nn.Linear(2 * width, width), nn.ReLU()])

    def forward(self, obs: Tensor, prev_action: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        obs = obs.contiguous()
        hidden, cell = memory or blank_memory(obs, [self.width] * LSTM_PARTS)
        lstm = Lstm(as_array(self.lstm.matrix), hidden, cell, n_data=len(self.changing))
        changing_code = through(OverTime(lstm), obs.index_select(1, self.changing), [self.lstm.matrix])
        static_code = self.static_mlp(obs.index_select(1, self.static))
        state = self.join(torch.cat([changing_code, static_code], dim=1))
        return state, (lstm.hidden, lstm.cell)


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
    """Of scores with the actions on their second axis, those of `action`."""
    return scores.gather(1, action[:, None]).squeeze(1)


def favourite(scores: Tensor) -> Tensor:
    """The action of highest score. Off the last axis, `max` finds it several times as fast as `argmax`."""
    return scores.max(dim=1).indices


def is_action(action: Tensor, n_actions: int) -> Tensor:
    """A one-hot mask, with the actions on a new second axis. It is blank where the action is -1."""
    actions = torch.arange(n_actions, device=action.device)
    return action[:, None] == actions.view(-1, *[1] * (action.ndim - 1))
