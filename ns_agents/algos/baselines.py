"""Simple rules to compare the learners with."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from ns_envs.cohort import Cohort, Schema
from ns_envs.errors import InputError
from ns_envs.policy import one_hot, restrict


class Random:
    """Any allowed action, with equal chances."""

    def fit(self, cohort: Cohort, *, seed: int) -> Self:
        return self  # with nothing to learn, it is its own policy

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> Self:
        return self

    def step(
        self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: None
    ) -> tuple[np.ndarray, None]:
        return allowed / allowed.sum(axis=1, keepdims=True), None

    def arrays(self) -> dict[str, np.ndarray]:
        return {}


class Zero:
    """Never treat. Where that is not allowed, take the first action that is."""

    def fit(self, cohort: Cohort, *, seed: int) -> "ZeroPolicy":
        action = cohort.schema.no_treatment
        if action is None:
            raise InputError(
                f"zero never treats, but none of the actions of {cohort.source} is known to be no treatment. "
                "If one is, list them all in actions, with that one first."
            )
        return ZeroPolicy(action)

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> "ZeroPolicy":
        return ZeroPolicy(int(arrays.get("no_treatment", 0)))  # policy format 1 always took action 0


class ZeroPolicy:
    def __init__(self, no_treatment: int) -> None:
        self.no_treatment = no_treatment

    def step(
        self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: None
    ) -> tuple[np.ndarray, None]:
        actions = np.where(allowed[:, self.no_treatment], self.no_treatment, allowed.argmax(axis=1))
        return one_hot(actions, allowed.shape[1]), None

    def arrays(self) -> dict[str, np.ndarray]:
        return {"no_treatment": np.array(self.no_treatment)}


class Continue:
    """Start as the clinicians do on average, then never change a treatment that is still allowed."""

    def fit(self, cohort: Cohort, *, seed: int) -> "ContinuePolicy":
        return ContinuePolicy(np.bincount(cohort.actions[cohort.first_rows], minlength=cohort.n_actions))

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> "ContinuePolicy":
        return ContinuePolicy(arrays["first_actions"])


class ContinuePolicy:
    """`first_actions` counts the logged stays that began with each action."""

    def __init__(self, first_actions: np.ndarray) -> None:
        self.first_actions = first_actions

    def step(
        self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: None
    ) -> tuple[np.ndarray, None]:
        is_first_step = prev_action[:, None] < 0
        unchanged = one_hot(prev_action, allowed.shape[1])
        weights = np.where(is_first_step, self.first_actions, unchanged)
        return restrict(weights, allowed), None

    def arrays(self) -> dict[str, np.ndarray]:
        return {"first_actions": self.first_actions}
