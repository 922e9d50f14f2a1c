"""The `fastql` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from . import __version__


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("fastql", description="Fast, reproducible tabular Q-learning.")
    parser.add_argument("--version", action="version", version=f"fastql {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="learn Taxi, FrozenLake and the hard instance")
    paper = commands.add_parser("reproduce", help="measure the claims of Li et al. (2021)")
    paper.add_argument(
        "--out", type=Path, default=Path("results"), metavar="DIR", help="default: results"
    )
    paper.add_argument("--quick", action="store_true", help="fewer iterations and replicates")
    paper.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args(argv)
    try:
        if arguments.command == "demo":
            from .experiments.demo import demo

            demo()
        else:
            from .experiments.reproduce import reproduce

            reproduce(arguments.out, arguments.quick, arguments.seed)
    except ModuleNotFoundError as error:
        parser.exit(
            1, f"fastql: {error.name} is missing; install fastql with its [experiments] extra\n"
        )
    except OSError as error:
        parser.exit(1, f"fastql: {error}\n")
