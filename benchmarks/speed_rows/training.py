"""Our agents' training, and the literal Algorithm 1."""

from itertools import islice
from typing import Any

import numpy as np

import ns_agents
import ns_envs
from ns_agents.algos.nurspecialist.agent import NurSpecialistDQN
from ns_agents.neural.orders import Order
from ns_agents.neural.weights import to_arrays

from . import algorithm_1
from .timing import Trial, timed


def _fit(name: str, cohort: ns_envs.Cohort, updates: int, units: float, **settings: Any) -> Trial:
    ns_agents.make(name, max_updates=2, patience=None, **settings).fit(cohort)  # warms up, off the clock
    agent = ns_agents.make(name, max_updates=updates, patience=None, **settings)
    return timed(lambda: agent.fit(cohort), units)


def mlp(name: str, width: int, batch_size: int, updates: int) -> Trial:
    settings: dict[str, Any] = {"hidden": (width, width), "batch_size": batch_size}
    if name == "dqn":
        settings["backbone"] = "mlp"
    return _fit(name, ns_envs.load_task("sepsis").train, updates, updates, **settings)


def _epoch(cohort: ns_envs.Cohort, units: int) -> Trial:
    updates = len(Order(cohort, None, NurSpecialistDQN.batch_size, np.random.default_rng(0)).groups())
    return _fit("ns_dqn", cohort, updates, units, pretraining=0)


def whole_stays(task: str, n_patients: int) -> Trial:
    cohort = ns_envs.load_task(task, n_patients=n_patients).train
    return _epoch(cohort, cohort.n_steps)


def epoch(n_patients: int) -> Trial:
    return _epoch(ns_envs.load_task("sepsis", n_patients=n_patients).train, 1)


def seeds(task: str, n_seeds: int, updates: int) -> Trial:
    """The time for each update of each seed."""
    cohort = ns_envs.load_task(task, n_patients=2000).train
    ns_agents.make("ns_dqn", max_updates=2).fit(cohort)  # warms up, off the clock
    agent = ns_agents.make("ns_dqn", max_updates=updates, patience=None, pretraining=0)
    return timed(lambda: ns_agents.fit_many(agent, cohort, seed=range(n_seeds)), n_seeds * updates)


def windows(updates: int) -> Trial:
    cohort = ns_envs.load_task("oxygen", n_patients=500).train
    return _fit("ns_dqn", cohort, updates, updates, pretraining=0, window=algorithm_1.WINDOW)


def literal(task: str, n_patients: int, updates: int = 20) -> Trial:
    cohort = ns_envs.load_task(task, n_patients=n_patients).train
    agent = NurSpecialistDQN()
    weights = to_arrays(agent.network(cohort.static_features, cohort.n_actions))
    network = algorithm_1.Network(weights, agent.hidden, cohort.n_actions)
    losses = algorithm_1.updates(agent, network, cohort, np.random.default_rng(0))
    next(losses)  # warms up, off the clock
    return timed(lambda: list(islice(losses, updates)), updates * agent.batch_size)
