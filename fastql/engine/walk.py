"""The state of a run along trajectories, one a replicate."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .. import _checks as checks
from ..kernels.arrays import NO_FLOATS, NO_INT32S, Floats, Int32s, Ints
from ..kernels.structs import NARROW, TERMINAL, Menu, Moves, Pace, Sampler, Walker
from ..models.mdp import MDP
from ..models.outcomes import Outcomes, starts
from ..models.simulator import Simulator
from . import calling
from .backup import NO_SAMPLER
from .base import Engine, Setup, streams, whole_vectors
from .calling import acceptable, reseed
from .simulation import PYTHON_COST
from .visits import VisitRates

ROOM = 3 * 128  # words drawn at a time


def _labelled(sampler: Sampler, labels: Int32s) -> Sampler:
    """The form that the kernels' `draw_label` reads."""
    width = np.diff(sampler.start)
    packed = np.roll(sampler.cut, 1)
    packed[sampler.start[:-1]] = 0
    packed |= labels
    if width.max() > NARROW:
        np.copyto(packed, sampler.cut, where=np.repeat(width > NARROW, width))
    return Sampler(sampler.start, labels, packed, NO_FLOATS)


def _moves(model: MDP) -> Moves:
    table = model._outcomes
    if len(table.p) >= 2**31:
        raise ValueError(f"the model has {len(table.p):,} transitions; AsyncQ takes up to 2**31")
    if len(table.reward):
        labels, rest = np.arange(len(table.p), dtype=np.int32), (table.target, table.reward)
    else:
        labels = table.target - TERMINAL
        rest = NO_INT32S, table.mean_reward[model._available.ravel()]
    return Moves(_labelled(table.sampler, labels), *rest)


def _sampler(weights: Floats, targets: Ints) -> Sampler:
    """Draws, for each row of weights, the target that lies where the chosen weight does."""
    possible = weights > 0
    start, target = starts(possible.sum(axis=1)), targets[possible].astype(np.int32)
    return _labelled(
        Outcomes(start, target, weights[possible], NO_FLOATS, NO_FLOATS).sampler, target
    )


class Journal(NamedTuple):
    """What each step of a chunk found, so that a failed chunk is undone without a full copy."""

    pair: Ints
    q: Floats
    visits: Ints
    length: Ints


def _stepping(ask: Callable[..., Any], tell: Callable[..., Any]) -> Callable[..., Any]:
    def call_along(
        step: Any, rng: Any, rng_state: Ints, seeds: Ints, words: Ints, states: Any, actions: Any,
        limit: Any, menu: Menu, walker: Walker, pace: Pace, n: int, journal: Journal,
    ) -> Any:  # fmt: skip
        """`calling.call_each`, for a trajectory."""
        for i in range(n):
            pair = journal.pair[i] = ask(menu, walker, pace, words, i)
            journal.q[i], journal.visits[i] = walker.q[pair], walker.visits[pair]
            journal.length[0] = i + 1
            reseed(rng_state, seeds, i)
            following, earned, ended = step(states[pair], actions[pair], rng)
            if not acceptable(following, earned, ended, limit):
                return following, earned, ended
            tell(menu, walker, pace, i, pair, TERMINAL if ended else int(following), float(earned))
        return None

    return call_along


@cache
def _compiled_stepping() -> Any:
    from ..kernels.compiler import inline
    from ..kernels.source.trajectory import ask, tell

    return calling.compiled(_stepping(inline(ask), inline(tell)))


class Walk(Engine):
    """Tables hold the available pairs only, in order, so that choosing one needs no mask."""

    def __init__(
        self, setup: Setup, start: Floats, behaviour: Floats | None, time_limit: int
    ) -> None:
        super().__init__(setup)
        model, replicates = self.model, self.replicates
        self.require_room(8 * model._stages * model.n_states * (3 * model.n_actions + 2))
        self.samples_per_iteration = 1
        self.mask = np.broadcast_to(model.available, model.shape)
        by_node = self.mask.reshape(-1, model.n_actions)
        policy = NO_SAMPLER
        if behaviour is not None:
            weights = np.broadcast_to(behaviour, (model._stages, *model.shape[-2:]))
            policy = _sampler(
                weights.reshape(by_node.shape), by_node.cumsum().reshape(by_node.shape) - 1
            )
        horizon = model.horizon or 0
        self.menu = Menu(
            starts(by_node.sum(axis=1)),
            _sampler(start[None], np.arange(model.n_states)[None]),
            policy,
            model.gamma,
            horizon,
            time_limit,
            model.n_states if horizon else 0,
            model.n_pairs // horizon if horizon and len(model._available) == 1 else 0,
        )
        self.arrays = {
            "q": np.ascontiguousarray(
                np.broadcast_to(setup.q0, (replicates, *model.shape))[:, self.mask]
            ),
            "visits": np.zeros((replicates, model.n_pairs), np.int64),
            "v": np.zeros((replicates, len(by_node))),
            "second": np.zeros((replicates, len(by_node))),
            "greedy": np.zeros((replicates, len(by_node)), np.int64),
            "place": np.tile(np.array([TERMINAL, 0, 0], np.int64), (replicates, 1)),
            "earned": np.zeros((replicates, 2)),
        }
        self.walkers = [Walker(*(a[r] for a in self.arrays.values())) for r in range(replicates)]
        self._refresh()
        self.seed, self.step = (a.tolist() for a in streams(setup))
        self.visit_rates = VisitRates()
        self._kept: dict[int, tuple[Journal, calling.Reseedable, Ints]] = {}

        if isinstance(model, MDP):
            self.cost, self.kernel = 20, self.kernels.walk
            self.moves = model._derived("moves", lambda: _moves(model))
            return
        assert isinstance(model, Simulator)
        self.pairs: Any = np.divmod(
            np.flatnonzero(by_node) % model._available.size, model.n_actions
        )
        if model._compiled:
            calling.require_compiles(model)
            self.cost, self.kernel = 40, _compiled_stepping()
        else:
            self.cost, self.kernel = PYTHON_COST, _stepping(self.kernels.ask, self.kernels.tell)
            self.pairs = [column.tolist() for column in self.pairs]

    def _refresh(self) -> None:
        for walker in self.walkers:
            self.kernels.refresh_all(self.menu, walker)

    def run(self, pace: Pace, n: int) -> None:
        def share(lo: int, hi: int) -> None:
            if isinstance(self.model, Simulator):
                for r in range(lo, hi):
                    self._simulate(self.model, r, pace, n)
                return
            room = np.empty(ROOM, np.int64)
            for r in range(lo, hi):
                stream = self.seed[r], self.step[r], self.done
                self.kernel(self.menu, self.walkers[r], pace, self.moves, *stream, n, room)

        self.team.split(self.replicates, self.cost * n * self.replicates, share)
        self.done += n

    def _simulate(self, model: Simulator, r: int, pace: Pace, n: int) -> None:
        def one_of_a_batch(state: int, action: int, rng: Any) -> Any:
            answer = calling.call_batch(model, np.array([state]), np.array([action]), rng)
            return [column.item() for column in answer]

        # Buffers are kept, since fresh pages cost more than steps.
        if r not in self._kept or len(self._kept[r][0].pair) < n:
            pairs, visits = np.zeros((2, n), np.int64)
            journal = Journal(pairs, np.empty(n), visits, np.zeros(1, np.int64))
            self._kept[r] = (
                journal,
                calling.Reseedable(),
                np.empty((2, whole_vectors(3 * n)), np.int64),
            )
        journal, generator, room = self._kept[r]
        words, seeds = room[:, : whole_vectors(3 * n)]
        self.kernels.words(self.seed[r], self.step[r], 3 * self.done, words)
        # The simulator's generator is seeded from the far half of the stream's period.
        self.kernels.words(self.seed[r] ^ -(2**63), self.step[r], 3 * self.done, seeds)
        step = one_of_a_batch if model.vectorized else model.step

        def last() -> list[int]:
            return [column[journal.pair[journal.length[0] - 1]] for column in self.pairs]

        try:
            bad = self.kernel(
                step, generator.rng, generator.state, seeds, words, *self.pairs,
                calling.limits(model), self.menu, self.walkers[r], pace, n, journal,
            )  # fmt: skip
        except Exception as error:
            if model.vectorized:
                raise
            raise calling.raised(last(), error) from error
        if bad is not None:
            raise calling.refused(model, last(), bad)

    def _mark(self) -> Callable[[], None]:
        place, earned = self.arrays["place"].copy(), self.arrays["earned"].copy()
        for journal, _, _ in self._kept.values():
            journal.length[0] = 0

        def undo() -> None:
            self.arrays["place"][...], self.arrays["earned"][...] = place, earned
            for r, (journal, _, _) in self._kept.items():
                pairs, first = np.unique(journal.pair[: journal.length[0]], return_index=True)
                self.walkers[r].q[pairs] = journal.q[first]
                self.walkers[r].visits[pairs] = journal.visits[first]
            self._refresh()

        return undo

    def unpack(self) -> Floats:
        q = np.full((self.replicates, *self.model.shape), -np.inf)
        q[:, self.mask] = self.arrays["q"]
        return q

    def statistics(self) -> dict[str, Any]:
        place, earned = self.arrays["place"], self.arrays["earned"]
        return {"episodes": place[:, 2].copy(), "earned": earned[:, 1].copy()}

    def export(self) -> dict[str, Any]:
        return {name: self.arrays[name] for name in ("q", "visits", "place", "earned")}

    def restore(self, arrays: dict[str, Any]) -> None:
        """Kernels index with these, so a file's word for them is not taken."""
        node, age, _ = arrays["place"].T
        checks.indices("the trajectory's state", node - TERMINAL, len(self.menu.first))
        checks.indices("the visit counts", arrays["visits"], self.done + 1)
        checks.indices("the episode's age", age, self.menu.horizon or checks.MAX_COUNT)
        if self.menu.horizon and (np.maximum(node, 0) // self.menu.stage_size != age).any():
            raise ValueError("the trajectory's state and stage disagree")
        super().restore(arrays)
        self._refresh()
