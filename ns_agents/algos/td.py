"""What the agents that learn from temporal-difference (TD) errors share."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic.dataclasses import dataclass
from torch import Tensor, nn

from ns_agents.neural.agent import NeuralAgent
from ns_agents.neural.batches import Batch
from ns_agents.neural.networks import at, favourite, masked
from ns_agents.settings import Count, NonNegative, Positive, Widths
from ns_envs.cohort import Cohort


@dataclass(frozen=True, kw_only=True)
class TemporalDifferenceAgent(NeuralAgent):
    """A neural agent whose targets come from a delayed copy of its network.

    Args:
        target_period: The updates between two copies of the network to the target network. A reward reaches one
            step further back with each copy.
        selection: The validation loss. `"td_error"` is the NurSpecialist paper's: the squared TD error of each step.
            It is no larger for values that foresee nothing, so it often prefers the first epoch. `"return_error"`
            sums the TD errors from each step to the end of the stay, and then squares them. That is the error of Q
            against the return, less what the later actions are thought to have cost.
    """

    search_space: ClassVar[dict[str, tuple[Any, ...]]] = {
        "learning_rate": (5e-4, 1e-3, 2e-3),
        "hidden": (16, 32, 64),
        "target_period": (2, 5, 20),
        "gamma": (0.99, 1.0),
    }
    hidden: Widths = (32, 32)
    learning_rate: Positive = 2e-3
    max_updates: Count = 1500
    tolerance: NonNegative = 1.0
    averaging: bool = True
    target_period: Count = 2
    selection: Literal["return_error", "td_error"] = "return_error"

    @abstractmethod
    def td_errors(self, network: Any, batch: Batch) -> Tensor:
        """Each transition's TD error, with the network as its own target."""

    def validation_errors(self, network: Any, batch: Batch) -> Tensor:
        return self.td_errors(network, batch)

    def validation_loss(self, errors: np.ndarray, cohort: Cohort) -> np.ndarray:
        return np.square(errors if self.selection == "td_error" else cohort.sum_to_go(errors))

    @property
    def updates_per_target(self) -> int:
        return self.target_period


def q_values(network: nn.Module, target: nn.Module, batch: Batch, double: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Q now, the Q that selects the next action, and the Q that evaluates it. Each has the actions second.

    In DQN the target network does both. In double DQN (van Hasselt, Guez and Silver, 2016) the online network selects.
    """
    if target is network:
        q, next_q = batch.now_and_later(network)
        return q, next_q, next_q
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
    return at(evaluation_q, favourite(scores))


def error(value: Tensor, next_value: Tensor, batch: Batch, gamma: float) -> Tensor:
    """For each transition, `value - (reward + gamma * next_value)`. No value follows a terminal step."""
    target = batch.reward + gamma * batch.continues * next_value
    return value - target
