"""A Q-table for loops that own their environment."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import kernels
from .._util import archives, checks
from .._util.archives import Where
from .._util.slotted import Slotted
from ..algorithms.schedules import Rate, Schedule, check_rate, evaluate
from ..answers import frame_of
from ..engines.trajectory.visit_rates import VisitRates
from ..kernels.arrays import NO_FLAGS, Flags, Floats, Ints
from ..kernels.structs import LARGEST_REWARD
from ..models.alignment import aligned
from ..models.criterion import Criterion
from ..models.labels import Named, Names, labels_at, number_of
from ..models.model import by_labels, read_available, read_q, require_actions
from ..models.readers.columns import read_columns
from ..models.stored_labels import describe_names
from ..results import Result, Solution, greedy
from ..run.fingerprints import describe

# Scalars of exactly these types go straight to a kernel. Anything else is read as an array.
WHOLE = frozenset([int, np.int64, np.int32, np.int16, np.int8, np.uint8, np.uint16, np.uint32])
REAL = WHOLE | {float, np.float64, np.float32}
TRUTH = frozenset([bool, np.bool_])
COLUMNS = [np.dtype(kind) for kind in (np.int64, np.int64, np.float64, np.int64, np.bool_)]


def _ambiguous(state: Any) -> ValueError:
    return ValueError(
        f"the state {state!r} could be one observation or a batch; give the table "
        "states=Grid(...) for tuples, or pass a batch as lists or arrays, "
        "with an action for each state"
    )


def _numbers(labels: Sequence[Any], name: str, given: Any, terminated: Any = False) -> Any:
    """Of one label, or of a list or an array of them. A terminated transition's may be blank."""
    if isinstance(given, Hashable):
        return number_of(labels, name, given)
    (found,), _ = read_columns({name: given}, labels, 0, checks.flags("terminated", terminated))
    return np.maximum(found, 0)


class QTable(Slotted, Named):
    """Q-learning on transitions that you supply. `gamma`, `lr` and `q` may be assigned at any time.

    Args:
        gamma: The discount; the default is 0.99.
        lr: A number, or a schedule or function of the number of times the pair has been updated.
        states, actions: Labels or a `Grid`, in place of the counts. `update` and `act` then take
            and give labels: one, or a list or array of them.
        q0: The first estimate: a number, an (S, A) table, a solution or a result. An entry of
            -inf marks an action as unavailable.
        available: `available[s, a]` says whether state s ever has action a. A dictionary or a
            function may give each state's actions instead.
        rng: Seeds `act`; anything that `numpy.random.default_rng` takes.
        backend: "numba", "cython" or "auto".
    """

    __slots__ = (
        "_backend",
        "_gamma",
        "_horizon",
        "_kernels",
        "_lr",
        "_n_actions",
        "_n_states",
        "_names",
        "_numbered",
        "_q",
        "_rate",
        "_rng",
        "_scheduled",
        "_updates",
        "_visit_rates",
        "_visits",
    )  # fmt: skip

    def __init__(
        self,
        n_states: Any = None,
        n_actions: Any = None,
        gamma: float | None = None,
        lr: Rate = 0.1,
        *,
        states: Any = None,
        actions: Any = None,
        q0: ArrayLike | Result | Solution = 0.0,
        available: Any = None,
        rng: Any = None,
        backend: str = "auto",
    ) -> None:
        self._names = names = Names.read(n_states, n_actions, states, actions)
        self._numbered, sizes = names.numbered, (len(names.states), len(names.actions))
        self._n_states, self._n_actions = sizes
        self._q = np.where(read_available(by_labels(available, names), *sizes), 0.0, -np.inf)
        self._fill("q0", q0)
        self._rng, self._backend = np.random.default_rng(rng), backend
        self._kernels = kernels.load(backend)
        self._visits = np.zeros(sizes, np.int64)
        self._configure(gamma, lr)

    def _fill(self, name: str, given: Any) -> None:
        table = checks.floats(name, aligned(name, given, "q", self._names))
        has = self._q != -np.inf
        if table.shape == has.shape:
            has &= table != -np.inf
        with self._names.in_errors():
            require_actions(has)
        self._q[...] = np.where(has, read_q(name, table, has, has.shape), -np.inf)

    def _configure(self, gamma: float | None, lr: Rate) -> None:
        """Takes both settings, since a schedule depends on the discount, or neither."""
        criterion = Criterion.read(gamma)
        if lr is None:
            raise TypeError("lr is None; give a number or a schedule, or leave it out for 0.1")
        check_rate(lr)
        horizon = criterion.effective_horizon
        self._rate = evaluate(lr, np.ones(2), horizon)[:1].copy()  # two, to try it on an array
        self._gamma, self._lr, self._horizon = criterion.gamma, lr, horizon
        self._visit_rates = VisitRates()
        self._scheduled = callable(lr) or isinstance(lr, Schedule)
        self._updates = int(self._visits.max())  # no pair has had more

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_kernels"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._q, self._visits = self._q.copy(), self._visits.copy()  # a pickle's may be read-only
        self._kernels = kernels.load(self._backend)

    def __repr__(self) -> str:
        return (
            f"QTable(n_states={self._n_states}, n_actions={self._n_actions}, "
            f"gamma={self._gamma:g}, lr={self._lr!r})"
        )

    @property
    def q(self) -> Floats:
        """The live table, (S, A), with -inf for unavailable actions. You may write into it."""
        return self._q

    @q.setter
    def q(self, table: ArrayLike | Result | Solution) -> None:
        self._fill("q", table)

    @property
    def v(self) -> Floats:
        return greedy(self._q)[0]

    @property
    def policy(self) -> Ints:
        """The greedy actions; ties go to the lowest."""
        return greedy(self._q)[1]

    def to_frame(self) -> Any:
        """A pandas frame, as for a solution."""
        return frame_of(self._names, self._q, self.v, self.policy, [])

    def save(self, path: Where) -> None:
        """Writes the table, its labels, settings and generator, atomically, for `fastql.load`."""
        header = {
            "gamma": self._gamma,
            "lr": describe(self._lr, "lr"),
            "names": describe_names(self._names),
        }
        header["rng"] = describe(self._rng.bit_generator.state)
        archives.write(path, "QTable", header, {"q": self._q, "visits": self._visits})

    def restore_visits(self, visits: Ints) -> None:
        """For `fastql.load`."""
        self._visits[...] = visits
        self._configure(self._gamma, self._lr)

    @property
    def gamma(self) -> float:
        return self._gamma

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        self._configure(gamma, self._lr)

    @property
    def lr(self) -> Rate:
        return self._lr

    @lr.setter
    def lr(self, lr: Rate) -> None:
        self._configure(self._gamma, lr)

    def _rates(self, more: int) -> Floats:
        self._updates += more
        return self._visit_rates.up_to(
            self._updates, lambda t: evaluate(self._lr, t, self._horizon)
        )

    def _mask(self, name: str, mask: ArrayLike | None, n: int) -> Flags:
        if mask is None:
            return NO_FLAGS
        given = checks.flags(name, mask)
        if given.shape not in ((self._n_actions,), (n, self._n_actions)):
            raise ValueError(
                f"{name} has shape {given.shape}; expected ({self._n_actions},), "
                f"or ({n}, {self._n_actions}) with a row for each state given"
            )
        return np.ascontiguousarray(
            given if n == 1 else np.broadcast_to(given, (n, self._n_actions))
        )

    def update(
        self,
        state: Any,
        action: Any,
        reward: Any,
        next_state: Any,
        terminated: Any = False,
        *,
        next_mask: ArrayLike | None = None,
    ) -> None:
        """Q[s, a] += lr * (reward + gamma * max Q[s'] - Q[s, a]), for scalars or arrays in order.

        Pass `terminated`, never `truncated`: a state at a time limit still has a future.
        `next_mask` says which actions `next_state` allows. If any entry is bad, none is applied.
        """
        if not self._numbered:
            state, action = (
                _numbers(self.states, "state", state),
                _numbers(self.actions, "action", action),
            )
            if isinstance(next_state, Hashable) and type(terminated) in TRUTH and terminated:
                next_state = state
            else:
                next_state = _numbers(self.states, "next_state", next_state, terminated)
        if (
            type(state) in WHOLE
            and type(action) in WHOLE
            and type(next_state) in WHOLE
            and type(reward) in REAL
            and type(terminated) in TRUTH
            and next_mask is None
        ):
            rate = self._rates(1) if self._scheduled else self._rate
            if self._kernels.update_one(
                self._q, self._visits, rate, self._n_states, self._n_actions, self._gamma,
                state, action, reward, next_state, terminated,
            ):  # fmt: skip
                return
        self._update_many((state, action, reward, next_state, terminated), next_mask)

    def _columns(self, given: tuple[Any, ...]) -> list[Any]:
        state, action, reward, next_state, terminated = given
        if np.ndim(action) == 0:
            alone = np.ndim(reward) == np.ndim(terminated) == 0
            for each in (state, next_state):
                if isinstance(each, tuple) or (alone and np.size(each) > 1):
                    raise _ambiguous(each)
        named: dict[str, Any] = {
            "state": checks.indices("state", state, self._n_states),
            "action": checks.indices("action", action, self._n_actions),
            "reward": checks.finite("reward", reward),
            "next_state": checks.indices("next_state", next_state, self._n_states),
            "terminated": checks.flags("terminated", terminated),
        }
        return checks.columns(named)

    def _update_many(self, given: tuple[Any, ...], next_mask: ArrayLike | None) -> None:
        # Columns that are in the kernel's form already need only its one pass over them.
        shape = np.shape(given[0])
        ready = len(shape) == 1
        for column, kind in zip(given, COLUMNS, strict=True):
            ready = ready and type(column) is np.ndarray and column.dtype == kind
            ready = ready and column.shape == shape and column.flags.c_contiguous
        s, a, r, following, ended = given if ready else self._columns(given)
        bad = self._kernels.first_invalid(
            self._q, self._n_states, self._n_actions, s, a, r, following
        )
        if bad >= 0:
            self._columns(given)
            if abs(r[bad]) > LARGEST_REWARD:
                raise ValueError(
                    f"the reward {r[bad]:g} of transition {bad} could make the values overflow "
                    "float64; scale the rewards down"
                )
            raise ValueError(
                f"transition {bad} takes action {self.actions[a[bad]]!r} in state "
                f"{self.states[s[bad]]!r}, where it is unavailable"
            )
        mask = self._mask("next_mask", next_mask, len(s))
        if mask.size:
            stuck = ~ended & ~(mask & (self._q[following] > -np.inf)).any(axis=1)
            if stuck.any():
                raise ValueError(
                    f"next_mask leaves state {self.states[following[stuck.argmax()]]!r} no action "
                    f"in transition {stuck.argmax()}; if the episode ends there, "
                    "pass terminated=True"
                )
        rate = self._rates(len(s)) if self._scheduled else self._rate
        self._kernels.update_many(
            self._q,
            self._visits,
            rate,
            self._n_actions,
            self._gamma,
            s,
            a,
            r,
            following,
            ended,
            mask,
        )

    def act(self, state: Any, epsilon: float = 0.0, *, mask: ArrayLike | None = None) -> Any:
        """An epsilon-greedy action for a state, or an array of them for an array of states.

        Ties are broken at random. `mask` says which actions are allowed just now.
        """
        if not (type(epsilon) is float and 0 <= epsilon <= 1):
            epsilon = checks.real("epsilon", epsilon, 0, 1)
        if not self._numbered:
            state = _numbers(self.states, "state", state)
        if type(state) in WHOLE and 0 <= state < self._n_states:
            allowed = NO_FLAGS if mask is None else self._mask("mask", mask, 1)
            action = self._kernels.act_one(
                self._q, self._n_actions, state, allowed, epsilon, self._rng.random()
            )
            if action >= 0:
                return action if self._numbered else self.actions[action]
        if isinstance(state, tuple):
            raise _ambiguous(state)
        given = checks.indices("state", state, self._n_states)
        (states,) = checks.columns({"state": given})
        allowed, actions = self._mask("mask", mask, len(states)), np.empty(len(states), np.int64)
        u = self._rng.random(len(states))
        self._kernels.act_many(self._q, self._n_actions, states, allowed, epsilon, u, actions)
        if actions.min(initial=0) < 0:
            raise ValueError(
                f"state {self.states[states[actions.argmin()]]!r} has no available action: "
                "each is masked, or its q is -inf or NaN"
            )
        return labels_at(self.actions, actions) if given.ndim else self.actions[actions[0]]
