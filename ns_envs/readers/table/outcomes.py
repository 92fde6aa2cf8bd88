"""The reward and outcome columns as rewards, of which more is better."""

import re

import numpy as np

from ns_envs.declared import reward_is_cost
from ns_envs.encoding.labels import meaning
from ns_envs.errors import InputError
from ns_envs.readers.table.layout import Layout
from ns_envs.readers.table.sheet import UNKNOWN, NotNumbers, Sheet
from ns_envs.readers.table.stays import SET_STAY, StayRows

# These never choose a direction. They only stop the plainest slip, a death flag given as the reward.
DEATH_WORDS = {"died", "dead", "death", "deceased", "expire", "expired", "exitus", "mort", "mortality"}
# A running status starts from one of these, so leaving it undoes nothing.
NOT_YET = (0.0, "no")
# An outcome that is constant in this share of stays describes whole stays, and is no running status.
STEADY_SHARE = 0.9


def read_outcome(sheet: Sheet, column: str, layout: Layout, among: np.ndarray | None = None) -> np.ndarray:
    """The reward for each row's outcome; NaN is missing. With no direction stated, it is the outcome as it stands."""
    if layout.payoff:
        codes = sheet.lookup(column, layout.payoff)
        sheet.refuse(codes == UNKNOWN, column, "payoff gives no reward for this outcome: {}.", among)
        return np.array([*layout.payoff.values(), np.nan, np.nan])[codes]
    try:
        outcome = sheet.numbers(column)
    except NotNumbers as error:
        raise InputError(f"{error} If it is a label, give each label's reward in payoff.") from None
    return 0 - outcome if layout.lower_is_better else outcome


def refuse_missing(sheet: Sheet, column: str, missing: np.ndarray, among: np.ndarray) -> None:
    """`among` holds one row for each stay that needs an outcome."""
    problem = (
        f"the outcome is missing or infinite in {missing[among].sum():,} of {len(among):,} stays. "
        "Fill it in, or remove those stays, which biases the result if they differ from the others."
    )
    sheet.refuse(missing, column, problem, among)


def read_outcomes(sheet: Sheet, layout: Layout, stays: StayRows) -> list[np.ndarray]:
    """For each outcome column, the reward of the latest value so far in each row's stay."""
    if layout.payoff and not layout.outcome:
        raise InputError("payoff gives the rewards of an outcome. Set outcome to its column.")
    outcomes = []
    for column in layout.outcome:
        outcome = stays.carried_forward(read_outcome(sheet, column, layout, stays.last))
        refuse_missing(sheet, column, ~np.isfinite(outcome), stays.last)
        _refuse_undone(sheet, column, layout, stays, outcome)
        outcomes.append(outcome)
    return outcomes


def read_rewards(
    sheet: Sheet, layout: Layout, stays: StayRows, outcomes: list[np.ndarray], needed: np.ndarray
) -> np.ndarray:
    """For each row of the table, its reward plus, on a stay's last row, the stay's outcomes."""
    rewards = np.zeros(len(sheet))
    if layout.reward:
        given = sheet.numbers(layout.reward)
        problem = "the reward is missing or infinite. If this is a final outcome, set outcome to it."
        sheet.refuse(~np.isfinite(given), layout.reward, problem, needed)
        _check_not_an_outcome(sheet, layout.reward, layout, stays)
        rewards = 0 - given if reward_is_cost(layout.given()) else given.copy()
    elif layout.reward_is_cost:
        raise InputError("reward_is_cost describes each step's reward. Set reward to its column.")
    for outcome in outcomes:
        rewards[stays.last] += outcome[stays.last]
    return rewards


def _check_not_an_outcome(sheet: Sheet, column: str, layout: Layout, stays: StayRows) -> None:
    """Look for a final outcome that was given as each step's reward."""
    rewards = sheet.numbers(column)[stays.order]
    words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", column)}
    if words & DEATH_WORDS and np.isin(rewards, (0, 1)).all():
        advice = "Set outcome to it in place of reward, with its direction or payoff."
        if reward_is_cost(layout.given()):
            if np.add.reduceat(rewards, stays.starts).max() > 1:
                raise InputError(f"{sheet.source}: the reward {column!r} counts one death on several rows. {advice}")
        elif layout.outcome or not layout.higher_is_better:
            raise InputError(f"{sheet.source}: as it stands, the reward {column!r} would reward death. {advice}")
    first = rewards[stays.starts]
    differs_between_stays = len(np.unique(first[stays.lengths > 1])) > 1
    if not sheet.header and differs_between_stays and np.array_equal(rewards, first.repeat(stays.lengths)):
        doubt = f"column {column!r} is constant in each stay and paid at every step"
        sheet.note(f"{doubt}. To pay it once, set outcome to it")


def _refuse_undone(sheet: Sheet, column: str, layout: Layout, stays: StayRows, outcome: np.ndarray) -> None:
    """Refuse a stay that goes on from the worst outcome to a better one, as when two admissions were merged."""
    if layout.payoff:
        worst = min(layout.payoff.values())
        if any(meaning(label) in NOT_YET for label, reward in layout.payoff.items() if reward == worst):
            return
    elif layout.lower_is_better and np.isin(outcome[stays.last], (0, -1)).all():
        worst = -1
    else:
        return
    values = outcome[stays.order]
    undone = (stays.steps > 0) & (np.roll(values, 1) == worst) & (values != worst)
    if not undone.any():
        return
    first = outcome[stays.first][stays.lengths > 1]
    last = outcome[stays.last][stays.lengths > 1]
    if np.mean(first == last) >= STEADY_SHARE and np.isin(values[undone], first).any():
        hint = " Correct it." if layout.stay else SET_STAY
        problem = f"the outcome changes from the worst to a better one within one stay.{hint}"
        raise InputError(sheet.describe(stays.order[undone].min(), column, problem))
