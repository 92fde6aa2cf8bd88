"""Time the library beside its peers, and print Markdown tables. docs/performance.md gives the method."""

import argparse
import os
import platform
import tempfile
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path

os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))

import numpy as np
from speed_rows.rows import ALONE, GROWTH_FEATURES, GROWTH_PATIENTS, LONG_REPEATS, Row, against_peers
from speed_rows.timing import Side, Timings, apart, measure

PACKAGES = ("numpy", "torch", "gymnasium", "pandas", "d3rlpy", "icu-sepsis", "scope-rl")
QUALITY_PATIENTS = 10_000
SECONDS_IN = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}


def figure(number: float) -> str:
    """Three significant figures, with no exponent where thousands will do."""
    return f"{float(f'{number:.3g}'):,g}"


def duration(timings: Timings) -> str:
    """The median time, in the largest unit that it fills."""
    seconds = float(np.median(timings.seconds))
    unit = next((unit for unit, size in SECONDS_IN.items() if seconds >= size), "ns")
    return f"{figure(seconds / SECONDS_IN[unit])} {unit}"


def spread(ratios: np.ndarray) -> str:
    """The median ratio, with the lowest and the highest."""
    return f"**{figure(np.median(ratios))}x** ({figure(ratios.min())} to {figure(ratios.max())})"


def print_table(header: list[str], lines: Iterable[list[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for cells in lines:
        print(f"| {' | '.join(cells)} |", flush=True)


def compared(rows: Iterable[Row]) -> Iterator[list[str]]:
    for row in rows:
        for size, sides in row.sizes.items():
            ours, peer = measure(sides, row.repeats)
            ratio = spread(peer.seconds / ours.seconds)
            if peer.gave_up:
                ratio = f"at least {ratio}"
            memory = f"{ours.peak_mb:,.0f}, {peer.peak_mb:,.0f}"
            yield [row.work, row.peer, size, duration(ours), duration(peer), ratio, memory]


def alone() -> Iterator[list[str]]:
    for work, side in ALONE.items():
        [timings] = measure([side], LONG_REPEATS)
        yield [work, duration(timings), f"{timings.peak_mb:,.0f}"]


def growth() -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        tables = {n: Path(folder, f"{n}.csv") for n in GROWTH_PATIENTS}
        measure([("loading.write_table", n, path) for n, path in tables.items()], repeats=1)
        kinds: dict[str, list[Side]] = {
            "`read_table` on a CSV file": [("loading.table", path) for path in tables.values()],
            # A task holds out a fifth of its patients, so it needs more to train on that many.
            "An epoch of `ns_dqn`": [("training.epoch", n * 5 // 4) for n in GROWTH_PATIENTS],
            "A fit of `auto`": [("deciding.fit", "auto", n * 5 // 4, 1) for n in GROWTH_PATIENTS],
            "`evaluate` of `planner`": [("deciding.evaluate", n) for n in GROWTH_PATIENTS],
        }
        for work, sides in kinds.items():
            yield [work, *_growth_cells(sides)]


def widths() -> Iterator[list[str]]:
    for work, function in (("`evaluate`", "lmtp_peer.wide_evaluation"), ("A fit of `auto`", "lmtp_peer.wide_fit")):
        yield [work, *_growth_cells([(function, n) for n in GROWTH_FEATURES])]


def _growth_cells(sides: list[Side]) -> list[str]:
    few, many = measure(sides, LONG_REPEATS)
    memory = f"{few.peak_mb:,.0f}, {many.peak_mb:,.0f}"
    return [duration(few), duration(many), spread(many.seconds / few.seconds), memory]


def quality() -> Iterator[list[str]]:
    seeds = range(LONG_REPEATS)
    for name in ("planner", "auto"):
        runs = np.array([apart(("d3rlpy_peer.at_equal_time", name, QUALITY_PATIENTS, seed)) for seed in seeds])
        survivals = [f"{column.mean():.3f} ({column.min():.3f} to {column.max():.3f})" for column in runs.T[1:]]
        yield [f"`{name}`", f"{figure(runs[:, 0].mean())} s", *survivals]


def builds(demo: Path, n_chart_rows: int) -> Iterator[list[str]]:
    from speed_rows import building  # not at the top, where every side's process would import it too

    for work, cost in building.costs(demo, n_chart_rows).items():
        yield [work, f"{figure(cost.wall_seconds)} s", f"{figure(cost.processor_seconds)} s", f"{cost.peak_mb:,.0f}"]


def unmet_needs(args: argparse.Namespace, chosen: list[str]) -> dict[str, str]:
    """The chosen rows that cannot run, each with something that it lacks."""
    needs: dict[str, str] = {}
    if args.release is None:
        needs |= dict.fromkeys(("seeds", "run"), "--release, a checkout of version 0.1.0")
    if args.data is None:
        needs |= dict.fromkeys(("seeds", "physionet"), "--data, the folder that `ns-bench download oxygen` fills")
    if args.mimic is None:
        needs["build"] = "--mimic, the folder of the MIMIC-IV demo"
    if "lmtp" in chosen and not apart(("lmtp_peer.is_installed",)):
        needs["lmtp"] = "Rscript on the path, with the package lmtp"
    return {name: need for name, need in needs.items() if name in chosen}


def main() -> None:
    names = [*against_peers(None), "quality", "alone", "growth", "build"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="ROW,...", default=",".join(names), help=f"any of {', '.join(names)}")
    parser.add_argument("--data", type=Path, help="the folder of the PhysioNet 2012 files")
    parser.add_argument("--release", type=Path, help="a checkout of version 0.1.0")
    parser.add_argument("--mimic", type=Path, help="the folder of the MIMIC-IV demo")
    parser.add_argument("--chart-rows", type=int, default=100_000_000, help="how far the build rows copy the demo")
    args = parser.parse_args()
    chosen = [name.strip().lower() for name in args.only.split(",")]
    if unknown := [name for name in chosen if name not in names]:
        parser.error(f"there is no row {unknown[0]!r}; choose from {', '.join(names)}")
    for option, folder in (("--data", args.data), ("--release", args.release)):
        if folder and not folder.is_dir():
            parser.error(f"{option} {folder} is not a folder")

    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    print(f"{platform.system()} {platform.machine()}, one thread, Python {platform.python_version()}, {versions}.")
    for name, need in unmet_needs(args, chosen).items():
        chosen.remove(name)
        print(f"\nThe {name} row is skipped: it needs {need}.")
    if rows := [row for name, row in against_peers(args.data, args.release).items() if name in chosen]:
        header = ["Work", "Against", "Size", "Ours", "Theirs", "Ratio (range)", "Peak MB: ours, theirs"]
        print_table(header, compared(rows))
    if "quality" in chosen:
        print_table(["True survival at equal training time", "Time", "Ours", "d3rlpy's CQL"], quality())
    if "alone" in chosen:
        print_table(["Work without a peer", "Time", "Peak MB"], alone())
    if "growth" in chosen:
        sizes = [f"{n:,} stays" for n in GROWTH_PATIENTS]
        print_table(["Ten times the patients", *sizes, "Ratio (range)", "Peak MB"], growth())
        sizes = [f"{n:,} features" for n in GROWTH_FEATURES]
        print_table(["Ten times the features", *sizes, "Ratio (range)", "Peak MB"], widths())
    if "build" in chosen:
        header = [f"{args.chart_rows:,} chart rows", "Wall time", "Processor time", "Peak MB"]
        print_table(header, builds(args.mimic, args.chart_rows))


if __name__ == "__main__":
    main()
