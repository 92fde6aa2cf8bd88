"""The same work in two checkouts of this project. Each turn is a new process that imports from one of them."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .timing import Trial

THIS_CHECKOUT = Path(__file__).parents[2]
UPDATES = 200
# The defaults of version 0.1.0, which both sides are given.
THREE_SEEDS = f"""
import sys, time, ns_agents, ns_envs
cohort = ns_envs.load_task("oxygen", sys.argv[1]).train
settings = dict(hidden=64, learning_rate=0.001, target_period=20)
ns_agents.make("ns_dqn", max_updates=1, **settings).fit(cohort)
agent = ns_agents.make("ns_dqn", max_updates={UPDATES}, **settings)
start = time.process_time()
if hasattr(ns_agents, "fit_many"):
    ns_agents.fit_many(agent, cohort, seed=range(3))
else:
    [agent.fit(cohort, seed=seed) for seed in range(3)]
print(time.process_time() - start)
"""


def _python(checkout: Path, *arguments: str | Path) -> str:
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True, env=environment, cwd=folder).stdout


def three_seeds(checkout: Path, data: Path) -> Trial:
    """Whole fits on the real stays, with their pre-training and validation."""
    return lambda: float(_python(checkout, "-c", THREE_SEEDS, data.resolve()))


def main_job(checkout: Path) -> Trial:
    """What `make run` does, by the clock on the wall, with every core and each side's own defaults."""

    def trial() -> float:
        start = time.perf_counter()
        _python(checkout, checkout.resolve() / "benchmarks" / "run.py", "--algos", "ns_dqn,cql,ddpg")
        return time.perf_counter() - start

    return trial
