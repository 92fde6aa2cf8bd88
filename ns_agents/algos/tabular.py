"""Q-learning and SARSA on discrete states: from a logged cohort, or online in a tabular simulator."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from pydantic.dataclasses import dataclass
from scipy import sparse

from ns_agents.algos.table_policy import TablePolicy, supported
from ns_agents.algos.tabular_loops import Log, Rule, World, interact, replay
from ns_agents.settings import Count, Fraction
from ns_envs.cohort import Cohort, Schema
from ns_envs.dynamics.tabular import TabularSimulator
from ns_envs.errors import InputError
from ns_envs.models.fitted import FittedModel
from ns_envs.policy import softmax

MAX_RECORDED = 500_000_000  # numbers that one call may return: up to 4 GB
DECAYING_UPDATES = 1 << 16  # step sizes are looked up in a table of this length, and then stop falling


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class OnlineRuns:
    """What `learn_online` recorded.

    Attributes:
        q: The final action values, `[runs, states, actions]`.
        returns: The undiscounted return of each episode, `[runs, episodes]`.
        checkpoints: The numbers of episodes after which the greedy policy was recorded.
        greedy: The best action at each of them, `[runs, checkpoints, states]`.
    """

    q: np.ndarray
    returns: np.ndarray
    checkpoints: np.ndarray
    greedy: np.ndarray

    def __repr__(self) -> str:
        runs, episodes = self.returns.shape
        return f"OnlineRuns({runs:,} runs of {episodes:,} episodes, mean return {self.returns.mean():.4g})"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GreedyPolicy(TablePolicy):
    """Takes the best supported action by `q`, which is `[states, actions]` and is not stored."""

    q: np.ndarray


@dataclass(frozen=True, kw_only=True)
class QLearning:
    """Tabular Q-learning. `fit` replays a log on its fitted states, and `learn_online` learns in a tabular simulator.

    Source: Watkins and Dayan, Q-learning, Machine Learning (1992).

    Args:
        gamma: The discount.
        learning_rate: The step size of the first update of a state and action.
        decay: The n-th update of a state and action has the step size `learning_rate / n ** decay`.
        epsilon: The chance of a random action, when learning online.
        epochs: How often `fit` replays the log.
        min_count: `fit` chooses among the actions logged this often in a state, or else the most frequent.
    """

    on_policy: ClassVar[bool] = False

    gamma: Fraction = 0.99
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 1.0
    decay: Fraction = 0.8
    epsilon: Fraction = 0.2
    epochs: Count = 50
    min_count: Count = 10

    def fit(self, cohort: Cohort, *, seed: int) -> GreedyPolicy:
        """Learn a greedy policy by replaying a log.

        Args:
            cohort: The training stays.
            seed: Seeds the order of the stays.
        """
        model = FittedModel(cohort, storable=True)
        log = Log(model.state_of_row.astype(np.int64), np.array(cohort.actions), np.array(cohort.rewards), cohort.ends)
        has_support = supported(model.counts, self.min_count)
        options, n_options = _options(has_support)
        rule = self._rule()
        rng = np.random.default_rng(seed)
        q = np.zeros(has_support.shape)
        counts = np.zeros(has_support.shape, np.int64)
        for _ in range(self.epochs):
            replay(q, counts, rule, _replay_order(cohort, rng), log, options, n_options)
        return GreedyPolicy(model.states, softmax(q, has_support, temperature=0), q)

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> TablePolicy:
        """Rebuild a policy from its `arrays()`."""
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
        """Learn by epsilon-greedy interaction with a simulator's true states, in independent runs.

        Args:
            simulator: A tabular simulator: `load_simulator("smart")` or `load_simulator("sepsis")`.
            episodes: The stays in each run.
            runs: How many times to learn, each from action values of 0.
            seed: Seeds the transitions and the exploration of all runs.
            payoff: Replaces the reward for arriving in each state: `[states]`, or `[runs, states]`.
            every: The greedy policy is recorded after each `every` episodes. By default only at the end.

        Returns:
            Each run's action values, returns and greedy policies.
        """
        if not isinstance(simulator, TabularSimulator):
            raise InputError(
                f"Online learning needs a tabular simulator, such as load_simulator('smart'), not a "
                f"{type(simulator).__name__}."
            )
        every = episodes if every is None else every
        if min(episodes, runs, every) < 1:
            raise InputError("episodes, runs and every must each be at least 1.")
        n_states, n_actions = simulator.masks.shape
        n_checkpoints = episodes // every
        recorded_per_run = episodes + n_checkpoints * n_states + n_states * n_actions
        if runs * recorded_per_run > MAX_RECORDED:
            raise InputError(f"That would record over {MAX_RECORDED:,} numbers. Ask for fewer runs at a time.")
        payoff = _payoff_of_each_run(simulator.payoff if payoff is None else payoff, runs, n_states)

        q = np.zeros((runs, n_states, n_actions))
        returns = np.empty((runs, episodes))
        greedy = np.empty((runs, n_checkpoints, n_states), np.uint8)
        interact(q, self._rule(), _world(simulator), payoff, returns, greedy, every, np.random.default_rng(seed))
        checkpoints = every * np.arange(1, n_checkpoints + 1)
        return OnlineRuns(q, returns, checkpoints, greedy)

    def _rule(self) -> Rule:
        step_sizes = self.learning_rate / np.arange(1.0, DECAYING_UPDATES + 1) ** self.decay
        return Rule(self.on_policy, self.gamma, self.epsilon, step_sizes)


@dataclass(frozen=True, kw_only=True)
class Sarsa(QLearning):
    """Tabular SARSA: as Q-learning, but it looks ahead to the action that is really taken next.

    From a log it learns the clinicians' action values, and so improves on them by one step.

    Source: Rummery and Niranjan, On-line Q-learning using connectionist systems (1994).
    """

    on_policy: ClassVar[bool] = True


def _replay_order(cohort: Cohort, rng: np.random.Generator) -> np.ndarray:
    """The rows of the stays in random order, each stay backwards, so one pass carries an outcome to its start."""
    stays = rng.permutation(len(cohort))
    lengths = cohort.lengths[stays]
    starts_in_replay = lengths.cumsum() - lengths
    steps_from_end = np.arange(cohort.n_steps) - starts_in_replay.repeat(lengths)
    return cohort.last_rows[stays].repeat(lengths) - steps_from_end


def _payoff_of_each_run(payoff: np.ndarray, runs: int, n_states: int) -> np.ndarray:
    payoff = np.asarray(payoff, float)
    if payoff.shape not in ((n_states,), (runs, n_states)) or not np.isfinite(payoff).all():
        raise InputError(f"payoff must be finite, with shape ({n_states},) or ({runs}, {n_states}).")
    return np.broadcast_to(payoff, (runs, n_states)).copy()


def _options(allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each state's actions with the allowed ones first, and how many are allowed."""
    return np.argsort(~allowed, axis=1, kind="stable"), allowed.sum(axis=1)


def _world(simulator: TabularSimulator) -> World:
    start = sparse.csr_array(simulator.start_probs[None])
    distributions = sparse.vstack([simulator.outcomes, start], format="csr")
    first = distributions.indptr.astype(np.int64)
    widths = np.diff(first)
    distribution_of_entry = np.repeat(np.arange(len(widths)), widths)
    own_first = first[distribution_of_entry]
    own_end = first[distribution_of_entry + 1]

    running_total = np.append(0, distributions.data.cumsum())
    total_before = running_total[own_first]
    cumulative = (running_total[1:] - total_before) / (running_total[own_end] - total_before)  # each ends at exactly 1
    # A distribution of n entries has n slices. A search from a slice skips the entries that end before it starts.
    first_slice_past_entry = own_first + np.ceil(cumulative * widths[distribution_of_entry]).astype(np.int64)
    guide = np.bincount(first_slice_past_entry).cumsum()

    options, n_options = _options(simulator.masks)
    return World(
        outcome_of=simulator.outcome_of.astype(np.int64),
        first=first,
        next_states=distributions.indices.astype(np.int64),
        cumulative=cumulative,
        guide=guide,
        terminal=simulator.terminal,
        options=options,
        n_options=n_options,
        switch_cost=float(simulator.switch_cost),
        horizon=simulator.horizon,
    )
