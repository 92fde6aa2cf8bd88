"""Agents by name, and policies that know what they were trained on and can be stored."""

import copy
import dataclasses
import json
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import ValidationError

from ns_agents import registry
from ns_agents.descriptions import describe
from ns_agents.overlap import TrainingStays
from ns_agents.protocol import Agent, Policy, can_restore, is_storable
from ns_agents.stored_settings import to_stored, with_paths
from ns_envs.cohort import Cohort, Schema
from ns_envs.errors import InputError, check_keywords
from ns_envs.files import PathLike, atomic_write
from ns_envs.privacy import MIN_PATIENTS

FORMAT_VERSION = 2
MAX_STORED_GIB = 4  # far above any policy of ours; a small archive could otherwise unpack to fill the memory
POLICY_PREFIX = "policy."  # keeps the names of a policy's own arrays apart from the file's others
# What zipfile, NumPy, json and torch raise when a file is not what they expect.
SIGNS_OF_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, RuntimeError)


@dataclass(frozen=True, repr=False, eq=False)
class FittedPolicy:
    """A policy with its provenance, as `fit` and `load` return it. Any other attribute is the wrapped policy's.

    Attributes:
        policy: What the agent's own `fit` returned.
        algo: The agent's name.
        settings: The agent's settings, defaults included.
        schema: The features and actions of the training cohort.
        trained_on: What it remembers of the training and validation stays.
        given: The names of the settings that were passed to `make`.
        few_real_patients: Whether it was fitted to too few real patients to hide any of them among the others.
    """

    policy: Policy
    algo: str
    settings: dict[str, Any]
    schema: Schema
    trained_on: TrainingStays
    given: tuple[str, ...] = ()
    few_real_patients: bool = False

    def __repr__(self) -> str:
        return f"FittedPolicy({self.algo!r}, trained on {self.trained_on.n_patients:,} patients)"

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "policy"), name)

    def step(
        self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: Any = None
    ) -> tuple[np.ndarray, Any]:
        """Decide one time step for a batch of patients.

        Args:
            obs: `[batch, features]`, in the task's own units. NaN is missing.
            prev_action: `[batch]`. It is -1 at a stay's first step.
            allowed: `[batch, actions]`, true for the actions that may be taken.
            state: None at a stay's first step, and then what the step before returned.

        Returns:
            The action probabilities `[batch, actions]`, and the state to pass to the next step.
        """
        obs = np.asarray(obs)
        if obs.shape[1:] != (len(self.schema.features),):
            raise InputError(f"obs has shape {obs.shape}, not (batch, {len(self.schema.features)}).")
        return self.policy.step(obs, np.asarray(prev_action), np.asarray(allowed, bool), state)

    def refuse_training_patients(self, cohort: Cohort) -> None:
        """Check that a cohort is fit to evaluate this policy on.

        Args:
            cohort: Stays in the policy's own encoding.

        Raises:
            InputError: The policy was trained or validated on some of these patients. The message names none.
        """
        if overlap := self.trained_on.overlap(cohort):
            raise InputError(
                f"The evaluation stays overlap the training stays: the policy was trained on {overlap}, which would "
                "flatter it. Use held-out patients, or pass allow_overlap=True."
            )

    @property
    def exposes_patients(self) -> bool:
        """Whether its file would give patients' values away. Whatever reads the features stores a scaler of them."""
        return self.few_real_patients and is_storable(self.policy) and "scaler.mean" in self.policy.arrays()

    def save(self, path: PathLike) -> None:
        """Write one `.npz` archive of plain arrays with a JSON header, for `ns_agents.load`.

        Args:
            path: The file to write. One that exists is replaced only when the new one is complete.

        Raises:
            InputError: The policy has no arrays, or they hold the features of fewer than 10 real patients.
        """
        if self.exposes_patients:
            raise InputError(
                f"The policy of {self.algo!r} was fitted to fewer than {MIN_PATIENTS} real patients, so its file would "
                "give their values away. If they are made up, mark the cohort as simulated."
            )
        if not is_storable(self.policy):
            raise InputError(f"To be stored, the policy of {self.algo!r} needs arrays() and its agent restore().")
        header = {
            "format": "ns-policy",
            "version": FORMAT_VERSION,
            "algo": self.algo,
            "settings": to_stored(self.settings, self.given),
            "schema": dataclasses.asdict(self.schema),
            "training": self.trained_on.header(),
        }
        text = json.dumps(header, default=lambda value: value.tolist())
        arrays = {POLICY_PREFIX + name: array for name, array in self.policy.arrays().items()}
        with atomic_write(path) as file:
            np.savez(file, allow_pickle=False, header=text, **self.trained_on.arrays(), **arrays)


@dataclass(frozen=True, repr=False)
class NamedAgent:
    """What `make` returns. Any other attribute is the wrapped agent's, and `help` describes that agent.

    Attributes:
        agent: The wrapped agent.
        name: The name that it was made by.
        given: The settings that were passed to `make`.
        factory: The class or function that made it.
    """

    agent: Agent
    name: str
    given: dict[str, Any]
    factory: Callable[..., Agent]

    def __post_init__(self) -> None:
        # `help` prefers an instance's own docstring to that of its class.
        object.__setattr__(self, "__doc__", describe(self.factory, self.settings))

    def __repr__(self) -> str:
        settings = "".join(f", {name}={value!r}" for name, value in self.given.items())
        return f"make({self.name!r}{settings})"

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "agent"), name)

    @property
    def settings(self) -> dict[str, Any]:
        """The agent's settings. Defaults are included, so that a stored policy outlives a change of them."""
        if not dataclasses.is_dataclass(self.agent):
            return self.given
        names = [field.name for field in dataclasses.fields(self.agent) if field.init]
        return {name: getattr(self.agent, name) for name in names}

    def fit(self, cohort: Cohort, *, seed: int = 0, **more: Any) -> FittedPolicy:
        """Learn a policy from logged stays.

        Args:
            cohort: The training stays, such as `task.train`.
            seed: The same seed gives the same policy.
            **more: Passed to the agent. Most neural agents take `validation`, a cohort to stop early on.

        Returns:
            A policy that can be evaluated, run and saved.

        Raises:
            InputError: The cohort has an outcome whose direction was not stated.
        """
        if not isinstance(cohort, Cohort):
            raise InputError(f"fit takes a Cohort, such as task.train, not a {type(cohort).__name__}.")
        cohort.require_objective()
        seen = [cohort, *(value for value in more.values() if isinstance(value, Cohort))]
        options = {name: self._handed_over(value) for name, value in more.items()}
        policy = self.agent.fit(self._handed_over(cohort), seed=seed, **options)
        if not hasattr(policy, "step"):
            raise InputError(f"fit of {self.name!r} returned {policy!r}, which has no step method.")
        return FittedPolicy(
            policy,
            self.name,
            self.settings,
            cohort.schema,
            trained_on=TrainingStays.of(seen),
            given=tuple(self.given),
            few_real_patients=not cohort.simulated and cohort.n_patients < MIN_PATIENTS,
        )

    def _handed_over(self, value: Any) -> Any:
        """A plugin gets its own copy of a cohort, since torch, for one, writes even to read-only arrays."""
        if self.name in registry.BUILT_IN or not isinstance(value, Cohort):
            return value
        return value.replace(schema=copy.deepcopy(value.schema))


def build(name: str, target: registry.Target, settings: dict[str, Any]) -> NamedAgent:
    """`make`, for a target that has been looked up already. A worker process may not know the name."""
    factory = registry.resolve(target)
    check_keywords(f"{name} setting", factory, settings)
    try:
        agent = factory(**settings)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{name}.{first['loc'][0]} cannot be {first['input']!r}. {first['msg']}.") from None
    return NamedAgent(agent, name, settings, factory)


def make(name: str, /, **settings: Any) -> NamedAgent:
    """Make an agent. `help(make(name))` describes it and each of its settings.

    Args:
        name: One of `agent_names()`, or `"module:Class"`, or `"path/to/file.py:Class"`.
        **settings: The settings that should differ from the agent's defaults.

    Returns:
        The agent. Its `fit(cohort, seed=0)` gives a `FittedPolicy`.

    Raises:
        InputError: The name or a setting is unknown, or a value is out of range.
    """
    return build(name, registry.find(name), settings)


def load(path: PathLike, *, agent: str | None = None, device: str = "cpu") -> FittedPolicy:
    """Open a stored policy. The file can only name an agent that is already registered, never code to run.

    Args:
        path: A file written by `FittedPolicy.save`.
        agent: For a policy that was trained as `"file.py:Class"`, that name.
        device: Where a neural policy is to run, such as `"cuda"`.

    Raises:
        InputError: The file is missing, damaged or from a newer version, or its agent is not registered.
    """
    try:
        return _restore(path, agent, device)
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"The policy file {path} does not exist.") from None
    except SIGNS_OF_DAMAGE as error:
        raise InputError(f"{path} is damaged, or is not a stored policy: {error}") from error


def _restore(path: PathLike, agent: str | None, device: str) -> FittedPolicy:
    arrays = _read_arrays(path)
    header = json.loads(str(arrays["header"]), object_hook=with_paths)
    if header["version"] > FORMAT_VERSION:
        raise InputError(f"{path} has policy format {header['version']}, from a newer version. Upgrade to open it.")

    algo = agent or header["algo"]
    if not agent and algo not in registry.targets():
        raise InputError(f"{path} needs the agent {algo!r}. Install or register it, or name it in load(agent=...).")
    settings = header["settings"]
    placement = {"device": device} if "device" in settings else {}
    restorer = make(algo, **(settings | placement))
    if not can_restore(restorer):
        raise InputError(f"To open {path}, the agent {algo!r} needs restore().")

    schema = Schema(**header["schema"])
    learned = {name.removeprefix(POLICY_PREFIX): arrays[name] for name in arrays if name.startswith(POLICY_PREFIX)}
    policy = restorer.restore(schema, learned)
    return FittedPolicy(policy, algo, settings, schema, TrainingStays.restore(header, arrays))


def _read_arrays(path: PathLike) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        unpacked_bytes = sum(member.file_size for member in archive.infolist())
    if unpacked_bytes > MAX_STORED_GIB * 2**30:
        raise ValueError(f"it unpacks to more than {MAX_STORED_GIB} GiB")
    with np.load(path, allow_pickle=False) as stored:
        return dict(stored)
