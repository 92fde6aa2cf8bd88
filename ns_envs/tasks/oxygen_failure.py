"""Respiratory failure as the oxygen simulator assumes it, and the policy that ventilates for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ns_envs.errors import InputError
from ns_envs.policy import restrict
from ns_envs.tasks.oxygen_features import FEATURES, N_LOGS, logistic

# Failure is a positive score: ln(200 / (PaO2 / FiO2)) + 5 (7.35 - pH) + (11 - GCS) / 3.
SCORE_WEIGHTS = {"FiO2": 1.0, "PaO2": -1.0, "pH": -5.0, "GCS": -1 / 3}
SCORE_OFFSET = float(np.log(200) + 5 * 7.35 + 11 / 3)


@dataclass(frozen=True)
class FailureRule:
    """A policy that ventilates while `ln(200 / (PaO2 / FiO2)) + 5 (7.35 - pH) + (11 - GCS) / 3` is high.

    The score is this project's assumption, and has no clinical validation. The simulator harms patients by the
    same score, so at its defaults the rule is close to optimal there.

    Args:
        threshold: Ventilate above this score. Infinity never ventilates, and minus infinity always does.
        softness: If positive, the rule is random, with log-odds `(score - threshold) / softness`.
        features: The names of the observations' columns. Pass `cohort.schema.features` for the real stays.
    """

    threshold: float = 0.0
    softness: float = 0.0
    features: Sequence[str] = field(default=FEATURES, repr=False)

    def __post_init__(self) -> None:
        if not self.softness >= 0 or np.isnan(self.threshold):
            raise InputError("The rule needs a threshold that is a number, and a softness of 0 or more.")
        if absent := [name for name in SCORE_WEIGHTS if name not in self.features]:
            raise InputError(f"The failure score needs the features {', '.join(absent)}.")

    def score(self, obs: np.ndarray) -> np.ndarray:
        """The failure score of each observation."""
        score = np.full(obs.shape[:-1], SCORE_OFFSET)
        for name, weight in SCORE_WEIGHTS.items():
            reading = obs[..., self.features.index(name)].astype(np.float64)
            score += weight * (np.log(reading) if name in FEATURES[:N_LOGS] else reading)
        return score

    def step(
        self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: None
    ) -> tuple[np.ndarray, None]:
        """The probabilities of off and ventilate. The rule keeps no state."""
        margin = self.score(obs) - self.threshold
        ventilate = logistic(margin / self.softness) if self.softness else 1.0 * (margin > 0)
        return restrict(np.column_stack([1 - ventilate, ventilate]), allowed), None
