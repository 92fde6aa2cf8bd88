"""Copies of the outcome, and features that give away the action or the outcome."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import gammaln

from ns_envs.cohort import Cohort
from ns_envs.readers.table.stays import StayRows

# A recoded copy is believed only if a shuffled column would match less often than this.
CHANCE = 1e-3
MIN_MATCHES = 4
GIVEAWAY_SHARE = 0.8
MAX_SAMPLE = 20_000
DEATH_WORDS = {"died", "dead", "death", "deceased", "expire", "expired", "exitus", "mortality"}
OUTCOME_WORDS = DEATH_WORDS | {"outcome", "survival", "survived"}


def words_of(column: str) -> set[str]:
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", column).lower()))


class Outcomes:
    """The forms that the outcome of some stays takes. `rewards` and `columns` cover the whole table."""

    def __init__(self, stays: StayRows, rewards: np.ndarray, columns: list[np.ndarray]) -> None:
        per_step = np.nan_to_num(rewards[stays.order])
        returns = np.add.reduceat(per_step, stays.offsets[:-1])
        last = per_step[stays.offsets[1:] - 1]
        sample = slice(None, None, max(1, len(stays) // MAX_SAMPLE))
        targets = [returns, last, np.sign(last), *(column[stays.last] for column in columns)]
        distinct = np.unique(np.nan_to_num(targets)[:, sample], axis=0)
        self.stays, self.per_step = stays, per_step
        self.views = [(rows[sample], target) for rows in (stays.last, stays.first) for target in distinct]
        self.views.append((stays.order[:MAX_SAMPLE], per_step[:MAX_SAMPLE]))

    def copied_by(self, column: np.ndarray) -> bool:
        """Is `column` the outcome again: rescaled, recoded, or filled in for one outcome only?"""
        for rows, target in self.views:
            values = column[rows]
            known = np.isfinite(values)
            if _same(values[known], target[known]) or _same(known.astype(float), target):
                return not self._is_clock(column)
            # Among a few stays, a reading that moves may equal the outcome at one step by chance.
            if _equal(values[known], target[known]) and self._is_steady(column):
                return not self._is_clock(column)
        return False

    def _is_steady(self, column: np.ndarray) -> bool:
        """Is `column`, where it is filled in, the step's reward or one value for each stay?"""
        values = column[self.stays.order]
        low, high = (extreme.reduceat(values, self.stays.offsets[:-1]) for extreme in (np.fmin, np.fmax))
        return not (low < high).any() or not (np.abs(values - self.per_step) > 0).any()

    def _is_clock(self, column: np.ndarray) -> bool:
        """The step number is known in advance, even where the return depends only on the length of the stay."""
        values, steps = column[self.stays.order], self.stays.steps
        longest = values[self.stays.offsets[self.stays.lengths.argmax()] :]
        return len(self.stays) > 1 and np.array_equal(values, longest[steps])


def _equal(values: np.ndarray, target: np.ndarray) -> bool:
    return len(values) >= MIN_MATCHES and np.array_equal(values, target) and bool(np.ptp(target))


def _same(values: np.ndarray, target: np.ndarray) -> bool:
    if len(values) < MIN_MATCHES or np.ptp(target) == 0 or np.ptp(values) == 0:
        return False
    value_codes, target_codes = pd.factorize(values)[0], pd.factorize(target)[0]
    counts = np.bincount(target_codes)
    log_chance = gammaln(counts + 1).sum() - gammaln(len(target) + 1)
    if abs(np.corrcoef(values, target)[0, 1]) > 1 - 1e-6:
        return bool(log_chance < np.log(CHANCE))
    # Codes follow first appearance, so they are equal exactly when the two columns group the rows alike.
    relabelled = np.array_equal(value_codes, target_codes)
    return relabelled and bool(log_chance + gammaln(len(counts) + 1) < np.log(CHANCE))


@dataclass(frozen=True)
class Giveaway:
    """`share` is how much of the variation in one is explained by the other."""

    feature: str
    target: str
    share: float


def _explained(groups: np.ndarray, values: np.ndarray) -> float:
    """The adjusted share of the variance of `values` `[rows, columns]` that lies between `groups`."""
    grouped = pd.DataFrame(values).groupby(groups)
    spare, total = len(groups) - grouped.ngroups, values.var(axis=0).sum() * len(groups)
    if spare < 10 or total == 0:
        return 0.0
    within = (grouped.var(ddof=0).to_numpy().sum(axis=1) * grouped.size().to_numpy()).sum()
    return float(1 - (within / spare) / (total / (len(groups) - 1)))


def _ranks(values: np.ndarray) -> np.ndarray:
    return pd.Series(values).rank(pct=True, na_option="top").to_numpy()


def giveaways(cohort: Cohort) -> list[Giveaway]:
    """Features that alone explain most of their step's action, or at the last step most of the return."""
    rng = np.random.default_rng(0)
    rows, stays = rng.permutation(cohort.n_steps)[:MAX_SAMPLE], rng.permutation(len(cohort))[:MAX_SAMPLE]
    actions, returns = cohort.actions[rows], cohort.returns()[stays, None]
    taken = (actions[:, None] == np.unique(actions)).astype(float)
    found = []
    for name, feature in zip(cohort.schema.features, cohort.obs.T, strict=True):
        ranks, last_ranks = _ranks(feature[rows]), _ranks(feature[cohort.last_rows[stays]])
        shares = {
            # The second direction catches a dose that fixes only one part of a combined action.
            "action": max(_explained(np.ceil(ranks * 32), taken), _explained(actions, ranks[:, None])),
            "outcome": _explained(np.ceil(last_ranks * 32), returns),
        }
        found += [Giveaway(name, target, share) for target, share in shares.items() if share >= GIVEAWAY_SHARE]
    return sorted(found, key=lambda giveaway: -giveaway.share)
