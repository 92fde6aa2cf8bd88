"""A group of jobs, as a worker does them."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

from ns_agents import registry
from ns_agents.bench.runs.groups import Group
from ns_agents.bench.runs.jobs import Job, Problem
from ns_agents.bench.runs.records import Finished, Fit
from ns_agents.bench.runs.stored_policies import shareable_settings
from ns_agents.bench.runs.summaries import summarise
from ns_agents.bench.runs.workers import Crash, attempt
from ns_agents.clinical.findings import clinical_findings
from ns_agents.fitted import FittedPolicy, build
from ns_agents.loading import load
from ns_agents.many_fits import fit_many
from ns_agents.ope.folds import FoldPolicies
from ns_agents.protocol import has_history, is_storable
from ns_envs.cohort import Cohort

Result = tuple[Finished, bytes | None]  # with the policy's file, if there is one to store


def execute(group: Group, problems: dict[str, Problem]) -> list[Result | Crash]:
    """The result of each job. One that fails after training does not take the others with it."""
    first = group[0]
    problem = problems[first.problem]
    if first.stored:
        return [(Finished(fits=[_judge_stored(first, problem)]), None)]
    if first.parts:
        return [(Finished(fits=[_judge_folds(first, problem)]), None)]
    trained = zip(group, _train(group, problem), strict=True)
    return [attempt(_finish, job, problem, policy, fit) for job, (policy, fit) in trained]


def _train(group: Group, problem: Problem) -> list[tuple[FittedPolicy, Fit]]:
    """Each fit is charged an equal share of the time."""
    agents = [build(job.algo, job.target, job.settings) for job in group]
    cohorts, validations = zip(*(_stays(job, problem) for job in group), strict=True)
    started = time.perf_counter()
    policies = fit_many(agents, cohorts, seed=[job.seed for job in group], validation=validations)
    seconds = (time.perf_counter() - started) / len(group)
    return [(policy, _record(job, policy, seconds)) for job, policy in zip(group, policies, strict=True)]


def _stays(job: Job, problem: Problem) -> tuple[Cohort, Cohort | None]:
    """Those that a job learns from, and any that it is given to stop early on."""
    if job.trial:
        learning, _ = problem.search_split(job.held_out)
        return learning, None
    if not job.fold:
        return problem.training(job.held_out), None
    fold, n_folds = job.fold
    train = problem.task.train
    held_out = train.folds(n_folds, strata=problem.strata) == fold
    return train.select(~held_out), train.select(held_out)


def _record(job: Job, policy: FittedPolicy, seconds: float) -> Fit:
    choice = getattr(policy, "choice", "")
    return Fit(
        algo=job.label,
        seed=job.seed,
        settings=policy.settings,
        seconds=seconds,
        history=policy.history.tolist() if has_history(policy) else [],
        choice=choice if isinstance(choice, str) else "",
    )


def _finish(job: Job, problem: Problem, policy: FittedPolicy, fit: Fit) -> Result:
    if job.trial:
        return Finished(fits=[fit.model_copy(update={"evaluation": problem.validator(job.held_out)(policy)})]), None
    if job.only_trains:
        return Finished(fits=[fit]), None if job.fold else _file_content(policy)
    fits = [_evaluated(fit, [policy], job, problem)]
    for label, changes in job.variants.items():
        agent = build(job.algo, job.target, job.settings | changes)
        variant = replace(policy, policy=agent.restore(policy.schema, policy.arrays()))
        relabelled = fit.model_copy(update={"algo": label, "settings": agent.settings})
        fits.append(_evaluated(relabelled, [variant], job, problem))
    return Finished(fits=fits), _file_content(policy)


def _judge_stored(job: Job, problem: Problem) -> Fit:
    [content] = job.files
    assert content
    policy = _opened(content, job)
    settings = shareable_settings(policy.settings)
    fit = Fit(algo=job.label, seed=job.seed, settings=settings, seconds=0, history=[], stored=job.stored)
    return _evaluated(fit, [policy], job, problem)


def _judge_folds(job: Job, problem: Problem) -> Fit:
    """The fit lists only the folds that were trained here. The command has the records of the others."""
    policies = []
    trained_here = []
    for part, content in zip(job.parts, job.files, strict=True):
        if content:
            policy = _opened(content, part)
        else:
            [(policy, fit)] = _train((part,), problem)
            trained_here.append(fit)
        policies.append(policy)
    settings = build(job.algo, job.target, job.settings).settings
    fit = Fit(algo=job.label, seed=job.seed, settings=settings, seconds=0, history=[], folds=trained_here)
    return _evaluated(fit, policies, job, problem)


def _evaluated(fit: Fit, policies: list[FittedPolicy], job: Job, problem: Problem) -> Fit:
    """With one policy for each fold, or a single one for all the stays."""
    evaluator = problem.evaluator
    evidence = evaluator.evidence(FoldPolicies(policies, problem.fold_of_stay) if job.parts else policies[0])
    evaluation = evaluator.judge(evidence)
    if job.paper_behaviour:
        evaluation.estimates["wis_paper"] = evaluator.paper_wis(evidence, job.paper_behaviour)
    # A stored policy may order its features or actions otherwise than the simulator does.
    runs_in_simulator = policies[0].schema == problem.judged.schema
    truth = problem.mean_truth(policies) if runs_in_simulator else None
    summary = summarise(evidence, job.timelines, problem.judged)
    clinical = clinical_findings(evidence, evaluator, evaluation=evaluation) if job.explained else None
    return fit.model_copy(update={"evaluation": evaluation, "truth": truth, "summary": summary, "clinical": clinical})


def _file_content(policy: FittedPolicy) -> bytes | None:
    """The policy's file, to send back from a worker that may share no disk with the command."""
    if not is_storable(policy.policy) or policy.exposes_patients:
        return None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "policy")
        policy.save(path)
        return path.read_bytes()


def _opened(content: bytes, job: Job) -> FittedPolicy:
    """The policy in a file that the command sent. A worker knows no name that the command registered."""
    if isinstance(job.target, str):
        agent = job.target
    else:
        agent = job.algo
        registry.register(agent, job.target)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "policy")
        path.write_bytes(content)
        return load(path, agent=agent)
