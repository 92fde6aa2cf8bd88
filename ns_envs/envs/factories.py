"""What the registered ids call."""

from typing import Any

from ns_envs.cohort import Cohort
from ns_envs.dynamics.base import Dynamics
from ns_envs.envs.replay import Replay
from ns_envs.envs.single import TreatmentEnv
from ns_envs.envs.vector import TreatmentVectorEnv
from ns_envs.errors import unknown
from ns_envs.models.fitted import FittedModel
from ns_envs.models.simulator import FittedSimulator
from ns_envs.tasks.loading import load_simulator, load_task


def _cohort(task: str, data: Any, split: str | None = None, cohort_seed: int = 0, **settings: Any) -> Cohort:
    """A `Cohort` given with no split is used whole. Anything else defaults to its training stays."""
    if split not in (None, "train", "test"):
        raise unknown("split", split, ("train", "test"))
    if isinstance(data, Cohort) and split is None and not settings:
        return data
    return getattr(load_task(task, data, cohort_seed, **settings), split or "train")


def _replay(task: str, data: Any, on_mismatch: str = "resample", **settings: Any) -> Replay:
    return Replay(_cohort(task, data, **settings), on_mismatch)


def _simulator(task: str, data: Any, **settings: Any) -> Dynamics:
    if data is None:
        return load_simulator(task, **settings)
    return FittedSimulator(FittedModel(_cohort(task, data, **settings)))


def replay_env(
    data: Any = None, *, task: str = "sepsis", render_mode: str | None = None, **settings: Any
) -> TreatmentEnv:
    """Replay any cohort, or a task's. Takes `split`, `on_mismatch`, `cohort_seed` and the task's settings."""
    return TreatmentEnv(_replay(task, data, **settings), render_mode)


def simulator_env(
    data: Any = None, *, task: str = "sepsis", render_mode: str | None = None, **settings: Any
) -> TreatmentEnv:
    """The task's true simulator, or with `data`, the simulator fitted to those stays."""
    return TreatmentEnv(_simulator(task, data, **settings), render_mode)


def replay_vector_env(
    num_envs: int, task: str, data: Any = None, max_episode_steps: int | None = None, **settings: Any
) -> TreatmentVectorEnv:
    return TreatmentVectorEnv(_replay(task, data, **settings), num_envs, max_episode_steps)


def simulator_vector_env(
    num_envs: int, task: str, data: Any = None, max_episode_steps: int | None = None, **settings: Any
) -> TreatmentVectorEnv:
    return TreatmentVectorEnv(_simulator(task, data, **settings), num_envs, max_episode_steps)


# `gym.make` reads the render modes from here.
for _factory in (replay_env, simulator_env):
    _factory.metadata = TreatmentEnv.metadata  # type: ignore[attr-defined]
