"""The policy's value in the Markov model that the log's own transitions make.

This is the certainty-equivalent estimate, with the delta-method variance of Mannor, Simester, Sun and Tsitsiklis
(Management Science, 2007). Transitions are pooled over time, and solved up to the longest stay. A thin cell must borrow
from its state, which would credit the policy with the clinicians' outcomes. A doubly robust term takes that loan back.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import sparse

from ns_agents.ope.influence import Linearised, effective_patients
from ns_agents.ope.log import Log
from ns_envs.models.fitted import FittedModel
from ns_envs.models.simulator import FittedSimulator
from ns_envs.numerics import following, group_means, prior_weight, shrunk_mean
from ns_envs.policy import Policy, switch_chance
from ns_envs.rollout import unroll

PRIOR_STEPS = 0.5  # that each action borrows from its state, as under Jeffreys' prior
RESIDUAL_PRIOR_STEPS = 5  # the mean of fewer rows would add its own noise to the residuals' variance
ROLLOUT_STEPS, MIN_ROLLOUTS = 20_000, 1000
MAX_DISTINCT_STEPS = 64  # later steps share one table of the policy
NEGLIGIBLE_SHARE = 1e-6  # of stays that are still running
TINY = np.finfo(float).tiny ** 0.25


@dataclass(frozen=True)
class ModelBased:
    """The estimate, and what the model says of the policy.

    Attributes:
        linearised: The estimate.
        unseen: The share of the policy's actions that were never logged in their state. It is that of the last
            step where more stays meet one there, since a final reward may rest on that step alone.
        switches: Its changes of treatment a stay.
    """

    linearised: Linearised
    unseen: float
    switches: float


class _Transitions:
    """The model that some weighted rows make. A state and an action play one of their rows at random."""

    def __init__(self, model: "TabularModel", row_weights: np.ndarray) -> None:
        self.model = model
        state, cell, n_cells = model.state, model.cell, math.prod(model.shape)
        totals = np.bincount(cell, row_weights, n_cells)
        effective_rows = totals**2 / np.maximum(np.bincount(cell, row_weights**2, n_cells), TINY)
        self.borrowed = prior_weight(effective_rows, PRIOR_STEPS).reshape(model.shape)
        state_totals = np.bincount(state, row_weights, model.shape[0])
        self.is_empty = state_totals == 0
        self.share_of_cell = row_weights / np.maximum(totals, TINY)[cell]
        self.share_of_state = row_weights / np.maximum(state_totals, TINY)[state]
        # A state with no rows at all plays any row of its own kind: a last step's, or another's.
        kind_totals = np.bincount(model.is_last, row_weights, 2)
        self.share_of_kind = row_weights / np.maximum(kind_totals, TINY)[model.is_last]
        self._from_cell = self._successors(cell, self.share_of_cell, n_cells)
        self._from_state = self._successors(state, self.share_of_state, model.shape[0])
        self._from_kind = self._successors(model.is_last, self.share_of_kind, 2)

    def _successors(self, source: np.ndarray, shares: np.ndarray, size: int) -> sparse.csr_array:
        goes_on = ~self.model.cohort.ends
        entries = (shares[goes_on], (source[goes_on], self.model.next_state[goes_on]))
        return sparse.csr_array(entries, (size, self.model.n_states))

    def _split(self, visits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Visits to each state and action, as those that play a row of the cell, of the state and of the kind."""
        borrowing = (visits * self.borrowed).sum(axis=1)
        of_kind = (borrowing * self.is_empty).reshape(2, -1).sum(axis=1)
        return (visits * (1 - self.borrowed)).ravel(), borrowing, of_kind

    def visits(self, tables: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, int]:
        """The expected visits of a stay to each state and action, and the steps that it took to end nearly all."""
        model = self.model
        total = np.zeros(model.shape)
        running = start
        for step in range(model.horizon):
            now = np.zeros(model.shape)
            now[model.states_at(step)] = running[:, None] * tables[min(step, len(tables) - 1)]
            total += now
            of_cell, of_state, of_kind = self._split(now)
            running = of_cell @ self._from_cell + of_state @ self._from_state + of_kind @ self._from_kind
            if running.sum() < NEGLIGIBLE_SHARE:
                break
        return total, step + 1

    def row_plays(self, visits: np.ndarray) -> np.ndarray:
        """How often a stay plays each row."""
        model = self.model
        of_cell, of_state, of_kind = self._split(visits)
        plays = of_cell[model.cell] * self.share_of_cell + of_state[model.state] * self.share_of_state
        return plays + of_kind[model.is_last] * self.share_of_kind

    def values(self, tables: np.ndarray, rewards: np.ndarray, n_steps: int) -> np.ndarray:
        """`[n_steps + 1, states]`: the value of each state at each step, by backward induction."""
        model = self.model
        of_cell = np.bincount(model.cell, self.share_of_cell * rewards, math.prod(model.shape))
        of_state = np.bincount(model.state, self.share_of_state * rewards, model.shape[0])
        of_kind = np.bincount(model.is_last, self.share_of_kind * rewards, 2)
        values = np.zeros((n_steps + 1, model.n_states), np.float32)
        for step in reversed(range(n_steps)):
            later = values[step + 1]
            own = (of_cell + self._from_cell @ later).reshape(model.shape)
            pooled = of_state + self._from_state @ later
            pooled += self.is_empty * (of_kind + self._from_kind @ later).repeat(model.n_states)
            q = own + self.borrowed * (pooled[:, None] - own)
            values[step] = (q[model.states_at(step)] * tables[min(step, len(tables) - 1)]).sum(axis=1)
        return values


class TabularModel:
    """The states of a log, for any number of policies.

    Recurring observations are the states. Others are clustered, and the estimate then never carries the headline.
    The last step of the longest stays has a second copy of each state, since there a stay ends whatever its state.
    """

    def __init__(self, log: Log) -> None:
        self.log, self.cohort = log, log.cohort
        cohort = log.cohort
        fitted = FittedModel(log.as_logged)
        self.exact = log.states is not None
        self.observed = fitted.state_of_row if log.states is None else log.states
        self.n_states = int(self.observed.max()) + 1
        self.horizon = int(cohort.lengths.max())
        self.shape = (2 * self.n_states, cohort.n_actions)
        self.is_last = (cohort.steps == self.horizon - 1).astype(int)
        self.state = self.observed + self.n_states * self.is_last
        self.cell = self.state * cohort.n_actions + cohort.actions
        self.next_state = np.roll(self.observed, -1)
        self.switch_cost = fitted.switch_cost if log.switching_costs else 0.0
        # Clusters are too coarse to show a small effect, but the change in prognosis shows it at once.
        self.baseline = np.zeros(cohort.n_steps) if self.exact else log.prognosis
        self.rewards = cohort.rewards + following(self.baseline, cohort.ends) - self.baseline
        self.rewards += self.switch_cost * cohort.switches
        self._simulator = FittedSimulator(fitted, PRIOR_STEPS, pessimistic=False, keep_gaps=True)

    def states_at(self, step: int) -> slice:
        """Which copy of the states a step uses."""
        return slice(self.n_states, None) if step == self.horizon - 1 else slice(self.n_states)

    def __call__(self, policies: Sequence[Policy], probs: np.ndarray, ratios: np.ndarray) -> ModelBased:
        cohort = self.cohort
        tables, switches = self._tabulate(policies, probs)
        # Patients who share a cluster differ, and that sways their treatment. The step's own ratio undoes it.
        transitions = _Transitions(self, self.log.follow_up if self.exact else ratios)
        start = np.bincount(self.observed[cohort.first_rows], minlength=self.n_states) / len(cohort)
        visits, n_steps = transitions.visits(tables, start)
        values = transitions.values(tables, self.rewards, n_steps)
        advantages, residuals = self._residuals(values)
        repayments = self._repayments(visits)
        first_values = (self.baseline + values[0, self.observed])[cohort.first_rows]
        value = first_values.mean() + repayments @ advantages - self.switch_cost * switches
        # A repayment moves weight from the state as a whole to the row.
        repaid = np.bincount(self.state, repayments)[self.state] * transitions.share_of_state
        weights = len(cohort) * (transitions.row_plays(visits) + repayments - repaid)
        # A row that stays in its state is replayed many times, and so has a large weight, but it changes nothing.
        stays_put = (self.next_state == self.observed) & ~cohort.ends
        ess = effective_patients(cohort, weights[~stays_put])
        noise_groups = 2 * cohort.steps + stays_put
        unseen = visits * (transitions.borrowed == 1)
        unseen_share = max(unseen.sum() / visits.sum(), unseen[self.n_states :].sum())
        linearised = Linearised(cohort, float(value), first_values, weights, residuals, ess, noise_groups)
        return ModelBased(linearised, float(min(unseen_share, 1)), switches)

    def _repayments(self, visits: np.ndarray) -> np.ndarray:
        """For each row, the weight on its advantage that undoes the cells' borrowing, in expectation.

        It is the doubly robust correction (Jiang and Li, 2016) of the borrowed share. As in Good (1953), a row stands
        for the cells that are as thin as its own would be without it, those never logged included.
        It stands for as many of them as its propensity says, up to its whole state.
        """
        if not self.exact:
            return np.zeros(self.cohort.n_steps)
        log = self.log
        others_in_cell = np.bincount(self.cell)[self.cell] - 1
        expected_rows = log.propensities * np.bincount(self.state)[self.state]
        stands_for = np.minimum(visits.ravel()[self.cell] / expected_rows, visits.sum(axis=1)[self.state])
        return stands_for * prior_weight(others_in_cell, PRIOR_STEPS) * log.follow_up

    def _residuals(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's outcome less that of the other rows of its state, and less that of the others of its cell.

        Against a mean that includes it, a lone row would show no noise at all.
        """
        cohort = self.cohort
        followed = self.log.follow_up > 0
        # Rows of all steps are compared, so each state has one value: its mean over the steps at which it is reached.
        reached = ~cohort.ends
        at_own_step = values[np.minimum(cohort.steps + 1, len(values) - 1), self.next_state]
        next_values = group_means(self.next_state[reached], at_own_step[reached], self.n_states)[self.next_state]
        outcome = self.rewards + next_values * reached
        of_kind = _mean_of_others(self.is_last, outcome, followed, 0.0, 0)
        of_state = _mean_of_others(self.state, outcome, followed, of_kind, 0)
        of_cell = _mean_of_others(self.cell, outcome, followed, of_state, RESIDUAL_PRIOR_STEPS)
        return (outcome - of_state) * followed, (outcome - of_cell) * followed

    def _tabulate(self, policies: Sequence[Policy], probs: np.ndarray) -> tuple[np.ndarray, float]:
        """`[steps, states, actions]`: the policy's mean probabilities as it runs in the model; and its switches a stay.

        That table visits states and actions as often as the policy does, whatever the policy remembers (Derman and
        Strauch, 1966). Where no run came at some step it holds the state's mean over all steps, or else the log's.
        Several policies share the runs equally.
        """
        cohort, rng = self.cohort, np.random.default_rng(self.log.seed)
        n_rollouts = max(MIN_ROLLOUTS, int(ROLLOUT_STEPS / cohort.lengths.mean()))
        totals = np.zeros((min(self.horizon, MAX_DISTINCT_STEPS), self.n_states, cohort.n_actions))
        switches = 0.0
        starts = np.array_split(self._simulator.start(rng, n_rollouts), len(policies))
        for policy, start in zip(policies, starts, strict=True):
            for number, step in enumerate(islice(unroll(self._simulator, policy, start, rng), self.horizon)):
                totals[min(number, len(totals) - 1)] += self._sum_by_state(self.observed[step.state], step.probs)
                switches += switch_chance(step.probs, step.prev_action).sum() / n_rollouts
        table = _normalised(self._sum_by_state(self.observed, probs), 0.0)
        tables = _normalised(totals, _normalised(totals.sum(axis=0), table))
        return self._with_held_care(tables, probs), float(switches)

    def _with_held_care(self, tables: np.ndarray, probs: np.ndarray) -> np.ndarray:
        """In each state, the share of steps that come before their stay's entry keeps the logged actions."""
        if not self.log.is_held.any():
            return tables
        n_rows = np.maximum(np.bincount(self.observed), 1)[:, None]
        held = self._sum_by_state(self.observed, probs * self.log.is_held[:, None]) / n_rows
        return held + (1 - held.sum(axis=1, keepdims=True)) * tables

    def _sum_by_state(self, states: np.ndarray, probs: np.ndarray) -> np.ndarray:
        members = sparse.csc_array(
            (np.ones(len(states)), states, np.arange(len(states) + 1)), (self.n_states, len(states))
        )
        return members @ probs


def _normalised(totals: np.ndarray, where_empty: np.ndarray | float) -> np.ndarray:
    return shrunk_mean(totals, totals.sum(axis=-1, keepdims=True), where_empty, 0)


def _mean_of_others(
    groups: np.ndarray, values: np.ndarray, counted: np.ndarray, prior: np.ndarray | float, strength: float
) -> np.ndarray:
    """For each row, the shrunk mean of the other counted rows of its group."""
    total = np.bincount(groups, values * counted)[groups] - values * counted
    return shrunk_mean(total, np.bincount(groups, counted)[groups] - counted, prior, strength)
