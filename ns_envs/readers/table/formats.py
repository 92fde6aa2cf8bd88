"""CSV, TSV, Parquet, Excel and DataFrames, opened as a `Sheet`."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook

from ns_envs.errors import InputError, unknown
from ns_envs.frames import HEADER_KEY, read_header, verify_parquet
from ns_envs.readers.table.layout import Layout, existing
from ns_envs.readers.table.sheet import Sheet, fold, is_text

MAX_CELLS = 1_000_000_000
MAX_COLUMNS = 10_000
MAX_TEXT_BYTES = 16 << 30
MAX_TITLE_ROWS = 50
SEPARATORS = "\t;,|"  # where a header holds two, the earlier one separates
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def open_sheet(source: Any, layout: Layout, expected: Iterable[str] = ()) -> Sheet:
    """The header is the row that holds most of the columns named by `layout` or `expected`."""
    if isinstance(source, Sheet):
        return source
    if isinstance(source, pd.DataFrame):
        sheet = _from_frame(source)
    elif isinstance(source, str | os.PathLike):
        sheet = _from_file(existing(source), layout, {fold(name) for name in (*layout.names(), *expected)})
    else:
        raise InputError(f"A table is a path or a pandas DataFrame, not a {type(source).__name__}.")
    sheet.decimal = layout.decimal
    return sheet


def _from_file(path: Path, layout: Layout, wanted: set[str]) -> Sheet:
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a table.")
    if path.suffix.lower() in (".zip", ".tar", ".tgz", ".7z", ".xz"):
        raise InputError(f"{path} is an archive, not a table. Unpack it; only .gz, .bz2 and .zst are read.")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty.")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _from_parquet(path)
        if path.suffix.lower() in WORKBOOKS:
            return _from_workbook(path, layout.sheet, wanted)
        return _from_text(path, layout.encoding, wanted)
    except (InputError, PermissionError):
        raise
    except (ValueError, OSError, csv.Error, pa.ArrowException, CalamineError) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            hint = "Save it as CSV UTF-8, or set encoding (cp1252 is usual on Windows)."
            raise InputError(f"{path} is not {layout.encoding or 'UTF-8'} text. {hint}") from None
        raise InputError(f"{path} is damaged, or is not a table: {str(error)[:200]}") from error


def _check_size(source: object, n_rows: int, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS or n_rows * n_columns > MAX_CELLS:
        raise InputError(f"{source} is past the limit of {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells.")


def _header_score(cells: Iterable[str], wanted: set[str]) -> tuple[int, bool]:
    names = {fold(cell.strip("\"' ")) for cell in cells} - {""}
    return len(names & wanted), len(names) > 1


def _header_row(rows: Iterable[Sequence[str]], wanted: set[str]) -> int:
    scores = [_header_score(cells, wanted) for cells in rows]
    return scores.index(max(scores))


def _from_text(path: Path, encoding: str | None, wanted: set[str]) -> Sheet:
    with pa.input_stream(path) as stream:
        start = stream.read(1 << 20)
    encoding = encoding or json.detect_encoding(start).removesuffix("-sig")  # reads the byte-order mark
    lines = io.StringIO(start.decode(encoding, "replace").removeprefix("\ufeff"), newline=None).readlines(1 << 16)
    if not "".join(lines).strip():
        raise InputError(f"{path} is empty.")
    top = _header_row((re.split(f"[{SEPARATORS}]", line.strip()) for line in lines[:MAX_TITLE_ROWS]), wanted)
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    unquoted = re.sub(r'"[^"]*"|\'', "", "".join(lines[top:]))  # quoted text may hold any separator
    separator = sniffer.sniff(unquoted.partition("\n")[0], SEPARATORS).delimiter
    places = [str(place) for place, _ in enumerate(next(csv.reader(lines[top:], delimiter=separator)))]
    _check_size(path, 1, len(places))
    blank, ragged = [], []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f" {SEPARATORS}"):
            ragged.append(f"{path}, row {row.number}: {row.actual_columns} cells, but the header has {len(places)}.")
            return "error"
        blank.append(row.number)
        return "skip"

    options = (
        pa.csv.ReadOptions(use_threads=False, skip_rows=top, column_names=places, encoding=encoding),
        pa.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        ),
        pa.csv.ConvertOptions(
            column_types=dict.fromkeys(places, pa.string()), null_values=[""], strings_can_be_null=True
        ),
    )
    batches, n_rows, n_bytes = [], 0, 0
    try:
        with pa.input_stream(path) as stream:
            for batch in pa.csv.open_csv(stream, *options):
                batches.append(batch)
                n_rows, n_bytes = n_rows + len(batch), n_bytes + batch.nbytes
                _check_size(path, n_rows, len(places))
                if n_bytes > MAX_TEXT_BYTES:
                    raise InputError(f"{path} is past the limit of {MAX_TEXT_BYTES >> 30} GiB of text.")
    except pa.ArrowInvalid:
        if ragged:
            raise InputError(ragged[0]) from None
        raise
    columns = pa.Table.from_batches(batches).columns
    rows = np.delete(np.arange(n_rows + len(blank)) + top + 1, np.array(blank, int) - top - 1)
    if "\n" in (last := columns[-1][-1].as_py() or "") and last.count(separator) >= len(places) - 1:
        raise InputError(f"{path}, row {rows[-1]}: a quotation mark is never closed.")
    names = [column[0].as_py() or "" for column in columns]
    return _sheet(str(path), names, [column[1:] for column in columns], rows[1:], n_empty=len(blank))


def _from_workbook(path: Path, name: str | None, wanted: set[str]) -> Sheet:
    def text(cell: object) -> str:
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)

    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        if name is not None and name not in book.sheet_names:
            raise InputError(f"{path}: {unknown('sheet', name, book.sheet_names)}")
        tabs = {
            title: book.get_sheet_by_name(title, load_merged_cells=False)
            for title in ([name] if name else book.sheet_names)
        }
        scores = {
            title: max(_header_score(map(text, row), wanted) for row in tab.to_python(nrows=MAX_TITLE_ROWS))
            for title, tab in tabs.items()
            if tab.height
        }
        best = [title for title in scores if scores[title] == max(scores.values())]
        if len(best) != 1:
            raise InputError(f"{path} has tables in {best}. Set sheet to one." if best else f"{path} is empty.")
        _check_size(path, tabs[best[0]].total_height, tabs[best[0]].total_width)
        grid = [list(map(text, row)) for row in tabs[best[0]].to_python(skip_empty_area=False)]
    top = _header_row(grid[:MAX_TITLE_ROWS], wanted)
    columns = [
        pa.chunked_array([[cell or None for cell in cells]], pa.string()) for cells in zip(*grid[top:], strict=True)
    ]
    return _sheet(str(path), grid[top], [column[1:] for column in columns], np.arange(top + 2, len(grid) + 1))


def _from_parquet(path: Path) -> Sheet:
    verify_parquet(path)
    with path.open("rb") as file:
        stored = pa.parquet.ParquetFile(file)
        _check_size(path, stored.metadata.num_rows, stored.metadata.num_columns)
        table = stored.read()
    attributes = json.loads((table.schema.metadata or {}).get(b"PANDAS_ATTRS", "{}"))
    sheet = _sheet(str(path), table.column_names, table.columns, np.arange(len(table)) + 1)
    sheet.header = read_header(attributes.get(HEADER_KEY), path)
    return sheet


def _from_frame(frame: pd.DataFrame) -> Sheet:
    def converted(series: pd.Series) -> pa.ChunkedArray:
        with suppress(pa.ArrowException, OverflowError):  # a mix of numbers and text
            column = pa.chunked_array(pa.array(series, from_pandas=True))
            if not _is_extension(column):
                return column
        return pa.chunked_array(pa.array(series.astype("string")))

    source, header = "The DataFrame", frame.attrs.get(HEADER_KEY)
    _check_size(source, *frame.shape)
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    rows = frame.index.to_numpy() if frame.index.is_unique else np.arange(len(frame))
    sheet = _sheet(source, list(map(str, frame.columns)), [converted(series) for _, series in frame.items()], rows)
    sheet.header = read_header(header, source)
    return sheet


def _is_extension(column: pa.ChunkedArray) -> bool:
    """Such as the intervals that `pd.cut` makes."""
    return isinstance(getattr(column.type, "value_type", column.type), pa.ExtensionType)


def _flat(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        return column.cast(column.type.value_type)
    odd = pa.types.is_null(column.type) or pa.types.is_decimal(column.type)
    return column.cast(pa.string()) if odd or pa.types.is_string_view(column.type) else column


def _sheet(source: str, names: list[str], columns: list[Any], rows: np.ndarray, n_empty: int = 0) -> Sheet:
    """A sheet without empty rows, and without columns that have no name or hold no plain values."""
    named: dict[str, pa.ChunkedArray] = {}
    n_unusable = 0
    for name, column in zip(map(str.strip, names), columns, strict=True):
        if name in named:
            raise InputError(f"{source} has two columns named {name!r}.")
        opaque = pa.types.is_nested(column.type) or "binary" in str(column.type) or _is_extension(column)
        if opaque or re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name):
            n_unusable += column.null_count < len(column)
        else:
            named[name] = _flat(column)
    empty = np.arange(len(rows))
    for column in named.values():
        if len(empty):
            cells = column if len(empty) == len(rows) else column.take(empty)
            blank = pc.equal(pc.utf8_trim_whitespace(cells), "").fill_null(True) if is_text(cells) else cells.is_null()
            empty = empty[np.asarray(blank)]
    if len(empty) == len(rows):
        raise InputError(f"{source} has no rows of data.")
    if len(empty):
        kept = np.ones(len(rows), bool)
        kept[empty] = False
        named, rows = {name: column.filter(kept) for name, column in named.items()}, rows[kept]
    sheet = Sheet(source, named, rows)
    sheet.note("empty rows", n_empty + len(empty))
    sheet.note("columns left out because they have no name, or hold lists or bytes", n_unusable)
    return sheet
