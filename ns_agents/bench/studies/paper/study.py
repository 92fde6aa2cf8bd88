"""Running the experiment."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from ns_agents.bench import results
from ns_agents.bench.runs import plan
from ns_agents.bench.runs.jobs import Job, Problem
from ns_agents.bench.runs.records import Run
from ns_agents.bench.runs.runner import Runner
from ns_agents.bench.runs.search import Settings, search
from ns_agents.bench.studies.paper import protocol as paper
from ns_envs.cohort import Cohort
from ns_envs.scaling import Scaler
from ns_envs.task import Task
from ns_envs.tasks.loading import load_task


def paper_strata(cohort: Cohort) -> np.ndarray:
    """Groups for the folds: by outcome, and by each of age, gender and readmission that the cohort has."""
    named = [name.lower() in ("age", "gender", "re_admission") for name in cohort.schema.features]
    traits = np.column_stack([cohort.returns(), Scaler.fit(cohort.obs).fill(cohort.obs[cohort.first_rows])[:, named]])
    return np.dot(traits > traits.mean(axis=0), 2 ** np.arange(traits.shape[1]))


def problems(protocol: paper.Protocol, oxygen_data: Any, sepsis_data: Any) -> dict[str, Problem]:
    """The two tasks of Table 1, then the sweep's variations of simulated sepsis."""

    def problem(task: Task) -> Problem:
        return Problem(task, strata=paper_strata(task.train))

    size = protocol.n_patients
    found = {"oxygen": problem(load_task("oxygen", oxygen_data, n_patients=size))}
    found["sepsis"] = problem(load_task("sepsis", sepsis_data, n_patients=size))
    return found | {world_name(world): problem(load_task("sepsis", n_patients=size, **world)) for world in paper.SWEEP}


def world_name(world: dict[str, float]) -> str:
    return "-".join(f"{key}-{value:g}" for key, value in world.items())


@dataclass
class Study:
    protocol: paper.Protocol
    problems: dict[str, Problem]
    run_jobs: Runner
    device: str | None

    def base_settings(self, algo: str) -> Settings:
        training = self.protocol.training if "max_updates" in plan.setting_names(algo) else {}
        return plan.shared_settings(algo, False, self.device) | training

    def tuned_settings(self, task: str, algo: str) -> Settings:
        """The point of Table 5's grid with the lowest mean validation loss. No test stay is read."""
        base = self.base_settings(algo)
        if self.protocol.trials == 0 or algo not in paper.PAPER_AGENTS:
            return base
        repeats = list(product(self.protocol.seeds, range(paper.FOLDS)))

        def losses(trials: list[Settings]) -> list[float]:
            jobs = [
                Job.of(self.problems[task], algo, base | trial, seed, fold=(fold, paper.FOLDS))
                for trial in trials
                for seed, fold in repeats
            ]
            best = [min(epoch[2] for epoch in fits[0].history) if fits else np.inf for fits in self.run_jobs(jobs)]
            return np.reshape(best, (len(trials), -1)).mean(axis=1).tolist()

        space = {name: values for name, values in paper.GRID.items() if name in plan.setting_names(algo)}
        return base | search(space, losses, self.protocol.trials)[0][1]

    def jobs(self, name: str, algo: str, settings: Settings, **more: Any) -> list[tuple[str, Job]]:
        return [(name, Job.of(self.problems[name], algo, settings, seed, **more)) for seed in self.protocol.seeds]

    def run(self) -> dict[str, Run]:
        """A run for each problem."""
        jobs: list[tuple[str, Job]] = []
        chosen: dict[tuple[str, str], Settings] = {}
        for task, algo in product(paper.BEHAVIOUR, paper.PAPER_AGENTS + paper.OTHER_AGENTS):
            chosen[task, algo] = self.tuned_settings(task, algo)
            nurses = paper.NURSES if "nurse" in plan.setting_names(algo) else {}
            variants = {f"{algo}, {label}": {"nurse": nurse} for label, nurse in nurses.items()}
            jobs += self.jobs(task, algo, chosen[task, algo], variants=variants, paper_behaviour=paper.BEHAVIOUR[task])
        for world in paper.SWEEP:
            name, settings = world_name(world), chosen["sepsis", "ns_dqn"]
            alone = {"ns_dqn, specialist alone": {"nurse": "absent"}}
            jobs += self.jobs(name, "ns_dqn", settings, variants=alone)
            jobs += self.jobs(name, "dqn", chosen["sepsis", "dqn"]) + self.jobs(name, "continue", {})[:1]
            for label, change in paper.ABLATIONS.items() if world in paper.ABLATED_WORLDS else []:
                jobs += self.jobs(name, "ns_dqn", settings | change, label=f"ns_dqn, {label}")
        found = self.run_jobs([job for _, job in jobs])
        runs = {}
        for name, problem in self.problems.items():
            fits = [fit for (owner, _), own in zip(jobs, found, strict=True) if owner == name for fit in own]
            runs[name] = results.assemble(problem, fits, self.run_jobs.failures, {"protocol": self.protocol.name})
        return runs
