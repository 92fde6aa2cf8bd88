"""One fit and its evaluation, as a worker does it."""

import hashlib
import inspect
import json
import tempfile
import time
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import ns_agents
import ns_envs
from ns_agents import registry
from ns_agents.bench.runs.records import Finished, Fit
from ns_agents.bench.runs.summaries import summarise
from ns_agents.fitted import FittedPolicy, build
from ns_agents.ope.harness import Evaluator
from ns_agents.protocol import has_history, is_storable
from ns_envs.rollout import TrueValue, true_value
from ns_envs.task import Task

PACKAGES = (
    "nurspecialist",
    "numpy",
    "scipy",
    "scikit-learn",
    "torch",
    "gymnasium",
    "d3rlpy",
    "stable-baselines3",
)
TRUTH_STEPS = 200_000


@cache
def versions() -> dict[str, str]:
    """Package versions, and a digest of the code of ours that a result depends on."""
    roots = [Path(package.__file__ or "").parent for package in (ns_envs, ns_agents)]
    files = sorted(path for root in roots for path in root.rglob("*.py") if root / "bench" not in path.parents)
    files += [Path(__file__), Path(__file__).with_name("summaries.py")]
    code = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]
    return {name: metadata.version(name) for name in PACKAGES} | {"code": code}


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:16]


class Problem:
    """A task as workers hold it, with the evaluator that each fits once."""

    def __init__(self, task: Task, strata: np.ndarray | None = None) -> None:
        self.task, self.strata = task, strata
        self.fingerprint = digest(task.fingerprint, task.simulator and task.simulator.source, task.test.origin)

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.task.test)

    def truth(self, policy: FittedPolicy | None) -> TrueValue | None:
        n_patients = int(np.clip(TRUTH_STEPS / self.task.test.lengths.mean(), 1000, 20_000))
        return true_value(policy, self.task.simulator, n_patients=n_patients) if self.task.simulator else None


@dataclass(frozen=True)
class Job:
    """With `fold=(k, n)` it validates on fold k of the training stays, and never touches the test stays.

    `variants` are other settings under which to judge the same trained weights, by label.
    """

    problem: str
    label: str
    algo: str
    target: registry.Target
    code: str
    settings: dict[str, Any]
    seed: int
    fold: tuple[int, int] | None = None
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)
    paper_behaviour: str | None = None
    timelines: int = 0

    @classmethod
    def of(cls, problem: Problem, algo: str, settings: dict[str, Any], seed: int, **more: Any) -> "Job":
        """Makes the agent once, so that a wrong name or setting fails before any training."""
        target = registry.find(algo)
        agent = build(algo, target, settings)
        source = getattr(inspect.getmodule(registry.resolve(target)), "__file__", None)
        if isinstance(target, str) and ".py:" in target:
            file, _, name = target.rpartition(":")
            source = Path(file).expanduser().resolve()  # workers may start in another folder
            target = f"{source}:{name}"
        code = digest(source and Path(source).read_bytes(), agent.settings)
        return cls(problem.fingerprint, more.pop("label", algo), algo, target, code, settings, seed, **more)

    @property
    def key(self) -> str:
        """Differs whenever the data, the code or a setting does."""
        return digest(asdict(replace(self, target="")), versions())


def execute(job: Job, problems: dict[str, Problem]) -> tuple[Finished, bytes | None]:
    """The results, and the stored policy if it can be stored."""
    problem, agent = problems[job.problem], build(job.algo, job.target, job.settings)
    train, more = problem.task.train, {}
    if job.fold:
        held_out = train.folds(job.fold[1], strata=problem.strata) == job.fold[0]
        train, more = train.select(~held_out), {"validation": train.select(held_out)}
    started = time.perf_counter()
    policy = agent.fit(train, seed=job.seed, **more)
    seconds = time.perf_counter() - started
    curve = policy.history.tolist() if has_history(policy) else []
    fit = Fit(algo=job.label, seed=job.seed, settings=agent.settings, seconds=seconds, history=curve)
    if job.fold:
        return Finished(fits=[fit]), None
    fits = [_judged(fit, policy, job, problem)]
    for label, changes in job.variants.items():
        other = build(job.algo, job.target, job.settings | changes)
        variant = replace(policy, policy=other.restore(policy.schema, policy.arrays()))
        fits.append(_judged(fit.model_copy(update={"algo": label, "settings": other.settings}), variant, job, problem))
    if not is_storable(policy.policy):
        return Finished(fits=fits), None
    with tempfile.TemporaryDirectory() as folder:
        policy.save(Path(folder, "policy"))
        return Finished(fits=fits), Path(folder, "policy").read_bytes()


def _judged(fit: Fit, policy: FittedPolicy, job: Job, problem: Problem) -> Fit:
    evidence = problem.evaluator.evidence(policy)
    evaluation = problem.evaluator.judge(evidence)
    if job.paper_behaviour:
        evaluation.estimates["wis_paper"] = problem.evaluator.paper_wis(evidence, job.paper_behaviour)
    found = {
        "evaluation": evaluation,
        "truth": problem.truth(policy),
        "summary": summarise(evidence, job.timelines),
    }
    return fit.model_copy(update=found)
