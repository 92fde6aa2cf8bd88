"""The regimes embedded in the SMART trial, and their exact values."""

from functools import cached_property
from typing import Any

import numpy as np

from ns_envs.policy import Policy, checked_step, one_hot
from ns_envs.tasks import smart
from ns_envs.tasks.smart import ACTIONS, PROFILES, STAGES, START

MED, PSY, TM, BOTH = range(len(ACTIONS))
# By first treatment: the stage of those who respond, that of those who do not, and what the latter may get next.
RESPONDER_STAGE = {MED: 3, PSY: 1}
NON_RESPONDER_STAGE = {MED: 4, PSY: 2}
SECOND_TREATMENTS = {MED: (PSY, BOTH), PSY: (MED, BOTH)}
# A regime is a first treatment and one for its non-responders. Responders always get TM.
REGIMES = [(first, second) for first, seconds in SECOND_TREATMENTS.items() for second in seconds]
REGIME_NAMES = np.array([f"{ACTIONS[first]}, then {ACTIONS[second]}" for first, second in REGIMES])


def _actions_by_stage(first: int, second: int) -> np.ndarray:
    """A regime's action in every stage. Stages that it never reaches hold any allowed one."""
    actions = np.zeros(len(STAGES), int)
    actions[list(RESPONDER_STAGE.values())] = TM
    actions[list(NON_RESPONDER_STAGE.values())] = BOTH
    actions[START] = first
    actions[NON_RESPONDER_STAGE[first]] = second
    return actions


REGIME_ACTIONS = np.array([_actions_by_stage(first, second) for first, second in REGIMES])


def regime_of(actions: np.ndarray) -> np.ndarray:
    """Which of `REGIMES` a `[..., stages]` array of actions follows."""
    psy_first = actions[..., START] == PSY
    second = np.where(psy_first, actions[..., NON_RESPONDER_STAGE[PSY]], actions[..., NON_RESPONDER_STAGE[MED]])
    return 2 * psy_first + (second == BOTH)


def stages_of(profile: int) -> slice:
    """A profile's part of the simulator's states."""
    return slice(profile * len(STAGES), (profile + 1) * len(STAGES))


class Truth:
    """The simulator, solved exactly.

    Attributes:
        success: `[profiles, regimes]` chances of success.
    """

    def __init__(self) -> None:
        self.simulator = smart.simulator()
        self.success = self.regime_values(self.simulator.payoff, gamma=1.0)

    def regime_values(self, payoff: np.ndarray, gamma: float) -> np.ndarray:
        """`[profiles, regimes]` expected returns of the two steps, when arriving in a state pays `payoff`."""
        values = []
        for chain in self._chains:
            next_payoff = chain @ payoff
            values.append(next_payoff + gamma * (chain @ next_payoff))
        return np.column_stack(values)[START :: len(STAGES)]

    @cached_property
    def _chains(self) -> list[Any]:
        """Each regime's matrix of transitions between states."""
        tables = one_hot(np.tile(REGIME_ACTIONS, len(PROFILES)), len(ACTIONS))
        return [self.simulator.mdp.chain(table) for table in tables]

    def table(self, policy: Policy, states: slice = slice(None)) -> np.ndarray:
        """A policy's probabilities in some of the true states."""
        obs = self.simulator.observations[states]
        no_previous_action = np.full(len(obs), -1)
        probs, _ = checked_step(policy, obs, no_previous_action, self.simulator.masks[states], None)
        return probs

    def regret(self, table: np.ndarray) -> float:
        """The chance of success that a new patient loses, against the best regime of their profile."""
        return float(self.success.max(axis=1).mean() - self.simulator.mdp.value(table))
