"""Adam (Kingma and Ba, 2015) for each fit of a network, through torch's functional interface."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.optim.adam import adam


@dataclass(frozen=True)
class AdamState:
    """One fit's learning rate, and for each parameter its moments and its count of steps."""

    learning_rate: float
    first_moments: list[Tensor]
    second_moments: list[Tensor]
    steps: list[Tensor]

    @classmethod
    def before_training(cls, parameters: Iterable[Tensor], learning_rate: float) -> Self:
        """For parameters with the fits on their first axis."""
        own = [parameter.detach()[0] for parameter in parameters]
        return cls(
            learning_rate,
            first_moments=[torch.zeros_like(parameter) for parameter in own],
            second_moments=[torch.zeros_like(parameter) for parameter in own],
            steps=[parameter.new_zeros(()) for parameter in own],
        )


class Adam:
    """Gives each fit the steps of `torch.optim.Adam(fused=True)` at its defaults.

    That class spends a second importing the compiler, and on small networks longer on its checks than on the step.

    Args:
        parameters: Each has the fits on its first axis.
        states: One for each fit.
    """

    def __init__(self, parameters: Iterable[Tensor], states: Sequence[AdamState]) -> None:
        self.parameters = list(parameters)
        self.states = states
        self._weights = [parameter.detach().unbind() for parameter in self.parameters]
        self._fits_by_rate: dict[float, list[int]] = defaultdict(list)
        for fit, state in enumerate(states):
            self._fits_by_rate[state.learning_rate].append(fit)

    def descend(self, losses: Tensor) -> None:
        """Take one step down each fit's loss, which must depend on every parameter."""
        of_all_fits = torch.autograd.grad(losses.sum(), self.parameters)
        gradients = [gradient.contiguous().unbind() for gradient in of_all_fits]
        for learning_rate, fits in self._fits_by_rate.items():
            states = [self.states[fit] for fit in fits]
            adam(
                [weights[fit] for fit in fits for weights in self._weights],
                [gradient[fit] for fit in fits for gradient in gradients],
                [moment for state in states for moment in state.first_moments],
                [moment for state in states for moment in state.second_moments],
                [],  # the running maxima, which only AMSGrad keeps
                [step for state in states for step in state.steps],
                fused=True,
                lr=learning_rate,
                beta1=0.9,
                beta2=0.999,
                weight_decay=0.0,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )
