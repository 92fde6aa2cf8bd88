"""DQN and double DQN on NurSpecialist's backbone, so that a comparison with it isolates the nurse."""

from typing import ClassVar, Literal

import numpy as np
from pydantic.dataclasses import dataclass
from torch import Tensor

from ns_agents.algos import td
from ns_agents.neural.batches import Batch
from ns_agents.neural.networks import Backbone, Headed, NoBackbone, at, mlp
from ns_agents.neural.policy import NetworkPolicy, Trained
from ns_agents.settings import NonNegative


@dataclass(frozen=True, kw_only=True)
class DQN(td.TemporalDifferenceAgent):
    """Deep Q-learning from logged stays, on NurSpecialist's backbone.

    Source: Mnih et al., Human-level control through deep reinforcement learning, Nature (2015).

    Args:
        backbone: `"lstm"` remembers the stay so far. `"mlp"` is a plain MLP on the current observation.
        temperature: Of the softmax over Q, as a share of the largest return: 0.01 is a plain softmax on rewards of
            100. At 0 the policy is greedy.
    """

    double: ClassVar[bool] = False
    backbone: Literal["lstm", "mlp"] = "lstm"
    temperature: NonNegative = 0.001

    @property
    def history_steps(self) -> int | None:
        return self.window if self.backbone == "lstm" else 1

    def network(self, static: np.ndarray, n_actions: int) -> Headed:
        backbone = Backbone(static, self.hidden[0]) if self.backbone == "lstm" else NoBackbone(len(static))
        return Headed(backbone, mlp(backbone.width, self.hidden, n_actions))

    def loss(self, network: Headed, target: Headed, batch: Batch) -> Tensor:
        q, selection_q, evaluation_q = td.q_values(network, target, batch, self.double)
        next_value = td.best_value(selection_q, evaluation_q, batch.next_allowed)
        return td.error(at(q, batch.action), next_value, batch, self.gamma).square()

    def td_errors(self, network: Headed, batch: Batch) -> Tensor:
        q, next_q = batch.now_and_later(network)
        next_value = td.best_value(next_q, next_q, batch.next_allowed)
        return td.error(at(q, batch.action), next_value, batch, self.gamma)

    def policy(self, trained: Trained) -> NetworkPolicy:
        return NetworkPolicy(trained, self.temperature)


@dataclass(frozen=True, kw_only=True)
class DoubleDQN(DQN):
    """Double DQN on NurSpecialist's backbone: the online network selects the next action, and the target values it.

    Source: van Hasselt, Guez and Silver, Deep reinforcement learning with double Q-learning, AAAI (2016).
    """

    double: ClassVar[bool] = True
