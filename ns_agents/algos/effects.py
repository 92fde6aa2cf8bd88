"""How much better each action is than a state's usual care: noisy cell means, shrunk by empirical Bayes."""

import numpy as np
from scipy import linalg, sparse, special

from ns_envs.models.fitted import FittedModel

COMPONENTS, COMPONENT_SCALE = 6, 0.3
PRIOR_TRUST, PRIOR_CELLS = 0.25, 20


class Effects:
    """Shrinks in two stages: toward what the action does in similar states, then by how well it is supported."""

    def __init__(self, model: FittedModel, min_count: float, shrinkage: float) -> None:
        self.model, cohort = model, model.cohort
        self.totals = model.counts.sum(axis=1)
        # Recorded propensities say how common an action is with less noise than its count does.
        support = model.counts
        if cohort.propensity is not None:
            support = self.totals[:, None] / np.maximum(model.average(1 / cohort.propensity, 0), 1)
        self.cells = np.nonzero((support >= min_count / 2) & (model.counts > 0))
        state, action = self.cells
        self.counts, self.gate = model.counts[self.cells], special.expit(support[self.cells] - min_count)
        self.bands = np.log2(self.counts).astype(int) // 2
        self.weights = self.gate * self.counts
        self.state_weights = np.maximum(np.bincount(state, self.weights, model.n_states), 1e-12)
        traits = _main_directions(model)
        columns = action[:, None] * traits.shape[1] + np.arange(traits.shape[1])
        rows = np.arange(len(state)).repeat(traits.shape[1])
        shape = (len(state), cohort.n_actions * traits.shape[1])
        self.design = sparse.csr_array((traits[state].ravel(), (rows, columns.ravel())), shape)
        by_state = sparse.csr_array((self.weights, (state, np.arange(len(state)))), (model.n_states, len(state)))
        sums = by_state @ self.design
        gram = self.design.T @ (self.design * self.weights[:, None]) - sums.T @ (sums / self.state_weights[:, None])
        self.factor = linalg.cho_factor(gram.toarray() + shrinkage * np.eye(shape[1]))

    def _centred(self, per_cell: np.ndarray) -> np.ndarray:
        state = self.cells[0]
        return per_cell - (np.bincount(state, self.weights * per_cell, len(self.totals)) / self.state_weights)[state]

    def __call__(self, outcome: np.ndarray, pessimism: float) -> np.ndarray:
        """Each action's advantage, less `pessimism` posterior deviations. Minus infinity without support."""
        model, state = self.model, self.cells[0]
        means = model.average(outcome, 0)
        observed = means[self.cells] - model.mean_by_state(outcome)[state]
        slopes = linalg.cho_solve(self.factor, self.design.T @ (self.weights * self._centred(observed)))
        shared = self._centred(self.design @ slopes)
        scatter = np.bincount(model.state_of_row, (outcome - means.ravel()[model.cell_of_row]) ** 2)
        variance = scatter / np.maximum(self.totals - (model.counts > 0).sum(axis=1), 1)
        noise = variance[state] * (1 / self.counts - 1 / self.totals[state])
        own = observed - shared
        # Among cells of like size, trust the share of their spread that sampling noise cannot explain.
        spread, chance = (np.bincount(self.bands, self.counts * part) for part in (own**2, noise))
        n_cells, real = np.bincount(self.bands), (1 - chance / np.maximum(spread, 1e-300)).clip(min=0)
        trust = ((n_cells * real + PRIOR_CELLS * PRIOR_TRUST) / (n_cells + PRIOR_CELLS))[self.bands]
        advantage = np.full(model.counts.shape, -np.inf)
        advantage[self.cells] = self.gate * (shared + trust * own - pessimism * np.sqrt(trust * noise))
        return advantage


def _main_directions(model: FittedModel) -> np.ndarray:
    """A constant, and each state's place along the main directions in which states differ."""
    places = model.mean_by_state(model.states.encode(model.cohort.obs))
    directions, strengths, _ = np.linalg.svd(places - places.mean(axis=0), full_matrices=False)
    directions = directions[:, strengths > 1e-6][:, :COMPONENTS]
    return np.column_stack([np.ones(model.n_states), COMPONENT_SCALE * model.n_states**0.5 * directions])
