"""`QTable.update` for your own `@njit` functions. Importing this module imports Numba."""

from .online.compiled_update import update

__all__ = ["update"]
