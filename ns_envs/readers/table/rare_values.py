"""A real trial's rare categories. They get numbers, so that they are told apart but never named."""

import math
import re

import numpy as np
import pyarrow as pa

from ns_envs.encoding.recipe import TrialDesign
from ns_envs.frames import feature_column
from ns_envs.privacy import MIN_PATIENTS
from ns_envs.readers.table.follow_up import read_counts
from ns_envs.readers.table.layout import Layout
from ns_envs.readers.table.sheet import GAP, UNKNOWN, NotNumbers, Sheet

# Such a value identifies nobody, and a small trial's regimes could not be read without it.
PLAIN_CODE = re.compile(r"[+-]?\d|[a-z]|yes|no|true|false", re.IGNORECASE | re.ASCII)
# A category with this share of a trial can confound it, however few patients that is.
MIN_SHARE_TO_ADJUST = 0.1


def named_values(sheet: Sheet, layout: Layout, design: TrialDesign) -> dict[str, list[str]]:
    """For each column of categories that has rare values, those that may be named."""
    if layout.simulated:
        return {}
    counts = read_counts(sheet, layout)
    in_rules = {*design.tailor, *design.rerandomised}
    categorical = {*in_rules, *sheet.value_labels, *(sheet.first_of([name]) for name in layout.categorical)}
    named = {}
    for column in design.columns:
        if column not in categorical and not _holds_text(sheet, column):
            continue
        codes, labels = sheet.labels(column)
        filled = codes != GAP
        may_be_named = np.bincount(codes[filled], counts[filled], len(labels)) >= MIN_PATIENTS
        if column in in_rules:
            may_be_named |= np.array([bool(PLAIN_CODE.fullmatch(label)) for label in labels], bool)
            in_settings = sheet.lookup(column, design.rerandomised.get(column, [])) >= 0
            may_be_named[codes[filled & in_settings]] = True
        if not may_be_named.all():
            named[column] = [labels[code] for code in np.flatnonzero(may_be_named)]
    return named


def _holds_text(sheet: Sheet, column: str) -> bool:
    try:
        sheet.numbers(column)
    except NotNumbers as error:
        return error.is_text and not sheet.holds_dates(column)
    return False


def with_rare_values_numbered(sheet: Sheet, column: str, named: list[str]) -> pa.ChunkedArray:
    """The column's cells. Those that are not `named` become '(rare value 1)' and so on, in their sorted order."""
    places = sheet.lookup(column, named)
    is_rare = places == UNKNOWN
    rare, ranks = np.unique(sheet.labels(column, keep=named)[0][is_rare], return_inverse=True)
    places[is_rare] = len(named) + ranks
    spellings = pa.array([*named, *(f"(rare value {rank + 1})" for rank in range(len(rare)))], pa.string())
    return pa.chunked_array([spellings.take(pa.array(places, mask=places == GAP))])


def fewest_patients(design: TrialDesign, n_patients: int) -> dict[str, int]:
    """For the feature columns in which it is not `MIN_PATIENTS`, how many patients a level needs."""
    to_adjust = min(MIN_PATIENTS, math.ceil(MIN_SHARE_TO_ADJUST * n_patients))
    in_regimes = [*design.stages, *design.tailor, *design.rerandomised]
    fewest = dict.fromkeys(design.named_values, to_adjust) | dict.fromkeys(in_regimes, 1)
    return {feature_column(name): number for name, number in fewest.items()}
