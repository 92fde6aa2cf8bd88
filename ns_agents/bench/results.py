"""A run's results: put together, ranked, tabulated and written."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ns_agents.bench.runs.jobs import Problem, digest, versions
from ns_agents.bench.runs.records import Data, Failure, Fit, Run
from ns_agents.bench.spreadsheet import to_csv, write_csv
from ns_agents.ope.estimators import HEADLINE
from ns_agents.ope.harness import clinicians_return
from ns_agents.registry import LOGGED_POLICY
from ns_envs.errors import InputError
from ns_envs.files import PathLike

OUTPUTS = ("results.csv", "report.html", "run.json")
FIRST_COLUMNS = [
    "task",
    "algo",
    "seed",
    "estimator",
    "headline",
    "value",
    "low",
    "high",
    "ess",
    "verdict",
    "true_value",
]


def assemble(problem: Problem, fits: list[Fit], failures: list[Failure], settings: dict[str, Any]) -> Run:
    """Verdicts allow for every policy in the run. Policies without support are ranked last."""
    task, test = problem.task, problem.task.test
    ranked = []
    for fit in fits:
        assert fit.evaluation is not None
        evaluation = replace(fit.evaluation, comparisons=len(fits))
        unsupported = evaluation.verdict == "unsupported"
        rank = (unsupported, 0 if unsupported else -evaluation.value)
        ranked.append((rank, fit.model_copy(update={"evaluation": evaluation})))
    data = Data(
        task=task.name,
        origin=test.origin,
        source=test.source,
        fingerprint=task.fingerprint,
        train_stays=len(task.train),
        test_stays=len(test),
        features=list(test.schema.features),
        actions=list(test.schema.actions),
        notes=task.train.notes,
        action_shares=(np.bincount(test.actions, minlength=test.n_actions) / test.n_steps).tolist(),
        switches=float(test.switches.sum() / len(test)),
        clinicians=clinicians_return(test),
        clinicians_truth=problem.truth(None),
    )
    fits = [fit for _, fit in sorted(ranked, key=lambda pair: pair[0])]
    if not test.simulated:  # a message may quote a patient's data, so it stays in `errors/`
        failures = [failure.model_copy(update={"error": failure.error.partition(":")[0]}) for failure in failures]
    found = [(fit.algo, fit.seed, fit.settings, fit.policy_file, fit.evaluation) for fit in fits]
    run_id = digest(problem.fingerprint, settings, found, versions())
    return Run(id=run_id, settings=settings, versions=versions(), data=data, fits=fits, failures=failures)


def to_frame(run: Run) -> pd.DataFrame:
    """A row for each agent, seed and estimator, after the clinicians' own."""
    truth = run.data.clinicians_truth
    rows = [
        {"algo": LOGGED_POLICY, "seed": 0, "estimator": HEADLINE, **asdict(run.data.clinicians)}
        | {"verdict": "reference", "true_value": truth and truth.value, "true_error": truth and truth.error}
        | {"basis": "mean return", "switches": run.data.switches}
    ]
    for fit in run.fits:
        assert fit.evaluation is not None
        found, truth = fit.evaluation, fit.truth
        shared = {"algo": fit.algo, "seed": fit.seed, "verdict": found.verdict}
        shared |= {"true_value": truth and truth.value, "true_error": truth and truth.error}
        about = {"basis": found.basis, "note": found.reason, **asdict(found.diagnostics)}
        rows.append(shared | {"estimator": HEADLINE} | asdict(found.headline) | about)
        rows += [shared | {"estimator": name} | asdict(estimate) for name, estimate in found.estimates.items()]
    frame = pd.DataFrame(rows).assign(task=run.data.task, origin=run.data.origin)
    frame["headline"] = frame["estimator"] == HEADLINE
    return frame[FIRST_COLUMNS + [column for column in frame if column not in FIRST_COLUMNS]]


def read_run(folder: PathLike) -> Run:
    path = Path(folder, "run.json")
    if not path.is_file():
        raise InputError(f"{folder} holds no run.json, so it is not the folder of a run.")
    return Run.read(path)


def set_aside(folder: Path, names: tuple[str, ...]) -> None:
    """Move files that are about to be replaced into `earlier/`."""
    present = [folder / name for name in names if (folder / name).exists()]
    if present:
        shelf = folder / "earlier" / digest([path.read_bytes() for path in present])
        shelf.mkdir(parents=True, exist_ok=True)
        for path in present:
            path.replace(shelf / path.name)


def write_tables(tables: dict[str, pd.DataFrame], folder: Path) -> None:
    """CSV files by name. Earlier ones that differ are set aside."""
    earlier = {name: (folder / name).read_bytes() for name in tables if (folder / name).exists()}
    if any(text != to_csv(tables[name]).encode() for name, text in earlier.items()):
        set_aside(folder, tuple(tables))
    for name, table in tables.items():
        write_csv(table, folder / name)


def write_run(run: Run, folder: Path) -> None:
    """Another run's results in the same folder are set aside, never overwritten."""
    from ns_agents.bench.report import write_report

    same_run = False
    with suppress(InputError):
        same_run = read_run(folder).id == run.id
    if not same_run:
        set_aside(folder, OUTPUTS)
    run.write(folder / "run.json")
    write_csv(to_frame(run), folder / "results.csv")
    write_report([run], folder / "report.html")
