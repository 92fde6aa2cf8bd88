"""Stable-Baselines3's online agents. They train in the simulator fitted to the training stays, never the true one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic.dataclasses import dataclass
from torch import nn

from ns_agents.algos.dense import DensePolicy, layers
from ns_agents.neural import loop
from ns_agents.neural.batches import reward_scale
from ns_agents.neural.settings import NeuralSettings
from ns_agents.quiet import seeded, silenced
from ns_agents.settings import Count, Fraction, Positive, Widths
from ns_envs.cohort import Cohort, Schema
from ns_envs.envs.single import TreatmentEnv
from ns_envs.models.fitted import FittedModel
from ns_envs.models.simulator import FittedSimulator
from ns_envs.rollout import true_value
from ns_envs.scaling import Scaler

with silenced(), seeded(0):  # it imports the legacy `gym`, which prints a banner
    import stable_baselines3 as sb3
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.vec_env import DummyVecEnv

N_ENVS = 32


@dataclass(frozen=True, kw_only=True)
class Adapter(NeuralSettings, ABC):
    """Its validation loss is minus the policy's value in the fitted simulator."""

    temperature: ClassVar[float]
    batch_size: Count = 256
    epoch_updates: Count | None = 200

    @abstractmethod
    def build(self, env: DummyVecEnv, **shared: Any) -> tuple[Any, list[nn.Module], int]:
        """The model, the layers that score actions, and the simulator steps for each update."""

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> DensePolicy:
        return DensePolicy(arrays, self.temperature)

    def fit(self, cohort: Cohort, *, seed: int) -> DensePolicy:
        scaler = Scaler.fit(cohort.obs)
        scaled = cohort.replace(
            obs=scaler(cohort.obs),
            final_obs=scaler(cohort.final_obs),
            rewards=cohort.rewards / reward_scale(cohort),
        )
        simulator = FittedSimulator(FittedModel(scaled))
        unchanged = Scaler(np.zeros_like(scaler.mean), np.ones_like(scaler.spread))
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

            def validate() -> float:
                policy = self.restore(cohort.schema, layers("scores", scorer) | unchanged.arrays())
                return -true_value(policy, simulator, n_patients=2000, seed=seed).value

            per_pass = -(-cohort.n_steps // steps_per_update)
            history = loop.train(model.policy, advance, validate if self.patience else None, self, per_pass)
        return self.restore(cohort.schema, layers("scores", scorer) | scaler.arrays() | {"history": history})


@dataclass(frozen=True, kw_only=True)
class DQN(Adapter):
    temperature: ClassVar[float] = 0.0
    hidden: Widths = (128, 128)
    learning_rate: Positive = 3e-3
    max_updates: Count = 4000
    target_period: Count = 50
    exploration: Fraction = 0.05

    def build(self, env: DummyVecEnv, **shared: Any) -> tuple[Any, list[nn.Module], int]:
        model = sb3.DQN(
            "MlpPolicy",
            env,
            buffer_size=min(self.max_updates * N_ENVS, 200_000),
            learning_starts=0,
            train_freq=1,
            target_update_interval=self.target_period * N_ENVS,
            exploration_initial_eps=self.exploration,
            exploration_final_eps=self.exploration,
            **shared,
        )
        return model, [model.q_net.q_net], N_ENVS


@dataclass(frozen=True, kw_only=True)
class PPO(Adapter):
    temperature: ClassVar[float] = 1.0
    hidden: Widths = (256, 256)
    learning_rate: Positive = 3e-4
    max_updates: Count = 6000

    def build(self, env: DummyVecEnv, **shared: Any) -> tuple[Any, list[nn.Module], int]:
        # Each rollout holds 10 batches and is used 4 times.
        n_steps = max(10 * self.batch_size // N_ENVS, 1)
        model = sb3.PPO("MlpPolicy", env, n_steps=n_steps, n_epochs=4, **shared)
        return (
            model,
            [model.policy.mlp_extractor.policy_net, model.policy.action_net],
            max(self.batch_size // 4, 1),
        )
