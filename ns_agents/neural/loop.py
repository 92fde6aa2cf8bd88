"""The one training loop."""

import copy
import math
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from ns_agents.neural.adam import Adam
from ns_agents.neural.batches import Batch, Experience
from ns_agents.neural.settings import NeuralSettings
from ns_envs.cohort import Cohort

VALIDATION_SHARE = 0.1
MAX_VALIDATION_PATIENTS = 1000  # more would slow every epoch, and hardly change when training stops
MIN_PATIENTS_TO_VALIDATE = 20  # with fewer, the stop would hang on one patient
# Validation keeps no gradients, so its batches can be larger than those of training.
VALIDATION_BATCH_STAYS = 256
VALIDATION_BATCH_STEPS = 2048


def hold_out(
    cohort: Cohort, validation: Cohort | None, settings: NeuralSettings, seed: int
) -> tuple[Cohort, Cohort | None]:
    """Training and validation stays. Unless given, the latter are a tenth of the patients."""
    n_patients = cohort.patient_codes.max() + 1
    if validation is not None or settings.patience is None or n_patients < MIN_PATIENTS_TO_VALIDATE:
        return cohort, validation
    share = min(VALIDATION_SHARE, MAX_VALIDATION_PATIENTS / n_patients)
    return cohort.split(share, seed=seed)


def descent(network: nn.Module, loss: Callable[[Batch], Tensor], learning_rate: float) -> Callable[[Batch], Tensor]:
    """A function that takes one Adam step on a batch, and returns its loss."""
    optimiser = Adam(network.parameters(), learning_rate)

    def update(batch: Batch) -> Tensor:
        optimiser.zero_grad()
        value = loss(batch)
        value.backward()
        optimiser.step()
        return value.detach()

    return update


def over_batches(update: Callable[[Batch], Tensor | float], batches: Iterator[Batch]) -> Callable[[int], float]:
    """A function that makes some updates and returns their mean loss."""

    def advance(n_updates: int) -> float:
        total_loss = sum(update(batch) for batch in islice(batches, n_updates))
        return float(total_loss) / n_updates

    return advance


def validation_on(held_out: Experience | None, loss: Callable[[Batch], Tensor]) -> Callable[[], float] | None:
    """A function that measures the mean loss on the held-out stays, or None if there are none."""
    if held_out is None:
        return None
    batch_size = VALIDATION_BATCH_STAYS if held_out.window is None else VALIDATION_BATCH_STEPS

    def validate() -> float:
        batches = held_out.one_pass(batch_size, np.random.default_rng(0))
        with torch.no_grad():
            losses = [float(loss(batch)) for batch in batches]
        return float(np.mean(losses))

    return validate


def train(
    network: nn.Module,
    advance: Callable[[int], float],
    validate: Callable[[], float] | None,
    settings: NeuralSettings,
    updates_per_pass: int,
) -> np.ndarray:
    """Train with early stopping.

    Args:
        network: Holds the weights. It is left with those of the best epoch.
        advance: Makes a given number of updates, and returns their mean loss.
        validate: Returns the validation loss. Without it, training runs to `settings.max_updates`.
        settings: The length of an epoch, and when to stop.
        updates_per_pass: The length of an epoch if the settings give none.

    Returns:
        A row for each epoch: updates so far, training loss, validation loss.
    """
    epoch_updates = settings.epoch_updates or updates_per_pass
    history: list[tuple[int, float, float]] = []
    best_loss = math.inf
    best_epoch = 0
    best_weights = None
    for epoch, done in enumerate(range(0, settings.max_updates, epoch_updates)):
        n_updates = min(epoch_updates, settings.max_updates - done)
        training_loss = advance(n_updates)
        if not math.isfinite(training_loss):
            raise FloatingPointError("Training diverged. Lower the learning_rate.")
        validation_loss = validate() if validate else math.nan
        history.append((done + n_updates, training_loss, validation_loss))
        if validate is None or settings.patience is None:
            continue
        if validation_loss <= best_loss:
            best_loss = validation_loss
            best_epoch = epoch
            best_weights = copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= settings.patience:
            break
    if best_weights is not None:
        network.load_state_dict(best_weights)
    return np.array(history)
