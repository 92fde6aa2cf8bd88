"""Stata, SPSS, SAS and R files as DataFrames. Their libraries only parse: nothing in a file is run."""

import warnings
from pathlib import Path

import pandas as pd

from ns_envs.errors import InputError, unknown
from ns_envs.readers.table.grid import check_size

# The function of pyreadstat that reads each suffix.
READSTAT_FUNCTIONS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".xpt": "read_xport",
    ".sas7bdat": "read_sas7bdat",
}
R_SUFFIXES = (".rda", ".rdata", ".rds")
XPORT_RECORD_BYTES = 80

ValueLabels = dict[str, dict[float, str]]


def read_with_readstat(path: Path, encoding: str | None) -> tuple[pd.DataFrame, ValueLabels]:
    """The table, in which the file's missing codes are gaps, and the labels of its columns' numbers."""
    import pyreadstat

    suffix = path.suffix.lower()
    if suffix == ".xpt" and path.stat().st_size % XPORT_RECORD_BYTES:
        raise ValueError("It is cut short, which the library would not notice.")
    read = getattr(pyreadstat, READSTAT_FUNCTIONS[suffix])
    try:
        _, outline = read(str(path), metadataonly=True, encoding=encoding)
        check_size(path, outline.number_rows or 0, outline.number_columns)
        frame, outline = read(str(path), encoding=encoding)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
        raise ValueError from error
    value_labels = {}
    for column, labels in outline.variable_value_labels.items():
        value_labels[column] = {code: label for code, label in labels.items() if not isinstance(code, str)}
    return frame, value_labels


def read_r_file(path: Path, name: str | None, encoding: str | None) -> pd.DataFrame:
    """The data frame called `name`, or the only one. A factor is read as its labels."""
    import rdata

    read = rdata.read_rds if path.suffix.lower() == ".rds" else rdata.read_rda
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of R classes, such as a tibble's, that are read as their base class
            content = read(path, default_encoding=encoding or "utf-8", constructor_dict=_r_classes())
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # the parser fails in many ways on a damaged file
        raise ValueError from error
    objects = content if isinstance(content, dict) else {path.stem: content}
    frames = {str(key): value for key, value in objects.items() if isinstance(value, pd.DataFrame)}
    if not frames:
        raise InputError(f"{path} holds no data frame.")
    if name is None and len(frames) > 1:
        raise InputError(f"{path} has the data frames {', '.join(frames)}. Set sheet to one.")
    if name is not None and name not in frames:
        raise InputError(f"{path}: {unknown('data frame', name, frames)}")
    return frames[name or next(iter(frames))]


def _r_classes() -> dict:
    """R keeps a date as days since 1970, and a time as seconds."""
    from rdata.conversion import DEFAULT_CLASS_MAP

    return dict(DEFAULT_CLASS_MAP) | {
        "Date": lambda days, _: pd.to_datetime(days, unit="D"),
        "POSIXct": lambda seconds, _: pd.to_datetime(seconds, unit="s"),
    }
