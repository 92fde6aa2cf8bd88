"""Boosted trees as plain arrays, which predict without LightGBM and hold nothing of a few patients."""

from dataclasses import dataclass
from itertools import count
from typing import Any, Self

import numpy as np

from ns_envs.models.disclosure import count_patients
from ns_envs.privacy import MIN_PATIENTS

MAX_SPLITS = 5
LIGHTGBM_SETTINGS: dict[str, Any] = {
    "learning_rate": 0.25,
    "num_leaves": MAX_SPLITS + 1,
    "max_bin": 63,
    "bin_construct_sample_cnt": 3000,
    "min_data_in_leaf": 40,
    "lambda_l2": 5.0,
    "force_col_wise": True,
    "deterministic": True,
    "num_threads": 1,
    "verbosity": -1,
}
# A threshold lies between two patients' values. A stored one is kept to this fixed grid, in standard deviations.
GRID = 1 / 32
CELLS_PER_BLOCK = 100_000  # rows times trees, so that a block stays in the processor's cache

Node = dict[str, Any]  # as in LightGBM's `dump_model`


@dataclass(frozen=True, repr=False)
class Trees:
    """A sum of small trees. A row's answers to all of a tree's splits, read as bits, index that tree's values.

    Attributes:
        columns: `[splits, trees]`, the input that each split reads.
        thresholds: `[splits, trees]`. The answer is 1 above it.
        values: `[trees, 2 ** splits]`.
        outputs: `[trees, outputs]`, the weight of each tree in each output.
    """

    columns: np.ndarray
    thresholds: np.ndarray
    values: np.ndarray
    outputs: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """`[rows, outputs]`."""
        n_trees = len(self.values)
        first_values = np.arange(n_trees)[:, None] * self.values.shape[1]
        block_rows = CELLS_PER_BLOCK // n_trees + 1
        read, positions = np.unique(self.columns, return_inverse=True)
        positions = positions.reshape(self.columns.shape)
        sums = np.empty((len(inputs), self.outputs.shape[1]))
        for first in range(0, len(inputs), block_rows):
            block = slice(first, first + block_rows)
            by_column = inputs[block].T[read]
            answers = np.zeros((n_trees, by_column.shape[1]), np.uint8)
            for split in reversed(range(len(self.columns))):
                answers += answers
                answers += by_column[positions[split]] > self.thresholds[split, :, None]
            sums[block] = self.values.take(first_values + answers).T @ self.outputs
        return sums

    @classmethod
    def of(cls, booster: Any, rounds: int) -> Self:
        """The first `rounds` of a LightGBM booster."""
        return cls._from_roots(_roots(booster, rounds), booster.num_model_per_iteration())

    @classmethod
    def protected(cls, booster: Any, rounds: int, inputs: np.ndarray, patients: np.ndarray) -> Self:
        """As `of`, with thresholds on the grid, and without the leaves of fewer than `MIN_PATIENTS` patients.

        Args:
            booster: Fitted to `inputs`.
            rounds: How many of its rounds to keep.
            inputs: Its training rows, which are `on_grid`.
            patients: An integer for each of those rows.
        """
        leaves = booster.predict(inputs, num_iteration=rounds, pred_leaf=True, num_threads=1).reshape(len(inputs), -1)
        roots = []
        for root, leaf_of_row in zip(_roots(booster, rounds), leaves.T, strict=True):
            sizes = count_patients(leaf_of_row, patients, MAX_SPLITS + 1)
            roots.append(_without_thin_leaves(root, sizes) or {"leaf_value": 0.0})
        return cls._from_roots(roots, booster.num_model_per_iteration())

    @classmethod
    def mean_of(cls, parts: list[Self]) -> Self:
        """The average of several sums of trees."""
        return cls(
            np.hstack([part.columns for part in parts]),
            np.hstack([part.thresholds for part in parts]),
            np.vstack([part.values for part in parts]),
            np.vstack([part.outputs for part in parts]) / len(parts),
        )

    @classmethod
    def _from_roots(cls, roots: list[Node], n_outputs: int) -> Self:
        columns = np.zeros((MAX_SPLITS, len(roots)), np.int32)
        thresholds = np.zeros(columns.shape, np.float32)
        values = np.zeros((len(roots), 2**MAX_SPLITS))
        for tree, root in enumerate(roots):
            splits = count()
            pending = [(root, np.arange(2**MAX_SPLITS))]  # a node, and the answers that lead to it
            while pending:
                node, answers = pending.pop()
                if "leaf_value" in node:
                    values[tree, answers] = node["leaf_value"]
                    continue
                split = next(splits)
                columns[split, tree] = node["split_feature"]
                thresholds[split, tree] = node["threshold"]
                above = answers & 2**split > 0
                pending += [(node["left_child"], answers[~above]), (node["right_child"], answers[above])]
        return cls(columns, thresholds, values, np.resize(np.eye(n_outputs), (len(roots), n_outputs)))


def on_grid(inputs: np.ndarray) -> np.ndarray:
    """Each value at the nearest point of the grid."""
    return np.round(inputs / GRID) * GRID


def between_grid_points(thresholds: Any) -> Any:
    """Thresholds that split values which are `on_grid` as these do, and say nothing more of them."""
    return (np.floor(thresholds / GRID) + 0.5) * GRID


def _roots(booster: Any, rounds: int) -> list[Node]:
    return [tree["tree_structure"] for tree in booster.dump_model(num_iteration=rounds)["tree_info"]]


def _without_thin_leaves(node: Node, sizes: np.ndarray) -> Node | None:
    """A split with a thin side gives way to its other side. None if every leaf is thin."""
    if "leaf_value" in node:
        return node if sizes[node.get("leaf_index", 0)] >= MIN_PATIENTS else None
    left = _without_thin_leaves(node["left_child"], sizes)
    right = _without_thin_leaves(node["right_child"], sizes)
    if left is None or right is None:
        return left or right
    return node | {"threshold": between_grid_points(node["threshold"]), "left_child": left, "right_child": right}
