"""The true gain of guided care, at every odds that an evaluation can choose."""

import math
from collections.abc import Sequence

import numpy as np

from ns_agents.ope.guided.weights import ODDS
from ns_envs.dynamics.base import Simulator
from ns_envs.policy import InOrderOf, Policy, checked_step, take
from ns_envs.rollout import Step, TrueValue, unroll


def true_guided_gains(
    policies: Sequence[Policy], simulator: Simulator, n_patients: int, seed: int = 0
) -> list[dict[float, TrueValue]]:
    """For each policy, by weighting one large cohort with the clinicians' true probabilities, whatever those depend on.

    A gain is then as much sharper than an estimate as the cohort is larger, however small the step. Two separate
    simulations would drown a small step in the noise of the returns.
    """
    rng = np.random.default_rng([seed, 2])  # another stream than those of `draw_cohort` and `true_value`
    policies = [InOrderOf.if_needed(simulator.schema, policy) for policy in policies]
    weights = np.ones((len(policies), len(ODDS), n_patients))
    memories = [None] * len(policies)
    returns = np.zeros(n_patients)
    running = np.arange(n_patients)
    for step in unroll(simulator, None, simulator.start(rng, n_patients), rng):
        goes_on = np.isin(running, step.stay, assume_unique=True)
        running = step.stay
        for place, policy in enumerate(policies):
            memory = take(memories[place], goes_on)
            advice, memories[place] = checked_step(policy, step.obs, step.prev_action, step.allowed, memory)
            _reweight(weights[place], advice, step)
        control_variate = simulator.control_variate(step.state, step.action, step.next_state, step.reward)
        returns[running] += step.reward - control_variate
    centred_returns = returns - returns.mean()
    return [dict(zip(ODDS, map(TrueValue.of, (own - 1) * centred_returns), strict=True)) for own in weights]


def _reweight(weights: np.ndarray, advice: np.ndarray, step: Step) -> None:
    """Multiply `weights[odds, stay]` by the ratio of the step's action under guided care."""
    # With the actions first, the sums over them run along memory, which is several times as quick.
    over_given = np.ascontiguousarray(advice.T - advice[np.arange(len(advice)), step.action], np.float32)
    usual = np.ascontiguousarray(step.probs.T)
    for of_stays, odds in zip(weights, ODDS, strict=True):
        of_stays[step.stay] /= np.einsum("ij,ij->j", usual, np.exp(math.log(odds) * over_given))
