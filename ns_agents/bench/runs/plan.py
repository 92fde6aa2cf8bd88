"""From names and `--set` flags to each agent's settings."""

import inspect
from collections.abc import Mapping
from typing import Any

from ns_agents import registry
from ns_agents.bench.cli import assignments
from ns_envs.errors import InputError, unknown

QUICK_SHARE = 5


def chosen_settings(algos: list[str], assigned: list[str]) -> dict[str, dict[str, Any]]:
    """An agent from a file also answers to its class name."""
    settings: dict[str, dict[str, Any]] = {algo: {} for algo in algos}
    names = {algo.rpartition(":")[2]: algo for algo in algos} | {algo: algo for algo in algos}
    for text in assigned:
        path, value = assignments.parse(text)
        algo, dot, key = path.rpartition(".")
        if not dot:
            raise InputError(f"--set {text} should name the agent too, as in {algos[0]}.{text}.")
        if algo not in names:
            raise unknown("agent in --set", algo, algos)
        settings[names[algo]][key] = value
    return settings


def setting_names(algo: str) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(registry.resolve(registry.find(algo))).parameters


def shared_settings(algo: str, quick: bool, device: str | None) -> dict[str, Any]:
    """What `--quick` and `--device` mean for an agent that has such settings."""
    parameters = setting_names(algo)
    settings: dict[str, Any] = {"device": device} if device and "device" in parameters else {}
    if quick and "max_updates" in parameters and isinstance(parameters["max_updates"].default, int):
        settings["max_updates"] = max(parameters["max_updates"].default // QUICK_SHARE, 1)
    return settings
