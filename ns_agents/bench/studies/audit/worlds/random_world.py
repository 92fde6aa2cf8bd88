"""A simulator drawn at random: an illness, its treatments, its charts and its clinicians."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from ns_agents.bench.studies.audit.worlds.design import Design
from ns_envs.cohort import Cohort, Schema
from ns_envs.dynamics.base import Simulator, Transition
from ns_envs.policy import Policy, one_hot, softmax

PAYOFF = 100.0
SCORE_SLOPE, SCORE_NOISE = 25.0, 25.0
DEATH_SLOPE, DEATH_INTERCEPT = 1.2, -1.2
HARM_TO_OTHERS = 0.5  # as a share of the benefit to those who respond
MARKER_PERSISTENCE = 0.9
HIGHEST_LEVEL = 2  # of a discrete reading
ALARMING_READING = 1.0
OLD, ADVERSE_EFFECT = 1.0, 3.0
# Columns of the true state. What the chart shows comes last: the marker, age, then the readings.
STEP, SEVERITY, FRAILTY, PENDING, EXPOSURE, IMPRESSION, OUTCOME_NOISE, MARKER, AGE, READINGS = range(10)


class RandomWorld(Simulator):
    """The world that a seed draws; `design` has its properties. It only steps batches of patients."""

    def __init__(self, seed: int) -> None:
        self.design = design = Design.draw(seed)
        self.source = f"random world {seed}"
        self.horizon = design.horizon
        readings = (f"reading {number + 1}" for number in range(design.n_readings))
        self.schema = Schema(("marker", "age", *readings), tuple("ABCDEF"[: design.n_actions]))
        # A dose given at every step then moves severity by its potency, whatever the horizon.
        self._effect_per_step = (1 - design.persistence) / (1 - design.persistence**design.horizon)

    def _on_scale(self, values: np.ndarray, rng: np.random.Generator, highest: int = HIGHEST_LEVEL) -> np.ndarray:
        """A discrete world rounds at random, so that small effects still count."""
        if not self.design.discrete:
            return values
        return np.floor(values + rng.random(values.shape)).clip(-highest, highest)

    def start(self, rng: np.random.Generator, n: int | None = None) -> np.ndarray:
        assert n is not None
        state = np.zeros((n, READINGS + self.design.n_readings), order="F")  # it is read and written by column
        state[:, FRAILTY] = rng.standard_normal(n)
        state[:, MARKER] = self._on_scale(rng.standard_normal(n), rng, highest=1)
        state[:, AGE] = rng.integers(2, size=n) if self.design.discrete else rng.standard_normal(n)
        state[:, SEVERITY] = self._on_scale(rng.standard_normal(n) + 0.3 * state[:, AGE], rng)
        self._chart(state, rng)
        return state

    def _chart(self, state: np.ndarray, rng: np.random.Generator) -> None:
        """Fill in the readings, and the impression that they leave on the clinicians."""
        design, severity = self.design, state[:, [SEVERITY]]
        shape = (len(state), design.n_readings)
        readings = self._on_scale(severity + design.reading_noise * rng.standard_normal(shape), rng)
        missing = rng.random(shape) < 2 * design.gaps * expit(-0.7 * severity)
        if not design.discrete:
            readings[:, 1::2] = np.exp(readings[:, 1::2] / 2)  # skewed, as laboratory values are
        state[:, READINGS:] = np.where(missing, np.nan, readings)
        state[:, IMPRESSION] = self.impression(state[:, READINGS:], state[:, IMPRESSION])

    def impression(self, readings: np.ndarray, earlier: np.ndarray | float) -> np.ndarray:
        """How ill the clinicians think a patient is: by the readings, an alarm on the first, and what went before."""
        charted = np.asfortranarray(np.where(np.isnan(readings), 0, readings))
        looks = np.tanh(charted / 2).mean(axis=1) * 2 + 0.5 * (charted[:, 0] > ALARMING_READING)
        return self.design.memory * earlier + (1 - self.design.memory) * looks

    def observe(self, state: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return state[:, MARKER:].astype(np.float32)

    def allowed(self, state: np.ndarray) -> np.ndarray:
        return np.ones((len(state), self.design.n_actions), bool)

    def clinicians(self, state: np.ndarray, prev_action: np.ndarray) -> np.ndarray:
        design = self.design
        urge = design.alarm * state[:, IMPRESSION] + design.insight * state[:, MARKER] - 0.5
        urge += design.intuition * state[:, FRAILTY]
        scores = np.outer(urge, design.doses) + design.stickiness * one_hot(prev_action, design.n_actions)
        return softmax(scores, ~self._contraindicated(state))

    def _contraindicated(self, state: np.ndarray) -> np.ndarray:
        """`[patients, actions]`. No mask says so: the log shows it only by what the clinicians never do."""
        patients = (state[:, AGE] >= OLD) & (state[:, MARKER] > 0) & self.design.contraindication
        return np.outer(patients, self.design.doses == 1)

    def advance(self, state: Any, action: Any, prev_action: Any, rng: np.random.Generator) -> Transition:
        design = self.design
        state = np.asfortranarray(state)
        after = state.copy(order="F")
        effects = np.where(self._contraindicated(state), -ADVERSE_EFFECT, benefits(design, state[:, MARKER]))
        in_the_body = state[:, PENDING] + effects[np.arange(len(state)), action]
        after[:, STEP] += 1
        after[:, PENDING] = design.delay * in_the_body
        after[:, EXPOSURE] += design.doses[action] / design.horizon

        set_point = design.frailty * state[:, FRAILTY] + 0.3 * state[:, AGE]
        severity = design.persistence * state[:, SEVERITY] + (1 - design.persistence) * set_point
        severity -= self._effect_per_step * (1 - design.delay) * in_the_body
        severity += np.sqrt(1 - design.persistence**2) * rng.standard_normal(len(state))
        after[:, SEVERITY] = self._on_scale(severity, rng)
        marker = MARKER_PERSISTENCE * state[:, MARKER]
        marker += np.sqrt(1 - MARKER_PERSISTENCE**2) * rng.standard_normal(len(state))
        after[:, MARKER] = self._on_scale(marker, rng, highest=1)
        self._chart(after, rng)

        ended = after[:, STEP] == design.horizon
        if design.early_endings:  # the very ill and the nearly well leave first
            ended |= rng.random(len(state)) < (0.3 + 0.5 * after[:, SEVERITY] ** 2) / design.horizon
        return after, self._reward(after, ended, rng), ended, np.zeros(len(state), bool)

    def _reward(self, after: np.ndarray, ended: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        design = self.design
        expected = self._expected_outcome(after)
        if design.survival:
            outcome = np.where(rng.uniform(-PAYOFF, PAYOFF, len(after)) < expected, PAYOFF, -PAYOFF)
        else:
            outcome = expected + SCORE_NOISE * rng.standard_normal(len(after))
        after[:, OUTCOME_NOISE] = ended * (outcome - expected)
        discomfort = SCORE_SLOPE * (after[:, SEVERITY] + rng.standard_normal(len(after))) / design.horizon
        return ended * outcome - design.dense * discomfort

    def _expected_outcome(self, state: np.ndarray) -> np.ndarray:
        design = self.design
        risk = state[:, SEVERITY] + design.frailty * state[:, FRAILTY]
        risk += design.toxicity * state[:, EXPOSURE] ** design.toxicity_power
        if design.survival:
            return PAYOFF * (1 - 2 * expit(DEATH_INTERCEPT + DEATH_SLOPE * risk))
        return -SCORE_SLOPE * risk

    def control_variate(self, state: Any, action: Any, next_state: Any, reward: Any) -> Any:
        return next_state[:, OUTCOME_NOISE]

    def best_and_worst(self) -> tuple[Policy, Policy]:
        return MarkerRule(self.design, sign=1), MarkerRule(self.design, sign=-1)

    def usual_care(self) -> Policy:
        """The clinicians' policy, as far as the chart shows what they act on."""
        return UsualCare(self)

    def with_drop_out(self, cohort: Cohort, seed: int) -> Cohort:
        """`cohort` with stays cut off after some step, by what the chart shows at that step."""
        if not self.design.drop_out:
            return cohort
        looks_ill = np.nan_to_num(cohort.obs[:, READINGS - MARKER]) > 0
        hazard = self.design.drop_out / self.horizon * (0.3 + looks_ill + self.design.doses[cohort.actions])
        lost = (np.random.default_rng([seed, 4]).random(cohort.n_steps) < hazard) & ~cohort.ends
        lengths = cohort.lengths.copy()
        np.minimum.at(lengths, cohort.stay_of_row[lost], cohort.steps[lost] + 1)
        kept = cohort.steps < lengths[cohort.stay_of_row]
        assert cohort.propensity is not None
        return cohort.replace(
            obs=cohort.obs[kept],
            actions=cohort.actions[kept],
            rewards=cohort.rewards[kept],
            propensity=cohort.propensity[kept],
            offsets=np.append(0, lengths.cumsum()),
            terminated=lengths == cohort.lengths,
            final_obs=None,
        )


def benefits(design: Design, marker: np.ndarray) -> np.ndarray:
    """`[patients, actions]`: how far each action would lower severity."""
    return design.potency * np.where(marker[:, None] > design.responds_above, 1, -HARM_TO_OTHERS)


@dataclass(frozen=True)
class MarkerRule:
    """Gives the action that does most good for the marker, net of toxicity. With `sign=-1`, most harm."""

    design: Design
    sign: int

    def step(self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
        net = benefits(self.design, obs[:, 0]) - self.design.toxicity * self.design.doses
        return softmax(self.sign * net, allowed, temperature=0), None


@dataclass(frozen=True)
class UsualCare:
    """The clinicians without their intuition. Its memory is their impression of the patient."""

    world: RandomWorld

    def step(self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
        seen = np.zeros((len(obs), READINGS))
        seen[:, [MARKER, AGE]] = obs[:, :2]
        seen[:, IMPRESSION] = self.world.impression(obs[:, READINGS - MARKER :], 0 if state is None else state)
        return self.world.clinicians(seen, prev_action), seen[:, IMPRESSION]
