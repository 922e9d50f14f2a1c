"""What solvers and learners return."""

import pickle
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import kernels
from ._util import checks
from .answers import Answer, Saved
from .kernels.arrays import Floats, Ints
from .models.labelled import by_pair
from .models.labels import Names


def greedy(q: Floats) -> tuple[Floats, Ints]:
    """The maximum over actions, and the lowest action that attains it."""
    v, policy = np.empty(q.shape[:-1]), np.empty(q.shape[:-1], np.int64)
    kernels.nearest().best_actions(
        np.ascontiguousarray(q), v, policy
    )  # NumPy is slow on short rows
    return v, policy


def _gain_shown(gain: Floats | None) -> str:
    if gain is None:
        return ""
    low, high = f"{gain.min():.6g}", f"{gain.max():.6g}"
    return f"gain={low}, " if low == high else f"gain={low} to {high}, "


@dataclass(frozen=True, eq=False)
class Solution(Answer, Saved):
    """An exact answer: `q` and `v` lie within `error_bound` of Q* and V*.

    Attributes:
        iterations: Sweeps over all actions. Where a model is solved in parts, it counts those of
            the part that took most. Sweeps and evaluations of one policy are not counted.
        gain: With `average=True`, the reward per step from each state, to which `error_bound`
            then applies. `v` and `q` are then the bias.
    """

    q: Floats
    v: Floats
    policy: Ints
    error_bound: float
    iterations: int
    gain: Floats | None = None
    names: Names | None = None

    def __repr__(self) -> str:
        return (
            f"Solution(shape={self.q.shape}, {_gain_shown(self.gain)}"
            f"error_bound={self.error_bound:.2g}, iterations={self.iterations})"
        )


def reference(
    name: str, exact: "Solution | ArrayLike", shape: tuple[int, ...], names: Names
) -> Floats:
    q = checks.floats(name, by_pair(name, exact, names))
    if q.shape != shape:
        raise ValueError(f"{name} has shape {q.shape}, but this model's Q-table has shape {shape}")
    return q


def distance(q: Floats, exact: Floats, relative: bool) -> Floats:
    """max |q - exact| over the available pairs of each table in `q`.

    If the values are only `relative`, each table is first shifted by the constant that suits it.
    """
    gap = np.subtract(q, exact, out=np.full_like(q, np.nan if relative else 0), where=q != -np.inf)
    gap = gap.reshape(*q.shape[: q.ndim - exact.ndim], -1)
    if relative:
        return (np.nanmax(gap, axis=-1) - np.nanmin(gap, axis=-1)) / 2
    return np.abs(gap, out=gap).max(axis=-1)


@dataclass(frozen=True, eq=False)
class History:
    """What was recorded. The axis of the records comes first, or next after replicates.

    Attributes:
        iterations, samples: When each record was taken. Where the records follow episodes, these
            differ among replicates, and have that axis too.
        q: The tables, unless only errors were asked for.
        error: max |Q - Q*|, if a solution was given.
        episodes: Along a trajectory, the episodes that ended since the record before.
        returns, lengths: Their mean undiscounted return and steps, or NaN if there were none.
        rewards: The mean reward of the steps since the record before.
        regret: The sum of V*(s) - Q*(s, a) over all steps so far, if a solution was given.
        policy_loss, start_loss: If asked for, V* less the values of the greedy policy: the most in
            any state, and the mean over the model's `start`.
    """

    iterations: Ints
    samples: Ints
    q: Floats | None = None
    error: Floats | None = None
    episodes: Ints | None = None
    returns: Floats | None = None
    lengths: Floats | None = None
    rewards: Floats | None = None
    regret: Floats | None = None
    policy_loss: Floats | None = None
    start_loss: Floats | None = None

    def __len__(self) -> int:
        return self.iterations.shape[-1]

    def __repr__(self) -> str:
        held = [name for name, value in vars(self).items() if value is not None]
        return f"History({len(self)} records of {', '.join(held)})"


@dataclass(frozen=True, eq=False)
class Result(Answer, Saved):
    """A learned table. Arrays have replicates in front if any were asked for.

    Attributes:
        q: The estimate, with -inf for unavailable actions.
        iterations, samples: What each replicate took; with `episodes=` and replicates, an array.
        episodes: Along a trajectory, how many have ended, in each replicate.
        algorithm: What ran. If it held code of your own, a saved result has only its name.
        history: The records, or None if none were asked for.
        backend: "numba" or "cython", whichever ran.
        lower, upper: Bounds on Q*, shaped like `q`. These and the next two are None unless the run
            had a tolerance or a guarantee, or `samples=` and a model on which they can be proven.
        error_bound: The bound on max |q - Q*|.
        policy_loss_bound: The bound on max(V* - the values of `policy`).
        certificate_samples: What the bounds took on top of `samples`; 0 except along a trajectory.
        gain: With `average=True`, the estimated reward per step from each state. `q` and `v` are
            then relative: only their differences mean anything.
    """

    q: Floats
    iterations: Any
    samples: Any
    history: History | None
    backend: str
    replicates: int | None
    error_bound: Any = None
    certificate_samples: int = 0
    lower: Floats | None = None
    upper: Floats | None = None
    policy_loss_bound: Any = None
    gain: Floats | None = None
    names: Names | None = None
    episodes: Any = None
    algorithm: Any = None
    _policy: Ints | None = field(default=None, repr=False)
    _visits: Ints | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        try:
            pickle.dumps(self.algorithm)
        except (pickle.PicklingError, AttributeError, TypeError):  # as with a lambda for a rate
            return vars(self) | {"algorithm": type(self.algorithm).__name__}
        return vars(self)

    @cached_property
    def _greedy(self) -> tuple[Floats, Ints]:
        return greedy(self.q)

    @property
    def v(self) -> Floats:
        return self._greedy[0]

    @property
    def policy(self) -> Ints:
        """The greedy actions. Ties go to the lowest; `ModelBased` breaks them as `solve` does."""
        return self._greedy[1] if self._policy is None else self._policy

    @property
    def visits(self) -> Ints:
        """How many of the samples were of each pair, shaped like `q`."""
        return (self.q > -np.inf) * self.iterations if self._visits is None else self._visits

    def error(self, exact: Solution | ArrayLike) -> Any:
        """max |Q - Q*| over available pairs: a float, or an array with one for each replicate.

        With `average=True`, it is the least over all constants added to Q.
        """
        if isinstance(exact, Solution) and exact.gain is not None and self.gain is None:
            raise ValueError("exact is for a model with average=True, and this run's is not")
        shape = self.q.shape if self.replicates is None else self.q.shape[1:]
        found = distance(
            self.q, reference("exact", exact, shape, self._names()), self.gain is not None
        )
        return float(found) if self.replicates is None else found

    def __repr__(self) -> str:
        bound = "" if self.error_bound is None else f", error_bound={np.max(self.error_bound):.3g}"
        low, high = np.min(self.iterations), np.max(self.iterations)
        work = f"iterations={low}, samples={np.max(self.samples)}"
        return (
            f"Result(shape={self.q.shape}, {_gain_shown(self.gain)}"
            f"{work if low == high else f'iterations={low} to {high}'}, "
            f"backend={self.backend!r}{bound})"
        )
