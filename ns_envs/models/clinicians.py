"""The clinicians' policy, estimated from their log."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from ns_envs.cohort import Cohort
from ns_envs.numerics import at_most
from ns_envs.policy import one_hot, softmax

FIT_ROWS = 50_000
FOLDS = 5
PRIOR_STRENGTHS = (0.5, 20.0)
FEATURE_PENALTY, STRUCTURE_PENALTY = 20.0, 0.05


@dataclass(frozen=True)
class ClinicianModel:
    """A multinomial logit on the features, the time, the previous action and the counts of the patient's state.

    Repeating the previous action has slopes of its own, so starting and stopping a treatment can differ.
    Maximum likelihood calibrates it, because the counts that it is fitted on always come from other patients.
    """

    counts: np.ndarray
    slopes: np.ndarray  # [inputs, actions + 1]; the last column is for repeating
    trust: np.ndarray  # in the counts, one for each prior strength

    def probs(
        self,
        traits: np.ndarray,
        state: np.ndarray,
        step: np.ndarray,
        prev_action: np.ndarray,
        allowed: np.ndarray,
    ) -> np.ndarray:
        previous = one_hot(prev_action, allowed.shape[1]).astype(np.float32)
        linear = _inputs(traits, step, previous) @ self.slopes
        counted = np.tensordot(self.trust, _log_shares(self.counts), 1)[state]
        return softmax(linear[:, :-1] + previous * linear[:, -1:] + counted, allowed)

    @classmethod
    def fit(cls, cohort: Cohort, traits: np.ndarray, state: np.ndarray, rows: np.ndarray) -> Self:
        """Fit on some `rows`. `traits` (from `States.traits`) and `state` cover all the cohort's."""
        n_actions, fold = cohort.n_actions, cohort.folds(FOLDS, seed=1)[cohort.stay_of_row]
        by_fold = np.zeros((FOLDS, state.max() + 1, n_actions))
        np.add.at(by_fold, (fold[rows], state[rows], cohort.actions[rows]), 1)
        counts = by_fold.sum(axis=0)
        rows = rows[at_most(FIT_ROWS, len(rows))]
        shares = np.stack([_log_shares(counts - own) for own in by_fold], axis=1)[:, fold[rows], state[rows]]
        previous = one_hot(cohort.prev_actions[rows], n_actions).astype(np.float32)
        inputs = _inputs(traits[rows], cohort.steps[rows], previous)
        barred = np.where(cohort.allowed[rows], 0, -1e9).astype(np.float32)
        # With the actions as the first axis, sums and maxima over them run along whole rows of memory.
        shares, previous, barred = (part.swapaxes(-1, -2).copy() for part in (shares, previous, barred))
        logged = (cohort.actions[rows], np.arange(len(rows)))
        penalty = np.full((inputs.shape[1], n_actions + 1), STRUCTURE_PENALTY)
        penalty[: traits.shape[1]] = FEATURE_PENALTY
        penalty[-n_actions:, :-1] = FEATURE_PENALTY / 4
        # Searching in units of each weight's rough standard error takes far fewer iterations.
        variance = np.append(counts.sum(axis=0) / counts.sum(), 0.5) / 2
        curvature = np.outer((inputs**2).sum(axis=0), variance) + penalty
        unit = np.append(curvature, np.full(len(shares), len(rows))) ** -0.5

        def unpack(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            weights = (flat * unit).astype(np.float32)
            return weights[: penalty.size].reshape(penalty.shape), weights[penalty.size :]

        def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
            slopes, trust = unpack(flat)
            linear = slopes.T @ inputs.T
            logits = linear[:-1]
            logits += previous * linear[-1]
            logits += np.tensordot(trust, shares, 1)
            logits += barred
            logits -= logits.max(axis=0)
            chosen, error = logits[logged], np.exp(logits, out=logits)
            total = error.sum(axis=0)
            loss = (np.log(total) - chosen).sum(dtype=float) + (penalty * slopes**2).sum() / 2
            error /= total
            error[logged] -= 1
            linear[-1] = np.einsum("ij,ij->j", error, previous)  # `linear` now holds every error
            by_slope = (linear @ inputs).T
            return loss, np.append(by_slope + penalty * slopes, np.tensordot(shares, error, 2)) * unit

        options = {"maxiter": 60, "ftol": 2e-5}
        with threadpool_limits(1):  # NumPy and SciPy each have a thread pool, and the two would fight at every step
            best = minimize(loss_and_gradient, np.zeros(len(unit)), jac=True, method="L-BFGS-B", options=options)
        return cls(counts, *unpack(best.x))

    def arrays(self) -> dict[str, np.ndarray]:
        return {f"clinicians.{name}": array for name, array in vars(self).items()}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(*(arrays[f"clinicians.{name}"] for name in ("counts", "slopes", "trust")))


def _inputs(traits: np.ndarray, step: np.ndarray, previous: np.ndarray) -> np.ndarray:
    clock = [np.ones(len(step)), step == 0, step == 1, np.log1p(step) - 2]
    return np.column_stack([traits, np.column_stack(clock).astype(np.float32), previous])


def _log_shares(counts: np.ndarray) -> np.ndarray:
    """How much likelier each action is in each state than overall, under a weak and under a strong prior."""
    overall = (counts.sum(axis=0) + 0.5) / (counts.sum() + 0.5 * counts.shape[1])
    totals = counts.sum(axis=1, keepdims=True)
    lifts = [(counts / overall + prior) / (totals + prior) for prior in PRIOR_STRENGTHS]
    return np.log(lifts).astype(np.float32)
