"""A trial's row counts, who was randomised again, and whose outcome is missing or censored."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ns_envs.errors import InputError
from ns_envs.readers.table.layout import Layout
from ns_envs.readers.table.outcomes import read_outcome
from ns_envs.readers.table.sheet import GAP, Sheet

# More than the world's people, and few enough that sums of counts are exact.
MAX_COUNT = 10**10


@dataclass(frozen=True)
class FollowUp:
    """What became of each row of a trial.

    Attributes:
        rewards: `[stages, rows]`; 0 for a row with no outcome.
        counts: How many patients each row stands for.
        missing: Mask of the rows with no outcome.
        censored: Mask of the rows whose follow-up ended before both the event and the horizon.
    """

    rewards: np.ndarray
    counts: np.ndarray
    missing: np.ndarray
    censored: np.ndarray

    @property
    def is_plain(self) -> bool:
        """Whether each row is one patient with a whole outcome."""
        return not (self.missing.any() or self.censored.any() or (self.counts != 1).any())


def read_counts(sheet: Sheet, layout: Layout) -> np.ndarray:
    """How many patients each row stands for."""
    if layout.weight is None:
        return np.ones(len(sheet), np.int64)
    column = sheet.find(layout.weight, "weight column")
    counts = sheet.numbers(column)
    whole = (counts >= 0) & (counts <= MAX_COUNT) & (counts == counts.round())
    sheet.refuse(~whole, column, f"a weight is a count of patients, so a whole number from 0 to {MAX_COUNT:,}.")
    return counts.astype(np.int64)


def without_empty_counts(sheet: Sheet, layout: Layout) -> Sheet:
    """A table of counts often lists combinations that nobody had."""
    kept = read_counts(sheet, layout) > 0
    if kept.all():
        return sheet
    if not kept.any():
        raise InputError(f"{sheet.source}: every count in {layout.weight!r} is 0.")
    columns = {name: column.filter(kept) for name, column in sheet.columns.items()}
    return dataclasses.replace(sheet, columns=columns, rows=sheet.rows[kept], _parsed={})


def eligible(sheet: Sheet, rule: dict[str, list[str]]) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows that have one of the given values in each column of `rule`, and of those that may have."""
    surely = np.ones(len(sheet), bool)
    possibly = surely.copy()
    for name, values in rule.items():
        codes = sheet.lookup(sheet.find(name, "column in rerandomised"), values)
        surely &= codes >= 0
        possibly &= (codes >= 0) | (codes == GAP)
    return surely, possibly


def without_fillers(sheet: Sheet, stages: list[str], rules: list[dict[str, list[str]]], finished: bool) -> Sheet:
    """The table with no treatment for those who were not randomised at a stage, there or later.

    `rules` says who was, for each stage. In a table that is not `finished`, later stages may be absent.
    """
    columns = dict(sheet.columns)
    going = np.ones(len(sheet), bool)
    for stage, rule in zip(stages, rules, strict=True):
        column = sheet.first_of([stage])
        if column is None or (going.all() and not rule):
            continue
        surely, possibly = eligible(sheet, rule)
        if finished and not surely.any():
            wanted = " and ".join(f"{name} = {' or '.join(values)}" for name, values in rule.items())
            raise InputError(f"{sheet.source}: rerandomised asks for {wanted}, which no patient has.")
        filled = going & (sheet.labels(column)[0] != GAP)
        if not (filled & ~possibly).any():  # the table has no fillers, so these treatments are real
            for name in map(sheet.find, rule):
                problem = "it is empty, yet the patient has a later treatment. Were they randomised again?"
                sheet.refuse(filled & (sheet.labels(name)[0] == GAP), name, problem)
        going &= surely
        columns[column] = columns[column].take(pa.array(np.arange(len(sheet)), mask=~going))
    return dataclasses.replace(sheet, columns=columns, _parsed={})


def read_follow_up(sheet: Sheet, layout: Layout, reached: np.ndarray) -> FollowUp:
    """`reached` is `[stages, rows]`. A single outcome, or that of a stage not reached, is earned at the last one."""
    rewards = np.zeros(reached.shape)
    missing = np.zeros(len(sheet), bool)
    censored = np.zeros(len(sheet), bool)
    last_stage = reached.sum(axis=0) - 1
    for stage, name in enumerate(layout.outcome):
        column = sheet.find(name, "outcome column")
        outcome = read_outcome(sheet, column, layout)
        sheet.refuse(np.isinf(outcome), column, "the outcome is infinite.")
        if layout.horizon is not None:
            times, censored = _restricted_times(sheet, column, layout)
            outcome = 0 - times if layout.lower_is_better else times
        missing |= np.isnan(outcome) & reached[stage]
        earned_at = last_stage if len(layout.outcome) == 1 else np.minimum(stage, last_stage)
        rewards[earned_at, np.arange(len(sheet))] += np.nan_to_num(outcome)
    return FollowUp(np.where(missing, 0, rewards), read_counts(sheet, layout), missing, censored)


def _restricted_times(sheet: Sheet, column: str, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The times cut at the horizon, and a mask of those censored before it."""
    assert layout.horizon is not None
    times = sheet.numbers(column)
    sheet.refuse(times < 0, column, "a survival time cannot be negative.")
    cut_short = times < layout.horizon
    if layout.event is None:
        return np.minimum(times, layout.horizon), np.zeros(len(sheet), bool)
    event = sheet.find(layout.event, "event column")
    codes = sheet.lookup(event, ["0", "1", "no", "yes"])
    problem = "{} does not say whether the event happened. Write 1 or yes if it did, and 0 or no for a censored time."
    sheet.refuse((codes < 0) & (cut_short | (codes != GAP)), event, problem)
    return np.minimum(times, layout.horizon), cut_short & (codes % 2 == 0)
