"""d3rlpy's fitted Q evaluation, for any policy.

d3rlpy evaluates only the greedy policy of one of its own models. So each observation carries an action, one-hot, before
its features. The evaluated model reads that action and takes it, and the Q function reads only the features.
"""

from typing import Any

import numpy as np
from torch import Tensor, nn

from ns_agents.quiet import import_d3rlpy, seeded
from ns_envs.policy import one_hot

d3rlpy: Any = import_d3rlpy()
HIDDEN = [128, 128]
LEARNING_RATE = 3e-4
TARGET_PERIOD = 50


class WithoutAction(nn.Module):
    """Drops the carried action."""

    def __init__(self, n_actions: int) -> None:
        super().__init__()
        self.n_actions = n_actions

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs[:, self.n_actions :]


def _obedient_model(n_features: int, n_actions: int) -> Any:
    """A d3rlpy model that values the carried action at 1, and the others at 0."""

    class FirstColumns(d3rlpy.models.MeanQFunctionFactory):
        def create_discrete(self, encoder: nn.Module, hidden_size: int, action_size: int) -> tuple[nn.Module, Any]:
            q_function, forwarder = super().create_discrete(encoder, hidden_size, action_size)
            for layer in q_function.modules():
                if isinstance(layer, nn.Linear):
                    nn.init.eye_(layer.weight)
                    nn.init.zeros_(layer.bias)
            return q_function, forwarder

    encoders = d3rlpy.models.VectorEncoderFactory([n_actions])
    model = d3rlpy.algos.DQNConfig(encoder_factory=encoders, q_func_factory=FirstColumns()).create("cpu:0")
    model.create_impl((n_features + n_actions,), n_actions)
    return model


class DrawnFQE:
    """A `DiscreteFQE` without a discount, which is told each next action."""

    def __init__(self, n_features: int, n_actions: int, seed: int) -> None:
        class Features(d3rlpy.models.VectorEncoderFactory):
            def create(self, observation_shape: Any) -> nn.Module:
                return nn.Sequential(WithoutAction(n_actions), super().create((n_features,)))

        self.n_actions = n_actions
        config = d3rlpy.ope.FQEConfig(
            gamma=1.0,
            learning_rate=LEARNING_RATE,
            target_update_interval=TARGET_PERIOD,
            encoder_factory=Features(HIDDEN),
        )
        with seeded(seed):
            self._fqe = d3rlpy.ope.DiscreteFQE(_obedient_model(n_features, n_actions), config, device="cpu:0")
            self._fqe.create_impl((n_features + n_actions,), n_actions)

    def update(
        self,
        obs: np.ndarray,
        actions: np.ndarray,
        rewards: np.ndarray,
        ends: np.ndarray,
        next_obs: np.ndarray,
        next_actions: np.ndarray,
    ) -> None:
        """Learn from a batch of transitions, with one in each row."""
        batch = d3rlpy.dataset.TransitionMiniBatch(
            observations=self._carrying(obs, actions),
            actions=_column(actions),
            rewards=_column(rewards),
            next_observations=self._carrying(next_obs, next_actions),
            next_actions=_column(next_actions),
            terminals=_column(ends),
            intervals=_column(np.ones(len(obs))),
            transitions=[],
        )
        self._fqe.update(batch)

    def values(self, obs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The value of each row's action."""
        return self._fqe.predict_value(self._carrying(obs, actions), actions)

    def _carrying(self, obs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.hstack([one_hot(actions, self.n_actions), obs], dtype=np.float32)


def _column(values: np.ndarray) -> np.ndarray:
    return values[:, None].astype(np.float32)
