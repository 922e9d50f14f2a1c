"""The interface of the fork `hiive.mdptoolbox`. docs/migrating.md lists the differences."""

from ...mdptoolbox import error, example
from . import mdp, util

__all__ = ["error", "example", "mdp", "util"]
