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


def replay_env(
    data: Any = None, *, task: str = "sepsis", render_mode: str | None = None, **settings: Any
) -> TreatmentEnv:
    """An env that replays logged stays. Taking `info["logged_action"]` replays a stay exactly.

    Args:
        data: A `Cohort`, a `Task`, or the task's files. Without it, stays are drawn from the task's simulator.
        task: `"oxygen"`, `"sepsis"` or `"smart"`. It does not matter for a `Cohort` or a `Task`.
        render_mode: `"ansi"` for text, `"rgb_array"` for a picture, or None.
        **settings: Those of `load_task`, with `cohort_seed` for its `seed`, and these two. `split` is `"train"`
            (the default) or `"test"`; a `Cohort` given without it is used whole. `on_mismatch` says what any
            action but the logged one does: `"resample"` (the default) goes on from a similar patient who did get
            it, `"truncate"` ends the episode, and `"follow"` keeps to the log.
    """
    return TreatmentEnv(_replay(task, data, **settings), render_mode)


def simulator_env(
    data: Any = None, *, task: str = "sepsis", render_mode: str | None = None, **settings: Any
) -> TreatmentEnv:
    """An env on a task's true simulator, or on the simulator fitted to some stays.

    Args:
        data: A `Cohort`, a `Task` or the task's files, to fit a `FittedModel` to. Without it, the true simulator.
        task: `"oxygen"`, `"sepsis"` or `"smart"`. It does not matter for a `Cohort` or a `Task`.
        render_mode: `"ansi"` for text, `"rgb_array"` for a picture, or None.
        **settings: Those of `load_simulator`. With `data`: `split`, `cohort_seed` and those of the task's reader.
    """
    return TreatmentEnv(_simulator(task, data, **settings), render_mode)


def replay_vector_env(
    num_envs: int,
    task: str,
    data: Any = None,
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
    **settings: Any,
) -> TreatmentVectorEnv:
    """`replay_env` for `gym.make_vec`."""
    return TreatmentVectorEnv(_replay(task, data, **settings), num_envs, max_episode_steps, render_mode)


def simulator_vector_env(
    num_envs: int,
    task: str,
    data: Any = None,
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
    **settings: Any,
) -> TreatmentVectorEnv:
    """`simulator_env` for `gym.make_vec`."""
    return TreatmentVectorEnv(_simulator(task, data, **settings), num_envs, max_episode_steps, render_mode)


def _replay(task: str, data: Any, on_mismatch: str = "resample", **settings: Any) -> Replay:
    return Replay(_cohort(task, data, **settings), on_mismatch)


def _simulator(task: str, data: Any, **settings: Any) -> Dynamics:
    if data is None:
        return load_simulator(task, **settings)
    return FittedSimulator(FittedModel(_cohort(task, data, **settings)))


def _cohort(task: str, data: Any, split: str | None = None, cohort_seed: int = 0, **settings: Any) -> Cohort:
    """A `Cohort` given with no split is used whole. Anything else defaults to its training stays."""
    if split not in (None, "train", "test"):
        raise unknown("split", split, ("train", "test"))
    if isinstance(data, Cohort) and split is None and not settings:
        cohort = data
    else:
        loaded = load_task(task, data, cohort_seed, **settings)
        cohort = loaded.test if split == "test" else loaded.train
    cohort.require_objective()
    return cohort


# `gym.make` reads the render modes from here.
for _factory in (replay_env, simulator_env):
    _factory.metadata = TreatmentEnv.metadata  # type: ignore[attr-defined]
