"""The one training loop: epochs, and early stopping for each fit."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Protocol

import numpy as np
from torch import nn

from ns_agents.neural.settings import NeuralSettings
from ns_agents.neural.validation import NOT_VALIDATED, Validated

NONE_YET = Validated(math.inf)


class Learners(Protocol):
    """Fits that make their updates together. They are known by their numbers, from 0."""

    def advance(self, fits: Sequence[int], n_updates: int) -> Sequence[list[float]]:
        """Make some updates, and give each fit's losses. A fit that is left out has stopped for good."""
        ...

    def validate(self, fits: Sequence[int]) -> Sequence[Validated]:
        """Each fit's validation loss, or `NOT_VALIDATED` for one that has no stays to validate on."""
        ...

    def checkpoint(self, fit: int) -> None:
        """Keep a fit's present weights, in place of any kept before."""
        ...


@dataclass
class Progress:
    """One fit's epochs so far.

    With a `tolerance` it keeps the latest epoch that validation cannot tell from the lowest, as in the
    one-standard-error rule (Breiman et al., 1984).
    """

    settings: NeuralSettings
    epoch_updates: int
    history: list[tuple[int, float, float]] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # of the present epoch
    lowest: Validated = NONE_YET
    epochs_since_best: int = 0

    @property
    def updates_done(self) -> int:
        """By the end of the latest epoch."""
        return self.history[-1][0] if self.history else 0

    @property
    def epoch_end(self) -> int:
        return min(self.updates_done + self.epoch_updates, self.settings.max_updates)

    @property
    def has_stopped(self) -> bool:
        return self.updates_done == self.settings.max_updates or self.epochs_since_best == self.settings.patience

    def end_epoch(self, validated: Validated) -> None:
        self.history.append((self.epoch_end, fmean(self.losses), validated.loss))
        self.losses = []
        if validated is NOT_VALIDATED or self.settings.patience is None:
            return
        self.lowest = min(self.lowest, validated)
        is_best = validated.loss <= self.lowest.loss + self.settings.tolerance * self.lowest.error
        self.epochs_since_best = 0 if is_best else self.epochs_since_best + 1


def train_together(learners: Learners, settings: NeuralSettings, updates_per_pass: Sequence[int]) -> list[np.ndarray]:
    """Train until each fit has stopped. Its last checkpoint is then its best epoch, or without validation its last.

    Args:
        learners: The fits.
        settings: The length of an epoch, and when to stop.
        updates_per_pass: For each fit, the length of an epoch if the settings give none.

    Returns:
        For each fit, a row for each epoch: updates so far, training loss, validation loss.
    """
    progress = [Progress(settings, settings.epoch_updates or per_pass) for per_pass in updates_per_pass]
    n_done = 0
    while running := [fit for fit, own in enumerate(progress) if not own.has_stopped]:
        n_updates = min(progress[fit].epoch_end for fit in running) - n_done
        for fit, losses in zip(running, learners.advance(running, n_updates), strict=True):
            if not np.isfinite(losses).all():
                raise FloatingPointError("Training diverged. Lower the learning_rate.")
            progress[fit].losses += losses
        n_done += n_updates

        due = [fit for fit in running if progress[fit].epoch_end == n_done]
        for fit, validated in zip(due, learners.validate(due), strict=True):
            progress[fit].end_epoch(validated)
            if progress[fit].epochs_since_best == 0 or len(progress[fit].history) == 1:
                learners.checkpoint(fit)
    return [np.array(own.history) for own in progress]


def train(
    network: nn.Module,
    advance: Callable[[int], float],
    validate: Callable[[], Validated] | None,
    settings: NeuralSettings,
    updates_per_pass: int,
) -> np.ndarray:
    """`train_together` for one fit of another library.

    Args:
        network: Holds the weights. It is left with those of the best epoch.
        advance: Makes a given number of updates, and returns their mean loss.
        validate: Returns the validation loss. Without it, training runs to `settings.max_updates`.
        settings: The length of an epoch, and when to stop.
        updates_per_pass: The length of an epoch if the settings give none.
    """
    best_weights = {}

    class Alone:
        def advance(self, fits: Sequence[int], n_updates: int) -> list[list[float]]:
            return [[advance(n_updates)]]

        def validate(self, fits: Sequence[int]) -> list[Validated]:
            return [validate() if validate else NOT_VALIDATED]

        def checkpoint(self, fit: int) -> None:
            best_weights.update(copy.deepcopy(network.state_dict()))

    [history] = train_together(Alone(), settings, [updates_per_pass])
    network.load_state_dict(best_weights)
    return history
