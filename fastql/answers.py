"""Reading an answer in the user's own terms, and saving it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._util import archives, checks
from .kernels.arrays import Floats, Ints
from .models.index import Index
from .models.labelled import read_mask
from .models.labels import Grid, Names, labels_at
from .models.stored_labels import describe_names


def label_columns(
    name: str, labels: Sequence[Any], at: Ints, taken: Sequence[str] = ()
) -> dict[str, Any]:
    """A column of labels, and for a `Grid` one for each axis whose name is not `taken`."""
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
    """`leading` names the axes in front of the states."""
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


def _best_allowed(q: Floats, chosen: Ints, mask: Any) -> Any:
    if mask.shape != q.shape[-1:] or not mask.any():
        raise ValueError(
            f"mask is {mask}; it needs {q.shape[-1]} entries, and must allow an action"
        )
    allowed = np.flatnonzero(mask)
    return np.where(mask[chosen], chosen, allowed[q[..., allowed].argmax(axis=-1)])


class Answer:
    """What solutions, results and fits share. Each has `q`, `v`, `policy` and `names`."""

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
        just now, and the best of those is taken.
        """
        at = Index("state", self.states).of(state)
        chosen = self.policy[..., at]
        if mask is not None:
            chosen = _best_allowed(
                self.q[..., at, :], chosen, read_mask("mask", mask, self.actions)
            )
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
    for field in dataclasses.fields(record):
        name, value = field.name.lstrip("_"), getattr(record, field.name)
        if isinstance(value, np.ndarray):
            arrays[prefix + name] = value
        elif hasattr(value, "described"):
            fields[name] = value.described()
        elif dataclasses.is_dataclass(value):
            fields[name] = _flattened(value, f"{name}.", arrays)
        else:
            fields[name] = describe_names(value) if isinstance(value, Names) else value
    return fields


class Saved:
    def save(self, path: archives.Where) -> None:
        """Writes it, labels included, to exactly this path, atomically, for `fastql.load`."""
        arrays: dict[str, Any] = {}
        archives.write(path, type(self).__name__, {"fields": _flattened(self, "", arrays)}, arrays)
