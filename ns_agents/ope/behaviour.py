"""The clinicians' probability of each action: recorded, or estimated from other patients' stays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ns_envs.cohort import Cohort
from ns_envs.errors import InputError, unknown
from ns_envs.models.learners import log_loss
from ns_envs.models.log_models import LogModels
from ns_envs.numerics import at_most, group_means, nearest
from ns_envs.policy import logged_probs, one_hot, restrict

RECORDED, LEARNED = "recorded", "learned"
PAPER_STATES, PAPER_SMOOTHING = 400, 0.01
CLUSTERING_ROWS = 50_000
CALIBRATION_BINS, CALIBRATION_ROWS = 10, 100_000


@dataclass(frozen=True, repr=False)
class BehaviourFit:
    """How well the model of the clinicians predicts held-out patients.

    Attributes:
        model: Its name, or "recorded".
        log_loss: The mean negative log probability of the logged actions.
        calibration_error: The share of probability that it misplaces, over the bins. None if recorded.
        calibration: For each bin of predictions: the predicted chance, the observed frequency and the size.
    """

    model: str
    log_loss: float
    calibration_error: float | None
    calibration: list[list[float]]

    def __repr__(self) -> str:
        return f"<BehaviourFit {self.model}: log loss {self.log_loss:.3f}>"

    @classmethod
    def recorded(cls, cohort: Cohort) -> "BehaviourFit":
        if cohort.propensity is None:
            raise InputError(f"{cohort.source} has no recorded propensities.")
        return cls(RECORDED, float(-np.log(cohort.propensity).mean()), None, [])

    @classmethod
    def of(cls, model: Any, probs: np.ndarray, cohort: Cohort) -> "BehaviourFit":
        """From a model's held-out probabilities of every action."""
        rows = at_most(CALIBRATION_ROWS, cohort.n_steps)
        predicted = probs[rows].ravel()
        observed = one_hot(cohort.actions[rows], cohort.n_actions).ravel()
        bins = np.minimum(predicted * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        table = np.column_stack([group_means(bins, predicted), group_means(bins, observed), np.bincount(bins)])
        # Probability that is missing from one action is in excess on another, and so counts twice.
        error = np.abs(table[:, 0] - table[:, 1]) @ table[:, 2] / (2 * len(rows))
        name = model if isinstance(model, str) else type(model).__name__
        return cls(name, log_loss(probs, cohort.actions), float(error), table[table[:, 2] > 0].tolist())


def _kmeans(models: LogModels) -> np.ndarray:
    """The NurSpecialist paper's model for sepsis: action counts in 400 k-means states."""
    from sklearn.cluster import MiniBatchKMeans

    cohort, readings = models.cohort, models.history.readings
    sample = readings[at_most(CLUSTERING_ROWS, cohort.n_steps)]
    clusters = MiniBatchKMeans(min(PAPER_STATES, len(sample)), random_state=0).fit(sample)
    state = nearest(readings, clusters.cluster_centers_)
    by_fold = np.zeros((models.fold_of_row.max() + 1, PAPER_STATES, cohort.n_actions))
    np.add.at(by_fold, (models.fold_of_row, state, cohort.actions), 1)
    of_other_folds = by_fold.sum(axis=0) - by_fold
    return restrict(of_other_folds[models.fold_of_row, state] + PAPER_SMOOTHING, cohort.allowed)


def _recurrent(models: LogModels) -> np.ndarray:
    """The NurSpecialist paper's model for oxygen: a classifier on the LSTM backbone."""
    from ns_agents.ope.cloning import RecurrentCloning

    cohort = models.cohort
    probs = np.empty((cohort.n_steps, cohort.n_actions))
    for fold in np.unique(models.fold_of_row):
        held_out = models.fold_of_row == fold
        stays = held_out[cohort.first_rows]
        probs[held_out] = logged_probs(RecurrentCloning().fit(cohort.select(~stays), seed=0), cohort.select(stays))
    return probs


MODELS: dict[str, Callable[[LogModels], np.ndarray]] = {
    LEARNED: LogModels.clinicians,
    "logistic": lambda models: models.clinicians(linear_only=True),
    "kmeans": _kmeans,
    "recurrent": _recurrent,
}


def held_out_probs(behaviour: Any, models: LogModels) -> np.ndarray:
    """`[steps, actions]` from a model's name, or from a scikit-learn classifier."""
    if hasattr(behaviour, "predict_proba"):
        return models.clinicians(behaviour)
    if not isinstance(behaviour, str):
        kind = type(behaviour).__name__
        raise InputError(f"behaviour takes a name or a scikit-learn classifier with predict_proba, not a {kind}.")
    if behaviour not in MODELS:
        raise unknown("behaviour model", behaviour, [RECORDED, *MODELS])
    return MODELS[behaviour](models)
