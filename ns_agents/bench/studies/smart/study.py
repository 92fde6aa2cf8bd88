"""Running the study."""

import math

import pandas as pd

from ns_agents.bench.studies.smart import learning, tables
from ns_agents.bench.studies.smart.trials import Trial
from ns_agents.bench.studies.smart.truth import Truth
from ns_envs.tasks.smart import PROFILES


def run(n_trials: int, n_runs: int, episodes: int, seed: int) -> dict[str, pd.DataFrame]:
    """Every table of the study, by name. Those of a single trial come from the first.

    Args:
        n_trials: The trials to draw for the regret.
        n_runs: The runs of each learner and reward, which is rounded up to a multiple of the profiles.
        episodes: The length of each run.
        seed: That of the first trial.
    """
    truth = Truth()
    runs_per_profile = math.ceil(n_runs / len(PROFILES))
    trials = [Trial(truth, seed + number) for number in range(max(n_trials, runs_per_profile))]
    curves, convergence = learning.learning_curves(trials[:runs_per_profile], episodes, seed)
    return {
        "margins": tables.margins(trials[0]),
        "stops": tables.stops(trials[:n_trials]),
        "rewards_and_values": tables.rewards_and_values(trials[0]),
        "treatment_values": tables.treatment_values(trials[0]),
        "regimes": tables.regimes(trials[0]),
        "regret": tables.regrets(trials[:n_trials]),
        "learning_curves": curves,
        "convergence": convergence,
    }
