"""Digests of stays that survive saving and reading a table again, and which of them nobody could find by guessing.

Stored policies hold these digests, so a change to how they are made needs a new policy format.
"""

import hashlib

import numpy as np

from ns_envs.cohort import Cohort
from ns_envs.numerics import at_most

MAX_STEPS = 16  # enough to tell stays apart; a later export may hold more of a stay
DROPPED_BITS = 11  # of a float32. That leaves about four digits, which a spreadsheet or a short format keeps
MIN_RECORD_BITS = 64  # trying so many records for one id would take a graphics card decades
SAMPLE_STAYS = 1000  # enough to measure up to 19 bits a column


def stay_digests(cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    """For each stay, a 64-bit digest of its patient's id and its features, and one of the actions and rewards too."""
    rows = np.flatnonzero(cohort.steps < MAX_STEPS)
    features = _rounded(cohort.obs[rows])
    care = _rounded(np.column_stack([cohort.actions[rows], cohort.rewards[rows]]))
    ends = np.minimum(cohort.lengths, MAX_STEPS).cumsum().tolist()
    digests = []
    for patient, start, end in zip(cohort.patients.tolist(), [0, *ends], ends, strict=False):
        digest = hashlib.sha256(patient.encode() + b"\0")
        for part in (features, care):
            digest.update(part[start:end].data)
            digests.append(digest.digest()[:8])
    of_features, of_records = np.frombuffer(b"".join(digests), "<u8").reshape(-1, 2).T
    return of_features, of_records


def _rounded(values: np.ndarray) -> np.ndarray:
    """The leading bits of each number, with one spelling for zero and one for a gap."""
    with np.errstate(over="ignore"):
        plain = np.where(np.isnan(values), np.inf, values + 0.0).astype(np.float32, order="C")
    half = 1 << (DROPPED_BITS - 1)
    return ((plain.view(np.uint32) + half) >> DROPPED_BITS).astype("<u4", copy=False)


def hard_to_guess(cohort: Cohort) -> np.ndarray:
    """Mask of the stays whose record holds an estimated `MIN_RECORD_BITS` of information.

    A value counts for the collision entropy of its column among the stays at that step. After the first step only its
    change counts, so that constants and clocks count for nothing, and neither do zeros and gaps.
    """
    bits = np.zeros(len(cohort))
    for step in range(min(MAX_STEPS, cohort.lengths.max())):
        stays = np.flatnonzero(cohort.lengths > step)
        rows = cohort.first_rows[stays] + step
        news = _records(cohort, rows)
        if step > 0:
            news -= _records(cohort, rows - 1)
        news[np.isnan(news)] = 0
        _, first_stays = np.unique(cohort.patient_codes[stays], return_index=True)
        sample = first_stays[at_most(SAMPLE_STAYS, len(first_stays))]
        step_bits = (news != 0) @ _collision_entropy(_rounded(news[sample]))
        bits[stays] += np.minimum(step_bits, _most_bits(cohort.obs[rows[sample]]))
    return bits >= MIN_RECORD_BITS


def _records(cohort: Cohort, rows: np.ndarray) -> np.ndarray:
    return np.column_stack([cohort.obs[rows], cohort.actions[rows], cohort.rewards[rows]])


def _most_bits(obs: np.ndarray) -> float:
    """If whole rows recur, their columns may well depend on each other, and a row counts only as one value."""
    _, row_codes = np.unique([row.tobytes() for row in _rounded(obs)], return_inverse=True)
    all_differ = row_codes.max() + 1 == len(obs)
    return np.inf if all_differ else float(_collision_entropy(row_codes[:, None])[0])


def _collision_entropy(values: np.ndarray) -> np.ndarray:
    """For each column, -log2 of the chance that two rows agree. One agreeing pair is added to those observed."""
    ordered = np.sort(values, axis=0)
    places = np.arange(len(values))[:, None]
    starts_a_run = np.diff(ordered, axis=0, prepend=ordered[:1]) != 0
    run_start = np.maximum.accumulate(places * starts_a_run, axis=0)
    agreeing_pairs = (places - run_start).sum(axis=0)
    return np.log2((places.sum() + 1) / (agreeing_pairs + 1))
