"""`ns-bench report`: rebuild a run's report, compare runs, or export their tables and figures."""

import argparse
from pathlib import Path

# Each flag must name a file of its own kind, so that a slip cannot replace run.json.
SUFFIXES = {"out": ".html", "markdown": ".md", "latex": ".tex"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", nargs="+", metavar="DIR", help="the folder of a run; name several to compare them")
    add("--out", metavar="FILE.html", help="default: DIR/report.html, or for several runs comparison.html")
    add("--markdown", metavar="FILE.md", help="also write the table of results as Markdown")
    add("--latex", metavar="FILE.tex", help="also write the table of results as LaTeX")
    add("--figures", metavar="DIR", help="also write each figure as a file")
    add("--format", choices=("png", "svg", "pdf"), default="png", help="of those files (default: %(default)s)")


def main(args: argparse.Namespace) -> int:
    from ns_agents.bench import report, results
    from ns_agents.bench.cli import terminal
    from ns_agents.bench.report.standings import by_data
    from ns_agents.bench.text import printable
    from ns_envs.errors import InputError
    from ns_envs.files import write_text

    _check_suffixes(args)
    runs = [results.read_run(folder) for folder in args.folders]
    names = [Path(folder).resolve().name for folder in args.folders]
    default_page = Path(args.folders[0], results.REPORT_FILE) if len(runs) == 1 else "comparison.html"
    page = args.out or default_page
    try:
        report.write_report(runs, page, names)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # `read_run` cannot foresee every number that no figure can show.
        raise InputError(
            f"The {results.RUN_FILE} in {', '.join(args.folders)} holds values that cannot be shown ({error!r}). "
            "If it was edited, the command that made it writes it again."
        ) from error

    data_sets = [pooled for pooled, _ in by_data(runs)]
    if args.markdown:
        write_text(args.markdown, "\n".join(map(report.to_markdown, data_sets)))
    if args.latex:
        write_text(args.latex, "\n".join(map(report.to_latex, data_sets)))
    if args.figures:
        for number, run in enumerate(data_sets, 1):
            subfolder = f"data-{number}" if len(data_sets) > 1 else ""
            report.write_figures(run, Path(args.figures, subfolder), args.format)

    console = terminal.plain_console()
    if len(data_sets) > 1:
        console.print(f"These runs used {len(data_sets)} different data sets. Each is reported on its own.")
    written = [str(path) for path in (page, args.markdown, args.latex, args.figures) if path]
    console.print(printable(f"Wrote {', '.join(written)}"))
    return 0


def _check_suffixes(args: argparse.Namespace) -> None:
    from ns_envs.errors import InputError

    for flag, suffix in SUFFIXES.items():
        path = getattr(args, flag)
        if path and Path(path).suffix.lower() != suffix:
            raise InputError(f"--{flag} names a file that ends in {suffix}, not {path}.")
