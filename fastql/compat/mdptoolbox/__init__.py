"""pymdptoolbox's interface on fastql's solvers. docs/migrating.md lists the differences."""

from . import error, example, mdp, util

__all__ = ["error", "example", "mdp", "util"]
