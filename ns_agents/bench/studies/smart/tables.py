"""The IRL paper's tables and the data of its figures, held against the exact truth."""

import numpy as np
import pandas as pd

from ns_agents.bench.studies.smart.trials import PAPER, PAPER_GAMMA, Trial, draw_trial, solve_each
from ns_agents.bench.studies.smart.truth import (
    NON_RESPONDER_STAGE,
    REGIME_NAMES,
    RESPONDER_STAGE,
    SECOND_TREATMENTS,
    TM,
    regime_of,
)
from ns_envs.tasks.smart import ACTIONS, PROFILES, STAGES, START

# Settings under which IRL goes on past the paper's threshold, to show how each step closes in on the floor.
UNSTOPPED = PAPER | {"epsilon": 1e-12, "max_iterations": 30}


def margins(trial: Trial) -> pd.DataFrame:
    """Fig. 4: the margin at each iteration, for both kinds of step."""
    _, by_profile = draw_trial(trial.truth, trial.seed)
    results = {step: solve_each(by_profile, "irl", **UNSTOPPED | {"step": step}) for step in ("line", "hull")}
    rows = []
    for profile, name in enumerate(PROFILES):
        floor = results["hull"][profile].floor
        for step in results:
            for iteration, margin in enumerate(results[step][profile].margins, 1):
                rows.append((name, step, iteration, margin, floor))
    return pd.DataFrame(rows, columns=["profile", "step", "iteration", "margin", "floor"])


def rewards_and_values(trial: Trial) -> pd.DataFrame:
    """Tables 3 and 4: each stage's learned reward, and its optimal value under that reward."""
    tables = []
    for profile, name in enumerate(PROFILES):
        rewards, q = trial.learned(profile)
        tables.append(pd.DataFrame({"profile": name, "state": STAGES, "reward": rewards, "value": q.max(axis=1)}))
    return pd.concat(tables, ignore_index=True)


def treatment_values(trial: Trial) -> pd.DataFrame:
    """Figs. 5 and 6: the value of a first treatment plus that of a second, where the second is given."""
    rows = []
    for profile, name in enumerate(PROFILES):
        _, q = trial.learned(profile)
        for first, seconds in SECOND_TREATMENTS.items():
            for second in (TM, *seconds):
                stage = RESPONDER_STAGE[first] if second == TM else NON_RESPONDER_STAGE[first]
                rows.append((name, ACTIONS[first], ACTIONS[second], q[START, first] + q[stage, second]))
    return pd.DataFrame(rows, columns=["profile", "first", "second", "value"])


def regimes(trial: Trial) -> pd.DataFrame:
    """Each embedded regime's true success and value under the learned reward, and who recommends it."""
    chosen_by = {
        "true_best": trial.truth.success.argmax(axis=1),
        "irl_reward": _greedy_regimes(trial.tables["irl, paper's settings: regime"]),
        "irl_contrast": _greedy_regimes(trial.tables["irl_contrast, defaults"]),
    }
    payoff = np.concatenate([trial.arrival_payoff(profile) for profile in range(len(PROFILES))])
    values_after_start = trial.truth.regime_values(payoff, PAPER_GAMMA)
    tables = []
    for profile, name in enumerate(PROFILES):
        rewards, _ = trial.learned(profile)
        columns = {
            "profile": name,
            "regime": REGIME_NAMES,
            "true_success": trial.truth.success[profile],
            "learned_value": rewards[START] + PAPER_GAMMA * values_after_start[profile],
        }
        for method, chosen in chosen_by.items():
            columns[method] = np.arange(len(REGIME_NAMES)) == chosen[profile]
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def _greedy_regimes(table: np.ndarray) -> np.ndarray:
    """Each profile's regime, from a policy's probabilities in every true state."""
    return regime_of(table.argmax(axis=1).reshape(len(PROFILES), len(STAGES)))


def stops(trials: list[Trial]) -> pd.DataFrame:
    """How the paper's method ended, in each trial and profile."""
    rows = []
    for number, trial in enumerate(trials):
        for profile, result in enumerate(trial.paper):
            _, q = trial.learned(profile)
            row = {
                "trial": number,
                "profile": PROFILES[profile],
                "iterations": len(result.margins),
                "stopped": result.stopped,
                "margin": result.margins[-1],
                "floor": result.floor,
                "agreement": result.agreement,
                "first_treatment": ACTIONS[q[START].argmax()],
            }
            rows.append(row)
    return pd.DataFrame(rows)


def regrets(trials: list[Trial]) -> pd.DataFrame:
    """The chance of success that each method loses against the best regimes, in each trial."""
    return pd.DataFrame(
        {"trial": number, "method": method, "regret": trial.truth.regret(table)}
        for number, trial in enumerate(trials)
        for method, table in trial.tables.items()
    )
