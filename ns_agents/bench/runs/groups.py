"""Which jobs a worker receives together, to train them as one."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

import numpy as np

from ns_agents.bench.runs.jobs import Job, Problem
from ns_agents.fitted import build
from ns_agents.many_fits import family
from ns_agents.registry import BUILT_IN

Group = tuple[Job, ...]


def grouped(jobs: Iterable[Job], problems: Mapping[str, Problem], n_workers: int) -> list[Group]:
    """Every job in one group: the seeds, folds and learning rates of one agent on one problem, or else a job alone."""
    alike: dict[Hashable, list[Job]] = defaultdict(list)
    for job in jobs:
        shares = job.algo in BUILT_IN and not (job.stored or job.parts)
        of_family = family(build(job.algo, job.target, job.settings)) if shares else None
        alike[(job.problem, of_family) if of_family else job.key].append(job)
    groups = []
    for members in alike.values():
        n_groups = _n_groups(members, problems[members[0].problem], n_workers) if len(members) > 1 else 1
        for places in np.array_split(range(len(members)), n_groups):
            groups.append(tuple(members[place] for place in places))
    return groups


def _n_groups(jobs: list[Job], problem: Problem, n_workers: int) -> int:
    """As few as memory allows. Where a fit's numbers do not depend on its group, also enough for every worker."""
    agent = build(jobs[0].algo, jobs[0].target, jobs[0].settings)
    fewest = math.ceil(len(jobs) / agent.stacking.capacity(problem.largest_training))
    return fewest if agent.stacking.pads else max(fewest, min(n_workers, len(jobs)))
