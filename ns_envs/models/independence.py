"""A test of whether some columns predict others, once a state and an action are known.

It is the generalised covariance measure of Shah and Peters (Annals of Statistics, 2020): both sides are regressed on
what is known, and the products of their residuals are summed by patient.
"""

import numpy as np
from scipy import linalg, sparse, special

from ns_envs.models.history import standardised
from ns_envs.numerics import ridge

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
        self._cells = np.unique(cells, return_inverse=True)[1]
        self._by_patient = _members(patients)
        self._known = known.astype(float)
        self._by_cell = _members(self._cells)
        self._cell_sizes = self._by_cell.sum(axis=1)[:, None]
        within = self._within_cells(self._known)
        self._inverse_gram = linalg.pinvh(within.T @ within, atol=ROUNDING**2 * len(cells))
        # A cell's plain mean would hold a stay's later rows, and tie them to its earlier ones. So targets are held
        # against later rows and suspects against earlier ones (forward deviations: Arellano and Bover, 1995).
        self._targets = _less_earlier_mean(self._adjusted(targets)[::-1], self._cells[::-1])[::-1]

    def z_scores(self, suspects: np.ndarray, also_known: np.ndarray) -> np.ndarray:
        """One for each suspect and target that still vary once the known, and `also_known`, are taken out."""
        suspects = self._adjusted(suspects)
        also_known = self._adjusted(also_known)
        suspects -= also_known @ ridge(self._within_cells(also_known), suspects, ROUNDING)
        suspects = _less_earlier_mean(suspects, self._cells)
        scores = [np.zeros(0)]
        for target in self._targets.T:
            products = self._by_patient @ (suspects * target[:, None])
            # Where both are rare events the sandwich variance is far too small, so that under independence is a floor.
            if_independent = np.linalg.norm(suspects, axis=0) * target.std()
            scores.append(products.sum(axis=0) / np.maximum(np.linalg.norm(products, axis=0), if_independent))
        return np.concatenate(scores)

    def _within_cells(self, columns: np.ndarray) -> np.ndarray:
        return columns - (self._by_cell @ columns / self._cell_sizes)[self._cells]

    def _adjusted(self, columns: np.ndarray) -> np.ndarray:
        """The columns less their regression, within cells, on the known ones."""
        columns = standardised(columns).astype(float)
        slopes = self._inverse_gram @ (self._known.T @ self._within_cells(columns))
        return columns - self._known @ slopes


def bonferroni(z_scores: np.ndarray) -> float:
    """The p-value of the largest of some z scores; 1 if there are none."""
    if not len(z_scores):
        return 1.0
    return float(min(2 * len(z_scores) * special.ndtr(-np.abs(z_scores).max()), 1))


def _members(groups: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))


def _less_earlier_mean(columns: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Each row less the mean of its cell's earlier rows, scaled to equal variance. Constant columns are dropped."""
    order = np.argsort(cells, kind="stable")
    ordered = columns[order]
    first = np.searchsorted(cells[order], cells[order])
    n_earlier = (np.arange(len(cells)) - first)[:, None]
    totals = ordered.cumsum(axis=0) - ordered
    spread = np.sqrt(np.maximum(n_earlier * (n_earlier + 1), 1))
    deviations = np.empty_like(ordered)
    deviations[order] = (n_earlier * ordered - (totals - totals[first])) / spread
    return deviations[:, deviations.std(axis=0) > ROUNDING]
