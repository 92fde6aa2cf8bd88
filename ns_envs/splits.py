"""Dealing stays into folds or a held-out share, with all of a patient's stays on one side."""

import numpy as np

from ns_envs.errors import InputError

TEST_SHARE = 0.2


def patient_ranks(patient_codes: np.ndarray, seed: int, strata: np.ndarray | None) -> np.ndarray:
    """Each patient's place in a random order that keeps strata together. Both arrays have an integer for each stay."""
    stratum = np.zeros(patient_codes.max() + 1, np.int64)
    if strata is not None:
        stratum[patient_codes] = strata
    lots = np.random.default_rng(seed).random(len(stratum))
    return np.lexsort((lots, stratum)).argsort()


def held_out_stays(
    patient_codes: np.ndarray, share: float, *, seed: int, strata: np.ndarray | None, source: str
) -> np.ndarray:
    """A mask of the stays of a random `share` of the patients. Each side gets at least one patient."""
    ranks = patient_ranks(patient_codes, seed, strata)
    n_patients = len(ranks)
    if n_patients < 2 or not 0 < share < 1:
        raise InputError(f"{source}: cannot hold out {share:.0%} of {n_patients} patient(s).")
    wanted = int(np.clip(round(share * n_patients), 1, n_patients - 1))
    # Evenly spaced ranks take the same share of every stratum.
    chosen = (ranks + 1) * wanted // n_patients > ranks * wanted // n_patients
    return chosen[patient_codes]
