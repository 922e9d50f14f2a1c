"""The README, the manual and the examples run, and say what is so."""

import io
import re
import runpy
from contextlib import redirect_stdout
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from zoo import python

import fastql as fq
from fastql.cli import main

pytestmark = pytest.mark.once

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PROMISE = re.compile(r"^(print\(.*\))  # (.*)$", re.M)


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_pages(page, tmp_path, monkeypatch):
    """A comment after a `print` is what that call prints."""
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    promised = re.findall(PROMISE, code_of(page))
    code = re.sub(PROMISE, r"print(end='@'); \1", code_of(page))
    if "compat.install" in code:  # other tests need the real packages
        printed = python(code)
    else:
        Path("page.py").write_text(code, "utf-8")
        with redirect_stdout(io.StringIO()) as output:
            runpy.run_path("page.py")
        printed = output.getvalue()
    assert promised and re.findall(r"^@(.*)", printed, re.M) == [text for _, text in promised]


def headings(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return ["", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)]


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "bench/README.md", ROOT / "examples/README.md"],
    ids=lambda page: page.name,
)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in headings(target)), (path, anchor)


def test_the_index_has_every_example():
    listed = re.findall(r"\]\((.*?\.py)\)", (ROOT / "examples/README.md").read_text("utf-8"))
    assert {ROOT / "examples" / name for name in listed} == set(ROOT.glob("examples/**/*.py"))


def test_the_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"fastql {fq.__version__}\n"
    assert f"\n## {fq.__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")


def test_the_reference_has_every_public_name():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    names = [*fq.__all__, *fq.problems.__all__, *fq.experiments.__all__, "Rule"]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", text)] == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [("inventory", r"worth \d\d\.\d, and orders \[20 10\]"), ("gymnasium_loop", r"earns [78]\.\d"),
     ("pandas_log", r"(?s)wear [3-6]\..* inside that range"),
     ("tic_tac_toe", r"wins 9[89]\.\d% of games, and loses 0\.[0-2]%"),
     ("soft_q", r"within 0\.0\d+ of the soft optimum,\nwhich is [1-9]"),
     ("continuous_time", r"below (\d+) customers, and earn ([\d.]+)\.\n.* \1 and \2\."),
     ("budget", r"mixture earns ([\d.]+)\.\n.* earns \1\."),
     ("bus_engines", r"costs (9\.[5-9]|10\.[0-5]) and upkeep 2\.[2-8];"),
     ("federated_q", r"have 0\.(2\d|30) of"), ("zap_q", r"is 1\.[0-4] times .* 0\.[1-3] of")],
)  # fmt: skip
def test_examples(name, expected, capsys):
    runpy.run_path(str(ROOT / f"examples/{name}.py"))
    assert re.search(expected, capsys.readouterr().out)


def test_the_figure_of_planning(tmp_path, monkeypatch, capsys):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/planning_curve.py"))
    assert re.search(r"(?s)UCBVI\(\) earns 0\.[34].*earns 0\.[01]", capsys.readouterr().out)


def test_the_perishable_example_on_a_small_shelf(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/perishable.py"))["main"](most=3)
    printed = capsys.readouterr().out
    assert re.search(r"(?s)gap.*exact value is -\d+\.\d, and.*units, order [0-3]", printed)


def test_the_savings_example_against_its_full_table():
    example = runpy.run_path(str(ROOT / "examples/savings.py"))
    utility, chance = example["economy"](levels=30, incomes=5)
    P = np.einsum("w,yz,st->wystz", np.ones(30), chance, np.eye(30)).reshape(150, 30, 150)
    full = fq.solve(fq.MDP(P, utility.reshape(150, 30), example["DISCOUNT"]))
    halves = fq.solve(example["in_two_halves"](utility, chance))
    assert abs(halves.v[:150] - full.v).max() < 1e-7 and (halves.policy[:150] == full.policy).all()
