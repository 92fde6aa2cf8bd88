"""Summing up an audit."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ns_agents.bench.ranking import rank_key
from ns_agents.bench.studies.audit.panel import BEST


def score_audit(rows: pd.DataFrame, by: Sequence[str] = ("setting", "stays", "estimator")) -> pd.DataFrame:
    """Hold an audit's estimates against the truth. Error, bias and width are over those that are defined.

    Args:
        rows: What `audit` returns.
        by: The columns whose values each get a row. Add "world" to find the worst of the random worlds.
    """
    groups = rows.groupby(list(by), sort=False)
    return pd.DataFrame([dict(zip(by, key, strict=True)) | _scores(group) for key, group in groups])


def _scores(rows: pd.DataFrame) -> dict[str, float]:
    error = rows.value - rows.truth
    bounded = rows[rows.low.notna()]
    covered = (bounded.low <= bounded.truth) & (bounded.truth <= bounded.high)
    called_better = rows.better.astype(float) if len(bounded) else pd.Series(np.nan, rows.index)
    no_better = rows[~rows.truly_better]
    cohorts = [cohort.dropna(subset="value") for _, cohort in rows.groupby("cohort") if cohort.value.nunique() > 1]
    return {
        "rmse": (error**2).mean() ** 0.5,
        "bias": error.mean(),
        "undefined": error.isna().mean(),
        "unsupported": 1 - rows.supported.mean(),
        "coverage": covered.mean(),
        "supported_coverage": covered[bounded.supported].mean(),
        "width": (bounded.high - bounded.low).median(),
        "rank_correlation": _mean([cohort.value.corr(cohort.truth, method="spearman") for cohort in cohorts]),
        "regret": _mean([_regret(cohort) for cohort in cohorts]),
        "false_better": called_better[~rows.truly_better].mean(),
        "missed_better": 1 - called_better[rows.truly_better].mean(),
        "best_called_better": called_better[rows.policy == BEST].mean(),
        "any_false_better": no_better.better_together.astype(float).groupby(no_better.cohort).max().mean(),
    }


def _regret(cohort: pd.DataFrame) -> float:
    """The true value that is lost by taking the policy that ranks first."""
    first = min(cohort.itertuples(), key=lambda policy: rank_key([policy.value], [policy.supported]))
    return cohort.truth.max() - first.truth


def _mean(values: list[float]) -> float:
    return pd.Series(values, dtype=float).mean()
