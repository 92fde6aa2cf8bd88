"""Fitted Q evaluation of the stochastic policy, cross-fitted by patient.

Q is a linear prognosis, plus a shrunk table over the fitted model's states, less the cost of a switch.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import LinearOperator, gmres

from ns_agents.ope.estimate import Z_95, Estimate
from ns_envs.models.fitted import FittedModel
from ns_envs.numerics import following
from ns_envs.policy import switch_chance

SHRINKAGE = 3.0


@dataclass(frozen=True)
class CrossFit:
    """`q` and `v` of each row come from the folds that it is not in."""

    q: np.ndarray
    v: np.ndarray
    estimate: Estimate


def cross_fit(model: FittedModel, probs: np.ndarray, fold_of_row: np.ndarray, prognoses: list[np.ndarray]) -> CrossFit:
    """`prognoses[k]` must be fitted without fold `k`. The interval is the jackknife's over folds."""
    cohort = model.cohort
    choices = sparse.csr_array(probs)
    cells = choices.indices + np.repeat(model.state_of_row * cohort.n_actions, np.diff(choices.indptr))
    choices = sparse.csr_array((choices.data, cells, choices.indptr), (cohort.n_steps, model.counts.size))
    switching = model.switch_cost * switch_chance(probs, cohort.prev_actions)
    q, v, values, baselines = np.empty(cohort.n_steps), np.empty(cohort.n_steps), [], []
    for fold, prognosis in enumerate(prognoses):
        held_out = fold_of_row == fold
        table = _solve(model, choices, model.shaped_rewards(prognosis) - following(switching, cohort.ends), ~held_out)
        all_v = prognosis + choices @ table - switching
        v[held_out] = all_v[held_out]
        q[held_out] = (prognosis + table[model.cell_of_row] - model.switch_cost * cohort.switches)[held_out]
        kept = ~held_out[cohort.first_rows]
        values.append(all_v[cohort.first_rows[kept]].mean())
        baselines.append(cohort.returns()[kept].mean())
    n = len(prognoses)
    to_error = special.stdtrit(n - 1, 0.975) / Z_95 * (n - 1) ** 0.5
    errors = to_error * np.std(values), to_error * np.std(np.subtract(values, baselines))
    return CrossFit(q, v, Estimate.around(np.mean(values), errors[0], cohort.returns().mean(), errors[1]))


def _solve(model: FittedModel, choices: sparse.csr_array, rewards: np.ndarray, used: np.ndarray) -> np.ndarray:
    """The table at which fitted Q iteration on the `used` rows comes to rest."""
    cells, size = model.cell_of_row, model.counts.size
    counts = np.bincount(cells, used, size).reshape(model.counts.shape)
    state_counts = np.maximum(counts.sum(axis=1, keepdims=True), 1)

    def regress(targets: np.ndarray) -> np.ndarray:
        sums = np.bincount(cells, targets * used, size).reshape(counts.shape)
        return ((sums + SHRINKAGE * sums.sum(axis=1, keepdims=True) / state_counts) / (counts + SHRINKAGE)).ravel()

    def residual(table: np.ndarray) -> np.ndarray:
        return table - regress(following(choices @ table, model.cohort.ends))

    return gmres(
        LinearOperator((size, size), residual, dtype=float),
        regress(rewards),
        rtol=1e-4,
        restart=80,
        maxiter=3,
    )[0]
