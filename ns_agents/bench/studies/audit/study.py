"""Running the audit, and scoring it."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console

from ns_agents.bench.runs import workers
from ns_agents.bench.runs.runner import progress_bars
from ns_agents.bench.studies.audit import panel, yardsticks
from ns_agents.ope.estimators import ESTIMATORS, HEADLINE, Estimator
from ns_agents.ope.harness import Evaluator
from ns_envs.dynamics.base import Simulator
from ns_envs.errors import InputError, unknown
from ns_envs.policy import Policy
from ns_envs.rollout import TrueValue, draw_cohort, true_value
from ns_envs.tasks.loading import load_simulator

TRUTH_PATIENTS = 20_000


@dataclass(frozen=True)
class Setting:
    """Without `recorded`, the propensities are hidden, as they are in an observational log."""

    task: str
    stays: int = 2000
    recorded: bool = True
    options: tuple[tuple[str, float], ...] = ()

    @property
    def world(self) -> "Setting":
        """Settings that share a simulator share a panel."""
        return Setting(self.task, options=self.options)

    def simulator(self) -> Simulator:
        return load_simulator(self.task, **dict(self.options))


SETTINGS = {
    "sepsis": Setting("sepsis"),
    "sepsis-10k": Setting("sepsis", stays=10_000),
    "sepsis-observational": Setting("sepsis", recorded=False),
    "sepsis-noisy-sticky": Setting("sepsis", options=(("obs_noise", 0.3), ("stickiness", 0.7))),
    "oxygen": Setting("oxygen"),
    "oxygen-observational": Setting("oxygen", recorded=False),
    "smart": Setting("smart", stays=1200),
}


@dataclass(frozen=True)
class World:
    policies: dict[str, Policy]
    truths: dict[str, TrueValue]
    clinicians: TrueValue

    def is_better(self, name: str) -> bool:
        truth = self.truths[name]
        return bool(truth.value - self.clinicians.value > 2 * np.hypot(truth.error, self.clinicians.error))


def _prepare(setting: Setting, shared: None) -> World:
    simulator = setting.simulator()
    policies = panel.build(simulator)
    truths = {name: true_value(policy, simulator, n_patients=TRUTH_PATIENTS) for name, policy in policies.items()}
    return World(policies, truths, true_value(None, simulator, n_patients=TRUTH_PATIENTS))


def _one_cohort(item: tuple[str, int, World, dict[str, Estimator]], shared: None) -> list[dict[str, Any]]:
    name, seed, world, extra = item
    setting = SETTINGS[name]
    cohort = draw_cohort(setting.simulator(), setting.stays, seed=seed)
    evaluator, rows = Evaluator(cohort if setting.recorded else cohort.replace(propensity=None)), []
    for label, policy in world.policies.items():
        evidence = evaluator.evidence(policy)
        found = evaluator.judge(evidence)
        about = {"setting": name, "cohort": seed, "policy": label, "truth": world.truths[label].value}
        about |= {"truly_better": world.is_better(label), "supported": True}
        for estimator, run in extra.items():
            estimate = found.estimates.get(estimator) or run(evidence)
            rows.append(about | {"estimator": estimator, "better": estimate.gain_low > 0, **asdict(estimate)})
        together = replace(found, comparisons=len(world.policies)).verdict
        verdict = {"better": found.verdict == "better", "better_together": together == "better", "basis": found.basis}
        verdict |= {"supported": found.verdict != "unsupported"}
        rows.append(about | {"estimator": HEADLINE, **asdict(found.headline)} | verdict)
    return rows


def audit(
    estimators: Mapping[str, Estimator] | None = None,
    *,
    settings: Iterable[str] = SETTINGS,
    cohorts: int = 20,
    first_seed: int = 0,
    fqe_cohorts: int = 1,
    n_workers: int | None = None,
    cluster: str | None = None,
    console: Console | None = None,
) -> pd.DataFrame:
    """A row for each setting, cohort, policy and estimator. `estimators` adds your own; `score` sums it up.

    d3rlpy's FQE is slow, so it only runs on the first `fqe_cohorts` cohorts of each simulator.
    """
    names = list(settings)
    for name in set(names) - SETTINGS.keys():
        raise unknown("audit setting", name, SETTINGS)
    for name in ESTIMATORS.keys() & (estimators or {}):
        raise InputError(f"The estimator name {name!r} is taken.")
    # Workers know only the built-in estimators, so the whole list travels with the work.
    extra = ESTIMATORS | {"clinicians' return": yardsticks.no_difference} | dict(estimators or {})
    with workers.pool(None, n_workers, cluster) as mapper, progress_bars(console) as progress:

        def gather(label: str, function: Any, items: list[Any]) -> Iterable[tuple[Any, Any]]:
            for item, result in progress.track(mapper(function, items), len(items), description=label):
                if isinstance(result, workers.Crash):
                    raise RuntimeError(f"The audit failed. {result.message}\n{result.details}")
                yield item, result

        worlds = dict(gather("panels", _prepare, list(dict.fromkeys(SETTINGS[name].world for name in names))))
        first_of_world = {SETTINGS[name].world: name for name in reversed(names)}.values()
        items = [
            (name, first_seed + n, worlds[SETTINGS[name].world], extra | (slow if name in first_of_world else {}))
            for n in range(cohorts)
            for slow in [{"d3rlpy fqe": yardsticks.d3rlpy_fqe} if n < fqe_cohorts else {}]
            for name in names
        ]
        found = {item[:2]: rows for item, rows in gather("cohorts", _one_cohort, items)}
    return pd.DataFrame([row for name in names for n in range(cohorts) for row in found[name, first_seed + n]])


def score(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each setting and estimator. Error, bias and width are over the estimates that are defined."""
    groups = rows.groupby(["setting", "estimator"], sort=False)
    return pd.DataFrame([{"setting": key[0], "estimator": key[1], **_scores(group)} for key, group in groups])


def _scores(rows: pd.DataFrame) -> dict[str, float]:
    error, bounded = rows.value - rows.truth, rows[rows.low.notna()]
    covered = (bounded.low <= bounded.truth) & (bounded.truth <= bounded.high)
    called = rows.better.astype(float) if len(bounded) else pd.Series(np.nan, rows.index)
    cohorts = [cohort for _, cohort in rows.groupby("cohort") if cohort.value.nunique() > 1]
    picks = [cohort.dropna(subset="value").sort_values(["supported", "value"]).iloc[-1] for cohort in cohorts]
    no_better = rows[~rows.truly_better]
    return {
        "rmse": (error**2).mean() ** 0.5,
        "bias": error.mean(),
        "undefined": error.isna().mean(),
        "unsupported": 1 - rows.supported.mean(),
        "coverage": covered.mean(),
        "supported_coverage": covered[bounded.supported].mean(),
        "width": (bounded.high - bounded.low).median(),
        "rank_correlation": pd.Series([c.value.corr(c.truth, method="spearman") for c in cohorts], dtype=float).mean(),
        "regret": pd.Series([rows.truth.max() - pick.truth for pick in picks], dtype=float).mean(),
        "false_better": called[~rows.truly_better].mean(),
        "missed_better": 1 - called[rows.truly_better].mean(),
        "best_called_better": called[rows.policy == panel.BEST].mean(),
        "any_false_better": no_better.better_together.astype(float).groupby(no_better.cohort).max().mean(),
    }
