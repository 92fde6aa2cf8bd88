"""Inverse probability of censoring weights for the restricted mean survival time.

A censored patient's weight passes to those who were still followed, which without covariates is Kaplan-Meier's
estimate. The question is who those are. A patient censored before the second stage might have joined any later
group, so the weight passes to the whole first-stage arm (Lunceford, Davidian and Tsiatis, Biometrics, 2002).
Once nobody can still be censored before the second stage, it stays within the patient's own group.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ns_agents.ope.trials.adjustment import model_terms
from ns_agents.ope.trials.tree import Node
from ns_agents.ope.trials.trial import NO_TREATMENT, UNKNOWN_STRATUM, Trial

# The chance, for each later group, of wrongly finding that it is censored more than its arm.
TEST_LEVEL = 0.01
# Below this step in the hazard, a product of steps and the exponential of their sum agree to a part in a thousand.
SMALL_STEP = 0.04
# Where a covariate tells exactly who is censored, the fit would otherwise run on until it overflows.
MAX_LOG_RISK = 20


@dataclass(frozen=True)
class RiskSet:
    """Rows that share the weight of some censored ones.

    Attributes:
        rows: Their rows in the trial.
        leaving: Mask of those whose weight is passed on here.
        counts: The patients in each row.
        risks: Each row's relative hazard of censoring.
        n_outlived: For each row, how many of the distinct censoring times it was followed past.
    """

    rows: np.ndarray
    leaving: np.ndarray
    counts: np.ndarray
    risks: np.ndarray
    n_outlived: np.ndarray

    def sum_leaving(self, values: np.ndarray) -> np.ndarray:
        """For each censoring time, the sum of `values` over the rows censored then."""
        return np.bincount(self.n_outlived[self.leaving], values[self.leaving])

    def sum_remaining(self, values: np.ndarray) -> np.ndarray:
        """For each censoring time, the sum of `values`, which may have columns, over the rows followed past it."""
        sums = np.zeros((self.n_outlived.max() + 1, *values.shape[1:]))
        np.add.at(sums, self.n_outlived, values)
        return sums[::-1].cumsum(axis=0)[::-1][1:]

    def sum_outlived(self, by_time: np.ndarray) -> np.ndarray:
        """For each row, the sum of `by_time` over the censoring times that it was followed past."""
        return np.insert(by_time.cumsum(axis=0), 0, 0, axis=0)[self.n_outlived]

    @property
    def odds(self) -> np.ndarray:
        """The odds of censoring at each time, for a relative hazard of 1."""
        return self.sum_leaving(self.counts) / self.sum_remaining(self.counts * self.risks)

    def weights(self) -> np.ndarray:
        """One over each row's chance of having stayed so long; 0 for those leaving."""
        odds = self.odds
        large = odds * self.risks.max() > SMALL_STEP
        weights = np.exp(self.risks * self.sum_outlived(np.where(large, 0, np.log1p(odds))))
        for time in np.flatnonzero(large):
            weights *= 1 + odds[time] * self.risks * (self.n_outlived > time)
        return np.where(self.leaving, 0, weights)

    def influence_of_weights(self, influence: np.ndarray) -> np.ndarray:
        """What estimating the weights adds to `influence`, `[rows, estimates]`. It gives Greenwood's variance."""
        at_risk = self.sum_leaving(self.counts) + self.sum_remaining(self.counts)
        later_mean = self.sum_remaining(self.counts[:, None] * influence) / at_risk[:, None]
        added = -self.risks[:, None] * self.sum_outlived(self.odds[:, None] * later_mean)
        added[self.leaving] += later_mean[self.n_outlived[self.leaving]]
        return added


class Censoring:
    """The censoring weights of a trial.

    Attributes:
        weights: `[rows]`, 0 for a patient whose weight was passed on.
        outlasting: Mask of the censored rows with nobody to pass their weight to. They count as reaching the horizon.
        risk_sets: The groups within which weight was passed on.
        pooled: Whether some weight passed from patients who had no later treatment to those who had one.
    """

    def __init__(self, trial: Trial, root: Node) -> None:
        self.trial = trial
        self.weights = np.ones(len(trial))
        self.outlasting = np.zeros(len(trial), bool)
        self.risk_sets: list[RiskSet] = []
        self.pooled = False
        if not trial.censored.any():
            return
        self._unassigned = trial.censored.copy()
        selected = [child for node in root.walk() if node.selects for child in node.children]
        for group in reversed(selected):  # a group that stands for others must keep some weight
            rows = group.rows[~trial.missing[group.rows]]
            if self._unassigned[rows].all():
                self._keep_the_last(rows)
        self._visit(root)

    def _visit(self, node: Node) -> None:
        if not node.children:
            self._pass_on(node, until=np.inf)
        elif node.rule and node.stage + 1 < len(self.trial.stages):
            self.pooled |= self._pass_on(node, until=self._end_of_early_censoring(node))
        for child in node.children:
            self._visit(child)

    def _end_of_early_censoring(self, arm: Node) -> float:
        """The last time at which a patient of `arm` may have been censored before the next stage."""
        rows = arm.rows[~self.trial.missing[arm.rows]]
        following = self.trial.stages[arm.stage + 1]
        times = self.trial.outcomes[rows]
        going = following.treatments[rows] != NO_TREATMENT
        early = self._unassigned[rows] & ~going
        unassessed = early & ((following.strata[rows] == UNKNOWN_STRATUM) | following.due[rows])
        if unassessed.any():
            return times[unassessed].max()
        if not early.any() or not going.any():
            return -np.inf
        if self._a_later_group_is_censored_more(arm):
            return np.nextafter(times[going].min(), -np.inf)
        return np.inf

    def _a_later_group_is_censored_more(self, arm: Node) -> bool:
        """A one-sided log-rank test. If censoring depends only on the arm, no later group has over its share."""
        rows = arm.rows[~self.trial.missing[arm.rows]]
        risk_set = self._risk_set(rows, self._unassigned[rows] & (self.trial.outcomes[rows] < self._longest(rows)))
        if not risk_set.leaving.any():
            return False
        n_leaving = risk_set.sum_leaving(risk_set.counts)
        at_risk = n_leaving + risk_set.sum_remaining(risk_set.counts)
        for group in arm.children[0].walk():
            if group.rule:
                members = risk_set.counts * np.isin(rows, group.rows)
                observed = risk_set.sum_leaving(members)
                share = (observed + risk_set.sum_remaining(members)) / at_risk
                variance = np.sum(n_leaving * share * (1 - share) * (at_risk - n_leaving) / (at_risk - 1))
                if np.sum(observed - n_leaving * share) > ndtri(1 - TEST_LEVEL) * np.sqrt(variance) + 0.5:
                    return True
        return False

    def _longest(self, rows: np.ndarray) -> float:
        return self.trial.outcomes[rows].max(initial=0)

    def _keep_the_last(self, rows: np.ndarray) -> None:
        last = rows[self._unassigned[rows] & (self.trial.outcomes[rows] == self._longest(rows))]
        self.outlasting[last] = True
        self._unassigned[last] = False

    def _pass_on(self, node: Node, until: float) -> bool:
        """Pass on, within `node`, the weight of those censored by the time `until`. False if there were none."""
        rows = node.rows[~self.trial.missing[node.rows]]
        if until >= self._longest(rows):
            self._keep_the_last(rows)
        leaving = self._unassigned[rows] & (self.trial.outcomes[rows] <= until)
        if not leaving.any():
            return False
        risk_set = self._risk_set(rows, leaving)
        # The model of censoring is kept to straight lines, since it rests on the censored patients alone.
        terms = model_terms(self.trial.stages[node.stage].covariates[rows], risk_set.counts, n_selected=0)
        if terms.size:
            risk_set = self._risk_set(rows, leaving, _relative_risks(risk_set, terms))
        self.risk_sets.append(risk_set)
        self.weights[rows] *= risk_set.weights()
        self._unassigned[rows[leaving]] = False
        return True

    def _risk_set(self, rows: np.ndarray, leaving: np.ndarray, risks: np.ndarray | None = None) -> RiskSet:
        """An event comes before a censoring at the same time."""
        times = self.trial.outcomes[rows]
        followed_until = np.where(self.outlasting[rows], np.nextafter(times, np.inf), times)
        n_outlived = np.searchsorted(np.unique(times[leaving]), followed_until)
        risks = np.ones(len(rows)) if risks is None else risks
        return RiskSet(rows, leaving, self.trial.counts[rows], risks, n_outlived)


def _relative_risks(risk_set: RiskSet, terms: np.ndarray) -> np.ndarray:
    """Cox's model of censoring, with a standard normal prior on each slope.

    Each time's leavers are compared with those who remain, which stays right when many leave at once.
    """
    from scipy.optimize import minimize  # slow to import, and needless without covariates

    counts = risk_set.counts
    n_leaving = risk_set.sum_leaving(counts)
    leavers = counts * risk_set.leaving

    def log_risks(slopes: np.ndarray) -> np.ndarray:
        return np.clip(terms @ slopes, -MAX_LOG_RISK, MAX_LOG_RISK)

    def loss(slopes: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_risks(slopes)
        risks = counts * np.exp(logs)
        remaining = risk_set.sum_remaining(risks)
        value = n_leaving @ np.log(remaining) - leavers @ logs + slopes @ slopes / 2
        expected = risks * risk_set.sum_outlived(n_leaving / remaining)
        gradient = ((expected - leavers) * (np.abs(logs) < MAX_LOG_RISK)) @ terms + slopes
        return value / n_leaving.sum(), gradient / n_leaving.sum()

    slopes = minimize(loss, np.zeros(terms.shape[1]), jac=True, method="L-BFGS-B").x
    return np.exp(log_risks(slopes))
