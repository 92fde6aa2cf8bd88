"""What an agent and its policy must offer, and what they may add. None needs a base class.

The extras are recognised by the functions below, not by `isinstance`: from Python 3.12 that overlooks the
attributes which a wrapper such as `FittedPolicy` forwards.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, TypeGuard

import numpy as np

from ns_envs.cohort import Cohort, Schema
from ns_envs.policy import Policy

__all__ = [
    "Agent",
    "Policy",
    "PolicyWithHistory",
    "PolicyWithRoles",
    "RestoringAgent",
    "StorablePolicy",
    "can_restore",
    "has_history",
    "has_roles",
    "is_storable",
]

HISTORY_COLUMNS = ("updates", "training loss", "validation loss")


class Agent(Protocol):
    """Learns a policy from logged stays. Settings go to the constructor, and all have defaults."""

    def fit(self, cohort: Cohort, *, seed: int) -> Policy:
        """Learn a policy.

        Args:
            cohort: The training stays.
            seed: The same seed must give the same policy.
        """
        ...


class Lesson(NamedTuple):
    """What one of several fits of an agent has of its own. Without a `learning_rate`, it has the agent's."""

    cohort: Cohort
    seed: int
    validation: Cohort | None = None
    learning_rate: float | None = None


class StorablePolicy(Policy, Protocol):
    """A policy that can be saved, if its agent is a `RestoringAgent`."""

    def arrays(self) -> dict[str, np.ndarray]:
        """All that was learned, as plain NumPy arrays."""
        ...


class RestoringAgent(Agent, Protocol):
    """An agent whose saved policies can be loaded."""

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> Policy:
        """Rebuild a policy.

        Args:
            schema: The features and actions that it was trained on.
            arrays: What its `arrays()` returned.
        """
        ...


class PolicyWithRoles(Policy, Protocol):
    """A policy in which a nurse decides whether to ask a specialist, who then chooses the treatment."""

    def roles(
        self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: Any
    ) -> tuple[np.ndarray, np.ndarray, Any]:
        """Both decisions at one time step. The arguments are those of `Policy.step`.

        Returns:
            The chance of a request `[batch]`, the specialist's probabilities `[batch, actions]`, and the next state.
        """
        ...


class PolicyWithHistory(Policy, Protocol):
    """A policy that kept its learning curve."""

    history: np.ndarray
    """A row for each epoch: updates so far, training loss, validation loss."""


def is_storable(policy: object) -> TypeGuard[StorablePolicy]:
    """Whether a policy, wrapped or not, has `arrays`."""
    return hasattr(policy, "arrays")


def can_restore(agent: object) -> TypeGuard[RestoringAgent]:
    """Whether an agent, wrapped or not, has `restore`."""
    return hasattr(agent, "restore")


def has_roles(policy: object) -> TypeGuard[PolicyWithRoles]:
    """Whether a policy, wrapped or not, has `roles`."""
    return hasattr(policy, "roles")


def has_history(policy: object) -> TypeGuard[PolicyWithHistory]:
    """Whether a policy, wrapped or not, has a `history` that is a learning curve. A plugin's may be anything."""
    history = getattr(policy, "history", None)
    return isinstance(history, np.ndarray) and history.shape[1:] == (len(HISTORY_COLUMNS),)
