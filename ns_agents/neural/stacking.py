"""Which fits train as one stack, and how many.

On a processor, fits share a stack only if all their batches have one shape. There padding would cost more than
sharing saves, and without it a fit gets the very numbers that it would get alone. A GPU pads them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ns_agents.neural.arrays import is_processor
from ns_agents.neural.orders import batch_shape
from ns_agents.neural.stack import Trainee
from ns_envs.cohort import Cohort

STACK_BYTES = 4 * 2**30  # leaves room for a few workers on one card, or on one machine
# On a processor, the most units times columns times fits. With more, a time step's arrays no longer fit a core's cache.
CACHED_UNITS = 16_384
BYTES_PER_NUMBER = 4
COPIES_OF_THE_STAYS = 3  # the split cohort, its scaled tensor, and the parts that this is joined from
KEPT_PER_UNIT = 70  # the numbers that NurSpecialist, our largest network, keeps of each step for backpropagation
COPIES_OF_THE_WEIGHTS = 8  # the first, present, target, averaged and best; the gradient; and Adam's two moments
WEIGHTS_PER_SQUARED_UNIT = 50  # in NurSpecialist


@dataclass(frozen=True)
class Stacking:
    """The settings that decide it. `width` is that of the widest layer."""

    window: int | None
    batch_size: int
    width: int
    device: str

    @property
    def pads(self) -> bool:
        """Whether fits may share a stack though their batches differ in shape."""
        return not is_processor(self.device)

    def capacity(self, cohort: Cohort) -> int:
        """How many fits to a cohort like this one a stack may hold."""
        longest = int(cohort.lengths.max()) + 1
        batch_steps = min(self.window or longest, longest) * self.batch_size
        stays = COPIES_OF_THE_STAYS * cohort.obs.size
        batch = batch_steps * (KEPT_PER_UNIT * self.width + COPIES_OF_THE_STAYS * cohort.n_features)
        weights = COPIES_OF_THE_WEIGHTS * WEIGHTS_PER_SQUARED_UNIT * self.width**2
        by_memory = STACK_BYTES // (BYTES_PER_NUMBER * (stays + batch + weights))
        if self.pads:
            return max(by_memory, 1)
        if batch_shape(cohort, self.window, self.batch_size) is None:
            return 1
        return max(min(by_memory, CACHED_UNITS // (self.width * self.batch_size)), 1)

    def stacks(self, trainees: Sequence[Trainee]) -> Iterator[list[Trainee]]:
        """The trainees of each stack."""
        alike = defaultdict(list)
        for trainee in trainees:
            shape = None if self.pads else batch_shape(trainee.training, self.window, self.batch_size)
            network = (trainee.static.tobytes(), trainee.training.n_actions)
            alike[shape, network, bool(trainee.held_out)].append(trainee)
        for group in alike.values():
            capacity = min(self.capacity(trainee.training) for trainee in group)
            for start in range(0, len(group), capacity):
                yield group[start : start + capacity]
