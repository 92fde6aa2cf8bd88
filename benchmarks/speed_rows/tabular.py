"""Q-learning and SARSA in the SMART simulator: ours, and as a textbook would write them."""

from typing import Any

import gymnasium as gym
import numpy as np

import ns_agents
import ns_envs

from .timing import Trial, timed

# Our agents' defaults.
GAMMA = 0.99
EPSILON = 0.2
STEP_SIZE_DECAY = 0.8


def plain_loop(env: Any, episodes: int, on_policy: bool, seed: int = 0) -> np.ndarray:
    """The Q table after learning with our agents' default settings."""
    rng = np.random.default_rng(seed)
    q = np.zeros(env.unwrapped.dynamics.masks.shape)
    counts = np.zeros_like(q)

    def best(info: dict[str, Any]) -> int:
        options = np.flatnonzero(info["action_mask"])
        return options[q[info["state"], options].argmax()]

    def choose(info: dict[str, Any]) -> int:
        if rng.random() >= EPSILON:
            return best(info)
        options = np.flatnonzero(info["action_mask"])
        return options[rng.integers(len(options))]

    bootstrap_action = choose if on_policy else best
    env.reset(seed=seed)
    for _ in range(episodes):
        info = env.reset()[1]
        action = choose(info)
        while True:
            state = info["state"]
            _, reward, terminated, truncated, info = env.step(action)
            following = 0 if terminated else bootstrap_action(info)
            counts[state, action] += 1
            td_error = reward + GAMMA * q[info["state"], following] - q[state, action]  # a terminal Q stays 0
            q[state, action] += td_error / counts[state, action] ** STEP_SIZE_DECAY
            if terminated or truncated:
                break
            action = following if on_policy else choose(info)
    return q


def plain(name: str, episodes: int) -> Trial:
    env = gym.make("NS-SMART-Sim-v0")
    return timed(lambda: plain_loop(env, episodes, on_policy=name == "sarsa"), episodes)


def online(name: str, episodes: int, runs: int) -> Trial:
    agent = ns_agents.make(name)
    simulator = ns_envs.load_simulator("smart")
    agent.learn_online(simulator, episodes=1)  # compiles its loop, off the clock
    return timed(lambda: agent.learn_online(simulator, episodes=episodes, runs=runs), episodes * runs)
