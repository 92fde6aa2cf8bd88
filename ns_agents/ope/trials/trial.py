"""A trial as arrays with one entry for each row of patients, in the outcome's own sign."""

from dataclasses import dataclass

import numpy as np

NO_TREATMENT = -1
UNKNOWN_STRATUM = -1


@dataclass(frozen=True)
class Stage:
    """One randomisation, and what was known before it.

    Attributes:
        treatments: `[rows]`, an action's index, or `NO_TREATMENT` for those who were not randomised here.
        strata: `[rows]`, a code shared by the patients whom the design treats alike, or `UNKNOWN_STRATUM`.
        tailoring: `[rows, tailoring features]`, the part of a stratum that a regime may depend on.
        covariates: `[rows, covariates]`, all that was known by now. NaN is missing.
        due: `[rows]`, false for those whom the design does not, or may not, randomise here.
        propensities: `[rows]`, the recorded chance of each treatment, if there is one.
    """

    treatments: np.ndarray
    strata: np.ndarray
    tailoring: np.ndarray
    covariates: np.ndarray
    due: np.ndarray
    propensities: np.ndarray | None = None


@dataclass(frozen=True)
class Trial:
    """All that the analysis reads.

    Attributes:
        stages: The randomisations, in order.
        actions: The name of each treatment.
        tailoring_names: The name of each tailoring feature, fit to be shown.
        counts: `[rows]`, how many patients each row stands for.
        outcomes: `[rows]`; NaN is missing. A survival time is cut at the horizon.
        censored: `[rows]`, true where follow-up ended before both the event and the horizon.
        horizon: The end of the restricted mean, if the outcome is a survival time.
        bounds: The least and the greatest outcome that is possible, if both are known.
    """

    stages: list[Stage]
    actions: tuple[str, ...]
    tailoring_names: list[str]
    counts: np.ndarray
    outcomes: np.ndarray
    censored: np.ndarray
    horizon: float | None = None
    bounds: tuple[float, float] | None = None

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def missing(self) -> np.ndarray:
        """Mask of the rows without an outcome."""
        return np.isnan(self.outcomes)

    def n_patients(self, rows: np.ndarray | slice = slice(None)) -> int:
        """How many patients these rows stand for."""
        return int(self.counts[rows].sum())
