"""Comparing algorithms: sweeps, fitted exponents and plots. Needs the `experiments` extra."""

try:
    from .fits import ORDERS, fit_exponent, iterations_to_reach
    from .grids import plot_grid
    from .plots import plot_errors, plot_scaling
    from .sweeps import sweep
except ModuleNotFoundError as error:
    message = f"fastql.experiments needs {error.name}: install fastql with its [experiments] extra"
    raise ModuleNotFoundError(message, name=error.name) from error

__all__ = [
    "ORDERS",
    "fit_exponent",
    "iterations_to_reach",
    "plot_errors",
    "plot_grid",
    "plot_scaling",
    "sweep",
]
