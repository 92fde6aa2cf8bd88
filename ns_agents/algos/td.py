"""The temporal-difference error that every value-based agent here minimises."""

import torch
from torch import Tensor, nn

from ns_agents.neural.batches import Batch
from ns_agents.neural.networks import at, masked


def q_values(network: nn.Module, target: nn.Module, batch: Batch, double: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Q now, the Q that selects the next action, and the Q that evaluates it. Each is `[transitions, outputs]`.

    In DQN the target network does both. In double DQN (van Hasselt, Guez and Silver, 2016) the online network selects.
    """
    with torch.no_grad():
        evaluation_q = batch.later.through(target)
    if not double:
        return batch.now.through(network), evaluation_q, evaluation_q
    q, selection_q = batch.now_and_later(network)
    return q, selection_q, evaluation_q


def best_value(selection_q: Tensor, evaluation_q: Tensor, allowed: Tensor) -> Tensor:
    """The `evaluation_q` of the allowed action with the highest `selection_q`."""
    scores = masked(selection_q, allowed)
    if selection_q is evaluation_q:
        return scores.amax(dim=1)
    return at(evaluation_q, scores.argmax(dim=1))


def squared_error(value: Tensor, next_value: Tensor, batch: Batch, gamma: float) -> Tensor:
    """For each transition, `(value - (reward + gamma * next_value)) ** 2`. No value follows a terminal step."""
    target = torch.addcmul(batch.reward, batch.continues, next_value, value=gamma)
    return (value - target).square()
