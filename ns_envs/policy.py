"""The policy protocol, and the one place where a policy's answers are checked."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

import numpy as np

from ns_envs.cohort import Cohort, Schema
from ns_envs.errors import InputError

TOLERANCE = 1e-3  # on a sum of probabilities; it allows for half-precision networks
USE_AS_POLICY = "For a function, a d3rlpy model or a Stable-Baselines3 model, pass ns_agents.as_policy(thing, cohort)."


class Policy(Protocol):
    """Anything with this `step` method. No base class is needed."""

    def step(self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
        """Action probabilities `[batch, actions]` for one time step, and the state to pass to the next.

        `obs` is `[batch, features]` in the task's units, `prev_action` is -1 at a stay's first step, and
        `allowed` masks the actions. `state` is None at first, then None, an array or a tuple of arrays,
        batch first.
        """
        ...


class InOrderOf:
    """A policy for features and actions that have its own names, in the order of `schema`."""

    def __init__(self, schema: Schema, policy: Any) -> None:
        self.policy = policy
        self.features = [schema.features.index(name) for name in policy.schema.features]
        self.actions = np.array([schema.actions.index(name) for name in policy.schema.actions])
        self.own_actions = self.actions.argsort()

    @classmethod
    def if_needed(cls, schema: Schema, policy: Policy) -> Policy:
        """`policy` itself, unless its own `schema` has the same names in another order."""
        own = getattr(policy, "schema", None)
        if not isinstance(own, Schema) or own == schema:
            return policy
        same_names = set(own.features) == set(schema.features) and set(own.actions) == set(schema.actions)
        return cls(schema, policy) if same_names else policy

    def step(self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
        own_previous = np.where(prev_action < 0, prev_action, self.own_actions[prev_action])
        probs, state = checked_step(self.policy, obs[:, self.features], own_previous, allowed[:, self.actions], state)
        return probs[:, self.own_actions], state


def checked_step(
    policy: Policy, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: Any
) -> tuple[np.ndarray, Any]:
    """`policy.step`, refusing anything but a distribution over the allowed actions."""
    answer = policy.step(obs, prev_action, allowed, state)
    if not isinstance(answer, tuple) or len(answer) != 2:
        raise InputError("The policy's step must return a pair: (probabilities, state).")
    probs = np.asarray(answer[0], dtype=np.float64)
    if probs.shape != allowed.shape:
        raise InputError(f"The policy gave probabilities of shape {probs.shape}, not {allowed.shape}.")
    total = _totals(probs)
    if not (probs.min() >= 0 and np.abs(total - 1).max() < TOLERANCE):
        raise InputError("The policy's probabilities must be finite, not negative, and sum to 1.")
    if not allowed.all() and probs[~allowed].any():
        raise InputError("The policy gave probability to an action that is not allowed.")
    return probs / total, answer[1]


def take(state: Any, which: np.ndarray | slice) -> Any:
    """A policy's state for some of the patients in its batch."""
    if isinstance(state, tuple):
        return tuple(take(part, which) for part in state)
    if state is not None and not getattr(state, "shape", ()):
        raise InputError(f"A policy's state is None, an array or a tuple of arrays, not a {type(state).__name__}.")
    return None if state is None else state[which]


def along_log(step: Callable[..., tuple[Any, ...]], cohort: Cohort) -> Iterator[tuple[np.ndarray, tuple[Any, ...]]]:
    """For each time step, its rows and what `step` answers there, given the logged history.

    `step` takes the arguments of `Policy.step`, and the last part of its answer is the state to pass on.
    """
    state = None
    for _, rows in cohort.rows_by_step():
        answer = step(cohort.obs[rows], cohort.prev_actions[rows], cohort.allowed[rows], take(state, slice(len(rows))))
        state = answer[-1]
        yield rows, answer


def logged_probs(policy: Policy, cohort: Cohort) -> np.ndarray:
    """What the policy would do at every logged step, given the logged history: `[steps, actions]`."""
    probs = np.empty((cohort.n_steps, cohort.n_actions))
    for rows, (chances, _) in along_log(partial(checked_step, policy), cohort):
        probs[rows] = chances
    return probs


def sample(probs: np.ndarray, rng: np.random.Generator) -> Any:
    """One action for each row of weights. An action of weight 0 is never drawn."""
    cumulative = probs.cumsum(axis=-1)
    total = cumulative[..., -1:]
    return (cumulative <= rng.random(total.shape) * total).sum(axis=-1)


def softmax(scores: np.ndarray, allowed: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """Boltzmann probabilities over the allowed actions; the first best one at temperature 0."""
    scores = np.where(allowed, scores, -np.inf).astype(np.float64, copy=False)
    if temperature == 0:
        return one_hot(scores.argmax(axis=-1), scores.shape[-1])
    highest = np.asfortranarray(scores).max(axis=-1, keepdims=True)  # with few actions, many times as quick
    weights = np.exp((scores - highest) / temperature)
    return weights / _totals(weights)


def restrict(weights: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """`weights` renormalised over the allowed actions; uniform over them where they have no weight."""
    kept = weights * allowed
    kept = np.where(kept.any(axis=-1, keepdims=True), kept, allowed)
    return kept / kept.sum(axis=-1, keepdims=True)


def _totals(weights: np.ndarray) -> np.ndarray:
    """Each row's sum, as a column. On rows this short, `sum` takes four times as long."""
    return np.einsum("...j->...", weights)[..., None]


def one_hot(actions: np.ndarray, n_actions: int) -> np.ndarray:
    """Rows of 0 with a 1 at each action. Action -1 gives a row of zeros."""
    return (actions[..., None] == np.arange(n_actions)).astype(np.float64)


def count_steps(state: np.ndarray | None, batch: int) -> np.ndarray:
    """The current step, for a policy whose only state is what this returned the step before."""
    return np.zeros(batch, np.int64) if state is None else state + 1


def switch_chance(probs: np.ndarray, prev_action: np.ndarray) -> np.ndarray:
    """The probability of changing the treatment; 0 at a first step."""
    return np.where(prev_action >= 0, 1 - probs[np.arange(len(probs)), prev_action], 0)
