"""`ns-bench calibrate`: fit the oxygen simulator to sets A and B, and check it against set C."""

import argparse
from pathlib import Path

from rich.console import Console
from rich.table import Table

from ns_envs.errors import InputError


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
    from ns_envs.readers.physionet.records import read_sets
    from ns_envs.tasks import oxygen
    from ns_envs.tasks.oxygen_calibration import fit, summarise_policies, summarise_real

    if args.out.is_dir():
        raise InputError(f"--out names a file to write, but {args.out} is a folder.")
    console = Console(markup=False, highlight=False, emoji=False)
    with console.status("Fitting to sets A and B"):
        *training, testing = read_sets(args.data)
        fit(training).save(args.out)
        simulated = summarise_policies(oxygen.simulator(parameters=args.out))
    rows = {"real: sets A and B": summarise_real(training), "real: set C": summarise_real([testing])}
    rows |= {f"simulated: {name}": summary for name, summary in simulated.items()}
    table = Table("Stays", "Deaths", "Ventilated", "Switches", "Return", box=None)
    for column in table.columns[1:]:
        column.justify = "right"
    for name, row in rows.items():
        shares = f"{row.mortality:.1%}", f"{row.ventilated_share:.1%}"
        table.add_row(name, *shares, f"{row.switches:.2f}", f"{row.value.value:.1f} ± {row.value.error:.1f}")
    console.print(table)
    console.print("Ventilated is the share of hours, switches are per stay, and ± is a standard error.")
    console.print("Set C took no part in the fit. The effect of ventilation is assumed, not fitted.")
    console.print(f"Wrote {args.out}. Pass it to the simulator as `parameters`.", soft_wrap=True)
    return 0
