"""Imputation and scaling, fitted on training stays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

# Keeps one wild reading from swamping a network or a distance.
MAX_DEVIATIONS = 20.0
# A reading is wild if it lies this many widths outside its feature's middle 98%.
WILD_WIDTHS = 10
QUANTILE_ROWS = 5000  # enough to place the 1st and 99th percentiles
MIN_READINGS_TO_TRIM = 21  # with fewer, the lowest and highest readings are the only sign of the range


@dataclass(frozen=True)
class Scaler:
    """Standardises features: call it on observations. A missing or infinite value becomes the training mean.

    Wild readings, such as a code of 9999, count toward neither the mean nor the spread.

    Attributes:
        mean: Each feature's mean.
        spread: Each feature's standard deviation, or 1 if it is constant.
    """

    mean: np.ndarray
    spread: np.ndarray

    def __repr__(self) -> str:
        return f"Scaler({len(self.mean)} features)"

    @classmethod
    def fit(cls, obs: np.ndarray) -> Self:
        """Fit to training observations.

        Args:
            obs: `[steps, features]`, such as `task.train.obs`. NaN is missing.
        """
        plausible = _plausible(obs)
        count = np.maximum(plausible.sum(axis=0), 1)
        total = np.where(plausible, obs, 0).sum(axis=0, dtype=np.float64)
        mean = (total / count).astype(np.float32)
        deviations = np.where(plausible, obs - mean, 0)
        spread = np.sqrt(np.einsum("ij,ij->j", deviations, deviations, dtype=np.float64) / count)
        return cls(mean, np.where(spread > 0, spread, 1).astype(np.float32))

    def fill(self, obs: np.ndarray) -> np.ndarray:
        """`obs` in its own units, without gaps."""
        return np.where(np.isfinite(obs), obs, self.mean).astype(np.float32, copy=False)

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        """`obs` without gaps, in standard deviations from the mean, clipped at 20."""
        scaled = self.fill(obs)
        scaled -= self.mean
        scaled /= self.spread
        return scaled.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS, out=scaled)

    def arrays(self) -> dict[str, np.ndarray]:
        """What a stored policy keeps of it."""
        return {"scaler.mean": self.mean, "scaler.spread": self.spread}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """The inverse of `arrays`."""
        return cls(arrays["scaler.mean"], arrays["scaler.spread"])


def _plausible(obs: np.ndarray) -> np.ndarray:
    """The mask of values that are finite and not wild."""
    sample = np.sort(obs[:: 1 + len(obs) // QUANTILE_ROWS], axis=0)  # NaN sorts last
    n_readings = (~np.isnan(sample)).sum(axis=0)
    last = np.maximum(n_readings - 1, 0)
    trimmed = last // 100 + (n_readings >= MIN_READINGS_TO_TRIM)
    columns = np.arange(obs.shape[1])
    low = sample[trimmed, columns]
    high = sample[last - trimmed, columns]
    with np.errstate(invalid="ignore", over="ignore"):
        margin = np.where(high > low, WILD_WIDTHS * (high - low), np.inf)
        wild = (obs < low - margin) | (obs > high + margin)
    return np.isfinite(obs) & ~wild
