"""An agent's description for `help` and `ns-bench list`, from the docstrings of its class and that class's bases.

A class explains, under `Args:`, only the settings that it adds or whose meaning it changes.
"""

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

ARGS_SECTION = re.compile(r"^Args:\n((?: +.*\n?)+)", re.MULTILINE)
# A name at the section's own indent, perhaps a type in brackets, then text that may go on in deeper lines.
ARGUMENT = re.compile(r"^(\w+)(?: \(.*?\))?:(.*(?:\n +.*)*)", re.MULTILINE)
LINE_WIDTH = 100


class Setting(NamedTuple):
    """One argument of an agent's constructor. `meaning` is empty if no docstring explains it."""

    name: str
    default: Any
    meaning: str


def overview(factory: Callable[..., Any]) -> str:
    """What an agent is and where it comes from: its docstring without the settings."""
    return ARGS_SECTION.sub("", inspect.getdoc(factory) or "").strip()


def settings_of(factory: Callable[..., Any]) -> list[Setting]:
    """Every setting of an agent, the inherited ones included."""
    lineage = inspect.getmro(factory) if isinstance(factory, type) else (factory,)
    meanings: dict[str, str] = {}
    for ancestor in reversed(lineage):
        meanings |= _documented_arguments(ancestor.__doc__ or "")
    parameters = inspect.signature(factory).parameters
    return [Setting(name, parameter.default, meanings.get(name, "")) for name, parameter in parameters.items()]


def describe(factory: Callable[..., Any], values: Mapping[str, Any] | None = None) -> str:
    """The overview, then each setting with its meaning and its value: the one in `values`, or else the default."""
    paragraphs = [overview(factory)]
    entries = [_entry(setting, values or {}) for setting in settings_of(factory)]
    if entries:
        paragraphs.append("\n".join(["Settings:", *entries]))
    return "\n\n".join(paragraphs).strip()


def _documented_arguments(docstring: str) -> dict[str, str]:
    section = ARGS_SECTION.search(inspect.cleandoc(docstring))
    if section is None:
        return {}
    arguments = ARGUMENT.findall(textwrap.dedent(section[1]))
    return {name: " ".join(meaning.split()) for name, meaning in arguments}


def _entry(setting: Setting, values: Mapping[str, Any]) -> str:
    value = values.get(setting.name, setting.default)
    heading = f"    {setting.name}"
    if value is not inspect.Parameter.empty:
        heading += f" = {value!r}"
    meaning = textwrap.wrap(setting.meaning, LINE_WIDTH, initial_indent=" " * 8, subsequent_indent=" " * 8)
    return "\n".join([heading, *meaning])
