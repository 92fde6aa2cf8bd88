"""Small array routines that the dynamics and the fitted models share."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

POINTS_PER_BLOCK = 512  # so that a block of distances stays in the processor's cache
CELLS_PER_BLOCK = 500_000  # so that a copy of a block needs no new memory from the system, which is slow to give it
FLOAT32_DIGITS = 7
SMALLEST_WRITTEN = 1e-15  # down to here, a reading's digits are scaled by an exact power of ten


def shrunk_mean(total: ArrayLike, count: ArrayLike, prior: ArrayLike, strength: ArrayLike) -> np.ndarray:
    """`(total + strength * prior) / (count + strength)`, and `prior` where nothing was observed.

    It is the posterior mean under a conjugate prior. The arguments broadcast against each other.

    Args:
        total: The sum of the observed values.
        count: How many were observed. It need not be whole.
        prior: The mean to shrink toward.
        strength: How many observations the prior is worth. At 0 the result is the plain mean.
    """
    mean = np.divide(total, np.where(np.greater(count, 0), count, 1))
    return mean + prior_weight(count, strength) * np.subtract(prior, mean)


def prior_weight(count: ArrayLike, strength: ArrayLike) -> np.ndarray:
    """The prior's share of a `shrunk_mean`: `strength / (count + strength)`, and 1 where nothing was observed."""
    observed = np.greater(count, 0)
    evidence = np.where(observed, np.add(count, strength), 1)
    return np.where(observed, np.divide(strength, evidence), 1.0)


def group_means(groups: np.ndarray, values: np.ndarray, size: int = 0) -> np.ndarray:
    """The mean of `values` in each of at least `size` groups; 0 for an empty one."""
    return np.bincount(groups, values, size) / np.maximum(np.bincount(groups, minlength=size), 1)


def ridge(inputs: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Least-squares weights, shrunk toward zero."""
    gram = (inputs.T @ inputs).astype(np.float64) + penalty * np.eye(inputs.shape[1])
    return np.linalg.solve(gram, inputs.T @ targets.astype(inputs.dtype)).astype(inputs.dtype)


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The index of the closest centre to each point."""
    half_norms = (centres**2).sum(axis=1) / 2
    closest = np.empty(len(points), np.int64)
    for first in range(0, len(points), POINTS_PER_BLOCK):
        block = slice(first, first + POINTS_PER_BLOCK)
        closeness = points[block] @ centres.T
        closeness -= half_norms
        closest[block] = closeness.argmax(axis=1)
    return closest


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a float32 matrix: where each distinct row first occurs, and which of them each row is."""
    _, first, which = np.unique(row_hashes(rows), return_index=True, return_inverse=True)
    return first, which


def row_hashes(rows: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row of a float32 matrix. Sorting these is far quicker than sorting the rows."""
    return np.einsum("ij,j->i", np.ascontiguousarray(rows).view(np.uint32), _odd_multipliers(rows.shape[1]))


@cache
def _odd_multipliers(n: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2**63, size=n, dtype=np.uint64) * 2 + 1


def at_most(limit: int, n: int) -> np.ndarray:
    """Positions below `n`, in order: all of them, or a fixed random subsample of `limit`."""
    if n <= limit:
        return np.arange(n)
    return np.sort(np.random.default_rng(0).choice(n, limit, replace=False))


def row_blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Slices that cut a table into blocks of rows, so that its temporary copies stay small."""
    size = 1 + CELLS_PER_BLOCK // max(width, 1)
    return (slice(first, first + size) for first in range(0, n_rows, size))


def following(per_row: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The value at each row's next step, and 0 where its stay ends."""
    return np.where(ends, 0, np.roll(per_row, -1))


def as_written(values: np.ndarray) -> np.ndarray:
    """Float32 readings as the decimals that they were read from, so that a pH of 7.35 is not below 7.35."""
    exact = np.asarray(values, np.float64)
    size = np.abs(np.nan_to_num(exact)).clip(SMALLEST_WRITTEN, 10**FLOAT32_DIGITS - 1)
    scale = 10 ** (FLOAT32_DIGITS - 1 - np.floor(np.log10(size)))
    return np.where(size > SMALLEST_WRITTEN, np.round(exact * scale) / scale, exact)


def as_index(numbers: Any) -> Any:
    """An array or one NumPy number, rounded toward zero. For one, `int` is five times as quick as NumPy."""
    return numbers.astype(np.int64) if numbers.ndim else int(numbers)
