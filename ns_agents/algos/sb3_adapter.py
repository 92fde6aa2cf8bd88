"""Stable-Baselines3's online agents. They train in the simulator fitted to the training stays, never the true one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic.dataclasses import dataclass
from torch import nn

from ns_agents.algos.dense import DensePolicy, layers
from ns_agents.neural import loop
from ns_agents.neural.batches import reward_scale
from ns_agents.neural.settings import NeuralSettings
from ns_agents.neural.validation import Validated
from ns_agents.quiet import seeded, silenced
from ns_agents.settings import Count, Fraction, Positive, Widths
from ns_envs.cohort import Cohort, Schema
from ns_envs.envs.single import TreatmentEnv
from ns_envs.models.disclosure import storable_scaler
from ns_envs.models.fitted import FittedModel
from ns_envs.models.simulator import FittedSimulator
from ns_envs.rollout import true_value
from ns_envs.scaling import Scaler

with silenced(), seeded(0):  # it imports the legacy `gym`, which prints a banner
    import stable_baselines3 as sb3
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.vec_env import DummyVecEnv

N_ENVS = 32  # simulated stays that run side by side, so that the network acts on a batch
VALIDATION_PATIENTS = 2000  # simulated after each epoch, always from the same seed, to make epochs comparable
MAX_BUFFER_STEPS = 200_000  # bounds the memory of DQN's replay buffer
# PPO collects this many batches of steps, and then trains on them this many times.
BATCHES_PER_ROLLOUT = 10
PASSES_PER_ROLLOUT = 4


class Learner(NamedTuple):
    """A Stable-Baselines3 model, its layers that score the actions, and the simulator steps for each of its updates."""

    model: Any
    scorer: list[nn.Module]
    steps_per_update: int


@dataclass(frozen=True, kw_only=True)
class Adapter(NeuralSettings, ABC):
    """Trains a Stable-Baselines3 algorithm in our loop.

    Args:
        patience: Training stops after this many epochs without a higher value in the fitted simulator, and keeps the
            best weights. With None it keeps the last weights.
    """

    search_space: ClassVar[dict[str, tuple[Any, ...]]] = {"learning_rate": (3e-4, 1e-3, 3e-3), "hidden": (64, 128, 256)}
    temperature: ClassVar[float]
    batch_size: Count = 256
    epoch_updates: Count | None = 200

    @abstractmethod
    def build(self, env: DummyVecEnv, **shared: Any) -> Learner:
        """A new model. `shared` holds the arguments that every Stable-Baselines3 algorithm takes."""

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> DensePolicy:
        """Rebuild a policy from its `arrays()`."""
        return DensePolicy(arrays, self.temperature)

    def fit(self, cohort: Cohort, *, seed: int) -> DensePolicy:
        """Learn a policy.

        Args:
            cohort: The stays that the simulator is fitted to.
            seed: Seeds the first weights, the exploration and the simulator.
        """
        scaler = storable_scaler(cohort)
        scaled = cohort.replace(
            obs=scaler(cohort.obs),
            final_obs=scaler(cohort.final_obs),
            rewards=cohort.rewards / reward_scale(cohort),
        )
        simulator = FittedSimulator(FittedModel(scaled))
        # The simulator's observations are scaled already.
        identity = Scaler(np.zeros_like(scaler.mean), np.ones_like(scaler.spread))
        with seeded(seed):
            model, scorer, steps_per_update = self.build(
                DummyVecEnv([lambda: TreatmentEnv(simulator)] * N_ENVS),
                learning_rate=self.learning_rate,
                batch_size=self.batch_size,
                gamma=self.gamma,
                policy_kwargs={"net_arch": list(self.hidden), "activation_fn": nn.ReLU},
                seed=seed,
                device=self.device,
            )
            model.set_logger(Logger(None, []))  # the default one leaves a temporary folder

            def advance(n_updates: int) -> float:
                model.learn(n_updates * steps_per_update, reset_num_timesteps=False)
                return float(model.logger.name_to_value["train/loss"])

            def validate() -> Validated:
                policy = self.restore(cohort.schema, layers("scores", scorer) | identity.arrays())
                fitted = true_value(policy, simulator, n_patients=VALIDATION_PATIENTS, seed=seed)
                return Validated(-fitted.value, fitted.error)

            updates_per_pass = math.ceil(cohort.n_steps / steps_per_update)
            history = loop.train(model.policy, advance, validate if self.patience else None, self, updates_per_pass)
        return self.restore(cohort.schema, layers("scores", scorer) | scaler.arrays() | {"history": history})


@dataclass(frozen=True, kw_only=True)
class DQN(Adapter):
    """Stable-Baselines3's deep Q-learning, trained online in the simulator fitted to the training stays.

    Source: Mnih et al., Human-level control through deep reinforcement learning, Nature (2015).

    Args:
        target_period: The updates between two copies of the network to the target network.
        exploration: The chance of a random action in training.
    """

    temperature: ClassVar[float] = 0.0
    hidden: Widths = (128, 128)
    learning_rate: Positive = 3e-3
    max_updates: Count = 4000
    target_period: Count = 50
    exploration: Fraction = 0.05

    def build(self, env: DummyVecEnv, **shared: Any) -> Learner:
        model = sb3.DQN(
            "MlpPolicy",
            env,
            buffer_size=min(self.max_updates * N_ENVS, MAX_BUFFER_STEPS),
            learning_starts=0,
            train_freq=1,
            target_update_interval=self.target_period * N_ENVS,
            exploration_initial_eps=self.exploration,
            exploration_final_eps=self.exploration,
            **shared,
        )
        return Learner(model, scorer=[model.q_net.q_net], steps_per_update=N_ENVS)


@dataclass(frozen=True, kw_only=True)
class PPO(Adapter):
    """Stable-Baselines3's proximal policy optimisation, trained online in the simulator fitted to the training stays.

    Source: Schulman, Wolski, Dhariwal, Radford and Klimov, Proximal policy optimization algorithms (2017).
    """

    temperature: ClassVar[float] = 1.0
    hidden: Widths = (256, 256)
    learning_rate: Positive = 3e-4
    max_updates: Count = 6000

    def build(self, env: DummyVecEnv, **shared: Any) -> Learner:
        steps_per_env = max(BATCHES_PER_ROLLOUT * self.batch_size // N_ENVS, 1)
        model = sb3.PPO("MlpPolicy", env, n_steps=steps_per_env, n_epochs=PASSES_PER_ROLLOUT, **shared)
        return Learner(
            model,
            scorer=[model.policy.mlp_extractor.policy_net, model.policy.action_net],
            steps_per_update=max(self.batch_size // PASSES_PER_ROLLOUT, 1),
        )
