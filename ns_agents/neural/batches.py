"""The cohorts of some fits on their device, and batches with a part for each fit.

A *row* is one logged step. A *point* is one observation: each stay has a point for each of its rows, and then one
for its final observation. So what follows a row's point is always `point + 1`. Stays, rows and points are numbered
through all the cohorts.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from ns_agents.neural.arrays import Array, as_tensor, contiguous, on_device
from ns_agents.neural.orders import Draw
from ns_envs.cohort import Cohort
from ns_envs.scaling import Scaler


def reward_scale(cohort: Cohort) -> float:
    """Networks see rewards divided by this, so that values lie between -1 and 1 on every task."""
    return float(np.abs(cohort.returns_to_go()).max()) or 1.0


@dataclass(frozen=True)
class Histories:
    """Padded sequences for a network to read.

    Attributes:
        obs: `[fits, features, time, batch]`.
        prev_action: `[fits, time, batch]`.
        ends: `[fits, transitions of a column, batch]`, the time at which each transition's history ends. None means
            that one ends at every time.
    """

    obs: Tensor
    prev_action: Tensor
    ends: Tensor | None

    def run(self, network: nn.Module) -> Tensor:
        """The outputs at every time, from blank memory: `[fits, outputs, time, batch]`."""
        outputs, _ = network(self.obs, self.prev_action, None)
        return outputs

    def picked(self, outputs: Tensor) -> Tensor:
        """Of the outputs at every time, those of the transitions: `[fits, outputs, transitions]`."""
        if self.ends is not None:
            outputs = outputs.gather(2, self.ends[:, None].expand(-1, outputs.shape[1], -1, -1))
        return outputs.flatten(2)

    def through(self, network: nn.Module) -> Tensor:
        """The network's outputs for each transition."""
        return self.picked(self.run(network))


@dataclass(frozen=True)
class Batch:
    """Transitions. Each tensor is `[fits, transitions]`, or `[fits, actions or labels, transitions]`.

    Attributes:
        now: The histories that end at each transition.
        later: The histories that end one step later.
        row: The row of each.
        is_real: False for padding, which repeats a real transition.
        weight: In the loss. It is the same in every batch of a fit, so steps of long and short stays count alike.
        label: The targets of a supervised loss, if there is one.
        continues: 0 where the stay terminates, and 1 where the next value counts, as it does after a cut-off.
        rngs: Each fit's generator, for a loss with noise.
    """

    now: Histories
    later: Histories
    row: np.ndarray
    is_real: np.ndarray
    weight: Tensor
    label: Tensor | None
    action: Tensor
    prev_action: Tensor
    reward: Tensor
    continues: Tensor
    allowed: Tensor
    next_allowed: Tensor
    rngs: Sequence[np.random.Generator] = field(default=(), repr=False)

    def mean(self, per_transition: Tensor) -> Tensor:
        """For each fit."""
        return (per_transition * self.weight).sum(dim=1)

    def now_and_later(self, network: nn.Module) -> tuple[Tensor, Tensor]:
        """Outputs at both steps, the later without gradients. Whole stays need only one pass."""
        outputs = self.now.run(network)
        same_sequences = self.later.obs is self.now.obs
        with torch.no_grad():
            later_outputs = outputs.detach() if same_sequences else self.later.run(network)
        return self.now.picked(outputs), self.later.picked(later_outputs)

    def gumbel_noise(self) -> Tensor:
        """For each action of each transition. Padding draws none, so a fit's noise is the same in any company."""
        waits = np.ones(self.allowed.mT.shape, np.float32)
        for own, is_real, rng in zip(waits, self.is_real, self.rngs, strict=True):
            own[is_real] = rng.standard_exponential((is_real.sum(), own.shape[1]), np.float32)
        noise = -np.log(waits.mT + np.finfo(np.float32).tiny, order="C")
        return torch.from_numpy(noise).to(self.allowed.device)


class Experience:
    """The transitions of one cohort for each fit, ready to be drawn in batches.

    Args:
        cohorts: The logged stays.
        scalers: For each, what standardises and imputes the features.
        scales: For each, what the rewards are divided by.
        window: With None, batches are of whole stays. Otherwise they are of steps, with so many steps of history.
        device: Where the tensors are kept.
    """

    def __init__(
        self,
        cohorts: Sequence[Cohort],
        scalers: Sequence[Scaler],
        scales: Sequence[float],
        window: int | None,
        device: str,
    ) -> None:
        self.cohorts = cohorts
        self.window = window
        self.device = device

        # For each fit:
        self._first_stay = np.cumsum([0, *map(len, cohorts)])
        self.first_row = np.cumsum([0, *(cohort.n_steps for cohort in cohorts)])

        # For each stay:
        self._lengths = np.concatenate([cohort.lengths for cohort in cohorts])
        self._first_rows = self._lengths.cumsum() - self._lengths
        terminated = np.concatenate([cohort.terminated for cohort in cohorts])
        self._last_steps = self._lengths - terminated  # whose observations training reads

        # For each row:
        self._steps = np.concatenate([cohort.steps for cohort in cohorts])
        stay_of_row = np.arange(len(self._lengths)).repeat(self._lengths)
        self._point_of_row = np.arange(len(stay_of_row)) + stay_of_row
        self._continues = self._array((self._steps < self._last_steps[stay_of_row]).astype(np.float32))
        rewards = [cohort.rewards / scale for cohort, scale in zip(cohorts, scales, strict=True)]
        self._reward = self._array(np.concatenate(rewards, dtype=np.float32))
        self._labels: Array = None

        # For each point:
        obs = (scaler(_with_ends(c.obs, c.final_obs, c)) for c, scaler in zip(cohorts, scalers, strict=True))
        self._obs = self._joined(obs)
        self._prev_action = self._joined(_with_ends(c.prev_actions, c.actions[c.ends], c) for c in cohorts)
        self._allowed = self._joined(_with_ends(c.allowed, True, c) for c in cohorts)

    def labelled(self, labels: Iterable[np.ndarray]) -> "Experience":
        """The same experience, whose batches carry labels. Each cohort has `[steps, labels]` of them."""
        labelled = copy.copy(self)
        labelled._labels = self._joined(own.astype(np.float32) for own in labels)
        return labelled

    def batch(self, draws: Mapping[int, Draw], rngs: Sequence[np.random.Generator] = ()) -> Batch:
        """The batch of some fits, by their numbers. Those with fewer stays or steps than the others are padded."""
        first = self._first_stay if self.window is None else self.first_row
        columns = np.arange(max(draw.shape.width for draw in draws.values()))
        time = np.arange(max(draw.shape.n_steps for draw in draws.values()))[:, None]
        members = np.array([first[fit] + draw.members.take(columns, mode="clip") for fit, draw in draws.items()])
        is_real = np.array([columns < len(draw.members) for draw in draws.values()])
        mean_size = np.array([[draw.mean_size] for draw in draws.values()], np.float32)
        if self.window is None:
            rows, is_real, now, later = self._whole_stays(members[:, None], is_real[:, None], time)
        else:
            rows = members
            now = self._windows(self._point_of_row[rows], self._steps[rows], time)
            later = self._windows(self._point_of_row[rows] + 1, self._steps[rows] + 1, time)

        row = self._array(rows)
        point = self._array(self._point_of_row[rows])
        next_point = point + 1
        return Batch(
            now=now,
            later=later,
            row=rows,
            is_real=is_real,
            weight=self._tensor(is_real / mean_size),
            label=None if self._labels is None else as_tensor(contiguous(self._labels[row].mT)),
            action=as_tensor(self._prev_action[next_point]),
            prev_action=as_tensor(self._prev_action[point]),
            reward=as_tensor(self._reward[row]),
            continues=as_tensor(self._continues[row]),
            allowed=as_tensor(contiguous(self._allowed[point].mT)),
            next_allowed=as_tensor(contiguous(self._allowed[next_point].mT)),
            rngs=rngs,
        )

    def _whole_stays(
        self, stays: np.ndarray, is_real: np.ndarray, time: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, Histories, Histories]:
        """Each stay is a column, padded with its last point. `now` and `later` read the same sequences."""
        first_rows = self._first_rows[stays]
        lengths = self._lengths[stays]
        last_steps = self._last_steps[stays]
        points = self._point_of_row[first_rows] + np.minimum(time, last_steps)

        steps = np.minimum(time, lengths - 1)
        now = self._histories(points, ends=None)
        later = Histories(now.obs, now.prev_action, ends=self._tensor(np.minimum(steps + 1, last_steps)))
        rows = first_rows + steps
        is_real = is_real & (time < lengths)
        return rows.reshape(len(stays), -1), is_real.reshape(len(stays), -1), now, later

    def _windows(self, last_points: np.ndarray, steps: np.ndarray, time: np.ndarray) -> Histories:
        """A column for each window. Early in a stay it is shorter, and is padded with its last point."""
        last_points = last_points[:, None]
        if self.window == 1:
            return self._histories(last_points, ends=None)
        steps_back = np.minimum(steps[:, None], len(time) - 1)
        return self._histories(np.minimum(last_points - steps_back + time, last_points), ends=steps_back)

    def _histories(self, points: np.ndarray, ends: np.ndarray | None) -> Histories:
        index = self._array(points)
        return Histories(
            obs=as_tensor(self._obs[index].mT.swapaxes(1, 2)),
            prev_action=as_tensor(self._prev_action[index]),
            ends=None if ends is None else self._tensor(ends),
        )

    def _array(self, array: np.ndarray) -> Array:
        return on_device(array, self.device)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return as_tensor(self._array(array))

    def _joined(self, arrays: Iterable[np.ndarray]) -> Array:
        return self._array(np.concatenate(list(arrays)))


def _with_ends(per_row: np.ndarray, per_stay: np.ndarray | bool, cohort: Cohort) -> np.ndarray:
    """For each point."""
    return np.insert(per_row, cohort.offsets[1:], per_stay, axis=0)
