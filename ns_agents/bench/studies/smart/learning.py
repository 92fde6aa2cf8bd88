"""Fig. 7: Q-learning and SARSA under three rewards."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ns_agents.bench.studies.smart.trials import PAPER_GAMMA, Trial, arrival_payoff, regime_of, stages_of
from ns_agents.fitted import make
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
EVERY = 5
Z_95 = 1.96


def _payoffs(trials: list[Trial], profile: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Each reward as `[runs, states]`. Every run has a trial, and a random reward, of its own."""
    outcome = np.tile(trials[0].truth.simulator.payoff, (len(trials), 1))
    learned = np.tile([arrival_payoff(*trial.learned(profile)) for trial in trials], len(PROFILES))
    return dict(zip(REWARDS, (learned, rng.uniform(-1, 1, outcome.shape), outcome), strict=True))


def settling_points(right: np.ndarray) -> np.ndarray:
    """For each row, the first position from which it is always true; its length if the last is false."""
    return right.shape[1] - np.logical_and.accumulate(right[:, ::-1], axis=1).sum(axis=1)


def _mean_with_band(name: str, runs: np.ndarray) -> dict[str, Any]:
    mean, reach = runs.mean(axis=0), Z_95 * stats.sem(runs, axis=0)
    return {name: mean, f"{name}_low": (mean - reach).clip(0), f"{name}_high": (mean + reach).clip(max=1)}


def learning_curves(trials: list[Trial], episodes: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The curves, and the episodes to converge. There is one run for each trial and profile.

    A run has converged once its greedy regime is the best one for its own reward, and stays so to the end.
    """
    truth, rng = trials[0].truth, np.random.default_rng([seed, 3])
    ceilings = truth.success.max(axis=1)
    right: dict[tuple[str, str], list[np.ndarray]] = {key: [] for key in product(LEARNERS.values(), REWARDS)}
    success: dict[tuple[str, str], list[np.ndarray]] = {key: [] for key in right}
    for p, profile in enumerate(PROFILES):
        simulator = smart.simulator(profile=profile)
        for reward, payoff in _payoffs(trials, p, rng).items():
            best = np.array([truth.regime_values(row, PAPER_GAMMA)[p].argmax() for row in payoff])
            for name, learner in LEARNERS.items():
                runs = make(name, gamma=PAPER_GAMMA).learn_online(
                    simulator,
                    episodes=episodes,
                    runs=len(trials),
                    seed=int(rng.integers(2**63)),
                    payoff=payoff,
                    every=EVERY,
                )
                regime = regime_of(runs.greedy[..., stages_of(p)])
                right[learner, reward].append(regime == best[:, None])
                # The profiles are fixed by design, so their differences must not widen the bands.
                success[learner, reward].append(truth.success[p, regime] - ceilings[p] + ceilings.mean())
    curves, summaries = [], []
    for learner, reward in right:
        settled = settling_points(np.vstack(right[learner, reward]))
        reached = np.vstack(success[learner, reward])
        names = {"learner": learner, "reward": reward}
        converged = _mean_with_band("converged", settled[:, None] <= np.arange(len(runs.checkpoints)))
        columns = {"episode": runs.checkpoints} | converged | _mean_with_band("success", reached)
        curves.append(pd.DataFrame(names | columns | {"best_success": ceilings.mean()}))
        needed = np.sort(np.append(runs.checkpoints, np.inf)[settled])
        # The ranks that hold the median between them with 95% confidence, whatever the distribution.
        rank = max(int(stats.binom.ppf(0.025, len(needed), 0.5)) - 1, 0)
        summaries.append(
            names
            | {"runs": len(needed), "episodes": episodes, "converged": np.isfinite(needed).mean()}
            | {"median": needed[len(needed) // 2], "low": needed[rank], "high": needed[-1 - rank]}
            | {"paper": PAPER_EPISODES.get((learner, reward), np.nan)}
            | _mean_with_band("success", reached[:, -1])
        )
    return pd.concat(curves, ignore_index=True), pd.DataFrame(summaries)
