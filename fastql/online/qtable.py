"""`QTable`, for programs that step their own environment and supply the transitions."""

from collections.abc import Hashable
from math import inf
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import kernels
from .._util import archives, checks
from .._util.archives import Where
from .._util.checks import Slotted
from ..algorithms.asynchronous import AsyncQ
from ..algorithms.descriptions import describe
from ..algorithms.schedules import Rate, check_rate
from ..algorithms.trajectory_algorithm import TrajectoryAlgorithm, is_scheduled
from ..kernels.arrays import NO_FLAGS, Floats, Ints
from ..kernels.trajectory_structs import NO_PAIR, SARSA
from ..models.criterion import Criterion
from ..models.index import Index
from ..models.labelled import available_in_order, by_pair
from ..models.labels import Named, Names, labels_at
from ..models.stored_labels import describe_names
from ..models.unlisted import Unlisted
from ..models.validation import read_available, read_only, read_q, require_actions
from ..results import Result, Solution, greedy
from ..results.answers import Shown
from ..sampling.streams import root_seed
from .arguments import Meeting, ambiguous, is_in_bytes, numbers_in, read_batch, read_masks
from .table_agent import TableAgent

# Scalars of exactly these types go straight to a kernel. Anything else is read as an array.
WHOLE = frozenset([int, np.int64, np.int32, np.int16, np.int8, np.uint8, np.uint16, np.uint32])
REAL = WHOLE | {float, np.float64, np.float32}
TRUTH = frozenset([bool, np.bool_])
LEAST_ROWS = 64  # of a table that does not list its states
PLAIN = AsyncQ(0.1, 0.0)  # what a table does if it is given no algorithm


def _rows_for(states: int) -> int:
    return max(LEAST_ROWS, 1 << (states - 1).bit_length())


def _require_suitable(algorithm: Any, lr: Rate | None) -> None:
    if not isinstance(algorithm, TrajectoryAlgorithm):
        raise TypeError(f"algorithm is {algorithm!r}; a QTable takes AsyncQ(), Sarsa() or UCBQ()")
    given = [name for name in ("behavior", "start") if getattr(algorithm, name) is not None]
    if given := given + ["time_limit"] * (algorithm.time_limit != "auto"):
        raise ValueError(f"with a QTable your own loop runs the episodes, so leave out {given[0]}")
    if lr is not None and algorithm.lr is not None:
        raise ValueError("the table and its algorithm each have an lr; give only one")


class QTable(Slotted, Named, Shown):
    """Q-learning on transitions that you supply. `gamma`, `lr` and `q` may be assigned at any time.

    Args:
        gamma: The discount; the default is 0.99.
        lr: A number, or a schedule or function of the number of times the pair has been updated.
            The default is 0.1, or the algorithm's.
        algorithm: `AsyncQ`, `Sarsa` or `UCBQ`, with any of their variants, in place of Q-learning.
        states, actions: Labels or a `Grid`, in place of the counts. `update` and `act` then take
            and give labels: one, or a list or array of them.
        q0: The first estimate: a number, an (S, A) table, a solution or a result. An entry of
            -inf marks an action as unavailable.
        available: `available[s, a]` says whether state s ever has action a. A dictionary or a
            function may give each state's actions instead.
        rng: Seeds `act`; anything that `numpy.random.default_rng` takes.
        backend: "numba", "cython" or "auto".
        max_states: Given only its actions, a table numbers states as `update` and `act` meet them,
            up to this many. The default is a million. A state is then anything hashable.
    """

    __slots__ = (
        "_agent",
        "_algorithm",
        "_backend",
        "_indexes",
        "_kernels",
        "_lr",
        "_names",
        "_numbered",
        "_q",
        "_q0",
        "_rng",
    )
    _q: Floats  # if the states are not listed, it has rows to spare, which hold `_q0`
    _q0: float

    def __init__(
        self,
        n_states: Any = None,
        n_actions: Any = None,
        gamma: float | None = None,
        lr: Rate | None = None,
        *,
        algorithm: TrajectoryAlgorithm | None = None,
        states: Any = None,
        actions: Any = None,
        q0: ArrayLike | Result | Solution = 0.0,
        available: Any = None,
        rng: Any = None,
        backend: str = "auto",
        max_states: int | None = None,
    ) -> None:
        if n_states is None and states is None:
            states = Unlisted((), max_states)
        elif max_states is not None:
            raise TypeError("max_states is for states that are not listed; give the actions alone")
        elif isinstance(states, Unlisted):  # a model's or a result's, which must not grow
            states = states.copy()
        self._names = names = Names.read(n_states, n_actions, states, actions)
        self._numbered, sizes = names.numbered, (len(names.states), len(names.actions))
        self._index_labels()
        if isinstance(names.states, Unlisted):
            if available is not None or not isinstance(q0, Real):
                raise ValueError(
                    "the states are not listed, so q0 must be a number, and in place of available, "
                    "act takes mask= and update takes next_mask="
                )
            self._q0 = float(checks.finite("q0", q0))
            self._q = np.full((_rows_for(sizes[0]), sizes[1]), self._q0)
        else:
            has = read_available(available_in_order(available, names), *sizes)
            self._q, self._q0 = np.where(has, 0.0, -np.inf), 0.0
            self._fill("q0", q0)
        self._rng, self._backend = np.random.default_rng(rng), backend
        self._kernels = kernels.load(backend)
        criterion, root, self._algorithm = Criterion.read(gamma), 0, algorithm
        if algorithm is not None:
            _require_suitable(algorithm, lr)
            root = root_seed(self._rng)
        rule = algorithm or PLAIN
        self._agent = TableAgent(self._q, rule, criterion, root)
        # None means the algorithm's default rate, which depends on gamma and on the episodes.
        self._lr: Any = None
        if lr is None and rule.lr is None:
            self._agent.use_lr(None)
        else:
            self.lr = (rule.lr or 0.0) if lr is None else lr

    def _index_labels(self) -> None:
        states, actions = self._names
        by_state = (
            Meeting(states, self._meet) if isinstance(states, Unlisted) else Index("state", states)
        )
        self._indexes = by_state, Index("action", actions)

    def _meet(self, state: Any) -> int:
        """The number of a state of a table that does not list them."""
        states: Any = self.states
        if (number := states.number(state)) >= len(self._q):
            before, q = self._agent, np.full((_rows_for(number + 1), len(self.actions)), self._q0)
            agent = TableAgent(q, before.algorithm, before.criterion, before.root)
            agent.use_lr(self._lr)
            agent.arrays.take_over(before.arrays)
            self._q, self._agent = q, agent
        return int(number)

    def _fill(self, name: str, given: Any) -> None:
        has = self.q != -np.inf
        table = checks.floats(name, by_pair(name, given, self._names, has))
        if table.shape == has.shape:
            has &= table != -np.inf
        with self._names.in_errors():
            require_actions(has)
        self.q[...] = np.where(has, read_q(name, table, has, has.shape), -np.inf)

    def _rebuild(self, gamma: float | None, root: int, state: dict[str, Any]) -> None:
        agent = TableAgent(self._q, self._algorithm or PLAIN, Criterion.read(gamma), root)
        agent.use_lr(self._lr)
        agent.restore(state)
        self._agent = agent

    def __getstate__(self) -> dict[str, Any]:
        kept = {
            k: x for k, x in super().__getstate__().items() if k not in ("_kernels", "_indexes")
        }
        return kept | {"_agent": (self.gamma, self._agent.root, self._agent.export())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._q = self._q.copy()  # an unpickled array may be read-only
        self._kernels = kernels.load(self._backend)
        self._index_labels()
        self._rebuild(*state["_agent"])

    def _summary(self) -> str:
        algorithm = "" if self._algorithm is None else f", algorithm={self._algorithm!r}"
        return (
            f"QTable(n_states={len(self.states)}, n_actions={len(self.actions)}, "
            f"gamma={self.gamma:g}, lr={self.lr!r}{algorithm})"
        )

    @property
    def q(self) -> Floats:
        """The live table, (S, A), with -inf for unavailable actions. You may write into it.

        If the states are not listed, it has a row for each one met, and is live until the next is.
        """
        return self._q[: len(self.states)] if isinstance(self.states, Unlisted) else self._q

    @q.setter
    def q(self, table: ArrayLike | Result | Solution) -> None:
        self._fill("q", table)
        self._agent.forget_second_table()

    @property
    def v(self) -> Floats:
        return greedy(self.q)[0]

    @property
    def policy(self) -> Ints:
        """The greedy actions; ties go to the lowest."""
        return greedy(self.q)[1]

    @property
    def visits(self) -> Ints:
        """How many updates each pair has had."""
        visits: Ints = read_only(self._agent.visits[: len(self.states)])
        return visits

    def save(self, path: Where) -> None:
        """Writes the table, its labels, settings and generator, atomically, for `fastql.load`."""
        header = {
            "gamma": self.gamma,
            "lr": describe(self.lr, "lr"),
            "default_lr": self._lr is None,
            "algorithm": describe(self._algorithm),
            "names": describe_names(self._names),
            "rng": describe(self._rng.bit_generator.state),
            "root": self._agent.root,
            "q0": self._q0,
        }
        state = {} if self._algorithm is None else self._agent.export()
        arrays = {f"state.{name}": array for name, array in state.items()}
        archives.write(path, "QTable", header, {"q": self.q, "visits": self.visits} | arrays)

    def restore(self, root: int, state: dict[str, Any]) -> None:
        """Restores the agent's seed and arrays. This is for `fastql.load`."""
        if spare := self._q.size - self.q.size:
            visits = np.append(state["visits"], np.zeros(spare, np.int64))[: self._q.size]
            state = state | {"visits": visits}
        self._rebuild(self.gamma, root, state)

    @property
    def gamma(self) -> float:
        return self._agent.criterion.gamma

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        """A new discount clears the eligibility traces, which were computed with the old one."""
        if Criterion.read(gamma).gamma == self.gamma:
            return
        kept = {k: array for k, array in self._agent.export().items() if "traces" not in k}
        self._rebuild(gamma, self._agent.root, kept)

    @property
    def lr(self) -> Rate:
        return self._lr or self._agent.algorithm.default_lr(self._agent.criterion)

    @lr.setter
    def lr(self, lr: Rate) -> None:
        if lr is None:
            raise TypeError("lr is None; give a number or a schedule")
        check_rate(lr)
        self._agent.use_lr(lr)
        self._lr = lr

    def _require_fitting(self, next_action: Any, terminated: Any) -> None:
        """Checks that `next_action` is given if the table's algorithm is SARSA, and only then."""
        if self._agent.arrays.struct.rule.kind != SARSA:
            if next_action is not None:
                raise ValueError(
                    "next_action makes an update SARSA's, and this table's algorithm does not use "
                    "it; leave it out, as only Sarsa(expected=False) takes it"
                )
        elif next_action is None and not np.all(terminated):
            raise ValueError(
                "Sarsa bootstraps from the action that follows; pass it as next_action="
            )

    def update(
        self,
        state: Any,
        action: Any,
        reward: Any,
        next_state: Any,
        terminated: Any = False,
        *,
        truncated: Any = False,
        next_action: Any = None,
        next_mask: ArrayLike | None = None,
        lr: ArrayLike | None = None,
    ) -> Any:
        """Q[s, a] += lr * (reward + gamma * max Q[s'] - Q[s, a]), for scalars or arrays in order.

        Returns the term in brackets, the TD error: a float, or an array with one for each
        transition. If any entry is bad, none is applied.

        Args:
            terminated: Whether the episode ended, so `next_state` has no value. A time limit
                does not count: pass that as `truncated`.
            truncated: Whether the episode was cut short, which ends its traces.
            next_action: Its value takes the place of the maximum, which is SARSA's update.
            next_mask: Which actions `next_state` allows.
            lr: The rate for this call, in place of the table's: a number, or one per transition.
        """
        if self._algorithm is not None:
            self._require_fitting(next_action, terminated)
        if not self._numbered:
            states, actions = self._indexes
            try:
                own, ended = states[state], type(terminated) in TRUTH and terminated
                state, action, next_state = own, actions[action], 0 if ended else states[next_state]
            except (TypeError, ValueError):
                if isinstance(states, Meeting) and isinstance(action, Hashable):
                    # With one action this is no batch, so an array is an observation or a mistake.
                    state = states.labels.label_of(state)
                    next_state = state if np.all(terminated) else states.labels.label_of(next_state)
                state = numbers_in(states, "state", state)
                action = numbers_in(actions, "action", action)
                next_state = numbers_in(states, "next_state", next_state, terminated)
            if next_action is not None:
                next_action = numbers_in(actions, "next_action", next_action, terminated)
        agent = self._agent
        if (
            type(state) in WHOLE
            and type(action) in WHOLE
            and type(next_state) in WHOLE
            and type(reward) in REAL
            and type(terminated) in TRUTH
            and (truncated is False or type(truncated) in TRUTH)
            and (next_action is None or (type(next_action) in WHOLE and next_action >= 0))
            and (lr is None or (type(lr) is float and 0 < lr <= 1))
            and (next_mask is None or is_in_bytes(next_mask, self._q))
        ):
            if not agent.walk:
                agent.prepare(1)
            error = self._kernels.update_one(
                agent.walk, state, action, reward, next_state, terminated, truncated,
                NO_PAIR if next_action is None else next_action, lr or 0.0,
                NO_FLAGS if next_mask is None else next_mask,
            )  # fmt: skip
            if error != inf:
                return error
        options = {} if truncated is False else {"truncated": truncated}
        if next_action is not None:
            options["next_action"] = next_action
        if lr is not None:
            options["lr"] = lr
        return self._update_many(
            (state, action, reward, next_state, terminated), options, next_mask
        )

    def _update_many(
        self, given: tuple[Any, ...], options: dict[str, Any], next_mask: ArrayLike | None
    ) -> Any:
        agent, batch = (
            self._agent,
            read_batch(self._kernels, self._q, self._names, given, options, next_mask),
        )
        if next_mask is not None:
            agent.take_masks()
        errors = np.empty(n := len(batch.state))
        agent.prepare(n)
        if self._algorithm is None and not options and next_mask is None:
            self._kernels.update_plainly(agent.walk, batch, errors)
        else:
            self._kernels.update_many(agent.walk, batch, errors)
        alone = n == 1 and not any(map(np.ndim, (*given, *options.values())))
        return float(errors[0]) if alone else errors

    def _epsilon(self, epsilon: Rate | None) -> float:
        agent, by_episode = self._agent, False
        if epsilon is None:
            own = agent.algorithm
            epsilon = own.default_epsilon if own.epsilon is None else own.epsilon
            by_episode = own.epsilon_by == "episode"
        if is_scheduled(epsilon):
            return agent.epsilon(epsilon, by_episode)
        if type(epsilon) is float and 0 <= epsilon <= 1:
            return epsilon
        return checks.real("epsilon", epsilon, 0, 1)

    def act(self, state: Any, epsilon: Rate | None = None, *, mask: ArrayLike | None = None) -> Any:
        """An epsilon-greedy action for a state, or an array of them for an array of states.

        Ties are broken at random.

        Args:
            epsilon: A number, or a schedule or function of t, which is 1 + the updates so far. The
                default is 0, or the algorithm's own way of exploring.
            mask: Which actions are allowed just now.
        """
        if not self._numbered:  # this comes first, since a new state may make the table grow
            try:
                state = self._indexes[0][state]
            except (TypeError, ValueError):
                if isinstance(self._indexes[0], Meeting):  # a list could be one state, not a batch
                    state = self._indexes[0].labels.label_of(state)
                state = numbers_in(self._indexes[0], "state", state)
        q = self._q
        if epsilon is None:
            epsilon = 0.0
            if self._algorithm is not None:
                q, epsilon = self._agent.table_to_act_on(), self._epsilon(None)
        elif not (type(epsilon) is float and 0 <= epsilon <= 1):
            epsilon = self._epsilon(epsilon)
        n_states, n_actions = q.shape
        if type(state) in WHOLE and 0 <= state < n_states:
            allowed: Any = NO_FLAGS if mask is None else mask
            if mask is not None and not is_in_bytes(mask, q):
                allowed = read_masks("mask", mask, 1, self.actions)
            action = self._kernels.act_one(
                q, n_actions, state, allowed, epsilon, self._rng.random()
            )
            if action >= 0 and (q is self._q or self._q[state, action] > -inf):
                return action if self._numbered else self.actions[action]
        if isinstance(state, tuple):
            raise ambiguous(state)
        given = checks.indices("state", state, n_states)
        # The user may have written -inf into `self.q`, so copy that to the table that is acted on.
        if q is not self._q:
            q[given] = np.where(self._q[given] == -np.inf, -np.inf, q[given])
        (states,) = checks.columns({"state": given})
        allowed = read_masks("mask", mask, len(states), self.actions)
        u, actions = self._rng.random(len(states)), np.empty(len(states), np.int64)
        self._kernels.act_many(q, n_actions, states, allowed, epsilon, u, actions)
        if actions.min(initial=0) < 0:
            raise ValueError(
                f"state {self.states[states[actions.argmin()]]!r} has no available action: "
                "each is masked, or its q is -inf or NaN"
            )
        return labels_at(self.actions, actions) if given.ndim else self.actions[actions[0]]
