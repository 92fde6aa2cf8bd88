"""What a run stores: plain JSON with a format version."""

import json
import math
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from ns_agents.ope.estimate import Estimate
from ns_agents.ope.evaluation import Evaluation
from ns_envs.errors import InputError
from ns_envs.files import PathLike, write_text
from ns_envs.rollout import TrueValue

FORMAT_VERSION = 1
MIN_DECIMALS = 2
ROUNDING_ERROR = 1e-9


class Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    format_version: int = FORMAT_VERSION

    def write(self, path: PathLike) -> None:
        write_text(path, self.model_dump_json(indent=1, fallback=repr))

    @classmethod
    def read(cls, path: PathLike) -> Self:
        try:
            stored = json.loads(Path(path).read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} is from a newer version. Upgrade to open it.")
            return cls.model_validate(stored)
        except (json.JSONDecodeError, UnicodeDecodeError, ValidationError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged, or was not written by ns-bench.") from error


class Fit(BaseModel):
    """One policy's results. `history` has a row for each epoch: updates, training loss, validation loss."""

    model_config = Record.model_config

    algo: str
    seed: int
    settings: dict[str, Any]
    seconds: float
    history: list[list[float]]
    evaluation: Evaluation | None = None
    truth: TrueValue | None = None
    summary: dict[str, Any] = {}
    policy_file: str | None = None

    @property
    def result(self) -> Evaluation:
        """The evaluation, which every fit of a run has. Only the fits of a search go without."""
        assert self.evaluation is not None
        return self.evaluation


class Finished(Record):
    """A finished job: its policy, then any variants of it."""

    fits: list[Fit]


class Failure(BaseModel):
    algo: str
    seed: int
    error: str


class Data(BaseModel):
    """Counts and averages only, never a patient's rows. The last three describe the clinicians on the test stays."""

    model_config = Record.model_config

    task: str
    origin: str
    source: str
    fingerprint: str
    train_stays: int
    test_stays: int
    features: list[str]
    actions: list[str]
    notes: dict[str, int]
    action_shares: list[float]
    switches: float
    clinicians: Estimate
    clinicians_truth: TrueValue | None

    @property
    def decimals(self) -> int:
        """The decimals to print returns with: enough to show two figures of the clinicians' interval."""
        width = self.clinicians.high - self.clinicians.low
        if width > ROUNDING_ERROR:
            return max(MIN_DECIMALS, 1 - math.floor(math.log10(width)))
        return MIN_DECIMALS


class Run(Record):
    """`run.json`. It holds all that `results.csv` and the report are made from."""

    id: str
    settings: dict[str, Any]
    versions: dict[str, str]
    data: Data
    fits: list[Fit]
    failures: list[Failure]
