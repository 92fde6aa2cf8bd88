"""The default learners: a linear model, then boosted trees on what it missed, then counts where states recur.

Each stage is kept, and its strength chosen, only as far as it lowers the loss on validation patients. That is the
discrete Super Learner (van der Laan, Polley and Hubbard, 2007), with candidates that build on each other.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ns_envs.numerics import at_most, shrunk_mean
from ns_envs.policy import one_hot, restrict, softmax

# The candidates that the validation loss chooses among.
LOGIT_INVERSE_PENALTIES = (0.02, 1.0)
RIDGE_PENALTIES = 10.0 ** np.arange(-1, 7)
COUNT_PRIOR_STRENGTHS = 4.0 ** np.arange(-1, 7)

# What bounds the time of one fit.
MAX_FIT_ROWS = 60_000
MAX_FIT_CELLS = 6_000_000
MAX_TREES = 200
LOGIT_ITERATIONS, LOGIT_TOLERANCE = 50, 3e-4
PATIENCE = 4
TREES = {
    "learning_rate": 0.25,
    "num_leaves": 6,
    "max_bin": 63,
    "bin_construct_sample_cnt": 3000,
    "min_data_in_leaf": 40,
    "lambda_l2": 5.0,
    "force_col_wise": True,
    "deterministic": True,
    "num_threads": 1,
    "verbosity": -1,
}


class Split(NamedTuple):
    """Rows to fit on, to choose among candidates on, and to predict. No patient is in two of them."""

    fit: np.ndarray
    validate: np.ndarray
    predict: np.ndarray


@dataclass(frozen=True)
class Dataset:
    """One thing to predict at each row.

    Attributes:
        inputs: `[rows, columns]`, the whole history.
        n_present: How many leading columns describe the present. A model of them alone is a candidate.
        target: A class number or a quantity.
        groups: A number for each recurring state, if there are any.
        allowed: For classes, `[rows, classes]`: those that can occur.
    """

    inputs: np.ndarray
    n_present: int
    target: np.ndarray
    groups: np.ndarray | None = None
    allowed: np.ndarray | None = None

    def affordable(self, rows: np.ndarray, width: int = 0) -> np.ndarray:
        """As many of `rows` as one fit has time for, on `width` columns or else on all."""
        return rows[at_most(min(MAX_FIT_ROWS, MAX_FIT_CELLS // (width or self.inputs.shape[1])), len(rows))]


class Prediction(NamedTuple):
    """Predictions for a split's `predict` rows, and the loss on its `validate` rows."""

    values: np.ndarray
    validation_loss: float


def log_loss(probs: np.ndarray, target: np.ndarray) -> float:
    logged = probs[np.arange(len(target)), target]
    return float(-np.log(np.maximum(logged, np.finfo(float).tiny)).sum() / max(len(target), 1))


def squared_loss(values: np.ndarray, target: np.ndarray) -> float:
    return float(((values - target) ** 2).sum() / max(len(target), 1))


def classify(data: Dataset, split: Split, linear_only: bool = False) -> Prediction:
    """The probability of each class."""
    assert data.allowed is not None
    allowed, validate = data.allowed, split.validate
    fit = data.affordable(split.fit)

    def loss(probs: np.ndarray) -> float:
        return log_loss(probs, data.target[validate])

    probs = _logit(data, split.fit, data.affordable(validate))
    if not linear_only and allowed.shape[1] > 1:
        settings = {"objective": "multiclass", "num_class": allowed.shape[1]}
        scores = np.log(np.maximum(probs, np.finfo(np.float32).tiny))
        if allowed.shape[1] == 2:  # one tree a round is enough
            log_odds = _boosted(data, fit, validate, scores[:, 1] - scores[:, 0], {"objective": "binary"})
            probs = softmax(np.column_stack([np.zeros(len(log_odds)), log_odds]), allowed)
        else:
            probs = softmax(_boosted(data, fit, validate, scores, settings), allowed)
    if linear_only or data.groups is None:
        return Prediction(probs[split.predict], loss(probs[validate]))

    # Poisson-gamma shrinkage of each state's observed over expected counts (Clayton and Kaldor, 1987).
    groups = data.groups

    def counts(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        observed = one_hot(data.target[rows], allowed.shape[1])
        return _group_sums(groups, rows, observed), _group_sums(groups, rows, probs[rows])

    def corrected(rows: np.ndarray, observed: np.ndarray, expected: np.ndarray, strength: float) -> np.ndarray:
        return restrict(probs[rows] * shrunk_mean(observed, expected, 1.0, strength)[groups[rows]], allowed[rows])

    fitted = counts(split.fit)
    best_loss, strength = min((loss(corrected(validate, *fitted, k)), k) for k in COUNT_PRIOR_STRENGTHS)
    return Prediction(corrected(split.predict, *counts(np.append(split.fit, validate)), strength), best_loss)


def classify_in_two_parts(previous: np.ndarray, data: Dataset, split: Split) -> Prediction:
    """Whether the `previous` class (-1 if none) repeats, and if not which follows: a hurdle model (Mullahy, 1986).

    All classes then share what is learned about repeating, which pays where there are many and they seldom change.
    """
    assert data.allowed is not None
    is_previous = one_hot(previous, data.allowed.shape[1]).astype(bool)
    others = data.allowed & ~is_previous
    options = np.column_stack([others.any(axis=1), (data.allowed & is_previous).any(axis=1)])
    repeats = data.target == previous
    changes = Split(split.fit[~repeats[split.fit]], split.validate[~repeats[split.validate]], split.predict)
    whether = classify(replace(data, target=repeats.astype(int), allowed=options), split)
    which = classify(replace(data, allowed=others | ~options[:, :1]), changes)
    probs = whether.values[:, :1] * which.values + whether.values[:, 1:] * is_previous[split.predict]
    changing_share = len(changes.validate) / max(len(split.validate), 1)
    return Prediction(probs, whether.validation_loss + changing_share * which.validation_loss)


def regress(data: Dataset, split: Split) -> Prediction:
    """The expected target."""
    validate, fit = split.validate, data.affordable(split.fit)

    def loss(values: np.ndarray) -> float:
        return squared_loss(values, data.target[validate])

    values = _ridge(data, fit, data.affordable(validate))
    values = _boosted(data, fit, validate, values, {"objective": "l2"})
    if data.groups is None:
        return Prediction(values[split.predict], loss(values[validate]))
    groups = data.groups

    def residuals(rows: np.ndarray) -> np.ndarray:
        return _group_sums(groups, rows, np.column_stack([(data.target - values)[rows], np.ones(len(rows))])).T

    def corrected(rows: np.ndarray, total: np.ndarray, count: np.ndarray, strength: float) -> np.ndarray:
        return values[rows] + shrunk_mean(total, count, 0.0, strength)[groups[rows]]

    total, count = residuals(split.fit)
    best_loss, strength = min((loss(corrected(validate, total, count, k)), k) for k in COUNT_PRIOR_STRENGTHS)
    total, count = residuals(np.append(split.fit, validate))
    return Prediction(corrected(split.predict, total, count, strength), best_loss)


def with_estimator(estimator: Any, data: Dataset, split: Split) -> Prediction:
    """The predictions of a fresh copy of a scikit-learn classifier or regressor."""
    from sklearn.base import clone

    fit = data.affordable(split.fit)
    fitted = clone(estimator).fit(data.inputs[fit], data.target[fit])
    rows, wanted = np.append(split.validate, split.predict), data.target[split.validate]
    if data.allowed is None:
        values = fitted.predict(data.inputs[rows])
        return Prediction(values[len(wanted) :], squared_loss(values[: len(wanted)], wanted))
    probs = _all_classes(fitted, data, rows, len(fit))
    return Prediction(probs[len(wanted) :], log_loss(probs[: len(wanted)], wanted))


def _group_sums(groups: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(groups[rows], column, groups.max() + 1) for column in values.T])


def _all_classes(fitted: Any, data: Dataset, rows: np.ndarray | slice, n_fit: int) -> np.ndarray:
    """A classifier's probabilities, with half a row's worth for every class so that none is impossible."""
    assert data.allowed is not None
    inputs = data.inputs[rows, : fitted.n_features_in_] if hasattr(fitted, "n_features_in_") else data.inputs[rows]
    probs = np.full((len(inputs), data.allowed.shape[1]), 0.5 / n_fit)
    probs[:, fitted.classes_] += fitted.predict_proba(inputs)
    return restrict(probs, data.allowed[rows])


def _logit(data: Dataset, fit: np.ndarray, validate: np.ndarray) -> np.ndarray:
    """At every row, the best of the multinomial logits on nothing, on the present and on the whole history."""
    from sklearn.dummy import DummyClassifier
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    def logit(width: int, inverse_penalty: float) -> Any:
        rows = data.affordable(fit, width)
        if len(np.unique(data.target[rows])) == 1:
            return constant
        model = LogisticRegression(C=inverse_penalty, max_iter=LOGIT_ITERATIONS, tol=LOGIT_TOLERANCE)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # stopping early only shrinks
            return model.fit(data.inputs[rows, :width], data.target[rows])

    def loss(candidate: Any) -> float:
        return log_loss(_all_classes(candidate, data, validate, len(fit)), data.target[validate])

    best = constant = DummyClassifier().fit(data.inputs[fit, :1], data.target[fit])
    if len(validate):
        of_present = {strength: logit(data.n_present, strength) for strength in LOGIT_INVERSE_PENALTIES}
        strength = min(of_present, key=lambda strength: loss(of_present[strength]))
        best = min(constant, of_present[strength], logit(data.inputs.shape[1], strength), key=loss)
    return _all_classes(best, data, slice(None), len(fit))


def _ridge(data: Dataset, fit: np.ndarray, validate: np.ndarray) -> np.ndarray:
    """At every row, the best of the ridge regressions on the present and on the whole history."""
    from sklearn.linear_model import Ridge

    centre = data.target[fit].mean()
    if not len(validate):
        return np.full(len(data.target), centre)
    targets = np.tile((data.target[fit] - centre)[:, None], len(RIDGE_PENALTIES))  # one fit tries every penalty
    candidates: list[tuple[np.ndarray, float]] = []
    for width in sorted({data.n_present, data.inputs.shape[1]}):
        ridges = Ridge(RIDGE_PENALTIES).fit(data.inputs[fit, :width].astype(float), targets)
        candidates += zip(ridges.coef_.astype(np.float32), ridges.intercept_ + centre, strict=True)

    def predict(candidate: tuple[np.ndarray, float], inputs: np.ndarray) -> np.ndarray:
        slopes, intercept = candidate
        return (inputs[:, : len(slopes)] @ slopes).astype(float) + intercept

    held_out = data.inputs[validate]
    best = min(candidates, key=lambda one: squared_loss(predict(one, held_out), data.target[validate]))
    return predict(best, data.inputs)


def _boosted(
    data: Dataset, fit: np.ndarray, validate: np.ndarray, scores: np.ndarray, objective: dict[str, Any]
) -> np.ndarray:
    """`scores` at every row, plus as many rounds of LightGBM as lower the validation loss."""
    import lightgbm

    validate = data.affordable(validate)
    if min(len(fit), len(validate)) < TREES["min_data_in_leaf"]:
        return scores

    def dataset(rows: np.ndarray, reference: Any = None) -> Any:
        inputs, target = data.inputs[rows], data.target[rows]
        return lightgbm.Dataset(inputs, target, init_score=scores[rows], reference=reference, params=TREES)

    training = dataset(fit)
    booster = lightgbm.Booster(TREES | objective, training)
    booster.add_valid(dataset(validate, training), "validation")
    losses = [booster.eval_valid()[0][2]]
    while len(losses) <= max(MAX_TREES // booster.num_model_per_iteration(), PATIENCE):
        if len(losses) - np.argmin(losses) > PATIENCE:
            break
        booster.update()
        losses.append(booster.eval_valid()[0][2])
    rounds = int(np.argmin(losses))
    if not rounds:
        return scores
    return scores + booster.predict(data.inputs, num_iteration=rounds, raw_score=True, num_threads=1)
