"""Constant-time sampling from many discrete distributions."""

from typing import Any

import numpy as np
from scipy import sparse

from ns_envs.numerics import as_index

SMALLEST_TOTAL = 1e-300  # so that an empty row divides without a warning
COLUMNS_PER_SLOT = np.int64(2)  # a Python int would add slowly to a NumPy bool


class RowSampler:
    """Draws a column from rows of a sparse probability matrix in constant time (Walker's alias method, 1977).

    A row with n entries has n equally likely slots. Each slot holds its own column up to some height, and an
    alias column above that.
    """

    def __init__(self, matrix: sparse.csr_array) -> None:
        first_slot = matrix.indptr[:-1].astype(np.int64)
        n_slots = np.diff(matrix.indptr)
        row_of_slot = np.repeat(np.arange(len(n_slots)), n_slots)
        shortest_first = np.lexsort((matrix.data, row_of_slot))
        columns = matrix.indices[shortest_first].astype(np.int64)
        scale = n_slots / np.maximum(matrix.sum(axis=1), SMALLEST_TOTAL)
        height = matrix.data[shortest_first] * scale[row_of_slot]
        aliases = _level_slots(height, columns, first_slot, n_slots)

        # Floats, because arithmetic on scalars of mixed types is slow.
        self._first_slot = first_slot.astype(float)
        self._n_slots = n_slots.astype(float)
        self._alias_from = np.arange(len(height)) + height
        self._own_and_alias = np.column_stack([columns, aliases]).ravel()

    def __call__(self, row: Any, uniform: Any) -> Any:
        """A column for each `row`, decided by a `uniform` number from 0 to 1."""
        point = self._first_slot[row] + uniform * self._n_slots[row]
        slot = as_index(point)
        return self._own_and_alias[COLUMNS_PER_SLOT * slot + (point >= self._alias_from[slot])]


def _level_slots(height: np.ndarray, columns: np.ndarray, first_slot: np.ndarray, n_slots: np.ndarray) -> np.ndarray:
    """Each slot's alias. `height` is lowered in place to what each slot keeps for its own column.

    In all rows at once, the tallest slot tops up the shortest, and is topped up itself once it runs short.
    """
    aliases = columns.copy()
    short = first_slot[n_slots > 1]
    tall = (first_slot + n_slots - 1)[n_slots > 1]
    while len(short):
        ran_short = height[tall] < 1
        receiver = np.where(ran_short, tall, short)
        short = short + ~ran_short
        tall = tall - ran_short
        aliases[receiver] = columns[tall]
        height[tall] -= 1 - height[receiver]
        unfinished = short < tall
        short, tall = short[unfinished], tall[unfinished]
    return aliases
