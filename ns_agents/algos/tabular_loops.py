"""The compiled loops of Q-learning and SARSA. Both learn through `update`, from a log or in a simulator."""

from typing import NamedTuple

import numpy as np
from numba import njit

from ns_agents.compiling import compiled


class Rule(NamedTuple):
    """An agent's settings. `step_sizes[n]` follows n earlier updates of a state and action; the last serves on."""

    on_policy: bool
    gamma: float
    epsilon: float
    step_sizes: np.ndarray


class Log(NamedTuple):
    """A cohort in plain arrays, with an entry for each step. `ends` is true at a stay's last."""

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    ends: np.ndarray


class World(NamedTuple):
    """A tabular simulator in plain arrays.

    Attributes:
        outcome_of: For each state and action, the distribution that the next state is drawn from.
        first: Distribution d owns the entries `first[d]:first[d + 1]` of the next three arrays. The last
            distribution is that of the starting states.
        next_states: The states that can be drawn.
        cumulative: Their cumulative probabilities.
        guide: A guide table: where to start searching `cumulative`, for each equal slice of probability.
        terminal: Whether each state ends the stay.
        options: The allowed actions of each state, in its first `n_options` places.
    """

    outcome_of: np.ndarray
    first: np.ndarray
    next_states: np.ndarray
    cumulative: np.ndarray
    guide: np.ndarray
    terminal: np.ndarray
    options: np.ndarray
    n_options: np.ndarray
    switch_cost: float
    horizon: int


@njit(inline="always")
def update(q: np.ndarray, counts: np.ndarray, step_sizes: np.ndarray, state: int, action: int, target: float) -> None:
    """Move one action value toward its TD target."""
    step_size = step_sizes[min(counts[state, action], len(step_sizes) - 1)]
    q[state, action] += step_size * (target - q[state, action])
    counts[state, action] += 1


@njit(inline="always")
def best_action(q: np.ndarray, options: np.ndarray, n_options: np.ndarray, state: int) -> int:
    """The first of a state's allowed actions with the highest value."""
    best = options[state, 0]
    for place in range(1, n_options[state]):
        action = options[state, place]
        if q[state, action] > q[state, best]:
            best = action
    return best


@compiled()
def replay(
    q: np.ndarray,
    counts: np.ndarray,
    rule: Rule,
    rows: np.ndarray,
    log: Log,
    options: np.ndarray,
    n_options: np.ndarray,
) -> None:
    """Update `q` and `counts` from the `rows` of a log, in that order."""
    states, actions, rewards, ends = log
    for row in rows:
        target = rewards[row]
        if not ends[row]:
            next_state = states[row + 1]
            next_action = actions[row + 1] if rule.on_policy else best_action(q, options, n_options, next_state)
            target += rule.gamma * q[next_state, next_action]
        update(q, counts, rule.step_sizes, states[row], actions[row], target)


@compiled()
def interact(
    tables: np.ndarray,
    rule: Rule,
    world: World,
    payoff: np.ndarray,
    returns: np.ndarray,
    checkpoints: np.ndarray,
    every: int,
    rng: np.random.Generator,
) -> None:
    """Learn online, in independent runs.

    Args:
        tables: `[runs, states, actions]` zeros, which become each run's action values.
        rule: How to explore and to update.
        world: The simulator.
        payoff: `[runs, states]`, the reward for arriving in each state.
        returns: `[runs, episodes]`, filled with the undiscounted returns.
        checkpoints: `[runs, episodes // every, states]`, filled with the greedy actions.
        every: The episodes between two checkpoints.
        rng: Draws the transitions and the exploration.
    """
    # The helpers are closures, and take no array: passing one to a function slows this loop measurably.
    outcome_of, first, next_states, cumulative, guide, terminal, options, n_options, switch_cost, horizon = world
    on_policy, gamma, epsilon, step_sizes = rule
    start_distribution = len(first) - 2
    greedy = options[:, 0].copy()  # kept up to date, so that acting needs no search

    def draw_state(distribution: int) -> int:
        place = first[distribution]
        width = first[distribution + 1] - place
        if width > 1:
            uniform = rng.random()
            place = guide[place + int(uniform * width)]
            while cumulative[place] <= uniform:
                place += 1
        return next_states[place]

    def epsilon_greedy(state: int) -> int:
        uniform = rng.random() if n_options[state] > 1 else 1.0
        if uniform < epsilon:
            # Below epsilon the draw is still uniform, so it also picks the action.
            return options[state, int(uniform / epsilon * n_options[state])]
        return greedy[state]

    def may_change_greedy(state: int, action: int, old_value: float, new_value: float, greedy_value: float) -> bool:
        if action == greedy[state]:
            return new_value < old_value
        return new_value >= greedy_value

    for run in range(len(tables)):
        q = tables[run]
        counts = np.zeros(options.shape, np.int64)
        greedy[:] = options[:, 0]
        for episode in range(returns.shape[1]):
            state = draw_state(start_distribution)
            action = epsilon_greedy(state)
            prev_action = -1
            episode_return = 0.0
            for _ in range(horizon):
                next_state = draw_state(outcome_of[state, action])
                reward = payoff[run, next_state]
                if prev_action >= 0 and action != prev_action:
                    reward -= switch_cost
                episode_return += reward

                # SARSA commits to its next action before it learns; Q-learning chooses afterwards.
                next_action = greedy[next_state]
                if on_policy and not terminal[next_state]:
                    next_action = epsilon_greedy(next_state)
                target = reward + gamma * q[next_state, next_action]  # a terminal q stays 0
                old_value = q[state, action]
                update(q, counts, step_sizes, state, action, target)
                if may_change_greedy(state, action, old_value, q[state, action], q[state, greedy[state]]):
                    greedy[state] = best_action(q, options, n_options, state)

                if terminal[next_state]:
                    break
                if not on_policy:
                    next_action = epsilon_greedy(next_state)

                state = next_state
                prev_action = action
                action = next_action
            returns[run, episode] = episode_return
            if (episode + 1) % every == 0:
                checkpoints[run, episode // every] = greedy
