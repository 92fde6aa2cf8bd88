"""Agents by name, and policies that know what they were trained on and can be stored."""

import copy
import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np
from pydantic import ValidationError

from ns_agents import registry
from ns_agents.descriptions import describe
from ns_agents.overlap import TrainingStays
from ns_agents.protocol import Agent, Policy, is_storable
from ns_agents.stored_settings import to_stored
from ns_envs.cohort import Cohort, Schema
from ns_envs.errors import InputError, check_keywords
from ns_envs.files import PathLike, atomic_write
from ns_envs.privacy import MIN_PATIENTS

FORMAT_VERSION = 2
POLICY_PREFIX = "policy."  # keeps the names of a policy's own arrays apart from the file's others
ADVICE = "advice"  # in the file of guided care: the key of the advising policy's header, and the prefix of its arrays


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

    def __str__(self) -> str:
        choice = getattr(self.policy, "choice", None)
        return f"{self!r}\n{choice}" if isinstance(choice, str) else repr(self)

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

    @property
    def assess(self) -> Any:
        """The wrapped policy's `assess`, if it has one. Ours first match a cohort's features and actions by name."""
        assess = self.policy.assess  # type: ignore[attr-defined]
        if self.algo not in registry.BUILT_IN:
            return assess
        return wraps(assess)(lambda cohort: assess(cohort.read_as(self.schema)))

    def overlap(self, cohort: Cohort) -> str | None:
        """How much of a cohort, in the policy's own encoding, it was trained on. None if nothing shows any."""
        return self.trained_on.overlap(cohort)

    def refuse_training_patients(self, cohort: Cohort) -> None:
        """Check that a cohort is fit to evaluate this policy on.

        Args:
            cohort: Stays in the policy's own encoding.

        Raises:
            InputError: The policy was trained or validated on some of these patients. The message names none.
        """
        if overlap := self.overlap(cohort):
            raise InputError(
                f"The evaluation stays overlap the training stays: the policy was trained on {overlap}, which would "
                "flatter it. Use held-out patients, or pass allow_overlap=True."
            )

    @property
    def exposes_patients(self) -> bool:
        """Whether its file would give patients' values away. Whatever reads the features stores a scaler of them."""
        if not (self.few_real_patients and is_storable(self.policy)):
            return False
        return any(name.endswith("scaler.mean") for name in self.policy.arrays())

    def save(self, path: PathLike) -> None:
        """Write one `.npz` archive of plain arrays with a JSON header, for `ns_agents.load`.

        Args:
            path: The file to write. One that exists is replaced only when the new one is complete.

        Raises:
            InputError: The policy has no arrays, or they hold the features of fewer than 10 real patients.
        """
        header, arrays = self.contents()
        text = json.dumps(header, default=lambda value: value.tolist())
        with atomic_write(path) as file:
            np.savez(file, allow_pickle=False, header=text, **arrays)

    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The header and the arrays that `save` writes. It raises as `save` does."""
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
        arrays = {POLICY_PREFIX + name: array for name, array in self.policy.arrays().items()}
        return header, self.trained_on.arrays() | arrays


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
        check_training_stays(cohort)
        options = {name: self._handed_over(value) for name, value in more.items()}
        policy = self.agent.fit(self._handed_over(cohort), seed=seed, **options)
        if not hasattr(policy, "step"):
            raise InputError(f"fit of {self.name!r} returned {policy!r}, which has no step method.")
        return self.with_provenance(policy, cohort, *more.values())

    def with_provenance(self, policy: Policy, cohort: Cohort, *also_given: Any) -> FittedPolicy:
        """A policy that the wrapped agent learned from `cohort`. It has also seen any cohort in `also_given`."""
        seen = [cohort, *(value for value in also_given if isinstance(value, Cohort))]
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


def check_training_stays(cohort: Any) -> None:
    """Raise an `InputError` unless an agent can learn from this."""
    if not isinstance(cohort, Cohort):
        raise InputError(f"fit takes a Cohort, such as task.train, not a {type(cohort).__name__}.")
    cohort.require_objective()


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
