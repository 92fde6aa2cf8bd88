"""The clinicians' probability of each logged action: recorded, or estimated from other patients' stays."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from ns_agents.ope.boosting import boosted
from ns_envs.cohort import Cohort
from ns_envs.errors import InputError, unknown
from ns_envs.models.clinicians import ClinicianModel
from ns_envs.models.fitted import FittedModel
from ns_envs.numerics import at_most, group_means, nearest
from ns_envs.policy import logged_probs, one_hot, restrict

# Given the rows to learn from and the rows to predict, the probabilities of the latter.
Predictor = Callable[[np.ndarray, np.ndarray], np.ndarray]
PAPER_STATES, PAPER_SMOOTHING = 400, 0.01
CALIBRATION_BINS = 10


@dataclass(frozen=True)
class BehaviourFit:
    """How well a behaviour model predicts held-out patients.

    `calibration` has the predicted chance, the observed frequency and the size of each bin of predictions.
    """

    model: str
    log_loss: float
    calibration_error: float | None
    calibration: list[list[float]]


def _logistic(model: FittedModel, fold_of_row: np.ndarray) -> Predictor:
    cohort, state = model.cohort, model.state_of_row
    dose = cohort.actions / max(cohort.n_actions - 1, 1)
    expected = np.choose(fold_of_row, boosted(model, fold_of_row, [dose] * (fold_of_row.max() + 1)))
    traits = np.column_stack([model.states.traits(cohort.obs), special.logit(expected.clip(0.02, 0.98)).astype("f4")])
    columns = (traits, state, cohort.steps, cohort.prev_actions, cohort.allowed)
    return lambda seen, new: ClinicianModel.fit(cohort, traits, state, seen).probs(*(c[new] for c in columns))


def _kmeans(model: FittedModel, fold_of_row: np.ndarray) -> Predictor:
    """The paper's model for sepsis: action counts in 400 k-means states."""
    from sklearn.cluster import MiniBatchKMeans

    cohort = model.cohort
    scaled = model.states.encode(cohort.obs)
    sample = scaled[at_most(50_000, cohort.n_steps)]
    clusters = MiniBatchKMeans(min(PAPER_STATES, len(sample)), random_state=0).fit(sample)
    state = nearest(scaled, clusters.cluster_centers_)

    def predict(seen: np.ndarray, new: np.ndarray) -> np.ndarray:
        counts = np.full((PAPER_STATES, cohort.n_actions), PAPER_SMOOTHING)
        np.add.at(counts, (state[seen], cohort.actions[seen]), 1)
        return restrict(counts[state[new]], cohort.allowed[new])

    return predict


def _recurrent(model: FittedModel, fold_of_row: np.ndarray) -> Predictor:
    """The paper's model for oxygen: a classifier on the LSTM backbone."""
    from ns_agents.ope.cloning import RecurrentCloning

    def stays_of(rows: np.ndarray) -> Cohort:
        return model.cohort.select(np.unique(model.cohort.stay_of_row[rows]))

    return lambda seen, new: logged_probs(RecurrentCloning().fit(stays_of(seen), seed=0), stays_of(new))


MODELS = {"logistic": _logistic, "kmeans": _kmeans, "recurrent": _recurrent}


def propensities(name: str, model: FittedModel, fold_of_row: np.ndarray) -> tuple[np.ndarray, BehaviourFit]:
    cohort = model.cohort
    if name == "recorded":
        if cohort.propensity is None:
            raise InputError(f"{cohort.source} has no recorded propensities.")
        return cohort.propensity, BehaviourFit(name, float(-np.log(cohort.propensity).mean()), None, [])
    if name not in MODELS:
        raise unknown("behaviour model", name, ["recorded", *MODELS])
    predict, logged = MODELS[name](model, fold_of_row), np.empty(cohort.n_steps)
    predicted, observed = [], []
    for fold in np.unique(fold_of_row):
        rows = np.flatnonzero(fold_of_row == fold)
        probs = predict(np.flatnonzero(fold_of_row != fold), rows)
        logged[rows] = np.maximum(probs[np.arange(len(rows)), cohort.actions[rows]], 1e-12)
        some = at_most(20_000, len(rows))
        predicted.append(probs[some].ravel())
        observed.append(one_hot(cohort.actions[rows[some]], cohort.n_actions).ravel())
    calibration = _calibration(np.concatenate(predicted), np.concatenate(observed))
    error = (
        np.abs(calibration[:, 0] - calibration[:, 1])
        @ calibration[:, 2]
        / np.sum(calibration[:, 0] @ calibration[:, 2])
    )
    return logged, BehaviourFit(name, float(-np.log(logged).mean()), float(error / 2), calibration.tolist())


def _calibration(predicted: np.ndarray, observed: np.ndarray) -> np.ndarray:
    bins = np.minimum(predicted * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    table = np.column_stack([group_means(bins, predicted), group_means(bins, observed), np.bincount(bins)])
    return table[table[:, 2] > 0]
