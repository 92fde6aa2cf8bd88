"""CSV files that are safe to open in a spreadsheet."""

import re

import pandas as pd

from ns_envs.files import PathLike, write_text

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def _as_text(cell: object) -> object:
    looks_like_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if looks_like_formula and not NUMBER.fullmatch(str(cell)) else cell


def to_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. A number such as -1 does not."""
    safe = frame.copy()
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        safe[column] = frame[column].map(_as_text)
    return safe.rename(columns=_as_text).to_csv(index=False, lineterminator="\n")


def write_csv(frame: pd.DataFrame, path: PathLike) -> None:
    """Write the text of `to_csv` atomically."""
    write_text(path, to_csv(frame))
