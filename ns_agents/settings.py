"""Types for agents' settings. A `pydantic.dataclasses.dataclass` checks them when the agent is made."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def _as_layers(widths: Any) -> Any:
    """One width stands for two layers of that width."""
    return (widths, widths) if isinstance(widths, int) else widths


Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Widths = Annotated[tuple[Count, ...], Field(min_length=1), BeforeValidator(_as_layers)]
