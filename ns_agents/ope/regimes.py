"""The value of every regime embedded in a sequentially randomised trial.

Patients are sorted into a tree by their tailoring variables and treatments. A regime's value is the mean
outcome of the patients who followed it, each branch weighted by its share of those who reached it.
That is the G-formula, and equals inverse weighting by the observed randomisation rates.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ns_envs.cohort import Cohort
from ns_envs.errors import InputError, unknown

MAX_REGIMES = 4096
MAX_STAGES = 12
LEVEL = 0.95


@dataclass(frozen=True)
class _Plan:
    """What a regime does from some point on, and its estimate there.

    Each of `ends` is a group of patients who followed it to the end: its weight, size and sum of squared
    deviations. `between` is the variance that comes from estimating the weights.
    """

    rules: tuple[tuple[int, str], ...]
    value: float
    ends: tuple[tuple[float, int, float], ...]
    between: float = 0.0


class _Tree:
    def __init__(self, cohort: Cohort, tailor: list[int]) -> None:
        self.cohort, self.returns = cohort, cohort.returns()
        self.names = [cohort.schema.features[feature] for feature in tailor]
        self.tailoring = cohort.obs[:, tailor]
        self.squares, self.spare = 0.0, 0

    def _end(self, stays: np.ndarray) -> _Plan:
        returns = self.returns[stays]
        squares = float(returns.var() * len(stays))
        self.squares, self.spare = self.squares + squares, self.spare + len(stays) - 1
        return _Plan((), float(returns.mean()), ((1.0, len(stays), squares),))

    def _condition(self, values: np.ndarray, varies: np.ndarray) -> str:
        terms = [
            name if value == 1 else f"{name}={value:g}"
            for name, value, shown in zip(self.names, values, varies, strict=True)
            if shown and not np.isnan(value) and not (value == 0 and ("=" in name or (values == 1).any()))
        ]
        return " and ".join(terms)

    def plans(self, stays: np.ndarray, stage: int) -> list[_Plan]:
        """Every way to go on for `stays`, which share their history before `stage`."""
        going = self.cohort.lengths[stays] > stage
        branches = [] if going.all() else [((~going).sum(), [self._end(stays[~going])])]
        stays = stays[going]
        rows = self.cohort.first_rows[stays] + stage
        codes = np.nan_to_num(self.tailoring[rows], nan=np.inf, posinf=np.inf)
        cells, first, cell_of = np.unique(codes[:, ::-1], axis=0, return_index=True, return_inverse=True)
        for cell in range(len(cells)):
            inside = cell_of.ravel() == cell
            condition = self._condition(self.tailoring[rows[first[cell]]], (cells != cells[0]).any(axis=0)[::-1])
            branches.append((inside.sum(), self._choices(stays[inside], rows[inside], stage, condition)))
            _check_count(math.prod(len(plans) for _, plans in branches))
        sizes = np.array([size for size, _ in branches])
        return [_mixed(sizes, chosen) for chosen in product(*(plans for _, plans in branches))]

    def _choices(self, stays: np.ndarray, rows: np.ndarray, stage: int, condition: str) -> list[_Plan]:
        cohort, plans = self.cohort, []
        for action in np.unique(cohort.actions[rows]):
            given = cohort.actions[rows] == action
            if cohort.propensity is not None and np.ptp(cohort.propensity[rows[given]]) > 1e-6:
                raise InputError(
                    f"{cohort.source}: the propensities at step {stage} depend on more than the earlier "
                    "treatments and the tailoring variables. Name the others in tailor, or use evaluate."
                )
            rule = (stage, cohort.schema.actions[action] + (f" if {condition}" if condition else ""))
            plans += [
                _Plan((rule, *plan.rules), plan.value, plan.ends, plan.between)
                for plan in self.plans(stays[given], stage + 1)
            ]
            _check_count(len(plans))
        return plans


def _check_count(n_regimes: int) -> None:
    if n_regimes > MAX_REGIMES:
        raise InputError(f"There are over {MAX_REGIMES:,} regimes. Tailor on variables with fewer values.")


def _mixed(sizes: np.ndarray, plans: Sequence[_Plan]) -> _Plan:
    shares, values = sizes / sizes.sum(), np.array([plan.value for plan in plans])
    value = float(shares @ values)
    between = shares @ (values - value) ** 2 / max(sizes.sum() - 1, 1) + shares**2 @ [p.between for p in plans]
    ends = [(share * w, n, squares) for share, p in zip(shares, plans, strict=True) for w, n, squares in p.ends]
    return _Plan(tuple(rule for plan in plans for rule in plan.rules), value, tuple(ends), float(between))


def _half_width(plan: _Plan, pooled_variance: float, n_patients: int) -> float:
    """Welch's interval. A group may hold one patient, so each gains one more with the pooled variance."""
    weights, sizes, squares = np.array(plan.ends).T
    parts = weights**2 * (squares + pooled_variance) / sizes**2
    variance = parts.sum() + plan.between
    if not variance > 0:
        return math.nan
    freedom = variance**2 / ((parts**2 / sizes).sum() + plan.between**2 / n_patients)
    return float(stdtrit(freedom, (1 + LEVEL) / 2) * np.sqrt(variance))


def embedded_regimes(cohort: Cohort, tailor: Sequence[str] | None = None) -> pd.DataFrame:
    """One row a regime: its rule at each stage, `value`, `low`, `high`, `patients` and `smallest_group`.

    `tailor` names the features that a treatment may depend on; by default those that the trial's reader got.
    `value` is a return, so higher is better. The interval is NaN where the data show no spread.
    """
    features, recipe = cohort.schema.features, cohort.schema.recipe
    designed = recipe.design.tailor if recipe and recipe.design else ()
    chosen = []
    for name in designed if tailor is None else [tailor] if isinstance(tailor, str) else tailor:
        levels = [i for i, f in enumerate(features) if f"{f}=".casefold().startswith(f"{name}=".casefold())]
        if not levels:
            raise unknown("tailoring variable", name, features)
        chosen += levels
    if cohort.lengths.max() > MAX_STAGES:
        raise InputError(f"{cohort.source} has stays of over {MAX_STAGES} steps, too many to list regimes.")
    if cohort.patient_codes.max() + 1 < len(cohort):
        raise InputError(f"{cohort.source} has patients with several stays; a trial enrols each once.")
    tree = _Tree(cohort, chosen)
    plans = tree.plans(np.arange(len(cohort)), 0)
    pooled_variance = tree.squares / tree.spare if tree.spare else math.nan
    stages = [f"stage {stage + 1}" for stage in range(cohort.lengths.max())]
    rows = []
    for plan in plans:
        rules = {name: "; ".join(rule for at, rule in plan.rules if at == i) for i, name in enumerate(stages)}
        half, sizes = _half_width(plan, pooled_variance, len(cohort)), [size for _, size, _ in plan.ends]
        estimate = {"value": plan.value, "low": plan.value - half, "high": plan.value + half}
        rows.append(rules | estimate | {"patients": sum(sizes), "smallest_group": min(sizes)})
    return pd.DataFrame(rows)
