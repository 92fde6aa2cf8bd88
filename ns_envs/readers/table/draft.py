"""A first columns file for the user to check: it states what is known, and asks for what only they can say."""

import json
from collections.abc import Iterator
from typing import Any

from ns_envs.cohort import Cohort
from ns_envs.encoding.recipe import Recipe
from ns_envs.frames import FEATURE
from ns_envs.readers.table.features import feature_names
from ns_envs.readers.table.leaks import Giveaway
from ns_envs.readers.table.tidy import TidyTable


def draft_columns_file(table: TidyTable, recipe: Recipe, cohort: Cohort, giveaways: list[Giveaway]) -> str:
    """TOML with the settings in force. What was not declared, and each suspect column, is commented out."""
    lines = [f"{name} = {_toml(value)}" for name, value in table.stated.given().items()]
    if cohort.declared.objective is None:
        lines += [
            "",
            "# Say which outcomes are good: remove the # from one of these.",
            "# higher_is_better = true",
            "# lower_is_better = true",
        ]
    if not cohort.declared.features:
        lines += [
            "",
            "# Keep only the columns that were known before the action of their row. No check can tell this for you.",
            "# A column that was, and that predicts the outcome, must stay: it may be why the action was chosen.",
            "features = [",
            *_feature_lines(table, recipe, giveaways),
            "]",
        ]
    return "\n".join(lines) + "\n"


def _feature_lines(table: TidyTable, recipe: Recipe, giveaways: list[Giveaway]) -> Iterator[str]:
    doubts = dict(table.sheet.left_out)
    column_of = {name: column for column, levels in recipe.features.items() for name in feature_names({column: levels})}
    for giveaway in giveaways:
        if giveaway.feature in column_of:
            doubt = f"it alone explains {giveaway.share:.0%} of the {giveaway.target}. Was it measured later?"
            doubts.setdefault(column_of[giveaway.feature], doubt)
    for column in table.sheet.columns:
        entry = _toml(column.removeprefix(FEATURE))
        if column in doubts:
            yield f"    # {entry},  # {doubts[column]}"
        elif column in recipe.features:
            yield f"    {entry},"


def _toml(value: Any) -> str:
    """TOML spells text, numbers and lists as JSON does."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
