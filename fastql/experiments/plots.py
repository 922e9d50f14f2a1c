"""Plots of a sweep. Each draws on `ax`, or on a new pyplot figure, and returns the axes."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker

from .fits import ORDERS, TIMES, clock, last_records, mean_squares, require_column, slope
from .shards import RECORDED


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


def _panels(n: int) -> list[Any]:
    from matplotlib import pyplot

    rows = -(-n // (columns := min(n, math.ceil(math.sqrt(2 * n)), 4)))
    size = None if n == 1 else (3.6 * columns + 1.5, 2.9 * rows)
    figure = pyplot.figure(figsize=size, layout="constrained")
    return [figure.add_subplot(rows, columns, k + 1) for k in range(n)]


def _curves(frame: pd.DataFrame, x: str) -> pd.Series:
    """Each row's curve. Along a setting, a curve joins the algorithms that differ only in that."""
    labels = frame["algorithm"].astype(str)
    if "method" not in frame:
        return labels
    names = frame["method"].astype(str)
    for setting in frame.loc[:, "method":].columns[1:].drop(x, errors="ignore"):
        text = frame[setting].map(str)
        if text.groupby(frame["algorithm"]).nunique().max() == 1:  # else the user has added it
            varies = text.groupby(frame["method"]).transform("nunique") > 1
            names = names.where(~varies, names + f", {setting}=" + text)
    # An algorithm that was given no name has its repr, which is too long for a legend.
    are_reprs = all(
        label.startswith(method + "(")
        for label, method in {*zip(labels, frame["method"], strict=True)}
    )
    return (
        names if x not in TIMES or (are_reprs and names.nunique() == labels.nunique()) else labels
    )


def _scale_for_losses(ax: Any, shown: pd.Series) -> None:
    """A metric such as a policy's loss can reach 0, which a logarithmic axis cannot show."""
    shown = shown.replace([np.inf, -np.inf], np.nan)
    if (shown <= 1e-9 * shown.abs().max()).any():
        clear = shown.abs()[shown.abs() > 1e-9 * shown.abs().max()]
        least = 10 ** np.floor(np.log10(clear.min())) if len(clear) else 1
        ax.set_yscale("symlog", linthresh=least)


def plot_errors(
    frame: pd.DataFrame,
    x: str | None = None,
    y: str | None = None,
    *,
    band: tuple[float, float] = (0.1, 0.9),
    ax: Any = None,
) -> Any:
    """A curve of `y` for each algorithm, in a band between two quantiles of the replicates.

    Each model has a panel, and the first is returned. Given an `ax`, all are drawn on that.

    Args:
        x: By default "episodes" if the sweep counted them, and else "samples". If it is a setting
            of the algorithms, their last records are drawn against it.
        y: By default "error", or "return" if there is no error. The curve is the median, except
            that returns and regret have their mean, on a linear axis.
    """
    x = x or ("episodes" if "episodes" in frame else "samples")
    y = y or ("return" if "return" in frame and frame["error"].isna().all() else "error")
    require_column(frame, x)
    require_column(frame, y)
    if x not in TIMES:
        frame = last_records(frame)
    frame = frame[frame[x] > 0 if x in TIMES else frame[x].notna()].reset_index(drop=True)
    names, models = _curves(frame, x), list(dict.fromkeys(frame["model"]))
    if not models:
        raise ValueError(f"the frame has no rows with a value of {x!r} to draw")
    if ax is not None and len(models) > 1:
        names = names + ", " + frame["model"].astype(str)
    panels = _panels(len(models)) if ax is None else [ax] * len(models)
    colours, lines = {name: f"C{k}" for k, name in enumerate(names.unique())}, {}
    for panel, (model, rows) in zip(panels, frame.groupby("model", sort=False), strict=True):
        _log_axes(panel, x, "max |Q - Q*|" if y == "error" else y.replace("_", " "))
        if y in RECORDED:
            panel.set_yscale("linear")
        elif y != "error":
            _scale_for_losses(panel, (rows if ax is None else frame)[y])
        if x not in TIMES or (x == "episodes" and y in RECORDED):
            panel.set_xscale("linear")
        if ax is None and len(models) > 1:
            panel.set_title(str(model), fontsize="medium")
        for name, curve in rows.groupby(names, sort=False):
            points = curve.groupby(clock(frame) if x in TIMES else x)
            at = points[x].mean() if x in TIMES else points[x].first()
            middle = points[y].mean() if y in RECORDED else points[y].median()
            style = {"color": colours[name]} if ax is None else {}
            (line,) = panel.plot(at, middle, label=name, marker="" if x in TIMES else "o", **style)
            low, high = (points[y].quantile(q) for q in band)
            panel.fill_between(at, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
            lines[name] = line
    if panels[0] is panels[-1]:
        panels[0].legend(fontsize="small")
    else:
        panels[0].figure.legend(handles=lines.values(), fontsize="small", loc="outside right upper")
    return panels[0]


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
