"""What solvers and learners return, with the methods that read it by label and save it."""

import dataclasses
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import kernels
from ._util import archives, checks
from .kernels.arrays import Flags, Floats, Ints
from .models.index import Index
from .models.labelled import by_pair, read_mask
from .models.labels import Grid, Names, labels_at
from .models.stored_labels import describe_names
from .models.unlisted import Unlisted


def label_columns(
    name: str, labels: Sequence[Any], at: Ints, taken: Sequence[str] = ()
) -> dict[str, Any]:
    """Frame columns for the labels numbered `at`: one called `name`, and one for each `Grid` axis.

    An axis whose name is already `taken` gets `name` as a prefix.
    """
    columns = {name: labels_at(labels, at)}
    if isinstance(labels, Grid):
        for (axis, values), k in zip(
            labels.axes.items(), np.unravel_index(at, labels.shape), strict=True
        ):
            columns[f"{name}_{axis}" if axis in (name, *taken) else axis] = labels_at(values, k)
    return columns


def frame_of(
    names: Names, q: Floats, v: Floats, policy: Ints, leading: list[str], gain: Floats | None = None
) -> Any:
    """The frame that `to_frame` returns. `leading` names the array axes before the states."""
    import pandas as pd

    *front, state = np.indices(policy.shape).reshape(policy.ndim, -1)
    rivals, chosen = q.reshape(policy.size, -1).copy(), (np.arange(policy.size), policy.ravel())
    own, rivals[chosen] = rivals[chosen], -np.inf
    with np.errstate(invalid="ignore"):  # a log may have tried no action in a state
        gap = np.maximum(own - rivals.max(axis=1), 0)
    last = {"value": v.ravel(), "gap": gap} | ({} if gain is None else {"gain": gain.ravel()})
    columns = dict(zip(leading, front, strict=True))
    columns |= label_columns("state", names.states, state, [*leading, "action", *last])
    columns |= label_columns("action", names.actions, policy.ravel(), [*columns, *last])
    return pd.DataFrame(columns | last)


def _read_one_mask(given: Any, actions: Sequence[Any]) -> Flags:
    mask = read_mask("mask", given, actions)
    if mask.shape != (len(actions),) or not mask.any():
        raise ValueError(
            f"mask is {mask}; it needs {len(actions)} entries, and must allow an action"
        )
    return mask


def _best_allowed(q: Floats, chosen: Ints, mask: Flags) -> Any:
    allowed = np.flatnonzero(mask)
    return np.where(mask[chosen], chosen, allowed[q[..., allowed].argmax(axis=-1)])


class Answer:
    """The base of solutions, results and fits. Each has `q`, `v`, `policy` and `names`."""

    def _names(self: Any) -> Names:
        names: Names = self.names or Names(*map(range, self.q.shape[-2:]))
        return names

    def _leading(self: Any) -> list[str]:
        replicated = getattr(self, "replicates", None) is not None
        return ["replicate"] * replicated + ["stage"] * (self.q.ndim - replicated - 2)

    @property
    def states(self) -> Sequence[Any]:
        return self._names().states

    @property
    def actions(self) -> Sequence[Any]:
        return self._names().actions

    def act(self: Any, state: Any, stage: Any = None, *, mask: Any = None) -> Any:
        """The policy's action in a state, both as labels. With replicates it is a list of them.

        With a horizon, pass the `stage`, counted from 0. A `mask` says which actions are allowed
        just now, and the best of those is taken. Where states are numbered as they are met, one
        that never was gets the first action that is allowed.
        """
        states = self.states
        if isinstance(states, Unlisted) and states.label_of(state) not in states:
            allowed = None if mask is None else _read_one_mask(mask, self.actions)
            return states.first_allowed(state, self.actions, allowed)
        at = Index("state", self.states).of(state)
        chosen = self.policy[..., at]
        if mask is not None:
            chosen = _best_allowed(self.q[..., at, :], chosen, _read_one_mask(mask, self.actions))
        if "stage" in self._leading():
            if stage is None:
                raise ValueError(
                    "with a horizon, act needs the stage, as in act(state, 0); as a policy, pass "
                    "the answer itself"
                )
            chosen = chosen[..., checks.indices("stage", stage, chosen.shape[-1])]
        elif np.ndim(stage) or stage:
            raise ValueError(
                f"stage is {stage!r}, but this model has no horizon; a mask goes in mask="
            )
        return (
            [self.actions[a] for a in chosen.tolist()] if chosen.ndim else self.actions[int(chosen)]
        )

    def to_frame(self: Any) -> Any:
        """A pandas frame with a row for each state, and any stage and replicate.

        Its columns are the labels, `action`, `value`, and `gap`: by how much the action beats the
        next best, or inf if there is no other.
        """
        gain = getattr(self, "gain", None)
        return frame_of(self._names(), self.q, self.v, self.policy, self._leading(), gain)


def _flattened(record: Any, prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """The fields as JSON. Those that are arrays go into `arrays` instead."""
    fields: dict[str, Any] = {}
    for each in dataclasses.fields(record):
        name, value = each.name.lstrip("_"), getattr(record, each.name)
        if isinstance(value, np.ndarray):
            arrays[prefix + name] = value
        elif isinstance(value, dict):
            arrays |= {f"{name}.{key}": array for key, array in value.items()}
        elif hasattr(value, "described"):
            fields[name] = value.described()
        elif dataclasses.is_dataclass(value):
            fields[name] = _flattened(value, f"{name}.", arrays)
        else:
            fields[name] = describe_names(value) if isinstance(value, Names) else value
    return fields


class Saved:
    def save(self, path: archives.Where) -> None:
        """Writes this, labels included, to exactly this path, atomically, for `fastql.load`."""
        arrays: dict[str, Any] = {}
        archives.write(path, type(self).__name__, {"fields": _flattened(self, "", arrays)}, arrays)


def greedy(q: Floats) -> tuple[Floats, Ints]:
    """The maximum over actions, and the lowest action that attains it."""
    v, policy = np.empty(q.shape[:-1]), np.empty(q.shape[:-1], np.int64)
    # A kernel does this, because NumPy is slow on short rows.
    kernels.nearest().best_actions(np.ascontiguousarray(q), v, policy)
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


@dataclass(frozen=True, eq=False)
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

    def __repr__(self) -> str:
        bound = "" if self.error_bound is None else f", error_bound={np.max(self.error_bound):.3g}"
        low, high = np.min(self.iterations), np.max(self.iterations)
        work = f"iterations={low}, samples={np.max(self.samples)}"
        return (
            f"Result(shape={self.q.shape}, {_gain_shown(self.gain)}"
            f"{work if low == high else f'iterations={low} to {high}'}, "
            f"backend={self.backend!r}{bound})"
        )
