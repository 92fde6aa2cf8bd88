"""The flags that say which data to use and what its columns mean, shared by the commands."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ns_agents.bench.cli import assignments

if TYPE_CHECKING:
    from ns_envs.task import Task


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _payoff(text: str) -> dict[str, str]:
    pairs = (pair.rpartition("=") for pair in _names(text))
    return {label: reward for label, _, reward in pairs}


def _bins(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            "this is a number of bins. Edges go in the --columns file: dose_bins = { COLUMN = [0.1, 0.2] }"
        ) from None


COLUMN: dict[str, Any] = {"metavar": "COLUMN"}
COLUMNS: dict[str, Any] = {"metavar": "A,B", "type": _names}
SWITCH: dict[str, Any] = {"action": "store_true", "default": None}
# Each flag is a keyword of `read_table`.
TABLE_FLAGS: dict[str, tuple[dict[str, Any], str]] = {
    "patient": (COLUMN, "the patient id"),
    "stay": (COLUMN, "the stay id, if a patient can have several"),
    "step": (COLUMN, "the step number or time"),
    "action": (COLUMNS, "the action, or the doses to bin"),
    "reward": (COLUMN, "each step's reward"),
    "outcome": (COLUMNS, "the final outcome, paid on the last step; in a trial, one column or one a stage"),
    "propensity": (COLUMN, "the recorded chance of the logged action"),
    "terminated": (COLUMN, "false on the last row of a stay that was cut off"),
    "payoff": (
        {"metavar": "LABEL=REWARD,...", "type": _payoff},
        "each outcome's reward, such as 0=100,1=-100",
    ),
    "lower_is_better": (SWITCH, "the reward or outcome is a cost"),
    "n_actions": ({"metavar": "N", "type": int}, "actions are the whole numbers below N"),
    "actions": (COLUMNS, "every action's label, in order"),
    "dose_bins": (
        {"metavar": "N", "type": _bins},
        "bin each dose into none and N quantiles of the training doses",
    ),
    "next_action": (SWITCH, "pair each row's observations with the next row's action"),
    "features": (
        COLUMNS,
        "the features (default: the other columns, less the outcome); in a trial, baseline ones",
    ),
    "categorical": (COLUMNS, "features whose numbers are categories"),
    "ignore": (COLUMNS, "columns to leave out"),
    "forward_fill": (SWITCH, "carry a feature's last value over gaps within a stay"),
    "stages": (COLUMNS, "a trial with one row a patient: the treatment column of each stage"),
    "tailor": (COLUMNS, "in a trial, what the second treatment may depend on, such as response"),
    "interim": (COLUMNS, "in a trial, other features measured before the second stage"),
    "simulated": (SWITCH, "label the table as simulated, not real"),
    "sheet": ({"metavar": "NAME"}, "the sheet of a workbook"),
    "encoding": ({"metavar": "NAME"}, "the text encoding (default: UTF-8, or by byte-order mark)"),
    "decimal": ({"metavar": "MARK"}, "the decimal mark, where 1,234 is ambiguous"),
    "date_format": ({"metavar": "FORMAT"}, "such as %%d/%%m/%%Y, where 01/02/2024 is ambiguous"),
}


def add_table_arguments(parser: argparse.ArgumentParser, only: tuple[str, ...] = ()) -> None:
    group = parser.add_argument_group("the columns of your own table")
    group.add_argument("--columns", metavar="FILE.toml", help="these settings in a file; flags override it")
    for name in only or TABLE_FLAGS:
        how, summary = TABLE_FLAGS[name]
        group.add_argument("--" + name.replace("_", "-"), help=summary, **how)


def add_task_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", help="sepsis, oxygen or smart (default: sepsis, or with a file your own table)")
    parser.add_argument(
        "--task-set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a simulator or reader setting, such as stickiness=0.7; repeatable",
    )


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    add_task_arguments(parser)
    parser.add_argument("--data", metavar="PATH", help="a table or the task's own files (default: simulate)")
    parser.add_argument("--patients", type=int, metavar="N", help="the size of a simulated cohort")
    add_table_arguments(parser)


def table_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `read_table` that the flags and the columns file give."""
    flags = {name: value for name in TABLE_FLAGS if (value := getattr(args, name, None)) is not None}
    if args.columns is None:
        return flags
    from ns_envs.readers.table.layout import with_columns_file

    return with_columns_file(flags | {"columns": args.columns})


def load(args: argparse.Namespace, *, seed: int = 0, n_patients: int | None = None) -> "Task":
    """The task that the flags describe. `n_patients` applies when `--patients` is absent."""
    from ns_envs.errors import InputError
    from ns_envs.task import Task
    from ns_envs.tasks.loading import load_task

    table = table_settings(args)
    settings = dict(map(assignments.parse, args.task_set))
    patients = getattr(args, "patients", None)
    if args.data is None:
        if needing_a_file := table.keys() - {"simulated"}:
            flag = min(needing_a_file).replace("_", "-")
            raise InputError(f"--{flag} describes a table. Name its file with --data.")
        n_patients = n_patients if patients is None else patients
        return load_task(args.task or "sepsis", seed=seed, n_patients=n_patients, **settings)
    from ns_envs.readers.table.layout import existing
    from ns_envs.readers.table.reading import read_task

    if patients is not None:
        raise InputError("--patients sets the size of a simulated cohort, so it cannot go with --data.")
    path = existing(args.data)
    simulated = table.pop("simulated", False)
    if args.task is None:
        return read_task(path, seed=seed, **(table | settings | {"simulated": simulated}))
    task = load_task(args.task, data=path, seed=seed, **(table | settings))
    if simulated:
        return Task(task.name, task.train.replace(simulated=True), task.test.replace(simulated=True))
    return task


def output_path(out: str, source: str) -> Path:
    """The CSV file that `--out` names, which must not be the table at `source`."""
    from ns_envs.errors import InputError
    from ns_envs.readers.table.layout import existing

    if Path(out).suffix.lower() not in (".csv", ""):
        raise InputError(f"--out writes CSV, so name it {Path(out).with_suffix('.csv')}. Spreadsheets open that.")
    if Path(out).exists() and Path(out).samefile(existing(source)):
        raise InputError(f"--out {out} would overwrite the table that was read.")
    return Path(out)
