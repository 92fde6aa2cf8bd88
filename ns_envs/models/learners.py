"""The default learners: a linear model, then boosted trees on what it missed, then counts where states recur.

Each stage is kept, and its strength chosen, only as far as it lowers the loss on validation patients. That is the
discrete Super Learner (van der Laan, Polley and Hubbard, 2007), with candidates that build on each other.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ns_envs.models import predictors
from ns_envs.models.datasets import Dataset, Prediction, Split
from ns_envs.models.predictors import Classifier, Hurdle, Linear, Regressor
from ns_envs.models.trees import LIGHTGBM_SETTINGS, Trees, on_grid
from ns_envs.numerics import row_hashes, shrunk_mean
from ns_envs.policy import one_hot, restrict

# The candidates that the validation loss chooses among.
LOGIT_INVERSE_PENALTIES = (0.02, 1.0)
RIDGE_PENALTIES = 10.0 ** np.arange(-1, 7)
COUNT_PRIOR_STRENGTHS = 4.0 ** np.arange(-1, 7)
CLEAR_LEAD = 3.0  # in standard errors; a patient's rows are counted as if they were independent, so 2 would be too few
UNSEEN_CLASS_ROWS = 0.5  # every class gets so many rows' worth of probability, so that none is impossible

# What bounds the time of one fit.
MAX_TREES = 200
LOGIT_ITERATIONS, LOGIT_TOLERANCE = 50, 3e-4
PATIENCE = 4

Scores = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from some rows' inputs and their positions


def log_loss(probs: np.ndarray, target: np.ndarray) -> float:
    return float(-_log_likelihoods(probs, target).sum() / max(len(target), 1))


def _log_likelihoods(probs: np.ndarray, target: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probs[np.arange(len(target)), target], np.finfo(float).tiny))


def squared_loss(values: np.ndarray, target: np.ndarray) -> float:
    return float(((values - target) ** 2).sum() / max(len(target), 1))


def classify(data: Dataset, split: Split, linear_only: bool = False) -> Prediction:
    """The probability of each class."""
    assert data.allowed is not None
    allowed, validate = data.allowed, split.validate
    fit = data.affordable(split.fit)

    def loss(probs: np.ndarray) -> float:
        return log_loss(probs, data.target[validate])

    model = _logit(data, split.fit, data.affordable(validate))
    if data.boosts and not linear_only and allowed.shape[1] > 1:
        model = replace(model, trees=_boosted_logit(data, fit, validate, model))
    probs = data.predictions(model, split)
    if linear_only or data.groups is None:
        return Prediction(probs[split.predict], loss(probs[validate]), model)

    # Poisson-gamma shrinkage of each state's observed over expected counts (Clayton and Kaldor, 1987).
    groups = data.groups

    def counts(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        observed = one_hot(data.target[rows], allowed.shape[1])
        return _group_sums(groups, rows, observed), _group_sums(groups, rows, probs[rows])

    def corrected(rows: np.ndarray, lifts: np.ndarray) -> np.ndarray:
        return restrict(probs[rows] * lifts[groups[rows]], allowed[rows])

    fitted = counts(split.fit)
    best_loss, strength = min((loss(corrected(validate, shrunk_mean(*fitted, 1, k))), k) for k in COUNT_PRIOR_STRENGTHS)
    lifts = shrunk_mean(*counts(np.append(split.fit, validate)), 1, strength)
    return Prediction(corrected(split.predict, lifts), best_loss, replace(model, lifts=lifts))


def classify_in_two_parts(previous: np.ndarray, data: Dataset, split: Split) -> Prediction:
    """Whether the `previous` class (-1 if none) repeats, and if not which follows: a hurdle model (Mullahy, 1986).

    All classes then share what is learned about repeating, which pays where there are many and they seldom change.
    """
    assert data.allowed is not None
    options, others = predictors.hurdle_masks(previous, data.allowed)
    repeats = data.target == previous
    changes = Split(split.fit[~repeats[split.fit]], split.validate[~repeats[split.validate]], split.predict)
    whether = classify(replace(data, target=repeats.astype(int), allowed=options), split)
    which = classify(replace(data, allowed=others), changes)
    probs = predictors.hurdle_probs(whether.values, which.values, previous[split.predict])
    changing_share = len(changes.validate) / max(len(split.validate), 1)
    loss = whether.validation_loss + changing_share * which.validation_loss
    return Prediction(probs, loss, Hurdle(whether.model, which.model))


def regress(data: Dataset, split: Split) -> Prediction:
    """The expected target."""
    validate, fit = split.validate, data.affordable(split.fit)

    def loss(values: np.ndarray) -> float:
        return squared_loss(values, data.target[validate])

    linear = _ridge(data, fit, data.affordable(validate))
    trees = _boosted(data, fit, validate, lambda inputs, _: linear(inputs), {"objective": "l2"})
    model = Regressor(linear, trees)
    values = data.predictions(model, split)
    if data.groups is None:
        return Prediction(values[split.predict], loss(values[validate]), model)
    groups = data.groups

    def residuals(rows: np.ndarray) -> np.ndarray:
        return _group_sums(groups, rows, np.column_stack([(data.target - values)[rows], np.ones(len(rows))])).T

    def corrected(rows: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        return values[rows] + shifts[groups[rows]]

    total, count = residuals(split.fit)
    losses = {k: loss(corrected(validate, shrunk_mean(total, count, 0, k))) for k in COUNT_PRIOR_STRENGTHS}
    strength = min(losses, key=losses.__getitem__)
    total, count = residuals(np.append(split.fit, validate))
    shifts = shrunk_mean(total, count, 0, strength)
    return Prediction(corrected(split.predict, shifts), losses[strength], replace(model, shifts=shifts))


def with_estimator(estimator: Any, data: Dataset, split: Split) -> Prediction:
    """The predictions of a fresh copy of a scikit-learn classifier or regressor."""
    from sklearn.base import clone

    fit = data.affordable(split.fit)
    fitted = clone(estimator).fit(data.inputs[fit], data.target[fit])
    rows, wanted = np.append(split.validate, split.predict), data.target[split.validate]
    if data.allowed is None:
        values = fitted.predict(data.inputs[rows])
        return Prediction(values[len(wanted) :], squared_loss(values[: len(wanted)], wanted), fitted)
    probs = np.full((len(rows), data.allowed.shape[1]), UNSEEN_CLASS_ROWS / len(fit))
    probs[:, fitted.classes_] += fitted.predict_proba(data.inputs[rows])
    probs = restrict(probs, data.allowed[rows])
    return Prediction(probs[len(wanted) :], log_loss(probs[: len(wanted)], wanted), fitted)


def _group_sums(groups: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A row for each group, and a last row of zeros, which group -1 then finds."""
    sums = np.column_stack([np.bincount(groups[rows] + 1, column, groups.max() + 2) for column in values.T])
    return np.vstack([sums[1:], np.zeros(values.shape[1])])


def _logit(data: Dataset, fit: np.ndarray, validate: np.ndarray) -> Classifier:
    """The best of the multinomial logits on nothing, on the present and on the whole history."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    assert data.allowed is not None
    n_classes = data.allowed.shape[1]
    floor = UNSEEN_CLASS_ROWS / max(len(fit), 1)
    shares = np.bincount(data.target[fit], minlength=n_classes) / max(len(fit), 1)
    constant = Classifier(Linear(np.zeros((0, n_classes), np.float32), predictors.log_probs(shares)), floor)
    if not len(validate):
        return constant
    held_out = (data.inputs[validate], data.allowed[validate])

    def logit(width: int, inverse_penalty: float, rows: np.ndarray = fit) -> Classifier:
        rows = data.affordable(rows, width)
        if len(np.unique(data.target[rows])) < 2:
            return constant
        model = LogisticRegression(C=inverse_penalty, max_iter=LOGIT_ITERATIONS, tol=LOGIT_TOLERANCE)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # stopping early only shrinks
            model.fit(data.inputs[rows][:, :width], data.target[rows])
        return Classifier(_log_odds(model, n_classes), floor)

    def loss(candidate: Classifier) -> float:
        return log_loss(candidate(*held_out), data.target[validate])

    of_present = {strength: logit(data.n_present, strength) for strength in LOGIT_INVERSE_PENALTIES}
    strength = min(of_present, key=lambda strength: loss(of_present[strength]))
    best = min(constant, of_present[strength], logit(data.inputs.shape[1], strength), key=loss)
    if not data.imitates or len(fit) >= data.max_rows:
        return best
    least_shrunk = of_present[max(of_present)]
    lead = _log_likelihoods(best(*held_out), data.target[validate])
    lead -= _log_likelihoods(least_shrunk(*held_out), data.target[validate])
    if lead.sum() > CLEAR_LEAD * np.linalg.norm(lead - lead.mean()):
        return best
    return logit(data.n_present, max(of_present), np.append(fit, validate))


def _log_odds(fitted: Any, n_classes: int) -> Linear:
    """The weights of a scikit-learn logit, for all classes. Of two classes, it holds only the second's."""
    slopes = np.zeros((fitted.n_features_in_, n_classes), np.float32)
    intercept = np.full(n_classes, -np.inf, np.float32)
    intercept[fitted.classes_] = 0
    with_weights = fitted.classes_[-len(fitted.coef_) :]
    slopes[:, with_weights] = fitted.coef_.T
    intercept[with_weights] = fitted.intercept_
    return Linear(slopes, intercept)


def _ridge(data: Dataset, fit: np.ndarray, validate: np.ndarray) -> Linear:
    """The best of the ridge regressions on the present and on the whole history."""
    from sklearn.linear_model import Ridge

    centre = data.target[fit].mean()
    if not len(validate):
        return Linear(np.zeros(0, np.float32), np.asarray(centre))
    targets = np.tile((data.target[fit] - centre)[:, None], len(RIDGE_PENALTIES))  # one fit tries every penalty
    inputs = data.inputs[fit]
    candidates: list[Linear] = []
    for width in sorted({data.n_present, data.inputs.shape[1]}):
        ridges = Ridge(RIDGE_PENALTIES, copy_X=False).fit(inputs[:, :width].astype(float), targets)
        candidates += map(Linear, ridges.coef_.astype(np.float32), ridges.intercept_ + centre)
    held_out = data.inputs[validate]
    return min(candidates, key=lambda candidate: squared_loss(candidate(held_out), data.target[validate]))


def _boosted_logit(data: Dataset, fit: np.ndarray, validate: np.ndarray, logit: Classifier) -> Trees | None:
    """Trees to add to a logit's log odds."""
    assert data.allowed is not None
    allowed = data.allowed

    def log_probs(inputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return predictors.log_probs(logit(inputs, allowed[rows]))

    def log_odds(inputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.diff(log_probs(inputs, rows))[:, 0]

    if allowed.shape[1] == 2:  # one tree a round is enough
        return _boosted(data, fit, validate, log_odds, {"objective": "binary"})
    return _boosted(data, fit, validate, log_probs, {"objective": "multiclass", "num_class": allowed.shape[1]})


def _boosted(
    data: Dataset, fit: np.ndarray, validate: np.ndarray, scores_of: Scores, objective: dict[str, Any]
) -> Trees | None:
    """As many rounds of LightGBM, added to a first model's scores, as lower the validation loss. None if none does."""
    import lightgbm

    validate = data.affordable(validate)
    if min(len(fit), len(validate)) < LIGHTGBM_SETTINGS["min_data_in_leaf"]:
        return None

    exact = data.inputs[fit]
    inputs = exact if data.protected is None else on_grid(exact)
    held_out = data.inputs[validate]
    training, validation = _binned(data, inputs, held_out)
    _set_targets(training, data.target[fit], scores_of(exact, fit))
    _set_targets(validation, data.target[validate], scores_of(held_out, validate))
    booster = lightgbm.Booster(LIGHTGBM_SETTINGS | objective, training)
    booster.add_valid(validation, "validation")
    losses = [booster.eval_valid()[0][2]]
    while len(losses) <= max(MAX_TREES // booster.num_model_per_iteration(), PATIENCE):
        if len(losses) - np.argmin(losses) > PATIENCE:
            break
        booster.update()
        losses.append(booster.eval_valid()[0][2])
    rounds = int(np.argmin(losses))
    if not rounds:
        return None
    if data.protected is None:
        return Trees.of(booster, rounds)
    return Trees.protected(booster, rounds, inputs, data.protected[fit])


def _binned(data: Dataset, inputs: np.ndarray, held_out: np.ndarray) -> tuple[Any, Any]:
    """LightGBM's tables of the rows to fit on and to validate on."""
    import lightgbm

    key = (row_hashes(inputs).tobytes(), row_hashes(held_out).tobytes())
    if key not in data.binned:
        training = lightgbm.Dataset(inputs, params=LIGHTGBM_SETTINGS).construct()
        validation = lightgbm.Dataset(held_out, reference=training, params=LIGHTGBM_SETTINGS).construct()
        data.binned[key] = (training, validation)
    return data.binned[key]


def _set_targets(table: Any, target: np.ndarray, scores: np.ndarray) -> None:
    table.set_label(target)
    table.set_field("init_score", None)  # an earlier target's may have been for another number of classes
    table.set_init_score(scores)
