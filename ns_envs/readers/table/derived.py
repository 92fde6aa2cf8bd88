"""Columns that a published layout lacks, and that are worked out from its others."""

import dataclasses
from collections.abc import Container

import pyarrow as pa

from ns_envs.readers.table.sheet import Sheet

VASOPRESSOR_LEVEL = "vasopressor level"
LEVELS_OF_A_DOSE = 5


def with_derived_columns(sheet: Sheet, wanted: Container[str]) -> Sheet:
    """`sheet` with those of the `wanted` columns that it lacks and that can be worked out."""
    if VASOPRESSOR_LEVEL not in wanted or sheet.first_of([VASOPRESSOR_LEVEL]) or not sheet.first_of(["a:action"]):
        return sheet
    # Microsoft's sepsis table scales its doses, so whether a vasopressor was given is read from its action.
    levels = sheet.numbers(sheet.find("a:action")) % LEVELS_OF_A_DOSE
    return dataclasses.replace(sheet, columns=sheet.columns | {VASOPRESSOR_LEVEL: pa.chunked_array([levels])})
