"""Algorithm 1 of the NurSpecialist paper, as printed: every transition runs its whole window from blank memory.

It is made of torch's own layers and leaves the gradients to autograd, so it shares no arithmetic with our network.
"""

import copy
from collections.abc import Iterator, Mapping
from itertools import count, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ns_agents.algos.nurspecialist.agent import NurSpecialistDQN
from ns_agents.neural.batches import Experience, Histories, reward_scale
from ns_agents.neural.orders import Order
from ns_envs import Cohort, Scaler

WINDOW = 24


def _mlp(*widths: int) -> nn.Sequential:
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Role(nn.Module):
    """The nurse or the specialist."""

    def __init__(self, n_inputs: int, hidden: tuple[int, ...], n_outputs: int) -> None:
        super().__init__()
        self.lower = nn.LSTMCell(n_inputs, hidden[0])
        self.upper = nn.LSTMCell(hidden[0], hidden[0])
        self.head = _mlp(hidden[0], *hidden, n_outputs)

    def forward(self, inputs: list[Tensor], memory: Any) -> tuple[Tensor, Any]:
        lower = self.lower(torch.cat(inputs, dim=1), memory[0])
        upper = self.upper(lower[0], memory[1])
        advantages = self.head(upper[0])
        return advantages - advantages.mean(dim=1, keepdim=True), (lower, upper)


class Network(nn.Module):
    """MAIN_FORWARD, with the weights that one of our networks stores."""

    def __init__(self, arrays: Mapping[str, np.ndarray], hidden: tuple[int, ...], n_actions: int) -> None:
        super().__init__()
        width = hidden[0]
        state = {name: torch.tensor(array) for name, array in arrays.items()}
        self.n_actions = n_actions
        self.changing = state.pop("backbone.changing")
        self.static = state.pop("backbone.static")
        self.backbone = nn.ModuleDict(
            {
                "lstm": nn.LSTM(len(self.changing), width),
                "static_mlp": _mlp(len(self.static), width),
                "join": _mlp(2 * width, width),
            }
        )
        self.value = _mlp(width, *hidden, 1)
        self.advantages = nn.ModuleDict(
            {"nurse": Role(width + 2 * n_actions, hidden, 2), "specialist": Role(width + 2, hidden, n_actions)}
        )
        self.load_state_dict(state)

    def forward(self, histories: Histories) -> Tensor:
        """Both agents' Q where each history of one fit ends."""
        obs = histories.obs[0].permute(1, 2, 0)
        dynamic = self.backbone["lstm"](obs[..., self.changing])[0]
        static = self.backbone["static_mlp"](obs[..., self.static]).relu()
        states = self.backbone["join"](torch.cat([dynamic, static], dim=2)).relu()
        previous = (histories.prev_action[0, ..., None] == torch.arange(self.n_actions)).float()

        specialist = torch.zeros(states.shape[1], self.n_actions)
        by_step = []
        nurse_memory = specialist_memory = (None, None)
        for state, treatment in zip(states, previous, strict=True):
            nurse, nurse_memory = self.advantages["nurse"]([state, treatment, specialist], nurse_memory)
            specialist, specialist_memory = self.advantages["specialist"]([state, nurse], specialist_memory)
            by_step.append(torch.cat([specialist, nurse], dim=1))

        def at_the_ends(sequences: Tensor) -> Tensor:
            return histories.picked(sequences.permute(2, 0, 1)[None])

        return self.value(at_the_ends(states).mT).mT + at_the_ends(torch.stack(by_step))


def updates(agent: NurSpecialistDQN, network: Network, cohort: Cohort, rng: np.random.Generator) -> Iterator[float]:
    """Train `network` by Eq. 7, yielding the loss of each batch of transitions."""
    experience = Experience([cohort], [Scaler.fit(cohort.obs)], [reward_scale(cohort)], WINDOW, "cpu")
    target = copy.deepcopy(network)
    optimiser = torch.optim.Adam(network.parameters(), agent.learning_rate)
    for update, draw in zip(count(), Order(cohort, WINDOW, agent.batch_size, rng).forever()):
        batch = experience.batch({0: draw})
        if update % agent.target_period == 0:
            target.load_state_dict(network.state_dict())
        with torch.no_grad():
            later = target(batch.later)
        loss = batch.mean(agent.total_loss(network(batch.now), later, later, batch)).sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield loss.item()
