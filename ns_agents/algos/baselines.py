"""Simple rules to compare the learners with."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from ns_envs.cohort import Cohort, Schema
from ns_envs.policy import one_hot, restrict


class Fixed:
    """A policy that is its own agent, since it has nothing to learn or to store."""

    def fit(self, cohort: Cohort, *, seed: int) -> Self:
        return self

    def arrays(self) -> dict[str, np.ndarray]:
        return {}

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> Self:
        return self


class Random(Fixed):
    """Any allowed action, with equal chances."""

    def step(
        self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: None
    ) -> tuple[np.ndarray, None]:
        return allowed / allowed.sum(axis=1, keepdims=True), None


class Zero(Fixed):
    """Never treat: action 0, or the first that is allowed."""

    def step(
        self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: None
    ) -> tuple[np.ndarray, None]:
        first_allowed = allowed.argmax(axis=1)
        return one_hot(first_allowed, allowed.shape[1]), None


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
