"""What the backbone learns first: the remaining length of stay."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from ns_agents.neural.batches import Batch
from ns_agents.neural.networks import Backbone, Headed, Perceptron
from ns_envs.cohort import Cohort


def forecaster(backbone: Backbone) -> Headed:
    """The backbone, with a new linear head for the forecast."""
    return Headed(backbone, Perceptron([nn.Linear(backbone.width, 1)]))


def remaining_stay(cohort: Cohort) -> np.ndarray:
    """A column of the remaining length of stay, or of the remaining steps where a cohort does not record it."""
    if cohort.remaining is not None:
        return cohort.remaining[:, None]
    return (cohort.lengths[cohort.stay_of_row] - cohort.steps)[:, None]


@dataclass(frozen=True)
class Forecasting:
    """The `Objective` of a regression on the labels."""

    averaging: bool = False
    updates_per_target: int = 1

    def loss(self, network: Headed, target: Headed, batch: Batch) -> Tensor:
        return self.validation_errors(network, batch).square()

    def validation_errors(self, network: Headed, batch: Batch) -> Tensor:
        assert batch.label is not None
        return (batch.now.through(network) - batch.label).squeeze(1)

    def validation_loss(self, errors: np.ndarray, cohort: Cohort) -> np.ndarray:
        return errors**2
