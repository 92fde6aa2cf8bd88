"""`ns-bench download`: fetch a public data set and verify it."""

import argparse
import shlex
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", type=str.lower, choices=["oxygen"], help="oxygen is PhysioNet 2012, 22 MB")
    parser.add_argument("--to", type=Path, metavar="DIR", help="where to keep it (default: your cache folder)")


def main(args: argparse.Namespace) -> int:
    from ns_agents.bench.cli import terminal
    from ns_envs.readers.physionet import download as published

    console = terminal.plain_console()
    folder = (args.to or published.default_folder()).expanduser()
    for name, sha256 in published.SHA256.items():
        with console.status(f"Fetching {name}"):
            published.fetch(published.BASE_URL + name, sha256, folder / name)
        console.print(f"Verified {name}")
    console.print(published.CREDIT)
    console.print(f"ns-bench run --task oxygen --data {shlex.quote(str(folder.resolve()))}")
    return 0
