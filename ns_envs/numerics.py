"""Small array routines that the fitted models share."""

from typing import Any

import numpy as np


def whole(numbers: Any) -> Any:
    """An array or one NumPy number, rounded toward zero. For one, `int` is five times as quick as NumPy."""
    return numbers.astype(np.int64) if numbers.ndim else int(numbers)


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The closest centre to each point, in blocks that stay in the cache."""
    half_norms = (centres**2).sum(axis=1) / 2
    closest = np.empty(len(points), np.int64)
    for first in range(0, len(points), 512):
        scores = points[first : first + 512] @ centres.T
        scores -= half_norms
        closest[first : first + 512] = scores.argmax(axis=1)
    return closest


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a float32 matrix: where each distinct row first occurs, and which of them each row is."""
    # Sorting one 64-bit hash a row is far quicker than sorting the rows.
    mixers = np.random.default_rng(0).integers(2**63, size=rows.shape[1], dtype=np.uint64) * 2 + 1
    hashes = np.einsum("ij,j->i", np.ascontiguousarray(rows).view(np.uint32), mixers)
    return np.unique(hashes, return_index=True, return_inverse=True)[1:]


def ridge(inputs: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Least-squares weights, shrunk toward zero."""
    gram = (inputs.T @ inputs).astype(np.float64) + penalty * np.eye(inputs.shape[1])
    return np.linalg.solve(gram, inputs.T @ targets.astype(inputs.dtype)).astype(inputs.dtype)


def group_means(groups: np.ndarray, values: np.ndarray, size: int = 0) -> np.ndarray:
    """The mean of `values` in each group; 0 for an empty one."""
    return np.bincount(groups, values, size) / np.maximum(np.bincount(groups, minlength=size), 1)


def at_most(limit: int, n: int) -> np.ndarray:
    """Positions below `n`: all of them, or a fixed random choice of `limit`."""
    return np.arange(n) if n <= limit else np.sort(np.random.default_rng(0).choice(n, limit, replace=False))


def following(per_row: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The value at each row's next step, and 0 where its stay ends."""
    return np.where(ends, 0, np.roll(per_row, -1))
