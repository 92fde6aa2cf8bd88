"""Caution where the readings and the whole return disagree on what more treatment does.

A harm that builds up unseen, and an illness that only the clinicians see, both make treated patients end worse than
their readings foretell. Either adds one unknown: a price on the dose, the same for all patients. A policy that gives
as much treatment as usual care, but to other patients, gains whatever that price is.
"""

from dataclasses import dataclass

import numpy as np

from ns_agents.algos.advantages import model
from ns_agents.algos.advantages.model import CONSTANT, LINEAR, LinearCorrection, Situation, Stage, Terms
from ns_agents.algos.advantages.stagewise import MIN_Z, Learned
from ns_agents.algos.advantages.training import TrainingLog
from ns_envs.models import learners
from ns_envs.models.datasets import Dataset, Split
from ns_envs.numerics import ridge

MIN_Z_OF_PRICE = 1.645  # one-sided at 5%, since a price that favours the policy changes nothing
MIN_Z_OF_TRAIT = 3.0  # a false alarm costs what only the whole return shows, so it must be rare
MIN_CORRELATION_OF_TRAIT = 0.02  # in a long log, even a slight misfit of the model of the doses would be significant
FIRST_STEP_WITH_A_PAST = 2  # the first that has a dose before the previous one
# The shares of a price that are tried. A confounded price can be a hundred times the effects that it hides.
SHARES_OF_PRICE = np.append(0, 2.0 ** np.arange(-8, 0.5, 0.5))


def shows_hidden_trait(log: TrainingLog) -> bool:
    """Whether the clinicians seem to respond to something lasting that the log lacks, and that drives the illness.

    Earlier doses then foretell the next dose and the next readings, though the readings so far and the previous action
    are known. A doctor's mere preference foretells only the dose. The tests are generalised covariance measures (Shah
    and Peters, 2020). Recorded propensities leave nothing to fear from such a trait.
    """
    cohort, summary = log.cohort, log.summary
    has_past = (cohort.steps >= FIRST_STEP_WITH_A_PAST) & (log.weights > 0)
    validates = log.fold_of_row == 0
    split = Split(np.flatnonzero(has_past & ~validates), np.flatnonzero(has_past & validates), np.flatnonzero(has_past))
    if cohort.propensity is not None or not len(split.fit) or not len(split.validate):
        return False

    present = np.hstack([summary.readings, summary.previous_action, summary.clock, cohort.allowed], dtype=np.float32)
    recurring = log.clinicians.recurring
    groups = None if recurring is None else recurring.number(cohort.obs)
    doses = log.doses[cohort.actions]
    data = Dataset(np.hstack([present, summary.earlier_readings]), present.shape[1], doses, groups)
    surprises = doses[has_past] - learners.regress(data, split).values

    so_far = np.cumsum(doses) - doses
    so_far -= so_far[cohort.first_rows][cohort.stay_of_row]
    earlier = (so_far - np.roll(doses, 1))[has_past] / (cohort.steps[has_past] - 1)
    earlier -= earlier.mean()
    known = data.inputs[has_past]
    earlier -= known @ ridge(known, earlier, penalty=1.0)

    def z_score(per_row_with_a_past: np.ndarray) -> float:
        per_row = np.zeros(cohort.n_steps)
        per_row[has_past] = per_row_with_a_past
        return log.z_score(per_row)

    is_large = surprises @ earlier > MIN_CORRELATION_OF_TRAIT * np.linalg.norm(surprises) * np.linalg.norm(earlier)
    if not is_large or z_score(surprises * earlier) < MIN_Z_OF_TRAIT:
        return False
    next_readings = log.course[has_past]
    beyond_this_dose = earlier - surprises * (surprises @ earlier) / (surprises @ surprises)
    return abs(z_score(beyond_this_dose * next_readings)) >= MIN_Z


@dataclass(frozen=True)
class Price:
    """What a unit of dose does to the whole return, beyond what a model says.

    Attributes:
        learned: The model.
        per_dose: The effect, in the return's units.
        z_score: That over its standard error.
    """

    learned: Learned
    per_dose: float
    z_score: float

    @classmethod
    def beyond(cls, learned: Learned) -> "Price":
        """The g-estimate (Robins, 1994), which allows for the later doses that follow from one."""
        log = learned.log
        doses = np.broadcast_to(log.doses, log.usual.shape)
        own = log.centred(doses)
        unexplained = log.whole_return.values - log.total_effect(learned.held_out, learned.decisions, 1.0)
        with_later = log.total_effect(doses, learned.decisions, 1.0)
        information = max((log.weights * own) @ with_later, log.weights @ own**2)
        return cls(learned, float((log.weights * own) @ unexplained / information), log.z_score(own * unexplained))

    @property
    def is_clear(self) -> bool:
        """Whether the whole return disputes the model."""
        return abs(self.z_score) >= MIN_Z_OF_PRICE

    def hedged(self) -> Learned:
        """The model with the share of the price at which it gains most in the worse case: that it is real, or not.

        This is the maximin rule for an effect that is only bounded (Manski, 2007). It is usual care if none gains.
        A model whose decisions clearly gain by the whole return already holds either way, and is left as it is.
        """
        learned = self.learned
        log = learned.log
        if not learned.stages or log.z_score(learned.agreement * log.whole_return.values) >= MIN_Z:
            return learned
        advantages, _ = model.advantages(learned.stages, Situation.of(log.summary, log.usual))
        prices = self.per_dose * log.doses

        def worst_gain(share: float) -> float:
            changes = log.weights[:, None] * (log.decisions(advantages + share * prices) - log.usual)
            return float((changes * advantages).sum() + min(changes.sum(axis=0) @ prices, 0))

        share = max(SHARES_OF_PRICE, key=worst_gain)
        if worst_gain(share) <= 0:
            return Learned.nothing(log)
        if share == 0:
            return learned
        correction = LinearCorrection(Terms.products([(CONSTANT, CONSTANT)]), share * prices[None], np.zeros(2))
        stage = Stage(LINEAR, 1.0, abs(self.z_score), linear=correction)
        return learned.followed_by(stage, learned.held_out + share * prices)
