"""Matching a patient to logged steps of similar patients who got a given action."""

from typing import Any

import numpy as np

from ns_envs.dynamics.logged import RowPools
from ns_envs.models.fitted import FittedModel
from ns_envs.numerics import nearest


class Matches:
    """Similar means the same state of the fitted model, or else the nearest in which the action was logged."""

    def __init__(self, model: FittedModel) -> None:
        self._state_of_row = model.state_of_row
        self._rows_by_cell = RowPools(model.cell_of_row, model.counts.size)
        self._donor_cell = np.zeros(model.counts.shape, np.int64)
        centroids = _centroids(model)
        for action in np.flatnonzero(model.counts.any(axis=0)):
            donors = np.flatnonzero(model.counts[:, action])
            closest = donors[nearest(centroids, centroids[donors])]
            closest[donors] = donors
            self._donor_cell[:, action] = closest * model.cohort.n_actions + action

    def draw(self, row: Any, action: Any, rng: np.random.Generator) -> Any:
        """A row like `row` at which `action` was logged. It means nothing for an action that nobody got."""
        return self._rows_by_cell.draw(self._donor_cell[self._state_of_row[row], action], rng)


def _centroids(model: FittedModel) -> np.ndarray:
    """Each state's mean features. Where time matters, a state at the same step is nearer than any at another."""
    centroids = model.mean_by_state(model.states.encode(model.cohort.obs))
    if not model.states.timed:
        return centroids
    _, first_row = np.unique(model.state_of_row, return_index=True)
    beyond_any_distance = 1 + 2 * np.linalg.norm(centroids, axis=1).max()
    return np.column_stack([centroids, beyond_any_distance * model.cohort.steps[first_row]])
