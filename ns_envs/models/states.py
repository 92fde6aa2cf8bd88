"""Grouping a cohort's steps into discrete states."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ns_envs.cohort import Cohort
from ns_envs.numerics import at_most, distinct_rows, group_means, nearest, ridge
from ns_envs.policy import one_hot
from ns_envs.scaling import Scaler

MAX_STATES = 4096
MAX_CLUSTERS = 1000
MAX_TIMED_STEPS = 64
ROWS_PER_STATE = 25
SAMPLE_ROWS = 100_000
STORED = ("gappy", "projection", "centres", "lookup", "exact")


@dataclass(frozen=True)
class States:
    """A state is a group of observations, with the step and the previous action where the data says they matter.

    Observations that recur are their own groups, and the states are then `exact`. Others are clustered.
    `lookup[group, step, previous action + 1]` is the state; an axis that does not matter has length 1.
    """

    scaler: Scaler
    gappy: np.ndarray  # the features that are sometimes missing
    projection: np.ndarray
    centres: np.ndarray
    lookup: np.ndarray
    exact: bool

    def __len__(self) -> int:
        return int(self.lookup.max()) + 1

    @property
    def timed(self) -> bool:
        return self.lookup.shape[1] > 1

    def encode(self, obs: np.ndarray) -> np.ndarray:
        return _encode(obs, self.scaler, self.gappy)

    def traits(self, obs: np.ndarray) -> np.ndarray:
        """Inputs for a linear model of the clinicians. Unless the states say it all, each feature may bend."""
        bounded = 2 * np.tanh(self.encode(obs) / 2)  # or one extreme lab value would make it all but certain
        return bounded if self.exact else np.hstack([bounded, np.abs(bounded) - 0.7])

    def of(self, obs: np.ndarray, step: np.ndarray, prev_action: np.ndarray) -> np.ndarray:
        group = nearest(self.encode(obs) @ self.projection, self.centres)
        return self.lookup[_cell(group, step, prev_action, self.lookup.shape)]

    def of_cohort(self, cohort: Cohort) -> np.ndarray:
        return self.of(cohort.obs, cohort.steps, cohort.prev_actions)

    @classmethod
    def fit(cls, cohort: Cohort) -> tuple[Self, np.ndarray]:
        """The states of a cohort, and the state of each of its rows."""
        scaler, gappy = Scaler.fit(cohort.obs), np.flatnonzero(np.isnan(cohort.obs).any(axis=0))
        scaled = _encode(cohort.obs, scaler, gappy)
        first, group = distinct_rows(scaled)
        exact = len(first) <= MAX_STATES and np.mean(np.bincount(group)[group] == 1) <= 0.2
        if exact:
            projection, centres = np.eye(scaled.shape[1], dtype=np.float32), scaled[first]
        else:
            projection, centres, group = _cluster(cohort, scaled, min(32, cohort.n_steps // ROWS_PER_STATE))
        n_times = min(int(cohort.lengths.max()), MAX_TIMED_STEPS)
        n_times = n_times if _matters(cohort, scaled, group, cohort.steps.clip(max=n_times - 1)) else 1
        by_time = group * n_times + cohort.steps.clip(max=n_times - 1)
        n_previous = cohort.n_actions + 1 if _matters(cohort, scaled, by_time, cohort.prev_actions + 1) else 1
        if not exact:
            wanted = min(MAX_STATES, cohort.n_steps // ROWS_PER_STATE) // (n_times * max(n_previous - 1, 1))
            projection, centres, group = _cluster(cohort, scaled, min(wanted, MAX_CLUSTERS))
        shape = (len(centres), n_times, n_previous)
        cell = _cell(group, cohort.steps, cohort.prev_actions, shape)
        lookup = _number_cells(cell, shape)
        return cls(scaler, gappy, projection, centres, lookup, bool(exact)), lookup[cell]

    def arrays(self) -> dict[str, np.ndarray]:
        return self.scaler.arrays() | {f"states.{part}": np.asarray(getattr(self, part)) for part in STORED}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        gappy, projection, centres, lookup, exact = (arrays[f"states.{part}"] for part in STORED)
        return cls(Scaler.restore(arrays), gappy, projection, centres, lookup, bool(exact))


def _encode(obs: np.ndarray, scaler: Scaler, gappy: np.ndarray) -> np.ndarray:
    """Scaled features, then flags for the missing ones: that a test was not ordered says much about a patient."""
    return np.hstack([scaler(obs), 2 * ~np.isfinite(obs[:, gappy])], dtype=np.float32) if len(gappy) else scaler(obs)


def _cell(
    group: np.ndarray, step: np.ndarray, prev_action: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, ...]:
    return group, np.minimum(step, shape[1] - 1), np.minimum(prev_action + 1, shape[2] - 1)


def _number_cells(cell: tuple[np.ndarray, ...], shape: tuple[int, int, int]) -> np.ndarray:
    """Number the cells that occur. Any other borrows the state of its group at the nearest step."""
    seen = np.zeros(shape, bool)
    seen[cell] = True
    numbers = seen.cumsum().reshape(shape) - 1
    fallback = np.take_along_axis(numbers, seen.argmax(axis=2, keepdims=True), axis=2)
    times = np.arange(shape[1], dtype=np.int16)
    gaps = np.where(seen.max(axis=2)[:, None, :], np.abs(times[:, None] - times), np.int16(shape[1]))
    fallback = np.take_along_axis(fallback, gaps.argmin(axis=2, keepdims=True), axis=1)
    return np.where(seen, numbers, fallback).astype(np.int32)


def _cluster(cohort: Cohort, scaled: np.ndarray, wanted: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """K-means. The fewer the clusters, the more they follow what predicts the outcome and the treatment."""
    from sklearn.cluster import KMeans, kmeans_plusplus

    rows = at_most(SAMPLE_ROWS, cohort.n_steps)
    targets = np.column_stack([cohort.returns_to_go()[rows], one_hot(cohort.actions[rows], cohort.n_actions)])
    slopes = ridge(scaled[rows], targets - targets.mean(axis=0), penalty=0.01 * len(rows))
    dosing = np.linalg.svd(slopes[:, 1:], full_matrices=False)[0][:, : min(2, cohort.n_actions - 1)]
    telling = np.column_stack([slopes[:, 0], dosing])
    telling /= np.maximum((scaled[rows] @ telling).std(axis=0), 1e-6)
    plain = np.sqrt(max(wanted, 1) / MAX_CLUSTERS) * np.eye(scaled.shape[1])
    projection = np.column_stack([telling, plain]).astype(np.float32)
    points = scaled @ projection
    sample = points[at_most(max(10_000, 30 * wanted), len(points))]
    n_clusters = int(np.clip(wanted, 1, len(distinct_rows(sample)[0])))
    seeds = kmeans_plusplus(sample, n_clusters, random_state=0, n_local_trials=2)[0]
    centres = KMeans(n_clusters, init=seeds, max_iter=10).fit(sample).cluster_centers_
    used, group = np.unique(nearest(points, centres), return_inverse=True)
    return projection, centres[used], group


def _matters(cohort: Cohort, scaled: np.ndarray, group: np.ndarray, context: np.ndarray) -> bool:
    """Whether `context` explains at least 5% of what follows a group and an action, well beyond chance."""
    rows = at_most(SAMPLE_ROWS, cohort.n_steps)
    rng = np.random.default_rng(0)
    ends, direction = cohort.ends[rows], rng.standard_normal(scaled.shape[1])
    drift = np.where(ends, 0, (scaled[(rows + 1) % cohort.n_steps] - scaled[rows]) @ direction)
    cell = np.unique(group[rows] * cohort.n_actions + cohort.actions[rows], return_inverse=True)[1]
    outcomes = (ends.astype(float), cohort.rewards[rows], drift)
    residuals = [outcome - group_means(cell, outcome)[cell] for outcome in outcomes]
    totals = np.array([residual @ residual for residual in residuals])
    varies = totals > 1e-9 * np.array([outcome @ outcome for outcome in outcomes])

    def explained(labels: np.ndarray) -> np.ndarray:
        finer = np.unique(cell * (labels.max() + 1) + labels, return_inverse=True)[1]
        sums = [(np.bincount(finer, residual) ** 2 / np.bincount(finer)).sum() for residual in residuals]
        return np.array(sums)[varies] / totals[varies]

    in_cell_order, labels = np.argsort(cell), context[rows]
    by_chance = []
    for _ in range(8):
        shuffled = np.empty_like(labels)
        shuffled[in_cell_order] = labels[np.argsort(cell + rng.random(len(cell)))]
        by_chance.append(explained(shuffled))
    excess = explained(labels) - np.mean(by_chance, axis=0)
    return bool((excess > np.maximum(0.05, 6 * np.std(by_chance, axis=0))).any())
