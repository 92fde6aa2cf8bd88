"""The training loop."""

import torch

from ns_agents.neural import loop
from ns_agents.neural.settings import NeuralSettings


def test_early_stopping_keeps_the_best_weights():
    network, losses = torch.nn.Linear(1, 1), iter([3.0, 1.0, 2.0, 2.0, 0.0])

    def advance(n_updates):
        network.bias.data += n_updates
        return 0.0

    network.bias.data.zero_()
    history = loop.train(network, advance, lambda: next(losses), NeuralSettings(epoch_updates=10, patience=2), 1)
    assert history[:, 0].tolist() == [10, 20, 30, 40] and network.bias.item() == 20
