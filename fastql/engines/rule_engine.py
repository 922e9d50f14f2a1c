"""The engine behind `Rule`: it draws with the kernels, and updates with the user's NumPy.

Tables are (replicates, S, A) in Fortran order. Actions are then the slowest axis, where NumPy
takes a maximum over them many times faster.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._util import checks
from ..kernels.arrays import Flags, Floats, Ints
from ..kernels.structs import TERMINAL, Draws
from ..models.criterion import Kind
from ..models.validation import read_only
from .engine import Engine, Setup, Undo


class Stage:
    """Where one stage's pairs lie in a line of draws, listed in Fortran order."""

    def __init__(self, available: Flags, slot: Ints, mean_reward: Floats) -> None:
        self.available, self.shape, self.masked = available, available.shape, not available.all()
        self.slot = np.where(available, slot, -1).ravel("F")
        self.mean_reward = mean_reward.ravel("F")
        self._unavailable: Any = (Ellipsis, *np.nonzero(~available))

    def mask(self, array: Any) -> None:
        """Puts -inf at the unavailable actions, if this is an array of Q-tables."""
        is_table = array.ndim > 2 and array.shape[-2:] == self.shape and array.dtype.kind == "f"
        if self.masked and is_table:
            array[self._unavailable] = -np.inf


class State:
    """A rule's own arrays, as attributes or by name. Assign them, or write into them."""

    __slots__ = ("__dict__", "_stage")
    _stage: Stage

    def __init__(self, arrays: dict[str, Any], stage: Stage) -> None:
        object.__setattr__(self, "_stage", stage)
        for name, given in arrays.items():
            array = np.array(given)
            if array.dtype.kind not in "biufc" or not name.isidentifier():
                raise TypeError(f"start gave {name!r} as {array.dtype}; give names and numbers")
            stage.mask(array)
            vars(self)[name] = array

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the rule's start gave no array named {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        old, given = getattr(self, name), np.asarray(value)
        fits = given.shape in ((), old.shape) and np.can_cast(given.dtype, old.dtype, "same_kind")
        if not fits:
            raise ValueError(
                f"state.{name} is {old.dtype} {old.shape}, and cannot become {given.dtype} "
                f"{given.shape}; have start give it the type and shape that it will keep"
            )
        # Assignment makes a new array, so any reference that the rule kept to the old one is
        # unaffected.
        vars(self)[name] = new = np.empty_like(old)
        new[...] = given
        self._stage.mask(new)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    __setitem__ = __setattr__

    def __copy__(self) -> "State":
        return State(vars(self), self._stage)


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
        self._made: dict[str, Any] = {}

    def _once(self, name: str, make: Callable[[], Any]) -> Any:
        """Makes an array on first use. It is read-only, since `backup` would ignore a change."""
        if name not in self._made:
            self._made[name] = read_only(make())
        return self._made[name]

    def _next_states(self) -> Ints:
        engine, slot = self._engine, self._engine.stages[self.stage].slot
        at = slot[:, None] + (self._at + self._gap * np.arange(engine.replicates))
        found = self._draws.target.take(at).astype(np.int64)
        found[(slot < 0) | (self.stage + 1 == self.model.horizon)] = TERMINAL
        return found.reshape(engine.shape[::-1]).T

    @property
    def next_state(self) -> Any:
        """Each pair's next state. It is -1 where the episode ends, and for unavailable actions."""
        return self._once("next_state", self._next_states)

    @property
    def terminated(self) -> Any:
        return self._once("terminated", lambda: self.next_state == TERMINAL)

    @property
    def reward(self) -> Any:
        """Each pair's reward. It is 0 for unavailable actions."""
        nothing = self._engine.shape[:-1]
        return self._once("reward", lambda: self._backed_up(np.zeros(nothing, order="F")))

    @property
    def uniform(self) -> Any:
        """Numbers in [0, 1) for the rule's own coins. They follow the seed, as the outcomes do."""
        engine, size = self._engine, self.model.n_states * self.model.n_actions
        first = (engine.done * len(engine.stages) + self.stage) * size
        each = (engine.streams.coins(r, first, size) for r in range(engine.replicates))
        return self._once("uniform", lambda: np.reshape(list(each), engine.shape))

    def backup(self, v: ArrayLike) -> Floats:
        """reward + gamma * v[next_state], where v is (replicates, S) and an ended episode has 0.

        With a horizon, the future lies in the next stage. So `v` is replaced by the values that the
        rule passes to this same call for the next stage's updated table. Terminal values count as
        one more stage.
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


class Payoff(Draw):
    """The terminal values as one more stage, in which every action pays them and ends."""

    def _backed_up(self, v: Floats) -> Floats:
        return np.where(self._engine.stages[-1].available, self._engine.terminal, 0.0)


class RuleEngine(Engine):
    """Holds a table and a `State` for each stage.

    Only the rule knows how to get state values from a table. So terminal values are treated as one
    more stage, with its own table and `State` after the others.
    """

    def __init__(self, setup: Setup, start: Callable[[Floats], dict[str, Any]]) -> None:
        super().__init__(setup)
        model, sampler = setup.model, setup.generative
        self.runs_user_code, self.gamma = True, model.gamma
        self.streams = setup.streams
        self.shape = self.replicates, model.n_states, model.n_actions
        self.require_memory(64 * model.criterion.stages * model.n_states * model.n_actions)
        self._nothing = np.zeros(self.shape[:-1], order="F")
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
        if model.terminal is not None:
            self.terminal = np.broadcast_to(model.terminal[:, None], self.shape)
            self.q.append(np.where(available[-1], self.terminal, -np.inf).copy("F"))
        self.states = [State(start(q.copy("F")), self._stage(i)) for i, q in enumerate(self.q)]

    def _stage(self, i: int) -> Stage:
        return self.stages[min(i, len(self.stages) - 1)]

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
        kept = vars(self.states[stage]).values()
        if not (table.flags.writeable and table.flags.owndata) or any(table is a for a in kept):
            table = table.copy("F")
        for array in (table, *kept):
            self._stage(stage).mask(array)
        return table

    def run(self, update: Callable[..., Any], n: int) -> None:
        iterate = self._by_stage if self.model.criterion.kind is Kind.HORIZON else self._at_once
        # Most rules turn the -inf of an unavailable action into NaN. `checked` restores the -inf,
        # so NumPy's warning is silenced.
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
        """Updates the stages from the last to the first, as the built-in algorithms do."""
        later: list[Floats] | None = None  # the values for each call of `backup`
        for i in reversed(range(len(self.q))):
            stage = min(i, len(self.stages) - 1)
            kind = Draw if stage == i else Payoff
            draw = kind(self, draws, at + stage * self._stage_gap, gap, stage)
            calls = self._update_stage(update, i, draw, later)
            later = self._values_for_backups(update, i, draw, calls, later) if i else None

    def _update_stage(
        self, update: Callable[..., Any], i: int, draw: Draw, later: list[Floats] | None
    ) -> int:
        """Updates table i, and returns how many times the rule called `backup`."""
        calls = 0

        def from_next_stage(v: Floats) -> Floats:
            nonlocal calls
            calls += 1
            if later is not None and calls > len(later):
                raise ValueError("update must call draw.backup equally often at every stage")
            return self._nothing if later is None else later[calls - 1]

        draw._redirect = from_next_stage
        self.q[i] = self.checked(self._call(update, self.q[i], draw, self.states[i]), i, "update")
        if not calls and len(self.q) > 1:
            raise ValueError(
                "with a horizon, the future is in the next stage, whose values are not in q; get "
                "them through draw.backup(v), at every stage, the last included"
            )
        return calls

    def _values_for_backups(
        self, update: Callable[..., Any], i: int, draw: Draw, calls: int, later: list[Floats] | None
    ) -> list[Floats]:
        """The state values of the updated table i, one array for each call of `backup`.

        Only the rule knows how to get values from a table. So `update` is run on a copy, and the
        arguments that it passes to `backup` are recorded.
        """
        seen: list[Floats] = []

        def note(v: Floats) -> Floats:
            seen.append(v.copy("F"))
            if len(seen) == calls:
                raise _Seen
            return self._nothing if later is None else later[len(seen) - 1]

        draw._redirect = note
        with suppress(_Seen):
            self._call(update, self.q[i].copy("F"), draw, copy(self.states[i]))
        return seen

    def chunk_size(self, wanted: int) -> int:
        return self._drawer.chunk_size(self.done, wanted)

    def mark(self) -> Undo:
        self._drawer.forget_before(self.done)
        q, states = [q.copy("F") for q in self.q], [copy(state) for state in self.states]

        def undo() -> None:
            self.q, self.states = q, states

        return undo

    def kept_arrays(self, replicated: bool) -> dict[str, Any]:
        states = self.states[: len(self.stages)]
        each = {name: np.stack([state[name] for state in states]) for name in vars(states[0])}
        return {name: array if self.model.horizon else array[0] for name, array in each.items()}

    def export(self) -> dict[str, Any]:
        n, names = len(self.stages), vars(self.states[0])
        arrays = {f"rule.{k}": np.stack([state[k] for state in self.states[:n]]) for k in names}
        if len(self.q) > n:
            arrays["payoff"] = self.q[n]
            arrays |= {f"payoff.{k}": self.states[n][k] for k in names}
        return arrays | {"q": self.joined(self.q[:n])}

    def restore(self, arrays: dict[str, Any]) -> None:
        n, has_payoff = len(self.stages), len(self.q) > len(self.stages)
        self._set_tables(checks.floats("q", arrays["q"]))
        if has_payoff:
            self.q.append(arrays["payoff"].copy("F"))
        for i, state in enumerate(self.states):
            for name in vars(state):
                state[name] = arrays[f"rule.{name}"][i] if i < n else arrays[f"payoff.{name}"]
