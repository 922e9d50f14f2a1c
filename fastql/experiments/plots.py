"""Plots of a sweep. Each draws on `ax`, or on a new pyplot figure, and returns the axes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker

from .fits import ORDERS, last_records, mean_squares, require_column, slope


def axes_or_new(ax: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained").add_subplot()


def _log_axes(ax: Any, xlabel: str, ylabel: str) -> Any:
    ax = axes_or_new(ax)
    ax.set(xscale="log", yscale="log", xlabel=xlabel, ylabel=ylabel)
    ax.grid(alpha=0.25)
    return ax


def plot_errors(
    frame: pd.DataFrame,
    x: str = "samples",
    y: str = "error",
    *,
    band: tuple[float, float] = (0.1, 0.9),
    ax: Any = None,
) -> Any:
    """The median of `y` for each model and algorithm, in a band between two quantiles."""
    require_column(frame, y)
    ax = _log_axes(ax, x, "max |Q - Q*|" if y == "error" else y.replace("_", " "))
    shown = frame.loc[frame[x] > 0, y].replace([np.inf, -np.inf], np.nan)
    # A metric such as a policy's loss can reach 0, which a logarithmic axis cannot show.
    if y != "error" and (shown <= 1e-9 * shown.abs().max()).any():
        clear = shown.abs()[shown.abs() > 1e-9 * shown.abs().max()]
        ax.set_yscale(
            "symlog", linthresh=10 ** np.floor(np.log10(clear.min())) if len(clear) else 1
        )
    several = frame["model"].nunique() > 1
    for (model, algorithm), group in frame[frame[x] > 0].groupby(
        ["model", "algorithm"], sort=False
    ):
        low, median, high = (group.groupby(x)[y].quantile(q) for q in (band[0], 0.5, band[1]))
        (line,) = ax.plot(median, label=f"{algorithm}, {model}" if several else str(algorithm))
        ax.fill_between(median.index, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    ax.legend(fontsize="small")
    return ax


def plot_scaling(
    frame: pd.DataFrame,
    y: str = "error",
    *,
    references: Iterable[str | float] = ("minimax", "Li et al. 2021"),
    ax: Any = None,
) -> Any:
    """The last mean squared error against the horizon, in a 95% bootstrap band.

    `references` are slopes to draw beside it: numbers, or names in `ORDERS`.
    """
    require_column(frame, y)
    ax = _log_axes(ax, "effective horizon H", f"mean squared {y.replace('_', ' ')}")
    frame = last_records(frame)
    horizons, firsts = np.unique(frame["horizon"]), []
    for algorithm, group in frame.groupby("algorithm", sort=False):
        mean, resampled = mean_squares(group, "horizon", y)
        fitted = (
            f": $H^{{{slope(mean.index.to_numpy(), mean.to_numpy()):.2f}}}$"
            if len(mean) > 1
            else ""
        )
        (line,) = ax.plot(mean, marker="o", markersize=4, label=f"{algorithm}{fitted}")
        low, high = np.quantile(resampled, [0.025, 0.975], axis=0)
        ax.fill_between(mean.index, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        firsts.append(mean.iloc[0])
    for reference in references:
        order = ORDERS[reference] if isinstance(reference, str) else reference
        anchor = min(firsts) / 2 if order <= ORDERS["minimax"] else max(firsts) * 2
        line = anchor * (horizons / horizons[0]) ** order
        ax.plot(horizons, line, color="gray", linestyle="--", linewidth=1)
        name = f"{reference}, " if isinstance(reference, str) else ""
        below = order <= ORDERS["minimax"]
        ax.annotate(
            f"{name}$H^{{{order:g}}}$",
            (
                np.sqrt(horizons[-1] * horizons[len(horizons) // 2]),
                np.sqrt(line[-1] * line[len(line) // 2]),
            ),
            (6, -6) if below else (-6, 6),
            textcoords="offset points",
            color="dimgray",
            ha="left" if below else "right",
            va="top" if below else "bottom",
        )
    ax.set_xticks(horizons, [f"{h:g}" for h in horizons])
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    ax.legend(fontsize="small", loc="upper left")
    return ax
