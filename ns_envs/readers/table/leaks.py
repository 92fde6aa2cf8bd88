"""Copies of the outcome, and features that give away the action or the outcome."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import gammaln

from ns_envs.cohort import Cohort
from ns_envs.readers.table.stays import StayRows

# A recoded copy is believed only if a shuffled column would match less often than this.
CHANCE = 1e-3
MIN_MATCHES = 4
PERFECT_CORRELATION = 1 - 1e-6
MAX_SAMPLE = 20_000
# The share of variation above which one feature explains suspiciously much. Clinicians may follow one measurement
# closely, but even a good severity score seldom explains a quarter of the variation in an outcome.
SUSPECT_SHARE = {"action": 0.8, "outcome": 0.25}
RANK_BINS = 32
MIN_SPARE_ROWS = 10  # beyond one for each group; with fewer, a share of variance is mostly noise


class OutcomeCopies:
    """Finds the columns that repeat the outcome of some stays. `rewards` and `outcomes` cover the whole table."""

    def __init__(self, stays: StayRows, rewards: np.ndarray, outcomes: list[np.ndarray]) -> None:
        self.stays = stays
        self.per_step = np.nan_to_num(rewards[stays.order])
        returns = np.add.reduceat(self.per_step, stays.starts)
        last_reward = self.per_step[stays.offsets[1:] - 1]
        forms = [returns, last_reward, np.sign(last_reward), *(outcome[stays.last] for outcome in outcomes)]
        sample = slice(None, None, max(1, len(stays) // MAX_SAMPLE))
        distinct_forms = {form.tobytes(): form for form in np.nan_to_num(forms)[:, sample]}.values()
        # Each is some rows of the table, and what a copy would hold in them.
        self.targets = [(rows[sample], form) for rows in (stays.last, stays.first) for form in distinct_forms]
        self.targets.append((stays.order[:MAX_SAMPLE], self.per_step[:MAX_SAMPLE]))

    def copied_by(self, column: np.ndarray) -> bool:
        """Is `column` the outcome again: rescaled, recoded, or filled in for one outcome only?"""
        for rows, target in self.targets:
            values = column[rows]
            known = np.isfinite(values)
            if not known.all():
                if _same(known.astype(float), target):
                    return True
                values, target = values[known], target[known]
            # Among a few stays, a reading that moves may equal the outcome at one step by chance.
            if _same(values, target) or (_equal(values, target) and self._is_steady(column)):
                return not self._is_clock(column)
        return False

    def copied_by_a_level_of(self, codes: np.ndarray) -> bool:
        """Such as the mortuary among discharge destinations."""
        levels, counts = np.unique(codes[self.stays.last], return_counts=True)
        return any(self.copied_by((codes == level).astype(float)) for level in levels[counts > 1])

    def _is_steady(self, column: np.ndarray) -> bool:
        """Is `column`, where it is filled in, the step's reward or one value for each stay?"""
        values = column[self.stays.order]
        moves = np.fmin.reduceat(values, self.stays.starts) < np.fmax.reduceat(values, self.stays.starts)
        return not moves.any() or not (np.abs(values - self.per_step) > 0).any()

    def _is_clock(self, column: np.ndarray) -> bool:
        """The step number is known in advance, even where the return depends only on the length of the stay."""
        values = column[self.stays.order]
        longest_stay = values[self.stays.offsets[self.stays.lengths.argmax()] :]
        return len(self.stays) > 1 and np.array_equal(values, longest_stay[self.stays.steps])


def _equal(values: np.ndarray, target: np.ndarray) -> bool:
    return len(values) >= MIN_MATCHES and bool((values == target).all()) and bool(np.ptp(target))


def _same(values: np.ndarray, target: np.ndarray) -> bool:
    """Are `values` the target rescaled or relabelled, beyond what chance would give?"""
    if len(values) < MIN_MATCHES:
        return False
    like_first = target == target[0]
    if like_first.all() or (like_first != (values == values[0])).any():
        return False
    centred_values = values - values.mean()
    centred_target = target - target.mean()
    spread = np.sqrt((centred_values @ centred_values) * (centred_target @ centred_target))
    rescaled = abs(centred_values @ centred_target) > PERFECT_CORRELATION * spread
    target_codes = pd.factorize(target)[0]
    counts = np.bincount(target_codes)
    log_chance = gammaln(counts + 1).sum() - gammaln(len(target) + 1)
    if rescaled:
        return bool(log_chance < np.log(CHANCE))
    log_relabellings = gammaln(len(counts) + 1)
    if log_chance + log_relabellings >= np.log(CHANCE):
        return False
    # Codes follow first appearance, so they are equal exactly when the two columns group the rows alike.
    return np.array_equal(pd.factorize(values)[0], target_codes)


@dataclass(frozen=True)
class Giveaway:
    """A feature that alone explains `share` of the variation in its `target`, "action" or "outcome"."""

    feature: str
    target: str
    share: float


def giveaways(cohort: Cohort) -> list[Giveaway]:
    """The features that explain suspiciously much of their step's action or, at the last step, of the return."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(cohort.n_steps)[:MAX_SAMPLE]
    stays = rng.permutation(len(cohort))[:MAX_SAMPLE]
    actions = np.unique(cohort.actions[rows], return_inverse=True)[1]
    taken = np.eye(actions.max() + 1)[actions]
    returns = cohort.returns()[stays, None]
    ranks = _ranks(cohort.obs[rows])
    last_ranks = _ranks(cohort.obs[cohort.last_rows[stays]])
    found = []
    for place, name in enumerate(cohort.schema.features):
        # The second direction catches a dose that fixes only one part of a combined action.
        of_action = max(_explained(_binned(ranks[:, place]), taken), _explained(actions, ranks[:, [place]]))
        shares = {"action": of_action, "outcome": _explained(_binned(last_ranks[:, place]), returns)}
        found += [Giveaway(name, target, share) for target, share in shares.items() if share >= SUSPECT_SHARE[target]]
    return sorted(found, key=lambda giveaway: -giveaway.share)


def _ranks(obs: np.ndarray) -> np.ndarray:
    return pd.DataFrame(obs).rank(pct=True, na_option="top").to_numpy()


def _binned(ranks: np.ndarray) -> np.ndarray:
    """Bins of at least `MIN_SPARE_ROWS` rows each."""
    n_bins = np.clip(len(ranks) // MIN_SPARE_ROWS, 2, RANK_BINS)
    return np.ceil(ranks * n_bins).astype(np.int64)


def _explained(groups: np.ndarray, values: np.ndarray) -> float:
    """The adjusted share of the variance of `values` `[rows, columns]` that lies between `groups`."""
    sizes = np.bincount(groups)
    spare = len(groups) - np.count_nonzero(sizes)
    centred = values - values.mean(axis=0)
    total = np.square(centred).sum()
    if spare < MIN_SPARE_ROWS or total == 0:
        return 0.0
    sums = np.array([np.bincount(groups, column) for column in centred.T])
    between = (np.square(sums) / np.maximum(sizes, 1)).sum()
    return float(1 - ((total - between) / spare) / (total / (len(groups) - 1)))
