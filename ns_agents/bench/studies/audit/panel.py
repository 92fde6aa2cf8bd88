"""The policies that the audit evaluates. None has seen the cohorts that it is evaluated on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ns_agents.fitted import make
from ns_envs.dynamics.base import Simulator
from ns_envs.policy import Policy, softmax
from ns_envs.rollout import draw_cohort

BEST = "best"
TRAINING_STAYS, TRAINING_SEED = 4000, 987_654
LEARNED: dict[str, dict[str, Any]] = {
    "continue": {},
    "random": {},
    "planner": {},
    "cql": {"max_updates": 1500},
    "dqn": {"max_updates": 400},
}


@dataclass(frozen=True)
class Blend:
    """At each step, a memoryless `policy` with chance `share`, and otherwise `usual`."""

    policy: Policy
    usual: Policy
    share: float

    def step(self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
        usual, state = self.usual.step(obs, prev_action, allowed, state)
        return self.share * self.policy.step(obs, prev_action, allowed, None)[0] + (1 - self.share) * usual, state


@dataclass(frozen=True)
class Likeliest:
    """Always the action that `policy` finds most likely."""

    policy: Policy

    def step(self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
        probs, state = self.policy.step(obs, prev_action, allowed, state)
        return softmax(probs, allowed, temperature=0), state


@dataclass(frozen=True)
class Tiring:
    """Follows `policy` until it has seen two changes of treatment, and `usual` from then on. So it needs memory."""

    policy: Policy
    usual: Policy

    def step(self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
        changes, before, memory = state or (np.zeros(len(obs), int), prev_action, None)
        changes = changes + ((before >= 0) & (before != prev_action))
        usual, memory = self.usual.step(obs, prev_action, allowed, memory)
        fresh = self.policy.step(obs, prev_action, allowed, None)[0]
        return np.where(changes[:, None] < 2, fresh, usual), (changes, prev_action, memory)


def build(simulator: Simulator) -> dict[str, Policy]:
    training = draw_cohort(simulator, TRAINING_STAYS, seed=TRAINING_SEED)
    best, worst = simulator.best_and_worst()
    clone = make("clone").fit(training)
    panel: dict[str, Policy] = {BEST: best, "worst": worst, "clone": clone, "clone's favourite": Likeliest(clone)}
    for name, policy in (("best", best), ("worst", worst)):
        panel |= {f"{share:.0%} {name}": Blend(policy, clone, share) for share in (0.2, 0.5, 0.8)}
    panel["best until two changes"] = Tiring(best, clone)
    return panel | {name: make(name, **settings).fit(training) for name, settings in LEARNED.items()}
