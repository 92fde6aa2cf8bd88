"""Searching an agent's settings with Optuna."""

import random
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import optuna

Settings = dict[str, Any]
# Trials are drawn in fixed rounds, so the result does not depend on the number of workers.
ROUND = 4


def search(
    space: Mapping[str, Sequence[Any]],
    losses: Callable[[list[Settings]], list[float]],
    n_trials: int | None = None,
) -> list[tuple[float, Settings]]:
    """Every trial's loss and settings, best first. Without `n_trials`, or with enough, it tries the whole grid."""

    def settings_at(point: tuple[int, ...]) -> Settings:
        return {name: values[place] for (name, values), place in zip(space.items(), point, strict=True)}

    grid = list(product(*(range(len(values)) for values in space.values())))
    untried = random.Random(0).sample(grid, len(grid))
    wanted = min(n_trials or len(grid), len(grid))
    exhaustive = wanted == len(grid)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=ROUND))
        found: dict[tuple[int, ...], float] = {}
        while len(found) < wanted:
            fresh: dict[tuple[int, ...], optuna.Trial] = {}
            while len(fresh) < (wanted if exhaustive else min(ROUND, wanted - len(found))):
                trial = study.ask()
                point = tuple(trial.suggest_categorical(name, range(len(values))) for name, values in space.items())
                if point in found or point in fresh:  # a repeat would waste the budget, so try an unseen point
                    study.tell(trial, state=optuna.trial.TrialState.FAIL)
                    study.enqueue_trial(dict(zip(space, untried.pop(), strict=True)))
                else:
                    fresh[point] = trial
            for (point, trial), loss in zip(fresh.items(), losses(list(map(settings_at, fresh))), strict=True):
                study.tell(trial, loss)
                found[point] = loss
    finally:
        optuna.logging.set_verbosity(verbosity)
    return [(found[point], settings_at(point)) for point in sorted(found, key=found.__getitem__)]
