"""Drawn SMART trials, what IRL makes of them, and the exact truth to hold that against."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ns_agents.fitted import make
from ns_envs.cohort import Cohort
from ns_envs.policy import Policy, checked_step, one_hot
from ns_envs.rollout import draw_cohort
from ns_envs.tasks import smart
from ns_envs.tasks.smart import ACTIONS, FAILURE, PROFILES, STAGES, START, SUCCESS

PAPER_GAMMA = 0.01
PAPER: dict[str, Any] = {"gamma": PAPER_GAMMA, "step": "line", "shrinkage": 0}
FIGURE_ITERATIONS = 30
MED, PSY, TM, BOTH = range(len(ACTIONS))
# First treatment: the stage of its responders, and that of its non-responders with their two treatments.
ARMS = {MED: (3, 4, (PSY, BOTH)), PSY: (1, 2, (MED, BOTH))}
REGIMES = [(first, second) for first, (_, _, seconds) in ARMS.items() for second in seconds]
REGIME_NAMES = np.array([f"{ACTIONS[first]}, then {ACTIONS[second]}" for first, second in REGIMES])
# The actions of every stage under each regime. Stages that it never reaches hold any allowed one.
REGIME_ACTIONS = np.array(
    [
        [first, TM, second if first == PSY else BOTH, TM, second if first == MED else BOTH, 0, 0]
        for first, second in REGIMES
    ]
)


def regime_of(actions: np.ndarray) -> np.ndarray:
    """Which of `REGIMES` a `[..., stages]` array of actions follows."""
    psy_first = actions[..., START] == PSY
    return 2 * psy_first + (np.where(psy_first, actions[..., 2], actions[..., 4]) == BOTH)


def stages_of(profile: int) -> slice:
    """A profile's part of the simulator's states."""
    return slice(profile * len(STAGES), (profile + 1) * len(STAGES))


class Truth:
    """The simulator, solved exactly."""

    def __init__(self) -> None:
        self.simulator = smart.simulator()
        self.success = self.regime_values(self.simulator.payoff, 1.0)

    def regime_values(self, payoff: np.ndarray, gamma: float) -> np.ndarray:
        """`[profiles, regimes]` expected returns, when arriving in a state pays `payoff`."""
        earned = [chain @ payoff for chain in self._chains]
        values = [now + gamma * (chain @ now) for chain, now in zip(self._chains, earned, strict=True)]
        return np.column_stack(values)[START :: len(STAGES)]

    @cached_property
    def _chains(self) -> list[Any]:
        tables = one_hot(np.tile(REGIME_ACTIONS, len(PROFILES)), len(ACTIONS))
        return [self.simulator.mdp.chain(table) for table in tables]

    def table(self, policy: Policy, states: slice = slice(None)) -> np.ndarray:
        """A policy's probabilities in some of the true states."""
        obs, allowed = self.simulator.observations[states], self.simulator.masks[states]
        return checked_step(policy, obs, np.full(len(obs), -1), allowed, None)[0]

    def regret(self, table: np.ndarray) -> float:
        """The chance of success that a new patient loses, against the best regime of their profile."""
        return float(self.success.max(axis=1).mean() - self.simulator.mdp.value(table))


def _draw(truth: Truth, seed: int) -> tuple[Cohort, list[Cohort]]:
    """A trial with 500 patients of each profile: whole, and by profile."""
    start = smart.first_states(truth.simulator, smart.N_PATIENTS, np.random.default_rng([seed, 2]))
    cohort = draw_cohort(truth.simulator, smart.N_PATIENTS, seed=seed, start=start)
    return cohort, [cohort.select(start // len(STAGES) == i) for i in range(len(PROFILES))]


def _solve_each(cohorts: list[Cohort], agent: str, **settings: Any) -> list[Any]:
    return list(map(make(agent, **settings).solve, cohorts))


class Trial:
    """What was learned from one drawn trial.

    `paper` holds each profile's IRL result under the paper's settings, and `tables` each method's
    probabilities in every true state.
    """

    def __init__(self, truth: Truth, seed: int) -> None:
        def joined(policies: list[Policy]) -> np.ndarray:
            return np.vstack([truth.table(policy, stages_of(i)) for i, policy in enumerate(policies)])

        cohort, by_profile = _draw(truth, seed)
        self.truth, self.seed, self.paper = truth, seed, _solve_each(by_profile, "irl", **PAPER)
        contrasted = _solve_each(by_profile, "irl_contrast", **PAPER)
        self.tables = {
            "random treatment": truth.simulator.logging_policy,
            "irl, paper's settings: mixture": joined([result.policy for result in self.paper]),
            "irl, paper's settings: regime": joined([result.regime for result in self.paper]),
            "irl_contrast, paper's settings": joined([result.policy for result in contrasted]),
            "irl, defaults": truth.table(make("irl").solve(cohort).policy),
            "irl_contrast, defaults": truth.table(make("irl_contrast").solve(cohort).policy),
        }

    def learned(self, profile: int) -> tuple[np.ndarray, np.ndarray]:
        """The reward of each of a profile's stages under the paper's settings, and its action values."""
        result = self.paper[profile]
        obs = self.truth.simulator.observations[stages_of(profile)][:SUCCESS]
        states = result.reward.states.of(obs, np.arange(SUCCESS).clip(max=1), np.full(SUCCESS, -1))
        rewards, q = np.empty(len(STAGES)), np.empty((len(STAGES), len(ACTIONS)))
        rewards[:SUCCESS], rewards[[FAILURE, SUCCESS]] = result.reward.table[states, 0], result.reward.endings
        q[:SUCCESS], q[SUCCESS:] = result.q[states], rewards[SUCCESS:, None] / (1 - PAPER_GAMMA)
        return rewards, q


def margins(trial: Trial) -> pd.DataFrame:
    """Fig. 4. The runs go on past the threshold, to show how each step closes in on the floor."""
    long = PAPER | {"epsilon": 1e-12, "max_iterations": FIGURE_ITERATIONS}
    by_profile = _draw(trial.truth, trial.seed)[1]
    line, hull = (_solve_each(by_profile, "irl", **long | {"step": step}) for step in ("line", "hull"))
    return pd.DataFrame(
        {"profile": profile, "step": step, "iteration": i + 1, "margin": margin, "floor": hull[p].floor}
        for p, profile in enumerate(PROFILES)
        for step, results in (("line", line), ("hull", hull))
        for i, margin in enumerate(results[p].margins)
    )


def rewards_and_values(trial: Trial) -> pd.DataFrame:
    """Tables 3 and 4."""
    return pd.DataFrame(
        {"profile": profile, "state": stage, "reward": reward, "value": q.max()}
        for p, profile in enumerate(PROFILES)
        for stage, reward, q in zip(STAGES, *trial.learned(p), strict=True)
    )


def treatment_values(trial: Trial) -> pd.DataFrame:
    """Figs. 5 and 6: the value of a first treatment plus that of a second, where the second is given."""
    rows = []
    for p, profile in enumerate(PROFILES):
        q = trial.learned(p)[1]
        for first, (responder, non_responder, seconds) in ARMS.items():
            rows += [
                (profile, ACTIONS[first], ACTIONS[second], q[START, first] + q[stage, second])
                for stage, second in [(responder, TM), *((non_responder, second) for second in seconds)]
            ]
    return pd.DataFrame(rows, columns=["profile", "first", "second", "value"])


def regimes(trial: Trial) -> pd.DataFrame:
    """Each embedded regime's true success and value under the learned reward, and who recommends it."""
    shape = (len(PROFILES), len(STAGES), len(ACTIONS))
    choices = {
        "true_best": trial.truth.success.argmax(axis=1),
        "irl_reward": regime_of(trial.tables["irl, paper's settings: regime"].reshape(shape).argmax(axis=2)),
        "irl_contrast": regime_of(trial.tables["irl_contrast, defaults"].reshape(shape).argmax(axis=2)),
    }
    rewards, q = (np.array(part) for part in zip(*map(trial.learned, range(len(PROFILES))), strict=True))
    later = trial.truth.regime_values(arrival_payoff(rewards, q).ravel(), PAPER_GAMMA)
    return pd.DataFrame(
        {"profile": profile, "regime": name, "true_success": trial.truth.success[p, r]}
        | {"learned_value": rewards[p, START] + PAPER_GAMMA * later[p, r]}
        | {method: chosen[p] == r for method, chosen in choices.items()}
        for p, profile in enumerate(PROFILES)
        for r, name in enumerate(REGIME_NAMES)
    )


def arrival_payoff(rewards: np.ndarray, q: np.ndarray) -> np.ndarray:
    """A learned reward as a payment on arrival in each stage. An ending pays its whole tail."""
    return np.where(np.arange(len(STAGES)) < SUCCESS, rewards, q[..., 0])


def stops(trials: list[Trial]) -> pd.DataFrame:
    """How the paper's method ended, in each trial and profile."""
    return pd.DataFrame(
        {"trial": t, "profile": profile, "iterations": len(result.margins), "stopped": result.stopped}
        | {"margin": result.margins[-1], "floor": result.floor, "agreement": result.agreement}
        | {"first_treatment": ACTIONS[trial.learned(p)[1][START].argmax()]}
        for t, trial in enumerate(trials)
        for p, (profile, result) in enumerate(zip(PROFILES, trial.paper, strict=True))
    )


def regrets(trials: list[Trial]) -> pd.DataFrame:
    return pd.DataFrame(
        {"trial": t, "method": method, "regret": trial.truth.regret(table)}
        for t, trial in enumerate(trials)
        for method, table in trial.tables.items()
    )
