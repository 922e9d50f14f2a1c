"""The rules of the code's layout that import-linter cannot hold."""

import re
from collections import Counter
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "fastql"
SOURCES = {file: file.read_text("utf-8") for file in PACKAGE.rglob("*.py")}


def outside_models(pattern):
    return [
        file.name
        for file, text in SOURCES.items()
        for _ in re.finditer(pattern, text)
        if "models" not in file.relative_to(PACKAGE).parts
    ]


def test_one_place_asks_whether_a_model_is_a_table():
    assert outside_models(r"isinstance\([^)]*\b(MDP|Simulator)\b") == ["__init__.py"]  # of sampling


def test_a_models_private_names_stay_in_models():
    assert outside_models(r"\b_?(model|mdp|MDP|table|chain)\._[a-z]") == []


def test_no_two_files_share_a_name():
    """A stand-in has no choice, as it must have the modules of its original."""
    own = [file for file in SOURCES if "hiive" not in file.parts]
    names = Counter(file.name for file in own if file.name != "__init__.py")
    assert [name for name, times in names.items() if times > 1] == []
