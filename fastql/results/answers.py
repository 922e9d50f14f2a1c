"""What solutions, results and fits share: reading them by label, and saving them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import kernels
from .._util import archives, checks, display
from ..kernels.arrays import Flags, Floats, Ints
from ..models.index import Index
from ..models.labelled import read_mask
from ..models.labels import Grid, Names, labels_at
from ..models.stored_labels import describe_names
from ..models.unlisted import Unlisted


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


def gaps(q: Floats, policy: Ints) -> Floats:
    """By how much the policy's action beats the next best, in each state."""
    rivals, chosen = q.reshape(-1, q.shape[-1]).copy(), (np.arange(policy.size), policy.ravel())
    own, rivals[chosen] = rivals[chosen], -np.inf
    with np.errstate(invalid="ignore"):  # every action may be worth -inf
        return np.asarray(np.maximum(own - greedy(rivals)[0], 0))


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


class Shown:
    """An answer or a `QTable` as a table: whole in a frame, or its first states in print."""

    __slots__ = ()

    def _leading(self: Any) -> list[str]:
        replicated = getattr(self, "replicates", None) is not None
        return ["replicate"] * replicated + ["stage"] * (self.policy.ndim - replicated - 1)

    def _columns(self: Any) -> dict[str, Any]:
        return {"gap": gaps(self.q, self.policy)}

    def to_frame(self: Any) -> Any:
        """A pandas frame with a row for each state, and any stage and replicate.

        Its columns are the labels, `action`, `value`, and `gap`: by how much the action beats the
        next best, or inf if there is no other.
        """
        import pandas as pd

        policy, leading = self.policy, self._leading()
        remedy = "read policy and v instead"
        checks.fits_in_memory(f"{policy.size:,} lines", 100 * policy.size, remedy)
        numbers = {"value": self.v, **self._columns(), "gain": getattr(self, "gain", None)}
        last = {name: array.ravel() for name, array in numbers.items() if array is not None}
        *front, state = np.indices(policy.shape).reshape(policy.ndim, policy.size)
        columns = dict(zip(leading, front, strict=True))
        columns |= label_columns("state", self.states, state, [*leading, "action", *last])
        columns |= label_columns("action", self.actions, policy.ravel(), [*columns, *last])
        return pd.DataFrame(columns | last)

    def _preview(self: Any) -> display.Preview:
        first, n = (0,) * (self.policy.ndim - 1), self.policy.shape[-1]
        at, visits = np.arange(min(n, display.LINES)), getattr(self, "visits", None)
        if visits is not None:  # a state that was never visited has nothing learned to show
            visits = visits[first].sum(axis=-1)
            at = np.argsort(visits == 0, kind="stable")[: display.LINES]
        columns = {
            "state": [self.states[s] for s in at.tolist()],
            "action": [self.actions[a] for a in self.policy[first][at].tolist()],
            "value" if getattr(self, "gain", None) is None else "bias": self.v[first][at].tolist(),
        } | ({} if visits is None else {"visits": visits[at].tolist()})
        parts = [f"{axis} 0" for axis in self._leading()]
        parts += [f"{display.LINES} of {n:,} states"] * (n > display.LINES)
        return columns, ", ".join(parts) + "; to_frame() has the rest" * bool(parts)

    def __repr__(self: Any) -> str:
        return display.as_text(self._summary(), self._preview())

    def _repr_html_(self: Any) -> str:
        return display.as_html(self._summary(), self._preview())


class Answer(Shown):
    """The base of solutions, results and fits. Each has `q`, `v`, `policy` and `names`."""

    _knows_actions = False  # whether -inf rules an action out, rather than marks it as untried

    def _names(self: Any) -> Names:
        names: Names = self.names or Names(*map(range, self.q.shape[-2:]))
        return names

    def _q_in(self: Any, state: int) -> Any:
        return self.q[..., state, :]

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
            q = self._q_in(at)
            chosen = _best_allowed(q, chosen, allowed := _read_one_mask(mask, self.actions))
            if self._knows_actions:
                none = (q[..., allowed].max(axis=-1) == -np.inf) & (q.max(axis=-1) > -np.inf)
                chosen = np.where(none, -1, chosen)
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
        if mask is not None and (chosen < 0).any():
            raise ValueError(
                f"in state {state!r}, all that mask allows is unavailable or worth -inf"
            )
        return (
            [self.actions[a] for a in chosen.tolist()] if chosen.ndim else self.actions[int(chosen)]
        )


def _flattened(record: Any, prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """The fields as JSON. Those that are arrays go into `arrays` instead."""
    fields: dict[str, Any] = {}
    for each in dataclasses.fields(record):
        name, value = each.name.lstrip("_"), getattr(record, each.name)
        if isinstance(value, np.ndarray):
            arrays[prefix + name] = value
        elif isinstance(value, dict):
            arrays |= {f"{name}.{key}": array for key, array in value.items()}
        elif hasattr(value, "stored"):
            fields[name], own = value.stored()
            arrays |= {f"{name}.{key}": array for key, array in own.items()}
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
    if v.size:
        kernels.nearest().best_actions(np.ascontiguousarray(q), v, policy)
    return v, policy


def gain_shown(gain: Floats | None) -> str:
    if gain is None:
        return ""
    low, high = f"{gain.min():.6g}", f"{gain.max():.6g}"
    return f"gain={low}, " if low == high else f"gain={low} to {high}, "
