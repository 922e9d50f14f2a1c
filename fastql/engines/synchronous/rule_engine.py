"""The engine behind `Rule`: it draws with the kernels, and updates with the user's NumPy.

Tables are (replicates, S, A) in Fortran order. Actions are then the slowest axis, where NumPy
takes a maximum over them many times faster.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._util import checks
from ..._util.undo import Undo
from ...kernels.arrays import Flags, Floats, Ints
from ...kernels.structs import TERMINAL, Draws
from ...models.criterion import Kind
from ..engine import Engine, Setup


class State:
    """A rule's own arrays, as attributes. Assign them, or write into them."""

    def __init__(self, arrays: dict[str, Any]) -> None:
        for name, given in arrays.items():
            array = np.array(given)
            if array.dtype.kind not in "biufc" or not name.isidentifier():
                raise TypeError(f"start gave {name!r} as {array.dtype}; give names and numbers")
            vars(self)[name] = array

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the rule's start gave no array named {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        old, given = getattr(self, name), np.asarray(value)
        if given.shape not in ((), old.shape) or not np.can_cast(
            given.dtype, old.dtype, "same_kind"
        ):
            raise ValueError(
                f"state.{name} is {old.dtype} {old.shape}, and cannot become {given.dtype} "
                f"{given.shape}; have start give it the type and shape that it will keep"
            )
        # A new array, so that a name which the rule gave to the old one keeps its contents.
        vars(self)[name] = new = np.empty_like(old)
        new[...] = given


class Stage:
    """Where one stage's pairs lie in a line of draws, listed in Fortran order."""

    def __init__(self, available: Flags, slot: Ints, mean_reward: Floats) -> None:
        self.available, self.masked = available, not available.all()
        self.slot = np.where(available, slot, -1).ravel("F")
        self.mean_reward = mean_reward.ravel("F")
        self.unavailable: Any = (slice(None), *np.nonzero(~available))


class _Seen(BaseException):
    """Ends a trial call of `update` early. A rule's own `except Exception` must not catch it."""


class Draw:
    """One fresh outcome for every pair, in arrays shaped like q. Use it only within `update`.

    Attributes:
        model: The model being learned.
        stage: With a horizon, the stage that is being updated, counted from 0; otherwise 0.
    """

    def __init__(self, engine: "RuleEngine", draws: Draws, at: int, gap: int, stage: int) -> None:
        self.model, self.stage = engine.model, stage
        self._engine, self._draws, self._at, self._gap = engine, draws, at, gap
        self._redirect: Callable[[Floats], Floats] | None = None

    def _gathered(self, array: Any, filler: Any) -> Any:
        engine, slot = self._engine, self._engine.stages[self.stage].slot
        found = array.take(slot[:, None] + (self._at + self._gap * np.arange(engine.replicates)))
        found[slot < 0] = filler
        return found.reshape(engine.shape[::-1]).T

    @cached_property
    def next_state(self) -> Ints:
        """It is -1 where the episode ends, and for unavailable actions."""
        following: Ints = self._gathered(self._draws.target, TERMINAL).astype(np.int64)
        if self.stage + 1 == self.model.horizon:
            following[...] = TERMINAL
        return following

    @cached_property
    def terminated(self) -> Flags:
        return np.asarray(self.next_state == TERMINAL)

    @cached_property
    def reward(self) -> Floats:
        """It is 0 for unavailable actions."""
        return self._backed_up(np.zeros(self._engine.shape[:-1], order="F"))

    def backup(self, v: ArrayLike) -> Floats:
        """reward + gamma * v[next_state], where v is (replicates, S) and an ended episode has 0.

        With a horizon, the v that is used is the one that this call is given at the next stage,
        once that stage has been updated.
        """
        values, shape = np.asfortranarray(v, np.float64), self._engine.shape[:-1]
        if values.shape != shape:
            raise ValueError(f"v has shape {values.shape}; expected (replicates, S), {shape}")
        return self._backed_up(values if self._redirect is None else self._redirect(values))

    def _backed_up(self, v: Floats) -> Floats:
        engine, stage = self._engine, self._engine.stages[self.stage]
        out = np.empty(engine.shape[::-1])
        engine.kernel(
            self._draws, self._at, self._gap, stage.slot, stage.mean_reward, v.T, engine.gamma, out
        )
        return out.T


class RuleEngine(Engine):
    """Holds a table and a `State` for each stage."""

    def __init__(self, setup: Setup, start: Callable[[Floats], dict[str, Any]]) -> None:
        super().__init__(setup)
        model, sampler = setup.model, setup.sampler
        self.runs_user_code, self.gamma = True, model.gamma
        self.shape = self.replicates, model.n_states, model.n_actions
        self.require_memory(64 * model.criterion.stages * model.n_states * model.n_actions)
        self.kernels = self.kernels.serving("back_up_draws", *sampler.draw_kernels)
        self.kernel = self.kernels.back_up_draws
        layout = sampler.layout(self.kernels.lanes, by_state=True)
        self._drawer = sampler.drawer(layout, self.kernels, setup.streams, self.team)

        available, placement = model.available_by_stage, layout.placement
        slot = layout.slot.reshape(available.shape)
        reward = placement.reward[slot] if len(placement.reward) else np.zeros(slot.shape)
        self.stages = [*map(Stage, available, slot, reward)] * placement.repeats
        self._stage_gap = len(placement.pair) if placement.repeats > 1 else 0

        first = np.broadcast_to(setup.q0, (self.replicates, *model.shape))
        self._set_tables(np.where(model.available, first, -np.inf))
        self.states = [State(start(q.copy("F"))) for q in self.q]

    def _set_tables(self, q: Floats) -> None:
        by_stage = q.reshape(self.replicates, -1, *self.shape[1:])
        self.q = [by_stage[:, stage].copy("F") for stage in range(len(self.stages))]

    def joined(self, tables: list[Floats]) -> Floats:
        """A table for each stage, as one new array in the shape of a result."""
        out = np.empty((self.replicates, len(tables), *self.shape[1:]))
        return np.stack(tables, axis=1, out=out).reshape(self.replicates, *self.model.shape)

    def checked(self, q: Any, stage: int, method: str) -> Floats:
        """What the rule returned, as a table with -inf for unavailable actions."""
        if getattr(q, "shape", None) != self.shape:
            found = f"shape {q.shape}" if hasattr(q, "shape") else type(q).__name__
            raise ValueError(f"{method} returned {found}; expected an array of shape {self.shape}")
        table = np.asfortranarray(q, np.float64)
        if not (table.flags.writeable and table.flags.owndata):
            table = table.copy("F")
        if self.stages[stage].masked:
            table[self.stages[stage].unavailable] = -np.inf
        return table

    def run(self, update: Callable[..., Any], n: int) -> None:
        iterate = self._by_stage if self.model.criterion.kind is Kind.HORIZON else self._at_once
        # The -inf of an unavailable action turns into NaN in most rules, and is then put back.
        with np.errstate(invalid="ignore" if any(s.masked for s in self.stages) else None):
            for draws, window in self._drawer.abreast(self.done, n, self.team):
                for line in range(window.n):
                    iterate(update, draws, line * draws.pitch, window.n * draws.pitch)
                    self.done += 1

    def _call(self, update: Callable[..., Any], q: Floats, draw: Draw, state: State) -> Any:
        t = self.done + 1
        return update(q, draw, t, state) if vars(state) else update(q, draw, t)

    def _at_once(self, update: Callable[..., Any], draws: Draws, at: int, gap: int) -> None:
        draw = Draw(self, draws, at, gap, 0)
        self.q[0] = self.checked(self._call(update, self.q[0], draw, self.states[0]), 0, "update")

    def _by_stage(self, update: Callable[..., Any], draws: Draws, at: int, gap: int) -> None:
        """From the last stage to the first, as the built-in algorithms go."""
        later: list[Floats] | None = None  # the values for each call of `backup`
        for stage in reversed(range(len(self.q))):
            draw = Draw(self, draws, at + stage * self._stage_gap, gap, stage)
            calls = self._update_stage(update, draw, later)
            later = self._values_for_backups(update, draw, calls) if stage else None

    def _update_stage(
        self, update: Callable[..., Any], draw: Draw, later: list[Floats] | None
    ) -> int:
        """Returns how often the rule called `backup`."""
        stage, calls = draw.stage, 0

        def from_next_stage(v: Floats) -> Floats:
            nonlocal calls
            calls += 1
            if later is not None and calls > len(later):
                raise ValueError("update must call draw.backup equally often at every stage")
            return np.zeros_like(v) if later is None else later[calls - 1]

        draw._redirect = from_next_stage
        new = self._call(update, self.q[stage], draw, self.states[stage])
        self.q[stage] = self.checked(new, stage, "update")
        if not calls and "next_state" in vars(draw):
            raise ValueError(
                "with a horizon, next_state is a state of the next stage, whose values are not in "
                "q; get them through draw.backup(v)"
            )
        return calls

    def _values_for_backups(
        self, update: Callable[..., Any], draw: Draw, calls: int
    ) -> list[Floats]:
        """Only the rule knows how it values a table, so it is tried on a copy of the new one."""
        seen: list[Floats] = []

        def note(v: Floats) -> Floats:
            seen.append(v.copy("F"))
            if len(seen) == calls:
                raise _Seen
            return v

        draw._redirect = note
        if calls:
            with suppress(_Seen):
                state = State(vars(self.states[draw.stage]))
                self._call(update, self.q[draw.stage].copy("F"), draw, state)
        return seen

    def chunk_size(self, wanted: int) -> int:
        return self._drawer.chunk_size(self.done, wanted)

    def mark(self) -> Undo:
        q, states = [q.copy("F") for q in self.q], [State(vars(state)) for state in self.states]

        def undo() -> None:
            self.q, self.states = q, states

        return undo

    def export(self) -> dict[str, Any]:
        own = {
            f"rule.{name}": np.stack([getattr(state, name) for state in self.states])
            for name in vars(self.states[0])
        }
        return {"q": self.joined(self.q)} | own

    def restore(self, arrays: dict[str, Any]) -> None:
        self._set_tables(checks.floats("q", arrays["q"]))
        for stage, state in enumerate(self.states):
            for name in vars(state):
                setattr(state, name, arrays[f"rule.{name}"][stage])
