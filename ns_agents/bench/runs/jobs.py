"""One fit and its evaluation, as a worker does it."""

import tempfile
import time
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ns_agents import registry
from ns_agents.bench.runs.digests import digest, versions
from ns_agents.bench.runs.plugin_code import code_digest
from ns_agents.bench.runs.records import Finished, Fit
from ns_agents.bench.runs.summaries import summarise
from ns_agents.fitted import FittedPolicy, build
from ns_agents.ope.harness import Evaluator
from ns_agents.protocol import has_history, is_storable
from ns_envs.rollout import TrueValue, true_value
from ns_envs.task import Task

# The true value is a mean over about this many simulated steps, within limits on the number of patients.
TRUTH_STEPS = 200_000
MIN_TRUTH_PATIENTS = 1_000
MAX_TRUTH_PATIENTS = 20_000


class Problem:
    """A task as workers hold it, with the evaluator that each fits once.

    Args:
        task: The training and test stays, and the true simulator if there is one.
        strata: A group for each training stay, which the folds of a search keep in balance.
    """

    def __init__(self, task: Task, strata: np.ndarray | None = None) -> None:
        self.task = task
        self.strata = strata
        self.has_real_patients = not (task.train.simulated and task.test.simulated)
        simulator = task.simulator.source if task.simulator else None
        # A policy stores its schema, and a verdict depends on what was declared.
        meaning = (asdict(task.train.schema), asdict(task.test.declared))
        self.fingerprint = digest(task.fingerprint, simulator, task.train.origin, task.test.origin, meaning)

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.task.test, training=self.task.train)

    def truth(self, policy: FittedPolicy | None) -> TrueValue | None:
        """The true value of a policy, or of the clinicians if it is None. None without a simulator."""
        if not self.task.simulator:
            return None
        wanted = TRUTH_STEPS / self.task.test.lengths.mean()
        n_patients = int(np.clip(wanted, MIN_TRUTH_PATIENTS, MAX_TRUTH_PATIENTS))
        return true_value(policy, self.task.simulator, n_patients=n_patients)


@dataclass(frozen=True)
class Job:
    """One agent to train and evaluate. Make it with `Job.of`.

    Attributes:
        problem: The fingerprint of the problem.
        label: The name that its results go by.
        algo: The agent's name in the registry.
        target: Where a worker finds the agent's class.
        code: A digest of a plugin's code, and of its settings with their defaults.
        settings: The settings that differ from the defaults.
        seed: The seed of training.
        fold: With `(k, n)` it validates on fold k of n of the training stays, and never touches the test stays.
        variants: Other settings under which to evaluate the same trained weights, by label.
        paper_behaviour: The behaviour model for the NurSpecialist paper's WIS, if that is wanted too.
        timelines: How many stays to keep for the report.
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
    def of(
        cls, problem: Problem, algo: str, settings: dict[str, Any], seed: int, label: str | None = None, **options: Any
    ) -> "Job":
        """Makes the agent once, so that a wrong name or setting fails before any training."""
        target = registry.find(algo)
        agent = build(algo, target, settings)
        code = digest(code_digest(registry.module_of(target)), agent.settings)
        if isinstance(target, str) and ".py:" in target:
            file, _, name = target.rpartition(":")
            source = Path(file).expanduser().resolve()  # workers may start in another folder
            target = f"{source}:{name}"
        return cls(problem.fingerprint, label or algo, algo, target, code, settings, seed, **options)

    @property
    def key(self) -> str:
        """Differs whenever the data, the code or a setting does, but not when a plugin's file only moves."""
        return digest(asdict(replace(self, target="")), versions())


def execute(job: Job, problems: dict[str, Problem]) -> tuple[Finished, bytes | None]:
    """The results, and the stored policy if it can be stored."""
    problem = problems[job.problem]
    policy, fit = _train(job, problem)
    if job.fold:
        return Finished(fits=[fit]), None
    fits = [_evaluated(fit, policy, job, problem)]
    for label, changes in job.variants.items():
        agent = build(job.algo, job.target, job.settings | changes)
        variant = replace(policy, policy=agent.restore(policy.schema, policy.arrays()))
        relabelled = fit.model_copy(update={"algo": label, "settings": agent.settings})
        fits.append(_evaluated(relabelled, variant, job, problem))
    return Finished(fits=fits), _file_content(policy)


def _train(job: Job, problem: Problem) -> tuple[FittedPolicy, Fit]:
    agent = build(job.algo, job.target, job.settings)
    train = problem.task.train
    options = {}
    if job.fold:
        fold, n_folds = job.fold
        held_out = train.folds(n_folds, strata=problem.strata) == fold
        options["validation"] = train.select(held_out)
        train = train.select(~held_out)
    started = time.perf_counter()
    policy = agent.fit(train, seed=job.seed, **options)
    seconds = time.perf_counter() - started
    history = policy.history.tolist() if has_history(policy) else []
    return policy, Fit(algo=job.label, seed=job.seed, settings=agent.settings, seconds=seconds, history=history)


def _evaluated(fit: Fit, policy: FittedPolicy, job: Job, problem: Problem) -> Fit:
    evidence = problem.evaluator.evidence(policy)
    evaluation = problem.evaluator.judge(evidence)
    if job.paper_behaviour:
        evaluation.estimates["wis_paper"] = problem.evaluator.paper_wis(evidence, job.paper_behaviour)
    truth = problem.truth(policy)
    summary = summarise(evidence, job.timelines)
    return fit.model_copy(update={"evaluation": evaluation, "truth": truth, "summary": summary})


def _file_content(policy: FittedPolicy) -> bytes | None:
    """The policy's file, to send back from a worker that may share no disk with the command."""
    if not is_storable(policy.policy) or policy.exposes_patients:
        return None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "policy")
        policy.save(path)
        return path.read_bytes()
