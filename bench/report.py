"""Prints the tables of bench/README.md. Exits 1 if a target is missed."""

import argparse
import sys

import accuracy
import agents
import checking
import embedding
import growth
import harness
import learning
import limits
import logs
import modelling
import samples
import small_calls
import solving
import trajectories

TABLES = learning.TABLES | embedding.TABLES | solving.TABLES | checking.TABLES | modelling.TABLES
TABLES |= trajectories.TABLES | samples.TABLES | agents.TABLES | small_calls.TABLES
OTHERS = {
    "limits": limits.show,
    "exploring": trajectories.exploring,
    "playing": samples.playing,
    "aiming": samples.aiming,
    "growth": growth.show,
    "perishable": modelling.show,
    "accuracy": accuracy.errors,
    "certified": accuracy.certified,
    "policies": accuracy.policies,
    "logs": logs.show,
}


def main() -> int:
    names = [*TABLES, *OTHERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of: {', '.join(names)}")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(names):
        parser.error(f"there is no table {unknown.pop()!r}")
    met = [
        OTHERS[name]() if name in OTHERS else harness.show(TABLES[name], arguments.rounds)
        for name in arguments.tables or names
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
