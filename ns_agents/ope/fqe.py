"""Fitted Q evaluation (Le, Voloshin and Yue, ICML 2019) with linear features, cross-fitted by patient.

With linear features its fixed point is the LSTD solution that `marginal` computes, and the two share their asymptotic
variance (Hao et al., ICML 2021). This estimate has no weighted correction, and the model never saw the patient.
"""

from dataclasses import replace

from ns_agents.ope.estimate import Estimate
from ns_agents.ope.evidence import Evidence


def fqe(evidence: Evidence) -> Estimate:
    """The mean held-out value of the stays' first steps."""
    fit = evidence.marginal
    direct = replace(fit.linearised, value=float(fit.v[evidence.cohort.first_rows].mean()))
    return direct.estimate(evidence.log.usual_care).within(*evidence.stays.possible)
