"""Searching an agent's settings with Optuna."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

import optuna

Settings = dict[str, Any]
Space = Mapping[str, Sequence[Any]]
# A point of the grid: for each setting, the position of its value.
Point = tuple[int, ...]
# Trials are drawn in fixed rounds, so the result does not depend on the number of workers.
ROUND = 4


def search(
    space: Space, losses: Callable[[list[Settings]], list[float]], n_trials: int | None = None
) -> list[tuple[float, Settings]]:
    """Search a grid with Optuna's tree-structured Parzen estimator. No point is tried twice.

    Args:
        space: The values that each setting may take.
        losses: Gives the loss of each of a round's settings.
        n_trials: The number of points to try. Without it, or with enough, the whole grid is tried in one round.

    Returns:
        Every trial's loss and settings, best first.
    """
    grid = list(product(*(range(len(values)) for values in space.values())))
    budget = min(n_trials or len(grid), len(grid))
    round_size = budget if budget == len(grid) else ROUND
    spare_points = random.Random(0).sample(grid, len(grid))
    loss_at: dict[Point, float] = {}
    with _optuna_silenced():
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=ROUND))
        while len(loss_at) < budget:
            size = min(round_size, budget - len(loss_at))
            trials = _ask(study, space, size, set(loss_at), spare_points)
            round_losses = losses([_settings_at(point, space) for point in trials])
            for (point, trial), loss in zip(trials.items(), round_losses, strict=True):
                study.tell(trial, loss)
                loss_at[point] = loss
    best_first = sorted(loss_at, key=lambda point: loss_at[point])
    return [(loss_at[point], _settings_at(point, space)) for point in best_first]


def _ask(
    study: optuna.Study, space: Space, size: int, tried: set[Point], spare_points: list[Point]
) -> dict[Point, optuna.Trial]:
    """A round of new points. A repeat would waste the budget, so one of `spare_points` takes its place."""
    trials: dict[Point, optuna.Trial] = {}
    while len(trials) < size:
        trial = study.ask()
        point = tuple(trial.suggest_categorical(name, range(len(values))) for name, values in space.items())
        if point in tried or point in trials:
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
            study.enqueue_trial(dict(zip(space, spare_points.pop(), strict=True)))
        else:
            trials[point] = trial
    return trials


def _settings_at(point: Point, space: Space) -> Settings:
    return {name: space[name][position] for name, position in zip(space, point, strict=True)}


@contextmanager
def _optuna_silenced() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
