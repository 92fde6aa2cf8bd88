"""Finding the patients to whom something never happens, such as a treatment or follow-up.

A smooth model gives such a group a modest chance, borrowed from its neighbours. A shallow tree finds its edge, as in
the positivity regression trees of Danelian et al. (Journal of Causal Inference, 2023).
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ns_envs.cohort import Cohort
from ns_envs.models.chart import patients_with
from ns_envs.models.corners import emptiest_corners
from ns_envs.models.disclosure import count_patients
from ns_envs.models.trees import between_grid_points, on_grid
from ns_envs.numerics import at_most
from ns_envs.policy import one_hot, restrict
from ns_envs.privacy import MIN_PATIENTS

# What bounds the time of the search.
MAX_LEAVES = 32
MAX_CELLS = 500_000
MIN_ROWS = 2000
STRAYS = 2  # for each row that a row of the sample stands for


def positivity_bound(n_rows: int) -> float:
    """The lowest chance that so many rows can tell from none (Gruber, Phillips, Lee and van der Laan, 2022)."""
    return float(5 / (np.sqrt(n_rows) * np.log(max(n_rows, 2))))


def expected_after_previous(cohort: Cohort) -> np.ndarray:
    """`[steps, actions]`: each action's chance if only the previous action and the mask mattered."""
    previous = cohort.prev_actions + 1
    by_previous = np.zeros((cohort.n_actions + 1, cohort.n_actions))
    np.add.at(by_previous, (previous, cohort.actions), 1)
    return restrict(by_previous[previous], cohort.allowed)


def holes(inputs: np.ndarray, observed: np.ndarray, expected: np.ndarray, min_expected: float) -> np.ndarray:
    """`[rows, classes]`: where a class is absent from a group of rows in which it was to be expected.

    Args:
        inputs: `[rows, columns]`, which the groups are defined by.
        observed: `[rows, classes]`, one-hot.
        expected: `[rows, classes]`, each class's chance if the inputs did not matter.
        min_expected: The expected count at which an absence is more than chance.
    """
    _, nodes, is_hole = _search(inputs, observed, expected, min_expected)
    return nodes @ is_hole > 0


@dataclass(frozen=True, repr=False)
class Holes:
    """Boxes of inputs in which some actions were never given. They apply to new patients, and can be stored.

    Attributes:
        columns: `[boxes, sides]`, the input that each side of a box bounds.
        low: `[boxes, sides]`. A patient in the box is above it.
        high: `[boxes, sides]`. A patient in the box is at most that.
        never: `[boxes, actions]`, the actions that nobody in the box got.
    """

    columns: np.ndarray
    low: np.ndarray
    high: np.ndarray
    never: np.ndarray

    @classmethod
    def fit(cls, inputs: np.ndarray, cohort: Cohort, min_expected: float) -> Self | None:
        """The `holes` in a cohort's actions that hold at least 10 patients, or None. `inputs` are standardised."""
        observed = one_hot(cohort.actions, cohort.n_actions)
        tree, nodes, is_hole = _search(on_grid(inputs), observed, expected_after_previous(cohort), min_expected)
        rows, node = nodes.nonzero()
        sizes = count_patients(node, cohort.patient_codes[cohort.stay_of_row[rows]], len(is_hole))
        boxes = np.flatnonzero(is_hole.any(axis=1) & (sizes >= MIN_PATIENTS))
        if not len(boxes):
            return None
        columns = np.zeros((len(is_hole), max(tree.max_depth, 1)), int)
        low = np.full(columns.shape, -np.inf)
        high = np.full(columns.shape, np.inf)
        depths = tree.compute_node_depths() - 1
        for parent in np.flatnonzero(tree.children_left >= 0):  # a parent comes before its children
            left, right = children = [tree.children_left[parent], tree.children_right[parent]]
            for side in (columns, low, high):
                side[children] = side[parent]
            columns[children, depths[parent]] = tree.feature[parent]
            high[left, depths[parent]] = low[right, depths[parent]] = between_grid_points(tree.threshold[parent])
        return cls(columns[boxes], low[boxes], high[boxes], is_hole[boxes])

    @classmethod
    def in_corners(cls, inputs: np.ndarray, cohort: Cohort, expected: np.ndarray, min_expected: float) -> Self | None:
        """The `emptiest_corners` that hold at least 10 patients, or None. `expected` is a model's probabilities."""
        found = emptiest_corners(inputs, cohort.actions, expected, min_expected)
        if not found:
            return None
        columns, low, high = map(np.array, zip(*found.values(), strict=True))
        never = one_hot(np.array(list(found)), cohort.n_actions).astype(bool)
        inside = cls(columns, low, high, never)(inputs)[:, list(found)]
        shared = patients_with(inside, cohort) >= MIN_PATIENTS
        return cls(columns[shared], low[shared], high[shared], never[shared]) if shared.any() else None

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """`[rows, actions]`: where an action was never given to such a patient."""
        read, positions = np.unique(self.columns, return_inverse=True)
        by_column = inputs[:, read].T.copy()
        inside = np.ones((len(self.never), len(inputs)), bool)
        for side, columns in enumerate(positions.reshape(self.columns.shape).T):
            values = by_column[columns]
            inside &= (values > self.low[:, [side]]) & (values <= self.high[:, [side]])
        return inside.T.astype(np.float32) @ self.never.astype(np.float32) > 0


def _search(
    inputs: np.ndarray, observed: np.ndarray, expected: np.ndarray, min_expected: float
) -> tuple[Any, Any, np.ndarray]:
    """The tree, which of its nodes each row is in, and `[nodes, classes]`: where a node is a hole."""
    from sklearn.tree import DecisionTreeClassifier

    rows = at_most(max(MAX_CELLS // inputs.shape[1], MIN_ROWS), len(inputs))
    tree = DecisionTreeClassifier(criterion="entropy", max_leaf_nodes=MAX_LEAVES, random_state=0)
    nodes = tree.fit(inputs[rows], observed[rows].argmax(axis=1)).decision_path(inputs).astype(float)
    # A tree that saw only some of the rows may let a few stray across its edge.
    sizes = nodes.T @ np.ones((len(inputs), 1))
    strays = np.minimum(STRAYS * (len(inputs) / len(rows) - 1), positivity_bound(len(inputs)) * sizes)
    return tree.tree_, nodes, (nodes.T @ observed <= strays) & (nodes.T @ expected >= min_expected)
