"""The working models that let a group stand for a larger one: its chance of selection, and a regression."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

# Squares and products enter a model once the group has this many patients for each coefficient, the usual rule.
PATIENTS_PER_CURVED_TERM = 15
# Products of more covariates than this take too long, and are seldom affordable.
MAX_COVARIATES_WITH_PRODUCTS = 10
# With fewer patients than this for each coefficient, least squares is erratic and the slopes are shrunk.
PATIENTS_PER_SLOPE = 4
# A direction with less than this share of a standardised variance is rounding error.
NO_VARIANCE = 1e-9
# Patients whose chance of a treatment is under this share of its overall rate have next to no peers who had it.
SCARCE = 0.05


def model_terms(covariates: np.ndarray, counts: np.ndarray, n_selected: float) -> np.ndarray:
    """Uncorrelated terms with mean 0 and variance 1: the richest model that `n_selected` patients can bear.

    A missing value becomes the mean and gains an indicator (White and Thompson, Statistics in Medicine, 2005).
    """
    gaps = np.isnan(covariates)
    known = np.where(gaps, 0, covariates)
    means = counts @ known / np.maximum(counts @ ~gaps, 1)
    centred = np.where(gaps, 0, known - means)
    linear = _whitened(np.hstack([centred, gaps[:, gaps.any(axis=0)]]), counts)
    affordable = n_selected / PATIENTS_PER_CURVED_TERM - 1
    if not 0 < linear.shape[1] < affordable:
        return linear
    if linear.shape[1] <= MAX_COVARIATES_WITH_PRODUCTS:
        products = [first * second for first, second in combinations_with_replacement(linear.T, 2)]
        quadratic = _whitened(np.column_stack([linear, *products]), counts)
        if quadratic.shape[1] <= affordable:
            return quadratic
    with_squares = _whitened(np.hstack([linear, centred**2]), counts)
    return with_squares if with_squares.shape[1] <= affordable else linear


def _whitened(columns: np.ndarray, counts: np.ndarray) -> np.ndarray:
    shares = counts / counts.sum()
    varying = columns[:, np.ptp(columns, axis=0) > NO_VARIANCE * np.abs(columns).max(axis=0)]
    if not varying.size:
        return varying
    centred = varying - shares @ varying
    standardised = centred / np.sqrt(shares @ centred**2)
    variances, directions = np.linalg.eigh(standardised.T @ (shares[:, None] * standardised))
    kept = variances > NO_VARIANCE
    return standardised @ (directions[:, kept] / np.sqrt(variances[kept]))


def selection_chances(terms: np.ndarray, selected: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each row's chance of being selected, by logistic regression with a standard normal prior on each slope."""
    if selected.all() or not terms.size:
        return np.full(len(selected), np.average(selected, weights=counts))
    from sklearn.linear_model import LogisticRegression  # slow to import, and needless without covariates

    model = LogisticRegression(tol=1e-6, max_iter=1000).fit(terms, selected, sample_weight=counts)
    return model.predict_proba(terms)[:, 1]


def without_peers(covariates: np.ndarray, selected: np.ndarray, chances: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Mask of the rows in a category from which nobody was selected, or whose chance of it was next to none."""
    alone = chances < SCARCE * np.average(selected, weights=counts)
    for values in covariates.T:
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        if low < high and ((values == low) | (values == high) | np.isnan(values)).all():
            alone |= ~np.isin(values, values[selected]) & ~np.isnan(values)
    return alone & ~selected


@dataclass(frozen=True)
class Regression:
    """Weighted least squares, ready for any response.

    Attributes:
        solver: `[coefficients, rows]`, the effect of one patient's response on each coefficient.
        design: `[rows, coefficients]`, a column of ones and then the terms.
        counts: `[rows]`, the patients in each.
    """

    solver: np.ndarray
    design: np.ndarray
    counts: np.ndarray

    @classmethod
    def fit(cls, terms: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> "Regression":
        """In a small group, the slopes get the prior that the terms together explain as much as they leave."""
        n_terms = terms.shape[1]
        n_patients = counts[weights > 0].sum()
        relative = weights * n_patients / (counts @ weights)
        design = with_intercept(terms)
        small = n_patients < PATIENTS_PER_SLOPE * (n_terms + 1)
        ridge = n_terms if small else NO_VARIANCE * n_patients
        penalty = np.diag([0] + [ridge] * n_terms)
        weighted = design.T * relative
        return cls(np.linalg.solve((weighted * counts) @ design + penalty, weighted), design, counts)

    @property
    def leverages(self) -> np.ndarray:
        """The weight of one patient's response in their own fitted value."""
        return np.einsum("ij,ji->i", self.design, self.solver)

    def coefficients(self, responses: np.ndarray) -> np.ndarray:
        """`responses` has a row for each of the regression's."""
        return (self.solver * self.counts) @ responses

    def residuals(self, responses: np.ndarray) -> np.ndarray:
        """`[rows, responses]`, scaled as the jackknife does (MacKinnon and White, Journal of Econometrics, 1985)."""
        n_patients = self.counts @ self.solver.any(axis=0)
        scales = np.sqrt(1 - 1 / n_patients) / np.maximum(1 - self.leverages, NO_VARIANCE)
        return (responses - self.design @ self.coefficients(responses)) * scales[:, None]


def with_intercept(terms: np.ndarray) -> np.ndarray:
    """A column of ones, and then the terms."""
    return np.column_stack([np.ones(len(terms)), terms])
