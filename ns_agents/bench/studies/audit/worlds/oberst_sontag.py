"""The sepsis simulator of Oberst and Sontag (ICML 2019), written from their published transition rules.

A patient has four vital signs, may be diabetic, and is on any of three treatments. Three abnormal vitals are fatal.
None, off all treatment, is a discharge.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ns_envs.cohort import Schema
from ns_envs.dynamics.tabular import LookupPolicy, TabularSimulator
from ns_envs.policy import one_hot

HORIZON = 20
PAYOFF = 100.0
PLANNING_DISCOUNT = 0.99
# The paper's clinicians stray from the optimal treatment in 5% of steps, which leaves no room to do better.
STRAY_CHANCE = 0.25
FATAL_VITALS = 3
DIABETIC_SHARE = 0.2
LOW, NORMAL, HIGH = range(3)
NORMAL_GLUCOSE, HIGHEST_GLUCOSE = 2, 4

FIRST_PULSE_OR_PRESSURE = (0.25, 0.5, 0.25)
FIRST_OXYGEN = (0.2, 0.8)
FIRST_GLUCOSE = {False: (0.05, 0.15, 0.6, 0.15, 0.05), True: (0.01, 0.05, 0.15, 0.6, 0.19)}

# The chance of each level of one vital sign.
Levels = dict[int, float]


class Treatment(NamedTuple):
    antibiotic: bool
    ventilator: bool
    vasopressor: bool


class Patient(NamedTuple):
    pulse: int
    pressure: int
    oxygen: int
    glucose: int
    diabetic: bool
    treatment: Treatment

    @property
    def payoff(self) -> float:
        abnormal = sum(level != NORMAL for level in (self.pulse, self.pressure, self.oxygen))
        abnormal += self.glucose != NORMAL_GLUCOSE
        if abnormal >= FATAL_VITALS:
            return -PAYOFF
        return PAYOFF if abnormal == 0 and not any(self.treatment) else 0.0


TREATMENTS = [Treatment(*switches) for switches in product((False, True), repeat=3)]
PATIENTS = [Patient(*traits) for traits in product(range(3), range(3), range(2), range(5), (False, True), TREATMENTS)]
FEATURES = (*Patient._fields[:-1], *Treatment._fields)
HIDDEN_FEATURES = ("glucose", "diabetic")


def _move(level: int, *moves: tuple[int, float]) -> Levels:
    """Each move is a level and its chance. Otherwise the vital stays at `level`."""
    levels: Levels = defaultdict(float, {level: 1.0})
    for target, chance in moves:
        levels[level] -= chance
        levels[target] += chance
    return levels


def _fluctuate(level: int, highest: int, chance: float = 0.1) -> Levels:
    return _move(level, (max(level - 1, 0), chance), (min(level + 1, highest), chance))


def _under_antibiotic(level: int, before: Treatment, now: Treatment) -> Levels:
    """Pulse and pressure fall to normal under an antibiotic, and may rebound when it stops."""
    if now.antibiotic and level == HIGH:
        return _move(level, (NORMAL, 0.5))
    if before.antibiotic and not now.antibiotic and level == NORMAL:
        return _move(level, (HIGH, 0.1))
    return _move(level)


def _under_vasopressor(level: int, patient: Patient, now: Treatment) -> Levels:
    if now.vasopressor and not patient.diabetic:
        return _move(level, (min(level + 1, HIGH), 0.7))
    if now.vasopressor and level == LOW:
        return _move(level, (NORMAL, 0.5), (HIGH, 0.4))
    if now.vasopressor:
        return _move(level, (HIGH, 0.9))
    if patient.treatment.vasopressor:
        return _move(level, (max(level - 1, LOW), 0.05 if patient.diabetic else 0.1))
    return _move(level)


def _next_pulse(patient: Patient, now: Treatment) -> Levels:
    if now.antibiotic or patient.treatment.antibiotic:
        return _under_antibiotic(patient.pulse, patient.treatment, now)
    return _fluctuate(patient.pulse, HIGH)


def _next_pressure(patient: Patient, now: Treatment) -> Levels:
    before = patient.treatment
    if not (now.antibiotic or now.vasopressor or before.antibiotic or before.vasopressor):
        return _fluctuate(patient.pressure, HIGH)
    levels: Levels = defaultdict(float)
    for between, first_chance in _under_antibiotic(patient.pressure, before, now).items():
        for level, second_chance in _under_vasopressor(between, patient, now).items():
            levels[level] += first_chance * second_chance
    return levels


def _next_oxygen(patient: Patient, now: Treatment) -> Levels:
    if now.ventilator:
        return _move(patient.oxygen, (NORMAL, 0.7))
    if patient.treatment.ventilator:
        return _move(patient.oxygen, (LOW, 0.1))
    return _fluctuate(patient.oxygen, NORMAL)


def _next_glucose(patient: Patient, now: Treatment) -> Levels:
    if now.vasopressor:
        return _move(patient.glucose, (min(patient.glucose + 1, HIGHEST_GLUCOSE), 0.5 * patient.diabetic))
    if patient.diabetic:
        return _fluctuate(patient.glucose, HIGHEST_GLUCOSE, 0.3)
    return _fluctuate(patient.glucose, 1)  # the authors' code caps this rise at level 1, and the field uses it so


def _transitions() -> sparse.csr_array:
    """A row for each patient state and treatment. The four vitals move independently."""
    number = {patient: place for place, patient in enumerate(PATIENTS)}
    entries = []
    for row, (patient, now) in enumerate(product(PATIENTS, TREATMENTS)):
        vitals = [follow(patient, now).items() for follow in (_next_pulse, _next_pressure, _next_oxygen, _next_glucose)]
        for (pulse, p), (pressure, q), (oxygen, r), (glucose, s) in product(*vitals):
            after = Patient(pulse, pressure, oxygen, glucose, patient.diabetic, now)
            entries.append((p * q * r * s, row, number[after]))
    chances, rows, columns = zip(*entries, strict=True)
    return sparse.csr_array((chances, (rows, columns)))


def _admission_weight(patient: Patient) -> float:
    """Patients arrive untreated, and neither dead nor fit to leave."""
    if any(patient.treatment) or patient.payoff:
        return 0.0
    weight = FIRST_PULSE_OR_PRESSURE[patient.pulse] * FIRST_PULSE_OR_PRESSURE[patient.pressure]
    return weight * FIRST_OXYGEN[patient.oxygen] * FIRST_GLUCOSE[patient.diabetic][patient.glucose]


def _admissions() -> np.ndarray:
    weights = np.array([_admission_weight(patient) for patient in PATIENTS])
    diabetic = np.array([patient.diabetic for patient in PATIENTS], int)
    shares = np.array([1 - DIABETIC_SHARE, DIABETIC_SHARE])
    return weights * (shares / np.bincount(diabetic, weights))[diabetic]


@dataclass(eq=False)
class OberstSontag(TabularSimulator):
    """Several true states may look alike, so its reference policies average over them."""

    def best_and_worst(self) -> tuple[LookupPolicy, LookupPolicy]:
        living = ~self.terminal
        looks, look = np.unique(self.observations[living], axis=0, return_inverse=True)
        visits = self.mdp.occupancy(self.logging_policy)[living] + np.finfo(float).eps
        totals = np.zeros((len(looks), len(TREATMENTS)))
        np.add.at(totals, look.ravel(), visits[:, None] * self.mdp.optimal_q(PLANNING_DISCOUNT)[living])
        best = LookupPolicy(looks, one_hot(totals.argmax(axis=1), len(TREATMENTS)))
        worst = LookupPolicy(looks, one_hot(totals.argmin(axis=1), len(TREATMENTS)))
        return best, worst


def simulator(hidden: bool = False) -> OberstSontag:
    """The simulator, with clinicians who mostly give the treatment that is optimal for the full state.

    Args:
        hidden: Leave glucose and diabetes out of the observation. The clinicians still see both.
    """
    shown = [not (hidden and name in HIDDEN_FEATURES) for name in FEATURES]
    readings = np.array([(*patient[:-1], *patient.treatment) for patient in PATIENTS], np.float32)
    payoff = np.array([patient.payoff for patient in PATIENTS])
    shape = (len(PATIENTS), len(TREATMENTS))
    actions = [" + ".join(np.compress(treatment, Treatment._fields)) or "none" for treatment in TREATMENTS]
    unplanned = OberstSontag(
        schema=Schema(tuple(np.compress(shown, FEATURES).tolist()), tuple(actions)),
        source="the Oberst and Sontag simulator" + (", without glucose and diabetes" if hidden else ""),
        horizon=HORIZON,
        observations=np.ascontiguousarray(readings[:, shown]),
        outcomes=_transitions(),
        outcome_of=np.arange(np.prod(shape)).reshape(shape),
        payoff=payoff,
        terminal=payoff != 0,
        start_probs=_admissions(),
        masks=np.ones(shape, bool),
        logging_policy=np.full(shape, 1 / len(TREATMENTS)),
    )
    optimal = unplanned.mdp.optimal_policy(PLANNING_DISCOUNT)
    strays = (1 - optimal) / (len(TREATMENTS) - 1)
    return replace(unplanned, logging_policy=(1 - STRAY_CHANCE) * optimal + STRAY_CHANCE * strays)
