"""The console that every command prints to, and its tables."""

import io
import math
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ns_agents.bench.text import printable

if TYPE_CHECKING:
    import pandas as pd

    from ns_envs.cohort import Cohort

# Wider than any table, so that measuring one gives its natural width.
UNLIMITED_WIDTH = 10_000


class PlainConsole(Console):
    """Spells out the characters that a terminal would obey, in all that it prints."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str("\n".join(map(printable, text.split("\n"))), **options)


def plain_console(stderr: bool = False) -> Console:
    """A console that reads no markup or emoji codes in what it prints, and leaves wrapping to the terminal."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # an ASCII terminal must not crash on an accent
        sys.stdout.reconfigure(errors="backslashreplace")
    return PlainConsole(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_table(console: Console, headers: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> None:
    """Print a table. No cell is wrapped or cut, however narrow the terminal.

    Args:
        console: From `plain_console`.
        headers: The name of each column.
        rows: The text of each row's cells.
        labels: How many leading columns hold names, and so are aligned to the left.
    """
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column, header in enumerate(headers):
        table.add_column(printable(header), justify="left" if column < labels else "right", no_wrap=True)
    for row in rows:
        table.add_row(*map(printable, row))
    table.width = console.measure(table, options=console.options.update(width=UNLIMITED_WIDTH)).maximum
    console.print(table, crop=False)


def print_frame(console: Console, frame: "pd.DataFrame") -> None:
    """Print a data frame, with four significant figures and nothing where a value is missing."""
    headers = [column.replace("_", " ") for column in frame]
    print_table(console, headers, frame.map(_cell).to_numpy().tolist())


def _cell(value: Any) -> str:
    if isinstance(value, str | int):
        return str(value)
    if value is None or math.isnan(value):
        return ""
    return f"{value:.4g}"


def print_notes(console: Console, cohort: "Cohort") -> None:
    """Say what the reader dropped, and why."""
    for reason, count in cohort.notes.items():
        about_a_column = reason.startswith("column ")  # such a note counts no rows
        note = reason if about_a_column else f"{reason}: {count:,}"
        console.print(printable(f"Note: {note}"))
