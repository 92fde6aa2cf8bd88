"""Gradient descent for a stack of fits of one of our networks."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ns_agents.neural.adam import Adam, AdamState
from ns_agents.neural.arrays import as_array, is_processor
from ns_agents.neural.batches import Batch, Experience
from ns_agents.neural.orders import Order
from ns_agents.neural.validation import NOT_VALIDATED, Validated, at_every_step
from ns_agents.neural.weights import selected, stacked
from ns_envs.cohort import Cohort

AVERAGING_DECAY = 9  # Shamir and Zhang's eta; the average then lags the latest weights by a tenth of the updates


class Objective(Protocol):
    """What a network learns. `NeuralAgent` describes each part."""

    @property
    def averaging(self) -> bool: ...

    @property
    def updates_per_target(self) -> int: ...

    def loss(self, network: Any, target: Any, batch: Batch) -> Tensor: ...

    def validation_errors(self, network: Any, batch: Batch) -> Tensor: ...

    def validation_loss(self, errors: np.ndarray, cohort: Cohort) -> np.ndarray: ...


class Descent:
    """The `Learners` of one stack. Nothing passes from one fit to another: they only share products.

    Args:
        objective: What they learn.
        networks: Each fit's first weights.
        learning_rates: Each fit's.
        orders: The order in which each meets its training stays.
        training: Those stays.
        held_out: The validation stays, if there are any.

    Attributes:
        best: Each fit's network at its latest checkpoint.
    """

    def __init__(
        self,
        objective: Objective,
        networks: Sequence[nn.Module],
        learning_rates: Sequence[float],
        orders: Sequence[Order],
        training: Experience,
        held_out: Experience | None,
    ) -> None:
        self.objective = objective
        self.training = training
        self.held_out = held_out
        self.best = list(networks)
        self.fits = list(range(len(networks)))  # those that are still in the stack
        self.network = stacked(networks)
        self.target = stacked(networks).requires_grad_(False)
        self.average = stacked(networks).requires_grad_(False)
        self.states = [AdamState.before_training(self.network.parameters(), rate) for rate in learning_rates]
        self.draws = [order.forever() for order in orders]
        self.noise = [order.rng.spawn(1)[0] for order in orders]
        self.n_updates = 0

    def advance(self, fits: Sequence[int], n_updates: int) -> list[list[float]]:
        if list(fits) != self.fits:
            self._drop_all_but(fits)
        optimiser = Adam(self.network.parameters(), [self.states[fit] for fit in fits])
        target = Follower(self.target, self.network)
        average = Follower(self.average, self.network)
        noise = [self.noise[fit] for fit in fits]
        period = self.objective.updates_per_target
        by_update = torch.empty(n_updates, len(fits), device=self.training.device)
        for update in range(n_updates):
            batch = self.training.batch({fit: next(self.draws[fit]) for fit in fits}, noise)
            target_is_new = self.n_updates % period == 0  # then the network's own pass gives the target's values
            if target_is_new and period > 1:
                target.catch_up()
            valuing = self.network if target_is_new else self.target
            losses = batch.mean(self.objective.loss(self.network, valuing, batch))
            optimiser.descend(losses)
            by_update[update] = losses.detach()
            self.n_updates += 1
            if self.objective.averaging:
                average.move(averaging_share(self.n_updates))
        return by_update.T.tolist()

    def validate(self, fits: Sequence[int]) -> list[Validated]:
        if self.held_out is None:
            return [NOT_VALIDATED] * len(fits)
        # One fit's validation batches are enough to keep a processor busy.
        groups = [[fit] for fit in fits] if is_processor(self.held_out.device) else [list(fits)]
        validated = []
        for group in groups:
            measure = partial(self.objective.validation_errors, self._acting_network(group))
            for fit, errors in zip(group, at_every_step(measure, self.held_out, group), strict=True):
                cohort = self.held_out.cohorts[fit]
                validated.append(Validated.of(self.objective.validation_loss(errors, cohort), cohort))
        return validated

    def checkpoint(self, fit: int) -> None:
        self.best[fit] = self._acting_network([fit])

    def _acting_network(self, fits: Sequence[int]) -> nn.Module:
        network = self.average if self.objective.averaging else self.network
        return selected(network, [self.fits.index(fit) for fit in fits])

    def _drop_all_but(self, fits: Sequence[int]) -> None:
        places = [self.fits.index(fit) for fit in fits]
        self.network = selected(self.network, places)
        self.target = selected(self.target, places)
        self.average = selected(self.average, places)
        self.fits = list(fits)


class Follower:
    """Moves the weights of one network toward those of another."""

    def __init__(self, network: nn.Module, leader: nn.Module) -> None:
        self._pairs = list(zip(map(as_array, network.parameters()), map(as_array, leader.parameters()), strict=True))

    def catch_up(self) -> None:
        """Go all the way."""
        for own, leading in self._pairs:
            own[...] = leading

    def move(self, share: float) -> None:
        """Go this share of the way. Unlike `lerp_`, it rounds a weight the same wherever in the stack that lies."""
        for own, leading in self._pairs:
            own += share * (leading - own)


def averaging_share(n_updates: int) -> float:
    """The weight of the latest update in a polynomial-decay average of them all (Shamir and Zhang, 2013)."""
    return (AVERAGING_DECAY + 1) / (AVERAGING_DECAY + n_updates)
