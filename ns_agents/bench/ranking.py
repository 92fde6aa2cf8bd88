"""The one rule by which policies, and agents with several seeds, are ranked."""

from collections.abc import Sequence
from itertools import compress
from statistics import fmean

from ns_agents.bench.runs.records import Fit


def rank_key(values: Sequence[float], supported: Sequence[bool]) -> tuple[float, float]:
    """A sort key that puts the best first: by the share of seeds with support, then by those seeds' mean value.

    An unsupported value counts for nothing, so all that have no support tie for last place.

    Args:
        values: The estimated value of each seed's policy. A single policy is a list of one.
        supported: Whether the data supports each of those values.
    """
    supported_values = list(compress(values, supported))
    if not supported_values:
        return 0.0, 0.0
    return -len(supported_values) / len(values), -fmean(supported_values)


def rank_of(fits: Sequence[Fit]) -> tuple[float, float]:
    """The `rank_key` of one agent's fits."""
    return rank_key([fit.result.value for fit in fits], [fit.supported for fit in fits])
