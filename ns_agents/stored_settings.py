"""An agent's settings as JSON, and back."""

import os
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from ns_envs.errors import InputError

PATH_TAG = "$path"


def to_stored(settings: Mapping[str, Any], given: Container[str]) -> dict[str, Any]:
    """The settings as plain data. One that has no such form, such as a function, is left to its default.

    Raises:
        InputError: If such a setting is among those `given`, since a loaded policy would then lack it.
    """
    stored = {}
    for name, value in settings.items():
        try:
            stored[name] = _plain(value)
        except ValueError:
            if name in given:
                raise InputError(
                    f"The setting {name} is a {type(value).__name__}, which a policy's file cannot hold. "
                    "Use numbers, text, paths, or lists or dicts of them."
                ) from None
    return stored


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return {PATH_TAG: os.fsdecode(value)}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return to_jsonable_python(value)


def with_paths(stored: dict[str, Any]) -> Any:
    """An `object_hook` for `json.loads`, which makes paths of those that `to_stored` wrote."""
    return Path(stored[PATH_TAG]) if stored.keys() == {PATH_TAG} else stored
