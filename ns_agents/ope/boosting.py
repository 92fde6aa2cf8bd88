"""Boosted trees on a step's history.

A linear model misses a confounder that acts through a curve, a gap or an earlier reading. On observational logs,
trees therefore back up both the forecast of the outcome and the model of the clinicians.
"""

import numpy as np

from ns_envs.models.fitted import FittedModel
from ns_envs.numerics import at_most

FIT_ROWS = 15_000
MIN_PATIENTS = 100


def boosted(model: FittedModel, fold_of_row: np.ndarray, targets: list[np.ndarray]) -> list[np.ndarray]:
    """For each fold k, a prediction of `targets[k]` at every row, by trees fitted without that fold."""
    cohort, n_folds = model.cohort, len(targets)
    if cohort.patient_codes.max() < MIN_PATIENTS:
        return [np.zeros(cohort.n_steps) for _ in targets]
    from sklearn.ensemble import HistGradientBoostingRegressor

    now = model.states.encode(cohort.obs)
    first, changing = cohort.first_rows[cohort.stay_of_row], np.flatnonzero(~cohort.static_features)

    def history(rows: np.ndarray) -> np.ndarray:
        before = (now[earlier][:, changing] for earlier in (first[rows], np.maximum(rows - 1, first[rows])))
        return np.column_stack([now[rows], *before, cohort.steps[rows], cohort.prev_actions[rows]])

    rows, units, fitted = at_most(FIT_ROWS, cohort.n_steps), [target.std() or 1.0 for target in targets], []
    inputs = history(rows)
    for fold, (target, unit) in enumerate(zip(targets, units, strict=True)):
        place, wanted = (fold_of_row[rows] - fold) % n_folds, target[rows] / unit  # 0 is held out, and 1 validates
        trees = HistGradientBoostingRegressor(
            learning_rate=0.5,
            max_leaf_nodes=5,
            min_samples_leaf=int(20 * max(len(rows) / len(cohort), 1)),
            max_bins=64,
            early_stopping=True,
            n_iter_no_change=3,
            tol=1e-4,
            random_state=0,
        )
        fitted.append(
            trees.fit(inputs[place > 1], wanted[place > 1], X_val=inputs[place == 1], y_val=wanted[place == 1])
        )
    blocks = map(history, np.array_split(np.arange(cohort.n_steps), 1 + cohort.n_steps // 100_000))
    return list(np.array(units)[:, None] * np.hstack([[trees.predict(block) for trees in fitted] for block in blocks]))
