"""Trajectories through a table.

One trajectory is a chain of loads that each wait for the last. So several replicates take their
steps in turn, and the processor works on all of their chains at once.
"""

from __future__ import annotations

from ..compiler import inline, kernel
from ..primitives import length, prefetch, rarely
from ..structs import TERMINAL
from ..trajectory_structs import (
    AGE,
    BLOCK_WORDS,
    CACHED,
    CONSTANT,
    DOUBLE_Q,
    EXPECTED_SARSA,
    FINISHED_EPISODES,
    GENERAL,
    INTERLEAVED,
    NODE,
    OUTCOME_WORD,
    Q_LEARNING,
    RULE_WORD,
    SARSA,
    SPACING,
    STEPS,
    Transitions,
    Walk,
)
from .action_values import count_actions, first_pair
from .outcome_draws import draw_label, narrow_label
from .splitmix import fill_words
from .trajectory_steps import RETIRED, epsilon_now, explore, finish_step, node_to_leave

PAIRS_IN_CACHE = 16384
MOST_PREFETCHED = 40  # entries of the table


@inline
def words_of(walk: Walk, kind: int, mode: int) -> int:
    """`agents.words`, as a constant where it can be."""
    if mode == GENERAL:
        return walk.agents.words
    return RULE_WORD + (1 if kind == SARSA else 0) + (1 if kind == DOUBLE_Q else 0)


@inline
def look_ahead(walk: Walk, transitions: Transitions, r: int, node: int) -> None:
    """On a large table, asks for all that a node's step may read, so that the misses overlap."""
    tables = walk.agents.tables
    if rarely(tables.pairs > PAIRS_IN_CACHE):
        lo = first_pair(tables, node)
        row = lo - r * tables.pairs
        prefetch(tables.q, lo)
        prefetch(tables.visits, lo)
        prefetch(tables.runner_up, node)
        prefetch(transitions.reward, row)
        entries = min(count_actions(tables, node) * transitions.width, MOST_PREFETCHED)
        for j in range(0, entries + 7, 8):
            prefetch(transitions.labelled.cut, row * transitions.width + j)


@inline
def table_row(walk: Walk, r: int, pair: int, mode: int) -> int:
    row = pair - r * walk.agents.tables.pairs
    if mode == GENERAL:
        row -= walk.agents.walkers[r * SPACING + AGE] * walk.episodes.shared_pairs
    return row


@inline
def move(walk: Walk, transitions: Transitions, r: int, pair: int, at: int, mode: int) -> int:
    row = table_row(walk, r, pair, mode)
    word = walk.scratch[at + OUTCOME_WORD]
    if rarely(transitions.width == 0):
        return draw_label(transitions.labelled, row, word)
    return narrow_label(transitions.labelled.cut, row * transitions.width, transitions.width, word)


@inline
def arrive(
    walk: Walk, transitions: Transitions, kind: int, r: int, i: int, node: int, pair: int,
    label: int, epsilon: float, at: int, mode: int,
) -> int:  # fmt: skip
    row = table_row(walk, r, pair, mode)
    target = label + TERMINAL
    if rarely(length(transitions.target) > 0):
        target = transitions.target[label]
        row = label
    if mode == CACHED or walk.episodes.horizon == 0:
        look_ahead(walk, transitions, r, r * walk.agents.tables.nodes + max(target, 0))
    return finish_step(
        walk, kind, r, r, i, node, pair, target, transitions.reward[row], False, epsilon,
        walk.scratch, at, mode,
    )  # fmt: skip


@inline
def draw_block(walk: Walk, r: int, lanes: int) -> int:
    """Draws the words of the next steps that these replicates can all take, and says how many."""
    agents = walk.agents
    steps = max(1, BLOCK_WORDS // agents.words)
    for lane in range(lanes):
        steps = min(steps, walk.until[0] - agents.counts[(r + lane) * SPACING + STEPS])
        if agents.counts[(r + lane) * SPACING + FINISHED_EPISODES] >= walk.goal or steps <= 0:
            return 0
    for lane in range(lanes):
        fill_words(
            agents.seed[r + lane], agents.increment[r + lane],
            agents.counts[(r + lane) * SPACING + STEPS] * agents.words, steps * agents.words,
            walk.scratch, lane * BLOCK_WORDS,
        )  # fmt: skip
    return steps


@inline
def walk_alone(walk: Walk, transitions: Transitions, kind: int, r: int, mode: int) -> None:
    counts = walk.agents.counts
    node = walk.agents.walkers[r * SPACING + NODE]
    steps = draw_block(walk, r, 1)
    while steps > 0:
        i = counts[r * SPACING + STEPS] - walk.done
        k = 0
        while k < steps and node != RETIRED:
            at = k * words_of(walk, kind, mode)
            epsilon = epsilon_now(walk, r, i + k, mode)
            node = node_to_leave(walk, r, node, walk.scratch, at)
            pair = explore(walk, kind, r, r, node, epsilon, walk.scratch, at, mode)
            label = move(walk, transitions, r, pair, at, mode)
            node = arrive(walk, transitions, kind, r, i + k, node, pair, label, epsilon, at, mode)
            k += 1
        counts[r * SPACING + STEPS] += k
        steps = draw_block(walk, r, 1)


@inline
def walk_together(walk: Walk, table: Transitions, kind: int, r0: int) -> None:
    """Four replicates from r0 on, until one of them has gone far enough. They share an epsilon.

    Each phase is done for all four before the next, so that their waits overlap. It is written out
    because neither compiler would unroll a loop this long.
    """
    counts = walk.agents.counts
    words = walk.scratch
    r1 = r0 + 1
    r2 = r0 + 2
    r3 = r0 + 3
    node0 = walk.agents.walkers[r0 * SPACING + NODE]
    node1 = walk.agents.walkers[r1 * SPACING + NODE]
    node2 = walk.agents.walkers[r2 * SPACING + NODE]
    node3 = walk.agents.walkers[r3 * SPACING + NODE]
    steps = draw_block(walk, r0, INTERLEAVED)
    while steps > 0:
        i = counts[r0 * SPACING + STEPS] - walk.done
        k = 0
        while k < steps:
            epsilon = epsilon_now(walk, r0, i + k, CACHED)
            at0 = k * words_of(walk, kind, CACHED)
            at1 = at0 + BLOCK_WORDS
            at2 = at1 + BLOCK_WORDS
            at3 = at2 + BLOCK_WORDS
            if rarely((node0 | node1 | node2 | node3) < 0):
                if min(min(node0, node1), min(node2, node3)) == RETIRED:
                    break
                node0 = node_to_leave(walk, r0, node0, words, at0)
                node1 = node_to_leave(walk, r1, node1, words, at1)
                node2 = node_to_leave(walk, r2, node2, words, at2)
                node3 = node_to_leave(walk, r3, node3, words, at3)
            pair0 = explore(walk, kind, r0, r0, node0, epsilon, words, at0, CACHED)
            pair1 = explore(walk, kind, r1, r1, node1, epsilon, words, at1, CACHED)
            pair2 = explore(walk, kind, r2, r2, node2, epsilon, words, at2, CACHED)
            pair3 = explore(walk, kind, r3, r3, node3, epsilon, words, at3, CACHED)
            label0 = move(walk, table, r0, pair0, at0, CACHED)
            label1 = move(walk, table, r1, pair1, at1, CACHED)
            label2 = move(walk, table, r2, pair2, at2, CACHED)
            label3 = move(walk, table, r3, pair3, at3, CACHED)
            node0 = arrive(walk, table, kind, r0, 0, node0, pair0, label0, epsilon, at0, CACHED)
            node1 = arrive(walk, table, kind, r1, 0, node1, pair1, label1, epsilon, at1, CACHED)
            node2 = arrive(walk, table, kind, r2, 0, node2, pair2, label2, epsilon, at2, CACHED)
            node3 = arrive(walk, table, kind, r3, 0, node3, pair3, label3, epsilon, at3, CACHED)
            k += 1
        for r in range(r0, r0 + INTERLEAVED):
            counts[r * SPACING + STEPS] += k
        steps = draw_block(walk, r0, INTERLEAVED)


@inline
def walk_fours(walk: Walk, transitions: Transitions, kind: int, lo: int, hi: int) -> None:
    counts = walk.agents.counts
    for r in range(lo, hi - INTERLEAVED + 1, INTERLEAVED):
        apart = 0
        for other in range(r + 1, r + INTERLEAVED):
            apart |= counts[other * SPACING + STEPS] ^ counts[r * SPACING + STEPS]
        if apart == 0 or walk.rates.epsilon_by == CONSTANT:
            walk_together(walk, transitions, kind, r)


@inline
def walk_each(walk: Walk, transitions: Transitions, kind: int, lo: int, hi: int, mode: int) -> None:
    for r in range(lo, hi):
        walk_alone(walk, transitions, kind, r, mode)


@kernel
def walk_any(walk: Walk, transitions: Transitions, lo: int, hi: int) -> None:
    """Takes replicates lo to hi through the chunk."""
    walk_each(walk, transitions, walk.agents.rule.kind, lo, hi, GENERAL)


# These do the same in fewer instructions, where CACHED. Each is compiled only if a run needs it.
# Those by fours leave whatever they cannot interleave to the others.


@kernel
def walk_q(walk: Walk, transitions: Transitions, lo: int, hi: int) -> None:
    walk_each(walk, transitions, Q_LEARNING, lo, hi, CACHED)


@kernel
def walk_sarsa(walk: Walk, transitions: Transitions, lo: int, hi: int) -> None:
    walk_each(walk, transitions, SARSA, lo, hi, CACHED)


@kernel
def walk_expected(walk: Walk, transitions: Transitions, lo: int, hi: int) -> None:
    walk_each(walk, transitions, EXPECTED_SARSA, lo, hi, CACHED)


@kernel
def walk_double(walk: Walk, transitions: Transitions, lo: int, hi: int) -> None:
    walk_each(walk, transitions, DOUBLE_Q, lo, hi, CACHED)


@kernel
def walk_q_by_fours(walk: Walk, transitions: Transitions, lo: int, hi: int) -> None:
    walk_fours(walk, transitions, Q_LEARNING, lo, hi)


@kernel
def walk_sarsa_by_fours(walk: Walk, transitions: Transitions, lo: int, hi: int) -> None:
    walk_fours(walk, transitions, SARSA, lo, hi)


@kernel
def walk_expected_by_fours(walk: Walk, transitions: Transitions, lo: int, hi: int) -> None:
    walk_fours(walk, transitions, EXPECTED_SARSA, lo, hi)


@kernel
def walk_double_by_fours(walk: Walk, transitions: Transitions, lo: int, hi: int) -> None:
    walk_fours(walk, transitions, DOUBLE_Q, lo, hi)
