"""The models of a log that no policy enters: the clinicians' choices, the prognosis, and drop-out.

All read the patient's history, are pooled over time, and are cross-fitted by patient (Chernozhukov et al., 2018):
no prediction comes from a model that was fitted, tuned or stopped on that patient.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ns_envs.cohort import Cohort
from ns_envs.errors import InputError
from ns_envs.models import clinicians, learners
from ns_envs.models.chart import Summary
from ns_envs.models.clinicians import FEW_ACTIONS, MAX_INTERACTING_READINGS
from ns_envs.models.datasets import VALIDATION_FOLDS, Dataset, LazyRows, Learner, Split
from ns_envs.models.history import History, main_directions
from ns_envs.models.positivity import expected_after_previous, holes
from ns_envs.numerics import group_means
from ns_envs.policy import one_hot

# More folds leave each model more to learn from, which only matters while rows are few.
MAX_FOLDS = 5
CHOICES_FOR_ALL_FOLDS = 200_000  # steps times actions
# Where fewer than this share of the unfinished stays go on, a cut is a time limit and not drop-out.
MIN_FOLLOWED_SHARE = 0.02


class LogModels:
    """Held-out predictions for every row of a cohort. Each model is fitted when first asked for.

    Args:
        cohort: The stays to predict for.
        training: Other patients' stays that the models may also learn from. They are used only where that lowers
            the loss on `cohort`'s validation patients, since another hospital's clinicians may differ. Any with the
            id of one of `cohort`'s patients are left out.
        seed: Deals the patients into folds.
    """

    def __init__(self, cohort: Cohort, training: Cohort | None = None, seed: int = 0) -> None:
        self.cohort = cohort
        self._seed = seed
        self._binned: dict[Any, Any] = {}
        self.history = History(cohort)
        self._pooled = self.history if training is None else History(_joined(cohort, training))
        n_patients = cohort.patient_codes.max() + 1
        wanted = np.clip(1 + CHOICES_FOR_ALL_FOLDS // (self._pooled.cohort.n_steps * cohort.n_actions), 2, MAX_FOLDS)
        self.fold_of_row = cohort.folds(min(wanted, n_patients), seed=seed)[cohort.stay_of_row]
        self._validates = cohort.folds(VALIDATION_FOLDS, seed=seed + 1)[cohort.stay_of_row] == VALIDATION_FOLDS - 1

    def with_rewards(self, rewards: np.ndarray, training: Cohort | None) -> "LogModels":
        """The models of the same stays with other rewards. `training` is None, or the same stays with such rewards."""
        models = LogModels(self.cohort.replace(rewards=rewards), training, self._seed)
        source = self.history if training is None else self._pooled
        source.lend_to(models._pooled)
        models._binned |= self._binned
        return models

    def free_memory(self) -> None:
        """Drop all that only a further fit would need. It would then be worked out again."""
        self._binned.clear()
        vars(self).pop("_dataset", None)
        if self._pooled is not self.history:
            self._pooled = History(self._pooled.cohort)

    def clinicians(self, classifier: Any = None, linear_only: bool = False) -> np.ndarray:
        """`[steps, actions]`: the chance that the clinicians give each action.

        Args:
            classifier: A scikit-learn classifier with `predict_proba`, in place of the default learners.
            linear_only: Keep the default learners to their multinomial logit.
        """
        history = self._pooled
        allowed = history.cohort.allowed[:, history.action_order.argsort()]
        data = replace(self._dataset, target=history.actions, allowed=allowed)
        if classifier is not None:
            candidates: list[Learner] = [partial(learners.with_estimator, classifier)]
        elif linear_only:
            candidates = [partial(learners.classify, linear_only=True)]
        else:
            candidates = clinicians.candidates(history.cohort, history.actions)
        probs = self._cross_fit(candidates, data, clinicians.choices(history.cohort))
        return probs[:, history.action_order]

    def prognosis(self, regressor: Any = None) -> np.ndarray:
        """Each row's expected return to go under usual care, learned from the stays that did not drop out.

        Args:
            regressor: A scikit-learn regressor, in place of the default learners.
        """
        learner = learners.regress if regressor is None else partial(learners.with_estimator, regressor)
        return self._return_to_go(learner, self._dataset)

    def prognosis_from_readings(self) -> np.ndarray:
        """As `prognosis`, without reading the treatments. An action then moves it only by moving the readings."""
        history = self._pooled
        readings = main_directions(history.readings, MAX_INTERACTING_READINGS)
        elapsed = history.clock[:, [1]] - history.clock[:, 1].mean()
        present = np.hstack([history.readings, history.clock, readings * elapsed])
        inputs = np.hstack([present, history.earlier_readings])
        return self._return_to_go(learners.regress, Dataset(inputs, present.shape[1], history.actions, history.states))

    def _return_to_go(self, learner: Learner, data: Dataset) -> np.ndarray:
        pooled = self._pooled.cohort
        followed_up = ~drops_out(pooled)[pooled.last_rows][pooled.stay_of_row]
        return self._cross_fit([learner], replace(data, target=pooled.returns_to_go()), followed_up)

    @cached_property
    def follow_up_weights(self) -> np.ndarray:
        """For each row, 0 if its stay drops out after it, and otherwise 1 over the chance that it did not.

        These are inverse probability of censoring weights (Robins and Finkelstein, 2000), scaled to average 1 at
        each step and action. Drop-out may depend on the history, the action and its reward.
        """
        cohort, history = self.cohort, self._pooled
        lost = drops_out(cohort)
        if not lost.any():
            return np.ones(cohort.n_steps)
        pooled, pooled_lost = history.cohort, drops_out(history.cohort)
        at_risk = pooled_lost | ~pooled.ends
        reward = pooled.rewards * at_risk / (pooled.rewards[at_risk].std() or 1)
        just_seen = np.column_stack([history.given, reward]).astype(np.float32)
        groups = None if history.states is None else history.states * cohort.n_actions + history.actions
        shared = self._dataset
        data = Dataset(
            inputs=LazyRows(lambda rows: np.hstack([just_seen[rows], shared.inputs[rows]]), pooled.n_steps),
            n_present=just_seen.shape[1] + shared.n_present,
            target=pooled_lost.astype(int),
            groups=groups,
            allowed=np.ones((pooled.n_steps, 2), bool),
        )
        stays_on = self._cross_fit([learners.classify], data, at_risk)[:, 0]
        rows = np.flatnonzero(at_risk[: cohort.n_steps])
        inverse = ~lost[rows] / stays_on[rows]
        stratum = cohort.steps[rows] * cohort.n_actions + cohort.actions[rows]
        weights = np.ones(cohort.n_steps)
        weights[rows] = inverse / np.maximum(group_means(stratum, inverse)[stratum], np.finfo(float).tiny)
        return weights

    def never_given(self, min_expected: float) -> np.ndarray:
        """`[steps, actions]`: where no patient with such readings got an action, though `min_expected` were due."""
        history = self.history
        expected = expected_after_previous(self.cohort)[:, history.action_order.argsort()]
        inputs = np.hstack([history.readings, history.previous_action, history.clock])
        return holes(inputs, history.given, expected, min_expected)[:, history.action_order]

    def never_followed(self, min_expected: float) -> np.ndarray:
        """The rows after which every patient with such readings and treatment drops out."""
        cohort, history = self.cohort, self.history
        found = drops_out(cohort)
        if not found.any():
            return found
        at_risk = found | ~cohort.ends
        inputs = np.hstack([history.readings, history.given, history.clock])[at_risk]
        observed = one_hot(found[at_risk].astype(int), 2)
        expected = np.broadcast_to(observed.mean(axis=0), observed.shape)
        found[at_risk] = holes(inputs, observed, expected, min_expected)[:, 0]
        return found

    @cached_property
    def _dataset(self) -> Dataset:
        """The inputs that all three models share."""
        history = self._pooled
        interacting = None
        if self.cohort.n_actions <= FEW_ACTIONS:
            interacting = main_directions(history.readings, MAX_INTERACTING_READINGS)

        def inputs_at(rows: np.ndarray) -> tuple[np.ndarray, int]:
            summary = Summary._make(getattr(history, part).take(rows, axis=0) for part in Summary._fields)
            return clinicians.inputs_of(summary, None if interacting is None else interacting.take(rows, axis=0))

        _, n_present = inputs_at(np.arange(0))
        inputs = LazyRows(lambda rows: inputs_at(rows)[0], history.cohort.n_steps)
        return Dataset(inputs, n_present, history.actions, history.states, binned=self._binned)

    def _cross_fit(self, candidates: list[Learner], data: Dataset, usable: np.ndarray | None = None) -> np.ndarray:
        """Predictions for the cohort's rows, by the best candidate in each fold, learned from the `usable` rows."""
        usable = np.ones(len(data.target), bool) if usable is None else usable
        classes = () if data.allowed is None else data.allowed.shape[1:]
        predictions = np.zeros((self.cohort.n_steps, *classes))
        for fold in np.unique(self.fold_of_row):
            splits = self._splits(self.fold_of_row == fold, usable)
            tried = [learner(data, split) for split in splits for learner in candidates]
            predictions[self.fold_of_row == fold] = min(tried, key=lambda one: one.validation_loss).values
        return predictions

    def _splits(self, held_out: np.ndarray, usable: np.ndarray) -> Iterator[Split]:
        """The cohort's other patients to learn from, and then those with the training stays."""
        own = len(held_out)
        others = ~held_out & usable[:own]
        if not others.any():  # a handful of patients, all of whom drop out or none of whom could
            others = ~held_out
        validates = others & self._validates
        if (validates == others).all():
            validates = np.zeros(own, bool)
        split = Split(np.flatnonzero(others & ~validates), np.flatnonzero(validates), np.flatnonzero(held_out))
        yield split
        if usable[own:].any():
            yield split._replace(fit=np.append(split.fit, own + np.flatnonzero(usable[own:])))


def drops_out(cohort: Cohort) -> np.ndarray:
    """The rows after which a stay was cut off while others were still followed."""
    cut = cohort.ends & ~cohort.terminated[cohort.stay_of_row]
    unfinished = cut | ~cohort.ends
    followed_share = group_means(cohort.steps[unfinished], ~cut[unfinished], cohort.lengths.max())
    return cut & (followed_share >= MIN_FOLLOWED_SHARE)[cohort.steps]


def _joined(cohort: Cohort, training: Cohort) -> Cohort:
    """The cohort's rows, then those of the training patients who are not in it."""
    if training.schema != cohort.schema:
        raise InputError(f"The training stays and {cohort.source} differ in their features or actions.")
    apart = ~np.isin(training.patients, cohort.patients)
    if not apart.any():
        return cohort
    parts = [cohort, training.select(apart)]
    names = ("obs", "actions", "rewards", "allowed", "patients", "terminated")
    arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    return Cohort(
        schema=cohort.schema,
        offsets=np.append(0, np.concatenate([part.lengths for part in parts]).cumsum()),
        **arrays,
    )
