"""Fitting the stages of the advantages in turn, from the sharpest target to the one that assumes least."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ns_agents.algos.advantages import boosted, model, terms
from ns_agents.algos.advantages.linear import Candidate, LinearForms
from ns_agents.algos.advantages.model import BOOSTED, BoostedCorrection, LinearCorrection, Situation, Stage
from ns_agents.algos.advantages.training import Target, TrainingLog

# In standard errors, on validation patients: how clearly a correction must predict its target. Trees are stopped on
# the same patients, which flatters them.
MIN_Z, MIN_Z_OF_TREES = 2.0, 3.0
# How clearly it must beat the stages so far, which rest on a sharper target. About eight corrections are tried after
# the first stage, and this is Bonferroni's one-sided limit for so many at 5%.
MIN_Z_TO_REPLACE = 2.5
NEARLY_AS_CLEAR = 0.8  # the first stage is that of the first target whose z score has this share of the highest
# If the actions show in how stays end with this share of the z score of their course, the course alone would mislead.
TELLING_ENDINGS = 0.5
MIN_SCALE = 0.25  # a target that would shrink the stages so far to this share of themselves has refuted them


@dataclass(frozen=True)
class Learned:
    """Stages that were fitted to all patients, and what each fold got from the others.

    Attributes:
        log: The training stays.
        stages: The model.
        held_out: `[steps, actions]`, each fold's advantages.
        held_out_linear_part: The part of them that is not from trees.
    """

    log: TrainingLog
    stages: tuple[Stage, ...]
    held_out: np.ndarray
    held_out_linear_part: np.ndarray

    @classmethod
    def nothing(cls, log: TrainingLog) -> Self:
        """Usual care."""
        zeros = np.zeros(log.usual.shape)
        return cls(log, (), zeros, zeros)

    def followed_by(self, stage: Stage, held_out: np.ndarray) -> "Learned":
        """With one more stage, after which each fold's advantages are `held_out`."""
        linear_part = self.held_out_linear_part
        if stage.linear is not None:
            linear_part = held_out - stage.scale * (self.held_out - linear_part)
        return Learned(self.log, (*self.stages, stage), held_out, linear_part)

    @cached_property
    def decisions(self) -> np.ndarray:
        """The held-out policy's probabilities."""
        return self.log.decisions(self.held_out)

    @cached_property
    def agreement(self) -> np.ndarray:
        """See `TrainingLog.agreement`."""
        return self.log.agreement(self.decisions)


class _Residual:
    """What a model leaves of a target, once it is rescaled to it.

    Attributes:
        scale: Multiplies the model. Its distance from 1 is shrunk as by James and Stein (1961).
        values: `[steps]`.
        losses: The R-learner's, at each step. They leave out the later regrets, which also tell how long a stay lasts.
    """

    def __init__(self, learned: Learned, target: Target) -> None:
        self.log = log = learned.log
        self.learned = learned
        self.target = target
        self._own = log.centred(learned.held_out)
        total = log.total_effect(learned.held_out, learned.decisions, target.trace_decay)
        unexplained = self._own * (target.values - total)
        z_score = log.z_score(unexplained)
        carry_over = self._carry_over(self._own, total) if learned.stages else 1.0
        self.scale = 1.0
        if abs(z_score) > 1:
            slope = log.weights @ unexplained / (log.weights @ self._own**2) / carry_over
            self.scale = max(1 + slope * (1 - z_score**-2), MIN_SCALE)
        self.values = target.values - self.scale * total
        self.losses = (target.values - self.scale * carry_over * self._own) ** 2

    @property
    def z_score(self) -> float:
        """How clearly the held-out advantages predict the target."""
        return self.log.z_score(self._own * self.target.values)

    def rescaled(self) -> Learned:
        """The model in the units of the target, or nothing if that refutes it, as when a drug only hides a sign."""
        if not self.learned.stages or self.scale <= MIN_SCALE:
            return Learned.nothing(self.log)
        *earlier, last = self.learned.stages
        last = replace(last, scale=self.scale * last.scale, weight=self.scale * last.weight)
        return replace(self.learned, stages=(*earlier, last), held_out=self.scale * self.learned.held_out)

    def improved(self, candidates: list[Candidate], min_z: float) -> "_Residual":
        """The residual after the best of these corrections, or this one if none is good enough."""
        best = self._best_of(self._corrected(candidates, min_z))
        return self if best is self.learned else _Residual(best, self.target)

    def _corrected(self, candidates: list[Candidate], min_z: float) -> list[Learned]:
        """The model with each correction that clearly predicts the residual of validation patients."""
        log, trace_decay = self.log, self.target.trace_decay
        scaled = self.scale * self.learned.held_out
        models = []
        for form, correction, slope, held_out in candidates:
            own = log.centred(held_out)
            z_score = log.z_score(own * self.values)
            lowers_loss = log.weights @ (own * (2 * self.values - own)) > 0
            if z_score < min_z or not lowers_loss:
                continue
            total = log.total_effect(held_out, log.decisions(scaled + held_out), trace_decay)
            weight = 1 / self._carry_over(own, total)
            linear = correction if isinstance(correction, LinearCorrection) else None
            trees = correction if isinstance(correction, BoostedCorrection) else None
            stage = Stage(form, trace_decay, z_score, self.scale + weight * slope, weight, linear, trees)
            models.append(self.learned.followed_by(stage, scaled + weight * held_out))
        return models

    def _best_of(self, rivals: list[Learned]) -> Learned:
        """The rival whose decisions gain most over the model's. A closer fit elsewhere counts for nothing."""
        log, incumbent = self.log, self.learned
        outcomes = self.values + self.scale * self._own  # the target, had every later action been the model's best
        best, best_gain = incumbent, -np.inf
        for rival in rivals:
            gains = (rival.agreement - incumbent.agreement) * outcomes
            is_clear = not incumbent.stages or log.z_score(gains) >= MIN_Z_TO_REPLACE
            if is_clear and log.weights @ gains > best_gain:
                best = rival
                best_gain = log.weights @ gains
        return best

    def _carry_over(self, own: np.ndarray, total: np.ndarray) -> float:
        """How many times an action's effect counts in the target, as the clinicians go on with it."""
        return float(max((self.log.weights * own) @ total / ((self.log.weights * own) @ own), 1))


class _Learners:
    """The forms that may correct a model, with the sums that all their fits share."""

    def __init__(self, log: TrainingLog, targets: list[Target], forms: list[int]) -> None:
        self.log = log
        self._forms = forms
        self._situation = Situation.of(log.summary, log.usual)
        offers = terms.offers(log, self._situation, targets)
        self._linear = LinearForms(log, self._situation, offers)
        elapsed = self._situation.times[:1]
        self._tree_factors = [np.append(elapsed, offer.leading_readings) for offer in offers[: len(log.folds)]]
        self._nothing = Learned.nothing(log)

    def afresh(self, target: Target) -> _Residual:
        """After a linear or interacting model of this target alone."""
        return self.with_terms(_Residual(self._nothing, target))

    def with_terms(self, current: _Residual) -> _Residual:
        """After a linear or interacting correction, if one helps."""
        forms = [form for form in self._forms if form != BOOSTED]
        return current.improved(self._linear.fit(current.values, current.learned.held_out, forms), MIN_Z)

    def with_trees(self, current: _Residual) -> _Residual:
        """After a boosted correction, if that is allowed and helps."""
        if BOOSTED not in self._forms:
            return current
        learned = current.learned
        _, linear_part = model.advantages(learned.stages, self._situation)
        candidates = boosted.fit(
            self.log, self._situation, self._tree_factors, current.values, linear_part, learned.held_out_linear_part
        )
        return current.improved(candidates, MIN_Z_OF_TREES)


def learn(log: TrainingLog, targets: list[Target], forms: list[int]) -> Learned:
    """Start from a sharp target. At each later one keep the model, correct it or start afresh, as validation says.

    Args:
        log: The training stays.
        targets: In the order in which they are to be tried.
        forms: The positions in `FORMS` of those that may be used.
    """
    learners = _Learners(log, targets, forms)
    current, *later = _from_the_first_clear([learners.afresh(target) for target in targets], learners)
    current = learners.with_trees(current)
    for afresh in later:
        if current.learned.stages:
            current = learners.with_terms(_Residual(current.learned, afresh.target))
            if afresh.learned.stages and log.z_score(current.losses - afresh.losses) >= MIN_Z_TO_REPLACE:
                current = afresh
        else:
            current = afresh
        current = learners.with_trees(current)
    return current.rescaled()


def _from_the_first_clear(fits: list[_Residual], learners: _Learners) -> list[_Residual]:
    """Each target's own fit, less those before the one to start from."""
    of_course = max((fit.z_score for fit in fits if not fit.target.with_endings), default=0)
    has_other = any(fit.target.with_endings for fit in fits)
    if has_other and of_course > 0 and learners.afresh(learners.log.endings).z_score >= TELLING_ENDINGS * of_course:
        fits = [fit for fit in fits if fit.target.with_endings]
    z_scores = np.array([fit.z_score for fit in fits])
    return fits[np.argmax(z_scores >= NEARLY_AS_CLEAR * z_scores.max()) :]
