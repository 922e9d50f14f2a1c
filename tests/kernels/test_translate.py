"""The translator gives Cython what Numba and Python mean, or refuses with the file and line."""

import importlib.util
import itertools
import math
import random
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from bodies import TranslationError
from translate import translate

from fastql.kernels import compiler, numba_arrays

CSRC = Path(__file__).parents[2] / "csrc"
pytestmark = pytest.mark.once

IMPORTS = """\
from __future__ import annotations
from fastql.kernels.compiler import inline, kernel
"""
ARGUMENTS = "i: int, j: int, x: float, y: float, small: Int32s"

INTEGERS = ["-1 // 8", "i // 8", "i // -3", "i % 8", "i % -3", "1 << 40", "i << 33", "i >> 1",
            "100000 * 100000", "small[0] * small[1]", "small[0] << 20", "-i // (j * j + 1)",
            "min(i, j) - max(i, 3)", "1 if i < j < 5 else 2"]  # fmt: skip
FLOATS = ["1 / 2", "i / 8", "i / (j * j + 1)", "x + i", "min(x, y)", "max(x, y)", "-x - -y",
          "1.0 if x != x else 0.5", "x if not x < y else y"]  # fmt: skip
LOOPS = [
    "for k in range(i, j):\n    total = total * 3 % 1001 + k",
    "for k in range(i, j, 3):\n    total = total * 3 % 1001 + k",
    "for k in range(j):\n    j -= 1\n    total += k",
    "for k in range(0, j, 2):\n    j -= 1\n    total += k",
    "while i < j:\n    i += 2\n    if i % 3:\n        continue\n    total -= i // 4",
]


def expression(rng, kind, depth):
    if not depth:
        return rng.choice(["i", "j", "7", "-3"] if kind == "int" else ["x", "y", "0.1", "-2.5"])
    a, b = (expression(rng, kind, depth - 1) for _ in range(2))
    n = expression(rng, "int", depth - 1)
    forms = [f"{a} + {b}", f"{a} - {b}", f"{a} * {b}", f"-{a}", f"min({a}, {b})",
             f"{a} if {n} > 0 else {b}"]  # fmt: skip
    if kind == "int":
        forms += [f"{a} // ({b} | 1)", f"{a} % ({b} | 1)", f"{a} ^ {b}", f"{a} >> ({b} & 7)"]
    else:
        forms += [f"{a} / ({n} | 1)", f"{n} / 4", f"{n} * {a}"]
    return f"({rng.choice(forms)})"


RANDOM = random.Random(0)
BODIES = {
    **{f"return {e}": "int" for e in INTEGERS + [expression(RANDOM, "int", 3) for _ in range(15)]},
    **{
        f"return {e}": "float" for e in FLOATS + [expression(RANDOM, "float", 3) for _ in range(15)]
    },
    **{f"total = 0\n{loop}\nreturn total": "int" for loop in LOOPS},
}


RECORDS = """
class Account(PaddedRecord):
    times: int
    total: float
class Deposit(NamedTuple):
    account: Account
    amount: float
@inline
def pay(deposit: Deposit) -> None:
    deposit.account.times += 1
    deposit.account.total += deposit.amount
@kernel
def pay_all(accounts: Many[Account], into: Int32s) -> None:
    for i in range(length(into)):
        pay(Deposit(accounts[into[i]], i / 2))
"""


def source(bodies):
    return IMPORTS + "".join(
        f"@kernel\ndef case_{n}({ARGUMENTS}) -> {kind}:\n{textwrap.indent(body, '    ')}\n"
        for n, (body, kind) in enumerate(bodies.items())
    )


def imported(path):
    spec = importlib.util.spec_from_file_location(path.name.partition(".")[0], path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_python_numba_and_cython_agree(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "KERNELS", {})
    (tmp_path / "cases.py").write_text(source(BODIES))
    needed = "typing import NamedTuple", "fastql.kernels.arrays import PaddedRecord"
    needed += ("fastql.kernels.primitives import length",)
    (tmp_path / "records.py").write_text(IMPORTS + "".join(f"from {x}\n" for x in needed) + RECORDS)
    (tmp_path / "built.pyx").write_text(translate([tmp_path / "cases.py", tmp_path / "records.py"]))
    script = f"""
from Cython.Build import cythonize
from setuptools import Extension, setup
flags = ["-O1", "-g0", "-ffp-contract=off"]
module = Extension("built", ["built.pyx"], [{str(CSRC)!r}], extra_compile_args=flags)
setup(ext_modules=cythonize(module, include_path=[{str(CSRC)!r}]), py_modules=[])
"""
    subprocess.run([sys.executable, "-c", script, "build_ext", "-i"], cwd=tmp_path, check=True)
    python, cython = imported(tmp_path / "cases.py"), imported(next(tmp_path.glob("built.*.so")))

    small = np.array([2**31 - 1, -70_000], np.int32)
    whole, real = [-17, -8, -1, 0, 3, 12], [-1.5, 0.0, 1e300, math.nan]
    inputs = list(itertools.product(whole, whole, real, real))
    for n, body in enumerate(BODIES):
        name = f"case_{n}"
        (numba,) = compiler.compile_kernel(name).overloads.values()
        expected = [repr(getattr(python, name)(*given, small.tolist())) for given in inputs]
        for compiled in (numba.entry_point, getattr(cython, name)):
            assert [repr(compiled(*given, small)) for given in inputs] == expected, body

    account = imported(tmp_path / "records.py").Account
    monkeypatch.setitem(numba_arrays.STRUCTS, "Account", account)
    (numba,) = compiler.compile_kernel("pay_all").overloads.values()
    for compiled in (numba.entry_point, cython.pay_all):
        compiled(accounts := account.zeros(3), np.array([2, 0, 2, 2], np.int32))
        assert accounts.tolist() == [(1, 0.5), (0, 0.0), (3, 2.5)]
        with pytest.raises(TypeError, match="wrong type"):
            compiled(np.zeros(48), small[:0])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("for k in range(4, -1, -1): i += k", "positive constant"),
        ("for k in range(0, 9, j): i += k", "positive constant"),
        ("for k in range(9): k += 1", "read-only"),
        ("for k in small: i += k", "statement"),
        ("i = i ** 2", "operator"),
        ("x = x // 2.0", "operator"),
        ("x = x % 2.0", "operator"),
        ("i = 1 << 64", "0 to 63"),
        ("i = i >> -1", "0 to 63"),
        ("i = 9223372036854775808", "expression"),
        ("i = 1 / 2", "cannot be given float"),
        ("x = 1", "cannot be given int"),
        ("small[0] = x", "cannot be given float"),
        ("i = small[-1]", "negative index"),
        ("i = i or j", "expected bool"),
        ("i = abs(j)", "call only"),
        ("i = min(i, x)", "expected int"),
        ("i, j = j, i", "expression"),
        ("i = unknown", "no value"),
        ("i += bump(small)", "stands alone"),
        ("assert i", "statement"),
    ],
)
def test_refusals_give_the_file_and_line(line, reason, tmp_path):
    helper = "@inline\ndef bump(a: Int32s) -> int:\n    a[0] += 1\n    return a[0]\n"
    (tmp_path / "bad.py").write_text(source({f"{line}\nreturn i": "int"}) + helper)
    with pytest.raises(TranslationError, match=rf"bad\.py:5: .*{reason}"):
        translate([tmp_path / "bad.py"])


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("LIMIT = 2 * 3", 1),
        ("A = 1\nA = 2", 2),
        ("def plain(i: int) -> int:\n    return i", 1),
        ("@kernel\ndef f(i) -> int:\n    return i", 2),
        ("@kernel\ndef f(i: int) -> int:\n    if i:\n        return i", 3),
        ("@kernel\ndef f(i: int) -> int:\n    if i:\n        k = 1\n    return k", 5),
        ("@kernel\ndef f(i: int) -> int:\n    for k in range(i):\n        pass\n    return k", 5),
    ],
)
def test_refusals_outside_a_statement(text, line, tmp_path):
    (tmp_path / "bad.py").write_text(text)
    with pytest.raises(TranslationError, match=rf"bad\.py:{line}: "):
        translate([tmp_path / "bad.py"])
