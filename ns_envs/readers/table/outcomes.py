"""Outcome columns to rewards."""

import numpy as np

from ns_envs.errors import InputError
from ns_envs.readers.table.layout import Layout
from ns_envs.readers.table.leaks import DEATH_WORDS, words_of
from ns_envs.readers.table.sheet import NotNumbers, Sheet, fold
from ns_envs.readers.table.stays import SET_STAY, StayRows

NOT_YET = {"0", "0.0", "no", "false"}
STEADY_SHARE = 0.9


def _flags_death(column: str, values: np.ndarray) -> bool:
    return bool(DEATH_WORDS & words_of(column) and np.isin(values[~np.isnan(values)], (0, 1)).all())


def read_outcome(sheet: Sheet, column: str, layout: Layout, among: np.ndarray | None = None) -> np.ndarray:
    """The column as numbers, or the reward that `layout.payoff` gives each label; NaN is missing."""
    if layout.payoff:
        codes = sheet.lookup(column, layout.payoff)
        sheet.refuse(codes == -2, column, "payoff gives no reward for the outcome {}.", among)
        return np.array([*layout.payoff.values(), np.nan, np.nan])[codes]
    try:
        outcome = sheet.numbers(column)
    except NotNumbers as error:
        raise InputError(f"{error} If it is a label, give each label's reward in payoff.") from None
    if _flags_death(column, outcome) and not layout.lower_is_better:
        raise InputError(
            f"{sheet.source}: as it stands, the outcome {column!r} would reward death. "
            "Set lower_is_better, or give each value's reward in payoff."
        )
    return outcome


def refuse_missing(sheet: Sheet, column: str, missing: np.ndarray, among: np.ndarray) -> None:
    """`among` holds one row for each stay that needs an outcome."""
    problem = (
        f"the outcome is missing or infinite in {missing[among].sum():,} of {len(among):,} stays. "
        "Fill it in, or remove those stays, which biases the result if they differ from the others."
    )
    sheet.refuse(missing, column, problem, among)


def _check_reward(sheet: Sheet, column: str, layout: Layout, stays: StayRows) -> None:
    """Look for a final outcome that was given as each step's reward."""
    rewards, starts = sheet.numbers(column)[stays.order], stays.offsets[:-1]
    if _flags_death(column, rewards) and not (layout.lower_is_better and np.add.reduceat(rewards, starts).max() <= 1):
        harm = "count one death on several rows" if layout.lower_is_better else "reward death"
        raise InputError(
            f"{sheet.source}: as it stands, the reward {column!r} would {harm}. "
            "Set outcome to it in place of reward, with lower_is_better or payoff."
        )
    longer = rewards[starts][stays.lengths > 1]
    if not sheet.header and (longer != longer[:1]).any():
        reason = f"column {column!r} is constant in each stay and paid at every step. To pay it once, set outcome to it"
        sheet.note(reason, np.array_equal(rewards, rewards[starts].repeat(stays.lengths)))


def _check_not_undone(sheet: Sheet, column: str, layout: Layout, stays: StayRows, outcome: np.ndarray) -> None:
    """Refuse a stay that goes on from the worst outcome to a better one, unless that can be a running status."""
    if layout.payoff:
        worst = min(layout.payoff.values())
        labels = [label for label, reward in layout.payoff.items() if reward == worst]
    elif _flags_death(column, outcome):
        worst, labels = 1, ["1"]
    else:
        return
    values, later = outcome[stays.order], stays.steps > 0
    undone = later & (np.roll(values, 1) == worst) & (values != worst)
    if not undone.any() or NOT_YET & set(map(fold, labels)):
        return
    first, last = (outcome[rows][stays.lengths > 1] for rows in (stays.first, stays.last))
    # Whatever its words, a column that hardly ever changes, and opens stays with either value, describes whole stays.
    describes_stays = np.mean(first == last) >= STEADY_SHARE and np.isin(values[undone], first).any()
    if describes_stays or DEATH_WORDS & words_of(" ".join([column, *labels])):
        hint = " Correct it." if layout.stay else SET_STAY
        problem = f"the outcome changes from {labels[0]!r} to {{}} within one stay.{hint}"
        raise InputError(sheet.describe(stays.order[undone].min(), column, problem))


def read_rewards(sheet: Sheet, layout: Layout, stays: StayRows, needed: np.ndarray) -> np.ndarray:
    """For each row of the table, its reward plus, on a stay's last row, the stay's last recorded outcome."""
    if layout.payoff and not layout.outcome:
        raise InputError("payoff gives the rewards of an outcome. Set outcome to its column.")
    rewards = sheet.numbers(layout.reward).copy() if layout.reward else np.zeros(len(sheet))
    problem = "the reward is missing or infinite. If this is a final outcome, set outcome to it."
    sheet.refuse(~np.isfinite(rewards), layout.reward or "", problem, needed)
    if layout.reward:
        _check_reward(sheet, layout.reward, layout, stays)
    for column in layout.outcome:
        outcome = stays.carried_forward(read_outcome(sheet, column, layout, stays.last))
        refuse_missing(sheet, column, ~np.isfinite(outcome), stays.last)
        _check_not_undone(sheet, column, layout, stays, outcome)
        rewards[stays.last] += outcome[stays.last]
    return 0 - rewards if layout.lower_is_better else rewards
