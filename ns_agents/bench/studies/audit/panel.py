"""The policies that the audit evaluates, with their true values. None has seen the cohorts that it is evaluated on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ns_agents.bench.studies.audit.guided_truth import true_guided_gains
from ns_agents.bench.studies.audit.worlds.random_world import RandomWorld
from ns_agents.fitted import make
from ns_envs.dynamics.base import Simulator
from ns_envs.policy import Policy, softmax
from ns_envs.rollout import TrueValue, draw_cohort, true_value

BEST, LEVEL = "best", "level"
TRAINING_STAYS, TRAINING_SEED = 4000, 987_654
# The truth must be several times sharper than an estimate from 10,000 stays, or its own error would count as a miss.
# The agents are slow to run, and the simulators that they run in have sharp control variates.
TRUTH_PATIENTS, TRUTH_PATIENTS_OF_AGENTS = 100_000, 30_000
LEVELLING_PATIENTS, LEVELLING_ROUNDS = 30_000, 2
CLEARLY = 2  # standard errors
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
        own = self.policy.step(obs, prev_action, allowed, None)[0]
        return self.share * own + (1 - self.share) * usual, state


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


@dataclass(frozen=True)
class Panel:
    """Policies by name, their true values, the clinicians', and the true gain of guided care at each odds."""

    policies: dict[str, Policy]
    truths: dict[str, TrueValue]
    clinicians: TrueValue
    guided: dict[str, dict[float, TrueValue]]

    @classmethod
    def of(cls, simulator: Simulator, policies: Mapping[str, Policy] | None = None) -> "Panel":
        """The given policies, or by default those that suit the simulator."""
        n_patients = TRUTH_PATIENTS
        if isinstance(simulator, RandomWorld) and policies is None:
            policies = _rules(simulator)
        elif policies is None:
            policies, n_patients = _rules_and_agents(simulator), TRUTH_PATIENTS_OF_AGENTS
        truths = {name: true_value(policy, simulator, n_patients=n_patients) for name, policy in policies.items()}
        guided = dict(zip(policies, true_guided_gains(list(policies.values()), simulator, n_patients), strict=True))
        return cls(dict(policies), truths, true_value(None, simulator, n_patients=TRUTH_PATIENTS), guided)

    def is_better(self, name: str) -> bool:
        """Whether a policy truly beats the clinicians, clear of the error of the truths."""
        truth = self.truths[name]
        return bool(truth.value - self.clinicians.value > CLEARLY * np.hypot(truth.error, self.clinicians.error))


def _rules(world: RandomWorld) -> dict[str, Policy]:
    """A small panel that needs no training, as there is one for every world."""
    best, worst = world.best_and_worst()
    usual = world.usual_care()
    return {
        BEST: best,
        "worst": worst,
        "30% best": Blend(best, usual, 0.3),
        "60% best": Blend(best, usual, 0.6),
        "best until two changes": Tiring(best, usual),
        LEVEL: _level(world, best, worst, usual),
    }


def _rules_and_agents(simulator: Simulator) -> dict[str, Policy]:
    best, worst = simulator.best_and_worst()
    training = draw_cohort(simulator, TRAINING_STAYS, seed=TRAINING_SEED)
    clone = make("clone").fit(training)
    panel: dict[str, Policy] = {BEST: best, "worst": worst, "clone": clone, "clone's favourite": Likeliest(clone)}
    for name, policy in (("best", best), ("worst", worst)):
        panel |= {f"{share:.0%} {name}": Blend(policy, clone, share) for share in (0.2, 0.5, 0.8)}
    panel["best until two changes"] = Tiring(best, clone)
    panel[LEVEL] = _level(simulator, best, worst, clone)
    return panel | {name: make(name, **settings).fit(training) for name, settings in LEARNED.items()}


def _level(simulator: Simulator, best: Policy, worst: Policy, usual: Policy) -> Policy:
    """A policy that leaves usual care in half its steps, and is as good as the clinicians.

    In those steps it follows the best or the worst policy, in the shares that the method of false position finds.
    """

    def blend(share: float) -> Policy:
        return Blend(Blend(best, worst, share), usual, 0.5)

    def gain(share: float) -> float:
        return true_value(blend(share), simulator, n_patients=LEVELLING_PATIENTS, seed=1).value - target

    target = true_value(None, simulator, n_patients=TRUTH_PATIENTS).value
    gains = {share: gain(share) for share in (0.0, 1.0)}
    share = _zero_between(gains)
    for _ in range(LEVELLING_ROUNDS):
        gains[share] = gain(share)
        share = _zero_between(gains)
    return blend(share)


def _zero_between(gains: dict[float, float]) -> float:
    shares = sorted(gains)
    return float(np.interp(0, np.maximum.accumulate([gains[share] for share in shares]), shares))
