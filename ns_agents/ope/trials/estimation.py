"""Augmented inverse probability weighting with sequential regression, for all regimes at once.

From the last stage back, the outcome is regressed on the covariates among the patients who had each treatment,
weighted by one over their chance of having come so far, and the fitted values become the outcome of the stage before.
The weights make the augmentation term zero, so the mean of the first stage's fitted values is the doubly robust
estimate (Bang and Robins, Biometrics, 2005; in this weighted form, Rotnitzky, Lei, Sued and Robins, Biometrika, 2012).
Without covariates it is the G-formula.

The regressions are linear in the outcome. So each leaf of the tree has its own part of a value, and a regime's value,
or the difference of two, is a sum of parts.
"""

from dataclasses import dataclass

import numpy as np

from ns_agents.ope.trials.adjustment import Regression, model_terms, selection_chances, with_intercept, without_peers
from ns_agents.ope.trials.censoring import Censoring
from ns_agents.ope.trials.tree import Node
from ns_agents.ope.trials.trial import Trial
from ns_envs.errors import InputError

MAX_LEAVES = 8192
MAX_INFLUENCES = 100_000_000  # rows times leaves; 800 MB


@dataclass
class Leaves:
    """Each array has an entry for each leaf.

    Attributes:
        parts: The leaf's part of a value, measured from `Estimates.centre`.
        shares: The share of all patients who would end in it, under a regime that leads to it.
        means: Its patients' weighted mean outcome.
        sizes: Their effective number (Kish's).
        squared_weights: The sum of their squared weights.
        cubed_weights: The sum of their cubed weights.
        variances: Their outcomes' variance about a regression on the covariates.
        third_moments: The third moment about it.
        freedom: The degrees of freedom of that variance.
        unsupported: The leaf's part of the share of patients for whom the data hold no peers.
        unseen_time: How much smaller its part would be if those who outlast their group's follow-up died at once.
        empty: Whether none of its patients has an outcome.
    """

    parts: np.ndarray
    shares: np.ndarray
    means: np.ndarray
    sizes: np.ndarray
    squared_weights: np.ndarray
    cubed_weights: np.ndarray
    variances: np.ndarray
    third_moments: np.ndarray
    freedom: np.ndarray
    unsupported: np.ndarray
    unseen_time: np.ndarray
    empty: np.ndarray


class Estimates:
    """The parts of every regime's value, and their covariance.

    Attributes:
        centre: The mean outcome of the trial. A regime's value is this plus its leaves' parts.
        leaves: What is known of each leaf.
        covariance: `[leaves, leaves]`, of the parts.
        censoring: The censoring weights.
    """

    def __init__(self, trial: Trial, root: Node) -> None:
        n_leaves = root.leaves.stop
        if n_leaves > MAX_LEAVES or n_leaves * len(trial) > MAX_INFLUENCES:
            raise InputError(f"The trial has {n_leaves:,} treatment histories, too many. Tailor on fewer values.")
        self.trial = trial
        self.censoring = Censoring(trial, root)
        outcomes = np.where(self.censoring.outlasting, trial.horizon or 0, trial.outcomes)
        observed = ~trial.missing
        self.centre = float(np.average(outcomes[observed], weights=trial.counts[observed]))
        self._outcomes = np.nan_to_num(outcomes - self.centre)
        self._outcome_variance = np.average(self._outcomes[observed] ** 2, weights=trial.counts[observed])
        self.leaves = Leaves(*np.zeros((len(Leaves.__dataclass_fields__), n_leaves)))
        self.covariance = np.zeros((n_leaves, n_leaves))
        self._influence = np.zeros((len(trial), n_leaves))

        equal = np.full(len(trial), 1 / trial.n_patients())
        predicted = self._predict(root, equal, equal)
        for risk_set in reversed(self.censoring.risk_sets):
            self._influence[risk_set.rows] += risk_set.influence_of_weights(self._influence[risk_set.rows])
        self._influence += equal[:, None] * (predicted - self.leaves.parts)
        self._influence *= np.sqrt(trial.counts)[:, None]
        self.covariance += self._influence.T @ self._influence

    def _predict(self, node: Node, inverse: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`[node's rows, node's leaves]`: each patient's expected part of the outcome, given their history.

        `inverse` are one patient's inverse probability weights, and `weights` those after the regressions.
        """
        if not node.children:
            self._describe_leaf(node, inverse, weights)
            return self._outcomes[node.rows, None]
        predicted = np.zeros((len(node.rows), node.leaves.stop - node.leaves.start))
        for child in node.children:
            inside = np.zeros(len(node.rows), bool)
            inside[np.searchsorted(node.rows, child.rows)] = True
            columns = slice(child.leaves.start - node.leaves.start, child.leaves.stop - node.leaves.start)
            if not inverse[inside].any():  # all were censored, and their weight has passed to others
                continue
            if node.selects:
                predicted[:, columns] = self._stand_for(node, child, inside, inverse, weights)
            else:
                predicted[inside, columns] = self._predict(child, inverse[inside], weights[inside])
        return predicted

    def _stand_for(
        self, node: Node, child: Node, selected: np.ndarray, inverse: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Predict for all of `node` from the patients `selected` into `child`."""
        stage = self.trial.stages[node.stage]
        counts = self.trial.counts[node.rows]
        covariates = stage.covariates[node.rows]
        terms = model_terms(covariates, counts, counts[selected] @ (self.censoring.weights[child.rows] > 0))
        chances = selection_chances(terms, selected, counts)
        recorded = stage.propensities if child.rule else None
        child_inverse = inverse[selected] / (chances[selected] if recorded is None else recorded[child.rows])
        if child.rule and node.stage == 0:
            child_inverse *= self.censoring.weights[child.rows]
        share = counts @ inverse
        child_inverse *= share / (counts[selected] @ child_inverse)

        regression = Regression.fit(terms[selected], child_inverse, counts[selected])
        design = with_intercept(terms)
        totals = (counts * weights) @ design
        child_weights = totals @ regression.solver
        later = self._predict(child, child_inverse, child_weights)
        self._influence[child.rows, child.leaves] += child_weights[:, None] * regression.residuals(later)

        # Each regime under `child` takes leaves whose portions add up to 1.
        portions = self.leaves.shares[child.leaves] / share
        alone = without_peers(covariates, selected, chances, counts)
        self.leaves.unsupported[child.leaves] += portions * (counts * inverse)[alone].sum()
        if terms.size:
            # Where shrinkage or a lack of peers leaves a covariate unbalanced, its unknown slope adds variance.
            imbalance = totals - (counts[selected] * child_weights) @ regression.design
            variance = imbalance @ imbalance * self._outcome_variance / terms.shape[1]
            self.covariance[child.leaves, child.leaves] += variance * np.outer(portions, portions)
        return design @ regression.coefficients(later)

    def _describe_leaf(self, leaf: Node, inverse: np.ndarray, weights: np.ndarray) -> None:
        trial, leaves, place = self.trial, self.leaves, leaf.leaves.start
        counts = trial.counts[leaf.rows]
        outcomes = self._outcomes[leaf.rows]
        leaves.empty[place] = trial.missing[leaf.rows].all()
        leaves.parts[place] = (counts * weights) @ outcomes
        leaves.shares[place] = counts @ inverse
        leaves.means[place] = self.centre + np.average(outcomes, weights=counts * inverse)
        leaves.sizes[place] = (counts @ inverse) ** 2 / (counts @ inverse**2)
        leaves.squared_weights[place] = counts @ weights**2
        leaves.cubed_weights[place] = counts @ weights**3

        followed = counts * (inverse > 0)
        terms = model_terms(trial.stages[leaf.stage].covariates[leaf.rows], counts, followed.sum())
        regression = Regression.fit(terms, inverse, counts)
        residuals = regression.residuals(outcomes[:, None]).ravel()
        leaves.variances[place] = np.average(residuals**2, weights=followed)
        leaves.third_moments[place] = np.average(residuals**3, weights=followed)
        leaves.freedom[place] = max(leaves.sizes[place] * (1 - counts @ regression.leverages / followed.sum()), 0)

        outlasting = counts * inverse * self.censoring.outlasting[leaf.rows]
        leaves.unsupported[place] += leaves.shares[place] if leaves.empty[place] else outlasting.sum()
        if outlasting.any():
            leaves.unseen_time[place] = outlasting @ (trial.horizon - trial.outcomes[leaf.rows])
