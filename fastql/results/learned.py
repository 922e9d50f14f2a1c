"""What a run returns, and its distance from an exact answer."""

import pickle
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._util import checks
from ..kernels.arrays import Floats, Ints
from ..models.labelled import by_pair
from ..models.labels import Names
from .answers import Answer, Saved, gain_shown, greedy
from .solution import Solution


def reference(
    name: str, exact: "Solution | ArrayLike", shape: tuple[int, ...], names: Names
) -> Floats:
    q = checks.floats(name, by_pair(name, exact, names))
    if q.shape != shape:
        raise ValueError(f"{name} has shape {q.shape}, but this model's Q-table has shape {shape}")
    return q


def distance(q: Floats, exact: Floats, relative: bool) -> Floats:
    """max |q - exact| over the available pairs of each table in `q`.

    If the values are only `relative`, each table is shifted by the constant that minimises this.
    """
    gap = np.subtract(q, exact, out=np.full_like(q, np.nan if relative else 0), where=q != -np.inf)
    gap = gap.reshape(*q.shape[: q.ndim - exact.ndim], -1)
    if relative:
        return (np.nanmax(gap, axis=-1) - np.nanmin(gap, axis=-1)) / 2
    return np.abs(gap, out=gap).max(axis=-1)


@dataclass(frozen=True, eq=False)
class History:
    """What a run recorded. Arrays are indexed by replicate, if there are any, and then by record.

    Attributes:
        iterations, samples: When each record was taken. Where the records follow episodes, these
            differ among replicates, and have that axis too.
        q: The tables, unless only errors were asked for.
        error: max |Q - Q*|, if a solution was given.
        episodes: Along a trajectory, the episodes that ended since the record before.
        returns, lengths: Their mean undiscounted return and steps, or NaN if there were none.
        rewards: The mean reward of the steps since the record before.
        regret: The sum of V*(s) - Q*(s, a) over all steps so far, if a solution was given.
        policy_loss, start_loss: If asked for, V* minus the values of the greedy policy: its maximum
            over states, and its mean over the model's `start`.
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


@dataclass(frozen=True, eq=False, repr=False)
class Result(Answer, Saved):
    """A learned table. If replicates were asked for, they are the first axis of each array.

    Attributes:
        q: The estimate, with -inf for unavailable actions.
        iterations, samples: The counts for each replicate; arrays with `episodes=` and replicates.
        episodes: Along a trajectory, how many have ended, in each replicate.
        algorithm: What ran. If it held code of your own, a saved result has only its name.
        arrays: By name, those that an `Agent` or a `Rule` of your own kept.
        history: The records, or None if none were asked for.
        backend: "numba" or "cython", whichever ran.
        lower, upper: Bounds on Q*, shaped like `q`. These and the next two are None unless the run
            had a tolerance or a guarantee, or `samples=` and a model on which they can be proven.
        error_bound: The bound on max |q - Q*|.
        policy_loss_bound: The bound on max(V* - the values of `policy`).
        certificate_samples: Extra samples drawn for the bounds; 0 except along a trajectory.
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
    arrays: dict[str, Any] = field(default_factory=dict)
    _policy: Ints | None = field(default=None, repr=False)
    _visits: Ints | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        try:
            pickle.dumps(self.algorithm)
        except (pickle.PicklingError, AttributeError, TypeError):  # such as a lambda for its lr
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

    def _summary(self) -> str:
        bound = "" if self.error_bound is None else f", error_bound={np.max(self.error_bound):.3g}"
        ran = self.algorithm
        ran = ran if isinstance(ran, str | None) else type(ran).__name__
        low, high = np.min(self.iterations), np.max(self.iterations)
        work = f"iterations={low}, samples={np.max(self.samples)}"
        return (
            f"Result(shape={self.q.shape}, {gain_shown(self.gain)}"
            f"{work if low == high else f'iterations={low} to {high}'}, "
            f"algorithm={ran}, backend={self.backend!r}{bound})"
        )
