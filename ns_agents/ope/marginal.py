"""The doubly robust estimator with marginal state-action weights, for long stays.

Kallus and Uehara (JMLR 2020) weight each step by how much likelier its state and action are under the policy, in place
of the product of all the earlier ratios. Here that weight is the step's own ratio times a linear function of the
state, and Q is linear too. One linear system then gives both (Uehara, Huang and Jiang, ICML 2020): off-policy LSTD
solves it for Q, and its transpose for the weights, which balance the state's features from each step to the next.

The state is a summary of the history, and the estimator is only as good as that summary is Markov.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ns_agents.ope.basis import Basis
from ns_agents.ope.influence import Linearised, effective_patients
from ns_agents.ope.log import Log
from ns_envs.numerics import following, row_blocks

# The columns of a solution: the coefficients of the weights, of Q, and from there on of Q without each fold.
WEIGHTS, Q, Q_WITHOUT_FOLD = range(3)


@dataclass(frozen=True)
class MarginalFit:
    """The estimate from all the patients, and for each row `q` and `v` from the folds that it is not in."""

    linearised: Linearised
    q: np.ndarray
    v: np.ndarray


class _System:
    """The normal equations of LSTD, by fold, for Q less the prognosis under usual care."""

    def __init__(self, log: Log, basis: Basis, ratios: np.ndarray) -> None:
        cohort, width = log.cohort, basis.width
        shaped_rewards = cohort.rewards + following(log.prognosis, cohort.ends) - log.prognosis
        n_folds = log.fold_of_row.max() + 1
        self.matrices = np.zeros((n_folds, width, width))
        self.targets = np.zeros((n_folds, width))
        for fold in range(n_folds):
            for rows in _blocks(np.flatnonzero((log.fold_of_row == fold) & (ratios > 0)), width):
                features = basis.of_actions(rows)
                instruments = features * ratios[rows, None].astype(np.float32)
                features -= basis.of_next_states(rows)
                self.matrices[fold] += instruments.T @ features
                self.targets[fold] += instruments.T @ shaped_rewards[rows].astype(np.float32)
        self.first_features = np.zeros(width)
        for rows in _blocks(cohort.first_rows, width):
            self.first_features += basis.of_states(rows).sum(axis=0, dtype=float)
        # A ridge that is worth one typical weighted step keeps the system solvable.
        self.ridge = max(ratios @ ratios / max(ratios.sum(), 1), 1)

    def solve(self, width: int) -> np.ndarray:
        """Columns of coefficients on the first `width` features: the weights', Q's, then Q's without each fold."""
        matrices, targets = self.matrices[:, :width, :width], self.targets[:, :width]
        matrix = matrices.sum(axis=0) + self.ridge * np.eye(width)
        target = targets.sum(axis=0)
        factors = linalg.lu_factor(matrix)
        solutions = [linalg.lu_solve(factors, self.first_features[:width], trans=1), linalg.lu_solve(factors, target)]
        solutions += [np.linalg.solve(matrix - own, target - part) for own, part in zip(matrices, targets, strict=True)]
        return np.pad(np.column_stack(solutions), ((0, self.targets.shape[1] - width), (0, 0)))


def marginal(log: Log, basis: Basis, ratios: np.ndarray) -> tuple[MarginalFit, MarginalFit]:
    """Two fits: on the recent readings and the latest treatment, and on a summary of the whole stay."""
    system = _System(log, basis, ratios)
    coefficients = np.hstack([system.solve(basis.short_width), system.solve(basis.width)])
    coefficients = coefficients.astype(np.float32)
    of_actions = np.empty((log.cohort.n_steps, coefficients.shape[1]))
    of_states = np.empty_like(of_actions)
    for rows in _blocks(np.arange(log.cohort.n_steps), basis.width):
        features = basis.of_actions(rows)
        of_actions[rows] = features @ coefficients
        of_states[rows] = features[:, basis.n_action_terms :] @ coefficients[basis.n_action_terms :]
    halves = zip(np.hsplit(of_actions, 2), np.hsplit(of_states, 2), strict=True)
    short_memory, long_memory = (_fit(log, ratios, *half) for half in halves)
    return short_memory, long_memory


def _fit(log: Log, ratios: np.ndarray, of_actions: np.ndarray, of_states: np.ndarray) -> MarginalFit:
    """From the products of the features with each of `_System.solve`'s columns."""
    cohort = log.cohort
    weights = ratios * of_actions[:, WEIGHTS]

    def td_residuals(q: np.ndarray, v: np.ndarray) -> np.ndarray:
        return (cohort.rewards + following(v, cohort.ends) - q) * (log.follow_up > 0)

    q = log.prognosis + of_actions[:, Q]
    v = log.prognosis + of_states[:, Q]
    first_values = v[cohort.first_rows]
    value = float(first_values.mean() + weights @ td_residuals(q, v) / len(cohort))

    # Residuals of the patients that Q was fitted to would be too small, so the variance takes held-out ones.
    own_fold = (np.arange(cohort.n_steps), Q_WITHOUT_FOLD + log.fold_of_row)
    q = log.prognosis + of_actions[own_fold]
    v = log.prognosis + of_states[own_fold]
    ess = effective_patients(cohort, weights)
    return MarginalFit(Linearised(cohort, value, first_values, weights, td_residuals(q, v), ess, cohort.steps), q, v)


def _blocks(rows: np.ndarray, width: int) -> Iterator[np.ndarray]:
    return (rows[block] for block in row_blocks(len(rows), width))
