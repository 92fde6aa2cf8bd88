"""The built-in tasks by name.

Each has a module in this package, imported on use, with `simulator(**settings)`, `read(data, *, seed, **settings)`
and `N_PATIENTS`. To enrol patients by design it may also have `first_states(simulator, n_patients, rng)`.
"""

import importlib
from types import ModuleType
from typing import Any

import numpy as np

from ns_envs.cohort import Cohort
from ns_envs.declared import Declared
from ns_envs.dynamics.base import Simulator
from ns_envs.errors import InputError, check_keywords, unknown
from ns_envs.rollout import draw_cohort
from ns_envs.splits import TEST_SHARE
from ns_envs.task import Task

TASKS = ("oxygen", "sepsis", "smart")
# What the rewards of each task's simulator add up to.
OBJECTIVES = {
    "oxygen": "survival (a reward for surviving, and a penalty for dying)",
    "sepsis": "survival (100 for surviving and -100 for dying, less any cost of changing treatment)",
    "smart": "the chance of success (1 for success, 0 for failure)",
}


def load_task(name: str, data: Any = None, seed: int = 0, n_patients: int | None = None, **settings: Any) -> Task:
    """A built-in task, with simulated stays or with yours.

    Args:
        name: `"oxygen"`, `"sepsis"` or `"smart"`.
        data: The task's own files, a `Cohort` to split by patient, or a finished `Task`. Without it, stays are
            drawn from the task's simulator.
        seed: Decides which stays are drawn, and which patients are held out.
        n_patients: How many stays to draw: by default 10,000 for sepsis and 6,000 for the others.
        **settings: Those of `load_simulator`, or with `data`, those of the task's reader. For drawn stays, a
            `Cohort` or a table, `test_share` is the share of the patients to hold out; by default a fifth.

    Returns:
        The training and test cohorts, with the simulator if it wrote them.
    """
    if data is None:
        return _draw_task(name, seed, n_patients, settings)
    if not isinstance(data, Task | Cohort):
        read = _module(name).read
        check_keywords(f"{name} reader setting", read, settings)
        return read(data, seed=seed, **settings)
    test_share = settings.pop("test_share", TEST_SHARE) if isinstance(data, Cohort) else TEST_SHARE
    if settings:
        raise InputError(f"{', '.join(settings)} cannot apply to stays that are already loaded.")
    return data if isinstance(data, Task) else Task.split(name, data, seed=seed, test_share=test_share)


def load_simulator(name: str, **settings: Any) -> Simulator:
    """The true simulator of a built-in task, for `true_value` and `draw_cohort`.

    Args:
        name: `"oxygen"`, `"sepsis"` or `"smart"`.
        **settings: For oxygen, `untreated_harm`, `ventilator_harm` and `parameters`. For sepsis, `obs_noise`,
            `stickiness` and `switch_cost`. For SMART, `probabilities`, `logging` and `profile`. The function
            `simulator` in `ns_envs.tasks.NAME` describes them.
    """
    build = _module(name).simulator
    check_keywords(f"{name} simulator setting", build, settings)
    return build(**settings)


def _draw_task(name: str, seed: int, n_patients: int | None, settings: dict[str, Any]) -> Task:
    module = _module(name)
    test_share = settings.pop("test_share", TEST_SHARE)
    simulator = load_simulator(name, **settings)
    if n_patients is None:
        n_patients = module.N_PATIENTS
    start = None
    if hasattr(module, "first_states"):
        start = module.first_states(simulator, n_patients, np.random.default_rng(seed))
    cohort = draw_cohort(simulator, n_patients, seed=seed, start=start)
    cohort = cohort.replace(declared=Declared(OBJECTIVES[name.lower()]))
    return Task.split(name.lower(), cohort, seed=seed, simulator=simulator, test_share=test_share)


def _module(name: str) -> ModuleType:
    if name.lower() not in TASKS:
        raise unknown("task", name, TASKS)
    return importlib.import_module(f"ns_envs.tasks.{name.lower()}")
