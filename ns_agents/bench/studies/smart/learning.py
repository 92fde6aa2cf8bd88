"""Fig. 7: Q-learning and SARSA under three rewards."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ns_agents.bench.studies.smart.trials import PAPER_GAMMA, Trial
from ns_agents.bench.studies.smart.truth import regime_of, stages_of
from ns_agents.fitted import make
from ns_agents.ope.estimate import Z_95
from ns_envs.tasks import smart
from ns_envs.tasks.smart import PROFILES

LEARNERS = {"q_learning": "Q-learning", "sarsa": "SARSA"}
REWARDS = ("IRL", "random", "outcome")
PAPER_EPISODES = {
    ("Q-learning", "IRL"): 415,
    ("Q-learning", "random"): 809,
    ("SARSA", "IRL"): 252,
    ("SARSA", "random"): 712,
}
EPISODES_BETWEEN_CHECKPOINTS = 5


@dataclass(frozen=True)
class Runs:
    """Runs of one learner under one reward.

    Attributes:
        checkpoints: The episodes after which each run's greedy regime was read.
        optimal: `[runs, checkpoints]` whether that regime was the best for the run's own reward.
        success: `[runs, checkpoints]` its true chance of success.
    """

    checkpoints: np.ndarray
    optimal: np.ndarray
    success: np.ndarray


def learning_curves(trials: list[Trial], episodes: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The curves, and the episodes to converge. There is one run for each trial and profile.

    A run has converged once its greedy regime is the best one for its own reward, and stays so to the end.
    """
    runs_of = _learn(trials, episodes, np.random.default_rng([seed, 3]))
    best_success = trials[0].truth.success.max(axis=1).mean()
    curves = []
    summaries = []
    for learner, reward in product(LEARNERS.values(), REWARDS):
        runs = runs_of[learner, reward]
        settled_at = settling_points(runs.optimal)
        has_converged = settled_at[:, None] <= np.arange(len(runs.checkpoints))
        curve = {
            "learner": learner,
            "reward": reward,
            "episode": runs.checkpoints,
            **_mean_with_band("converged", has_converged),
            **_mean_with_band("success", runs.success),
            "best_success": best_success,
        }
        curves.append(pd.DataFrame(curve))
        episodes_needed = np.append(runs.checkpoints, np.inf)[settled_at]
        summary = {
            "learner": learner,
            "reward": reward,
            "runs": len(episodes_needed),
            "episodes": episodes,
            "converged": np.isfinite(episodes_needed).mean(),
            **_median_with_interval(episodes_needed),
            "paper": PAPER_EPISODES.get((learner, reward), np.nan),
            **_mean_with_band("success", runs.success[:, -1]),
        }
        summaries.append(summary)
    return pd.concat(curves, ignore_index=True), pd.DataFrame(summaries)


def settling_points(optimal: np.ndarray) -> np.ndarray:
    """For each row, the first position from which it is always true; its length if the last is false."""
    final_streak = np.logical_and.accumulate(optimal[:, ::-1], axis=1).sum(axis=1)
    return optimal.shape[1] - final_streak


def _learn(trials: list[Trial], episodes: int, rng: np.random.Generator) -> dict[tuple[str, str], Runs]:
    """The runs of all profiles, by learner and reward."""
    truth = trials[0].truth
    best_success = truth.success.max(axis=1)
    optimal = defaultdict(list)
    success = defaultdict(list)
    for profile, profile_name in enumerate(PROFILES):
        simulator = smart.simulator(profile=profile_name)
        for reward, payoffs in _payoffs(trials, profile, rng).items():
            best_regimes = np.array([truth.regime_values(payoff, PAPER_GAMMA)[profile].argmax() for payoff in payoffs])
            for algo, learner in LEARNERS.items():
                learned = make(algo, gamma=PAPER_GAMMA).learn_online(
                    simulator,
                    episodes=episodes,
                    runs=len(trials),
                    seed=int(rng.integers(2**63)),
                    payoff=payoffs,
                    every=EPISODES_BETWEEN_CHECKPOINTS,
                )
                regimes = regime_of(learned.greedy[..., stages_of(profile)])
                optimal[learner, reward].append(regimes == best_regimes[:, None])
                # The profiles are fixed by design, so their differences must not widen the bands.
                against_best = truth.success[profile, regimes] - best_success[profile]
                success[learner, reward].append(against_best + best_success.mean())
    return {pair: Runs(learned.checkpoints, np.vstack(optimal[pair]), np.vstack(success[pair])) for pair in optimal}


def _payoffs(trials: list[Trial], profile: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Each reward as `[runs, states]`. Every run has a trial, and a random reward, of its own."""
    outcome = np.tile(trials[0].truth.simulator.payoff, (len(trials), 1))
    learned = np.tile([trial.arrival_payoff(profile) for trial in trials], len(PROFILES))
    return {"IRL": learned, "random": rng.uniform(-1, 1, outcome.shape), "outcome": outcome}


def _mean_with_band(name: str, shares: np.ndarray) -> dict[str, Any]:
    """The mean over runs, and its 95% band within 0 and 1."""
    mean = shares.mean(axis=0)
    margin = Z_95 * stats.sem(shares, axis=0)
    return {name: mean, f"{name}_low": (mean - margin).clip(min=0), f"{name}_high": (mean + margin).clip(max=1)}


def _median_with_interval(values: np.ndarray) -> dict[str, float]:
    """The median, and the order statistics that hold it between them with 95% confidence in any distribution."""
    ordered = np.sort(values)
    rank = max(int(stats.binom.ppf(0.025, len(ordered), 0.5)) - 1, 0)
    return {"median": ordered[len(ordered) // 2], "low": ordered[rank], "high": ordered[-1 - rank]}
