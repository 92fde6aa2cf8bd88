"""The clinicians' policy, estimated from their log."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from ns_envs.cohort import Cohort
from ns_envs.numerics import at_most, shrunk_mean
from ns_envs.policy import one_hot, softmax

FIT_ROWS = 50_000  # a limit on time; the counts use every row
FOLDS = 5
PRIOR_STRENGTHS = (0.5, 20.0)  # a weak and a strong prior on each state's counts; the fit blends the two
JEFFREYS_COUNT = 0.5  # added to each action's overall count
# Ridge penalties. Features are many and noisy; the clock and repeating the last action are few and well measured.
FEATURE_PENALTY = 20.0
PREVIOUS_ACTION_PENALTY = 5.0
STRUCTURE_PENALTY = 0.05
FORBIDDEN_LOGIT = -1e9  # finite, so that it can be subtracted
TYPICAL_LOG_STEP = 2  # centring the clock on about the sixth step speeds the search
SEARCH_OPTIONS = {"maxiter": 60, "ftol": 2e-5}  # a limit on time


@dataclass(frozen=True)
class ClinicianModel:
    """A multinomial logit on the features, the time, the previous action and the counts of the patient's state.

    Repeating the previous action has slopes of its own, so starting and stopping a treatment can differ.
    Maximum likelihood calibrates it, because the counts that it is fitted on always come from other patients.

    Attributes:
        counts: `[states, actions]`, how often each action was logged in each state.
        slopes: `[inputs, actions + 1]`. The last column is for repeating the previous action.
        trust: The weight of the counts, under each prior strength.
    """

    counts: np.ndarray
    slopes: np.ndarray
    trust: np.ndarray

    def probs(
        self,
        traits: np.ndarray,
        state: np.ndarray,
        step: np.ndarray,
        prev_action: np.ndarray,
        allowed: np.ndarray,
    ) -> np.ndarray:
        """The clinicians' probabilities, `[batch, actions]`."""
        previous = one_hot(prev_action, allowed.shape[1]).astype(np.float32)
        linear = _inputs(traits, step, previous) @ self.slopes
        from_counts = np.tensordot(self.trust, _log_lifts(self.counts), 1)[state]
        return softmax(linear[:, :-1] + previous * linear[:, -1:] + from_counts, allowed)

    @classmethod
    def fit(cls, cohort: Cohort, traits: np.ndarray, state: np.ndarray, rows: np.ndarray) -> Self:
        """Fit on some `rows`. `traits` (from `States.traits`) and `state` cover all the cohort's."""
        fold = cohort.folds(FOLDS, seed=1)[cohort.stay_of_row]
        counts_by_fold = np.zeros((FOLDS, state.max() + 1, cohort.n_actions))
        np.add.at(counts_by_fold, (fold[rows], state[rows], cohort.actions[rows]), 1)
        counts = counts_by_fold.sum(axis=0)
        out_of_fold_lifts = np.stack([_log_lifts(counts - own) for own in counts_by_fold], axis=1)

        sample = rows[at_most(FIT_ROWS, len(rows))]
        lifts = out_of_fold_lifts[:, fold[sample], state[sample]]
        slopes, trust = _Likelihood(cohort, sample, traits[sample], lifts).maximise(counts.sum(axis=0) / counts.sum())
        return cls(counts, slopes, trust)

    def arrays(self) -> dict[str, np.ndarray]:
        return {f"clinicians.{name}": array for name, array in vars(self).items()}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(*(arrays[f"clinicians.{name}"] for name in ("counts", "slopes", "trust")))


class _Likelihood:
    """The penalised likelihood of the actions logged at some rows.

    Arrays have the actions before the rows, so that sums and maxima over actions run along whole rows of memory.
    """

    def __init__(self, cohort: Cohort, rows: np.ndarray, traits: np.ndarray, lifts: np.ndarray) -> None:
        previous = one_hot(cohort.prev_actions[rows], cohort.n_actions).astype(np.float32)
        self.inputs = _inputs(traits, cohort.steps[rows], previous)
        self.previous = previous.T.copy()
        self.lifts = lifts.swapaxes(1, 2).copy()
        self.forbidden = np.where(cohort.allowed[rows], 0, FORBIDDEN_LOGIT).astype(np.float32).T.copy()
        self.logged = (cohort.actions[rows], np.arange(len(rows)))
        self.penalty = np.full((self.inputs.shape[1], cohort.n_actions + 1), STRUCTURE_PENALTY)
        self.penalty[: traits.shape[1]] = FEATURE_PENALTY
        self.penalty[-cohort.n_actions :, :-1] = PREVIOUS_ACTION_PENALTY

    def maximise(self, action_shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best slopes and trust, by L-BFGS."""
        # Searching in units of each weight's rough standard error takes far fewer iterations.
        variance = np.append(action_shares, 0.5) / 2  # of choosing each action, then of repeating
        slope_curvature = np.outer((self.inputs**2).sum(axis=0), variance) + self.penalty
        trust_curvature = np.full(len(self.lifts), len(self.inputs))
        unit = np.append(slope_curvature, trust_curvature) ** -0.5

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self._loss_and_gradient(*self._unpack(point * unit))
            return loss, gradient * unit

        with threadpool_limits(1):  # NumPy and SciPy each have a thread pool, and the two would fight at every step
            best = minimize(objective, np.zeros(len(unit)), jac=True, method="L-BFGS-B", options=SEARCH_OPTIONS)
        return self._unpack(best.x * unit)

    def _unpack(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes, trust = np.split(weights.astype(np.float32), [self.penalty.size])
        return slopes.reshape(self.penalty.shape), trust

    def _loss_and_gradient(self, slopes: np.ndarray, trust: np.ndarray) -> tuple[float, np.ndarray]:
        """One buffer holds the logits and then the errors, with a last row for repeating."""
        buffer = slopes.T @ self.inputs.T
        logits = buffer[:-1]
        logits += self.previous * buffer[-1]
        logits += np.tensordot(trust, self.lifts, 1)
        logits += self.forbidden
        logits -= logits.max(axis=0)
        logged_logits = logits[self.logged]

        errors = np.exp(logits, out=logits)
        normaliser = errors.sum(axis=0)
        loss = (np.log(normaliser) - logged_logits).sum(dtype=float) + (self.penalty * slopes**2).sum() / 2
        errors /= normaliser
        errors[self.logged] -= 1
        buffer[-1] = np.einsum("ij,ij->j", errors, self.previous)
        slope_gradient = (buffer @ self.inputs).T + self.penalty * slopes
        trust_gradient = np.tensordot(self.lifts, errors, 2)
        return loss, np.append(slope_gradient, trust_gradient)


def _inputs(traits: np.ndarray, step: np.ndarray, previous: np.ndarray) -> np.ndarray:
    clock = [np.ones(len(step)), step == 0, step == 1, np.log1p(step) - TYPICAL_LOG_STEP]
    return np.column_stack([traits, np.column_stack(clock).astype(np.float32), previous])


def _log_lifts(counts: np.ndarray) -> np.ndarray:
    """How much likelier each action is in each state than overall: `[prior strengths, states, actions]`."""
    n_actions = counts.shape[1]
    overall = shrunk_mean(counts.sum(axis=0), counts.sum(), 1 / n_actions, JEFFREYS_COUNT * n_actions)
    visits = counts.sum(axis=1, keepdims=True)
    lifts = [shrunk_mean(counts / overall, visits, 1, strength) for strength in PRIOR_STRENGTHS]
    return np.log(lifts).astype(np.float32)
