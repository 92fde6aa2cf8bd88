"""Small cohorts and simulators whose answers can be worked out on paper."""

from dataclasses import dataclass

import numpy as np

from ns_envs import Cohort, Schema
from ns_envs.dynamics.base import Simulator
from ns_envs.policy import one_hot
from ns_envs.scaling import Scaler


def cohort_of(actions, rewards, *, n_actions=2, obs=None, prefix="p", **more):
    """`actions` and `rewards` are lists with one list for each stay."""
    lengths = [len(stay) for stay in actions]
    obs = np.concatenate([np.arange(n) for n in lengths])[:, None] if obs is None else np.asarray(obs)
    return Cohort(
        schema=Schema(tuple(f"x{i}" for i in range(obs.shape[1])), tuple(map(str, range(n_actions)))),
        obs=obs,
        actions=np.concatenate(actions),
        rewards=np.concatenate(rewards),
        offsets=np.append(0, np.cumsum(lengths)),
        patients=[f"{prefix}{i}" for i in range(len(lengths))],
        **more,
    )


@dataclass
class Always:
    """The same probabilities at every step."""

    probs: tuple

    def step(self, obs, prev_action, allowed, state):
        return np.tile(self.probs, (len(obs), 1)), None


class FollowsTheCoin:
    def step(self, obs, prev_action, allowed, state):
        return one_hot(obs[:, 1].astype(int), 2), None


class Toy(Simulator):
    """The state is (step, coin, mistakes so far). The last step pays 1 if there was no mistake, else 0."""

    schema = Schema(("step", "coin", "mistakes"), ("left", "right"))

    def start(self, rng, n=None):
        return np.column_stack([np.zeros(n, int), rng.integers(2, size=n), np.zeros(n, int)])

    def observe(self, state, rng):
        return state.astype(np.float32)

    def allowed(self, state):
        return np.ones((len(state), 2), bool)

    def clinicians(self, state, prev_action):
        return np.full((len(state), 2), 0.5)

    def advance(self, state, action, prev_action, rng):
        after = state + np.array([1, 0, 0])
        after[:, 2] |= self.is_mistake(state[:, 0], state[:, 1], action)
        over = after[:, 0] == self.horizon
        return after, 1.0 * (over & (after[:, 2] == 0)), over, False


class Delayed(Toy):
    """The first action must match the coin, and is paid for two steps later. Random play earns 1/2."""

    source, horizon = "a delayed reward", 3

    def __init__(self, skill=0.5):
        self.skill = skill

    def is_mistake(self, step, coin, action):
        return (step == 0) & (action != coin)

    def clinicians(self, state, prev_action):
        return 1 - self.skill + (2 * self.skill - 1) * one_hot(state[:, 1], 2)


class Memory(Toy):
    """The coin shows only at the first step, and the last action must match it. Without memory: 1/2.

    The first two actions must be 0, so the previous action cannot carry the coin. Random play earns 1/8.
    """

    source, horizon = "a cue to remember", 3

    def observe(self, state, rng):
        seen = state.astype(np.float32)
        seen[:, 1] = np.where(state[:, 0] == 0, 2 * state[:, 1] - 1, 0)
        return seen

    def is_mistake(self, step, coin, action):
        return action != np.where(step == 2, coin, 0)


class Change(Toy):
    """The best treatment is the coin for two steps, then the other one for two."""

    source, horizon = "a change of treatment", 4

    def is_mistake(self, step, coin, action):
        return action != (coin ^ (step >= 2))


def one_pass(cohort, window, batch_size, scaler=None, scale=1.0, labels=None):
    """The batches of one fit."""
    from ns_agents.neural.batches import Experience  # the environments' tests run without torch
    from ns_agents.neural.orders import Order

    experience = Experience([cohort], [scaler or Scaler.fit(cohort.obs)], [scale], window, "cpu")
    if labels is not None:
        experience = experience.labelled([labels])
    draws = Order(cohort, window, batch_size, np.random.default_rng(0)).one_pass()
    return [experience.batch({0: draw}) for draw in draws]
