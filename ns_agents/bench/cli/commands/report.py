"""`ns-bench report`."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", nargs="+", metavar="DIR", help="the folder of a run; name several to compare them")
    add("--out", metavar="FILE.html", help="default: DIR/report.html, or for several runs comparison.html")
    add("--markdown", metavar="FILE.md", help="also write the table of results as Markdown")
    add("--latex", metavar="FILE.tex", help="also write the table of results as LaTeX")
    add("--figures", metavar="DIR", help="also write each figure as a file")
    add("--format", choices=("png", "svg", "pdf"), default="png", help="of those files (default: %(default)s)")


def main(args: argparse.Namespace) -> int:
    from ns_agents.bench import report
    from ns_agents.bench.cli.terminal import plain_console
    from ns_agents.bench.report.standings import by_data
    from ns_agents.bench.results import read_run
    from ns_agents.bench.text import printable
    from ns_envs.errors import InputError
    from ns_envs.files import write_text

    for flag, suffix in (("out", ".html"), ("markdown", ".md"), ("latex", ".tex")):
        if (path := getattr(args, flag)) and Path(path).suffix.lower() != suffix:  # so a slip cannot replace run.json
            raise InputError(f"--{flag} names a file that ends in {suffix}, not {path}.")
    runs, console = [read_run(folder) for folder in args.folders], plain_console()
    studies = [run for run, _ in by_data(runs)]
    out = args.out or (Path(args.folders[0], "report.html") if len(runs) == 1 else "comparison.html")
    report.write_report(runs, out, [Path(folder).resolve().name for folder in args.folders])
    for path, export in ((args.markdown, report.to_markdown), (args.latex, report.to_latex)):
        if path:
            write_text(path, "\n".join(map(export, studies)))
    for number, run in enumerate(studies if args.figures else [], 1):
        report.write_figures(run, Path(args.figures, f"data-{number}" if len(studies) > 1 else ""), args.format)
    if len(studies) > 1:
        console.print(f"These runs used {len(studies)} different data sets. Each is reported on its own.")
    console.print(
        printable("Wrote " + ", ".join(map(str, filter(None, [out, args.markdown, args.latex, args.figures]))))
    )
    return 0
