"""A run's fits gathered by agent and ranked, and several runs gathered by their data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from ns_agents.bench.runs.records import Fit, Run
from ns_agents.ope.evaluation import VERDICTS, Evaluation


def judged(fit: Fit) -> Evaluation:
    assert fit.evaluation is not None
    return fit.evaluation


@dataclass(frozen=True)
class Standing:
    """One agent, with a fit for each seed."""

    name: str
    fits: list[Fit]

    @property
    def supported(self) -> list[Fit]:
        return [fit for fit in self.fits if judged(fit).verdict != "unsupported"]

    @property
    def typical(self) -> Fit:
        """The middle seed by value, never the best. It is a supported one if most are."""
        return sorted(self.fits, key=lambda fit: _rank([fit]))[len(self.fits) // 2]

    @property
    def verdicts(self) -> dict[str, int]:
        counts = Counter(judged(fit).verdict for fit in self.fits)
        return {verdict: counts[verdict] for verdict in VERDICTS if counts[verdict]}

    @property
    def verdict(self) -> str:
        """The verdict of every seed, or "mixed"."""
        return next(iter(self.verdicts)) if len(self.verdicts) == 1 else "mixed"

    @property
    def action_shares(self) -> np.ndarray:
        return np.mean([fit.summary["action_shares"] for fit in self.fits], axis=0)


def _rank(fits: list[Fit]) -> tuple[float, float]:
    values = [judged(fit).value for fit in fits if judged(fit).verdict != "unsupported"]
    return -len(values) / len(fits), -fmean(values or [0])


def standings(run: Run) -> list[Standing]:
    """By the share of seeds with support, then by their mean value. Agents without any go by name."""
    fits: dict[str, list[Fit]] = {}
    for fit in sorted(run.fits, key=lambda fit: (fit.algo, fit.seed)):
        fits.setdefault(fit.algo, []).append(fit)
    return sorted((Standing(*pair) for pair in fits.items()), key=lambda agent: _rank(agent.fits))


def nurses(run: Run) -> list[Standing]:
    return [agent for agent in standings(run) if agent.typical.summary.get("nurse")]


def by_data(runs: Sequence[Run]) -> list[tuple[Run, dict[int, Run]]]:
    """For each data set, its runs pooled into one, and those runs by their number from 1."""
    groups: dict[tuple[str, ...], dict[int, Run]] = {}
    for number, run in enumerate(runs, 1):
        group = groups.setdefault((run.data.fingerprint, run.data.origin, repr(run.data.clinicians_truth)), {})
        if all(run.id != other.id for other in group.values()):
            group[number] = run
    return [(_pooled(group), group) for group in groups.values()]


def _pooled(runs: dict[int, Run]) -> Run:
    """Names carry their run's number, and verdicts allow for all the policies that now stand together."""
    first, comparisons = next(iter(runs.values())), sum(len(run.fits) for run in runs.values())
    if len(runs) == 1:
        return first
    fits, failures = [], []
    for number, run in runs.items():
        for fit in run.fits:
            evaluation = replace(judged(fit), comparisons=comparisons)
            fits.append(fit.model_copy(update={"algo": f"{fit.algo} [{number}]", "evaluation": evaluation}))
        failures += [failure.model_copy(update={"algo": f"{failure.algo} [{number}]"}) for failure in run.failures]
    return first.model_copy(update={"fits": fits, "failures": failures})
