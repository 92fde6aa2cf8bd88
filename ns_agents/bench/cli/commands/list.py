"""`ns-bench list`: the agents, or one agent's settings."""

import argparse

from ns_agents import registry


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", nargs="?", help="show this agent's settings and their defaults")


def main(args: argparse.Namespace) -> int:
    if args.agent is None:
        for name, target in registry.targets().items():
            source = target if isinstance(target, str) else target.__qualname__
            print(f"{name:<14} {source}")
        return 0
    from ns_agents.bench.runs.plan import setting_names

    for name, parameter in setting_names(args.agent).items():
        print(f"{name:<24} {parameter.default!r}")
    return 0
