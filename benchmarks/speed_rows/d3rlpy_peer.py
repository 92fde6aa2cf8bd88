"""d3rlpy through its own `fit`, with logging off and its dataset built beforehand."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

import ns_agents
import ns_envs
from ns_agents.algos.d3rlpy_adapter import CQL
from ns_agents.algos.dqn import DQN
from ns_agents.quiet import import_d3rlpy, seeded, silenced
from ns_envs.policy import one_hot

from .deciding import survival
from .timing import GaveUp, Trial, timed

d3rlpy = import_d3rlpy()
QUIET = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
REWARD = 100  # of surviving; d3rlpy gets rewards scaled to 1
# FQE has settled when the mean of its last few estimates is this close to the mean of as many before.
SETTLING_WINDOW = 3
SETTLING_TOLERANCE = 1


class Checks(NamedTuple):
    """Training stops when a check passes, made after `every` updates, or at the `limit` of updates."""

    every: int
    limit: int


def _dataset(cohort: ns_envs.Cohort, scaler: ns_envs.Scaler) -> Any:
    scaled = cohort.replace(obs=scaler(cohort.obs), final_obs=scaler(cohort.final_obs), rewards=cohort.rewards / REWARD)
    return ns_agents.to_d3rlpy(scaled)


def _algo(name: str, width: int, batch_size: int) -> Any:
    """With the settings of our agent of that name."""
    ours: Any = DQN if name == "dqn" else CQL
    config = d3rlpy.algos.DQNConfig if name == "dqn" else partial(d3rlpy.algos.DiscreteCQLConfig, alpha=CQL.alpha)
    return config(
        batch_size=batch_size,
        learning_rate=ours.learning_rate,
        target_update_interval=ours.target_period,
        encoder_factory=d3rlpy.models.VectorEncoderFactory([width, width]),
    ).create(device="cpu:0")


def _fit(algo: Any, dataset: Any, updates: int) -> Any:
    with silenced():
        algo.fit(dataset, n_steps=updates, n_steps_per_epoch=updates, **QUIET)
    return algo


def _fit_until(done: Callable[[float], bool], algo: Any, dataset: Any, plan: Checks, seed: int) -> float:
    """The seconds that `fit` takes, in its generator form, until `done` says so. It is told the seconds so far."""
    seconds = 0.0
    with silenced(), seeded(seed):
        epochs = algo.fitter(dataset, n_steps=plan.limit, n_steps_per_epoch=plan.every, **QUIET)
        for _ in range(plan.limit // plan.every):
            seconds += timed(lambda: next(epochs))()
            if done(seconds):
                return seconds
    return GaveUp(seconds)


class Greedy(NamedTuple):
    """A d3rlpy model that was trained on scaled features, as a policy."""

    algo: Any
    scaler: ns_envs.Scaler

    def step(
        self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: None
    ) -> tuple[np.ndarray, None]:
        return one_hot(self.algo.predict(self.scaler(obs)), allowed.shape[1]), None


def _sepsis(n_patients: int, seed: int = 0) -> tuple[ns_envs.Task, ns_envs.Scaler, Any]:
    task = ns_envs.load_task("sepsis", n_patients=n_patients, seed=seed)
    scaler = ns_envs.Scaler.fit(task.train.obs)
    dataset = _dataset(task.train, scaler)
    _fit(_algo("cql", 8, 8), dataset, 2)  # torch imports more on an optimiser's first use
    return task, scaler, dataset


def mlp(name: str, width: int, batch_size: int, updates: int) -> Trial:
    _, _, dataset = _sepsis(10_000)
    return timed(lambda: _fit(_algo(name, width, batch_size), dataset, updates), updates)


def at_equal_time(name: str, n_patients: int, seed: int) -> tuple[float, float, float]:
    """The seconds that one of our agents takes, its true survival, and that of d3rlpy's CQL after as many seconds."""
    task, scaler, dataset = _sepsis(n_patients, seed)
    agent = ns_agents.make(name)
    agent.fit(ns_envs.load_task("smart", n_patients=100).train)  # loads the libraries, off the clock
    policies = []
    allowed = timed(lambda: policies.append(agent.fit(task.train, seed=seed)))()
    algo = _algo("cql", CQL.hidden[0], CQL.batch_size)
    _fit_until(lambda seconds: seconds >= allowed, algo, dataset, Checks(every=20, limit=1_000_000), seed)
    return allowed, survival(policies[0], task), survival(Greedy(algo, scaler), task)


def _to_evaluate(n_stays: int) -> tuple[Any, ns_envs.Scaler, ns_envs.Cohort]:
    """A briefly trained CQL policy, the same on both sides, and the stays to judge it on."""
    task, scaler, dataset = _sepsis(5 * n_stays)  # a fifth of them are held out
    with seeded(0):
        algo = _fit(_algo("cql", CQL.hidden[0], CQL.batch_size), dataset, updates=200)
    return algo, scaler, task.test


def our_evaluate(n_stays: int) -> Trial:
    algo, scaler, test = _to_evaluate(n_stays)
    policy = Greedy(algo, scaler)
    evaluate = ns_agents.evaluate  # imported here, off the clock
    return timed(lambda: evaluate(policy, test.replace()))


def fqe(n_stays: int) -> Trial:
    """d3rlpy's fitted Q evaluation, until its estimate settles."""
    algo, scaler, test = _to_evaluate(n_stays)
    dataset = _dataset(test, scaler)
    first_obs = scaler(test.obs[test.first_rows])
    first_actions = algo.predict(first_obs)
    seeds = count()

    def trial() -> float:
        config = d3rlpy.ope.FQEConfig(gamma=1.0, encoder_factory=algo.config.encoder_factory)
        evaluator = d3rlpy.ope.DiscreteFQE(algo, config, device="cpu:0")
        estimates = []

        def settled(seconds: float) -> bool:
            estimates.append(REWARD * evaluator.predict_value(first_obs, first_actions).mean())
            if len(estimates) < 2 * SETTLING_WINDOW:
                return False
            before, latest = np.reshape(estimates[-2 * SETTLING_WINDOW :], (2, -1)).mean(axis=1)
            return abs(latest - before) < SETTLING_TOLERANCE

        return _fit_until(settled, evaluator, dataset, Checks(every=200, limit=12_000), next(seeds))

    return trial
