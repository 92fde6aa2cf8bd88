"""`ns_safe`: NurSpecialist's network, taught by the fitted model and kept to actions with support.

TD errors on a few thousand stays are mostly noise, and the paper's method follows it. Here the targets are the
planner's probabilities: the nurse learns when it changes the treatment, and the specialist what it changes to.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from pydantic.dataclasses import dataclass
from torch import Tensor
from torch.nn import functional

from ns_agents.algos.nurspecialist import losses
from ns_agents.algos.nurspecialist.agent import NURSE, SPECIALIST
from ns_agents.algos.nurspecialist.network import NurSpecialistNetwork
from ns_agents.algos.nurspecialist.policy import NurSpecialistPolicy
from ns_agents.algos.planner import Planner
from ns_agents.neural.agent import NeuralAgent
from ns_agents.neural.batches import Batch
from ns_agents.neural.networks import masked
from ns_agents.neural.policy import Trained
from ns_agents.settings import Count, Fraction, NonNegative, Positive, Widths
from ns_envs.cohort import Cohort, Schema
from ns_envs.models.states import States
from ns_envs.policy import count_steps, one_hot, restrict


class SafePolicy(NurSpecialistPolicy):
    def __init__(self, trained: Trained, states: States, supported: np.ndarray) -> None:
        super().__init__(trained, temperature=1.0)
        self.states, self.supported = states, supported

    def roles(
        self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: Any
    ) -> tuple[np.ndarray, np.ndarray, Any]:
        step, memory = count_steps(state and state[0], len(obs)), state and (state[1:] or None)
        supported = restrict(self.supported[self.states.of(obs, step, prev_action)], allowed) > 0
        request, specialist, memory = super().roles(obs, prev_action, supported, memory)
        return request, specialist, (step, *(memory or ()))

    def options(self, prev_action: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """A request means a change, if there is anything to change to."""
        return restrict(1 - one_hot(prev_action, allowed.shape[1]), allowed) > 0

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | self.states.arrays() | {"supported": self.supported}


@dataclass(frozen=True, kw_only=True)
class SafeNurSpecialist(NeuralAgent):
    """`min_count`, `pessimism` and `gamma` are the planner's. Its targets have no memory, hence `window=1`."""

    hidden: Widths = (128, 128)
    batch_size: Count = 256
    learning_rate: Positive = 2e-3
    gamma: Fraction = 1.0
    max_updates: Count = 3000
    epoch_updates: Count | None = 200
    window: Count | None = 1
    pretraining: Fraction = 0.0
    communication: bool = False
    min_count: Positive = Planner.min_count
    pessimism: NonNegative = Planner.pessimism

    def network(self, static: np.ndarray, n_actions: int) -> NurSpecialistNetwork:
        return NurSpecialistNetwork(static, self.hidden, n_actions, self.communication)

    def loss(self, network: NurSpecialistNetwork, target: Any, batch: Batch) -> Tensor:
        """The cross-entropy of Eq. 22 against the plan, as the sum of the nurse's part and the specialist's."""
        assert batch.label is not None
        scores, others = batch.now.through(network), losses.other_actions(batch.prev_action, batch.allowed)
        changes = batch.label * others
        request = changes.sum(dim=1)
        nurse = functional.cross_entropy(scores[NURSE], torch.stack([1 - request, request], dim=1), reduction="none")
        specialist = functional.cross_entropy(masked(scores[SPECIALIST], others), changes, reduction="none")
        return batch.mean(nurse + specialist)

    def fit(self, cohort: Cohort, *, seed: int, validation: Cohort | None = None) -> SafePolicy:
        plan = Planner(min_count=self.min_count, pessimism=self.pessimism, gamma=self.gamma).fit(cohort, seed=seed)
        trained = self.train(
            cohort,
            seed,
            validation,
            lambda part: plan.probs(part.obs, part.steps, part.prev_actions, part.allowed),
        )
        return SafePolicy(trained, plan.states, plan.clinicians.counts > 0)

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> SafePolicy:
        return SafePolicy(self.retrieve(schema, arrays), States.restore(arrays), arrays["supported"])
