"""The statistics behind `States`: clustering observations, and testing what else a state must hold."""

import numpy as np

from ns_envs.cohort import Cohort
from ns_envs.numerics import at_most, distinct_rows, group_means, nearest, ridge
from ns_envs.policy import one_hot

# Limits on time. States gain little from more.
SAMPLE_ROWS = 100_000
MAX_CLUSTERS = 1000
KMEANS_ITERATIONS = 10
KMEANS_MIN_ROWS = 10_000
KMEANS_ROWS_PER_CLUSTER = 30

PENALTY_PER_ROW = 0.01  # on standardised features it only steadies those that are nearly collinear
TREATMENT_DIRECTIONS = 2  # as for two drugs
MIN_SPREAD = 1e-6  # so that a direction that predicts nothing divides safely

# A context multiplies the number of states, so it must explain a fair share, and well beyond chance.
MIN_EXPLAINED = 0.05
MIN_STANDARD_DEVIATIONS = 6
PERMUTATIONS = 8
ROUNDING_SHARE = 1e-9  # residuals smaller than this share of an outcome are rounding errors


def cluster(cohort: Cohort, encoded: np.ndarray, wanted: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """K-means. The fewer the clusters, the more they follow what predicts the outcome and the treatment.

    Returns:
        The projection of `encoded` features, at most `wanted` centres in that space, and each row's cluster.
    """
    from sklearn.cluster import KMeans, kmeans_plusplus

    wanted = int(np.clip(wanted, 1, MAX_CLUSTERS))
    plain_features = np.sqrt(wanted / MAX_CLUSTERS) * np.eye(encoded.shape[1])
    projection = np.column_stack([_predictive_directions(cohort, encoded), plain_features]).astype(np.float32)
    points = encoded @ projection
    sample = points[at_most(max(KMEANS_MIN_ROWS, KMEANS_ROWS_PER_CLUSTER * wanted), len(points))]
    distinct, _ = distinct_rows(sample)
    n_clusters = min(wanted, len(distinct))
    seeds, _ = kmeans_plusplus(sample, n_clusters, random_state=0, n_local_trials=2)
    centres = KMeans(n_clusters, init=seeds, max_iter=KMEANS_ITERATIONS).fit(sample).cluster_centers_
    used, group = np.unique(nearest(points, centres), return_inverse=True)
    return projection, centres[used], group


def _predictive_directions(cohort: Cohort, encoded: np.ndarray) -> np.ndarray:
    """The direction that predicts the return, then those that best predict the action, each with unit spread."""
    rows = at_most(SAMPLE_ROWS, cohort.n_steps)
    targets = np.column_stack([cohort.returns_to_go()[rows], one_hot(cohort.actions[rows], cohort.n_actions)])
    slopes = ridge(encoded[rows], targets - targets.mean(axis=0), penalty=PENALTY_PER_ROW * len(rows))
    treatment_directions, _, _ = np.linalg.svd(slopes[:, 1:], full_matrices=False)
    n_kept = min(TREATMENT_DIRECTIONS, cohort.n_actions - 1)
    directions = np.column_stack([slopes[:, 0], treatment_directions[:, :n_kept]])
    return directions / np.maximum((encoded[rows] @ directions).std(axis=0), MIN_SPREAD)


def context_matters(cohort: Cohort, encoded: np.ndarray, group: np.ndarray, context: np.ndarray) -> bool:
    """A permutation test of whether `context` explains what follows a group and an action.

    What follows is the end of the stay, the reward, and the change in the features along a random direction.
    """
    rng = np.random.default_rng(0)
    rows = at_most(SAMPLE_ROWS, cohort.n_steps)
    ends = cohort.ends[rows]
    change = encoded[(rows + 1) % cohort.n_steps] - encoded[rows]
    drift = np.where(ends, 0, change @ rng.standard_normal(encoded.shape[1]))
    _, cell = np.unique(group[rows] * cohort.n_actions + cohort.actions[rows], return_inverse=True)
    residuals = []
    for outcome in (ends.astype(float), cohort.rewards[rows], drift):
        residual = outcome - group_means(cell, outcome)[cell]
        if residual @ residual > ROUNDING_SHARE * (outcome @ outcome):
            residuals.append(residual)

    labels = context[rows]
    in_cell_order = np.argsort(cell)
    by_chance = []
    for _ in range(PERMUTATIONS):
        shuffled_within_cells = np.empty_like(labels)
        shuffled_within_cells[in_cell_order] = labels[np.argsort(cell + rng.random(len(cell)))]
        by_chance.append(_explained(residuals, cell, shuffled_within_cells))
    excess = _explained(residuals, cell, labels) - np.mean(by_chance, axis=0)
    threshold = np.maximum(MIN_EXPLAINED, MIN_STANDARD_DEVIATIONS * np.std(by_chance, axis=0))
    return bool((excess > threshold).any())


def _explained(residuals: list[np.ndarray], cell: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The share of each residual's sum of squares that splitting the cells by `labels` explains."""
    _, part = np.unique(cell * (labels.max() + 1) + labels, return_inverse=True)
    sizes = np.bincount(part)
    shares = []
    for residual in residuals:
        between_parts = (np.bincount(part, residual) ** 2 / sizes).sum()
        shares.append(between_parts / (residual @ residual))
    return np.array(shares)
