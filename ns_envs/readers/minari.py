"""Cohorts to and from Minari datasets. Needs the `minari` extra."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from ns_envs.cohort import Cohort, Schema
from ns_envs.errors import InputError
from ns_envs.files import PathLike
from ns_envs.frames import HEADER_KEY, header_of, read_header

# Cohort arrays that travel in each episode's `infos`.
INFOS = {"allowed": "action_mask", "propensity": "propensity", "remaining": "remaining"}


def _minari() -> Any:
    try:
        import minari
    except ImportError:
        raise InputError("Minari datasets need the extra: pip install 'nurspecialist[minari]'.") from None
    return minari


def to_minari(cohort: Cohort, path: PathLike) -> Any:
    """Write a dataset to the new folder `path` and return it. Minari wants a name such as `sepsis-v0`."""
    minari, folder = _minari(), Path(path)
    if folder.exists():
        raise InputError(f"{folder} already exists.")
    extras = {key: getattr(cohort, name) for name, key in INFOS.items() if getattr(cohort, name) is not None}
    episodes = []
    for stay, (first, last) in enumerate(zip(cohort.first_rows, cohort.last_rows, strict=True)):
        rows = np.arange(first, last + 1)
        episodes.append(
            minari.data_collector.EpisodeBuffer(
                id=stay,
                observations=np.vstack([cohort.obs[rows], cohort.final_obs[stay]]),
                actions=cohort.actions[rows],
                rewards=cohort.rewards[rows],
                terminations=cohort.ends[rows] & cohort.terminated[stay],
                truncations=cohort.ends[rows] & ~cohort.terminated[stay],
                # Minari keeps one info for each observation, so the last is repeated.
                infos={key: array[np.append(rows, last)] for key, array in extras.items()},
            )
        )
    header = header_of(cohort) | {"patients": cohort.patients.tolist(), "stays": cohort.stays.tolist()}
    versioned = folder.name.rpartition("-v")[2].isdigit()
    name = "".join(c if c.isalnum() else "-" for c in folder.name) + ("" if versioned else "-v0")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        observation_space = spaces.Box(-np.inf, np.inf, (cohort.n_features,), np.float32)
        storage = minari.dataset.minari_storage.MinariStorage.new(
            draft / "data", observation_space, spaces.Discrete(cohort.n_actions)
        )
        storage.update_episodes(episodes)
        storage.update_metadata({"dataset_id": name, "minari_version": minari.__version__, HEADER_KEY: header})
        draft.rename(folder)
    return minari.MinariDataset(folder / "data")


def _open(folder: Path) -> Any:
    minari, data = _minari(), folder / "data" if (folder / "data").is_dir() else folder
    metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(data)
    if not {"observation_space", "action_space"} <= metadata.keys():
        # Minari would find the spaces by building the environment, which imports whatever the file names.
        raise InputError(f"{folder} does not state its spaces. If you trust it, open it with Minari first.")
    return minari.MinariDataset(data)


def from_minari(dataset: Any, *, simulated: bool = False) -> Cohort:
    """A `MinariDataset` or its folder, with discrete actions. Each foreign episode counts as one patient."""
    is_path = not isinstance(dataset, _minari().MinariDataset)
    source = str(dataset) if is_path else dataset.id
    try:
        dataset = _open(Path(dataset)) if is_path else dataset
        episodes = list(dataset.iterate_episodes())
    except InputError:
        raise
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{source} is damaged, or is not a Minari dataset: {error}") from error
    observed, acted = dataset.observation_space, dataset.action_space
    if not (episodes and isinstance(acted, spaces.Discrete) and isinstance(observed, spaces.Box | spaces.Discrete)):
        raise InputError(f"{source} needs episodes with Discrete actions, and Box or Discrete observations.")
    obs = [np.reshape(episode.observations, (len(episode.rewards) + 1, -1)) for episode in episodes]
    ids = [episode.id for episode in episodes]
    known: dict[str, Any]
    stored = dataset.storage.metadata.get(HEADER_KEY)
    if header := read_header(stored, source):
        known = {name: np.array(stored[name])[ids] for name in ("patients", "stays")}
        known |= {"schema": header.schema, "source": header.source, "notes": header.notes, "declared": header.declared}
        for name, key in INFOS.items():
            if key in (episodes[0].infos or {}):
                known[name] = np.concatenate([episode.infos[key][:-1] for episode in episodes])
    else:
        known = {"schema": Schema.numbered(obs[0].shape[1], int(acted.n)), "source": source}
        known["patients"] = [f"{dataset.id} {episode}" for episode in ids]
    return Cohort(
        obs=np.concatenate([stay[:-1] for stay in obs]),
        final_obs=[stay[-1] for stay in obs],
        actions=np.concatenate([episode.actions for episode in episodes]) - acted.start,
        rewards=np.concatenate([episode.rewards for episode in episodes]),
        offsets=np.cumsum([0, *(len(stay) - 1 for stay in obs)]),
        terminated=[episode.terminations[-1] for episode in episodes],
        simulated=simulated or bool(header and header.simulated),
        **known,
    )
