"""Columns that a published layout lacks, and that are worked out from its others."""

import dataclasses

import pyarrow as pa

from ns_envs.readers.table.sheet import Sheet

VASOPRESSOR_LEVEL = "vasopressor level"
LEVELS_OF_A_DOSE = 5


def with_vasopressor_level(sheet: Sheet) -> Sheet:
    """Microsoft's sepsis table scales its doses, so whether a vasopressor was given is read from its action."""
    levels = sheet.numbers(sheet.find("a:action", "action column")) % LEVELS_OF_A_DOSE
    return dataclasses.replace(sheet, columns=sheet.columns | {VASOPRESSOR_LEVEL: pa.chunked_array([levels])})
