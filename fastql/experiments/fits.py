"""Summaries of a sweep."""

from typing import Any

import numpy as np
import pandas as pd

from .._util import checks

# The power of H in the samples needed for a fixed accuracy, and so in the mean squared error at a
# fixed number of samples: Table 1 of Li et al. (2021), and the minimax order. The linear rate's
# bound is exponential in H, so it has no entry.
ORDERS = {
    "minimax": 3,
    "Li et al. 2021": 4,
    "Even-Dar and Mansour 2003, omega = 0.8": 5,
    "Beck and Srikant 2012": 5,
    "Wainwright 2019": 5,
    "Chen et al. 2020": 5,
}
TIMES = "episodes", "iterations", "samples"


def require_column(frame: pd.DataFrame, y: str) -> None:
    if y not in frame:
        raise ValueError(
            f"the frame has no column {y!r}; ask sweep for it, as in metrics=['policy_loss']"
        )


def clock(frame: pd.DataFrame) -> str:
    """The column that all replicates of a record share."""
    return "episodes" if "episodes" in frame else "iterations"


def last_records(frame: pd.DataFrame) -> pd.DataFrame:
    last = frame.groupby(["model", "algorithm"], sort=False)[clock(frame)].transform("max")
    return frame[frame[clock(frame)] == last]


def bootstrap_means(values: Any, resamples: int = 2000, rng: Any = 0) -> Any:
    """Bootstrap resamples of the mean over rows.

    Each row is a replicate, and is resampled whole because its entries share their random draws.
    """
    n = values.shape[-2]
    return np.random.default_rng(rng).multinomial(n, np.full(n, 1 / n), resamples) @ values / n


def mean_squares(
    group: pd.DataFrame, x: str, y: str, resamples: int = 2000, rng: Any = 0
) -> tuple[pd.Series, Any]:
    """The mean of `y` squared at each `x`, and bootstrap resamples of those means.

    Replicates are resampled whole, and so are the models where several share an `x`.
    """
    rng, squared = np.random.default_rng(rng), group.assign(square=group[y] ** 2)
    squares = squared.pivot_table("square", "replicate", [x, "model"], observed=True).dropna()
    by_model, at = bootstrap_means(squares.to_numpy(), resamples, rng), squares.columns.codes[0]
    resampled = []
    for own in (by_model[:, at == i] for i in np.unique(at)):
        # Resampling k of the k models would understate the variance of their mean by a factor of (k
        # - 1) / k. Resampling k - 1 removes that bias.
        k = own.shape[1]
        drawn = rng.integers(k, size=(resamples, max(k - 1, 1)))
        resampled.append(np.take_along_axis(own, drawn, axis=1).mean(axis=1))
    return squares.mean().groupby(x).mean(), np.transpose(resampled)


def slope(x: Any, y: Any) -> Any:
    """The least-squares slope of log y against log x, along y's last axis."""
    centred = np.log(x) - np.log(x).mean()
    return np.log(y) @ centred / (centred @ centred)


def fit_exponent(
    frame: pd.DataFrame,
    x: str = "horizon",
    y: str = "error",
    *,
    confidence: float = 0.95,
    resamples: int = 2000,
    rng: Any = 0,
) -> pd.DataFrame:
    """The power of `x` with which the mean of `y` squared grows, and a bootstrap interval.

    Against a count of time, there is a row for each model and algorithm, fitted on all of
    the frame's records, so drop the early ones first. Against anything else there is a row for each
    algorithm, fitted on the last records. The columns are `exponent`, `low` and `high`.
    """
    require_column(frame, y)
    tail = (1 - checks.real("confidence", confidence, 0, 1, "()")) / 2
    over_time = x in TIMES
    keys = ["model", "algorithm"] if over_time else ["algorithm"]
    frame = frame[frame[x] > 0] if over_time else last_records(frame)
    rows = []
    for key, group in frame.groupby(keys, sort=False):
        mean, resampled = mean_squares(group, x, y, resamples, rng)
        along = mean.index.to_numpy(float)
        if len(along) < 2 or not np.isfinite(along).all() or not (mean > 0).all():
            raise ValueError(
                f"a fit needs {y} above 0 at two or more finite values of {x}, "
                f"and {key[-1]!r} has {x} {along}"
            )
        interval = np.quantile(slope(along, resampled), [tail, 1 - tail])
        rows.append((*key, slope(along, mean.to_numpy()), *interval))
    return pd.DataFrame(rows, columns=[*keys, "exponent", "low", "high"]).set_index(keys)


def iterations_to_reach(
    frame: pd.DataFrame, accuracy: float, quantile: float = 0.5, *, y: str = "error"
) -> pd.DataFrame:
    """The first record from which that quantile of the column `y` stays within `accuracy`.

    There is a row of `iterations` and `samples` for each model and algorithm: NaN if it never does.
    """
    require_column(frame, y)
    accuracy, keys = checks.real("accuracy", accuracy, 0), ["model", "algorithm"]
    rows = []
    for key, group in frame.groupby(keys, sort=False):
        records = group.groupby(clock(frame))
        error, counts = records[y].quantile(quantile), records[["iterations", "samples"]].max()
        reached = counts[error[::-1].cummax()[::-1] <= accuracy]
        rows.append((*key, *(reached.iloc[0] if len(reached) else (np.nan, np.nan))))
    return pd.DataFrame(rows, columns=[*keys, "iterations", "samples"]).set_index(keys)
