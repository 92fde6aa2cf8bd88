"""Everything that our torch agents share. Each adds a network, a loss and a way to act."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import numpy as np
import torch
from pydantic.dataclasses import dataclass
from torch import Tensor, nn

from ns_agents.neural import loop
from ns_agents.neural.batches import Batch, Experience, reward_scale
from ns_agents.neural.networks import Backbone, Headed
from ns_agents.neural.policy import NetworkPolicy, Trained
from ns_agents.neural.settings import NeuralSettings
from ns_agents.quiet import seeded
from ns_agents.settings import Count, Fraction
from ns_envs.cohort import Cohort, Schema
from ns_envs.models.disclosure import storable_scaler
from ns_envs.scaling import Scaler


@dataclass(frozen=True, kw_only=True)
class NeuralAgent(NeuralSettings, ABC):
    """An agent that trains a torch network of ours on logged stays.

    Args:
        batch_size: The stays in a batch if an LSTM trains on whole stays (`window=None`), and otherwise the steps.
        window: How many steps of history the network sees. None carries its memory through the whole stay.
        pretraining: The LSTM backbone first learns the remaining length of stay, for this share of `max_updates`.
        target_period: The updates between two copies of the network to the target network.
    """

    window: Count | None = None
    pretraining: Fraction = 0.1
    target_period: Count = 20

    @abstractmethod
    def network(self, static: np.ndarray, n_actions: int) -> Any:
        """A new module with a `backbone`. `static` marks the features that never change within a stay."""

    @abstractmethod
    def loss(self, network: Any, target: Any, batch: Batch) -> Tensor:
        """The training loss of a batch. `target` is the target network: a delayed copy without gradients."""

    def policy(self, trained: Trained) -> Any:
        """How the trained network acts. By default its first outputs are the actions' logits."""
        return NetworkPolicy(trained, temperature=1.0)

    def validation_loss(self, network: Any, batch: Batch) -> Tensor:
        """What early stopping minimises. By default the training loss, with the network as its own target."""
        return self.loss(network, network, batch)

    @property
    def history_steps(self) -> int | None:
        """The window in effect. A network without memory needs only one step."""
        return self.window

    def fit(self, cohort: Cohort, *, seed: int, validation: Cohort | None = None) -> Any:
        """Learn a policy.

        Args:
            cohort: The training stays.
            seed: Seeds the first weights, the batches and the choice of validation patients.
            validation: Stays to stop early on. By default a tenth of the patients are held out.
        """
        return self.policy(self.train(cohort, seed, validation))

    def train(
        self,
        cohort: Cohort,
        seed: int,
        validation: Cohort | None,
        labels: Callable[[Cohort], np.ndarray] | None = None,
    ) -> Trained:
        """Train a new network. For a supervised loss, `labels` gives the `Batch.label` of each step of a cohort."""
        scaler = storable_scaler(cohort)
        scale = reward_scale(cohort)
        static = cohort.static_features

        def experience(part: Cohort) -> Experience:
            unlabelled = Experience(part, scaler, scale, self.history_steps, self.device)
            return unlabelled.labelled(labels(part)) if labels else unlabelled

        cohort, validation = loop.hold_out(cohort, validation, self, seed)
        training = experience(cohort)
        held_out = experience(validation) if validation else None
        rng = np.random.default_rng(seed)
        with seeded(seed):
            network = self.network(static, cohort.n_actions).to(self.device)
            if isinstance(network.backbone, Backbone) and self.pretraining:
                self._pretrain(network.backbone, training, rng)
            history = self._minimise_loss(network, training, held_out, rng)
        return Trained(network, scaler, static, self.history_steps, self.device, history)

    def _pretrain(self, backbone: Backbone, training: Experience, rng: np.random.Generator) -> None:
        """Regress the remaining length of stay, or the remaining steps where a cohort does not record it."""
        cohort = training.cohort
        remaining = cohort.remaining
        if remaining is None:
            remaining = cohort.lengths[cohort.stay_of_row] - cohort.steps
        column = remaining[:, None]
        standardise = Scaler.fit(column)
        batches = training.labelled(standardise(column)).forever(self.batch_size, rng)
        forecaster = Headed(backbone, nn.Linear(backbone.width, 1)).to(self.device)

        def loss(batch: Batch) -> Tensor:
            assert batch.label is not None
            return batch.mean((batch.now.through(forecaster) - batch.label) ** 2)

        update = loop.descent(forecaster, loss, self.learning_rate)
        advance = loop.over_batches(update, batches)
        n_updates = max(1, round(self.pretraining * self.max_updates))
        advance(n_updates)

    def _minimise_loss(
        self, network: Any, training: Experience, held_out: Experience | None, rng: np.random.Generator
    ) -> np.ndarray:
        target = copy.deepcopy(network).requires_grad_(False)
        updates = count()

        def loss(batch: Batch) -> Tensor:
            if next(updates) % self.target_period == 0:
                target.load_state_dict(network.state_dict())
            return self.loss(network, target, batch)

        update = loop.descent(network, loss, self.learning_rate)
        advance = loop.over_batches(update, training.forever(self.batch_size, rng))
        validate = loop.validation_on(held_out, lambda batch: self.validation_loss(network, batch))
        updates_per_pass = len(training.groups(self.batch_size, rng))
        return loop.train(network, advance, validate, self, updates_per_pass)

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> Any:
        """Rebuild a policy from its `arrays()`."""
        return self.policy(self.restore_network(schema, arrays))

    def restore_network(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> Trained:
        """Rebuild a trained network from `Trained.arrays()`."""
        with seeded(0):  # a new network draws its weights from the global generator
            network = self.network(arrays["static"], len(schema.actions))
        weights = {name: torch.tensor(arrays[f"network.{name}"]) for name in network.state_dict()}
        network.load_state_dict(weights)
        return Trained(
            network=network.to(self.device),
            scaler=Scaler.restore(arrays),
            static=arrays["static"],
            window=self.history_steps,
            device=self.device,
            history=arrays["history"],
        )
