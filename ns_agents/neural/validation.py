"""The stays that training stops early on, and the loss on them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ns_agents.neural.batches import Batch, Experience
from ns_agents.neural.orders import Order
from ns_agents.neural.settings import NeuralSettings
from ns_envs.cohort import Cohort
from ns_envs.errors import InputError

VALIDATION_SHARE = 0.1
MAX_VALIDATION_PATIENTS = 1000  # more would slow every epoch, and hardly change when training stops
MIN_PATIENTS_TO_VALIDATE = 20  # with fewer, the stop would hang on one patient
# Validation keeps no gradients, so its batches can be larger than those of training.
VALIDATION_BATCH_STAYS = 256
VALIDATION_BATCH_STEPS = 1024
VALIDATION_PARTS = 10  # groups of patients, the spread of whose losses gives the standard error


class Validated(NamedTuple):
    """A validation loss, with its standard error."""

    loss: float
    error: float = 0.0

    @classmethod
    def of(cls, losses: np.ndarray, cohort: Cohort) -> Self:
        """From the loss at each step of a cohort."""
        n_parts = min(VALIDATION_PARTS, cohort.n_patients)
        part_of_row = cohort.patient_codes[cohort.stay_of_row] % n_parts
        by_part = np.bincount(part_of_row, losses) / np.bincount(part_of_row)
        error = by_part.std(ddof=1) / math.sqrt(n_parts) if n_parts > 1 else 0.0
        return cls(float(losses.mean()), float(error))


NOT_VALIDATED = Validated(math.nan)


def hold_out(
    cohort: Cohort, validation: Cohort | None, settings: NeuralSettings, seed: int
) -> tuple[Cohort, Cohort | None]:
    """Training and validation stays. Unless given, the latter are a tenth of the patients."""
    if validation is not None:
        if not isinstance(validation, Cohort):
            raise InputError(f"validation is a Cohort of stays to stop early on, not a {type(validation).__name__}.")
        return cohort, validation.read_as(cohort.schema)
    if settings.patience is None or cohort.n_patients < MIN_PATIENTS_TO_VALIDATE:
        return cohort, None
    share = min(VALIDATION_SHARE, MAX_VALIDATION_PATIENTS / cohort.n_patients)
    return cohort.split(share, seed=seed)


@torch.no_grad()
def at_every_step(measure: Callable[[Batch], Tensor], held_out: Experience, fits: Sequence[int]) -> list[np.ndarray]:
    """For each of some fits, a `measure` of every transition of its cohort. The batches are the same each time."""
    batch_size = VALIDATION_BATCH_STAYS if held_out.window is None else VALIDATION_BATCH_STEPS
    orders = {fit: Order(held_out.cohorts[fit], held_out.window, batch_size, np.random.default_rng(0)) for fit in fits}
    passes = {fit: list(order.one_pass()) for fit, order in orders.items()}
    measured = np.empty(held_out.first_row[-1])
    for place in range(max(map(len, passes.values()))):
        batch = held_out.batch({fit: draws[min(place, len(draws) - 1)] for fit, draws in passes.items()})
        measured[batch.row[batch.is_real]] = measure(batch).cpu().numpy()[batch.is_real]
    return [measured[held_out.first_row[fit] : held_out.first_row[fit + 1]] for fit in fits]
