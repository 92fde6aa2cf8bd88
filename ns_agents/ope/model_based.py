"""The policy's value in the model fitted to the evaluation stays."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ns_agents.ope.estimate import Estimate
from ns_agents.ope.weighted import Stays
from ns_envs.dynamics.mdp import geometric_sum
from ns_envs.models.fitted import FittedModel
from ns_envs.models.simulator import FittedSimulator
from ns_envs.policy import Policy, switch_chance
from ns_envs.rollout import unroll

SHRINKAGE = 0.5
RESIDUAL_SHRINKAGE = 10.0  # a cell with one row would otherwise show no noise at all
ROLLOUT_STEPS = 40_000
ROWS_TO_SHOW_AVOIDANCE = 10  # in a state, for each action that it allows
TOLERANCE = 1e-5


@dataclass(frozen=True)
class ModelBased:
    """`unsupported` is the share of the policy's actions that were never logged in their state.

    `blind` is the share of its outcome that the log cannot show: actions that the clinicians clearly avoid, and
    any change in how many stays are cut off before their outcome.
    """

    estimate: Estimate
    unsupported: float
    blind: float
    switches: float


class Solution(NamedTuple):
    value: float
    influence: np.ndarray  # of each stay on the value
    visits: np.ndarray  # to each state
    weights: np.ndarray  # how often each row is played
    outcome: np.ndarray  # each row's reward and the value of what follows


class ModelEstimator:
    def __init__(self, model: FittedModel, fold_of_row: np.ndarray) -> None:
        self.model, self.fold_of_row = model, fold_of_row
        self.simulator = FittedSimulator(model, SHRINKAGE, pessimistic=False, keep_gaps=True)
        self.progress, self.next_states = model.shaped_rewards(model.prognosis), model.next_states()

    def __call__(self, policy: Policy, probs: np.ndarray, stays: Stays, seed: int) -> ModelBased:
        model, cohort = self.model, self.model.cohort
        table, switching, switches = self._tabulate(policy, probs, seed)
        rewards = self.progress - model.switch_cost * switching[model.state_of_row]
        # Patients who share a cluster differ, and that sways their treatment. One step's ratio undoes it.
        balance = np.ones(cohort.n_steps) if model.states.exact else stays.ratios
        full = self._solve(table, rewards, balance, self.fold_of_row >= 0)
        folds = range(self.fold_of_row.max() + 1)
        estimate = self._jackknife(full, [self._solve(table, rewards, balance, self.fold_of_row != k) for k in folds])
        unseen = full.visits * (table * (model.counts == 0)).sum(axis=1) / full.visits.sum()
        estimate = estimate.padded(*[unseen.sum() * stays.returns.std() / 4] * 2)
        if not model.states.exact:  # clusters blur a lasting effect, so allow for it to be twice as large
            estimate = estimate.stretched(estimate.gain, estimate.gain)
        estimate = estimate.stretched(*self._delayed_effect(full.outcome, probs))
        avoided = unseen[model.counts.sum(axis=1) >= ROWS_TO_SHOW_AVOIDANCE * model.allowed.sum(axis=1)].sum()
        cut_off = (full.weights[cohort.last_rows] - 1 / len(cohort)) @ ~cohort.terminated
        blind = float(avoided + abs(cut_off))
        return ModelBased(estimate.within(*stays.possible), float(unseen.sum()), blind, switches)

    def _by_patient(self, per_stay: np.ndarray) -> np.ndarray:
        return np.bincount(self.model.cohort.patient_codes, per_stay)

    def _jackknife(self, full: Solution, without: list[Solution]) -> Estimate:
        """Thin data pulls the model toward the clinicians. Leaving out each fold measures that pull."""
        cohort, scale = self.model.cohort, len(without) - 1
        correction = scale * (full.value - np.mean([part.value for part in without]))
        influence = full.influence + scale * (full.influence - np.mean([part.influence for part in without], axis=0))
        returns = cohort.returns()
        paired = influence - (returns - returns.mean()) / len(cohort)
        error, gain_error = (float(np.linalg.norm(self._by_patient(pull))) for pull in (influence, paired))
        weights = self._by_patient(cohort.sum_by_stay(full.weights) / cohort.lengths)
        ess = weights.sum() ** 2 / (weights @ weights)
        estimate = Estimate.around(full.value + correction, error, returns.mean(), gain_error, ess)
        return estimate.no_tighter_than(returns, len(weights)).padded(*[abs(correction) / 2] * 2)

    def _delayed_effect(self, outcome: np.ndarray, probs: np.ndarray) -> tuple[float, float]:
        """Bounds on what the policy gains or loses later, by a path that the state does not record.

        If the state holds all that matters, agreeing with the policy says nothing of the model's later errors.
        Then, or without strong evidence to the contrary, both bounds are 0.
        """
        model, cohort = self.model, self.model.cohort
        errors = np.cumsum(outcome - model.average(outcome, 0).ravel()[model.cell_of_row])
        later_errors = errors[cohort.last_rows][cohort.stay_of_row] - errors
        agreement = probs[np.arange(cohort.n_steps), cohort.actions]
        surprise = agreement - model.mean_by_state(agreement)[model.state_of_row]
        scores = self._by_patient(cohort.sum_by_stay(surprise * later_errors))
        score, error, variation = scores.sum(), np.linalg.norm(scores - scores.mean()), surprise @ surprise
        if abs(score) <= 3.5 * error or variation < 1:
            return 0.0, 0.0
        extra_agreement = (np.einsum("ij,ij->", probs, probs) - agreement.sum()) / len(cohort)
        low, high = np.sort(np.array([score - 2 * error, score + 2 * error]) * extra_agreement / variation)
        return float(low), float(high)

    def _tabulate(self, policy: Policy, probs: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, float]:
        """The policy's mean probabilities, and its chance of a switch, in each state as it runs in the model.

        That memoryless table visits states and actions as often as the policy does, whatever its memory.
        The last value is its switches a stay.
        """
        model, cohort, rng = self.model, self.model.cohort, np.random.default_rng(seed)
        n_rollouts = max(1000, int(ROLLOUT_STEPS / cohort.lengths.mean()))
        visits = np.zeros((model.n_states, cohort.n_actions + 1))
        for step in unroll(self.simulator, policy, self.simulator.start(rng, n_rollouts), rng):
            seen = np.column_stack([step.probs, switch_chance(step.probs, step.prev_action)])
            np.add.at(visits, model.state_of_row[step.state], seen)
        on_the_log = np.column_stack(
            [model.mean_by_state(probs), model.mean_by_state(switch_chance(probs, cohort.prev_actions))]
        )
        totals = np.where(visits.any(axis=1, keepdims=True), visits, on_the_log)
        totals /= totals[:, :-1].sum(axis=1, keepdims=True)
        return totals[:, :-1], totals[:, -1], float(visits[:, -1].sum() / n_rollouts)

    def _solve(self, table: np.ndarray, rewards: np.ndarray, balance: np.ndarray, used: np.ndarray) -> Solution:
        """Solve the model that the `used` rows make."""
        model, cohort = self.model, self.model.cohort
        state, size = model.state_of_row, model.n_states + 1
        cell, balance = model.cell_of_row, balance * used
        total, squares = (np.bincount(cell, balance**power, table.size).clip(min=1e-100) for power in (1, 2))
        own = table.ravel() / (1 + SHRINKAGE * squares / total**2)  # total**2 / squares counts effective rows
        borrowed = (1 - own.reshape(table.shape).sum(axis=1)) / np.bincount(state, used).clip(min=1)
        chance = (own / total)[cell] * balance + borrowed[state] * used  # that the state plays this row
        chain = sparse.csr_array((chance, (state, self.next_states)), (size, size))
        values = geometric_sum(chain, np.bincount(state, chance * rewards, size), TOLERANCE)
        enrolled = used[cohort.first_rows] / used[cohort.first_rows].sum()
        visits = geometric_sum(chain.T, np.bincount(state[cohort.first_rows], enrolled, size), TOLERANCE)
        first_values = (model.prognosis + values[state])[cohort.first_rows]
        value, outcome = float(enrolled @ first_values), rewards + values[self.next_states]
        residual = outcome - model.average(outcome, RESIDUAL_SHRINKAGE).ravel()[model.cell_of_row]
        influence = enrolled * (first_values - value) + cohort.sum_by_stay(visits[state] * chance * residual)
        return Solution(value, influence, visits[:-1], visits[state] * chance, outcome)
