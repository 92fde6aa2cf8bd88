"""The training loop."""

from functools import partial

import numpy as np
import pytest
import torch

import ns_agents
import ns_envs
from ns_agents.neural import loop
from ns_agents.neural.batches import Experience
from ns_agents.neural.descent import Follower, averaging_share
from ns_agents.neural.settings import NeuralSettings
from ns_agents.neural.validation import Validated, at_every_step
from tests.toys import cohort_of


@pytest.mark.parametrize(("tolerance", "updates", "kept"), [(0, 40, 20), (1, 50, 30)])
def test_early_stopping_keeps_the_latest_weights_within_the_tolerance_of_the_lowest_loss(tolerance, updates, kept):
    network = torch.nn.Linear(1, 1)
    # 1.8 is within an error of 1.4, but not of the lowest.
    losses = iter([3.0, 1.0, 1.4, 1.8, 2.0, 0.0])

    def advance(n_updates):
        network.bias.data += n_updates
        return 0.0

    network.bias.data.zero_()
    settings = NeuralSettings(epoch_updates=10, patience=2, tolerance=tolerance)
    history = loop.train(network, advance, lambda: Validated(next(losses), 0.5), settings, 1)
    assert history[-1, 0] == updates and network.bias.item() == kept


def test_the_validation_error_is_the_standard_error_over_patients():
    returns = np.arange(10.0)
    cohort = cohort_of([[0]] * 10, returns[:, None].tolist())
    assert Validated.of(returns, cohort) == pytest.approx((4.5, returns.std(ddof=1) / 10**0.5))


def test_the_average_of_the_weights_lags_by_a_tenth_of_the_updates():
    network = torch.nn.Linear(1, 1)
    average = torch.nn.Linear(1, 1)
    follower = Follower(average, network)
    for update in range(1, 1101):
        network.bias.data.fill_(update)
        follower.move(averaging_share(update))
    assert average.bias.item() == pytest.approx(1 + 1099 * 10 / 11, rel=1e-4)


class Table(torch.nn.Module):
    """Q is 0 at the first step, and then `foresight` times the reading."""

    def __init__(self, foresight):
        super().__init__()
        self.foresight = foresight

    def forward(self, obs, prev_action, memory):
        return self.foresight * obs.expand(-1, 2, -1, -1), None


@pytest.mark.parametrize(("selection", "blind", "exact"), [("td_error", 0.5, 0.5), ("return_error", 1.0, 0.5)])
def test_only_the_return_error_tells_the_exact_values_from_values_that_foresee_nothing(selection, blind, exact):
    cohort = cohort_of([[0, 0], [0, 0]], [[0.0, 1.0], [0.0, -1.0]])
    cohort = cohort.replace(obs=cohort.rewards[:, None])
    unchanged = ns_envs.Scaler(np.zeros(1, np.float32), np.ones(1, np.float32))
    held_out = Experience([cohort], [unchanged], [1.0], None, "cpu")
    agent = ns_agents.make("dqn", gamma=1, selection=selection)
    for foresight, expected in ((0, blind), (1, exact)):
        [errors] = at_every_step(partial(agent.validation_errors, Table(foresight)), held_out, fits=[0])
        assert agent.validation_loss(errors, cohort).mean() == expected


@pytest.mark.parametrize(("gamma", "expected"), [(1, 0.5), (0.25, 0.2)])
def test_cloning_discounts_later_steps(gamma, expected):
    cohort = cohort_of([[0, 1]] * 500, [[0.0, 1.0]] * 500)
    cohort = cohort.replace(obs=np.zeros_like(cohort.obs))
    policy = ns_agents.make("bc", gamma=gamma, max_updates=200, hidden=8, learning_rate=0.01).fit(cohort)
    probs, _ = policy.step(cohort.obs[:1], np.array([-1]), np.ones((1, 2), bool), None)
    assert probs[0, 1] == pytest.approx(expected, abs=0.05)
