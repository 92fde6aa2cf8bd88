"""Jobs that a worker trains as one."""

import pytest

from ns_agents.bench.runs import execution
from ns_agents.bench.runs.groups import grouped
from ns_agents.bench.runs.jobs import Job, Problem
from ns_agents.bench.runs.runner import Runner
from ns_agents.bench.runs.workers import Pool, attempt
from ns_envs import load_task

BRIEF = {"hidden": 4, "max_updates": 4}


@pytest.fixture(scope="module")
def problem():
    return Problem(load_task("smart", n_patients=200))


def sizes(jobs, problem, n_workers):
    return [len(group) for group in grouped(jobs, {problem.fingerprint: problem}, n_workers)]


def runner_here(problem, out, received):
    problems = {problem.fingerprint: problem}

    def in_this_process(function, groups):
        for group in groups:
            received.append([job.seed for job in group])
            yield group, attempt(function, group, problems)

    return Runner(out, Pool(in_this_process, n_workers=1), problems, None)


def test_only_seeds_folds_and_learning_rates_of_one_of_our_neural_agents_are_grouped(problem):
    jobs = [
        Job.of(problem, "dqn", {}, 0),
        Job.of(problem, "dqn", {"learning_rate": 0.1}, 1),
        Job.of(problem, "dqn", {}, 0, fold=(1, 5)),
        Job.of(problem, "dqn", {"gamma": 0.5}, 0),
        Job.of(problem, "ddqn", {}, 0),
        *(Job.of(problem, algo, {}, seed) for algo in ("planner", "ns_agents.algos.dqn:DQN") for seed in (0, 1)),
    ]
    assert sizes(jobs, problem, n_workers=1) == [3, 1, 1, 1, 1, 1, 1]


def test_a_processors_groups_leave_no_worker_idle_and_a_gpus_never_depend_on_the_workers(problem, request):
    jobs = [Job.of(problem, "ns_dqn", {}, seed) for seed in range(5)]
    assert [sizes(jobs, problem, n_workers) for n_workers in (0, 1, 2, 9)] == [[5], [5], [3, 2], [1] * 5]
    request.getfixturevalue("like_a_gpu")
    assert sizes(jobs, problem, 1) == sizes(jobs, problem, 9) == [5]


def test_each_fit_of_a_group_has_its_own_record_and_policy_and_is_never_repeated(problem, tmp_path):
    received = []
    run_jobs = runner_here(problem, tmp_path, received)
    jobs = [Job.of(problem, "ns_dqn", BRIEF, seed) for seed in range(4)]
    run_jobs(jobs[1:3])
    fits = [fit for [fit] in run_jobs(jobs)]
    assert received == [[1, 2], [0, 3]]
    assert [fit.seed for fit in fits] == [0, 1, 2, 3]
    assert len({run_jobs.policy_of(fit) for fit in fits}) == 4


def test_a_fit_that_diverges_fails_alone(problem, tmp_path):
    run_jobs = runner_here(problem, tmp_path, [])
    jobs = [Job.of(problem, "dqn", BRIEF | {"learning_rate": rate}, seed) for seed, rate in enumerate((0.01, 1e30))]
    assert [len(fits) for fits in run_jobs(jobs)] == [1, 0]
    [failure] = run_jobs.failures
    assert failure.seed == 1 and "diverged" in failure.error


def test_a_fit_that_cannot_be_judged_fails_alone_and_nothing_is_trained_again(problem, tmp_path, monkeypatch):
    monkeypatch.setattr(execution, "clinical_findings", lambda *_, **__: 1 / 0)
    received = []
    jobs = [Job.of(problem, "dqn", BRIEF, seed, explained=seed == 0) for seed in range(2)]
    assert [len(fits) for fits in runner_here(problem, tmp_path, received)(jobs)] == [0, 1]
    assert received == [[0, 1]]
