"""What the user has stated about a table. It decides the answer, so it is never guessed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

HIGHER = "(higher is better)"
LOWER = "(lower is better)"


@dataclass(frozen=True)
class Declared:
    """What is known about a cohort's rewards and features. Arrays and simulators declare both.

    Args:
        objective: What is maximised, in words. None if the direction of an outcome was not stated.
        features: Whether the features were named as known before the action.
    """

    objective: str | None = f"the sum of rewards {HIGHER}"
    features: bool = True

    @classmethod
    def by(cls, settings: Mapping[str, Any]) -> "Declared":
        """What the settings of `read_table` declare. In a trial with `stages`, only named columns are features."""
        return cls(_objective(settings), "features" in settings or "stages" in settings)

    @property
    def minimised(self) -> bool:
        """Whether every reward is the negative of something of which less is better."""
        objective = self.objective or ""
        return objective.endswith(LOWER) and HIGHER not in objective


def reward_is_cost(settings: Mapping[str, Any]) -> bool:
    """`lower_is_better` speaks of the outcome, and of the reward only where there is no outcome."""
    return bool(settings.get("reward_is_cost") or (settings.get("lower_is_better") and "outcome" not in settings))


def _objective(settings: Mapping[str, Any]) -> str | None:
    terms = []
    if "reward" in settings:
        terms.append(_term(settings["reward"], is_cost=reward_is_cost(settings)))
    for outcome in settings.get("outcome", []):
        if "payoff" in settings:
            scores = ", ".join(f"{reward:g} for {label}" for label, reward in settings["payoff"].items())
            terms.append(f"plus the payoff of {outcome} ({scores})")
        elif settings.get("higher_is_better") or settings.get("lower_is_better"):
            terms.append(_term(outcome, is_cost=bool(settings.get("lower_is_better"))))
        else:
            return None
    return " ".join(terms).removeprefix("plus ")


def _term(column: str, is_cost: bool) -> str:
    return f"minus {column} {LOWER}" if is_cost else f"plus {column} {HIGHER}"
