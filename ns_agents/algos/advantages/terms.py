"""Choosing the terms that the linear and interacting forms are offered."""

from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from ns_agents.algos.advantages.model import CONSTANT, TINY, Situation, Terms
from ns_agents.algos.advantages.training import Target, TrainingLog
from ns_envs.models.chart import patients_with
from ns_envs.privacy import MIN_PATIENTS

# What bounds the time of a fit. Beyond these, the terms that correlate most with a target are kept (Fan and Lv, 2008).
MAX_SLOPES = 400  # terms times contrasts
MIN_TERMS, MAX_TERMS = 8, 96
RESERVED_SHARE = 3  # one in so many places goes to a reading itself, or a few readings' many steps would take all
INTERACTING_READINGS = 8
STEPPING_READINGS = 3
KNOTS = np.linspace(-1.4, 1.4, 15)  # in standard deviations; a fixed grid says nothing of any patient


class Offer(NamedTuple):
    """The terms that were kept.

    Attributes:
        terms: The constant, then the linear ones, then the others.
        n_linear: How many are the constant or linear.
        n_considered: For the linear and the interacting form, how many terms there were to choose from.
        leading_readings: The positions of the readings among the factors, the most telling first.
    """

    terms: Terms
    n_linear: int
    n_considered: tuple[int, int]
    leading_readings: np.ndarray


def offers(log: TrainingLog, situation: Situation, targets: list[Target]) -> list[Offer]:
    """The terms that are most likely to matter to any of the targets: without each fold in turn, then for all patients.

    Terms that were screened on a patient predict that patient even if they are noise (Ambroise and McLachlan, 2002). So
    no fold has a part in choosing the terms that it validates.
    """
    screens = _Screens(log, targets)
    of_factors = screens.strengths(situation.factors)
    bends = situation.readings + situation.n_readings
    plain = np.setdiff1d(np.arange(1, situation.factors.shape[1]), bends)
    linear = Terms.products(list(product(plain, [CONSTANT])))
    n_terms = int(np.clip(MAX_SLOPES // log.contrasts.shape[1], MIN_TERMS, MAX_TERMS))

    @cache
    def steps(reading: int) -> Terms:
        return _steps(log, situation, reading)

    reading_strengths = np.maximum(of_factors[:, situation.readings], of_factors[:, bends])
    rankings = situation.readings[np.argsort(-reading_strengths, axis=1, kind="stable")]
    nonlinear = [
        sum(map(steps, leading[:STEPPING_READINGS]), _interactions(situation, leading[:INTERACTING_READINGS]))
        for leading in rankings
    ]
    pool, positions = Terms.pooled(nonlinear)
    of_pool = screens.strengths(pool(situation.factors))

    def offer(screen: int) -> Offer:
        leading = rankings[screen]
        others = nonlinear[screen]
        strengths = np.append(of_factors[screen, plain], of_pool[screen, positions[screen]])
        is_reserved = np.append(np.isin(plain, leading[: n_terms // RESERVED_SHARE]), np.zeros(len(others), bool))
        kept = np.sort(np.lexsort((-strengths, ~is_reserved))[: n_terms - 1])
        kept = kept[strengths[kept] > 0]
        terms = Terms.products([(CONSTANT, CONSTANT)]) + (linear + others)[kept]
        return Offer(terms, 1 + int((kept < len(linear)).sum()), (len(linear), len(strengths)), leading)

    return [offer(screen) for screen in range(len(rankings))]


def _interactions(situation: Situation, readings: np.ndarray) -> Terms:
    """Each reading's absolute value, and its products with the time and the other readings."""
    bends = product(readings + situation.n_readings, [CONSTANT])
    return Terms.products([*bends, *product(readings, situation.times), *combinations(readings, 2)])


def _steps(log: TrainingLog, situation: Situation, reading: int) -> Terms:
    """Whether the reading is above each knot that splits the patients in a new way, alone and late in the stay."""
    above = situation.factors[:, [reading]] > KNOTS
    fewest = np.minimum(patients_with(above, log.cohort), patients_with(~above, log.cohort))
    n_above = above.sum(axis=0)
    # Of the knots that make one split, as between the values of a category, the middle one is kept.
    splits = np.unique(n_above[fewest >= MIN_PATIENTS])
    knots = [np.median(KNOTS[n_above == split]) for split in splits]
    seconds = [CONSTANT, situation.times[-1]]
    return Terms(
        np.full(len(knots) * len(seconds), reading), np.repeat(seconds, len(knots)), np.tile(knots, len(seconds))
    )


class _Screens:
    """Score tests for an effect that varies with a term: without each fold in turn, and then on all patients."""

    def __init__(self, log: TrainingLog, targets: list[Target]) -> None:
        self._log = log
        self._weighted = np.column_stack([log.weights * target.values for target in targets]).astype(np.float32)

    def strengths(self, terms: np.ndarray) -> np.ndarray:
        """`[screens, terms]`: the largest of the targets' statistics. It is 0 for a constant term."""
        means = terms.mean(axis=0)
        scores = []
        variances = []
        for rows in self._log.folds:
            centred = terms[rows]
            centred -= means
            gradients = self._weighted[rows, :, None] * self._log.departures[rows, None, :]
            scores.append(np.tensordot(centred, gradients, (0, 0)))
            variances.append(np.square(centred, out=centred).T @ np.einsum("itc,itc->it", gradients, gradients))
        statistics = (_by_screen(scores) ** 2).sum(axis=3) / np.maximum(_by_screen(variances), TINY)
        return statistics.max(axis=2) * (np.ptp(terms, axis=0) > 0)


def _by_screen(by_fold: list[np.ndarray]) -> np.ndarray:
    """The sums without each fold in turn, and then the whole sum."""
    total = np.sum(by_fold, axis=0, dtype=float)
    return np.array([*(total - own for own in by_fold), total])
