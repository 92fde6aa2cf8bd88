"""How the table reader made a cohort's features and actions, in a form that is stored as JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise, product
from typing import Any, Literal

from ns_envs.encoding.units import Scale
from ns_envs.errors import InputError

RECIPE_VERSION = 2
MAX_STAGES = 12


@dataclass(frozen=True)
class DoseLevel:
    """The doses over `low`, up to and including `high`. None leaves that end open. Level 0 is no dose."""

    column: str
    number: int
    low: float | None
    high: float | None

    @property
    def possible(self) -> bool:
        return self.low is None or self.low != self.high

    def __str__(self) -> str:
        over = "" if self.low is None else f"over {self.low:g}"
        up_to = "" if self.high is None else f"up to {self.high:g}"
        doses = "none" if self.number == 0 else f"{over} {up_to}".strip()
        return f"{self.column} level {self.number} ({doses or 'any dose'})"


def dose_levels(edges: Mapping[str, list[float]]) -> list[tuple[DoseLevel, ...]]:
    """For each action, its level of each dose. The last dose changes fastest."""
    by_column = []
    for column, cuts in edges.items():
        first_number = 0 if cuts[:1] == [0] else 1
        ranges = enumerate(pairwise([None, *cuts, None]), first_number)
        by_column.append([DoseLevel(column, number, low, high) for number, (low, high) in ranges])
    return list(product(*by_column))


@dataclass(frozen=True)
class ActionCoding:
    """How the cells of the action columns become action indices.

    Attributes:
        names: The name of each action.
        by: Whether a cell holds the action's index, its label, or a dose.
        edges: For doses, each column's bin edges. A dose equal to an edge falls in the lower level.
    """

    names: list[str]
    by: Literal["index", "label", "dose"]
    edges: dict[str, list[float]] = field(default_factory=dict)

    @property
    def impossible(self) -> list[str]:
        """The actions with a dose level between two equal edges. They exist only so that others keep their index."""
        if not self.edges:
            return []
        actions = zip(self.names, dose_levels(self.edges), strict=True)
        return [name for name, levels in actions if not all(level.possible for level in levels)]


@dataclass(frozen=True)
class TrialDesign:
    """A trial with one row for each patient.

    Attributes:
        patient: The id column, if there is one.
        stages: The treatment column of each stage.
        codings: How each stage's column is read.
        options: The treatments given at each stage.
        known: For each feature column, the stage from which it is known.
        tailor: The same, for the columns that a treatment may depend on.
        rerandomised: The columns that say who was randomised again, each with the values that say so.
        horizon: The time at which survival times are cut, if the outcome is one.
        named_values: For each feature column that has rare values, its other values. The rare ones are numbered.
    """

    patient: str | None
    stages: list[str]
    codings: list[ActionCoding]
    options: list[list[str]]
    known: dict[str, int]
    tailor: dict[str, int]
    rerandomised: dict[str, list[str]] = field(default_factory=dict)
    horizon: float | None = None
    named_values: dict[str, list[str]] = field(default_factory=dict)

    @property
    def rules(self) -> list[dict[str, list[str]]]:
        """The part of `rerandomised` for each stage. A column decides the second, unless it is known only later."""
        rules: list[dict[str, list[str]]] = [{} for _ in self.stages]
        for name, values in self.rerandomised.items():
            rules[self.known.get(name) or 1][name] = values
        return rules

    @property
    def columns(self) -> dict[str, int]:
        """`known`, with the columns of `rerandomised`."""
        return self.known | {name: 1 for name in self.rerandomised if name not in self.known}


@dataclass(frozen=True)
class Recipe:
    """All that is needed to read another table as this one was read.

    Attributes:
        settings: The keywords of `read_table` that were in force.
        features: For each feature column, its category levels, or None if it holds numbers.
        actions: How the action columns are read.
        scales: The size of each numeric feature and dose, by which other units are noticed.
        design: The trial, if the table had one row for each patient.
    """

    settings: dict[str, Any]
    features: dict[str, list[str] | None]
    actions: ActionCoding
    scales: dict[str, Scale] = field(default_factory=dict)
    design: TrialDesign | None = None
    version: int = RECIPE_VERSION


def stored_recipe(stored: Mapping[str, Any]) -> Recipe | None:
    """The recipe that `dataclasses.asdict` stored, in this version or an earlier one."""
    if "table" in stored:
        stored = _from_version_1(stored["table"])
    if "version" not in stored:
        return None
    if stored["version"] > RECIPE_VERSION:
        raise InputError("The stored table recipe is from a newer version. Upgrade to use it.")
    design = stored["design"]
    if design is not None:
        design = TrialDesign(**design | {"codings": [ActionCoding(**coding) for coding in design["codings"]]})
    return Recipe(
        settings=stored["settings"],
        features=stored["features"],
        actions=ActionCoding(**stored["actions"]),
        scales={column: Scale(**scale) for column, scale in stored["scales"].items()},
        design=design,
    )


def _from_version_1(table: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(table["layout"])
    design = table.get("design")
    if design:
        # Version 1 kept neither the name of a trial's outcome nor its payoff.
        direction = {"lower_is_better": True} if settings.get("lower_is_better") else {}
        settings = {"stages": design["stages"], "outcome": ["the trial's outcome"]} | direction
    elif settings.get("lower_is_better") and "reward" in settings and "outcome" in settings:
        settings["reward_is_cost"] = True  # version 1 turned the sign of both
    bounds = table.get("ranges", {})
    return {
        "version": table["version"],
        "settings": settings,
        "features": table["features"],
        "actions": table["actions"],
        "scales": {name: {"low": max(low, 0.0), "high": max(high, -low)} for name, (low, high) in bounds.items()},
        "design": design,
    }
