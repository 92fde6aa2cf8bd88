"""A network's weights, with a first axis for the fits: stacking them, taking them apart, and storing them."""

import copy
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import nn

Network = TypeVar("Network", bound=nn.Module)


class Weights(nn.Module):
    """The parameters of one of torch's layers, side by side in a `matrix [fits, outputs, columns]`.

    Torch's layer gives the first weights of one fit, and the names under which they are stored.
    """

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.shapes = {name: parameter.shape for name, parameter in layer.named_parameters()}
        self.matrix = nn.Parameter(torch.column_stack(list(layer.parameters())).detach()[None])

    def arrays(self) -> dict[str, np.ndarray]:
        """The only fit's parameters, as torch's layer has them."""
        [matrix] = self.matrix.detach().cpu()
        widths = [shape[1:].numel() for shape in self.shapes.values()]
        parts = zip(self.shapes.items(), matrix.split(widths, dim=1), strict=True)
        return {name: part.reshape(shape).numpy().copy() for (name, shape), part in parts}


def _layers(network: nn.Module) -> dict[str, Weights]:
    return {path: module for path, module in network.named_modules() if isinstance(module, Weights)}


def stacked(networks: Sequence[Network]) -> Network:
    """A new network with the fits of all of these, which must have one shape."""
    stack = copy.deepcopy(networks[0])
    for path, layer in _layers(stack).items():
        matrices = [network.get_parameter(f"{path}.matrix").detach() for network in networks]
        layer.matrix = nn.Parameter(torch.cat(matrices))
    return stack


def selected(network: Network, fits: Sequence[int]) -> Network:
    """A new network with some of the fits."""
    selection = copy.deepcopy(network)
    for layer in _layers(selection).values():
        layer.matrix = nn.Parameter(layer.matrix.detach()[list(fits)], layer.matrix.requires_grad)
    return selection


def to_arrays(network: nn.Module, prefix: str = "") -> dict[str, np.ndarray]:
    """A network of one fit, as the `state_dict` of the same network in torch's own layers."""
    arrays = {name: buffer.cpu().numpy() for name, buffer in network.named_buffers()}
    for path, layer in _layers(network).items():
        arrays |= {f"{path}.{name}": array for name, array in layer.arrays().items()}
    return {prefix + name: array for name, array in arrays.items()}


def load_arrays(network: nn.Module, arrays: Mapping[str, np.ndarray], prefix: str = "") -> None:
    """Give a network of one fit the weights from `to_arrays`."""
    state = {name: torch.tensor(arrays[prefix + name]) for name, _ in network.named_buffers()}
    for path, layer in _layers(network).items():
        columns = [arrays[f"{prefix}{path}.{name}"] for name in layer.shapes]
        state[f"{path}.matrix"] = torch.tensor(np.column_stack(columns))[None]
    network.load_state_dict(state)
