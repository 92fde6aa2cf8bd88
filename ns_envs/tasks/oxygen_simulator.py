"""A simulated ICU stay. The course of illness is fitted to real stays; the effect of ventilation is assumed.

The state is the features (some as logarithms), then the injury so far and the respiratory-failure score.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np

from ns_envs.cohort import Schema
from ns_envs.dynamics.base import Simulator, Transition
from ns_envs.errors import InputError
from ns_envs.files import PathLike, write_text
from ns_envs.policy import restrict

ACTIONS = ("off", "ventilate")
HORIZON = 48
# Readings are clipped to these scales. The first N_LOGS are skewed, so they are modelled as logarithms.
# fmt: off
SCALES = {
    "FiO2": (0.21, 1), "PaO2": (20, 600), "PaCO2": (10, 150), "BUN": (1, 300), "Creatinine": (0.1, 25),
    "Lactate": (0.2, 30), "Platelets": (5, 1_500), "WBC": (0.5, 200), "Urine": (5, 2_000), "GCS": (3, 15),
    "pH": (6.7, 7.8), "HCO3": (5, 55), "HR": (20, 220), "MAP": (20, 180), "Temp": (30, 42), "Age": (15, 90),
    "Hour": (0, HORIZON),
}
# fmt: on
FEATURES, N_LOGS = tuple(SCALES), 9
N_FEATURES, N_COURSE = len(FEATURES), len(FEATURES) - 2  # Age and Hour follow no fitted course
HOUR, INJURY, SCORE = N_FEATURES - 1, N_FEATURES, N_FEATURES + 1
LOWEST, HIGHEST = np.array(list(SCALES.values()), np.float32).T.copy()

# The assumption. Failure is a positive score: ln(200 / (PaO2 / FiO2)) + 5 (7.35 - pH) + (11 - GCS) / 3.
SCORE_WEIGHTS = {"FiO2": 1.0, "PaO2": -1.0, "pH": -5.0, "GCS": -1 / 3}
SCORE_OFFSET = float(np.log(200) + 5 * 7.35 + 11 / 3)
INJURY_SIGNS = {"BUN": 1.0, "Creatinine": 0.5, "Lactate": 1.0}
UNTREATED_HARM, VENTILATOR_HARM = 0.06, 0.04

FORMAT_VERSION = 1
SHIPPED = Path(__file__).with_name("oxygen_parameters.json")
CREDIT = (
    "Fitted by `ns-bench calibrate` to sets A and B of the PhysioNet/CinC Challenge 2012 (Silva, Moody, "
    "Scott, Celi and Mark), https://physionet.org/content/challenge-2012/1.0.0/, licence ODC-By 1.0."
)


def by_feature(weights: dict[str, float]) -> np.ndarray:
    return np.array([weights.get(name, 0.0) for name in FEATURES])


def model_units(obs: np.ndarray) -> np.ndarray:
    """Observations as the models read them: clipped to their scales, the skewed ones as logarithms."""
    values = obs.clip(LOWEST, HIGHEST).astype(np.float64)
    np.log(values[..., :N_LOGS], out=values[..., :N_LOGS])
    return values


def decision_inputs(values: np.ndarray) -> np.ndarray:
    """What the clinicians weigh. Most ventilation starts in the first hours, hence the logarithm of time."""
    return np.concatenate([values, np.log1p(values[..., HOUR:])], axis=-1)


def logistic(log_odds: Any) -> Any:
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)


@dataclass(frozen=True, eq=False)
class Parameters:
    """All that is fitted to data, in model units. The last row of a linear model is its intercept."""

    first_mean: np.ndarray = field(metadata={"shape": (N_FEATURES - 1,)})
    first_noise: np.ndarray = field(metadata={"shape": (N_FEATURES - 1, N_FEATURES - 1)})
    course: np.ndarray = field(metadata={"shape": (N_FEATURES + 1, N_COURSE)})
    course_noise: np.ndarray = field(metadata={"shape": (N_COURSE, N_COURSE)})
    # Log-odds of ventilating: in the first hour, after an hour off, and after an hour on.
    clinicians: np.ndarray = field(metadata={"shape": (N_FEATURES + 2, 3)})
    death: np.ndarray = field(metadata={"shape": (N_FEATURES + 1,)})
    # Under the clinicians: the shares of hours in untreated failure, and ventilated without need.
    usual_exposure: np.ndarray = field(metadata={"shape": (2,)})
    # The mean reward of survivors, and of those who died.
    payoffs: np.ndarray = field(metadata={"shape": (2,)})

    @classmethod
    def load(cls, path: PathLike = SHIPPED) -> Self:
        try:
            stored = json.loads(Path(path).read_bytes())
            if stored["version"] != FORMAT_VERSION or tuple(stored["features"]) != FEATURES:
                raise ValueError(f"it is not version {FORMAT_VERSION} with this simulator's features")
            arrays = {part.name: np.array(stored[part.name], np.float64) for part in fields(cls)}
            for part in fields(cls):
                array, shape = arrays[part.name], part.metadata["shape"]
                if array.shape != shape or not np.isfinite(array).all():
                    raise ValueError(f"{part.name} is not a finite array of shape {shape}")
        except (OSError, ValueError, KeyError, TypeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{path} is not a parameter file from `ns-bench calibrate`: {cause}.") from error
        return cls(**arrays)

    def save(self, path: PathLike) -> None:
        rounded = np.vectorize(lambda number: float(f"{number:.7g}"))
        stored = {"version": FORMAT_VERSION, "credit": CREDIT, "features": FEATURES}
        stored |= {part.name: rounded(getattr(self, part.name)).tolist() for part in fields(self)}
        lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in stored.items())
        write_text(path, f"{{\n{lines}\n}}\n")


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
        self.parameters, self.source = parameters, source
        signs = by_feature(INJURY_SIGNS)
        if not signs @ parameters.death[:-1] > 0:
            raise InputError(f"In {source}, worse {', '.join(INJURY_SIGNS)} do not raise the risk of death.")
        signs /= signs @ parameters.death[:-1]

        # Natural features and injury evolve apart. `show` maps them to the state and `hide` maps back, so
        # one product advances everything.
        show = np.eye(INJURY + 1, SCORE + 1)
        show[INJURY, :N_FEATURES], show[:N_FEATURES, SCORE] = signs, by_feature(SCORE_WEIGHTS)
        hide = np.eye(SCORE + 1, INJURY + 1)
        hide[INJURY, :N_FEATURES] = -signs
        course = np.eye(INJURY + 1)
        course[:N_FEATURES, :N_COURSE] = parameters.course[:-1]
        self._course = hide @ course @ show
        self._noise = parameters.course_noise @ show[:N_COURSE]
        # The real labs already hold the harm of usual care, so only the difference from it counts.
        usual_harm = parameters.usual_exposure @ [untreated_harm, ventilator_harm]
        drift = np.zeros((2, 2, INJURY + 1))  # by action, then failure
        drift[..., :N_COURSE], drift[..., HOUR] = parameters.course[-1], 1
        drift[..., INJURY] = np.array([[0, untreated_harm], [ventilator_harm, 0]]) - usual_harm
        offset = SCORE_OFFSET * np.eye(SCORE + 1)[SCORE]
        self._drift = drift.reshape(4, -1) @ show + offset
        self._first_mean = parameters.first_mean @ show[:HOUR] + offset
        self._first_noise = parameters.first_noise @ show[:HOUR]

    def start(self, rng: np.random.Generator, n: int | None = None) -> np.ndarray:
        return self._first_mean + rng.standard_normal(HOUR if n is None else (n, HOUR)).dot(self._first_noise)

    def observe(self, state: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        obs = state[..., :N_FEATURES].astype(np.float32)
        logs = obs[..., :N_LOGS]
        np.exp(logs, logs)
        return np.minimum(np.maximum(obs, LOWEST, out=obs), HIGHEST, out=obs)

    def allowed(self, state: np.ndarray) -> np.ndarray:
        return ~np.zeros((*state.shape[:-1], len(ACTIONS)), bool)  # quicker than np.ones

    def advance(self, state: Any, action: Any, prev_action: Any, rng: np.random.Generator) -> Transition:
        patients = state.shape[:-1]
        after = state.dot(self._course)
        after += rng.standard_normal((*patients, N_COURSE)).dot(self._noise)
        after += self._drift[np.int64(2) * action + (state.T[SCORE] > 0)]
        ended = after.T[HOUR] >= HORIZON
        if not (ended.any() if patients else ended):
            return after, np.zeros(patients)[()], ended, False
        died = rng.random(patients) < self.death_risk(after)
        return after, np.where(ended, self.parameters.payoffs[np.int64(died)], 0.0)[()], ended, False

    def best_and_worst(self) -> tuple["FailureRule", "FailureRule"]:
        return FailureRule(), FailureRule(threshold=np.inf)

    def death_risk(self, state: np.ndarray) -> Any:
        """The chance of dying in hospital, read from the last observation."""
        death = self.parameters.death
        return logistic(model_units(self.observe(state)) @ death[:-1] + death[-1])

    def control_variate(self, state: Any, action: Any, next_state: Any, reward: Any) -> Any:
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


@dataclass(frozen=True)
class FailureRule:
    """Ventilate while the failure score is above `threshold`.

    With `softness`, the log-odds of ventilating are `(score - threshold) / softness`. `features` names the
    columns of the observations, so the rule also reads the real stays.
    """

    threshold: float = 0.0
    softness: float = 0.0
    features: Sequence[str] = FEATURES

    def __post_init__(self) -> None:
        if not self.softness >= 0 or np.isnan(self.threshold):
            raise InputError("The rule needs a threshold that is a number, and a softness of 0 or more.")
        if absent := [name for name in SCORE_WEIGHTS if name not in self.features]:
            raise InputError(f"The failure score needs the features {', '.join(absent)}.")

    def score(self, obs: np.ndarray) -> np.ndarray:
        score = np.full(obs.shape[:-1], SCORE_OFFSET)
        for name, weight in SCORE_WEIGHTS.items():
            reading = obs[..., self.features.index(name)].astype(np.float64)
            score += weight * (np.log(reading) if name in FEATURES[:N_LOGS] else reading)
        return score

    def step(
        self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: None
    ) -> tuple[np.ndarray, None]:
        margin = self.score(obs) - self.threshold
        ventilate = logistic(margin / self.softness) if self.softness else 1.0 * (margin > 0)
        return restrict(np.column_stack([1 - ventilate, ventilate]), allowed), None
