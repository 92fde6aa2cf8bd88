"""The size of a table's numbers: stored with a recipe, and compared with it when another table is read."""

from collections.abc import Iterable

from ns_envs.encoding.labels import fold
from ns_envs.encoding.units import MIN_PATIENTS_TO_STORE, Scale, Sizes, other_units
from ns_envs.errors import InputError
from ns_envs.frames import FEATURE
from ns_envs.privacy import MIN_PATIENTS
from ns_envs.readers.table.sheet import Sheet
from ns_envs.readers.table.stays import StayRows

SAMPLE_PATIENTS = 1000  # enough to fix a median and quartiles


def fit_scales(sheet: Sheet, columns: Iterable[str], training: StayRows) -> dict[str, Scale]:
    sample = training.sample(SAMPLE_PATIENTS)
    scales = {}
    for column in columns:
        sizes = Sizes.of(sheet.numbers(column)[sample.order], sample.starts)
        if len(sizes) >= MIN_PATIENTS_TO_STORE:
            scales[column] = sizes.scale()
    return scales


def refuse_other_units(sheet: Sheet, scales: dict[str, Scale], stays: StayRows, same_units: list[str]) -> None:
    """`scales` are those of the training table, under this table's column names."""
    sample = stays.sample(SAMPLE_PATIENTS)
    vouched_for = set(map(fold, same_units))
    for name, scale in scales.items():
        column = sheet.first_of([name])
        if column is None or fold(name.removeprefix(FEATURE)) in vouched_for:
            continue
        sizes = Sizes.of(sheet.numbers(column)[sample.order], sample.starts)
        if sizes.contradict(scale):
            raise InputError(other_units(sheet.source, column))
        if len(sizes) < MIN_PATIENTS:  # too few to tell other units from extreme patients
            reason = f"patients whose {column!r} is far outside the training range (in other units?)"
            sheet.note(reason, (sizes.smallest > scale.high).sum())
