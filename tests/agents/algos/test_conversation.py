"""The written-out backpropagation through time, against torch's own layers and autograd."""

import numpy as np
import pytest
import torch

from benchmarks.speed_rows import algorithm_1
from ns_agents.algos.nurspecialist.network import NurSpecialistNetwork
from ns_agents.neural import cells
from ns_agents.neural.batches import Histories
from ns_agents.neural.weights import selected, stacked, to_arrays
from ns_agents.quiet import seeded

STATIC = np.array([False, True, False])


# The last is large enough for each of the ways to compute a product.
@pytest.mark.parametrize(
    ("hidden", "n_actions", "n_steps", "batch_size"),
    [((5, 7), 3, 6, 4), ((4,), 2, 1, 1), ((3, 3, 6), 25, 19, 2), ((64, 64), 2, 9, 64)],
)
def test_each_fit_has_the_outputs_and_gradients_of_autograd(hidden, n_actions, n_steps, batch_size, either_library):
    with seeded(0):
        network = stacked([NurSpecialistNetwork(STATIC, hidden, n_actions, communication=True) for _ in range(2)])
        for matrix in network.parameters():
            matrix.data += 0.05 * torch.randn(matrix.shape)  # the first advantages are too small to show an error
        obs = torch.randn(2, 3, n_steps, batch_size)
        prev_action = torch.randint(-1, n_actions, (2, n_steps, batch_size))
        weights = torch.randn(2, n_actions + 2, n_steps * batch_size)
    q = Histories(obs, prev_action, None).through(network)
    gradients = selected(network, [0, 1])
    found = torch.autograd.grad((weights * q).sum(), list(network.parameters()))
    for matrix, gradient in zip(gradients.parameters(), found, strict=True):
        matrix.data = gradient

    for fit in range(2):
        literal = algorithm_1.Network(to_arrays(selected(network, [fit])), hidden, n_actions)
        expected = literal(Histories(obs[[fit]], prev_action[[fit]], None))
        torch.testing.assert_close(q[[fit]], expected)
        (weights[fit] * expected).sum().backward()
        ours = to_arrays(selected(gradients, [fit]))
        for name, parameter in literal.named_parameters():
            np.testing.assert_allclose(ours[name], parameter.grad, atol=1e-4 * parameter.grad.abs().max() + 1e-6)


def test_the_compiled_gates_are_right_to_single_precision_over_all_numbers():
    sizes = np.concatenate([np.linspace(0, 25, 5001), np.geomspace(1e-30, 1e30, 61), [np.inf]])
    sums = np.concatenate([sizes, -sizes]).astype(np.float32)
    gates, _, _ = cells.lstm_forward(np.tile(sums, (1, 4, 1)), np.zeros((1, 1, len(sums)), np.float32))
    exact = torch.tensor(sums).double()
    np.testing.assert_allclose(gates[0, 2], exact.tanh(), rtol=5e-7)
    np.testing.assert_allclose(gates[0, [0, 1, 3]], exact.sigmoid().expand(3, -1), atol=3e-7)
