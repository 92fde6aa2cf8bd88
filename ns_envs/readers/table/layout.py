"""What each column of a table means: the keywords of `read_table`, and the keys of a columns file."""

import difflib
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ns_envs.encoding.schema import MAX_ACTIONS
from ns_envs.errors import InputError, unknown
from ns_envs.files import PathLike

Names = Annotated[list[str], BeforeValidator(lambda names: [names] if isinstance(names, str | int) else names)]
# The columns that take a role when none is named for it.
DEFAULT_COLUMNS = {
    "patient": ("patient", "patient_id", "id"),
    "stay": ("stay", "stay_id"),
    "step": ("step", "t"),
    "action": ("action", "a"),
    "reward": ("reward", "r"),
    "propensity": ("propensity",),
    "terminated": ("terminated",),
    "remaining": ("remaining",),
}


class Layout(BaseModel):
    """docs/data.md describes each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    patient: str | None = None
    stay: str | None = None
    step: str | None = None
    action: Names = []
    reward: str | None = None
    outcome: Names = []
    propensity: str | None = None
    terminated: str | None = None
    remaining: str | None = None

    n_actions: Annotated[int, Field(ge=1, le=MAX_ACTIONS)] | None = None
    actions: Names = []
    dose_bins: Annotated[int, Field(ge=1, lt=MAX_ACTIONS)] | dict[str, list[float]] | None = None
    next_action: bool = False
    payoff: dict[str, float] = {}
    higher_is_better: bool = False
    lower_is_better: bool = False

    features: Names | None = None
    categorical: Names = []
    ignore: Names = []
    forward_fill: bool = False

    stages: Names = []
    tailor: Names | dict[str, Names] = []
    interim: Names | dict[str, Names] = []

    simulated: bool = False
    sheet: str | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None

    def names(self) -> list[str]:
        """Column names that mark a row as the header."""
        given = [self.patient, self.stay, self.step, *self.action, self.reward, *self.outcome, *self.stages]
        defaults = [name for names in DEFAULT_COLUMNS.values() for name in names]
        return [*filter(None, given), *(name for name in defaults if len(name) > 1)]  # "A" is often a cell

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


def make_layout(settings: dict[str, Any]) -> Layout:
    settings = with_columns_file(settings)
    for name in settings:
        if name not in Layout.model_fields:
            raise unknown("table setting", name, Layout.model_fields)
    settings = {name: value for name, value in settings.items() if value is not None}
    if isinstance(settings.get("payoff"), dict):
        settings["payoff"] = {str(outcome): reward for outcome, reward in settings["payoff"].items()}
    try:
        layout = Layout(**settings)
        "".encode(layout.encoding or "utf-8")
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{first['loc'][0]} cannot be {first['input']!r}. {first['msg']}.") from None
    except LookupError:
        raise InputError(f"Unknown encoding {layout.encoding!r}.") from None
    if layout.payoff and layout.lower_is_better:
        raise InputError(
            "lower_is_better would turn payoff over. Leave it out, and give the best outcome the highest payoff."
        )
    return layout


def existing(path: PathLike) -> Path:
    """`path`, or an error that lists the near matches beside it."""
    path = Path(path).expanduser()
    if path.exists():
        return path
    beside = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    near = [str(path.with_name(name)) for name in difflib.get_close_matches(path.name, beside)]
    raise InputError(f"{path} does not exist." + (f" Did you mean {' or '.join(near)}?" if near else ""))


def with_columns_file(settings: dict[str, Any]) -> dict[str, Any]:
    """`settings`, laid over those of the file that their `columns` names."""
    settings = dict(settings)
    if (path := settings.pop("columns", None)) is None:
        return settings
    if not isinstance(path, str | os.PathLike):
        raise InputError("columns is the path of a TOML file of settings. To choose columns, set features.")
    return read_columns_file(existing(path)) | {name: value for name, value in settings.items() if value is not None}


def read_columns_file(path: PathLike) -> dict[str, Any]:
    """The table settings in a TOML file."""
    try:
        settings = tomllib.loads(Path(path).read_text("utf-8-sig"))
        if "columns" in settings:
            raise unknown("table setting", "columns", Layout.model_fields)
        return make_layout(settings).given()
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
