"""d3rlpy's own algorithms. They make their own updates, on our batches and in our loop, so nothing is logged."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic.dataclasses import dataclass
from torch import Tensor, nn

from ns_agents.algos.dense import DensePolicy, layers
from ns_agents.neural import loop
from ns_agents.neural.adam import Adam
from ns_agents.neural.batches import Batch, Experience, reward_scale
from ns_agents.neural.settings import NeuralSettings
from ns_agents.quiet import import_d3rlpy, seeded
from ns_agents.settings import Count, NonNegative, Positive, Widths
from ns_envs.cohort import Cohort, Schema
from ns_envs.models.disclosure import storable_scaler

NO_LOGIT_PENALTY = 0.0  # d3rlpy's `beta` pulls a clone's logits toward 0, and so its probabilities toward uniform


def _mini_batch(d3rlpy: Any, batch: Batch) -> Any:
    """One of our batches in d3rlpy's form."""
    action = batch.action[:, None].float()
    reward = batch.reward[:, None]
    return d3rlpy.TorchMiniBatch(
        observations=batch.now.obs[0],
        actions=action,
        rewards=reward,
        next_observations=batch.later.obs[0],
        next_actions=action,  # these algorithms read neither this nor the next field
        returns_to_go=reward,
        terminals=1 - batch.continues[:, None],
        intervals=torch.ones_like(reward),
        device=str(reward.device),
    )


def _fused_adam(d3rlpy: Any) -> Any:
    """A d3rlpy optimiser factory that makes our `Adam`."""

    class Factory(d3rlpy.optimizers.AdamFactory):
        def create_optimizer(self, named_modules: list[tuple[str, nn.Module]], lr: float) -> Adam:
            return Adam(nn.ModuleList(module for _, module in named_modules).parameters(), lr)

    return Factory()


def _networks(modules: Any) -> nn.ModuleList:
    """All that early stopping must keep of an algorithm's `modules`, which also hold its optimisers."""
    parts = [getattr(modules, field.name) for field in dataclasses.fields(modules)]
    return nn.ModuleList(part for part in parts if isinstance(part, nn.Module))


@dataclass(frozen=True, kw_only=True)
class Adapter(NeuralSettings):
    """Trains the algorithm that `d3rlpy.algos` configures with the class named `config_name`."""

    config_name: ClassVar[str]
    hidden: Widths = (128, 128)
    batch_size: Count = 256
    max_updates: Count = 4000
    epoch_updates: Count | None = 200

    def config(self) -> dict[str, Any]:
        """d3rlpy settings beyond the shared ones."""
        return {}

    def validation_loss(self, impl: Any, batch: Any) -> Tensor:
        """What early stopping minimises. `impl` is the algorithm's implementation object."""
        return impl.compute_loss(batch, impl.compute_target(batch)).loss

    def export(self, modules: Any) -> dict[str, np.ndarray]:
        """The weights that the policy needs."""
        return layers("scores", modules.q_funcs)

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> DensePolicy:
        """Rebuild a policy from its `arrays()`."""
        return DensePolicy(arrays, temperature=0)

    def build(self, n_features: int, n_actions: int) -> Any:
        """The d3rlpy algorithm, with new networks."""
        d3rlpy = import_d3rlpy()
        config = getattr(d3rlpy.algos, self.config_name)(
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            gamma=self.gamma,
            encoder_factory=d3rlpy.models.VectorEncoderFactory(list(self.hidden)),
            optim_factory=_fused_adam(d3rlpy),
            **self.config(),
        )
        algo = config.create(device="cpu:0" if self.device == "cpu" else self.device)
        algo.create_impl((n_features,), n_actions)
        return algo

    def fit(self, cohort: Cohort, *, seed: int, validation: Cohort | None = None) -> DensePolicy:
        """Learn a policy.

        Args:
            cohort: The training stays.
            seed: Seeds the first weights, the batches and the choice of validation patients.
            validation: Stays to stop early on. By default a tenth of the patients are held out.
        """
        d3rlpy = import_d3rlpy()
        scaler = storable_scaler(cohort)
        cohort, validation = loop.hold_out(cohort, validation, self, seed)
        scale = reward_scale(cohort)

        def experience(part: Cohort) -> Experience:
            return Experience(part, scaler, scale, window=1, device=self.device)

        batches = experience(cohort).forever(self.batch_size, np.random.default_rng(seed))
        held_out = experience(validation) if validation else None
        updates_per_pass = math.ceil(cohort.n_steps / self.batch_size)
        with seeded(seed):
            algo = self.build(cohort.n_features, cohort.n_actions)
            impl = algo.impl

            def update(batch: Batch) -> float:
                losses = impl.update(_mini_batch(d3rlpy, batch), algo.grad_step)
                algo.set_grad_step(algo.grad_step + 1)
                return losses["loss"]

            advance = loop.over_batches(update, batches)
            validate = loop.validation_on(
                held_out, lambda batch: self.validation_loss(impl, _mini_batch(d3rlpy, batch))
            )
            history = loop.train(_networks(impl.modules), advance, validate, self, updates_per_pass)
        return self.restore(cohort.schema, self.export(impl.modules) | scaler.arrays() | {"history": history})


@dataclass(frozen=True, kw_only=True)
class DQN(Adapter):
    """d3rlpy's deep Q-learning.

    It sees the current observation only and acts greedily. The action mask applies when acting, not in its targets.

    Source: Mnih et al., Human-level control through deep reinforcement learning, Nature (2015).

    Args:
        target_period: The updates between two copies of the network to the target network.
    """

    config_name: ClassVar[str] = "DQNConfig"
    target_period: Count = 50

    def config(self) -> dict[str, Any]:
        return {"target_update_interval": self.target_period}


@dataclass(frozen=True, kw_only=True)
class DoubleDQN(DQN):
    """d3rlpy's double DQN: the online network selects the next action, and the target network values it.

    It sees the current observation only and acts greedily. The action mask applies when acting, not in its targets.

    Source: van Hasselt, Guez and Silver, Deep reinforcement learning with double Q-learning, AAAI (2016).
    """

    config_name: ClassVar[str] = "DoubleDQNConfig"


@dataclass(frozen=True, kw_only=True)
class CQL(DQN):
    """d3rlpy's conservative Q-learning: double DQN that lowers the values of actions that the clinicians did not take.

    It sees the current observation only and acts greedily. The action mask applies when acting, not in its targets.

    Source: Kumar, Zhou, Tucker and Levine, Conservative Q-learning for offline reinforcement learning, NeurIPS (2020).

    Args:
        alpha: The weight of the conservative term, against values that are scaled to at most 1.
    """

    config_name: ClassVar[str] = "DiscreteCQLConfig"
    alpha: NonNegative = 0.05

    def config(self) -> dict[str, Any]:
        return super().config() | {"alpha": self.alpha}


@dataclass(frozen=True, kw_only=True)
class BCQ(DQN):
    """d3rlpy's discrete batch-constrained Q-learning: double DQN among the actions that the clinicians might take.

    It sees the current observation only and acts greedily. The action mask applies when acting, not in its targets.

    Source: Fujimoto, Conti, Ghavamzadeh and Pineau, Benchmarking batch deep reinforcement learning algorithms (2019).

    Args:
        action_flexibility: It considers the actions that are at least this many times as likely as the clinicians'
            favourite.
    """

    config_name: ClassVar[str] = "DiscreteBCQConfig"
    hidden: Widths = (256, 256)
    learning_rate: Positive = 3e-4
    action_flexibility: Positive = 0.3

    def config(self) -> dict[str, Any]:
        return super().config() | {"action_flexibility": self.action_flexibility, "beta": NO_LOGIT_PENALTY}

    def export(self, modules: Any) -> dict[str, np.ndarray]:
        return super().export(modules) | layers("gate", [modules.imitator])

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> DensePolicy:
        return DensePolicy(arrays, temperature=0, gate_share=min(self.action_flexibility, 1))


@dataclass(frozen=True, kw_only=True)
class BC(Adapter):
    """d3rlpy's behaviour cloning: a classifier of the clinicians' actions, from the current observation only.

    The policy is its probabilities. d3rlpy's default penalty on the logits would flatten them, so it is off.

    Source: Pomerleau, ALVINN: an autonomous land vehicle in a neural network, NeurIPS (1988).

    Args:
        gamma: Has no effect, since cloning ignores the rewards.
    """

    config_name: ClassVar[str] = "DiscreteBCConfig"

    def config(self) -> dict[str, Any]:
        return {"beta": NO_LOGIT_PENALTY}

    def validation_loss(self, impl: Any, batch: Any) -> Tensor:
        return impl.compute_loss(batch.observations, batch.actions).loss

    def export(self, modules: Any) -> dict[str, np.ndarray]:
        return layers("scores", [modules.imitator])

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> DensePolicy:
        return DensePolicy(arrays, temperature=1)
