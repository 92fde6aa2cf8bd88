"""`ns_safe`: NurSpecialist's network, trained on a teacher's advantages and kept to actions with support.

TD errors on a few thousand stays are mostly noise, and the paper's method follows it. Here each action's reward is
its advantage as `auto` estimates it, and what is left to learn is when a change of treatment is worth a request.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic.dataclasses import dataclass
from torch import Tensor

from ns_agents.algos import td
from ns_agents.algos.advantages.auto import Auto
from ns_agents.algos.advantages.policy import AdvantagePolicy
from ns_agents.algos.advantages.training import TrainingLog
from ns_agents.algos.nurspecialist import losses
from ns_agents.algos.nurspecialist.network import NURSE, SPECIALIST, NurSpecialistNetwork
from ns_agents.algos.nurspecialist.policy import Nurse, NurSpecialistPolicy
from ns_agents.algos.nurspecialist.regrets import Regrets
from ns_agents.algos.nurspecialist.safe_format_1 import Format1SafePolicy, is_format_1
from ns_agents.algos.nurspecialist.safe_policy import UNCHECKED, SafePolicy
from ns_agents.algos.planning import Planning
from ns_agents.neural.agent import NeuralAgent
from ns_agents.neural.batches import Batch
from ns_agents.neural.networks import at, masked
from ns_agents.neural.policy import Trained
from ns_agents.protocol import Lesson
from ns_agents.settings import Count, Fraction, NonNegative, Positive, Widths
from ns_envs.cohort import Cohort, Schema
from ns_envs.envs.nurse import CONTINUE, REQUEST
from ns_envs.models.fitted import FittedModel

# Of both softmaxes, in units of the teacher's mean gain at a step. It only blurs near ties, but it ranks the patients
# by how close the nurse is to asking.
TEMPERATURE = 0.02


@dataclass(frozen=True, kw_only=True)
class SafeNurSpecialist(NeuralAgent):
    """NurSpecialist's network, taught by `auto` and kept to actions that the log supports and that do no clear harm.

    The specialist learns which treatment is best, allowing for the requests that it will lead to. The nurse learns
    when the best is worth a request. Where `auto` finds nothing better than usual care, that is the policy. This way
    of training is the library's own, and the network is the paper's.

    Source: Luo, Watkinson and Zhu, NurSpecialist: duel-agent reinforcement learning for dynamic hospitalised
    intervention regimes using electronic health records (2022).

    Args:
        request_cost: What a request costs, in the return's units. None takes the highest cost that keeps 95% of the
            teacher's gain along the training stays. The policy's `request_cost` says what was taken.
        gamma: The discount on the costs of later requests.
        target_period: The updates between two copies of the network to the target network, which foresees those costs.
        communication: Whether each hears the other's advantages through LSTMs (Algorithm 1), or is a plain MLP.
        nurse: `"learned"`, or a stand-in that applies only when acting: `"absent"` always asks, `"random"` asks half
            of the time, and `"continue"` asks only if she must. Where usual care decides, no nurse does.
        min_count: With a number, the teacher is the plan of `planner` with this setting, unchecked.
        pessimism: With a number, the teacher is the plan of `planner` with this setting, unchecked.
    """

    search_space: ClassVar[dict[str, tuple[Any, ...]]] = {"learning_rate": (1e-3, 3e-3, 1e-2), "hidden": (32, 64)}
    hidden: Widths = (32, 32)
    learning_rate: Positive = 5e-3
    gamma: Fraction = 1.0
    max_updates: Count = 1000
    pretraining: Fraction = 0.0
    averaging: bool = True
    target_period: Count = 10
    request_cost: NonNegative | None = None
    communication: bool = True
    nurse: Nurse = "learned"
    min_count: Positive | None = None
    pessimism: NonNegative | None = None

    def fit_together(self, lessons: Sequence[Lesson]) -> list[SafePolicy]:
        teachers = [self._teacher(lesson.cohort, lesson.seed) for lesson in lessons]
        taught = {}
        for fit, (lesson, teacher) in enumerate(zip(lessons, teachers, strict=True)):
            advantages, _ = teacher.assess(lesson.cohort)
            if advantages.max() > teacher.tolerance:
                taught[fit] = Regrets.fit(lesson.cohort, advantages, self.request_cost)
        labels = [partial(_labels, teachers[fit], regrets) for fit, regrets in taught.items()]
        networks = self.train([lessons[fit] for fit in taught], labels)

        policies = [SafePolicy(teacher, None, self.request_cost or 0.0) for teacher in teachers]
        for (fit, regrets), trained in zip(taught.items(), networks, strict=True):
            policies[fit] = SafePolicy(teachers[fit], self.policy(trained), regrets.request_cost)
        return policies

    def _teacher(self, cohort: Cohort, seed: int) -> AdvantagePolicy:
        asked = {"min_count": self.min_count, "pessimism": self.pessimism}
        settings = {name: value for name, value in asked.items() if value is not None}
        if not settings:
            return Auto().fit(cohort, seed=seed)
        plan = Planning(**settings).plan(FittedModel(cohort, storable=True, pool_time=True))
        return AdvantagePolicy.of(TrainingLog(cohort, seed), UNCHECKED, plan=plan)

    def network(self, static: np.ndarray, n_actions: int) -> NurSpecialistNetwork:
        return NurSpecialistNetwork(static, self.hidden, n_actions, self.communication)

    @property
    def updates_per_target(self) -> int:
        return self.target_period

    def loss(self, network: NurSpecialistNetwork, target: NurSpecialistNetwork, batch: Batch) -> Tensor:
        """The squared errors of the specialist's Q, and of the nurse's margin for a request."""
        assert batch.label is not None
        n_actions = batch.allowed.shape[1]
        regrets, support, cost = batch.label.split([n_actions, n_actions, 1], dim=1)
        supported = support > 0
        q, next_q, _ = td.q_values(network, target, batch, double=False)
        later_cost = cost_of_carrying_on(next_q[SPECIALIST], batch.next_allowed, cost)
        values = -regrets - self.gamma * batch.continues[:, None] * later_cost

        weights = support / support.sum(dim=1, keepdim=True).clamp(min=1)
        specialist_error = (weights * (q[SPECIALIST] - values).square()).sum(dim=1)
        request_value = masked(values, losses.other_actions(batch.prev_action, supported)).amax(dim=1) - cost[:, 0]
        margin = request_value - at(values, batch.prev_action.clamp(min=0))
        own_margin = q[NURSE][:, REQUEST] - q[NURSE][:, CONTINUE]
        nurse_has_choice = losses.nurse_options(batch.prev_action, supported).all(dim=1)
        nurse_error = torch.where(nurse_has_choice, own_margin - margin, 0).square()
        return specialist_error + nurse_error

    def policy(self, trained: Trained) -> NurSpecialistPolicy:
        return NurSpecialistPolicy(trained, TEMPERATURE, self.nurse)

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> SafePolicy | Format1SafePolicy:
        if is_format_1(arrays):
            return Format1SafePolicy(self.restore_network(schema, arrays), arrays)
        team = self.policy(self.restore_network(schema, arrays)) if "static" in arrays else None
        return SafePolicy(AdvantagePolicy.restore(arrays), team, float(arrays["request_cost"]))


def _labels(teacher: AdvantagePolicy, regrets: Regrets, cohort: Cohort) -> np.ndarray:
    advantages, _ = teacher.assess(cohort)
    return regrets.labels(advantages)


def cost_of_carrying_on(q: Tensor, allowed: Tensor, request_cost: Tensor) -> Tensor:
    """For each treatment that a patient may arrive on: its regret if it is kept, or a request if that costs less."""
    q = masked(q, allowed)
    return torch.minimum(q.amax(dim=1, keepdim=True) - q, request_cost)
