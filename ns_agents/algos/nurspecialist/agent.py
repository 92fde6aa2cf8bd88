"""Eq. 7: the loss that trains both agents."""

from typing import ClassVar, Literal

import numpy as np
from pydantic.dataclasses import dataclass
from torch import Tensor

from ns_agents.algos import td
from ns_agents.algos.nurspecialist import losses
from ns_agents.algos.nurspecialist.network import NURSE, SPECIALIST, NurSpecialistNetwork
from ns_agents.algos.nurspecialist.policy import Nurse, NurSpecialistPolicy
from ns_agents.neural.batches import Batch
from ns_agents.neural.networks import at
from ns_agents.neural.policy import Trained
from ns_agents.settings import NonNegative


@dataclass(frozen=True, kw_only=True)
class NurSpecialistDQN(td.TemporalDifferenceAgent):
    """NurSpecialist on DQN: a nurse continues the treatment or asks a specialist, who then chooses one.

    Both learn from logged stays by the loss of Eq. 7. The policy's `roles` gives their decisions apart.

    Source: Luo, Watkinson and Zhu, NurSpecialist: duel-agent reinforcement learning for dynamic hospitalised
    intervention regimes using electronic health records (2022).

    Args:
        consistency_weight: The weight of the loss that ties the nurse's values to the specialist's (Eq. 3 and 4).
        miscommunication_weight: The weight of the loss for missed and unnecessary requests (Eq. 5 and 6).
        request_value: What a request is worth. `"best_other"` is the best other treatment (Eq. 14). `"best"` is the
            best of all (Eq. 4), under which continuing can never be preferred.
        communication: Whether each hears the other's advantages through LSTMs (Algorithm 1), or is a plain MLP.
        nurse: `"learned"`, or one of the paper's ablations, which apply only when acting: `"absent"` always asks,
            `"random"` asks half of the time, and `"continue"` never asks.
        temperature: Of the softmax over Q, as a share of the largest return: 0.01 is the paper's softmax on rewards
            of 100 (Eq. 21). At 0 the policy is greedy (Eq. 1).
    """

    double: ClassVar[bool] = False
    consistency_weight: NonNegative = 1.0
    miscommunication_weight: NonNegative = 1.0
    request_value: Literal["best_other", "best"] = "best_other"
    communication: bool = True
    nurse: Nurse = "learned"
    temperature: NonNegative = 0.001

    def network(self, static: np.ndarray, n_actions: int) -> NurSpecialistNetwork:
        return NurSpecialistNetwork(static, self.hidden, n_actions, self.communication)

    def loss(self, network: NurSpecialistNetwork, target: NurSpecialistNetwork, batch: Batch) -> Tensor:
        q, selection_q, evaluation_q = td.q_values(network, target, batch, self.double)
        return self.total_loss(q, selection_q, evaluation_q, batch)

    def total_loss(self, q: Tensor, selection_q: Tensor, evaluation_q: Tensor, batch: Batch) -> Tensor:
        """Eq. 7 for each transition, from the three results of `td.q_values`."""
        q_specialist = q[SPECIALIST]
        q_nurse = q[NURSE]
        specialist_td = self.specialist_td(q, selection_q, evaluation_q, batch)
        nurse_td = self.nurse_td(q, selection_q, evaluation_q, batch)
        best_other = self.request_value == "best_other"
        consistency = losses.consistency(
            q_specialist, q_nurse, batch.action, batch.prev_action, batch.allowed, best_other
        )
        miscommunication = losses.miscommunication(q_specialist, q_nurse, batch.prev_action, batch.allowed)
        return (
            specialist_td
            + nurse_td
            + self.consistency_weight * consistency
            + self.miscommunication_weight * miscommunication
        )

    def specialist_td(self, q: Tensor, selection_q: Tensor, evaluation_q: Tensor, batch: Batch) -> Tensor:
        """The specialist's squared TD error."""
        return self._specialist_error(q, selection_q, evaluation_q, batch).square()

    def _specialist_error(self, q: Tensor, selection_q: Tensor, evaluation_q: Tensor, batch: Batch) -> Tensor:
        next_value = td.best_value(selection_q[SPECIALIST], evaluation_q[SPECIALIST], batch.next_allowed)
        value = at(q[SPECIALIST], batch.action)
        return td.error(value, next_value, batch, self.gamma)

    def nurse_td(self, q: Tensor, selection_q: Tensor, evaluation_q: Tensor, batch: Batch) -> Tensor:
        """The nurse's squared TD error. She has no decision at a stay's first step."""
        next_options = losses.nurse_options(batch.action, batch.next_allowed)
        next_value = td.best_value(selection_q[NURSE], evaluation_q[NURSE], next_options)
        value = at(q[NURSE], losses.logged_request(batch.action, batch.prev_action))
        nurse_decides = batch.prev_action >= 0
        return td.error(value, next_value, batch, self.gamma).square() * nurse_decides

    def td_errors(self, network: NurSpecialistNetwork, batch: Batch) -> Tensor:
        """The specialist's alone."""
        q, next_q = batch.now_and_later(network)
        return self._specialist_error(q, next_q, next_q, batch)

    def policy(self, trained: Trained) -> NurSpecialistPolicy:
        return NurSpecialistPolicy(trained, self.temperature, self.nurse)


@dataclass(frozen=True, kw_only=True)
class NurSpecialistDoubleDQN(NurSpecialistDQN):
    """NurSpecialist on double DQN: a nurse continues the treatment or asks a specialist, who then chooses one.

    It is `ns_dqn`, but the online network selects the next actions that the target network values.

    Source: Luo, Watkinson and Zhu, NurSpecialist: duel-agent reinforcement learning for dynamic hospitalised
    intervention regimes using electronic health records (2022).
    """

    double: ClassVar[bool] = True
