"""The flags that say where work runs, shared by the commands that train."""

import argparse


def positive(text: str) -> int:
    """An argparse type for a whole number of at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def add_work_arguments(parser: argparse.ArgumentParser, out: str) -> None:
    """Add `--out`, `--workers` and `--cluster`. `out` describes the default folder."""
    parser.add_argument("--out", metavar="DIR", help=f"the output folder (default: {out})")
    parser.add_argument("--workers", type=positive, metavar="N", help="local processes (default: one a core)")
    parser.add_argument("--cluster", metavar="ADDRESS", help="run on this Dask scheduler instead")
