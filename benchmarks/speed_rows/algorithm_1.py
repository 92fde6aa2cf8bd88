"""Algorithm 1 of the NurSpecialist paper, as printed: every transition runs its whole window from blank memory."""

import copy
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ns_agents.algos.nurspecialist.agent import NurSpecialistDQN
from ns_agents.neural.batches import Experience, Histories, reward_scale
from ns_envs import Cohort, Scaler

WINDOW = 24


def main_forward(network: Any, windows: Histories) -> Tensor:
    """Both agents' Q at the last step of each window. Only the layers of `network` are used, not its `forward`."""
    backbone = network.backbone
    roles = network.advantages
    dynamic = backbone.lstm(windows.obs[..., backbone.changing])[0]
    states = backbone.join(torch.cat([dynamic, backbone.static_mlp(windows.obs[..., backbone.static])], dim=2))
    previous = (windows.prev_action[..., None] == torch.arange(network.n_actions)).float()

    def advantages_of(role: Any, inputs: list[Tensor], memory: Any) -> tuple[Tensor, Any]:
        lower = role.lower(torch.cat(inputs, dim=1), memory[0])
        upper = role.upper(lower[0], memory[1])
        advantages = role.head(upper[0])
        return advantages - advantages.mean(dim=1, keepdim=True), (lower, upper)

    specialist = torch.zeros(states.shape[1], network.n_actions)
    by_step = []
    nurse_memory = specialist_memory = (None, None)
    for state, treatment in zip(states, previous, strict=True):
        nurse, nurse_memory = advantages_of(roles.nurse, [state, treatment, specialist], nurse_memory)
        specialist, specialist_memory = advantages_of(roles.specialist, [state, nurse], specialist_memory)
        by_step.append(torch.cat([specialist, nurse], dim=1))
    return network.value(windows.picked(states.flatten(0, 1))) + windows.picked(torch.cat(by_step))


def updates(agent: NurSpecialistDQN, network: Any, cohort: Cohort, rng: np.random.Generator) -> Iterator[float]:
    """Train `network` by Eq. 7, yielding the loss of each batch of transitions."""
    experience = Experience(cohort, Scaler.fit(cohort.obs), reward_scale(cohort), WINDOW, "cpu")
    batches = experience.forever(agent.batch_size, rng)
    target = copy.deepcopy(network)
    optimiser = torch.optim.Adam(network.parameters(), agent.learning_rate)
    for update, batch in zip(count(), batches):
        if update % agent.target_period == 0:
            target.load_state_dict(network.state_dict())
        with torch.no_grad():
            later = main_forward(target, batch.later)
        loss = batch.mean(agent.total_loss(main_forward(network, batch.now), later, later, batch))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield loss.item()
