"""How the agents' defaults were chosen: the same number of Optuna trials each, on cohort seeds never reported.

The score is the true value on simulated sepsis. Users have no such truth for their own data; `ns-bench paper
--trials` searches on validation stays instead.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ns_agents.bench.cli import terminal
from ns_agents.bench.cli.work_options import add_work_arguments, positive
from ns_agents.bench.runs import runner
from ns_agents.bench.runs.jobs import Job, Problem
from ns_agents.bench.runs.search import Settings, search
from ns_envs import load_task

OUT = "runs/tune"
FIRST_TUNING_SEED = 1000
RATES = {"learning_rate": (3e-4, 1e-3, 3e-3)}
STOPPING = {"patience": (10, None)}
SPACES: dict[str, dict[str, tuple[Any, ...]]] = {
    "planner": {"min_count": (4, 6, 8), "shrinkage": (100, 300, 1000), "pessimism": (0, 0.2)},
    "ns_safe": RATES | {"hidden": (64, 128, 256)},
    "cql": RATES | STOPPING | {"alpha": (0.01, 0.03, 0.1, 0.3), "hidden": (128, 256)},
    "bcq": RATES | STOPPING | {"action_flexibility": (0.03, 0.1, 0.3), "hidden": (128, 256)},
    "d3_dqn": RATES | STOPPING | {"target_period": (50, 200), "hidden": (128, 256)},
    "dqn": RATES | STOPPING | {"target_period": (20, 100), "gamma": (0.95, 0.99)},
    "ns_dqn": RATES | STOPPING | {"target_period": (20, 100), "gamma": (0.95, 0.99)},
    "ddpg": RATES | STOPPING | {"logit_penalty": (1e-4, 1e-3, 1e-2)},
    "sb3_dqn": RATES | {"hidden": (64, 128, 256), "exploration": (0.05, 0.2)},
    "sb3_ppo": RATES | {"hidden": (64, 128, 256), "max_updates": (2000, 6000)},
}


def losses(run_jobs: runner.Runner, problems: list[Problem], algo: str, trials: list[Settings]) -> list[float]:
    """Each trial's mean true value, negated. A fit that fails makes it infinite."""
    finished = run_jobs([Job.of(problem, algo, trial, seed=0) for trial in trials for problem in problems])
    values = [fits[0].truth.value if fits and fits[0].truth else -np.inf for fits in finished]
    mean_values = np.reshape(values, (len(trials), len(problems))).mean(axis=1)
    return (-mean_values).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algos", nargs="+", choices=SPACES, default=list(SPACES))
    parser.add_argument("--trials", type=positive, default=8)
    parser.add_argument("--cohorts", type=positive, default=1)
    add_work_arguments(parser, OUT)
    args = parser.parse_args()
    console = terminal.plain_console()
    problems = [Problem(load_task("sepsis", seed=FIRST_TUNING_SEED + n)) for n in range(args.cohorts)]
    with runner.running(problems, Path(args.out or OUT), args.workers, args.cluster) as run_jobs:
        for algo in args.algos:
            for loss, settings in search(SPACES[algo], partial(losses, run_jobs, problems, algo), args.trials):
                console.print(f"{algo:<10} {-loss:6.2f} {settings}")


if __name__ == "__main__":
    main()
