"""The data as workers hold it, and the description of one piece of work on it."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from ns_agents import registry
from ns_agents.bench.runs.digests import digest, versions
from ns_agents.bench.runs.plugin_code import code_digest
from ns_agents.fitted import build
from ns_agents.ope.harness import Evaluator
from ns_envs.cohort import Cohort
from ns_envs.policy import Policy
from ns_envs.rollout import TrueValue, true_value
from ns_envs.task import Task

# The true value is a mean over about this many simulated steps, within limits on the number of patients.
TRUTH_STEPS = 200_000
MIN_TRUTH_PATIENTS = 1_000
MAX_TRUTH_PATIENTS = 20_000
# The share of the training patients on whom a search compares settings. Fewer could tell almost no two apart.
VALIDATION_SHARE = 0.25


class Problem:
    """A task as workers hold it, with the evaluator that each fits once.

    Args:
        task: The training and test stays, and the true simulator if there is one.
        strata: A group for each training stay, which the folds of the paper's search keep in balance.
        folds: With a number, the training and test stays are pooled and dealt into so many folds.
        seed: Deals those folds, and draws a search's validation patients.
    """

    def __init__(self, task: Task, strata: np.ndarray | None = None, folds: int | None = None, seed: int = 0) -> None:
        self.task = task
        self.strata = strata
        self.folds = folds
        self.seed = seed
        self.has_real_patients = not (task.train.simulated and task.test.simulated)
        simulator = task.simulator.source if task.simulator else None
        # A policy stores its schema, and a verdict depends on what was declared.
        meaning = (asdict(task.train.schema), asdict(task.test.declared))
        origins = (task.train.origin, task.test.origin)
        self.fingerprint = digest(task.fingerprint, simulator, origins, meaning, folds, seed)
        self._validators: dict[int | None, Evaluator] = {}

    @cached_property
    def judged(self) -> Cohort:
        """The stays on which policies are evaluated: with folds all of them, and otherwise the test stays."""
        return self.task.pooled if self.folds else self.task.test

    @cached_property
    def fold_of_stay(self) -> np.ndarray:
        assert self.folds
        return self.judged.folds(self.folds, seed=self.seed)

    @property
    def other_stays(self) -> Cohort | None:
        """Those that are not judged, from which the evaluation's models may learn too."""
        return None if self.folds else self.task.train

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.judged, training=self.other_stays)

    def training(self, held_out: int | None) -> Cohort:
        """The stays outside a fold, or without one the task's training stays."""
        return self.task.train if held_out is None else self.judged.select(self.fold_of_stay != held_out)

    @property
    def largest_training(self) -> Cohort:
        """The stays that every fit's training stays are among."""
        return self.judged if self.folds else self.task.train

    def search_split(self, held_out: int | None) -> tuple[Cohort, Cohort]:
        """Those training stays in two parts: for a search's trials to learn from, and to be compared on."""
        return self.training(held_out).split(VALIDATION_SHARE, seed=self.seed)

    def validator(self, held_out: int | None) -> Evaluator:
        """The evaluator of a search's trials. Folds are searched in turn, so only the latest is kept."""
        if held_out not in self._validators:
            learning, validation = self.search_split(held_out)
            self._validators = {held_out: Evaluator(validation, training=learning)}
        return self._validators[held_out]

    def truth(self, policy: Policy | None) -> TrueValue | None:
        """The true value of a policy, or of the clinicians if it is None. None without a simulator."""
        return self.mean_truth([policy])

    def mean_truth(self, policies: Sequence[Policy | None]) -> TrueValue | None:
        """The mean of some policies' true values. They share out the simulated patients, and no two treat the same."""
        if not self.task.simulator:
            return None
        wanted = TRUTH_STEPS / self.task.test.lengths.mean()
        n_patients = int(np.clip(wanted, MIN_TRUTH_PATIENTS, MAX_TRUTH_PATIENTS))
        each = max(n_patients // len(policies), 2)
        truths = [
            true_value(policy, self.task.simulator, n_patients=each, seed=seed) for seed, policy in enumerate(policies)
        ]
        error = math.hypot(*(truth.error for truth in truths)) / len(truths)
        return TrueValue(fmean(truth.value for truth in truths), error)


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
        tested: Whether the policy of such a fold is evaluated on the test stays after all.
        variants: Other settings under which to evaluate the same trained weights, by label.
        paper_behaviour: The behaviour model for the NurSpecialist paper's WIS, if that is wanted too.
        timelines: How many stays to keep for the report.
        explained: Whether to work out the policy's rule, subgroups and trial size too.
        held_out: The fold of the problem that it never sees. Unless it is a trial, it only trains.
        trial: Whether it is a trial of a search, which is evaluated on part of its training stays.
        parts: The job of each fold. This one judges their policies together, and trains those that were not stored.
        stored: The digest of a policy's file, which is evaluated in place of any training.
        files: The content of that file, or of each part's if it has one.
    """

    problem: str
    label: str
    algo: str
    target: registry.Target
    code: str
    settings: dict[str, Any]
    seed: int
    fold: tuple[int, int] | None = None
    tested: bool = False
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)
    paper_behaviour: str | None = None
    timelines: int = 0
    explained: bool = False
    held_out: int | None = None
    trial: bool = False
    parts: tuple["Job", ...] = ()
    stored: str | None = None
    files: tuple[bytes | None, ...] = field(default=(), repr=False)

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

    @cached_property
    def key(self) -> str:
        """Differs whenever the data, the code or a setting does, but not when a file only moves."""
        own = asdict(replace(self, target="", parts=(), files=()))
        return digest(own, [part.key for part in self.parts], versions())

    @property
    def only_trains(self) -> bool:
        """Whether its fit has no evaluation."""
        return (self.fold is not None and not self.tested) or (self.held_out is not None and not self.trial)
