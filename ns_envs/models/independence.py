"""A test of whether some columns predict others, once a state and an action are known.

It is the generalised covariance measure of Shah and Peters (Annals of Statistics, 2020): both sides are regressed on
what is known, and the products of their residuals are summed by patient.
"""

import numpy as np
from scipy import linalg, sparse, special

from ns_envs.models.history import standardised
from ns_envs.numerics import ridge, row_blocks

ROUNDING = 1e-3  # of a column's spread: a smaller residual is no variation at all


class Conditioned:
    """Some rows' targets, less what is known of them. Any number of suspects can then be tested against them.

    Args:
        targets: `[rows, columns]`, what is to be predicted.
        cells: A number for each row. Each cell has a mean of its own.
        known: `[rows, columns]`, what else is known. It enters linearly.
        patients: Each row's patient.
    """

    def __init__(self, targets: np.ndarray, cells: np.ndarray, known: np.ndarray, patients: np.ndarray) -> None:
        self._order = np.argsort(cells, kind="stable")  # all that is kept has its rows in this order
        self._cells = np.unique(cells, return_inverse=True)[1][self._order]
        self._patients = patients[self._order]
        self._known = known.take(self._order, axis=0)
        self._cell_means = _sums_by(self._cells, 1 / np.bincount(self._cells)[self._cells])
        self._blocks = list(row_blocks(*known.shape))
        self._inverse_gram = linalg.pinvh(self._gram_within_cells(), atol=ROUNDING**2 * len(cells))
        # A cell's plain mean would hold a stay's later rows, and tie them to its earlier ones. So targets are held
        # against later rows and suspects against earlier ones (forward deviations: Arellano and Bover, 1995).
        self._targets = _less_earlier_mean(self._adjusted(targets)[::-1], -self._cells[::-1])[::-1]

    def z_scores(self, suspects: np.ndarray, also_known: np.ndarray) -> np.ndarray:
        """One for each suspect and target that still vary once the known, and `also_known`, are taken out."""
        suspects = self._adjusted(suspects)
        if also_known.shape[1]:
            also_known = self._adjusted(also_known)
            suspects -= also_known @ ridge(self._within_cells(also_known), suspects, ROUNDING)
        suspects = _less_earlier_mean(suspects, self._cells)
        sizes = np.sqrt(np.einsum("ij,ij->j", suspects, suspects))
        scores = [np.zeros(0)]
        for target in self._targets.T:
            products = _sums_by(self._patients, target) @ suspects
            # Where both are rare events the sandwich variance is far too small, so that under independence is a floor.
            if_independent = sizes * target.std()
            scores.append(products.sum(axis=0) / np.maximum(np.linalg.norm(products, axis=0), if_independent))
        return np.concatenate(scores)

    def _gram_within_cells(self) -> np.ndarray:
        means = np.zeros((self._cell_means.shape[0], self._known.shape[1]))
        for block in self._blocks:
            means += self._cell_means[:, block] @ self._known[block]
        gram = np.zeros((means.shape[1], means.shape[1]))
        for block in self._blocks:
            within = self._known[block] - means.take(self._cells[block], axis=0)
            gram += within.T @ within
        return gram

    def _within_cells(self, columns: np.ndarray) -> np.ndarray:
        return columns - (self._cell_means @ columns).take(self._cells, axis=0)

    def _adjusted(self, columns: np.ndarray) -> np.ndarray:
        """The columns in the order of the cells, less their regression, within cells, on the known ones."""
        columns = standardised(columns).take(self._order, axis=0).astype(float)
        means = self._cell_means @ columns
        moments = np.zeros((self._known.shape[1], columns.shape[1]))
        for block in self._blocks:
            moments += self._known[block].T @ (columns[block] - means.take(self._cells[block], axis=0))
        slopes = self._inverse_gram @ moments
        for block in self._blocks:
            columns[block] -= self._known[block] @ slopes
        return columns


def bonferroni(z_scores: np.ndarray) -> float:
    """The p-value of the largest of some z scores; 1 if there are none."""
    if not len(z_scores):
        return 1.0
    return float(min(2 * len(z_scores) * special.ndtr(-np.abs(z_scores).max()), 1))


def _sums_by(groups: np.ndarray, weights: np.ndarray) -> sparse.csc_array:
    """The matrix that adds up the weighted rows of each group."""
    return sparse.csc_array((weights, groups, np.arange(len(groups) + 1)))


def _less_earlier_mean(columns: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Each row less the mean of its cell's earlier rows, scaled to equal variance. Constant columns are dropped.

    `cells` must be in rising order, and `columns` is overwritten.
    """
    first = np.searchsorted(cells, cells)
    n_earlier = (np.arange(len(cells)) - first)[:, None]
    spread = np.sqrt(np.maximum(n_earlier * (n_earlier + 1), 1))
    totals = columns.cumsum(axis=0)
    totals -= columns
    for block in row_blocks(*columns.shape):
        earlier_total = totals[block] - totals.take(first[block], axis=0)
        columns[block] = (n_earlier[block] * columns[block] - earlier_total) / spread[block]
    variances = np.einsum("ij,ij->j", columns, columns) / len(columns) - columns.mean(axis=0) ** 2
    varies = variances > ROUNDING**2
    return columns if varies.all() else columns.compress(varies, axis=1)
