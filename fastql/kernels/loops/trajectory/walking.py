"""Trajectories through a table, and through the user's simulator or environment.

A table is walked wholly inside a kernel. `walk_any` handles every case. The other `walk_` kernels
have the rule and the mode as constants, which makes them 1.3 to 2.7 times as fast.

The user's code runs between kernel calls: `next_pair` and `learn_from` for a simulator, and
`after_reset` and `after_step` for an environment. No call leaves its work half done, so an error in
the user's code leaves nothing to undo.
"""

from __future__ import annotations

from ...compiler import inline, kernel
from ...primitives import (
    length,
    prefetch,
    rarely,
)
from ...structs import TERMINAL
from ...trajectory_structs import (
    CACHED,
    DOUBLE_Q,
    EXPECTED_SARSA,
    GENERAL,
    NO_LEARNING,
    NO_PAIR,
    OUTCOME_WORD,
    Q_LEARNING,
    SARSA,
    Outcome,
    Tables,
    TransitionTable,
    Turn,
    Walk,
)
from ..outcome_draws import draw_label, narrow_label
from .action_values import (
    count_actions,
    first_pair,
)
from .exploring import explore, random_word
from .steps import RETIRED, begin_turn, finish_step, next_turn, node_to_leave

PAIRS_IN_CACHE = 16384
MOST_PREFETCHED = 40  # entries of the table


@inline
def look_ahead(tables: Tables, table: TransitionTable, r: int, state: int) -> None:
    """Prefetches all that a step from this state may read, so that the cache misses overlap."""
    node = r * tables.nodes + state
    lo = first_pair(tables, node)
    row = lo - r * tables.pairs
    prefetch(tables.q, lo)
    prefetch(tables.visits, lo)
    prefetch(tables.runner_up, node)
    prefetch(table.reward, row)
    entries = min(count_actions(tables, node) * table.width, MOST_PREFETCHED)
    for j in range(0, entries + 7, 8):
        prefetch(table.evened, row * table.width + j)


@inline
def outcome_of(walk: Walk, table: TransitionTable, turn: Turn, pair: int) -> Outcome:
    row = pair - turn.r * walk.agents.tables.pairs
    if turn.mode == GENERAL:
        row -= turn.walker.age * walk.episodes.shared_pairs
    word = random_word(turn, OUTCOME_WORD)
    if rarely(table.width == 0):
        label = draw_label(table.outcomes, row, word)
    else:
        label = narrow_label(table.evened, row * table.width, table.width, word)
    target = label
    reward = table.reward[row]
    if rarely(length(table.outcomes.reward) > 0):
        target = table.outcomes.target[table.outcomes.start[row] + label]
        reward = table.outcomes.reward[table.outcomes.start[row] + label]
    return Outcome(target, reward)


@inline
def step_in_table(walk: Walk, table: TransitionTable, turn: Turn, node: int) -> int:
    tables = walk.agents.tables
    pair = explore(walk, turn, node)
    drawn = outcome_of(walk, table, turn, pair)
    if rarely(tables.pairs > PAIRS_IN_CACHE) and walk.episodes.horizon == 0:
        look_ahead(tables, table, turn.r, max(drawn.target, 0))
    return finish_step(walk, turn, node, pair, drawn.target, drawn.reward, False)


@inline
def walk_each(walk: Walk, table: TransitionTable, kind: int, mode: int, lo: int, hi: int) -> None:
    """Takes replicates lo to hi through the chunk."""
    for r in range(lo, hi):
        replicate = walk.agents.replicates[r]
        if replicate.finished >= walk.goal or replicate.steps >= walk.until[0]:
            continue
        last = walk.until[0] - walk.done - 1
        turn = begin_turn(walk, kind, mode, r, r, replicate.steps)
        node = turn.walker.node
        while True:
            node = step_in_table(walk, table, turn, node_to_leave(walk, turn, node))
            if rarely(node == RETIRED or turn.i == last):
                break
            turn = next_turn(walk, turn)


@kernel
def walk_any(walk: Walk, table: TransitionTable, lo: int, hi: int) -> None:
    walk_each(walk, table, walk.agents.rule.kind, GENERAL, lo, hi)


@kernel
def walk_q(walk: Walk, table: TransitionTable, lo: int, hi: int) -> None:
    walk_each(walk, table, Q_LEARNING, CACHED, lo, hi)


@kernel
def walk_sarsa(walk: Walk, table: TransitionTable, lo: int, hi: int) -> None:
    walk_each(walk, table, SARSA, CACHED, lo, hi)


@kernel
def walk_expected(walk: Walk, table: TransitionTable, lo: int, hi: int) -> None:
    walk_each(walk, table, EXPECTED_SARSA, CACHED, lo, hi)


@kernel
def walk_double(walk: Walk, table: TransitionTable, lo: int, hi: int) -> None:
    walk_each(walk, table, DOUBLE_Q, CACHED, lo, hi)


@inline
def turn_of_step(walk: Walk, r: int) -> Turn:
    return begin_turn(walk, walk.agents.rule.kind, GENERAL, r, r, walk.agents.replicates[r].steps)


@inline
def fresh_turn(walk: Walk, kind: int, r: int, w: int) -> Turn:
    """A turn with unused random words, for trajectories that also choose actions between steps."""
    replicate = walk.agents.replicates[r]
    replicate.choices += 1
    return begin_turn(walk, kind, GENERAL, r, w, replicate.choices - 1)


@inline
def commit_to(walk: Walk, turn: Turn, node: int) -> int:
    """Chooses the walker's next pair, and returns its number within the replicate."""
    pair = explore(walk, turn, node)
    turn.walker.node = node
    turn.walker.chosen = pair
    return pair - turn.r * walk.agents.tables.pairs


@kernel
def next_pair(walk: Walk, r: int) -> int:
    """The pair with which to call the simulator, or NO_PAIR after the last episode.

    Calling it again before `learn_from` gives the same pair.
    """
    if walk.agents.replicates[r].finished >= walk.goal:
        return NO_PAIR
    turn = turn_of_step(walk, r)
    return commit_to(walk, turn, node_to_leave(walk, turn, turn.walker.node))


@kernel
def learn_from(walk: Walk, r: int, target: int, reward: float) -> None:
    """Learns from the simulator's outcome for the pair that `next_pair` gave."""
    turn = turn_of_step(walk, r)
    finish_step(walk, turn, turn.walker.node, turn.walker.chosen, target, reward, False)


@kernel
def after_reset(walk: Walk, r: int, w: int, state: int) -> int:
    """The first action of an environment's episode."""
    turn = fresh_turn(walk, walk.agents.rule.kind, r, w)
    pair = commit_to(walk, turn, r * walk.agents.tables.nodes + state)
    return pair - walk.agents.tables.first[state]


@kernel
def after_step(walk: Walk, r: int, w: int, target: int, reward: float, truncated: bool) -> int:
    """Learns from an environment's step. Returns the episode's next action, or NO_PAIR."""
    turn = fresh_turn(walk, walk.agents.rule.kind, r, w)
    finish_step(walk, turn, turn.walker.node, turn.walker.chosen, target, reward, truncated)
    if turn.walker.node == TERMINAL:
        return NO_PAIR
    pair = commit_to(walk, turn, turn.walker.node)
    return pair - walk.agents.tables.first[target]


# The last three serve a user's agent, which chooses and learns by itself. Their nodes and pairs are
# numbered within the replicate.


@inline
def agents_turn(walk: Walk, r: int) -> Turn:
    return begin_turn(walk, NO_LEARNING, GENERAL, r, r, walk.agents.replicates[r].steps)


@kernel
def present_node(walk: Walk, r: int) -> int:
    """The node to act in, or NO_PAIR after the last episode."""
    if walk.agents.replicates[r].finished >= walk.goal:
        return NO_PAIR
    turn = agents_turn(walk, r)
    return node_to_leave(walk, turn, turn.walker.node) - r * walk.agents.tables.nodes


@kernel
def draw_outcome(walk: Walk, table: TransitionTable, r: int, pair: int) -> int:
    """Returns the next state or TERMINAL, and leaves the reward with the walker."""
    drawn = outcome_of(walk, table, agents_turn(walk, r), r * walk.agents.tables.pairs + pair)
    walk.agents.walkers[r].reward = drawn.reward
    return drawn.target


@kernel
def take_step(walk: Walk, r: int, pair: int, target: int, reward: float, truncated: bool) -> int:
    """Counts a step. Returns 1 if it ends the episode, and else 0."""
    turn = agents_turn(walk, r)
    taken = r * walk.agents.tables.pairs + pair
    walk.agents.tables.visits[taken] += 1
    turn.walker.chosen = NO_PAIR
    following = finish_step(walk, turn, turn.walker.node, taken, target, reward, truncated)
    return 1 if following < 0 else 0
