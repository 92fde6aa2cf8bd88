"""How well a nurse's requests foretell the clinicians' changes of treatment, beside a baseline with no measurements."""

import numpy as np

from ns_agents.bench.runs.records import Auroc, EarlyWarning, Lead
from ns_agents.ope.estimate import Z_95
from ns_envs.cohort import Cohort

MAX_LEAD = 6
# An AUROC needs this many steps of each kind, or its normal interval means little.
MIN_EVENTS = 10


def early_warning(requests: np.ndarray, cohort: Cohort) -> EarlyWarning | None:
    """Compare the chances of a request with the clinicians' changes.

    At a lead of k, steps whose next change is k steps away are compared with steps whose treatment outlasts that.

    Args:
        requests: The chance of a request at every logged step.
        cohort: The logged stays.

    Returns:
        None if the nurse never has a say, as every stay has one step.
    """
    has_say = cohort.steps > 0
    if not has_say.any():
        return None
    chances = requests[has_say]
    changed = cohort.switches[has_say]
    patients = cohort.patient_codes[cohort.stay_of_row[has_say]]
    nurse_ranks = _dense_ranks(chances)
    baseline_ranks = _dense_ranks(_baseline_rates(cohort)[has_say])
    steps_left, ends_in_change = _until_treatment_ends(cohort, np.flatnonzero(has_say))

    leads = []
    for lead in range(MAX_LEAD + 1):
        at_risk = steps_left >= lead
        event = (ends_in_change & (steps_left == lead))[at_risk]
        if min(event.sum(), (~event).sum()) >= MIN_EVENTS:
            nurse = auroc(nurse_ranks[at_risk], event, patients[at_risk])
            baseline = auroc(baseline_ranks[at_risk], event, patients[at_risk])
            leads.append(Lead(lead=lead, nurse=nurse, baseline=baseline))

    n_requests = float(chances.sum())
    return EarlyWarning(
        steps=len(changed),
        changes=int(changed.sum()),
        requests=n_requests,
        caught=float(chances[changed].sum()),
        caught_by_baseline=_caught_at_highest_ranks(baseline_ranks, changed, n_requests),
        leads=leads,
    )


def auroc(ranks: np.ndarray, event: np.ndarray, patients: np.ndarray) -> Auroc:
    """The area under the ROC curve, with DeLong's 95% interval, clustered by patient.

    DeLong, DeLong and Clarke-Pearson (1988), Biometrics 44:837. For clusters, Obuchowski (1997), Biometrics 53:567.

    Args:
        ranks: Each step's score, as a whole number from 0. Ties count as half.
        event: Whether each step is a case or a control.
        patients: Each step's patient, as a whole number from 0.
    """
    n_cases = event.sum()
    n_controls = (~event).sum()
    case_shares = np.bincount(ranks, event) / n_cases
    control_shares = np.bincount(ranks, ~event) / n_controls
    # DeLong's placement values, at each rank.
    controls_below = control_shares.cumsum() - control_shares / 2
    cases_above = 1 - case_shares.cumsum() + case_shares / 2
    area = float(case_shares @ controls_below)
    influence = np.where(event, (controls_below[ranks] - area) / n_cases, (cases_above[ranks] - area) / n_controls)
    standard_error = float(np.linalg.norm(np.bincount(patients, influence)))
    margin = Z_95 * standard_error
    return Auroc(area, max(area - margin, 0.0), min(area + margin, 1.0))


def _dense_ranks(scores: np.ndarray) -> np.ndarray:
    return np.unique(scores, return_inverse=True)[1]


def _until_treatment_ends(cohort: Cohort, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the steps to the next change or the stay's end, and whether it is a change that comes first."""
    stops = np.flatnonzero(cohort.switches | cohort.ends)
    next_stop = stops[np.searchsorted(stops, rows)]
    return next_stop - rows, cohort.switches[next_stop]


def _caught_at_highest_ranks(ranks: np.ndarray, changed: np.ndarray, n_requests: float) -> float:
    """The changes caught by so many requests at the steps that rank highest, in expectation over ties."""
    steps_from_top = np.append(0, np.bincount(ranks)[::-1].cumsum())
    changes_from_top = np.append(0, np.bincount(ranks, changed)[::-1].cumsum())
    return float(np.interp(n_requests, steps_from_top, changes_from_top))


def _baseline_rates(cohort: Cohort) -> np.ndarray:
    """At each step, how often the other half of the patients had a change after so long on this treatment."""
    rows = np.arange(cohort.n_steps)
    has_say = cohort.steps > 0
    treatment_began = np.maximum.accumulate(np.where(cohort.switches | ~has_say, rows, 0))
    steps_on_treatment = np.roll(rows - treatment_began, 1) + 1
    duration_band = np.log2(steps_on_treatment).astype(int)  # 1, 2 to 3, 4 to 7 and so on
    cells = duration_band * cohort.n_actions + np.maximum(cohort.prev_actions, 0)

    overall_rate = cohort.switches[has_say].mean()
    halves = cohort.folds(2)[cohort.stay_of_row]
    rates = np.empty(cohort.n_steps)
    for half in (0, 1):
        held_out = halves == half
        seen = has_say & ~held_out
        # Each cell gets one more step at the overall rate, so that an empty cell has a rate too.
        changes = np.bincount(cells, seen & cohort.switches) + overall_rate
        steps = np.bincount(cells, seen) + 1
        rates[held_out] = (changes / steps)[cells[held_out]]
    return rates
