"""A table as it was saved, and its cells as numbers, labels or times. Errors name the row and column."""

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from ns_envs.encoding.labels import fold
from ns_envs.errors import InputError, unknown
from ns_envs.frames import Header

MAX_ID_LENGTH = 256
MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", ".", "?")
NUMBER = {
    ".": r"^[+-]?((([1-9]\d{0,2}([, ]\d{3})+|\d+)(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf(inity)?)$",
    ",": r"^[+-]?((([1-9]\d{0,2}([. ]\d{3})+|\d+)(,\d*)?|,\d+)(e[+-]?\d+)?|inf(inity)?)$",
}
DATE = r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d{1,2}, \d{4})([ t]|$)"


def natural(text: str) -> tuple[str, str]:
    """A sort key under which 'p10' follows 'p9'."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), text), text


def is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _plain(texts: pa.Array) -> pa.Array:
    """Cells in one spelling, with missing ones as null."""
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(texts, "NFKC")))
    texts = pc.replace_substring(texts, "\N{MINUS SIGN}", "-")
    texts = pc.replace_substring_regex(pc.replace_substring_regex(texts, "^true$", "1"), "^false$", "0")
    return pc.if_else(pc.is_in(texts, pa.array([*MISSING, "-"], texts.type)), None, texts)


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """Missing cells match everything."""
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(True))


def _parse(texts: pa.Array, decimal: str) -> np.ndarray:
    texts = pc.replace_substring_regex(texts, "[, ]" if decimal == "." else "[. ]", "")
    return np.asarray(pc.replace_substring(texts, ",", ".").cast(pa.float64()))


class NotNumbers(InputError):
    """A column holds text. `share` of its filled cells are numbers all the same; `cell` is not."""

    share = 0.0
    cell = ""


@dataclass
class Sheet:
    """`rows` holds the number by which the user knows each row. `header` comes from `Cohort.to_frame`."""

    source: str
    columns: dict[str, pa.ChunkedArray]
    rows: np.ndarray
    decimal: str | None = None
    header: Header | None = None
    notes: dict[str, int] = field(default_factory=dict)
    _parsed: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.columns:
            spellings.setdefault(fold(name), []).append(name)
        return spellings

    def first_of(self, names: Iterable[str]) -> str | None:
        """The first of `names` that the table has, as the table spells it."""
        for name in names:
            found = [name] if name in self.columns else self._spellings.get(fold(name), [])
            if len(found) > 1:
                raise InputError(f"{self.source}: {name!r} could be column {found[0]!r} or {found[1]!r}.")
            if found:
                return found[0]
        return None

    def find(self, name: str, kind: str = "column") -> str:
        found = self.first_of([name])
        if found is None:
            raise InputError(f"{self.source}: {unknown(kind, name, self.columns)}")
        return found

    def note(self, reason: str, count: Any) -> None:
        if count:
            self.notes[reason] = self.notes.get(reason, 0) + int(count)

    def describe(self, position: int, name: str, problem: str) -> str:
        """`{}` in `problem` stands for the cell."""
        cell = (self.columns[name][int(position)].cast(pa.string()).as_py() or "")[:60]
        problem = problem.replace("{}", repr(cell), 1)
        return f"{self.source}, row {self.rows[position]}, column {name!r}: {problem}"

    def refuse(self, bad: np.ndarray, name: str, problem: str, among: np.ndarray | None = None) -> None:
        """Raise for the first row that is `bad`. Given `among`, only those positions count."""
        positions = np.flatnonzero(bad) if among is None else among[bad[among]]
        if len(positions):
            raise InputError(self.describe(positions.min(), name, problem))

    def _distinct(self, name: str) -> tuple[np.ndarray, pa.Array]:
        """The column's distinct cells as text, and each row's position among them."""
        encoded = pc.dictionary_encode(self.columns[name], null_encoding="encode").combine_chunks()
        cells = encoded.dictionary
        if pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_nan(cells), None, cells)
            with suppress(pa.ArrowInvalid):  # whole numbers are spelled without an exponent
                cells = cells.cast(pa.int64())
        return np.asarray(encoded.indices), cells.cast(pa.string()).fill_null("")

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The decimal marks that some cell proves, as 0,5 does and 1,234 does not."""
        if self.decimal:
            return {self.decimal}
        spread = max(1, len(self) // 2000)
        samples = (column[::spread].cast(pa.string()) for column in self.columns.values() if is_text(column))
        texts = _plain(pa.chunked_array([part for sample in samples for part in sample.chunks], pa.string()))
        point, comma = _matches(texts, NUMBER["."]), _matches(texts, NUMBER[","])
        return {mark for mark, proof in ((".", point & ~comma), (",", comma & ~point)) if proof.any()}

    def numbers(self, name: str) -> np.ndarray:
        """The column as floats; NaN is missing. The array is shared, so it must not be changed."""
        if name not in self._parsed:
            self._parsed[name] = self._numbers(name)
        return self._parsed[name]

    def _numbers(self, name: str) -> np.ndarray:
        column = self.columns[name]
        if not is_text(column):
            if self.holds_dates(name):
                raise NotNumbers(self.describe(0, name, "{} is a time, not a number."))
            return np.asarray(column.cast(pa.float64(), safe=False))
        if "," not in self._decimal_marks:
            try:
                return np.asarray(column.cast(pa.float64()))
            except pa.ArrowInvalid:
                pass
        codes, texts = self._distinct(name)
        texts = _plain(texts)
        fits = {mark: _matches(texts, NUMBER[mark]) for mark in self.decimal or ".,"}
        readings = {mark: _parse(texts, mark) for mark in fits if fits[mark].all()}
        if not readings:
            best = max(fits.values(), key=lambda fit: fit[codes].sum())[codes]
            error = NotNumbers(self.describe(int(best.argmin()), name, "{} is not a number."))
            error.share = best[np.asarray(texts.is_valid())[codes]].mean()
            error.cell = texts[codes[best.argmin()]].as_py()
            raise error
        if len(readings) == 2:
            marks = self._decimal_marks or ({".", ","} if not _matches(texts, "^[^,]*$").all() else {"."})
            if len(marks) == 1:
                return readings[min(marks)][codes]
            differs = np.abs(readings["."] - readings[","]) > 0
            self.refuse(differs[codes], name, "{} may hold a decimal or a thousands mark. Set decimal to '.' or ','.")
        return next(iter(readings.values()))[codes]

    def ids(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Each row's position among the sorted ids, and those ids. '007' is not '7'."""
        codes, texts = self._distinct(name)
        missing = pc.equal(texts, "") if self.header else _plain(texts).is_null()
        self.refuse(np.asarray(missing)[codes], name, "the id is missing.")
        texts = texts if self.header else pc.utf8_trim_whitespace(texts)
        too_long = np.asarray(pc.utf8_length(texts)) > MAX_ID_LENGTH
        self.refuse(too_long[codes], name, f"an id has at most {MAX_ID_LENGTH} characters.")
        spelled = texts.to_pylist()
        ids = sorted(set(spelled), key=natural)
        return pd.Index(ids).get_indexer(spelled)[codes], np.array(ids)

    def labels(self, name: str, keep: Iterable[str] = ()) -> tuple[np.ndarray, list[str]]:
        """Each row's position among the sorted labels (-1 if missing), and each label's commonest spelling.

        Labels in `keep` are never missing: NA can be noradrenaline.
        """
        codes, texts = self._distinct(name)
        spelled = texts.to_pylist()
        keys, missing = [fold(text) for text in spelled], set(MISSING) - set(map(fold, keep))
        spelling = {keys[i]: " ".join(spelled[i].split()) for i in np.lexsort((spelled, np.bincount(codes)))}
        levels = sorted(set(keys) - missing, key=natural)
        position = {key: i for i, key in enumerate(levels)}
        return np.array([position.get(key, -1) for key in keys])[codes], [spelling[key] for key in levels]

    def lookup(self, name: str, known: Iterable[str]) -> np.ndarray:
        """Each row's position in `known`, by label or by numeric value; -1 if missing and -2 if unknown."""
        known = list(known)
        position = {key(label): i for key in (_meaning, fold) for i, label in enumerate(known)}
        codes, labels = self.labels(name, keep=known)
        found = [position.get(fold(label), position.get(_meaning(label), -2)) for label in labels]
        return np.array([*found, -1])[codes]

    def n_distinct(self, name: str) -> int:
        return pc.count_distinct(self.columns[name]).as_py()

    def holds_dates(self, name: str) -> bool:
        column = self.columns[name]
        if not is_text(column):
            return pa.types.is_temporal(column.type)
        sample = _plain(column[:1000]).drop_null()
        return len(sample) > 0 and bool(_matches(sample, DATE).all())

    def orderings(self, name: str, date_format: str | None = None) -> list[np.ndarray]:
        """Each row's time, in any unit: one array for each way in which the dates can be read."""
        column = self.columns[name]
        if pa.types.is_temporal(column.type) or pa.types.is_integer(column.type):
            self.refuse(np.asarray(column.is_null()), name, "the step is missing.")
            whole = column.type if pa.types.is_integer(column.type) else f"int{column.type.bit_width}"
            return [np.asarray(column.cast(whole)).astype(np.int64)]
        if date_format is None:
            try:
                steps = self.numbers(name)
                self.refuse(~np.isfinite(steps), name, "the step is missing.")
                return [steps]
            except NotNumbers as error:
                if error.share > 0.5:
                    raise
        codes, texts = self._distinct(name)
        self.refuse(np.asarray(_plain(texts).is_null())[codes], name, "the step is missing.")
        cells = pd.Series(pc.utf8_trim_whitespace(texts).to_pandas())
        if date_format is None and cells.str.fullmatch(r"\D+\d+").all():
            parts = cells.str.extract(r"(\D+)(\d+)")  # such as 'visit 9' and 'visit 10'
            if parts[0].map(fold).nunique() == 1 and not parts[0].str.endswith("-").any():
                return [parts[1].astype(float).to_numpy()[codes]]
        readings = _times(cells, date_format)
        best = max(readings, key=lambda times: times.count())
        problem = "{} is not a number or a date like the others. Correct it, or set date_format."
        self.refuse(best.isna().to_numpy()[codes], name, problem)
        return [times.astype("int64").to_numpy()[codes] for times in readings if times.notna().all()]


def _meaning(label: str) -> str | float:
    """'1', '1.0', '1,0' and 'true' are one label."""
    key = fold(label)
    key = {"true": "1", "false": "0"}.get(key, key)
    return float(key.replace(",", ".")) if re.fullmatch(r"[+-]?\d+([.,]\d+)?(e[+-]?\d+)?", key) else key


def _times(cells: pd.Series, date_format: str | None) -> list[pd.Series]:
    """The cells read month first and day first; NaT where that reading fails."""

    def read(spelling: str, day_first: bool = False) -> pd.Series:
        return pd.to_datetime(cells, format=spelling, dayfirst=day_first, errors="coerce", utc=True)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns when only one order of day and month fits
        if date_format:
            try:
                return [read(date_format)]
            except ValueError as error:
                raise InputError(f"date_format cannot be {date_format!r}: {error}.") from None
        if cells.str.match(r"\d{4}\D").all():
            return [read("ISO8601")]
        guesses = {guess_datetime_format(cells[0], dayfirst=day_first) for day_first in (False, True)}
        readings = [read(guess) for guess in sorted(guesses - {None})]
        if any(times.notna().all() for times in readings):
            return readings
        return [read("mixed"), read("mixed", day_first=True)]
