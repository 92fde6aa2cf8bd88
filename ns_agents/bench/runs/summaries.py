"""What the report shows of a policy beyond its value. All but the timelines are counts and averages."""

import re
from typing import Any

import numpy as np

from ns_agents.ope.estimate import Z_95
from ns_agents.ope.estimators import Evidence
from ns_agents.protocol import has_roles
from ns_agents.team import logged_requests
from ns_envs.cohort import Cohort

MAX_LEAD = 6
MIN_EVENTS = 10
TIMELINE_STEPS, TIMELINE_FEATURES = 96, 3
VITAL = re.compile(r"hr|heart.?rate|map|mean.?bp|s[ap]o2|rr|resp.?rate|gcs|temp.*", re.IGNORECASE)


def summarise(evidence: Evidence, timelines: int) -> dict[str, Any]:
    """Plain JSON. A policy with a nurse also gets `timelines` stays, without their ids."""
    cohort = evidence.cohort
    summary = {"action_shares": evidence.probs.mean(axis=0).tolist(), "weights": concentration(evidence.stays.shares)}
    if not has_roles(evidence.policy):
        return summary
    requests = logged_requests(evidence.policy, cohort)
    return summary | {"nurse": early_warning(requests, cohort), "timelines": _timelines(requests, cohort, timelines)}


def concentration(shares: np.ndarray) -> list[list[float]]:
    """Pairs: a number of patients, and the share of all weight that so many of the heaviest hold."""
    counts = np.unique(np.geomspace(1, len(shares), 30).round().astype(int))
    return np.column_stack([counts, np.sort(shares)[::-1].cumsum()[counts - 1]]).round(4).tolist()


def early_warning(requests: np.ndarray, cohort: Cohort) -> dict[str, Any] | None:
    """How the chances of a request line up with the clinicians' changes. None if the nurse never has a say.

    The counts are expected ones, and the baseline gets as many requests as the nurse makes. At a lead of k, steps
    whose next change is k steps away are compared with steps whose treatment outlasts that.
    """
    decided = cohort.steps > 0
    if not decided.any():
        return None
    rows = np.arange(cohort.n_steps)
    stops = np.flatnonzero(cohort.switches | cohort.ends)
    stop = stops[np.searchsorted(stops, rows)][decided]
    wait, changes = stop - rows[decided], cohort.switches[stop]
    patients, changed = cohort.patient_codes[cohort.stay_of_row[decided]], cohort.switches[decided]
    scores = {"nurse": requests[decided], "baseline": _habit(cohort)[decided]}
    ranks = {name: np.unique(score, return_inverse=True)[1] for name, score in scores.items()}
    leads = []
    for lead in range(MAX_LEAD + 1):
        used, event = wait >= lead, changes & (wait == lead)
        if min(event.sum(), (used & ~event).sum()) >= MIN_EVENTS:
            leads.append({"lead": lead} | {k: auroc(r[used], event[used], patients[used]) for k, r in ranks.items()})
    n_requests = float(scores["nurse"].sum())
    from_the_top = [np.append(0, np.bincount(ranks["baseline"], w)[::-1].cumsum()) for w in (None, changed)]
    return {
        "steps": len(changed),
        "changes": int(changed.sum()),
        "requests": n_requests,
        "caught": float(scores["nurse"][changed].sum()),
        "caught_by_baseline": float(np.interp(n_requests, from_the_top[0], from_the_top[1])),
        "leads": leads,
    }


def auroc(ranks: np.ndarray, event: np.ndarray, patients: np.ndarray) -> list[float]:
    """The area under the ROC curve of whole-number scores, and DeLong's 95% interval clustered by patient."""
    hits, others = (np.bincount(ranks, mask) / mask.sum() for mask in (event, ~event))
    beats, beaten_by = others.cumsum() - others / 2, 1 - hits.cumsum() + hits / 2
    area = float(hits @ beats)
    pull = np.where(event, (beats[ranks] - area) / event.sum(), (beaten_by[ranks] - area) / (~event).sum())
    margin = Z_95 * float(np.linalg.norm(np.bincount(patients, pull)))
    return [area, max(area - margin, 0.0), min(area + margin, 1.0)]


def _habit(cohort: Cohort) -> np.ndarray:
    """The baseline: how often the other half of the patients had a change after so long on this treatment."""
    rows, decided = np.arange(cohort.n_steps), cohort.steps > 0
    began = np.maximum.accumulate(np.where(cohort.switches | ~decided, rows, 0))
    doublings = np.log2(np.roll(rows - began, 1) + 1).astype(int)
    cells = doublings * cohort.n_actions + np.maximum(cohort.prev_actions, 0)
    half, rates = cohort.folds(2)[cohort.stay_of_row], np.empty(cohort.n_steps)
    usual = cohort.switches[decided].mean()
    for own in (half == 0, half == 1):
        seen = decided & ~own
        rates[own] = ((np.bincount(cells, seen & cohort.switches) + usual) / (np.bincount(cells, seen) + 1))[cells[own]]
    return rates


def _timelines(requests: np.ndarray, cohort: Cohort, n: int) -> list[dict[str, Any]]:
    """Stays drawn without a look at the policy: first those with a change and at least the median length."""
    if n < 1:
        return []
    telling = (cohort.sum_by_stay(cohort.switches) > 0) & (cohort.lengths >= np.median(cohort.lengths))
    stays = np.lexsort((np.random.default_rng(0).random(len(cohort)), ~telling))[:n]
    names = cohort.schema.features
    moves = (np.abs(np.diff(cohort.obs, axis=0)) > 0)[~cohort.ends[:-1]].sum(axis=0)
    shown = sorted(np.flatnonzero(moves), key=lambda i: (not VITAL.fullmatch(names[i]), -moves[i]))[:TIMELINE_FEATURES]
    spans = [cohort.first_rows[stay] + np.arange(min(cohort.lengths[stay], TIMELINE_STEPS)) for stay in stays]
    return [
        {
            "features": {names[i]: _plain(cohort.obs[rows, i]) for i in shown},
            "actions": cohort.actions[rows].tolist(),
            "requests": _plain(requests[rows]),
        }
        for rows in spans
    ]


def _plain(values: np.ndarray) -> list[float | None]:
    return [None if np.isnan(value) else float(f"{value:.4g}") for value in values]
