"""The arithmetic of one LSTM unit.

Each formula is written once, on numbers. Torch applies it to whole tensors. For NumPy's arrays numba compiles it
into one loop, where NumPy itself would pass over the memory once for each operation.
"""

from typing import Any

import numpy as np
import torch
from numba.extending import overload, register_jitable
from numpy.polynomial import Polynomial

from ns_agents.compiling import compiled
from ns_agents.neural.arrays import Array

N_GATES = 4  # in torch's order: the input gate, the forget gate, the candidate and the output gate
# Python's own numbers would make numba compute in double precision.
HALF = np.float32(0.5)
ONE = np.float32(1)
TANH_LIMIT = np.float32(9)  # beyond it, tanh is 1 in single precision
TANH_DEPTH = 14  # of the continued fraction, whose error up to that limit is then less than that of rounding

_FLAGS: Any = {"fastmath": {"contract"}, "error_model": "numpy", "forceinline": True}
formula = register_jitable(**_FLAGS)


def _lambert_fraction(depth: int) -> list[tuple[np.float32, ...]]:
    """`tanh(x) / x = 1 / (1 + x^2 / (3 + x^2 / (5 + ...)))`, as two polynomials in x^2, highest power first."""
    square = Polynomial([0, 1])
    numerator = Polynomial([0])
    denominator = Polynomial([1])
    for level in reversed(range(depth)):
        numerator, denominator = denominator, (2 * level + 1) * denominator + square * numerator
    return [tuple(map(np.float32, part.coef[::-1] / denominator.coef[0])) for part in (numerator, denominator)]


TANH_NUMERATOR, TANH_DENOMINATOR = _lambert_fraction(TANH_DEPTH)


def tanh(x: Any) -> Any:
    """Torch's, or in compiled code a ratio of polynomials, since a call to the C library would not be vectorised."""
    return torch.tanh(x)


@formula
def _horner(coefficients: tuple[Any, ...], x: Any) -> Any:
    value = coefficients[0]
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return value


@overload(tanh, jit_options=_FLAGS)
def _compiled_tanh(x: Any) -> Any:
    def rational(x: Any) -> Any:
        x = min(max(x, -TANH_LIMIT), TANH_LIMIT)
        return x * _horner(TANH_NUMERATOR, x * x) / _horner(TANH_DENOMINATOR, x * x)

    return rational


@formula
def _sigmoid(x: Any) -> Any:
    return tanh(x * HALF) * HALF + HALF


@formula
def _unit_forward(sums: Any, prev_cell: Any) -> Any:
    """From the gates' weighted sums: the gates, the cell state and the hidden state."""
    input_gate = _sigmoid(sums[0])
    forget_gate = _sigmoid(sums[1])
    candidate = tanh(sums[2])
    output_gate = _sigmoid(sums[3])
    cell = forget_gate * prev_cell + input_gate * candidate
    return (input_gate, forget_gate, candidate, output_gate), cell, output_gate * tanh(cell)


@formula
def _unit_backward(gates: Any, prev_cell: Any, d_cell: Any, d_hidden: Any) -> Any:
    """The gradients of the gates' weighted sums, and of the previous cell state."""
    input_gate, forget_gate, candidate, output_gate = gates
    tanh_of_cell = tanh(forget_gate * prev_cell + input_gate * candidate)
    d_cell = d_cell + d_hidden * output_gate * (ONE - tanh_of_cell * tanh_of_cell)
    d_sums = (
        d_cell * candidate * input_gate * (ONE - input_gate),
        d_cell * prev_cell * forget_gate * (ONE - forget_gate),
        d_cell * input_gate * (ONE - candidate * candidate),
        d_hidden * tanh_of_cell * output_gate * (ONE - output_gate),
    )
    return d_sums, d_cell * forget_gate


@formula
def _by_gate(of_one_fit: np.ndarray) -> Any:
    rows = of_one_fit.reshape(N_GATES, -1)
    return rows[0], rows[1], rows[2], rows[3]


@compiled(**_FLAGS)
def _units_forward(sums: np.ndarray, prev_cells: np.ndarray, cells: np.ndarray, hiddens: np.ndarray) -> None:
    for fit in range(len(sums)):
        i, f, g, o = _by_gate(sums[fit])
        prev_cell = prev_cells[fit].ravel()
        cell = cells[fit].ravel()
        hidden = hiddens[fit].ravel()
        for n in range(len(cell)):
            (i[n], f[n], g[n], o[n]), cell[n], hidden[n] = _unit_forward((i[n], f[n], g[n], o[n]), prev_cell[n])


@compiled(**_FLAGS)
def _units_backward(gates: np.ndarray, prev_cells: np.ndarray, d_cells: np.ndarray, d_hiddens: np.ndarray) -> None:
    for fit in range(len(gates)):
        i, f, g, o = _by_gate(gates[fit])
        prev_cell = prev_cells[fit].ravel()
        d_cell = d_cells[fit].ravel()
        d_hidden = d_hiddens[fit].ravel()
        for n in range(len(d_cell)):
            gate_values = (i[n], f[n], g[n], o[n])
            (i[n], f[n], g[n], o[n]), d_cell[n] = _unit_backward(gate_values, prev_cell[n], d_cell[n], d_hidden[n])


def lstm_forward(sums: Array, prev_cell: Array) -> tuple[Array, Array, Array]:
    """The gates, the cell state and the hidden state. Arrays must be contiguous, and `sums` may be overwritten."""
    if isinstance(sums, np.ndarray):
        cell = np.empty_like(prev_cell)
        hidden = np.empty_like(prev_cell)
        _units_forward(sums, prev_cell, cell, hidden)
        return sums, cell, hidden
    gates, cell, hidden = _unit_forward(sums.chunk(N_GATES, dim=1), prev_cell)
    return torch.cat(gates, dim=1), cell, hidden


def lstm_backward(gates: Array, prev_cell: Array, d_cell: Array, d_hidden: Array) -> tuple[Array, Array]:
    """The gradients of what `lstm_forward` was given. `gates` and `d_cell` may be overwritten."""
    if isinstance(gates, np.ndarray):
        _units_backward(gates, prev_cell, d_cell, d_hidden)
        return gates, d_cell
    d_sums, d_prev_cell = _unit_backward(gates.chunk(N_GATES, dim=1), prev_cell, d_cell, d_hidden)
    return torch.cat(d_sums, dim=1), d_prev_cell
