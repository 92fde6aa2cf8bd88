"""`ns-bench recommend`: a stored policy's treatment probabilities for each row of a table."""

import argparse
import sys
from pathlib import Path

from ns_agents.bench.cli import data_options

FLAGS = ("patient", "stay", "step", "action", "sheet", "encoding", "decimal", "date_format")
DECIMALS = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", help="a stored policy")
    parser.add_argument("file", help="a table with the columns that the policy was trained on")
    parser.add_argument("--out", metavar="FILE.csv", help="where to write the CSV (default: print it)")
    data_options.add_table_arguments(parser, only=FLAGS)


def main(args: argparse.Namespace) -> int:
    import numpy as np
    import pandas as pd

    from ns_agents.bench.spreadsheet import to_csv, write_csv
    from ns_agents.fitted import load
    from ns_agents.protocol import has_roles
    from ns_agents.team import logged_requests
    from ns_envs.errors import InputError
    from ns_envs.policy import logged_probs
    from ns_envs.readers.table.actions import spelled_actions
    from ns_envs.readers.table.new_rows import read_new_rows

    out = args.out and data_options.output_path(args.out, args.file)
    if (folder := Path(args.policy)).is_dir():
        stored = "".join(f"\n  {path}" for path in sorted([*folder.glob("*.npz"), *folder.glob("policies/*.npz")]))
        raise InputError(
            f"{folder} is a folder. " + (f"Name one of its policies:{stored}" if stored else "It holds no policy.")
        )
    policy = load(args.policy)
    settings = {name: value for name, value in data_options.table_settings(args).items() if name in FLAGS}
    rows = read_new_rows(args.file, policy.schema, **settings)
    probs, actions = logged_probs(policy, rows.cohort), spelled_actions(policy.schema)
    table = pd.concat(
        [
            rows.keys.assign(most_likely=np.array(actions)[probs.argmax(axis=1)]),
            pd.DataFrame(probs.astype(float).round(DECIMALS), columns=[f"p:{name}" for name in actions]),
        ],
        axis=1,
    )
    if has_roles(policy):
        table["p_request"] = logged_requests(policy, rows.cohort).astype(float).round(DECIMALS)
    table = table.sort_values("row", kind="stable")
    data_options.print_notes(data_options.plain_console(stderr=True), rows.cohort)
    if out:
        write_csv(table, out)
    else:
        sys.stdout.write(to_csv(table))
    return 0
