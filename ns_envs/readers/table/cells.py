"""The spellings of gaps, numbers, dates and labels in a table's cells."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", ".", "?")
# A number, by its decimal mark. The other mark, or a space, may group its thousands.
NUMBER = {
    ".": r"^[+-]?((([1-9]\d{0,2}([, ]\d{3})+|\d+)(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf(inity)?)$",
    ",": r"^[+-]?((([1-9]\d{0,2}([. ]\d{3})+|\d+)(,\d*)?|,\d+)(e[+-]?\d+)?|inf(inity)?)$",
}
DATE = r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d{1,2}, \d{4})([ t]|$)"
FORM_LENGTH = 20


def is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def plain(texts: pa.Array) -> pa.Array:
    """Cells in one spelling, with gaps as null."""
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(texts, "NFKC")))
    texts = pc.replace_substring(texts, "\N{MINUS SIGN}", "-")
    texts = pc.replace_substring_regex(texts, "^true$", "1")
    texts = pc.replace_substring_regex(texts, "^false$", "0")
    return pc.if_else(pc.is_in(texts, pa.array([*MISSING, "-"], texts.type)), None, texts)


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """A mask of the cells that match. A gap matches everything."""
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(True))


def parse_numbers(texts: pa.Array, decimal: str) -> np.ndarray:
    """`texts` are plain, and all match `NUMBER[decimal]`."""
    ungrouped = pc.replace_substring_regex(texts, "[, ]" if decimal == "." else "[. ]", "")
    return np.asarray(pc.replace_substring(ungrouped, ",", ".").cast(pa.float64()))


def tidy_label(text: str) -> str:
    """A label as a file and a DataFrame would both spell it: '1.0' is '1', and 'TRUE' is 'true'."""
    label = " ".join(text.split()).replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"[+-]?\d+(\.\d+|,0{1,2})", label):
        return label.rstrip("0").rstrip(".,")
    return label.lower() if label.lower() in ("true", "false") else label


def natural(text: str) -> tuple[str, str]:
    """A sort key under which 'p10' follows 'p9'."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), text), text


def form_of(text: str) -> str:
    """What a cell looks like, without what it says: '<0.5 mg' has the form '<9.9 xx'."""
    digits_hidden = re.sub(r"\d", "9", text[:FORM_LENGTH])
    return re.sub(r"[^\W\d]", "x", digits_hidden)
