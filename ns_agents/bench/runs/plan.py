"""Which settings an agent has, and what the options shared by all agents mean for it."""

import inspect
from collections.abc import Mapping
from typing import Any

from ns_agents import registry

# A quick run makes this many times fewer updates.
QUICK_DIVISOR = 5


def setting_names(algo: str) -> Mapping[str, inspect.Parameter]:
    """The agent's settings by name, each with its default."""
    return inspect.signature(registry.resolve(registry.find(algo))).parameters


def shared_settings(algo: str, quick: bool, device: str | None) -> dict[str, Any]:
    """What `--quick` and `--device` mean for an agent that has such settings."""
    parameters = setting_names(algo)
    settings: dict[str, Any] = {}
    if device and "device" in parameters:
        settings["device"] = device
    if quick and "max_updates" in parameters:
        usual_updates = parameters["max_updates"].default
        if isinstance(usual_updates, int):
            settings["max_updates"] = max(usual_updates // QUICK_DIVISOR, 1)
    return settings
