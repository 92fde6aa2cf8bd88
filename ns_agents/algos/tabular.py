"""Q-learning and SARSA on discrete states: from a logged cohort, or online in a tabular simulator."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from pydantic.dataclasses import dataclass
from scipy import sparse

from ns_agents.algos.table_policy import TablePolicy, supported
from ns_agents.algos.tabular_loops import Rule, World, interact, replay
from ns_agents.settings import Count, Fraction
from ns_envs.cohort import Cohort, Schema
from ns_envs.dynamics.tabular import TabularSimulator
from ns_envs.errors import InputError
from ns_envs.models.fitted import FittedModel
from ns_envs.policy import softmax

MAX_RECORDED = 500_000_000
DECAYING_UPDATES = 1 << 16


@dataclasses.dataclass(frozen=True, eq=False)
class OnlineRuns:
    """`q` is `[runs, states, actions]` at the end, and `returns` is `[runs, episodes]`, undiscounted.

    `greedy[run, i]` is the best action in each state after `checkpoints[i]` episodes.
    """

    q: np.ndarray
    returns: np.ndarray
    checkpoints: np.ndarray
    greedy: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class GreedyPolicy(TablePolicy):
    q: np.ndarray


@dataclass(frozen=True, kw_only=True)
class QLearning:
    """The n-th update of a state and action has the step size `learning_rate / n ** decay`.

    `epsilon` is the chance of exploring online. `epochs` and `min_count` apply to logs.
    """

    on_policy: ClassVar[bool] = False

    gamma: Fraction = 0.99
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 1.0
    decay: Fraction = 0.8
    epsilon: Fraction = 0.2
    epochs: Count = 50
    min_count: Count = 10

    def fit(self, cohort: Cohort, *, seed: int) -> GreedyPolicy:
        """Replay the stays in random order, each backwards, so one pass carries an outcome to the start."""
        model, rng = FittedModel(cohort), np.random.default_rng(seed)
        trusted = supported(model.counts, self.min_count)
        q, counts = np.zeros(trusted.shape), np.zeros(trusted.shape, np.int64)
        states = model.state_of_row.astype(np.int64)
        log = (states, np.array(cohort.actions), np.array(cohort.rewards), cohort.ends)
        rule, options = self._rule(), _options(trusted)
        for _ in range(self.epochs):
            stays = rng.permutation(len(cohort))
            lengths = cohort.lengths[stays]
            rows = np.repeat(cohort.first_rows[stays] + lengths.cumsum() - 1, lengths) - np.arange(len(states))
            replay(q, counts, rule, rows, log, *options)
        return GreedyPolicy(model.states, softmax(q, trusted, temperature=0), q)

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> TablePolicy:
        return TablePolicy.restore(arrays)

    def learn_online(
        self,
        simulator: TabularSimulator,
        *,
        episodes: int,
        runs: int = 1,
        seed: int = 0,
        payoff: np.ndarray | None = None,
        every: int | None = None,
    ) -> OnlineRuns:
        """Independent runs on the simulator's true states, recording the greedy policy each `every` episodes.

        `payoff` replaces the reward for arriving in each state: `[states]`, or `[runs, states]`.
        """
        if not isinstance(simulator, TabularSimulator):
            raise InputError(
                f"Online learning needs a tabular simulator, such as load_simulator('smart'), not a "
                f"{type(simulator).__name__}."
            )
        every = episodes if every is None else every
        if min(episodes, runs, every) < 1:
            raise InputError("episodes, runs and every must each be at least 1.")
        n_states, checkpoints = len(simulator.masks), episodes // every
        if runs * (episodes + checkpoints * n_states + simulator.masks.size) > MAX_RECORDED:
            raise InputError(f"That would record over {MAX_RECORDED:,} numbers. Ask for fewer runs at a time.")
        payoff = np.asarray(simulator.payoff if payoff is None else payoff, float)
        if payoff.shape not in ((n_states,), (runs, n_states)) or not np.isfinite(payoff).all():
            raise InputError(f"payoff must be finite, with shape ({n_states},) or ({runs}, {n_states}).")
        q, returns = np.zeros((runs, *simulator.masks.shape)), np.empty((runs, episodes))
        greedy = np.empty((runs, checkpoints, n_states), np.uint8)
        rule, world, rng = self._rule(), _world(simulator), np.random.default_rng(seed)
        interact(q, rule, world, np.broadcast_to(payoff, (runs, n_states)).copy(), returns, greedy, every, rng)
        return OnlineRuns(q, returns, every * np.arange(1, checkpoints + 1), greedy)

    def _rule(self) -> Rule:
        step_sizes = self.learning_rate / np.arange(1.0, DECAYING_UPDATES + 1) ** self.decay
        return Rule(self.on_policy, self.gamma, self.epsilon, step_sizes)


@dataclass(frozen=True, kw_only=True)
class Sarsa(QLearning):
    """Looks ahead to the action really taken. From a log, it improves on the clinicians by one step."""

    on_policy: ClassVar[bool] = True


def _options(allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.argsort(~allowed, axis=1, kind="stable"), allowed.sum(axis=1)


def _world(simulator: TabularSimulator) -> World:
    outcomes = sparse.vstack([simulator.outcomes, sparse.csr_array(simulator.start_probs[None])], format="csr")
    first, running = outcomes.indptr.astype(np.int64), np.append(0, outcomes.data.cumsum())
    widths = np.diff(first)
    row = np.repeat(np.arange(len(widths)), widths)
    before, after = running[first[row]], running[first[row + 1]]
    cumulative = (running[1:] - before) / (after - before)  # each row ends at exactly 1
    passed_from = first[row] + np.ceil(cumulative * widths[row]).astype(np.int64)
    return World(
        simulator.outcome_of.astype(np.int64),
        first,
        outcomes.indices.astype(np.int64),
        cumulative,
        np.bincount(passed_from).cumsum(),
        simulator.terminal,
        *_options(simulator.masks),
        float(simulator.switch_cost),
        simulator.horizon,
    )
