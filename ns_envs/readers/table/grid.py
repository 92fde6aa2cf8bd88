"""What every file format shares: the size limits, finding the header, and dropping empty rows and columns."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ns_envs.encoding.labels import fold
from ns_envs.errors import InputError
from ns_envs.readers.table.cells import is_text
from ns_envs.readers.table.sheet import Sheet

MAX_CELLS = 1_000_000_000
MAX_COLUMNS = 10_000
MAX_TITLE_ROWS = 50
NO_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


def check_size(source: object, n_rows: int, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS or n_rows * n_columns > MAX_CELLS:
        raise InputError(f"{source} is past the limit of {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells.")


def header_score(cells: Iterable[str], wanted: set[str]) -> tuple[int, bool]:
    """A header holds the `wanted` names. Failing that it has several cells, which a title does not."""
    names = {fold(cell.strip("\"' ")) for cell in cells} - {""}
    return len(names & wanted), len(names) > 1


def header_row(rows: Iterable[Sequence[str]], wanted: set[str]) -> int:
    scores = [header_score(cells, wanted) for cells in rows]
    return scores.index(max(scores))


def is_extension(column: pa.ChunkedArray) -> bool:
    """Such as the intervals that `pd.cut` makes."""
    return isinstance(getattr(column.type, "value_type", column.type), pa.ExtensionType)


def make_sheet(
    source: str, names: list[str], columns: list[pa.ChunkedArray], rows: np.ndarray, n_empty: int = 0
) -> Sheet:
    """A sheet without empty rows, and without columns that have no name or hold no plain values.

    `rows` are the numbers by which the user knows them, and `n_empty` counts the empty rows already dropped.
    """
    named: dict[str, pa.ChunkedArray] = {}
    repeated = []
    n_unusable = 0
    for name, column in zip(map(str.strip, names), columns, strict=True):
        opaque = pa.types.is_nested(column.type) or "binary" in str(column.type) or is_extension(column)
        if name in named:
            repeated.append(name)
        elif opaque or NO_NAME.fullmatch(name):
            n_unusable += column.null_count < len(column)
        else:
            named[name] = _flat(column)
    filled = _filled_rows(named.values(), len(rows))
    if not filled.any():
        raise InputError(f"{source} has no rows of data.")
    if not filled.all():
        named = {name: column.filter(filled) for name, column in named.items()}
    sheet = Sheet(source, named, rows[filled])
    if repeated:
        sheet.require_header()
        raise InputError(f"{source} has two columns named {repeated[0]!r}.")
    sheet.note("empty rows", n_empty + np.count_nonzero(~filled))
    sheet.note("columns left out because they have no name, or hold lists or bytes", n_unusable)
    return sheet


def _flat(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column of plain numbers, times or text."""
    if pa.types.is_dictionary(column.type):
        return column.cast(column.type.value_type)
    odd = pa.types.is_null(column.type) or pa.types.is_decimal(column.type) or pa.types.is_string_view(column.type)
    return column.cast(pa.string()) if odd else column


def _filled_rows(columns: Iterable[pa.ChunkedArray], n_rows: int) -> np.ndarray:
    """A mask of the rows with anything in them. Each column is searched only in the rows that are empty so far."""
    empty = np.arange(n_rows)
    for column in columns:
        if len(empty) == 0:
            break
        cells = column if len(empty) == n_rows else column.take(empty)
        blank = pc.equal(pc.utf8_trim_whitespace(cells), "").fill_null(True) if is_text(cells) else cells.is_null()
        empty = empty[np.asarray(blank)]
    filled = np.ones(n_rows, bool)
    filled[empty] = False
    return filled
