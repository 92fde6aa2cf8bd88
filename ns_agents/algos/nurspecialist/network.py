"""Algorithm 1."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ns_agents.algos.nurspecialist.conversation import Conversation, Speaker
from ns_agents.neural.arrays import Array, as_array
from ns_agents.neural.networks import (
    LSTM_PARTS,
    Backbone,
    Memory,
    Perceptron,
    blank_memory,
    dense_layers,
    is_action,
    linear_layers,
    mlp,
)
from ns_agents.neural.unrolled import Lstm, OverTime, through
from ns_agents.neural.weights import Weights

NURSE_ACTIONS = 2  # continue and request
# The two agents' places on the second axis of the network's outputs.
SPECIALIST = np.s_[:, :-NURSE_ACTIONS]
NURSE = np.s_[:, -NURSE_ACTIONS:]
HEAD_PARTS = 2 * LSTM_PARTS  # a recurrent head has two layers
LSTM_GAIN = 4.0  # an LSTM's input and output gates start half open, so it passes on a quarter of a small input
FIRST_ADVANTAGE = 0.01  # of the largest return; real advantages are about this small, and noise would drown them


def centred(advantages: Tensor) -> Tensor:
    """As in a dueling network, advantages have a mean of 0, so that the shared value is identified."""
    return advantages - advantages.mean(dim=1, keepdim=True)


class RecurrentHead(nn.Module):
    """The nurse or the specialist: two LSTM layers, then an MLP. Its message is the other's latest advantages."""

    def __init__(self, n_inputs: int, message_width: int, hidden: tuple[int, ...], n_outputs: int) -> None:
        super().__init__()
        width = hidden[0]
        cells = [nn.LSTMCell(n_inputs + message_width, width), nn.LSTMCell(width, width)]
        layers = linear_layers(width, hidden, n_outputs)
        _keep_the_signal(cells, [layer for layer in layers if isinstance(layer, nn.Linear)])
        self.lower, self.upper = map(Weights, cells)
        self.head = Perceptron(layers)

    def speaker(self, memory: Sequence[Array]) -> tuple[Speaker, list[Tensor]]:
        """Its layers for one pass, and their matrices. Centring is linear, so it is folded into the last of them."""
        *inner, last = self.head.matrices
        matrices = [*inner, centred(last)]
        lower = Lstm(as_array(self.lower.matrix), *memory[:LSTM_PARTS])
        upper = Lstm(as_array(self.upper.matrix), *memory[LSTM_PARTS:])
        return Speaker(lower, upper, dense_layers(matrices)), [self.lower.matrix, self.upper.matrix, *matrices]


def _keep_the_signal(cells: list[nn.LSTMCell], layers: list[nn.Linear]) -> None:
    """First weights under which no layer shrinks its input (He et al., 2015), and advantages start near 0.

    With torch's own, the advantages hardly depend on the patient for the first several hundred updates.
    """
    for cell in cells:
        nn.init.normal_(cell.weight_ih, std=LSTM_GAIN / math.sqrt(cell.input_size))
    for layer in layers:
        nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
        nn.init.zeros_(layer.bias)
    nn.init.normal_(layers[-1].weight, std=FIRST_ADVANTAGE / math.sqrt(layers[-1].in_features))


class CommunicatingHeads(nn.Module):
    """COMMUNICATION_FORWARD: at each step the nurse gives her advantages, then the specialist.

    The memory is the specialist's latest advantages, then the nurse's own memory, then the specialist's.
    """

    def __init__(self, hidden: tuple[int, ...], n_actions: int) -> None:
        super().__init__()
        width = hidden[0]
        self.nurse = RecurrentHead(width + n_actions, n_actions, hidden, NURSE_ACTIONS)
        self.specialist = RecurrentHead(width, NURSE_ACTIONS, hidden, n_actions)
        self.memory_widths = [n_actions] + [width] * (2 * HEAD_PARTS)

    def forward(self, states: Tensor, nurse_inputs: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        advice, *own_memories = memory or blank_memory(states, self.memory_widths)
        nurse, nurse_matrices = self.nurse.speaker(own_memories[:HEAD_PARTS])
        specialist, specialist_matrices = self.specialist.speaker(own_memories[HEAD_PARTS:])
        conversation = Conversation(nurse, specialist, advice)
        advantages = through(OverTime(conversation), nurse_inputs, nurse_matrices + specialist_matrices)
        return advantages, conversation.memory()


class IndependentHeads(nn.Module):
    """The paper's non-communicative heads: an MLP each, without memory."""

    def __init__(self, hidden: tuple[int, ...], n_actions: int) -> None:
        super().__init__()
        width = hidden[0]
        self.nurse = mlp(width + n_actions, hidden, NURSE_ACTIONS)
        self.specialist = mlp(width, hidden, n_actions)

    def forward(self, states: Tensor, nurse_inputs: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        return torch.cat([centred(self.specialist(states)), centred(self.nurse(nurse_inputs))], dim=1), ()


class NurSpecialistNetwork(nn.Module):
    """MAIN_FORWARD. Outputs the specialist's Q for each treatment, then the nurse's for continue and request.

    The memory is the backbone's, then the heads'.
    """

    def __init__(self, static: np.ndarray, hidden: tuple[int, ...], n_actions: int, communication: bool) -> None:
        super().__init__()
        self.n_actions = n_actions
        self.backbone = Backbone(static, hidden[0])
        self.value = mlp(hidden[0], hidden, 1)
        heads = CommunicatingHeads if communication else IndependentHeads
        self.advantages = heads(hidden, n_actions)

    def forward(self, obs: Tensor, prev_action: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        backbone_memory = None if memory is None else memory[:LSTM_PARTS]
        heads_memory = None if memory is None else memory[LSTM_PARTS:]
        states, next_backbone_memory = self.backbone(obs, prev_action, backbone_memory)
        nurse_inputs = torch.cat([states, is_action(prev_action, self.n_actions).to(states.dtype)], dim=1)
        advantages, next_heads_memory = self.advantages(states, nurse_inputs, heads_memory)
        return self.value(states) + advantages, (*next_backbone_memory, *next_heads_memory)
