"""The paper's recurrent clone of the clinicians."""

import numpy as np
from pydantic.dataclasses import dataclass
from torch import Tensor
from torch.nn import functional

from ns_agents.neural.agent import NeuralAgent
from ns_agents.neural.batches import Batch
from ns_agents.neural.networks import Backbone, Headed, masked, mlp
from ns_agents.settings import Count, Fraction


@dataclass(frozen=True, kw_only=True)
class RecurrentCloning(NeuralAgent):
    max_updates: Count = 500
    epoch_updates: Count | None = 25
    patience: Count | None = 4
    pretraining: Fraction = 0.0

    def network(self, static: np.ndarray, n_actions: int) -> Headed:
        return Headed(Backbone(static, self.hidden[0]), mlp(self.hidden[0], self.hidden, n_actions))

    def loss(self, network: Headed, target: Headed, batch: Batch) -> Tensor:
        logits = masked(batch.now.through(network), batch.allowed)
        return functional.cross_entropy(logits, batch.action, reduction="none")
