"""The arrays in which agents learn, along trajectories or in a `QTable`, and their snapshots."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._util import checks
from ..kernels.arrays import NO_FLAGS, NO_FLOATS, NO_INTS, Flags, Floats, Ints, pin
from ..kernels.structs import TERMINAL
from ..kernels.trajectory_structs import (
    DOUBLE_Q,
    FAINTEST_TRACE,
    NO_LEARNING,
    NO_PAIR,
    RULE_WORD,
    SARSA,
    UCB_Q,
    UCB_VI,
    Agents,
    Experience,
    Outlook,
    Planner,
    Plans,
    Replicate,
    Tables,
    Traces,
    UpdateRule,
    Walker,
)
from ..sampling.streams import Streams
from .engine import Snapshots

BY_ENTRY = "older", "following", "times", "reward"  # the arrays of `Experience` that grow
SAVED_BY_REPLICATE = (
    "steps",
    "finished",
    "finished_steps",
    "choices",
    "deadline",
    "longest",
    "open_ended",
)
SAVED_BY_WALKER = "node", "age", "landmark", "episode_return", "total_return"
BETWEEN_EPISODES = {
    "node": TERMINAL,
    "chosen": NO_PAIR,
    "age": 0,
    "traced": 0,
    "landmark": 0,
    "episode_return": 0,
}
SNAPSHOT_SPACE = 2**17  # numbers in the snapshots of one chunk


def longest_trace(rule: UpdateRule, pairs: int) -> int:
    """The most pairs that can have an eligibility trace at once.

    A trace is at most 1 / (1 - decay) and shrinks by `decay` at each step, so it falls below
    `FAINTEST_TRACE` within a known number of steps. Each step adds at most one pair.
    """
    if rule.decay in (0, 1):
        return pairs if rule.decay else 0
    return min(pairs, 2 + int(math.log(FAINTEST_TRACE * (1 - rule.decay), rule.decay)))


def remembers(rule: UpdateRule) -> bool:
    """Whether it counts each pair's outcomes."""
    return bool(rule.planning) or rule.kind == UCB_VI


def _plans(rule: UpdateRule, replicates: int, nodes: int, pairs: int) -> Plans:
    n = replicates * (rule.kind == UCB_VI)
    planners, outlooks = Planner.zeros(n), Outlook.zeros(n * nodes).reshape(n, nodes)
    planners["gamma"], planners["upper"], planners["unseen"] = rule.gamma, 1, 1
    return Plans(planners, outlooks, np.zeros((n, nodes), np.int64), *np.zeros((2, n, pairs)))


def widened(array: Any, used: int, width: int) -> Any:
    """The first `used` columns, padded to `width` with zeros that take no memory until written."""
    wider = np.zeros((len(array), width), array.dtype)
    wider[:, :used] = array[:, :used]
    return wider


class AgentArrays:
    """The tables, traces, remembered outcomes and counters of every replicate's agent.

    `struct` holds the arrays, whose first axis is replicates or walkers. Kernels take `pinned`.
    """

    def __init__(
        self, rule: UpdateRule, first: Ints, q: Floats, streams: Streams, walkers: int = 1,
        cached: bool = False,
    ) -> None:  # fmt: skip
        """`q` is the estimate, by replicate and pair, and is used in place."""
        (replicates, pairs), nodes = q.shape, len(first) - 1
        self.estimate, self.walkers_each = q, walkers
        second = np.zeros(q.shape) if rule.kind == DOUBLE_Q else NO_FLOATS
        if rule.kind == UCB_Q:
            q, second = np.where(q > -np.inf, rule.upper, q), q
        cache = replicates * nodes * (cached and not (rule.decay or remembers(rule)))
        firsts = np.append(first[:-1] + pairs * np.arange(replicates)[:, None], q.size)
        widths = np.diff(first)
        alike = int(widths[0]) if widths.min() == widths.max() else 0
        visits, endings = np.zeros((2, *q.shape), np.int64)
        tables = Tables(
            nodes, pairs, alike, firsts, q, second, visits, endings, NO_FLAGS,
            np.zeros(cache), np.zeros(cache), np.zeros(cache, np.int64),
        )  # fmt: skip

        lists = replicates * walkers, longest_trace(rule, pairs)
        traces = Traces(lists[1], np.zeros(lists, np.int64), np.zeros(lists), np.zeros(lists))
        by_pair, by_entry = (replicates, pairs * remembers(rule)), (replicates, 0)
        older, following, times = np.zeros((3, *by_entry), np.int64)
        experience = Experience(
            0, np.zeros(by_pair, np.int64), np.full(by_pair, -1), np.zeros(by_pair, np.int64),
            np.zeros(by_pair), older, following, times, np.zeros(by_entry),
        )  # fmt: skip

        words = RULE_WORD + (rule.planning or int(rule.kind in (SARSA, DOUBLE_Q)))
        records = Replicate.zeros(replicates), Walker.zeros(lists[0])
        parts = tables, traces, experience, _plans(rule, replicates, nodes, pairs)
        self._use(Agents(rule, words, streams.seed, streams.increment, *parts, *records))
        self.steps, self.finished = records[0]["steps"], records[0]["finished"]
        self.abandon_episodes()

    def _use(self, struct: Agents) -> None:
        self.struct, self.pinned = struct, pin(struct)

    def take_masks(self) -> None:
        """From now on, only actions that `tables.allowed` marks are chosen or bootstrapped from."""
        tables = self.struct.tables
        if not tables.allowed.size:
            allowed = np.ones(tables.q.shape, np.bool_)
            uncached = tables._replace(allowed=allowed, v=NO_FLOATS, runner_up=NO_FLOATS)
            self._use(self.struct._replace(tables=uncached._replace(greedy=NO_INTS)))

    def make_room(self, steps: int) -> None:
        """Makes room in the experience for this many steps, each of which may add a new outcome."""
        if remembers(self.struct.rule):
            tables, used = self.struct.tables, int(self.struct.replicates["entries"].max())
            self._hold_entries(used, used + min(steps, tables.pairs * (tables.nodes + 1)))

    def _hold_entries(self, used: int, needed: int) -> None:
        experience = self.struct.experience
        if needed > experience.capacity:
            size = needed + used
            checks.fits_in_memory(
                "the outcomes that planning remembers",
                32 * size * len(self.steps),
                "run fewer replicates at a time",
            )
            grown = {name: widened(getattr(experience, name), used, size) for name in BY_ENTRY}
            self._use(self.struct._replace(experience=experience._replace(capacity=size, **grown)))

    def abandon_episodes(self, replicate: int | None = None) -> None:
        """Drops the episodes under way, in one replicate or all. They do not count as finished."""
        each = self.walkers_each
        own = slice(None) if replicate is None else slice(replicate * each, (replicate + 1) * each)
        walkers = self.struct.walkers[own]
        for name, value in BETWEEN_EPISODES.items():
            walkers[name] = value

    def _views(self) -> dict[str, Any]:
        rule, _, _, _, tables, traces, experience, plans, replicates, walkers = self.struct
        views = {name: getattr(tables, name) for name in ("q", "visits", "endings")}
        views |= {name: replicates[name] for name in SAVED_BY_REPLICATE}
        views |= {name: walkers[name] for name in SAVED_BY_WALKER}
        views |= {name: a for name in ("second", "allowed") if (a := getattr(tables, name)).size}
        if rule.kind in (SARSA, UCB_VI, NO_LEARNING):
            views["chosen"] = walkers["chosen"]
        if rule.kind == UCB_VI:
            views |= {name: walkers[name] for name in ("seeks", "spell")}
            views |= {f"plans.{name}": getattr(plans, name) for name in Plans._fields[2:]}
            views |= {f"planner.{name}": plans.planners[name] for name in Planner.__annotations__}
            views |= {f"outlook.{name}": plans.outlooks[name] for name in Outlook.__annotations__}
        if rule.decay:
            views |= {f"traces.{name}": getattr(traces, name) for name in Traces._fields[1:]}
            views["traces.length"] = walkers["traced"]
        if remembers(rule):
            used = replicates["entries"].max()
            for name in Experience._fields[1:]:
                array = getattr(experience, name)
                views[f"experience.{name}"] = array[:, :used] if name in BY_ENTRY else array
            views["experience.entries"] = replicates["entries"]
        return views

    def take_over(self, smaller: "AgentArrays") -> None:
        """Goes on from a single replicate's agent with fewer nodes, which keep their numbers."""
        if smaller.struct.tables.allowed.size:
            self.take_masks()
        self.struct.replicates[:], self.struct.walkers[:] = smaller.struct[-2:]
        self._hold_entries(0, int(self.struct.replicates["entries"][0]))
        views = self._views()
        for name, array in smaller._views().items():
            views[name][tuple(map(slice, array.shape))] = array

    def _first_nodes(self) -> Ints:
        """For each walker, the number of its replicate's first node."""
        return np.arange(len(self.struct.walkers)) // self.walkers_each * self.struct.tables.nodes

    def export(self) -> dict[str, Any]:
        views = self._views()
        node = views["node"]
        return views | {"node": np.where(node == TERMINAL, node, node - self._first_nodes())}

    def restore(self, arrays: dict[str, Any], stages: int = 1) -> None:
        """The inverse of `export`. Kernels use these arrays as indices, so they are checked."""
        tables, replicates = self.struct.tables, self.struct.replicates
        checks.indices("the trajectory's state", arrays["node"] - TERMINAL, tables.nodes + 1)
        if remembers(self.struct.rule):
            size = arrays["experience.older"].shape[1]
            replicates["entries"] = checks.indices(
                "the entries", arrays["experience.entries"], size + 1
            )
            replicates["tried_pairs"] = np.count_nonzero(arrays["experience.total"], axis=1)
            self._hold_entries(0, size)
        if "allowed" in arrays:
            self.take_masks()
        for name, view in self._views().items():
            view[...] = arrays[name]
        node = self.struct.walkers["node"]
        node += np.where(node == TERMINAL, 0, self._first_nodes())
        self._require_consistent(stages)

    def _require_consistent(self, stages: int) -> None:
        rule, _, _, _, tables, traces, experience, plans, replicates, walkers = self.struct
        checks.indices("the counts", replicates.view(np.int64), checks.MAX_COUNT)
        checks.indices("the endings", tables.endings, checks.MAX_COUNT)
        if ((tables.visits < 0) | (tables.visits > self.steps[:, None])).any() or (
            self.finished > self.steps
        ).any():
            raise ValueError("the visits or the episodes exceed the steps")
        node, chosen = walkers["node"], walkers["chosen"]
        owner = tables.first.searchsorted(chosen, "right") - 1
        if ((chosen != NO_PAIR) & ((owner != node) | (node == TERMINAL))).any():
            raise ValueError("the trajectory's state and action disagree")
        checks.indices("the traces' lengths", walkers["traced"], traces.capacity + 1)
        checks.indices("the traces", traces.pair, tables.q.size)
        if rule.kind == UCB_VI:
            states = tables.nodes // stages
            checks.indices("the states met", plans.met, states)
            checks.indices("the next states", experience.following - TERMINAL, states + 1)
            if (plans.planners["met"] != (plans.outlooks["is_met"][:, :states] != 0).sum(1)).any():
                raise ValueError("the states met and their number disagree")
        if remembers(rule):
            checks.indices("the outcomes", experience.following + 1, len(tables.first))
            checks.indices("the pairs", experience.tried, tables.q.size)
            tried = np.arange(tables.pairs) < replicates["tried_pairs"][:, None]
            head, older, used = experience.head, experience.older, replicates["entries"][:, None]
            place = np.arange(experience.capacity)
            linked = np.where(experience.total > 0, (head >= 0) & (head < used), head == -1).all()
            ordered = ((older < place) | (place >= used)).all()
            replicate = np.nonzero(tried)[0]
            own = (experience.tried[tried] // tables.pairs == replicate).all()
            if not (
                linked and ordered and own and experience.total.flat[experience.tried[tried]].all()
            ):
                raise ValueError("the remembered outcomes do not form lists")


class Standing:
    """Reads the agents' tables and totals in the user's shape. `mask` marks the available pairs."""

    def __init__(self, mask: Flags, agents: AgentArrays) -> None:
        # Each part has a row for each replicate. Records are viewed as integers, which NumPy copies
        # faster.
        self._mask, struct = mask, agents.struct
        records = (a.view(np.int64).reshape(len(agents.steps), -1) for a in struct[-2:])
        self._parts = [agents.estimate, struct.tables.visits, *records]

    def _spread_out(self, by_pair: Any, missing: Any) -> Any:
        if by_pair.shape[1] == self._mask.size:
            return by_pair.reshape(-1, *self._mask.shape).copy()
        shaped = np.full((len(by_pair), *self._mask.shape), missing, by_pair.dtype)
        shaped[:, self._mask] = by_pair
        return shaped

    def tables(self) -> Floats:
        return self._spread_out(self._parts[0], -np.inf)

    def visits(self) -> Ints:
        return self._spread_out(self._parts[1], 0)

    def statistics(self) -> dict[str, Any]:
        """By replicate, the steps and total reward: over the run, and over finished episodes."""
        replicates = self._parts[2].view(Replicate.dtype())[:, 0]
        walkers = self._parts[3].view(Walker.dtype())
        earned = walkers["total_return"].sum(axis=1)
        return {
            "steps": replicates["steps"].copy(),
            "rewards": earned + walkers["episode_return"].sum(axis=1),
            "episodes": replicates["finished"].copy(),
            "lengths": replicates["finished_steps"].copy(),
            "earned": earned,
        }


class TrajectorySnapshots(Standing, Snapshots):
    """Snapshots of the agents. The engine pauses its kernel at each time, to copy the arrays."""

    def __init__(self, mask: Flags, agents: AgentArrays) -> None:
        super().__init__(mask, agents)
        self._live = self._parts
        self.capacity = SNAPSHOT_SPACE // sum(part.size for part in self._live)
        self._kept = [np.empty((self.capacity, *part.shape), part.dtype) for part in self._live]

    def pauses(self, done: int, until: int) -> list[int]:
        times = self.begin(until)
        self._parts = [kept[: len(times)].reshape(-1, *kept.shape[2:]) for kept in self._kept]
        return times.tolist()

    def on_pause(self, lo: int, hi: int) -> Callable[[int], None]:
        pairs = [
            (kept[:, lo:hi], live[lo:hi]) for kept, live in zip(self._kept, self._live, strict=True)
        ]

        def copy(k: int) -> None:
            for kept, live in pairs:
                kept[k] = live

        return copy
