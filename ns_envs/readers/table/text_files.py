"""CSV and TSV files: finding the header and the separator, and reading every cell as text."""

import codecs
import csv
import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ns_envs.errors import InputError
from ns_envs.readers.table.grid import MAX_TITLE_ROWS, check_size, header_row, header_score, make_sheet
from ns_envs.readers.table.layout import Layout
from ns_envs.readers.table.sheet import Sheet

MAX_TEXT_BYTES = 16 << 30
START_BYTES = 1 << 20
SEPARATORS = "\t;,|"  # of two that fit a file equally well, the earlier one separates


def read_text_file(path: Path, layout: Layout, wanted: set[str]) -> Sheet:
    with pa.input_stream(path) as stream:
        start = stream.read(START_BYTES)
    encoding = layout.encoding or json.detect_encoding(start)  # reads the byte-order mark
    if codecs.lookup(encoding).name == "utf-8":
        # Python then decodes it. Left to Arrow, a ragged row with a stray byte is printed in a traceback.
        encoding = "utf-8-sig"
    text = codecs.getincrementaldecoder(encoding)().decode(start).removeprefix("\ufeff")
    if not text.strip():
        raise InputError(f"{path} is empty.")
    lines = io.StringIO(text, newline=None).readlines(1 << 16)
    top = header_row((re.split(f"[{SEPARATORS}]", line.strip()) for line in lines[:MAX_TITLE_ROWS]), wanted)
    separator = _separator(lines[top:], wanted)
    n_columns = len(next(csv.reader(lines[top:], delimiter=separator)))
    check_size(path, 1, n_columns)
    table, blank_rows = _read_cells(path, encoding, separator, top, n_columns)

    all_rows = np.arange(len(table) + len(blank_rows)) + top + 1
    rows = np.delete(all_rows, np.array(blank_rows, int) - top - 1)
    last_cell = table.columns[-1][-1].as_py() or ""
    if "\n" in last_cell and last_cell.count(separator) >= n_columns - 1:
        raise InputError(f"{path}, row {rows[-1]}: a quotation mark is never closed.")
    names = [column[0].as_py() or "" for column in table.columns]
    return make_sheet(str(path), names, table.slice(1).columns, rows[1:], n_empty=len(blank_rows))


def _separator(lines: list[str], wanted: set[str]) -> str:
    """The one that gives the header, `lines[0]`, most of the `wanted` names, and then most rows its length."""
    header, *rows = re.sub(r'"[^"]*"', "", "".join(lines)).split("\n")  # quoted text may hold any separator

    def fit(separator: str) -> tuple[int, int]:
        n_names, _ = header_score(lines[0].strip().split(separator), wanted)
        return n_names, sum(row.count(separator) == header.count(separator) for row in rows)

    return max((separator for separator in SEPARATORS if separator in header), key=fit, default=",")


def _read_cells(path: Path, encoding: str, separator: str, top: int, n_columns: int) -> tuple[pa.Table, list[int]]:
    """The rows from the header on, and the numbers of the blank rows that were too short to be among them."""
    blank_rows: list[int] = []
    faults: list[str] = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f" {SEPARATORS}"):
            faults.append(f"{path}, row {row.number}: {row.actual_columns} cells, but the header has {n_columns}.")
            return "error"
        blank_rows.append(row.number)
        return "skip"

    places = [str(place) for place in range(n_columns)]
    reading = pa.csv.ReadOptions(use_threads=False, skip_rows=top, column_names=places, encoding=encoding)
    parsing = pa.csv.ParseOptions(
        delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=on_ragged
    )
    as_text = pa.csv.ConvertOptions(
        column_types=dict.fromkeys(places, pa.string()), null_values=[""], strings_can_be_null=True, check_utf8=False
    )
    batches = []
    n_rows = n_bytes = 0
    try:
        with pa.input_stream(path) as stream:
            for batch in pa.csv.open_csv(stream, reading, parsing, as_text):
                batches.append(batch)
                n_rows += len(batch)
                n_bytes += batch.get_total_buffer_size()
                check_size(path, n_rows, n_columns)
                if n_bytes > MAX_TEXT_BYTES:
                    raise InputError(f"{path} is past the limit of {MAX_TEXT_BYTES >> 30} GiB of text.")
    except pa.ArrowInvalid:
        if faults:
            raise InputError(faults[0]) from None
        raise
    return pa.Table.from_batches(batches), blank_rows
