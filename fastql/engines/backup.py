"""The engines that run the compiled backup, and show algorithms its arrays in the user's shape."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._util import checks
from ..kernels.arrays import NO_FLOATS, NO_INTS, Floats, Ints, aligned_zeros
from ..kernels.structs import AVERAGED, CENTRED, DOUBLE, FROZEN, GREEDY, MOMENTUM, Chunk, Marks
from ..models.model import Model
from ..results import greedy
from .engine import Engine, Setup, Snapshots, Undo, remember
from .sweeper import BY_PAIR, Sweeper

SNAPSHOT_SPACE = 2**16  # numbers in the snapshots of one chunk, so that they stay in the cache
NO_MARKS = Marks(NO_INTS, NO_FLOATS, NO_FLOATS, NO_FLOATS)
# The arrays besides `q` that each rule uses.
NEEDS: dict[int, tuple[str, ...]] = {
    GREEDY: (),
    AVERAGED: ("other",),
    MOMENTUM: ("memory",),
    CENTRED: ("other", "memory"),
    FROZEN: (),
    DOUBLE: ("other",),
}


class BackupSnapshots(Snapshots):
    """Snapshots that the backup kernel makes itself, without returning to Python."""

    def __init__(self, sweeper: Sweeper, model: Model) -> None:
        self._sweeper, self.model = sweeper, model
        self._names = [name for name in BY_PAIR if name in sweeper.arrays]
        self.capacity = SNAPSHOT_SPACE // (len(self._names) * sweeper.arrays["q"].size)
        self._kept = NO_FLOATS

    def marks(self, done: int, n: int) -> Marks:
        """Tells the kernel when and where to copy, in a chunk of n iterations."""
        self.begin(done + n)
        arrays = self._sweeper.arrays
        if len(self._kept) < len(self.times):
            self._kept = aligned_zeros(len(self.times), len(self._names), *arrays["q"].shape)
        return Marks(self.times - done, arrays["q"], arrays.get("other", NO_FLOATS), self._kept)

    @property
    def done(self) -> Ints:
        return self.times.reshape(-1, *[1] * (1 + len(self.model.shape)))

    def copy_of(self, name: str) -> Floats:
        sweeper, kept = self._sweeper, self._kept[: len(self.times), self._names.index(name)]
        layout, tables = sweeper.layout, kept.reshape(-1, *kept.shape[2:])
        every = layout.unpack(tables, len(tables) * (1 if layout.by_state else layout.lanes))
        return every.reshape(len(kept), -1, *self.model.shape)[:, : sweeper.replicates]


class _Array:
    """A descriptor for an array of `Backup`, which is stored in the kernels' layout.

    Reading it lends out a copy in the user's shape. The next `run` writes that copy back.
    """

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    def __get__(self, backup: Any, _: type) -> Floats:
        if backup is not None and self.name not in backup._lent:
            backup._lent[self.name] = backup.copy_of(self.name)
        found: Any = self if backup is None else backup._lent[self.name]
        return found

    def __set__(self, backup: "Backup", values: ArrayLike) -> None:
        if values is not backup._lent.get(self.name):  # `backup.q += x` assigns the lent array
            backup._write(self.name, values)
            if self.name in backup._lent:
                backup._lent.pop(self.name).flags.writeable = False


class Backup(Engine):
    """`Q += rate * (b + gamma * W[s'] - Q)` for every pair and replicate.

    `q` and `other` are shaped like a result's `q` with replicates in front, and `memory` like its
    `v`. `q` starts as q0, W and `memory` as its values, and `other` as zero. You may assign them,
    or write into them until the next `run`, after which the arrays that you hold are read-only.
    """

    q, other, memory = _Array(), _Array(), _Array()

    def __init__(self, setup: Setup, *, other: bool = False, memory: bool = False) -> None:
        super().__init__(setup)
        model = setup.model
        states = model.criterion.stages * model.n_states
        self.require_memory(8 * (3 + other) * states * (model.n_actions + 1))
        self._sweeper = Sweeper(setup, other, memory)
        self._lent: dict[str, Floats] = {}
        self._shape = (self.replicates, *model.shape)
        self.kernels = self._sweeper.kernels
        self._snapshots: BackupSnapshots | None = None

    @property
    def v(self) -> Floats:
        """The maximum of `q` over actions. It is read-only."""
        layout, q = self._sweeper.layout, self._sweeper.arrays["q"]
        if "q" in self._lent:
            values = self.values(self.q)
        else:
            values = layout.unpack_values(layout.values(q), self.replicates)
        values.flags.writeable = False
        return values.reshape(self._shape[:-1])

    def copy_of(self, name: str) -> Floats:
        """A new array of "q", "other" or "memory". This is quicker than reading the attribute."""
        self._require(name)
        if name in self._lent:
            return self.unpack(self._lent[name]) if name in BY_PAIR else self._lent[name].copy()
        return self._sweeper.read(name).reshape(self._shape[: None if name in BY_PAIR else -1])

    def values(self, table: ArrayLike) -> Floats:
        """A table's maximum over the available actions."""
        return greedy(self.unpack(table))[0]

    def unpack(self, table: ArrayLike) -> Floats:
        """A table as `estimate` must return it: a new array, with -inf for unavailable actions."""
        return np.where(self.model.available, np.broadcast_to(table, self._shape), -np.inf)

    def set_w(self, values: ArrayLike) -> None:
        """Takes a number, a value for each state, or an array shaped like `v`."""
        self._sweeper.write("w", self.model.gamma * self._by_state("W", values))

    def _require(self, name: str) -> None:
        if name not in self._sweeper.arrays:
            raise ValueError(f"this needs Backup(setup, {name}=True)")

    def _shaped(self, name: str, values: ArrayLike, shapes: list[tuple[int, ...]]) -> Floats:
        array = checks.floats(name, values)
        if array.shape not in [(), *shapes]:
            expected = " or ".join(map(str, dict.fromkeys(shapes)))
            raise ValueError(f"{name} has shape {array.shape}; expected a number, or {expected}")
        return array

    def _by_state(self, name: str, values: ArrayLike) -> Floats:
        shape, n_states = self._shape[:-1], self.model.n_states
        array = self._shaped(name, values, [(n_states,), shape])
        if not array.ndim:
            return array
        return np.broadcast_to(array, shape).reshape(self.replicates, -1, n_states)

    def _write(self, name: str, values: ArrayLike) -> None:
        self._require(name)
        if name in BY_PAIR:
            array = self._shaped(name, values, [self._shape[-2:], self._shape[1:], self._shape])
        else:
            array = self._by_state(name, values)
        self._sweeper.write(name, array)

    def _take_back(self) -> None:
        while self._lent:
            name, array = self._lent.popitem()
            self._write(name, array)
            array.flags.writeable = False

    def run(
        self, rule: int, rate: ArrayLike, weight: ArrayLike = NO_FLOATS, *, on_other: bool = False
    ) -> None:
        """One iteration for each rate, on `q` or `other`. docs/variants.md lists the rules.

        On `other`, CENTRED leaves W as it is, and so adds rate * gamma * W[s'] each time.
        """
        # Users' own algorithms call this, and kernels check nothing, so the checks are here.
        if rule not in NEEDS:
            raise ValueError(f"rule is {rule!r}; choose one of those in fastql.variants")
        for name in NEEDS[rule] + ("other",) * on_other:
            self._require(name)
        rate, weight = (np.ascontiguousarray(a, np.float64) for a in (rate, weight))
        if rate.ndim != 1 or not len(rate) or (rule == MOMENTUM and weight.shape != rate.shape):
            raise ValueError(
                f"rate has shape {rate.shape} and weight {weight.shape}; give one rate for each "
                "iteration, and with MOMENTUM one weight too"
            )
        if not rate.min() >= 0:
            raise ValueError(f"a rate is {rate.min()}; it cannot be negative or NaN")
        self._take_back()
        marks = self._snapshots.marks(self.done, len(rate)) if self._snapshots else NO_MARKS
        self._sweeper.run(
            Chunk(rule, self.done, rate, weight, on_other, marks), on_other, self.until
        )
        self.done += len(rate)

    def take_snapshots(self) -> BackupSnapshots | None:
        snapshots = BackupSnapshots(self._sweeper, self.model)
        self._snapshots = snapshots if snapshots.capacity > 1 else None
        return self._snapshots

    def detached(self, q: Floats) -> Floats:
        return self.unpack(q) if any(q is array for array in self._lent.values()) else q

    def chunk_size(self, wanted: int) -> int:
        return self._sweeper.drawer.chunk_size(self.done, wanted)

    def mark(self) -> Undo:
        self._sweeper.drawer.forget_before(self.done)
        self._take_back()
        restore_arrays = remember(self._sweeper.arrays.values())

        def undo() -> None:
            self._take_back()
            restore_arrays()

        return undo

    def export(self) -> dict[str, Any]:
        self._take_back()
        sweeper = self._sweeper
        w = sweeper.w if self.model.horizon else sweeper.w[:, self.done % 2, None]
        arrays = {name: sweeper.read(name) for name in sweeper.arrays if name != "w"}
        return arrays | {"w": sweeper.layout.unpack_values(w, self.replicates)}

    def restore(self, arrays: dict[str, Any]) -> None:
        self._take_back()
        for name in self._sweeper.arrays:
            self._sweeper.write(name, arrays[name])


class DriftingBackup(Backup):
    """A backup that also measures how fast the values drift, for `RelativeQ`.

    It saves W, which the kernel holds as gamma * V, at the last two iterations that were powers of
    two. Drift is measured from the older one, so it covers the latest half to three quarters of the
    run, wherever that stops. Time is measured not in iterations but as the value that the same
    rates would have learned for a constant reward of 1 a step.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._sweeper.arrays.update(newer=self._w.copy(), older=self._w.copy())
        self._now, self._times = np.zeros(1), np.zeros(2)  # the time now, and of newer and older
        self._table_ends = bool(setup.sampler.table and setup.sampler.table.outcomes.terminates)
        self._elapse = self.kernels.elapse

    @property
    def _w(self) -> Floats:
        return self._sweeper.w[:, self.done % 2, None]

    @property
    def has_terminated(self) -> bool:
        return self._table_ends or self._sweeper.drawer.has_terminated

    @property
    def until_next_mark(self) -> int:
        return (1 << self.done.bit_length()) - self.done

    @property
    def steps_left(self) -> float:
        """With a discount, the time still to pass: what remains of the effective horizon."""
        return float(self.model.effective_horizon - self._now[0])

    def drift_on(self, rate: Floats) -> None:
        """One iteration for each rate. There may be at most `until_next_mark` rates."""
        self.run(GREEDY, rate)
        self._elapse(rate, 1 - self.model.gamma, self._now)
        if self.done & (self.done - 1) == 0:
            arrays = self._sweeper.arrays
            arrays["older"][...], arrays["newer"][...] = arrays["newer"], self._w
            self._times[:] = self._now[0], self._times[0]

    def drift(self) -> Floats:
        """By replicate and state, the reward per step that explains the latest change in value."""
        moved = self._sweeper.layout.unpack_values(
            self._w - self._sweeper.arrays["older"], self.replicates
        )
        elapsed, change = self._now[0] - self._times[1], moved[:, 0] / (self.model.gamma or 1)
        return change / elapsed if elapsed > 1e-9 * self._now[0] else np.zeros_like(change)

    def mark(self) -> Undo:
        undo_tables, undo_times = super().mark(), remember([self._now, self._times])

        def undo() -> None:
            undo_tables()
            undo_times()

        return undo

    def export(self) -> dict[str, Any]:
        return super().export() | {"now": self._now, "times": self._times}

    def restore(self, arrays: dict[str, Any]) -> None:
        super().restore(arrays)
        self._now[:], self._times[:] = arrays["now"], arrays["times"]
