"""Everything that our torch agents share. Each adds a network, a loss and a way to act."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from pydantic.dataclasses import dataclass
from torch import Tensor

from ns_agents.neural import pretraining
from ns_agents.neural.batches import Batch, reward_scale
from ns_agents.neural.networks import Backbone
from ns_agents.neural.policy import NetworkPolicy, Trained
from ns_agents.neural.settings import NeuralSettings
from ns_agents.neural.stack import Labels, Stack, Trainee
from ns_agents.neural.stacking import Stacking
from ns_agents.neural.torch_modes import torch_defaults
from ns_agents.neural.validation import hold_out
from ns_agents.neural.weights import load_arrays
from ns_agents.protocol import Lesson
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
        pretraining: The LSTM backbone first learns the remaining length of stay, for at most this share of
            `max_updates`. It stops early on the validation stays.
        averaging: Whether the policy is a running average of the weights, which has less of the last batches' noise.
    """

    window: Count | None = None
    pretraining: Fraction = 0.1
    averaging: bool = False

    @abstractmethod
    def network(self, static: np.ndarray, n_actions: int) -> Any:
        """A new module with a `backbone`. `static` marks the features that never change within a stay."""

    @abstractmethod
    def loss(self, network: Any, target: Any, batch: Batch) -> Tensor:
        """Each transition's training loss. `target` is the network that values next steps, if the loss has any."""

    @property
    def updates_per_target(self) -> int:
        """Between two copies of the network to the target network. By default the network is its own target."""
        return 1

    def validation_errors(self, network: Any, batch: Batch) -> Tensor:
        """For each transition of the validation stays. By default its loss, with the network as its own target."""
        return self.loss(network, network, batch)

    def validation_loss(self, errors: np.ndarray, cohort: Cohort) -> np.ndarray:
        """From the `validation_errors` at a cohort's steps, each step's loss. Early stopping minimises the mean."""
        return errors

    def policy(self, trained: Trained) -> Any:
        """How the trained network acts. By default its first outputs are the actions' logits."""
        return NetworkPolicy(trained, temperature=1.0)

    @property
    def history_steps(self) -> int | None:
        """The window in effect. A network without memory needs only one step."""
        return self.window

    @property
    def stacking(self) -> Stacking:
        """Which of its fits share products."""
        return Stacking(self.history_steps, self.batch_size, max(self.hidden), self.device)

    def fit(self, cohort: Cohort, *, seed: int, validation: Cohort | None = None) -> Any:
        """Learn a policy.

        Args:
            cohort: The training stays.
            seed: Seeds the first weights, the batches and the choice of validation patients.
            validation: Stays to stop early on. By default a tenth of the patients are held out.
        """
        [policy] = self.fit_together([Lesson(cohort, seed, validation)])
        return policy

    def fit_together(self, lessons: Sequence[Lesson]) -> list[Any]:
        """The policy that `fit` learns from each lesson, in less time."""
        return [self.policy(trained) for trained in self.train(lessons)]

    @torch_defaults()
    def train(self, lessons: Sequence[Lesson], labels: Sequence[Labels] = ()) -> list[Trained]:
        """Train a new network on each lesson. A supervised loss needs `labels` for each."""
        scaler_of = cache(storable_scaler)  # seeds share their cohort
        trained: list[Trained] = []
        while len(trained) < len(lessons):  # a stack's worth at a time, since each trainee holds a copy of its stays
            start = len(trained)
            places = range(start, len(lessons))[: self.stacking.capacity(lessons[start].cohort)]
            trainees = [self._trainee(lessons[place], labels[place] if labels else None, scaler_of) for place in places]
            for stack in self.stacking.stacks(trainees):
                self._train_stack(Stack(stack, self.history_steps, self.device))
            trained += [trainee.trained(self.history_steps, self.device) for trainee in trainees]
        return trained

    def _trainee(self, lesson: Lesson, labels: Labels | None, scaler_of: Callable[[Cohort], Scaler]) -> Trainee:
        cohort = lesson.cohort
        with seeded(lesson.seed):
            network = self.network(cohort.static_features, cohort.n_actions).to(self.device)
            pretrains = isinstance(network.backbone, Backbone) and self.pretraining > 0
            forecaster = pretraining.forecaster(network.backbone).to(self.device) if pretrains else None
        training, held_out = hold_out(cohort, lesson.validation, self, lesson.seed)
        return Trainee(
            training=training,
            held_out=held_out,
            scaler=scaler_of(cohort),
            scale=reward_scale(cohort),
            static=cohort.static_features,
            labels=labels,
            learning_rate=lesson.learning_rate or self.learning_rate,
            rng=np.random.default_rng(lesson.seed),
            network=network,
            forecaster=forecaster,
        )

    def _train_stack(self, stack: Stack) -> None:
        if stack.trainees[0].forecaster:
            n_updates = max(1, round(self.pretraining * self.max_updates))
            stack.pretrain(dataclasses.replace(self, max_updates=n_updates, tolerance=0.0))
        stack.train(objective=self, settings=self)

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> Any:
        """Rebuild a policy from its `arrays()`."""
        return self.policy(self.restore_network(schema, arrays))

    @torch_defaults()
    def restore_network(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> Trained:
        """Rebuild a trained network from `Trained.arrays()`."""
        with seeded(0):  # a new network draws its weights from the global generator
            network = self.network(arrays["static"], len(schema.actions))
        load_arrays(network, arrays, prefix="network.")
        return Trained(
            network=network.to(self.device),
            scaler=Scaler.restore(arrays),
            static=arrays["static"],
            window=self.history_steps,
            device=self.device,
            history=arrays["history"],
        )
