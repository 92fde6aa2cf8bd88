"""Drawn SMART trials, and what IRL makes of them."""

from typing import Any

import numpy as np

from ns_agents.bench.studies.smart.truth import Truth, stages_of
from ns_agents.fitted import make
from ns_envs.cohort import Cohort
from ns_envs.policy import Policy
from ns_envs.rollout import draw_cohort
from ns_envs.tasks import smart
from ns_envs.tasks.smart import ACTIONS, FAILURE, PROFILES, STAGES, SUCCESS

PAPER_GAMMA = 0.01
PAPER: dict[str, Any] = {"gamma": PAPER_GAMMA, "step": "line", "shrinkage": 0}
# The stages in which a treatment is chosen come first, and the two endings last.
N_DECISIONS = SUCCESS
ENDINGS = [FAILURE, SUCCESS]


def draw_trial(truth: Truth, seed: int) -> tuple[Cohort, list[Cohort]]:
    """A trial with 500 patients of each profile: whole, and by profile."""
    start = smart.first_states(truth.simulator, smart.N_PATIENTS, np.random.default_rng([seed, 2]))
    cohort = draw_cohort(truth.simulator, smart.N_PATIENTS, seed=seed, start=start)
    profiles = start // len(STAGES)
    return cohort, [cohort.select(profiles == profile) for profile in range(len(PROFILES))]


def solve_each(cohorts: list[Cohort], algo: str, **settings: Any) -> list[Any]:
    """An IRL agent's result on each cohort."""
    agent = make(algo, **settings)
    return [agent.solve(cohort) for cohort in cohorts]


class Trial:
    """What was learned from one drawn trial.

    Attributes:
        paper: Each profile's IRL result under the paper's settings.
        tables: Each method's probabilities in every true state.
    """

    def __init__(self, truth: Truth, seed: int) -> None:
        self.truth = truth
        self.seed = seed
        cohort, by_profile = draw_trial(truth, seed)
        self.paper = solve_each(by_profile, "irl", **PAPER)
        contrasted = solve_each(by_profile, "irl_contrast", **PAPER)
        self.tables = {
            "random treatment": truth.simulator.logging_policy,
            "irl, paper's settings: mixture": self._joined([result.policy for result in self.paper]),
            "irl, paper's settings: regime": self._joined([result.regime for result in self.paper]),
            "irl_contrast, paper's settings": self._joined([result.policy for result in contrasted]),
            "irl, defaults": truth.table(make("irl").solve(cohort).policy),
            "irl_contrast, defaults": truth.table(make("irl_contrast").solve(cohort).policy),
        }

    def _joined(self, policies: list[Policy]) -> np.ndarray:
        """One table of probabilities from a policy for each profile."""
        return np.vstack([self.truth.table(policy, stages_of(profile)) for profile, policy in enumerate(policies)])

    def learned(self, profile: int) -> tuple[np.ndarray, np.ndarray]:
        """The reward of each of a profile's stages under the paper's settings, and its action values."""
        result = self.paper[profile]
        obs = self.truth.simulator.observations[stages_of(profile)][:N_DECISIONS]
        steps = np.arange(N_DECISIONS).clip(max=1)  # every stage but the start is a second step
        no_previous_action = np.full(N_DECISIONS, -1)
        states = result.reward.states.of(obs, steps, no_previous_action)

        rewards = np.empty(len(STAGES))
        rewards[:N_DECISIONS] = result.reward.table[states, 0]
        rewards[ENDINGS] = result.reward.endings
        q = np.empty((len(STAGES), len(ACTIONS)))
        q[:N_DECISIONS] = result.q[states]
        q[ENDINGS] = rewards[ENDINGS, None] / (1 - PAPER_GAMMA)  # an ending pays its reward for ever
        return rewards, q

    def arrival_payoff(self, profile: int) -> np.ndarray:
        """The learned reward as a payment on arrival in each stage. An ending pays its whole tail."""
        payoff, q = self.learned(profile)
        payoff[ENDINGS] = q[ENDINGS, 0]
        return payoff
