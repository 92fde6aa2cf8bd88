import inspect

import pytest

import ns_envs
from ns_envs.tasks.oxygen import FailureRule

DOCUMENTED = """FittedModel NurseSpecialist NurseSpecialistAEC Task draw_cohort from_minari to_minari load_simulator
    load_task replay_env simulator_env true_value"""


@pytest.mark.parametrize("called", [FailureRule, *(getattr(ns_envs, name) for name in DOCUMENTED.split())])
def test_a_docstring_describes_every_argument(called):
    assert [name for name in inspect.signature(called).parameters if f"{name}: " not in called.__doc__] == []


def test_tasks_and_results_print_on_one_short_line():
    task = ns_envs.load_task("smart", n_patients=100)
    assert repr(task) == "Task('smart', 80 training and 20 test stays, simulated)"
    results = [
        task.simulator,
        task.simulator.mdp,
        task.simulator.optimal_policy(),
        ns_envs.true_value(None, task.simulator, n_patients=10),
        ns_envs.FittedModel(task.train),
        ns_envs.Scaler.fit(task.train.obs),
        FailureRule(),
    ]
    assert [shown for shown in map(repr, results) if len(shown) > 80 or "\n" in shown or "0x" in shown] == []
