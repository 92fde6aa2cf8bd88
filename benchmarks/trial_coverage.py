"""How often the intervals of `analyse_trial` hold the truth, in simulated two-stage trials.

Everyone is given one of two first treatments, and those who do not respond one of two more: four regimes. With
covariates, a number and a category sway the outcome, both treatments, and the chance of censoring.
"""

import argparse
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

from ns_agents import analyse_trial
from ns_envs import InputError, read_table

OUTCOMES = ("normal", "skewed", "missing", "yes/no", "rare", "near-certain", "censored")
SIZES = (20, 100, 500)
REGIMES = list(product((0, 1), (0, 1)))
HORIZON = 2.0
TRUTH_PATIENTS = 2_000_000
# The methods were developed on seeds below this.
FIRST_REPORTED_SEED = 1_000_000


@dataclass(frozen=True)
class World:
    """A kind of outcome, and whether covariates sway the treatments and are adjusted for."""

    outcome: str
    covariates: bool

    def patients(self, n: int, rng: np.random.Generator, regime: tuple[int, int] | None = None) -> pd.DataFrame:
        """A trial. Given a `regime`, everyone follows it and is followed to the end."""
        age = rng.normal(size=n)
        frail = rng.random(n) < 0.4
        risk = 0.5 * age + 0.8 * (frail - 0.4) if self.covariates else np.zeros(n)
        first = rng.random(n) < expit(0.7 * risk) if regime is None else np.full(n, regime[0])
        second = rng.random(n) < expit(-0.7 * risk) if regime is None else np.full(n, regime[1])
        responded = rng.random(n) < expit(-0.6 + 0.5 * first - 0.5 * risk)
        score = 0.2 * first + 0.5 * responded + 0.3 * second * ~responded - risk
        table = pd.DataFrame({"age": age, "frail": frail, "first": first, "responded": responded, "second": second})
        table = table.astype(float).assign(y=self._outcomes(score, rng))
        if self.outcome == "censored":
            return _with_survival(table, risk, rng, censor=regime is None)
        if self.outcome == "missing" and regime is None:
            table["y"] = table["y"].mask(rng.random(n) < expit(-1.8 + risk + 0.8 * responded))
        return table

    def _outcomes(self, score: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.outcome in ("normal", "missing"):
            return score + rng.normal(size=len(score))
        if self.outcome == "skewed":
            return np.exp(score / 2 + rng.normal(size=len(score)))
        if self.outcome == "censored":
            return rng.exponential(np.exp(score))
        log_odds = {"yes/no": -0.3, "rare": -3.8, "near-certain": 2.8}[self.outcome]
        return (rng.random(len(score)) < expit(log_odds + score)).astype(float)

    @property
    def settings(self) -> dict:
        """The keywords of `read_table`."""
        settings: dict = {"stages": ["first", "second"], "rerandomised": {"responded": 0}, "outcome": "y"}
        if self.covariates:
            settings["features"] = ["age", "frail"]
        if self.outcome == "censored":
            settings |= {"event": "died", "horizon": HORIZON}
        return settings | {"higher_is_better": True}


def _with_survival(table: pd.DataFrame, risk: np.ndarray, rng: np.random.Generator, censor: bool) -> pd.DataFrame:
    """Response is assessed at a time of each patient's own. Some die or are censored first, more so in one arm."""
    assessed_at = rng.uniform(0.1, 0.5, len(table))
    early_death = rng.exponential(3 * np.exp(-risk))
    death = np.where(early_death < assessed_at, early_death, assessed_at + table["y"])
    end = rng.exponential(6 / (1 + table["first"]) / np.exp(risk / 2)) if censor else np.full(len(table), np.inf)
    table.loc[np.minimum(death, end) < assessed_at, ["responded", "second"]] = np.nan
    return table.assign(y=np.minimum(death, end).clip(max=HORIZON), died=death <= end)


@cache
def true_values(world: World, n_patients: int = TRUTH_PATIENTS) -> dict[tuple[int, int], float]:
    """Each regime's mean outcome, from a very large trial in which everyone follows it."""
    return {regime: world.patients(n_patients, np.random.default_rng(0), regime)["y"].mean() for regime in REGIMES}


def coverage(world: World, truths: dict[tuple[int, int], float], n: int, seeds: range) -> dict[str, float]:
    """The share of values, differences and best sets that hold the truth. An undefined interval is a miss."""
    hits: dict[str, list] = {"values": [], "differences": [], "best set": [], "width": [], "unanswered": []}
    for seed in seeds:
        table = world.patients(n, np.random.default_rng([seed, n, OUTCOMES.index(world.outcome), world.covariates]))
        try:
            analysis = analyse_trial(read_table(table, **world.settings))
        except InputError:  # as when follow-up ends before the horizon
            hits["unanswered"].append(1)
            continue
        regimes = analysis.regimes
        # An arm in which nobody was randomised again names no whole regime.
        rules = regimes.reindex(columns=["stage 1", "stage 2"]).apply(pd.to_numeric).itertuples(index=False)
        truth = np.array([truths.get(tuple(rule), np.nan) for rule in rules])
        truth[regimes["value"].isna()] = np.nan
        valued = ~np.isnan(truth)
        hits["unanswered"].append(1 - valued.sum() / len(REGIMES))
        hits["values"] += list(((regimes["low"] <= truth) & (truth <= regimes["high"]))[valued])
        hits["width"] += list((regimes["high"] - regimes["low"])[valued])
        pairs = analysis.differences()
        gaps = truth[pairs["first"]] - truth[pairs["second"]]
        hits["differences"] += list(((pairs["low"] <= gaps) & (gaps <= pairs["high"]))[~np.isnan(gaps)])
        if valued.any():
            hits["best set"].append(np.nanargmax(truth) in analysis.best_set().index)
    return {name: float(np.nanmean(values)) for name, values in hits.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300, help="for each outcome, size and use of covariates")
    parser.add_argument("--first-seed", type=int, default=FIRST_REPORTED_SEED)
    parser.add_argument("--outcomes", nargs="+", choices=OUTCOMES, default=OUTCOMES)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.trials)
    rows = []
    for outcome, covariates, n in product(args.outcomes, (False, True), SIZES):
        world = World(outcome, covariates)
        found = coverage(world, true_values(world), n, seeds)
        rows.append({"outcome": outcome, "covariates": covariates, "patients": n} | found)
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
