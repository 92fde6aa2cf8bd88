"""Constant-time sampling from many discrete distributions."""

from typing import Any

import numpy as np
from scipy import sparse

from ns_envs.numerics import as_index


class RowSampler:
    """Draws a column from rows of a sparse probability matrix in constant time (Walker's alias method)."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        first, widths = matrix.indptr[:-1].astype(np.int64), np.diff(matrix.indptr)
        self._first, self._width = first.astype(float), widths.astype(float)  # scalars of mixed types are slow
        row = np.repeat(np.arange(len(widths)), widths)
        order = np.lexsort((matrix.data, row))
        columns = matrix.indices[order].astype(np.int64)
        height = matrix.data[order] * (widths / np.maximum(matrix.sum(axis=1), 1e-300))[row]
        alias = columns.copy()
        # All rows at once: the tallest slot tops up the shortest, and is topped up itself once it runs short.
        short, tall = first[widths > 1], (first + widths - 1)[widths > 1]
        while len(short):
            spent = height[tall] < 1
            taker = np.where(spent, tall, short)
            short, tall = short + ~spent, tall - spent
            alias[taker] = columns[tall]
            height[tall] -= 1 - height[taker]
            short, tall = short[short < tall], tall[short < tall]
        self._cut = np.arange(len(height)) + height
        self._columns = np.column_stack([columns, alias]).ravel()

    def __call__(self, row: Any, uniform: Any) -> Any:
        point = self._first[row] + uniform * self._width[row]
        slot = as_index(point)
        return self._columns[2 * slot + as_index(point >= self._cut[slot])]
