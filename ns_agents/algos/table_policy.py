"""A policy that looks its probabilities up by discrete state."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ns_envs.models.states import States
from ns_envs.policy import count_steps, restrict


@dataclass(frozen=True, eq=False, repr=False)
class TablePolicy:
    """`table` is `[states, actions]` probabilities, renormalised over what each patient is allowed."""

    states: States
    table: np.ndarray

    def __repr__(self) -> str:
        n_states, n_actions = self.table.shape
        return f"{type(self).__name__}({n_states:,} states, {n_actions} actions)"

    def step(
        self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        step = count_steps(state, len(obs))
        probs = self.table[self.states.of(obs, step, prev_action)]
        return restrict(probs, allowed), step

    def arrays(self) -> dict[str, np.ndarray]:
        return self.states.arrays() | {"table": self.table}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(States.restore(arrays), arrays["table"])


def supported(counts: np.ndarray, min_count: int) -> np.ndarray:
    """The actions logged `min_count` times in each state, or where there are none, the most often."""
    return counts >= np.minimum(counts.max(axis=1, keepdims=True), min_count)
