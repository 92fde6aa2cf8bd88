"""The analysis of a trial, as users call it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ns_agents.ope.trials.assumptions import assumptions
from ns_agents.ope.trials.cohorts import covariate_columns, trial_of
from ns_agents.ope.trials.comparisons import may_be_best
from ns_agents.ope.trials.estimation import Estimates
from ns_agents.ope.trials.intervals import limits
from ns_agents.ope.trials.tree import Node, grow, regimes_under
from ns_envs.cohort import Cohort
from ns_envs.errors import InputError

# Comparisons grow as the square of the number of regimes.
MAX_COMPARED = 256


class TrialAnalysis:
    """The regimes embedded in a trial. `analyse_trial` makes one. All figures are in the outcome's own sign.

    Attributes:
        regimes: One row a regime, with its rule at each stage (`stage 1`, ...), its `value`, and its 95% interval from
            `low` to `high`. `patients` followed it, and `smallest_group` is the fewest on whom a part of its value
            rests. `unsupported` is the share of patients for whom the value is a guess, since nobody like them
            followed it to an outcome. A value is NaN if one of its groups has no outcome at all, and an interval is
            NaN if the data show no spread.
        assumptions: What the analysis takes to be true, in sentences.
        n_patients: The number of patients in the trial.
    """

    def __init__(self, cohort: Cohort, tailor: Sequence[str] | None = None) -> None:
        self._cohort = cohort
        self._trial = trial_of(cohort, tailor)
        root = grow(self._trial)
        regimes = regimes_under(root)
        self._estimates = Estimates(self._trial, root)
        self._members = np.zeros((len(regimes), root.leaves.stop))
        for place, regime in enumerate(regimes):
            self._members[place, regime.leaves] = 1
        self._valued = self._members @ self._estimates.leaves.empty == 0

        columns = {}
        for stage in range(len(self._trial.stages)):
            rules = ["; ".join(rule for at, rule in regime.rules if at == stage) for regime in regimes]
            columns[f"stage {stage + 1}"] = rules
        self.regimes = pd.DataFrame(columns | self._values() | self._support(root))
        self.assumptions = assumptions(self._estimates, root, covariate_columns(cohort))
        self.n_patients = self._trial.n_patients()

    def __repr__(self) -> str:
        return "\n".join([self.regimes.to_string(max_rows=60), *self.assumptions])

    def differences(self) -> pd.DataFrame:
        """The difference between each two regimes. Its interval allows for the patients whom they share.

        Returns:
            One row a pair: the labels in `regimes` of the `first` and the `second`, the first's value less the second's
            as `difference`, and its 95% interval from `low` to `high`. Each interval holds for its own pair.

        Raises:
            InputError: If there are over 256 regimes.
        """
        self._require_few_regimes()
        first, second = np.triu_indices(len(self._members), k=1)
        values = self.regimes["value"].to_numpy()
        difference = values[first] - values[second]
        span = np.ptp(self._trial.bounds) if self._trial.bounds else np.inf
        contrasts = self._members[first] - self._members[second]
        low, high = np.clip(difference + limits(self._estimates, contrasts), -span, span)
        return pd.DataFrame({"first": first, "second": second, "difference": difference, "low": low, "high": high})

    def best_set(self) -> pd.DataFrame:
        """The regimes that may be the best: the set holds the best one with a chance of at least 95%.

        This is Hsu's multiple comparisons with the best, as Ertefaie, Wu, Lynch and Nahum-Shani apply it to embedded
        regimes (Biostatistics, 2016). A regime with no value cannot be ruled out.

        Returns:
            Those rows of `regimes`, best value first.

        Raises:
            InputError: If the outcome's direction was not stated, or if there are over 256 regimes.
        """
        if self._cohort.declared.objective is None:
            self._cohort.require_objective()  # its error says what to add
        self._require_few_regimes()
        minimised = self._cohort.declared.minimised
        kept = ~self._valued
        if self._valued.any():
            kept[self._valued] = may_be_best(self._estimates, self._members[self._valued], -1 if minimised else 1)
        return self.regimes[kept].sort_values("value", ascending=minimised, kind="stable")

    def _require_few_regimes(self) -> None:
        if len(self._members) > MAX_COMPARED:
            raise InputError(f"There are over {MAX_COMPARED} regimes, too many to compare. Tailor on fewer values.")

    @property
    def _possible(self) -> tuple[float, float]:
        """An outcome with no known bounds is taken not to cross zero if no patient's does."""
        outcomes = self._trial.outcomes
        lowest = 0 if np.nanmin(outcomes) >= 0 else -np.inf
        highest = 0 if np.nanmax(outcomes) <= 0 else np.inf
        return self._trial.bounds or (lowest, highest)

    def _values(self) -> dict[str, np.ndarray]:
        values = np.clip(self._estimates.centre + self._members @ self._estimates.leaves.parts, *self._possible)
        values[~self._valued] = np.nan
        low, high = np.clip(values + limits(self._estimates, self._members), *self._possible)
        return {"value": values, "low": low, "high": high}

    def _support(self, root: Node) -> dict[str, np.ndarray]:
        sizes = np.array([self._trial.n_patients(node.rows) for node in root.walk() if not node.children])
        unsupported = self._members @ self._estimates.leaves.unsupported
        return {
            "patients": self._members.astype(np.int64) @ sizes,
            "smallest_group": np.where(self._members == 1, sizes, sizes.max()).min(axis=1),
            "unsupported": np.minimum(unsupported, 1),
        }


def analyse_trial(cohort: Cohort, tailor: Sequence[str] | None = None) -> TrialAnalysis:
    """Value every regime embedded in a trial, adjusting for the features that were declared.

    The estimator is augmented inverse probability weighting with sequential regression (Bang and Robins, Biometrics,
    2005). docs/trials.md gives the method, and how row counts, missing outcomes and censored times are taken.

    Args:
        cohort: The trial, usually from `read_table` with `stages`.
        tailor: The features that a treatment may depend on. By default those that the reader was given.

    Returns:
        The values with their intervals, from which differences and the set of best regimes can be had.

    Raises:
        InputError: If the cohort is no trial, has too many regimes, or has a horizon past its follow-up.
    """
    return TrialAnalysis(cohort, tailor)


def embedded_regimes(cohort: Cohort, tailor: Sequence[str] | None = None) -> pd.DataFrame:
    """The table `analyse_trial(cohort, tailor).regimes` as returns, so that a higher `value` is better.

    Args:
        cohort: The trial. If less of its outcome is better, the values and intervals are negated, as its rewards are.
        tailor: The features that a treatment may depend on. By default those that the reader was given.

    Returns:
        One row a regime: its rule at each stage, `value`, `low`, `high`, `patients`, `smallest_group` and
        `unsupported`. `TrialAnalysis` describes them.
    """
    regimes = analyse_trial(cohort, tailor).regimes
    if cohort.declared.minimised:
        regimes[["value", "low", "high"]] = 0 - regimes[["value", "high", "low"]].to_numpy()
    return regimes
