"""What tables, simulators and environments have in common."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from .._util import checks
from .._util.checks import Slotted
from ..kernels.arrays import Flags, Floats
from .criterion import Criterion, Kind
from .labelled import by_state
from .labels import Named, Names, is_numbered
from .unlisted import Unlisted
from .validation import read_only, read_start, require_actions

T = TypeVar("T")


def _with_terminal_values(criterion: Criterion, names: Names) -> Criterion:
    if criterion.terminal is None:
        return criterion
    given, states = criterion.terminal, names.states
    sparse = isinstance(given, Mapping)  # a dict may leave out the states that are worth 0
    values = checks.floats("terminal", by_state("terminal", given, names, needed=not sparse))
    if np.isneginf(values).any():
        raise ValueError("terminal holds -inf; to rule an ending out, give it a large cost")
    checks.finite("terminal", values)
    if values.shape not in ((), (len(states),)):
        raise ValueError(
            f"terminal has shape {values.shape}; give one value, or one for each of the "
            f"{len(states)} states"
        )
    return replace(criterion, terminal=values.copy())


class Model(Slotted, Named):
    """The sizes, the criterion and the available actions of any model."""

    __slots__ = ("_available", "_cache", "_criterion", "_n_pairs", "_names", "_start")
    instead_of_table: ClassVar[str]  # the error message if a table is needed and there is none

    def __init__(
        self, available: Flags, criterion: Criterion, start: Any, names: Names | None
    ) -> None:
        self._names = names = names or Names(*map(range, available.shape[1:]))
        if (count := int(np.count_nonzero(available))) < available.size:
            with names.in_errors():
                require_actions(available)
        self._available = read_only(available)
        self._criterion = _with_terminal_values(criterion, names)
        self._start = None if start is None else read_start(start, names)
        self._n_pairs = count * (criterion.stages // len(available))
        self._cache: dict[Any, Any] = {}  # what solvers derive from the model; never pickled

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_cache": {}}

    def __repr__(self) -> str:
        horizon = f", horizon={self.horizon}" if self.horizon else ""
        aim = "average=True" if self.average else f"gamma={self.gamma:g}{horizon}"
        states = f"n_states={self.n_states}" if self.lists_states else "states unlisted"
        named = {"states": self.lists_states and self.states, "actions": self.actions}
        labels = "".join(f", {k}={x!r}" for k, x in named.items() if x and not is_numbered(x))
        return f"{type(self).__name__}({states}, n_actions={self.n_actions}, {aim}{labels})"

    @property
    def lists_states(self) -> bool:
        """If not, `states` has only those that episodes start in, and a run numbers the rest."""
        return not isinstance(self._names.states, Unlisted)

    @property
    def n_states(self) -> int:
        return int(self._available.shape[1])

    @property
    def n_actions(self) -> int:
        return int(self._available.shape[2])

    @property
    def n_pairs(self) -> int:
        """The samples in one iteration: available state-action pairs, over all stages."""
        return self._n_pairs

    @property
    def criterion(self) -> Criterion:
        return self._criterion

    @property
    def gamma(self) -> float:
        return self._criterion.gamma

    @property
    def horizon(self) -> int | None:
        return self._criterion.horizon

    @property
    def terminal(self) -> Floats | None:
        """What each state is worth after the last stage, if that was given."""
        if self._criterion.terminal is None:
            return None
        return read_only(self._criterion.final_values(self.n_states))

    @property
    def average(self) -> bool:
        """Whether the aim is the reward per step."""
        return self._criterion.kind is Kind.AVERAGE

    @property
    def effective_horizon(self) -> float:
        """The horizon if there is one, and else 1 / (1 - gamma)."""
        return self._criterion.effective_horizon

    @property
    def available_by_stage(self) -> Flags:
        """`available` as (1, S, A), or as (H, S, A) if the stages differ."""
        return self._available

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a Q-table: (S, A), or (H, S, A)."""
        table = self._available.shape[1:]
        return (self.horizon, *table) if self.horizon else table

    @property
    def available(self) -> Flags:
        """Which actions each state has: (S, A), or (H, S, A) if the stages differ."""
        return read_only(self._available[0] if len(self._available) == 1 else self._available)

    @property
    def start(self) -> Floats | None:
        """The distribution of an episode's first state, if the model came with one."""
        return None if self._start is None else read_only(self._start)

    def start_value(self, v: Any) -> Any:
        """The mean of values over `start`: a float, or an array with one for each replicate.

        Unlike `v @ start`, it ignores infinite values in states where no episode starts. With a
        horizon it reads the first stage. `v` may be a solution or a result, whose gain is read
        instead if `average=True`.
        """
        if self._start is None:
            raise ValueError("this model has no start; give it one with start=")
        values = checks.floats("v", by_state("v", v, self._names, "gain" if self.average else "v"))
        shape = self.shape[:-1]
        if values.shape[-len(shape) :] != shape:
            raise ValueError(f"v has shape {values.shape}; expected {shape}, or replicates of that")
        first = (values[..., 0, :] if self.horizon else values)[..., self._start > 0]
        if ((first == np.inf).any(axis=-1) & (first == -np.inf).any(axis=-1)).any():
            raise ValueError("episodes start in states worth inf and -inf, which have no mean")
        mean = first @ self._start[self._start > 0]
        return mean if mean.ndim else float(mean)

    def unshared(self) -> Self:
        """A model that another thread may use at the same time. Only an environment is copied."""
        return self

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """Calls `make` once and keeps its result under `key`. It must depend on the model alone."""
        if key not in self._cache:
            self._cache[key] = make()
        found: T = self._cache[key]
        return found


def require_model(model: Any) -> None:
    if not isinstance(model, Model):
        remedy = "MDP(P, r, gamma)"
        if hasattr(model, "unwrapped"):
            remedy = "MDP.from_gymnasium(env) to read its table, or Environment(env) to step it"
        raise TypeError(
            f"model must be an MDP, a Simulator or an Environment, not {type(model).__name__}; "
            f"use {remedy}"
        )
