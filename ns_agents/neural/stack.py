"""Fits that train as one: what each has of its own, and the two stages of their training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ns_agents.neural import loop, pretraining
from ns_agents.neural.arrays import one_blas_thread
from ns_agents.neural.batches import Experience
from ns_agents.neural.descent import Descent, Objective
from ns_agents.neural.orders import Order
from ns_agents.neural.policy import Trained
from ns_agents.neural.settings import NeuralSettings
from ns_envs.cohort import Cohort
from ns_envs.scaling import Scaler

Labels = Callable[[Cohort], np.ndarray]  # gives `[steps, labels]` for a supervised loss


@dataclass
class Trainee:
    """One fit. Training replaces its `network`, and gives it a `history`.

    Attributes:
        training: The stays that it learns from.
        held_out: Those that it stops early on, if any.
        scale: What its rewards are divided by.
        static: The features that never change within a stay.
        rng: Orders its batches.
        forecaster: The backbone of its network with a head for pre-training, if there is to be any.
    """

    training: Cohort
    held_out: Cohort | None
    scaler: Scaler
    scale: float
    static: np.ndarray
    labels: Labels | None
    learning_rate: float
    rng: np.random.Generator
    network: Any
    forecaster: Any
    history: np.ndarray = field(init=False)

    def remaining_stay(self, cohort: Cohort) -> np.ndarray:
        """The labels of pre-training, standardised as those of the training stays are."""
        standardise = Scaler.fit(pretraining.remaining_stay(self.training))
        return standardise(pretraining.remaining_stay(cohort))

    def trained(self, window: int | None, device: str) -> Trained:
        """The network, with what it needs to act."""
        return Trained(self.network, self.scaler, self.static, window, device, self.history)


class Stack:
    """Trainees whose networks have one shape, and of which all or none validate."""

    def __init__(self, trainees: Sequence[Trainee], window: int | None, device: str) -> None:
        self.trainees = trainees
        self.window = window
        scalers = [trainee.scaler for trainee in trainees]
        scales = [trainee.scale for trainee in trainees]
        held_out = [trainee.held_out for trainee in trainees if trainee.held_out]
        self.training = Experience([trainee.training for trainee in trainees], scalers, scales, window, device)
        self.held_out = Experience(held_out, scalers, scales, window, device) if held_out else None

    def pretrain(self, settings: NeuralSettings) -> list[np.ndarray]:
        """Teach each network's backbone the remaining length of stay, and give the learning curves."""
        forecasters = [trainee.forecaster for trainee in self.trainees]
        labels = [trainee.remaining_stay for trainee in self.trainees]
        forecasters, histories = self._descend(pretraining.Forecasting(), settings, forecasters, labels)
        for trainee, forecaster in zip(self.trainees, forecasters, strict=True):
            trainee.network.backbone = forecaster.backbone
        return histories

    def train(self, objective: Objective, settings: NeuralSettings) -> None:
        """Leave each trainee with the network of its best epoch."""
        networks = [trainee.network for trainee in self.trainees]
        labels = [trainee.labels for trainee in self.trainees if trainee.labels]
        networks, histories = self._descend(objective, settings, networks, labels)
        for trainee, network, history in zip(self.trainees, networks, histories, strict=True):
            trainee.network = network
            trainee.history = history

    def _descend(
        self, objective: Objective, settings: NeuralSettings, networks: Sequence[Any], labels: Sequence[Labels]
    ) -> tuple[list[Any], list[np.ndarray]]:
        orders = [Order(trainee.training, self.window, settings.batch_size, trainee.rng) for trainee in self.trainees]
        updates_per_pass = [len(order.groups()) for order in orders]
        descent = Descent(
            objective,
            networks,
            learning_rates=[trainee.learning_rate for trainee in self.trainees],
            orders=orders,
            training=_labelled(self.training, labels),
            held_out=self.held_out and _labelled(self.held_out, labels),
        )
        with one_blas_thread():
            histories = loop.train_together(descent, settings, updates_per_pass)
        return descent.best, histories


def _labelled(experience: Experience, labels: Sequence[Labels]) -> Experience:
    if not labels:
        return experience
    return experience.labelled(own(cohort) for own, cohort in zip(labels, experience.cohorts, strict=True))
