"""Planning, evaluating and acting."""

import numpy as np

import ns_agents
import ns_envs
from ns_envs.policy import Policy

from .timing import Trial, timed

# The survival that a sepsis policy must reach. The clinicians' is 0.782.
GOAL = 0.79


def as_survival(value: float) -> float:
    """The chance of survival, from a mean of returns that are 100 or -100."""
    return 0.5 + value / 200


def survival(policy: Policy, task: ns_envs.Task) -> float:
    assert task.simulator is not None
    return as_survival(ns_envs.true_value(policy, task.simulator).value)


def reach_goal(n_patients: int) -> Trial:
    task = ns_envs.load_task("sepsis", n_patients=n_patients)
    planner = ns_agents.make("planner")
    reached = survival(planner.fit(task.train), task)
    if reached < GOAL:
        raise RuntimeError(f"The planner reached a survival of only {reached:.3f}.")
    # A copy has none of the arrays that a cohort keeps once it has worked them out.
    return timed(lambda: planner.fit(task.train.replace()))


def evaluate(n_stays: int) -> Trial:
    evaluate = ns_agents.evaluate  # imported here, off the clock
    simulator = ns_envs.load_simulator("sepsis")
    policy = ns_agents.make("planner").fit(ns_envs.draw_cohort(simulator, 2000, seed=1))
    cohort = ns_envs.draw_cohort(simulator, n_stays)
    return timed(lambda: evaluate(policy, cohort.replace()))


def _trained(name: str) -> tuple[Policy, ns_envs.Task]:
    task = ns_envs.load_task("sepsis", n_patients=2000)
    settings = {} if name == "planner" else {"max_updates": 5}
    return ns_agents.make(name, **settings).fit(task.train), task


def true_value(name: str) -> Trial:
    policy, task = _trained(name)
    return timed(lambda: survival(policy, task))


def one_patient(name: str, steps: int = 500) -> Trial:
    policy, task = _trained(name)
    obs = task.test.obs[:1]
    prev_action = np.zeros(1, np.int64)
    allowed = task.test.allowed[:1]

    def work() -> None:
        state = None
        for _ in range(steps):
            state = policy.step(obs, prev_action, allowed, state)[1]

    return timed(work, steps)
