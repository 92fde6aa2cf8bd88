"""A fitted model of the advantages: stages, each of which rescales the sum so far and adds a correction."""

from dataclasses import astuple, dataclass
from typing import Self

import numpy as np

from ns_envs.cohort import Cohort
from ns_envs.models.chart import Summary
from ns_envs.models.positivity import Holes
from ns_envs.models.trees import Trees
from ns_envs.policy import one_hot, restrict

FORMS = ("linear", "interacting", "boosted")
LINEAR, INTERACTING, BOOSTED = range(len(FORMS))
CONSTANT = 0  # its position among the factors
TINY = np.finfo(np.float32).tiny  # only keeps 0 / 0 at 0
CACHED_ROWS = 500  # a block of so many stays in the processor's cache
ROUNDING = 1e-6  # of the returns' root mean square


@dataclass(frozen=True, repr=False)
class Situation:
    """What the advantages may depend on, at some rows.

    Attributes:
        factors: `[rows, factors]`: a constant, two measures of time, the readings, their absolute values, and the
            rest of the history.
        n_readings: How many readings there are.
        scores: Each is `[rows, actions]`, and has one slope for all actions: the clinicians' probabilities, and whether
            an action goes on with the previous one.
    """

    factors: np.ndarray
    n_readings: int
    scores: list[np.ndarray]

    @classmethod
    def of(cls, summary: Summary, usual: np.ndarray) -> Self:
        elapsed = summary.clock[:, [1]] / 2
        time = [np.ones_like(elapsed), elapsed, elapsed**4]  # the last singles out the end of a stay
        past = [summary.previous_action, summary.earlier_actions, summary.earlier_readings]
        factors = np.hstack([*time, summary.readings, np.abs(summary.readings), *past])
        return cls(factors, summary.readings.shape[1], [usual, summary.previous_action])

    @property
    def times(self) -> np.ndarray:
        """The positions of the measures of time."""
        return np.arange(1, 3)

    @property
    def readings(self) -> np.ndarray:
        """The positions of the readings. Their absolute values lie `n_readings` further on."""
        return self.times[-1] + 1 + np.arange(self.n_readings)


@dataclass(frozen=True, repr=False)
class Terms:
    """Products of two factors. Where a term's knot is not NaN, its first factor only counts as above it or not."""

    firsts: np.ndarray
    seconds: np.ndarray
    knots: np.ndarray

    @classmethod
    def products(cls, pairs: list[tuple[int, int]]) -> Self:
        """Plain products, from the positions of each pair of factors."""
        firsts, seconds = np.array(pairs, int).reshape(-1, 2).T
        return cls(firsts, seconds, np.full(len(pairs), np.nan))

    @classmethod
    def pooled(cls, lists: list["Terms"]) -> tuple[Self, list[np.ndarray]]:
        """Every term once, in the order in which they first appear, and the positions of each list's terms."""
        places: dict[tuple[int, int, float], int] = {}
        positions = []
        for terms in lists:
            keys = zip(terms.firsts, terms.seconds, np.nan_to_num(terms.knots, nan=np.inf), strict=True)
            positions.append(np.array([places.setdefault(key, len(places)) for key in keys], int))
        firsts, seconds, knots = np.array(list(places)).reshape(-1, 3).T
        return cls(firsts.astype(int), seconds.astype(int), np.where(np.isinf(knots), np.nan, knots)), positions

    def __len__(self) -> int:
        return len(self.knots)

    def __getitem__(self, which: np.ndarray) -> "Terms":
        return Terms(self.firsts[which], self.seconds[which], self.knots[which])

    def __add__(self, other: "Terms") -> "Terms":
        return Terms(*map(np.append, astuple(self), astuple(other)))

    def __call__(self, factors: np.ndarray) -> np.ndarray:
        """`[rows, terms]`."""
        stepped = np.flatnonzero(~np.isnan(self.knots))
        knots = self.knots[stepped, None].astype(np.float32)
        values = np.empty((len(factors), len(self)), factors.dtype)
        for first in range(0, len(factors), CACHED_ROWS):
            block = slice(first, first + CACHED_ROWS)
            by_factor = factors[block].T
            by_term = by_factor[self.firsts]
            by_term[stepped] = by_term[stepped] > knots
            by_term *= by_factor[self.seconds]
            values[block] = by_term.T
        return values


@dataclass(frozen=True, repr=False)
class LinearCorrection:
    """Terms with `[terms, actions]` slopes, and a slope for each score."""

    terms: Terms
    slopes: np.ndarray
    score_slopes: np.ndarray

    def __call__(self, situation: Situation) -> np.ndarray:
        correction = self.terms(situation.factors) @ self.slopes
        for slope, score in zip(self.score_slopes, situation.scores, strict=True):
            if slope:
                correction += slope * score
        return correction


@dataclass(frozen=True, repr=False)
class BoostedCorrection:
    """Trees that refine one contrast of the actions. They read some factors, and that contrast in the linear stages.

    Attributes:
        contrast: `[actions]`.
        factors: The positions of the factors that the trees read.
        spread: The standard deviation of the contrast in the linear stages before.
        trees: They give the correction.
    """

    contrast: np.ndarray
    factors: np.ndarray
    spread: float
    trees: Trees

    def __call__(self, situation: Situation, index: np.ndarray) -> np.ndarray:
        inputs = tree_inputs(situation.factors[:, self.factors], index @ self.contrast / self.spread)
        return self.trees(inputs) * self.contrast


def tree_inputs(factors: np.ndarray, index: np.ndarray) -> np.ndarray:
    """What a `BoostedCorrection` reads."""
    return np.hstack([factors, index[:, None]], dtype=np.float32)


@dataclass(frozen=True, repr=False)
class Stage:
    """One step of the model.

    Attributes:
        form: Its position in `FORMS`.
        trace_decay: The lambda of the residual return that it was fitted to.
        z_score: How clearly it predicted that return for validation patients, beyond the stages before it.
        scale: Multiplies the stages before it.
        weight: Multiplies its correction.
        linear: Its correction, unless that is boosted.
        boosted: Its correction otherwise.
    """

    form: int
    trace_decay: float
    z_score: float
    scale: float = 1.0
    weight: float = 1.0
    linear: LinearCorrection | None = None
    boosted: BoostedCorrection | None = None

    @property
    def only_follows_clinicians(self) -> bool:
        """Whether all it holds is that an action is the better, the more often the clinicians give it."""
        return self.linear is not None and not len(self.linear.terms) and not self.linear.score_slopes[1:].any()


def advantages(stages: tuple[Stage, ...], situation: Situation) -> tuple[np.ndarray, np.ndarray]:
    """`[rows, actions]`, up to a constant in each row, and the part of that which is not from trees."""
    total = index = np.zeros(situation.scores[0].shape)
    for stage in stages:
        if stage.linear is not None:
            correction = stage.weight * stage.linear(situation)
            index = stage.scale * index + correction
        else:
            assert stage.boosted is not None
            correction = stage.weight * stage.boosted(situation, index)
        total = stage.scale * total + correction
    return total, index


def never_given(holes: tuple[Holes, ...], summary: Summary) -> np.ndarray:
    """`[rows, actions]`: where a patient is in any of the holes of an action."""
    never = np.zeros(summary.previous_action.shape, bool)
    for some in holes:
        never |= some(summary.readings)
    return never


def outside_holes(never: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The allowed actions, less those that were `never` given. Holes that would leave no action are ignored."""
    return restrict(~never, allowed) > 0


def over_usual_care(values: np.ndarray, usual: np.ndarray, is_supported: np.ndarray) -> np.ndarray:
    """Each action's value less that of usual care, and minus infinity where it lacks support."""
    return np.where(is_supported, values - np.einsum("ij,ij->i", usual, values)[:, None], -np.inf)


def rounding_error(cohort: Cohort) -> float:
    """The advantage that arithmetic alone can give an action, at the scale of a cohort's returns."""
    return ROUNDING * float(np.sqrt(np.mean(cohort.returns() ** 2)))


def greedy_or_usual(advantages: np.ndarray, usual: np.ndarray, tolerance: float = 0.0) -> np.ndarray:
    """The action of highest advantage, where that exceeds `tolerance`, and elsewhere the probabilities `usual`."""
    improves = advantages.max(axis=1, keepdims=True) > tolerance
    return np.where(improves, one_hot(advantages.argmax(axis=1), usual.shape[1]), usual)
