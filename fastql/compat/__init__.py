"""Stand-ins for other libraries."""

import sys
from importlib import import_module
from importlib.util import find_spec

PARTS = "error", "example", "mdp", "util"


def install() -> None:
    """Makes every later import of `mdptoolbox` or `hiive.mdptoolbox` in this process give ours.

    Call it before those imports, since names that are already bound keep what they have.
    """
    for name in "mdptoolbox", "hiive.mdptoolbox":
        sys.modules[name] = package = import_module(f"{__name__}.{name}")
        sys.modules.update({f"{name}.{part}": getattr(package, part) for part in PARTS})
    # Other packages also live in the `hiive` namespace, so an installed one is not replaced.
    real = "hiive" in sys.modules or find_spec("hiive") is not None
    sys.modules["hiive"] = namespace = import_module("hiive" if real else f"{__name__}.hiive")
    vars(namespace)["mdptoolbox"] = sys.modules["hiive.mdptoolbox"]
