"""A generative model: a function in place of a table."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._util import checks
from ..kernels.arrays import Flags
from .criterion import Criterion
from .index import ABSENT, Index, UnknownState, as_it_is, compiles
from .labelled import available_in_order
from .labels import Grid, Names, is_numbered, labels_at, plain
from .model import Model
from .policies import read_policy
from .unlisted import Unlisted
from .validation import first_states, read_available


class SimulatorError(ValueError):
    """A simulator raised an exception, which is then the cause, or returned something invalid."""

    def __reduce__(self) -> Any:
        """Leaves out the `learner` and `resume` that `learn` attaches, which may not pickle."""
        return type(self), self.args


def _read_stages(available: ArrayLike | None, n_states: int, n_actions: int, stages: int) -> Flags:
    """The available actions of each stage, from one table for all or a table for each."""
    shape = stages, n_states, n_actions
    checks.fits_in_memory(f"a {shape} table", 32 * math.prod(shape), "shorten the horizon")
    if available is None or np.ndim(available) != 3:
        return np.tile(read_available(available, n_states, n_actions), (stages, 1, 1))
    if np.shape(available) != shape:
        raise ValueError(
            f"available has shape {np.shape(available)}; expected {shape} or {shape[1:]}"
        )
    return checks.flags("available", available).copy(order="C")


def _require_discoverable(horizon: Any, vectorized: bool, available: Any) -> None:
    if horizon is not None:
        raise TypeError(
            "a horizon needs a table for every stage, so list the states; or count the stages in "
            "the state, and terminate after the last"
        )
    if vectorized:
        raise TypeError(
            "states that are not listed are met one step at a time, so step cannot be vectorized"
        )
    if not (available is None or callable(available)):
        raise TypeError("the states are not listed, so available must be a function of the state")


def _one_by_one(index: Index) -> tuple[Any, Any]:
    """`label_of` and `number_of`, as in `Index.compiled`, for a Python `step`.

    If the labels are plain numbers they pass through unchanged, and are checked later.
    """

    def number_of(label: Any, terminated: Any) -> Any:
        try:
            return 0 if terminated else index[label]
        except (TypeError, ValueError):
            if (number := index.find(label)) == ABSENT:
                raise UnknownState(label) from None
            return number

    return index.labels.__getitem__, as_it_is if is_numbered(index.labels) else number_of


def _in_arrays(index: Index) -> tuple[Any, Any]:
    """`label_of` and `number_of` for a vectorized `step`.

    The labels of a `Grid` are a tuple of arrays, one for each axis.
    """
    if is_numbered(index.labels):
        return as_it_is, as_it_is
    is_grid = isinstance(index.labels, Grid)
    axes = [Index(*axis) for axis in index.labels.axes.items()] if is_grid else [index]
    shape = tuple(len(axis.labels) for axis in axes)
    tables = [labels_at(axis.labels, np.arange(len(axis.labels))) for axis in axes]

    def label_of(at: Any) -> Any:
        columns = tuple(map(np.take, tables, np.unravel_index(at, shape)))
        return columns if is_grid else columns[0]

    def number_of(given: Any, terminated: Any) -> Any:
        columns = [
            np.fromiter(c, object, len(c)) if isinstance(c, list) else c
            for c in (given if is_grid else [given])
        ]
        *columns, ended = np.broadcast_arrays(*map(np.atleast_1d, columns), terminated)
        places = [np.where(ended, 0, a.find_all(c)) for a, c in zip(axes, columns, strict=True)]
        if (unknown := np.min(places, axis=0) == ABSENT).any():
            found = tuple(column[unknown.argmax()] for column in columns)
            raise UnknownState(found if is_grid else found[0])
        return np.ravel_multi_index(places, shape)

    return label_of, number_of


class Simulator(Model):
    """An MDP given as `step(state, action, rng) -> (next_state, reward, terminated)`.

    `rng` is a NumPy `Generator`. A seed fixes the result if `step` takes all of its randomness from
    `rng` and keeps no state of its own.

    Args:
        step: An `@njit` function, which is called inside a compiled loop, or a Python function.
        states, actions: Labels or a `Grid`, in place of the counts. `step` then takes and returns
            labels; vectorized, it has a tuple of arrays for a `Grid`.
        gamma, horizon, terminal, average, available, start: As for `MDP`.
        staged: The stages of the horizon differ, and `step` takes the stage, counted from 0, as a
            fourth argument. `available` may then be (H, S, A).
        vectorized: `step` takes arrays of states, actions and any stages, and returns three.
        reward_range: (lowest, highest). Certificates need it. A reward outside it is an error.
        max_states: With a `start` and no states, a run numbers them as it meets them, up to this
            many. The default is a million. `available` is then a function of the state.
    """

    __slots__ = (
        "_available_in",
        "_reward_range",
        "_staged",
        "_step",
        "_takes_labels",
        "_vectorized",
    )
    instead_of_table = (
        "a Simulator has no table to solve; use learn(model, ...) for its optimum, and "
        "learn(model.with_policy(policy), ...) for a policy's values"
    )

    def __init__(
        self,
        step: Callable[..., Any],
        n_states: Any = None,
        n_actions: Any = None,
        gamma: float | None = None,
        *,
        horizon: int | None = None,
        terminal: Any = None,
        average: bool = False,
        staged: bool = False,
        available: Any = None,
        start: Any = None,
        states: Any = None,
        actions: Any = None,
        vectorized: bool = False,
        reward_range: tuple[float, float] | None = None,
        max_states: int | None = None,
    ) -> None:
        if not callable(step):
            raise TypeError(f"step must be a function of (state, action, rng), not {step!r}")
        self._available_in = None
        if n_states is None and states is None and start is not None:
            _require_discoverable(horizon, vectorized, available)
            masked = available is not None
            states = Unlisted(map(plain, first_states(start).labels), max_states, masked=masked)
            self._available_in, available = available, None
        elif max_states is not None:
            raise TypeError("max_states is for states that are not listed; give a start alone")
        names = Names.read(n_states, n_actions, states, actions)
        sizes = len(names.states), len(names.actions)
        criterion = Criterion.read(gamma, horizon, terminal, average)
        if staged and horizon is None:
            raise ValueError("staged=True passes each stage to step, so it needs a horizon")
        available = available_in_order(available, names)
        mask = (
            _read_stages(available, *sizes, criterion.stages)
            if staged
            else read_available(available, *sizes)[None]
        )
        super().__init__(mask, criterion, start, names)
        self._step, self._vectorized, self._staged = step, bool(vectorized), bool(staged)
        self._takes_labels = not names.numbered
        self._reward_range = None
        if reward_range is not None:
            self._reward_range = checks.interval("reward_range", reward_range)

    @property
    def step(self) -> Callable[..., Any]:
        return self._step

    @property
    def available_in(self) -> Callable[[Any], Any] | None:
        """If the states are not listed, the function that was given as `available`."""
        return self._available_in

    @property
    def staged(self) -> bool:
        return self._staged

    @property
    def step_by_node(self) -> Callable[..., Any]:
        """`step` as `(node, action, rng)`, without labels. A node is stage * n_states + state."""
        if not (self._takes_labels or self._staged):
            return self._step
        return self.cached("by node", self._by_node)

    @property
    def _step_names(self) -> Names:
        return (
            self._names
            if self._takes_labels
            else Names(range(self.n_states), range(self.n_actions))
        )

    def _by_node(self) -> Callable[..., Any]:
        step, n_states = self._step, self.n_states
        form = Index.compiled if self.compiled else _in_arrays if self._vectorized else _one_by_one
        (state_of, number_of), (action_of, _) = (
            form(Index("a label", labels)) for labels in self._step_names
        )

        def unstaged(state: Any, action: Any, rng: np.random.Generator, stage: Any) -> Any:
            return step(state, action, rng)

        call = step if self._staged else self._like_step(unstaged)

        def by_node(node: Any, action: Any, rng: np.random.Generator) -> Any:
            stage, state = node // n_states, node % n_states
            following, reward, ended = call(state_of(state), action_of(action), rng, stage)
            return number_of(following, ended), reward, ended

        return self._like_step(by_node)

    def _like_step(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles `function` if `step` is compiled, and otherwise returns it as it is."""
        if not self.compiled:
            return function
        import numba

        compiled: Callable[..., Any] = numba.njit(function)
        return compiled

    @property
    def vectorized(self) -> bool:
        return self._vectorized

    @property
    def reward_range(self) -> tuple[float, float] | None:
        return self._reward_range

    @property
    def compiled(self) -> bool:
        """Whether `step` is called inside a compiled loop."""
        return (
            hasattr(self._step, "py_func")
            and not self._vectorized
            and self.lists_states
            and all(map(compiles, self._step_names))
        )

    def save(self, path: Any) -> None:
        raise TypeError(
            "a Simulator is code, which is never stored; save its result or its Learner"
        )

    def with_policy(self, policy: Any) -> "Simulator":
        """The process that a policy induces, as for `MDP.with_policy`: learning on it is TD(0)."""
        if not self.lists_states:
            raise ValueError("with_policy needs the states listed; use simulate to value a policy")
        weights = read_policy(self.available_by_stage, self.shape, self.names, policy)
        # Dividing by the total makes the last cut exactly 1, which no draw reaches.
        cuts = weights.cumsum(axis=2)
        cuts /= cuts[..., -1:]
        step, staged = self.step_by_node, self._staged or len(cuts) > 1
        varies, stride = int(len(cuts) > 1), self.n_states * self._staged

        def one(state: int, _: int, rng: np.random.Generator, stage: int = 0) -> Any:
            action = np.searchsorted(cuts[stage * varies, state], rng.random(), side="right")
            return step(stage * stride + state, action, rng)

        def many(state: Any, _: Any, rng: np.random.Generator, stage: Any = 0) -> Any:
            action = (cuts[stage * varies, state] <= rng.random((len(state), 1))).sum(axis=1)
            return step(stage * stride + state, action, rng)

        following = Simulator(
            self._like_step(many if self._vectorized else one), self.n_states, 1,
            self.criterion.stated_gamma, horizon=self.horizon, terminal=self.terminal,
            average=self.average, staged=staged, start=self.start, vectorized=self._vectorized,
            reward_range=self._reward_range,
        )  # fmt: skip
        following._names, following._takes_labels = Names(self.states, range(1)), False
        return following
