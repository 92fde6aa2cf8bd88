"""Layers for many fits at once, with backpropagation through time written out.

Autograd would record dozens of small operations for each layer and time step, and these take longer than the
products. Here a layer keeps what its `forward` saw on a stack. Each call of `backward` undoes the latest step: it
takes the gradient of that step's outputs, and returns that of its inputs.

Arrays are `[fits, features, batch]`, so that each gate of an LSTM is one block of memory. A layer's weights are one
matrix `[fits, outputs, columns]`, whose last columns are the biases.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ns_agents.neural.arrays import Array, as_array, as_tensor, contiguous, filled, library_of, product, side_by_side
from ns_agents.neural.cells import lstm_backward, lstm_forward

STEPS_IN_A_PRODUCT = 8  # for the weights' gradient; one large product is quicker than many, while it fits the cache


class Layer(Protocol):
    """A layer during one pass over one batch."""

    def forward(self, inputs: Array) -> Array:
        """The outputs of the next step."""
        ...

    def backward(self, gradient: Array) -> Array:
        """The gradient of the inputs of the latest step that has not been undone."""
        ...

    def gradients(self) -> list[Array]:
        """The gradient of each of its matrices, summed over the steps undone."""
        ...


def _stack() -> deque[Any]:
    """A pass that needs no gradients forgets each step at once."""
    return deque(maxlen=None if torch.is_grad_enabled() else 0)


class Affine:
    """`weight @ inputs + bias`, as one product with rows of ones under the inputs.

    Args:
        matrix: The weights, and then the biases.
        n_biases: Torch's LSTMs have two.
        n_data: The first so many inputs are data, so `backward` leaves out their gradient.
    """

    def __init__(self, matrix: Array, n_biases: int = 1, n_data: int = 0) -> None:
        self.matrix = matrix
        self.n_biases = n_biases
        self.n_data = n_data
        self.library = library_of(matrix)
        self.ones: Array = None
        self.steps = _stack()
        self.undone: list[tuple[Array, Array]] = []  # gradients and inputs that are not yet in `d_matrix`
        self.d_matrix: Array = 0

    @cached_property
    def transposed(self) -> Array:
        """A copy, since products are quicker with it than with a view."""
        return contiguous(self.matrix.mT[:, self.n_data : -self.n_biases])

    def forward(self, *inputs: Array) -> Array:
        """The inputs may come in parts."""
        if self.ones is None:
            self.ones = filled(inputs[0], self.n_biases, 1)
        columns = self.library.concatenate([*inputs, self.ones], axis=1)
        self.steps.append(columns)
        return product(self.matrix, columns)

    def backward(self, gradient: Array) -> Array:
        self.undone.append((gradient, self.steps.pop()))
        if len(self.undone) == STEPS_IN_A_PRODUCT or not self.steps:
            gradients, columns = map(side_by_side, zip(*self.undone, strict=True))
            self.d_matrix += product(gradients, columns.mT)
            self.undone = []
        return product(self.transposed, gradient)

    def gradients(self) -> list[Array]:
        return [self.d_matrix]


class Relu:
    """`max(inputs, 0)`, in place."""

    def __init__(self) -> None:
        self.steps = _stack()

    def forward(self, inputs: Array) -> Array:
        is_active = inputs > 0
        self.steps.append(is_active)
        inputs *= is_active
        return inputs

    def backward(self, gradient: Array) -> Array:
        return gradient * self.steps.pop()

    def gradients(self) -> list[Array]:
        return []


class Lstm:
    """Torch's `nn.LSTMCell`, from a hidden state and a cell state. No gradient passes back to those."""

    def __init__(self, matrix: Array, hidden: Array, cell: Array, n_data: int = 0) -> None:
        self.affine = Affine(matrix, n_biases=2, n_data=n_data)
        self.hidden = hidden
        self.cell = contiguous(cell)
        self.width = cell.shape[1]
        self.d_hidden: Array = 0
        self.d_cell: Array = None
        self.steps = _stack()

    def forward(self, *inputs: Array) -> Array:
        """The inputs may come in parts."""
        prev_cell = self.cell
        gates, self.cell, self.hidden = lstm_forward(self.affine.forward(*inputs, self.hidden), prev_cell)
        self.steps.append((gates, prev_cell))
        return self.hidden

    def backward(self, gradient: Array) -> Array:
        if self.d_cell is None:
            self.d_cell = filled(gradient, self.width, 0)
        gates, prev_cell = self.steps.pop()
        d_sums, self.d_cell = lstm_backward(gates, prev_cell, self.d_cell, contiguous(gradient + self.d_hidden))
        d_read = self.affine.backward(d_sums)
        self.d_hidden = d_read[:, -self.width :]
        return d_read[:, : -self.width]

    def gradients(self) -> list[Array]:
        return self.affine.gradients()


class Chain:
    """Layers in a row, as in `nn.Sequential`."""

    def __init__(self, layers: Iterable[Layer]) -> None:
        self.layers = list(layers)

    def forward(self, inputs: Array) -> Array:
        for layer in self.layers:
            inputs = layer.forward(inputs)
        return inputs

    def backward(self, gradient: Array) -> Array:
        for layer in reversed(self.layers):
            gradient = layer.backward(gradient)
        return gradient

    def gradients(self) -> list[Array]:
        return [gradient for layer in self.layers for gradient in layer.gradients()]


class OverTime:
    """A layer with memory, as one step over whole sequences `[fits, features, time, batch]`."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer

    def forward(self, inputs: Array) -> Array:
        by_step = [self.layer.forward(inputs[:, :, step]) for step in range(inputs.shape[2])]
        return library_of(inputs).stack(by_step, axis=2)

    def backward(self, gradient: Array) -> Array:
        last_first = [self.layer.backward(gradient[:, :, step]) for step in reversed(range(gradient.shape[2]))]
        return library_of(gradient).stack(last_first[::-1], axis=2)

    def gradients(self) -> list[Array]:
        return self.layer.gradients()


class AllAtOnce:
    """A layer without memory, on `[fits, features, ...]`. All the other axes make one batch."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer

    def forward(self, inputs: Array) -> Array:
        return _flattened(self.layer.forward, inputs)

    def backward(self, gradient: Array) -> Array:
        return _flattened(self.layer.backward, gradient)

    def gradients(self) -> list[Array]:
        return self.layer.gradients()


def _flattened(function: Callable[[Array], Array], array: Array) -> Array:
    result = function(array.reshape(*array.shape[:2], -1))
    return result.reshape(*result.shape[:2], *array.shape[2:])


def through(layer: Layer, inputs: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """One step of a layer, for autograd. `matrices` are the tensors that its `gradients` belong to."""
    if not torch.is_grad_enabled():
        return as_tensor(layer.forward(as_array(inputs)))
    return _Through.apply(layer, inputs, *matrices)


class _Through(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: Layer, inputs: Tensor, *matrices: Tensor) -> Tensor:
        ctx.layer = layer
        return as_tensor(layer.forward(as_array(inputs)))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        d_inputs = ctx.layer.backward(as_array(gradient))
        d_matrices = map(as_tensor, ctx.layer.gradients())
        return None, as_tensor(d_inputs) if ctx.needs_input_grad[1] else None, *d_matrices
