"""Environment steps under random actions, resets included."""

from typing import Any

import gymnasium as gym
import numpy as np

import ns_envs

from .rows import PEER_ENV
from .timing import Trial, timed

SEPSIS_ACTIONS = 25


def _steps(env: gym.Env[Any, Any], n_steps: int) -> Trial:
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(n_steps)]

    def work() -> None:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    env.reset(seed=0)
    work()  # once off the clock, to warm up
    return timed(work, n_steps)


def single(env_id: str, n_steps: int) -> Trial:
    return _steps(gym.make(env_id), n_steps)


def replay(n_patients: int, n_steps: int) -> Trial:
    return _steps(gym.make("NS-Sepsis-Offline-v0", n_patients=n_patients), n_steps)


def two_agents(n_steps: int) -> Trial:
    return _steps(ns_envs.NurseSpecialist(gym.make("NS-Sepsis-Sim-v0")), n_steps)


def _vector_steps(envs: gym.vector.VectorEnv, n_steps: int) -> Trial:
    actions = np.random.default_rng(0).integers(SEPSIS_ACTIONS, size=(n_steps, envs.num_envs))

    def work() -> None:
        for batch in actions:
            envs.step(batch)

    envs.reset(seed=0)
    return timed(work, actions.size)


def vector(n_envs: int, n_steps: int) -> Trial:
    return _vector_steps(gym.make_vec("NS-Sepsis-Sim-v0", n_envs), n_steps)


def peer_vector(n_envs: int, n_steps: int) -> Trial:
    """Each copy would load 200 MB of tables of its own, so all are given the same ones."""
    from importlib.resources import files

    from icu_sepsis.utils.io import MDPParameters

    class Shared(MDPParameters):
        def __deepcopy__(self, memo: Any) -> "Shared":  # `gym.make` copies its arguments
            return self

    tables = Shared(files("icu_sepsis.envs") / "assets")
    return _vector_steps(gym.vector.SyncVectorEnv([lambda: gym.make(PEER_ENV, params=tables)] * n_envs), n_steps)
