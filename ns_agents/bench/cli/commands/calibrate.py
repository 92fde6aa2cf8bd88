"""`ns-bench calibrate`: fit the oxygen simulator to sets A and B, and check it against set C."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="the PhysioNet 2012 folder")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("oxygen_parameters.json"),
        metavar="FILE",
        help="where to write the parameters (default: %(default)s)",
    )


def main(args: argparse.Namespace) -> int:
    from ns_agents.bench.cli import terminal
    from ns_envs.errors import InputError
    from ns_envs.readers.physionet.records import read_sets
    from ns_envs.tasks import oxygen
    from ns_envs.tasks.oxygen_calibration import fit, summarise_policies, summarise_real

    if args.out.is_dir():
        raise InputError(f"--out names a file to write, but {args.out} is a folder.")
    console = terminal.plain_console()
    with console.status("Fitting to sets A and B"):
        *training, testing = read_sets(args.data)
        fit(training).save(args.out)
        simulated = summarise_policies(oxygen.simulator(parameters=args.out))
    summaries = {"real: sets A and B": summarise_real(training), "real: set C": summarise_real([testing])}
    summaries |= {f"simulated: {name}": summary for name, summary in simulated.items()}
    rows = [
        [
            name,
            f"{summary.mortality:.1%}",
            f"{summary.ventilated_share:.1%}",
            f"{summary.switches:.2f}",
            f"{summary.value.value:.1f} ± {summary.value.error:.1f}",
        ]
        for name, summary in summaries.items()
    ]
    terminal.print_table(console, ["Stays", "Deaths", "Ventilated", "Switches", "Return"], rows)
    console.print("Ventilated is the share of hours, switches are per stay, and ± is a standard error.")
    console.print("Set C took no part in the fit. The effect of ventilation is assumed, not fitted.")
    console.print(f"Wrote {args.out}. Pass it to the simulator as `parameters`.")
    return 0
