"""Cohorts to and from d3rlpy's replay buffers.

To d3rlpy, the last row of an episode that timed out is no step: it only holds the final observation.
"""

import weakref
import zlib
from typing import Any

import numpy as np

from ns_agents.quiet import import_d3rlpy, silenced
from ns_envs.cohort import Cohort, Schema
from ns_envs.errors import InputError
from ns_envs.scaling import Scaler

# Indices fill most of their range. Numbers that fill less of it than this, such as 0, 4, 8 and 10, are doses.
MIN_SHARE_OF_INDICES = 0.5

# The buffers from `to_d3rlpy`. Their actions are indices, however few of them were logged.
_exported: weakref.WeakSet[Any] = weakref.WeakSet()


def to_d3rlpy(cohort: Cohort, *, impute: Scaler | None = None) -> Any:
    """A cohort as a d3rlpy `ReplayBuffer`, with one episode a stay and one transition a step.

    Args:
        cohort: The stays.
        impute: What fills missing features, such as `Scaler.fit(task.train.obs)`. Without it a cohort with gaps is
            refused, because d3rlpy would train on NaN without a word.
    """
    d3rlpy = import_d3rlpy()
    timed_out = ~cohort.terminated
    extra_rows = cohort.offsets[1:][timed_out]
    obs = np.insert(cohort.obs, extra_rows, cohort.final_obs[timed_out], axis=0)
    actions = np.insert(cohort.actions, extra_rows, cohort.actions[extra_rows - 1])[:, None]
    rewards = np.insert(cohort.rewards, extra_rows, 0)[:, None]
    if impute is not None:
        obs = impute.fill(obs)
    if np.isnan(obs).any():
        row, feature = np.argwhere(np.isnan(obs))[0]
        raise InputError(
            f"{cohort.source}: feature {cohort.schema.features[feature]!r} is missing in row {row}. "
            "Pass impute=ns_envs.Scaler.fit(task.train.obs)."
        )
    offsets = np.append(0, (cohort.lengths + timed_out).cumsum())
    episodes = []
    for stay, terminated in enumerate(cohort.terminated.tolist()):
        rows = slice(offsets[stay], offsets[stay + 1])
        episodes.append(d3rlpy.dataset.Episode(obs[rows], actions[rows], rewards[rows], terminated))
    with silenced():
        buffer = d3rlpy.dataset.ReplayBuffer(
            d3rlpy.dataset.InfiniteBuffer(),
            episodes=episodes,
            action_space=d3rlpy.ActionSpace.DISCRETE,
            action_size=cohort.n_actions,
        )
    _exported.add(buffer)
    return buffer


def from_d3rlpy(
    dataset: Any, *, like: Cohort | None = None, n_actions: int | None = None, simulated: bool = False
) -> Cohort:
    """A d3rlpy dataset as a cohort, with one step for each transition that d3rlpy counts.

    Args:
        dataset: A `ReplayBuffer` or an `MDPDataset` with discrete actions.
        like: The cohort that the dataset was made from. It supplies what d3rlpy has no place for: names, ids,
            propensities, masks and terminal observations. Without it each episode counts as one patient.
        n_actions: Says that the actions are the indices below this, logged or not. By default they are indices
            too, unless they are scattered as doses are (0, 4, 8, 10): then each logged number is one action.
        simulated: Whether the stays are simulated. With `like`, that cohort says so.

    Returns:
        The cohort. Its `notes` count any rewards that d3rlpy does not train on, which are left out here too.
    """
    discrete = dataset.dataset_info.action_space == import_d3rlpy().ActionSpace.DISCRETE
    episodes = dataset.episodes
    if not (discrete and episodes and isinstance(episodes[0].observations, np.ndarray)):
        raise InputError("The d3rlpy dataset needs transitions with discrete actions and array observations.")
    sizes = np.array([episode.size() for episode in episodes])
    terminated = np.array([episode.terminated for episode in episodes], bool)
    obs = np.concatenate([episode.observations for episode in episodes]).reshape(sizes.sum(), -1)
    actions = np.concatenate([episode.actions for episode in episodes]).ravel()
    rewards = np.concatenate([episode.rewards for episode in episodes]).ravel()
    last_rows = sizes.cumsum() - 1
    is_step = np.ones(len(obs), bool)
    is_step[last_rows] = terminated
    lengths = sizes - ~terminated

    steps: dict[str, Any] = {"obs": obs[is_step], "rewards": rewards[is_step], "terminated": terminated}
    if like is not None:
        if not np.array_equal(like.lengths, lengths):
            raise InputError("The episodes of the d3rlpy dataset are not the stays of `like`.")
        final_obs = np.where(terminated[:, None], like.final_obs, obs[last_rows])
        return like.replace(actions=actions[is_step], final_obs=final_obs, **steps)

    names, indices = _action_coding(dataset, actions, n_actions)
    lost_rewards = int(np.count_nonzero(rewards[~is_step]))
    prefix = f"{zlib.crc32(obs.tobytes()):08x}"  # other datasets hold other patients
    return Cohort(
        schema=Schema(Schema.numbered(obs.shape[1], 1).features, names),
        actions=indices[is_step],
        offsets=np.append(0, lengths.cumsum()),
        patients=[f"{prefix}-{episode}" for episode in range(len(episodes))],
        final_obs=obs[last_rows],
        simulated=simulated,
        source="the d3rlpy dataset",
        notes={"rewards on the last row of a timed-out episode": lost_rewards} if lost_rewards else {},
        **steps,
    )


def _action_coding(dataset: Any, actions: np.ndarray, n_actions: int | None) -> tuple[tuple[str, ...], np.ndarray]:
    """The actions' names, and each row's index among them."""
    size = dataset.dataset_info.action_size if n_actions is None else n_actions
    logged, rank = np.unique(actions.astype(np.int64), return_inverse=True)
    # Unless it is told the size, d3rlpy takes the highest action plus 1.
    declared = n_actions is not None or dataset in _exported or size != logged[-1] + 1
    scattered = logged[0] < 0 or len(logged) < MIN_SHARE_OF_INDICES * size
    if scattered and not declared:
        return tuple(map(str, logged)), rank
    return tuple(map(str, range(size))), actions
