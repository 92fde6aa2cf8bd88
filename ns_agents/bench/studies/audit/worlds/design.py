"""What a seed decides about a random world.

The ranges are broad on purpose. They describe kinds of clinical log, and say nothing about any estimator.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

MAX_HORIZON = 48
MAX_ACTIONS = 6


@dataclass(frozen=True)
class Design:
    """Every drawn property of a world. Effects are in standard deviations of severity, over a whole stay.

    Attributes:
        horizon: The longest stay.
        n_actions: The treatments. Their labels are in no order of dose.
        discrete: Whether severity and readings take a few whole values.
        n_readings: How many noisy readings of severity there are. Without noise there is one.
        reading_noise: Their standard deviation. Above 0, severity is a latent state.
        gaps: The chance that a reading is missing. The sick are measured more often.
        frailty: The weight of an unrecorded trait that drives the illness.
        persistence: The share of its severity that a patient keeps from step to step.
        doses: For each action, its dose from 0 to 1.
        potency: For each action, how far it lowers the severity of a patient who responds to it.
        responds_above: For each action, the marker above which a patient responds. Others are harmed.
        delay: The share of a dose that waits, unseen, for a later step.
        toxicity: The unseen harm of a whole stay at the top dose, which shows only in the last reward.
        toxicity_power: 1 if that harm adds up, 2 if it accelerates.
        dense: Whether every step has a reward.
        survival: Whether the last reward is life or death, as opposed to a score.
        early_endings: Whether stays end early, in death or discharge.
        alarm: How strongly the clinicians raise the dose for patients who look ill.
        memory: The weight that they give to earlier readings.
        insight: How strongly they follow the marker.
        stickiness: The log odds by which they favour the current treatment.
        intuition: How strongly they react to the unrecorded frailty. Above 0, the log is confounded.
        drop_out: Roughly the share of stays that are cut off, more often the ill and the highly dosed.
        contraindication: Whether the top dose harms the oldest responders, who therefore never get it.
    """

    horizon: int
    n_actions: int
    discrete: bool
    n_readings: int
    reading_noise: float
    gaps: float
    frailty: float
    persistence: float
    doses: np.ndarray
    potency: np.ndarray
    responds_above: np.ndarray
    delay: float
    toxicity: float
    toxicity_power: int
    dense: bool
    survival: bool
    early_endings: bool
    alarm: float
    memory: float
    insight: float
    stickiness: float
    intuition: float
    drop_out: float
    contraindication: bool

    @classmethod
    def draw(cls, seed: int) -> Self:
        rng = np.random.default_rng([seed, MAX_HORIZON])

        def sometimes(chance: float, low: float, high: float) -> float:
            """A draw from `low` to `high` in this share of worlds, and 0 in the others."""
            return float(rng.uniform(low, high) * (rng.random() < chance))

        horizon = int(np.exp(rng.uniform(0, np.log(MAX_HORIZON + 1))))
        n_actions = int(rng.integers(2, MAX_ACTIONS + 1))
        discrete = bool(rng.random() < 0.5)
        reading_noise = sometimes(0.5, 0.3, 1.2)
        frailty = sometimes(0.4, 0.3, 0.8)
        doses = rng.permutation(np.linspace(0, 1, n_actions))
        return cls(
            horizon=horizon,
            n_actions=n_actions,
            discrete=discrete,
            n_readings=int(rng.integers(1, 3 if discrete else 7)) if reading_noise else 1,
            reading_noise=reading_noise,
            gaps=sometimes(0.4, 0.1, 0.6),
            frailty=frailty,
            persistence=float(rng.uniform(0.6, 0.97)),
            doses=doses,
            potency=doses * rng.uniform(0.3, 1.5) * rng.uniform(0.6, 1.4, n_actions),
            responds_above=rng.uniform(-0.8, 0.8) + rng.normal(0, 0.3, n_actions),
            delay=sometimes(0.35, 0.4, 0.9),
            toxicity=sometimes(0.35, 0.2, 1.0),
            toxicity_power=int(rng.integers(1, 3)),
            dense=bool(rng.random() < 0.4),
            survival=bool(rng.random() < 0.6),
            early_endings=bool(rng.random() < 0.5),
            alarm=float(rng.uniform(0, 2)),
            memory=sometimes(0.4, 0.3, 0.7),
            insight=sometimes(0.5, 0, 1),
            stickiness=sometimes(0.6, 0.5, 3),
            intuition=sometimes(0.3, 0.5, 1.5) * (frailty > 0),
            drop_out=sometimes(0.3, 0.05, 0.3),
            contraindication=bool(rng.random() < 0.15),
        )
