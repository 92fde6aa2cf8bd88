"""Importance-weighted estimators, as pure functions of arrays.

Each takes `Stays` and `counts[resample, stay]`, how often each stay is counted, and gives one value for each
resample. `bootstrap` turns any of them into an estimate with an interval.
"""

from ns_agents.ope.weighted.nurspecialist import wis_paper
from ns_agents.ope.weighted.per_decision import per_decision_is, per_decision_wis
from ns_agents.ope.weighted.per_stay import importance_sampling, wis
from ns_agents.ope.weighted.resampling import Statistic, bootstrap
from ns_agents.ope.weighted.robust import doubly_robust, weighted_doubly_robust
from ns_agents.ope.weighted.stays import Stays

__all__ = [
    "Statistic",
    "Stays",
    "bootstrap",
    "doubly_robust",
    "importance_sampling",
    "per_decision_is",
    "per_decision_wis",
    "weighted_doubly_robust",
    "wis",
    "wis_paper",
]
