"""Adam (Kingma and Ba, 2015), as one call to torch's fused kernel."""

from collections.abc import Iterable

import torch
from torch import Tensor


class Adam:
    """Takes the steps of `torch.optim.Adam(fused=True)` at its defaults. Every parameter must get a gradient.

    That class spends a second importing the compiler, and on small networks longer on its checks than on the step.
    """

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        self.parameters = list(parameters)
        self.learning_rate = learning_rate
        self._first_moments = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._second_moments = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._steps = torch.zeros((), dtype=torch.float32, device=self.parameters[0].device)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Gradients are always dropped; d3rlpy passes the argument."""
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        """Update the parameters from their gradients."""
        self._steps += 1
        torch._fused_adam_(
            self.parameters,
            [parameter.grad for parameter in self.parameters],  # type: ignore[misc]
            self._first_moments,
            self._second_moments,
            [],  # the running maxima, which only AMSGrad keeps
            [self._steps] * len(self.parameters),
            lr=self.learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
