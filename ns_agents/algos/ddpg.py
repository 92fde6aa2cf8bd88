"""DDPG for discrete actions, through the Gumbel-softmax trick of Lowe et al. (2017)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic.dataclasses import dataclass
from torch import Tensor, nn

from ns_agents.algos import td
from ns_agents.neural.batches import Batch
from ns_agents.neural.networks import Backbone, Memory, favourite, is_action, masked, mlp
from ns_agents.neural.policy import NetworkPolicy, Trained
from ns_agents.settings import NonNegative
from ns_envs.cohort import Schema


class ActorCritic(nn.Module):
    """Outputs the actor's logits, then the state. Only the critic trains the backbone."""

    def __init__(self, static: np.ndarray, hidden: tuple[int, ...], n_actions: int) -> None:
        super().__init__()
        self.n_actions = n_actions
        self.backbone = Backbone(static, hidden[0])
        self.actor = mlp(hidden[0], hidden, n_actions)
        self.critic = mlp(hidden[0] + n_actions, hidden, 1)

    def forward(self, obs: Tensor, prev_action: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        state, memory = self.backbone(obs, prev_action, memory)
        return torch.cat([self.actor(state.detach()), state], dim=1), memory

    def logits_and_state(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The two parts of the outputs."""
        logits, state = outputs.split([self.n_actions, self.backbone.width], dim=1)
        return logits, state

    def value(self, state: Tensor, one_hot: Tensor) -> Tensor:
        """The critic's Q for actions given as one-hot vectors, through which a gradient can pass."""
        return self.critic(torch.cat([state, one_hot], dim=1)).squeeze(1)

    def value_of(self, state: Tensor, action: Tensor) -> Tensor:
        """The critic's Q for actions given as indices."""
        return self.value(state, is_action(action, self.n_actions).to(state.dtype))


def straight_through(scores: Tensor) -> Tensor:
    """The favourite action as a one-hot vector, with the gradient of the softmax (Jang, Gu and Poole, 2017)."""
    # Fit by fit, since softmax rounds by where its threads' shares of the tensor end.
    probs = torch.cat([own.softmax(dim=1) for own in scores.split(1)])
    return is_action(favourite(scores), scores.shape[1]) + (probs - probs.detach())


class DeterministicPolicy(NetworkPolicy):
    """The actor's favourite action. The Gumbel noise serves training only."""

    def __init__(self, trained: Trained) -> None:
        super().__init__(trained, temperature=0.0)

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | {"deterministic": np.array(True)}


@dataclass(frozen=True, kw_only=True)
class DDPG(td.TemporalDifferenceAgent):
    """Deep deterministic policy gradient from logged stays, on NurSpecialist's backbone.

    The actions are discrete, so the actor's gradient passes through a straight-through Gumbel-softmax. The
    policy takes the actor's favourite.

    Sources: Lillicrap et al., Continuous control with deep reinforcement learning, ICLR (2016). Lowe et al.,
    Multi-agent actor-critic for mixed cooperative-competitive environments, NeurIPS (2017).

    Args:
        logit_penalty: The weight of the actor's squared logits in its loss. Without enough of it the actor
            saturates on the action that looks best on average, after which no gradient reaches it.
    """

    search_space: ClassVar[dict[str, tuple[Any, ...]]] = td.TemporalDifferenceAgent.search_space | {
        "logit_penalty": (0.001, 0.01, 0.1)
    }
    logit_penalty: NonNegative = 0.01

    def network(self, static: np.ndarray, n_actions: int) -> ActorCritic:
        return ActorCritic(static, self.hidden, n_actions)

    def loss(self, network: ActorCritic, target: ActorCritic, batch: Batch) -> Tensor:
        outputs, _, target_outputs = td.q_values(network, target, batch, double=False)
        logits, state = network.logits_and_state(outputs)
        action = straight_through(masked(logits, batch.allowed) + batch.gumbel_noise())
        network.critic.requires_grad_(False)  # the actor climbs the critic and must not bend it
        penalty = self.logit_penalty * logits.square().sum(dim=1)
        actor_loss = penalty - network.value(state.detach(), action)
        network.critic.requires_grad_(True)
        return actor_loss + self._critic_error(network, target, state, target_outputs, batch).square()

    def td_errors(self, network: ActorCritic, batch: Batch) -> Tensor:
        outputs, next_outputs = batch.now_and_later(network)
        _, state = network.logits_and_state(outputs)
        return self._critic_error(network, network, state, next_outputs, batch)

    def policy(self, trained: Trained) -> NetworkPolicy:
        return DeterministicPolicy(trained)

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> NetworkPolicy:
        """Policies of format 1 draw their actions from the actor's softmax."""
        trained = self.restore_network(schema, arrays)
        return self.policy(trained) if "deterministic" in arrays else NetworkPolicy(trained, temperature=1.0)

    def _critic_error(
        self, network: ActorCritic, target: ActorCritic, state: Tensor, target_outputs: Tensor, batch: Batch
    ) -> Tensor:
        with torch.no_grad():
            next_logits, next_state = target.logits_and_state(target_outputs)
            next_action = favourite(masked(next_logits, batch.next_allowed))
            next_value = target.value_of(next_state, next_action)
        value = network.value_of(state, batch.action)
        return td.error(value, next_value, batch, self.gamma)
