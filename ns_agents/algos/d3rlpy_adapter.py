"""d3rlpy's own algorithms. They make their own updates, on our batches and in our loop, so nothing is logged."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from itertools import islice
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
from pydantic.dataclasses import dataclass
from torch import Tensor
from torch.nn import functional

from ns_agents.algos.d3rlpy_networks import Networks
from ns_agents.algos.dense import DensePolicy, layers
from ns_agents.neural import loop
from ns_agents.neural.batches import Batch, Experience, Histories, reward_scale
from ns_agents.neural.networks import at, masked
from ns_agents.neural.orders import Order
from ns_agents.neural.settings import NeuralSettings
from ns_agents.neural.torch_modes import torch_defaults
from ns_agents.neural.validation import Validated, at_every_step, hold_out
from ns_agents.quiet import import_d3rlpy, seeded
from ns_agents.settings import Count, Fraction, NonNegative, Positive, Widths
from ns_envs.cohort import Cohort, Schema
from ns_envs.models.disclosure import storable_scaler

NO_LOGIT_PENALTY = 0.0  # d3rlpy's `beta` pulls a clone's logits toward 0, and so its probabilities toward uniform


def _rows(histories: Histories) -> Tensor:
    """`[transitions, features]`, from the one-step histories of one fit."""
    return histories.obs[0, :, 0].T


def _mini_batch(d3rlpy: Any, batch: Batch) -> Any:
    """One of our batches in d3rlpy's form."""
    action = batch.action.T.float().numpy()
    reward = batch.reward.T.numpy()
    return d3rlpy.dataset.TransitionMiniBatch(
        observations=_rows(batch.now).numpy(),
        actions=action,
        rewards=reward,
        next_observations=_rows(batch.later).numpy(),
        next_actions=np.zeros_like(action),  # these algorithms read neither this nor `transitions`
        terminals=1 - batch.continues.T.numpy(),
        intervals=np.ones_like(reward),
        transitions=[],
    )


def _imitation_loss(networks: Networks, batch: Batch) -> Tensor:
    return functional.nll_loss(networks.log_probs(_rows(batch.now)), batch.action[0], reduction="none")


@dataclass(frozen=True, kw_only=True)
class Adapter(NeuralSettings, ABC):
    """Trains the algorithm that `d3rlpy.algos` configures with the class named `config_name`."""

    config_name: ClassVar[str]
    has_q_function: ClassVar[bool] = True
    search_space: ClassVar[dict[str, tuple[Any, ...]]] = {"learning_rate": (3e-4, 1e-3, 3e-3), "hidden": (128, 256)}
    hidden: Widths = (128, 128)
    batch_size: Count = 256
    max_updates: Count = 4000
    epoch_updates: Count | None = 200

    @property
    def step_discount(self) -> float:
        """How often a step is drawn, against the one before it."""
        return 1.0

    def config(self) -> dict[str, Any]:
        """d3rlpy settings beyond the shared ones."""
        return {}

    @abstractmethod
    def loss(self, networks: Networks, batch: Batch) -> Tensor:
        """The algorithm's loss at each transition, for validation, as d3rlpy gives it only along with an update."""

    def export(self, networks: Networks) -> dict[str, np.ndarray]:
        """The weights that the policy needs."""
        return layers("scores", networks.trained[:1])

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> DensePolicy:
        """Rebuild a policy from its `arrays()`."""
        return DensePolicy(arrays, temperature=0)

    def build(self, n_features: int, n_actions: int) -> tuple[Any, Networks]:
        """The d3rlpy algorithm, and its new networks."""
        d3rlpy = import_d3rlpy()
        networks = Networks()
        config = getattr(d3rlpy.algos, self.config_name)(
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            gamma=self.gamma,
            **networks.factories(d3rlpy, self.hidden, self.has_q_function),
            **self.config(),
        )
        algo = config.create(device="cpu:0" if self.device == "cpu" else self.device)
        algo.create_impl((n_features,), n_actions)
        return algo, networks

    @torch_defaults()
    def fit(self, cohort: Cohort, *, seed: int, validation: Cohort | None = None) -> DensePolicy:
        """Learn a policy.

        Args:
            cohort: The training stays.
            seed: Seeds the first weights, the batches and the choice of validation patients.
            validation: Stays to stop early on. By default a tenth of the patients are held out.
        """
        d3rlpy = import_d3rlpy()
        scaler = storable_scaler(cohort)
        cohort, validation = hold_out(cohort, validation, self, seed)
        scale = reward_scale(cohort)
        # d3rlpy takes NumPy arrays, and moves each batch to the device itself.
        training = Experience([cohort], [scaler], [scale], window=1, device="cpu")
        held_out = Experience([validation], [scaler], [scale], window=1, device=self.device) if validation else None
        draws = Order(cohort, 1, self.batch_size, np.random.default_rng(seed), self.step_discount).forever()
        updates_per_pass = math.ceil(cohort.n_steps / self.batch_size)
        with seeded(seed):
            algo, networks = self.build(cohort.n_features, cohort.n_actions)

            def advance(n_updates: int) -> float:
                batches = (training.batch({0: draw}) for draw in islice(draws, n_updates))
                return fmean(algo.update(_mini_batch(d3rlpy, batch))["loss"] for batch in batches)

            validate = partial(self._validate, networks, held_out) if held_out else None
            history = loop.train(networks.trained, advance, validate, self, updates_per_pass)
        return self.restore(cohort.schema, self.export(networks) | scaler.arrays() | {"history": history})

    def _validate(self, networks: Networks, held_out: Experience) -> Validated:
        [cohort] = held_out.cohorts
        [losses] = at_every_step(lambda batch: self.loss(networks, batch)[None], held_out, fits=[0])
        weights = self.step_discount**cohort.steps
        return Validated.of(losses * weights / weights.mean(), cohort)


@dataclass(frozen=True, kw_only=True)
class DQN(Adapter):
    """d3rlpy's deep Q-learning.

    It sees the current observation only and acts greedily. The action mask applies when acting, not in its targets.

    Source: Mnih et al., Human-level control through deep reinforcement learning, Nature (2015).

    Args:
        target_period: The updates between two copies of the network to the target network.
    """

    config_name: ClassVar[str] = "DQNConfig"
    search_space: ClassVar[dict[str, tuple[Any, ...]]] = Adapter.search_space | {"target_period": (50, 200)}
    target_period: Count = 50

    def config(self) -> dict[str, Any]:
        return {"target_update_interval": self.target_period}

    def next_scores(self, networks: Networks, next_obs: Tensor) -> Tensor:
        """The next action is the one that scores highest here."""
        return networks.target_values(next_obs)

    def loss(self, networks: Networks, batch: Batch) -> Tensor:
        next_obs = _rows(batch.later)
        next_action = self.next_scores(networks, next_obs).argmax(dim=1)
        next_value = at(networks.target_values(next_obs), next_action)
        target = batch.reward[0] + self.gamma * batch.continues[0] * next_value
        value = at(networks.values(_rows(batch.now)), batch.action[0])
        return functional.huber_loss(value, target, reduction="none")


@dataclass(frozen=True, kw_only=True)
class DoubleDQN(DQN):
    """d3rlpy's double DQN: the online network selects the next action, and the target network values it.

    It sees the current observation only and acts greedily. The action mask applies when acting, not in its targets.

    Source: van Hasselt, Guez and Silver, Deep reinforcement learning with double Q-learning, AAAI (2016).
    """

    config_name: ClassVar[str] = "DoubleDQNConfig"

    def next_scores(self, networks: Networks, next_obs: Tensor) -> Tensor:
        return networks.values(next_obs)


@dataclass(frozen=True, kw_only=True)
class CQL(DoubleDQN):
    """d3rlpy's conservative Q-learning: double DQN that lowers the values of actions that the clinicians did not take.

    It sees the current observation only and acts greedily. The action mask applies when acting, not in its targets.

    Source: Kumar, Zhou, Tucker and Levine, Conservative Q-learning for offline reinforcement learning, NeurIPS (2020).

    Args:
        alpha: The weight of the conservative term, against values that are scaled to at most 1.
    """

    config_name: ClassVar[str] = "DiscreteCQLConfig"
    search_space: ClassVar[dict[str, tuple[Any, ...]]] = Adapter.search_space | {"alpha": (0.01, 0.05, 0.1, 0.3)}
    alpha: NonNegative = 0.05

    def config(self) -> dict[str, Any]:
        return super().config() | {"alpha": self.alpha}

    def loss(self, networks: Networks, batch: Batch) -> Tensor:
        values = networks.values(_rows(batch.now))
        conservative_term = functional.cross_entropy(values, batch.action[0], reduction="none")
        return super().loss(networks, batch) + self.alpha * conservative_term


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
    search_space: ClassVar[dict[str, tuple[Any, ...]]] = Adapter.search_space | {"action_flexibility": (0.03, 0.1, 0.3)}
    hidden: Widths = (256, 256)
    learning_rate: Positive = 3e-4
    action_flexibility: Positive = 0.3

    def config(self) -> dict[str, Any]:
        return super().config() | {"action_flexibility": self.action_flexibility, "beta": NO_LOGIT_PENALTY}

    def next_scores(self, networks: Networks, next_obs: Tensor) -> Tensor:
        probs = networks.log_probs(next_obs).exp()
        likely = probs >= min(self.action_flexibility, 1) * probs.amax(dim=1, keepdim=True)
        return masked(networks.values(next_obs), likely)

    def loss(self, networks: Networks, batch: Batch) -> Tensor:
        return super().loss(networks, batch) + _imitation_loss(networks, batch)

    def export(self, networks: Networks) -> dict[str, np.ndarray]:
        return super().export(networks) | layers("gate", [networks.imitator])

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> DensePolicy:
        return DensePolicy(arrays, temperature=0, gate_share=min(self.action_flexibility, 1))


@dataclass(frozen=True, kw_only=True)
class BC(Adapter):
    """d3rlpy's behaviour cloning: a classifier of the clinicians' actions, from the current observation only.

    The policy is its probabilities. d3rlpy's default penalty on the logits would flatten them, so it is off.

    Source: Pomerleau, ALVINN: an autonomous land vehicle in a neural network, NeurIPS (1988).

    Args:
        gamma: Step t of a stay counts `gamma ** t` times as much as the first, as in a discounted return.
    """

    config_name: ClassVar[str] = "DiscreteBCConfig"
    has_q_function: ClassVar[bool] = False
    gamma: Fraction = 1.0

    @property
    def step_discount(self) -> float:
        return self.gamma

    def config(self) -> dict[str, Any]:
        return {"beta": NO_LOGIT_PENALTY}

    def loss(self, networks: Networks, batch: Batch) -> Tensor:
        return _imitation_loss(networks, batch)

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> DensePolicy:
        return DensePolicy(arrays, temperature=1)
