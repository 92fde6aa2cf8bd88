"""A simulated ICU stay. The course of illness is fitted to real stays; the effect of ventilation is assumed.

The state is the features (some as logarithms), then the injury so far and the respiratory-failure score.
"""

from numbers import Real
from typing import Any

import numpy as np

from ns_envs.cohort import Schema
from ns_envs.dynamics.base import Simulator, Transition
from ns_envs.errors import InputError
from ns_envs.tasks.oxygen_failure import SCORE_OFFSET, SCORE_WEIGHTS, FailureRule
from ns_envs.tasks.oxygen_features import (
    ACTIONS,
    FEATURES,
    HIGHEST,
    HORIZON,
    HOUR,
    LOWEST,
    N_COURSE,
    N_FEATURES,
    N_LOGS,
    by_feature,
    decision_inputs,
    logistic,
    model_units,
    oxygen_endpoints,
)
from ns_envs.tasks.oxygen_parameters import Parameters

# Places in the state, after the features.
INJURY = N_FEATURES
SCORE = N_FEATURES + 1
DRIFTS_PER_ACTION = np.int64(2)  # without failure, and with it; a Python int would add slowly to a NumPy bool
ALL_ALLOWED = np.ones(len(ACTIONS), bool)  # for one patient, a copy is much quicker than a new array

# Assumed, so that neither fixed treatment beats the clinicians. The harms are log-odds of death an hour.
UNTREATED_HARM = 0.06
VENTILATOR_HARM = 0.04
INJURY_SIGNS = {"BUN": 1.0, "Creatinine": 0.5, "Lactate": 1.0}  # how injury shows in the labs


class OxygenSimulator(Simulator):
    """An hour of untreated failure adds `untreated_harm` to the log-odds of death, by way of the labs.

    An hour of ventilation without failure adds `ventilator_harm`. Nothing else depends on the action.
    """

    schema = Schema(FEATURES, ACTIONS)
    horizon = HORIZON

    def __init__(
        self,
        parameters: Parameters,
        untreated_harm: float = UNTREATED_HARM,
        ventilator_harm: float = VENTILATOR_HARM,
        source: str = "the oxygen simulator",
    ) -> None:
        for name, harm in (("untreated_harm", untreated_harm), ("ventilator_harm", ventilator_harm)):
            if not (isinstance(harm, Real) and 0 <= float(harm) <= 1):
                raise InputError(f"{name} is log-odds of death an hour, from 0 to 1, not {harm!r}.")
        self.parameters = parameters
        self.source = source

        # Natural features and injury evolve apart. Going to them from the state and back is linear, so one
        # product advances everything.
        to_state, from_state = self._state_maps()
        course = np.eye(INJURY + 1)
        course[:N_FEATURES, :N_COURSE] = parameters.course[:-1]
        self._course = from_state @ course @ to_state
        self._noise = parameters.course_noise @ to_state[:N_COURSE]

        # The real labs already hold the harm of usual care, so only the difference from it counts.
        usual_harm = parameters.usual_exposure @ [untreated_harm, ventilator_harm]
        drift = np.zeros((2, 2, INJURY + 1))  # by action, then failure
        drift[..., :N_COURSE] = parameters.course[-1]
        drift[..., HOUR] = 1
        drift[..., INJURY] = np.array([[0, untreated_harm], [ventilator_harm, 0]]) - usual_harm
        offset = SCORE_OFFSET * np.eye(SCORE + 1)[SCORE]
        self._drift = drift.reshape(4, -1) @ to_state + offset
        self._first_mean = parameters.first_mean @ to_state[:HOUR] + offset
        self._first_noise = parameters.first_noise @ to_state[:HOUR]

    def _state_maps(self) -> tuple[np.ndarray, np.ndarray]:
        """The matrices from natural features and injury to the state, and back."""
        signs = by_feature(INJURY_SIGNS)
        effect_on_death = signs @ self.parameters.death[:-1]
        if not effect_on_death > 0:
            raise InputError(f"In {self.source}, worse {', '.join(INJURY_SIGNS)} do not raise the risk of death.")
        signs /= effect_on_death  # a unit of injury now adds 1 to the log-odds of death
        to_state = np.eye(INJURY + 1, SCORE + 1)
        to_state[INJURY, :N_FEATURES] = signs
        to_state[:N_FEATURES, SCORE] = by_feature(SCORE_WEIGHTS)
        from_state = np.eye(SCORE + 1, INJURY + 1)
        from_state[INJURY, :N_FEATURES] = -signs
        return to_state, from_state

    def start(self, rng: np.random.Generator, n: int | None = None) -> np.ndarray:
        noise = rng.standard_normal(HOUR if n is None else (n, HOUR))
        return self._first_mean + noise.dot(self._first_noise)

    def observe(self, state: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        obs = state[..., :N_FEATURES].astype(np.float32)
        logs = obs[..., :N_LOGS]
        np.exp(logs, logs)
        return np.minimum(np.maximum(obs, LOWEST, out=obs), HIGHEST, out=obs)

    def allowed(self, state: np.ndarray) -> np.ndarray:
        return ALL_ALLOWED.copy() if state.ndim == 1 else np.ones((len(state), len(ACTIONS)), bool)

    def advance(self, state: Any, action: Any, prev_action: Any, rng: np.random.Generator) -> Transition:
        batch = state.shape[:-1]
        in_failure = state.T[SCORE] > 0
        next_state = state.dot(self._course)
        next_state += rng.standard_normal((*batch, N_COURSE) if batch else N_COURSE).dot(self._noise)
        next_state += self._drift[DRIFTS_PER_ACTION * action + in_failure]
        ended = next_state.T[HOUR] >= HORIZON
        if not (ended.any() if batch else ended):
            return next_state, np.zeros(batch) if batch else 0.0, ended, False
        died = rng.random(batch) < self.death_risk(next_state)
        reward = np.where(ended, self.parameters.payoffs[np.int64(died)], 0.0)[()]
        return next_state, reward, ended, False

    def endpoints(self, action: np.ndarray, next_state: np.ndarray, reward: np.ndarray) -> dict[str, np.ndarray]:
        _, death = self.parameters.payoffs
        ended = next_state[:, HOUR] >= HORIZON
        return oxygen_endpoints(action, ended & (reward == death))

    def best_and_worst(self) -> tuple[FailureRule, FailureRule]:
        return FailureRule(), FailureRule(threshold=np.inf)

    def death_risk(self, state: np.ndarray) -> Any:
        """The chance of dying in hospital, read from the last observation."""
        death = self.parameters.death
        return logistic(model_units(self.observe(state)) @ death[:-1] + death[-1])

    def control_variate(self, state: Any, action: Any, next_state: Any, reward: Any) -> Any:
        """The last reward, less its expectation at the patient's risk of death."""
        ended = next_state.T[HOUR] >= HORIZON
        if not ended.any():
            return 0.0
        survival, death = self.parameters.payoffs
        return ended * (reward - survival - self.death_risk(next_state) * (death - survival))

    def clinicians(self, state: np.ndarray, prev_action: np.ndarray) -> np.ndarray:
        weights = self.parameters.clinicians
        log_odds = decision_inputs(model_units(self.observe(state))) @ weights[:-1] + weights[-1]
        ventilate = logistic(log_odds[np.arange(len(state)), prev_action + 1])
        return np.column_stack([1 - ventilate, ventilate])
