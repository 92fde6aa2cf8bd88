"""The oxygen simulator's fitted parameters, and their file."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Self

import numpy as np

from ns_envs.errors import InputError
from ns_envs.files import PathLike, write_text
from ns_envs.tasks.oxygen_features import FEATURES, N_COURSE, N_FEATURES

STORED_DIGITS = 7
FORMAT_VERSION = 1
SHIPPED = Path(__file__).with_name("oxygen_parameters.json")
CREDIT = (
    "Fitted by `ns-bench calibrate` to sets A and B of the PhysioNet/CinC Challenge 2012 (Silva, Moody, "
    "Scott, Celi and Mark), https://physionet.org/content/challenge-2012/1.0.0/, licence ODC-By 1.0."
)


@dataclass(frozen=True, eq=False)
class Parameters:
    """All that is fitted to data, in model units. The last row of a linear model is its intercept.

    Attributes:
        first_mean: The mean features at admission, but for the hour.
        first_noise: Turns standard normal noise into their variation.
        course: The next hour's features, as linear in this hour's.
        course_noise: Turns standard normal noise into that model's residuals.
        clinicians: The log-odds of ventilating: in the first hour, after an hour off, and after an hour on.
        death: The log-odds of death, from the last observation.
        usual_exposure: Under the clinicians, the shares of hours in untreated failure and ventilated without need.
        payoffs: The mean reward of survivors, and of those who died.
    """

    first_mean: np.ndarray = field(metadata={"shape": (N_FEATURES - 1,)})
    first_noise: np.ndarray = field(metadata={"shape": (N_FEATURES - 1, N_FEATURES - 1)})
    course: np.ndarray = field(metadata={"shape": (N_FEATURES + 1, N_COURSE)})
    course_noise: np.ndarray = field(metadata={"shape": (N_COURSE, N_COURSE)})
    clinicians: np.ndarray = field(metadata={"shape": (N_FEATURES + 2, 3)})
    death: np.ndarray = field(metadata={"shape": (N_FEATURES + 1,)})
    usual_exposure: np.ndarray = field(metadata={"shape": (2,)})
    payoffs: np.ndarray = field(metadata={"shape": (2,)})

    @classmethod
    def load(cls, path: PathLike = SHIPPED) -> Self:
        """Read a file that `save` wrote."""
        try:
            stored = json.loads(Path(path).read_bytes())
            if stored["version"] != FORMAT_VERSION or tuple(stored["features"]) != FEATURES:
                raise ValueError(f"it is not version {FORMAT_VERSION} with this simulator's features")
            arrays = {}
            for part in fields(cls):
                array = np.array(stored[part.name], np.float64)
                shape = part.metadata["shape"]
                if array.shape != shape or not np.isfinite(array).all():
                    raise ValueError(f"{part.name} is not a finite array of shape {shape}")
                arrays[part.name] = array
        except (OSError, ValueError, KeyError, TypeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{path} is not a parameter file from `ns-bench calibrate`: {cause}.") from error
        return cls(**arrays)

    def save(self, path: PathLike) -> None:
        """Write JSON with a format version, and one line for each part."""
        rounded = np.vectorize(lambda number: float(f"{number:.{STORED_DIGITS}g}"))
        stored = {"version": FORMAT_VERSION, "credit": CREDIT, "features": FEATURES}
        stored |= {part.name: rounded(getattr(self, part.name)).tolist() for part in fields(self)}
        lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in stored.items())
        write_text(path, f"{{\n{lines}\n}}\n")
