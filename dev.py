#!/usr/bin/env python3
"""Installs fastql into .venv and runs it there. Needs only Python 3.11+ and a C compiler."""

import argparse
import os
import subprocess
import sys
import tempfile
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def python(*arguments: object, cwd: object = ROOT, **variables: str) -> None:
    command = [str(PYTHON), *map(str, arguments)]
    if status := subprocess.run(command, cwd=str(cwd), env=os.environ | variables).returncode:
        sys.exit(status)


def install(extra: str) -> None:
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
    print(f"Installing fastql[{extra}] into .venv", flush=True)
    python("-m", "pip", "install", "--quiet", "--editable", f".[{extra}]")


def run(rest: list[str]) -> None:
    install("experiments")
    python("-m", "fastql", "demo")
    print(flush=True)
    python("-m", "fastql", "reproduce", *rest)


def lint() -> None:
    python("-m", "ruff", "check")
    python("-m", "ruff", "format", "--check")
    python("-m", "mypy")
    python("-c", "from importlinter.cli import lint_imports_command as lint; lint()", "--no-cache")


def test(rest: list[str]) -> None:
    install("test")
    with tempfile.TemporaryDirectory() as site:
        checked = {"FASTQL_BOUNDSCHECK": "1", "NUMBA_BOUNDSCHECK": "1", "PYTHONPATH": site}
        with ThreadPoolExecutor() as pool:  # the linters leave a core free for this build
            pip = "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "-t", site, "."
            build = pool.submit(python, *pip, **checked)
            lint()
            build.result()

        # The tests ask for each back end by name, so they fail if the extension was not built.
        pytest = "-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "4", *rest
        python(*pytest, "-m", "once or twice")
        print("The rest, on a wheel with bounds checks in both back ends", flush=True)
        python(*pytest, "-m", "not once", ROOT / "tests", cwd=site, **checked)


def bench(rest: list[str]) -> None:
    install("bench")
    python("bench/report.py", *rest)


def figures(rest: list[str]) -> None:
    install("experiments")
    python("bench/figures.py", *rest)


if __name__ == "__main__":
    commands = {"run": run, "test": test, "bench": bench, "figures": figures}
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments are passed on.")
    parser.add_argument("command", choices=commands)
    arguments, rest = parser.parse_known_args()
    commands[arguments.command](rest)
