"""Trajectories through a table.

One trajectory is a chain of loads that each wait for the last. So several replicates take their
steps in turn, and the processor works on all of their chains at once.
"""

from __future__ import annotations

from ..compiler import inline, kernel
from ..primitives import length, rarely
from ..structs import TERMINAL
from ..trajectory_structs import (
    AGE,
    BLOCK_WORDS,
    CACHED,
    DOUBLE_Q,
    EXPECTED_SARSA,
    FINISHED_EPISODES,
    GENERAL,
    INTERLEAVED,
    NODE,
    OUTCOME_WORD,
    Q_LEARNING,
    SARSA,
    SPACING,
    STEPS,
    Transitions,
    Walk,
)
from .outcome_draws import draw_label, narrow_label
from .splitmix import fill_words
from .trajectory_steps import current_node, epsilon_now, explore, finish_step


@inline
def act(walk: Walk, kind: int, r: int, epsilon: float, at: int, mode: int) -> int:
    """The pair of the step whose words begin at `at`."""
    node = current_node(walk, r, walk.scratch, at)
    return explore(walk, kind, r, r, node, epsilon, walk.scratch, at, mode)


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
    walk: Walk, transitions: Transitions, kind: int, r: int, i: int, pair: int, label: int,
    epsilon: float, at: int, mode: int,
) -> bool:  # fmt: skip
    """False after the replicate's last episode."""
    row = table_row(walk, r, pair, mode)
    target = label + TERMINAL
    if rarely(length(transitions.target) > 0):
        target = transitions.target[label]
        row = label
    return finish_step(
        walk, kind, r, r, i, walk.agents.walkers[r * SPACING + NODE], pair, target,
        transitions.reward[row], False, epsilon, walk.scratch, at, mode,
    )  # fmt: skip


@inline
def draw_block(walk: Walk, r: int, lanes: int) -> int:
    """Draws the words of the next steps that these replicates can all take, and says how many."""
    agents = walk.agents
    steps = max(1, BLOCK_WORDS // agents.words)
    for lane in range(lanes):
        steps = min(steps, walk.until - agents.counts[(r + lane) * SPACING + STEPS])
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
    steps = draw_block(walk, r, 1)
    while steps > 0:
        i = counts[r * SPACING + STEPS] - walk.done
        k = 0
        more = True
        while k < steps and more:
            at = k * walk.agents.words
            epsilon = epsilon_now(walk, r, i + k, mode)
            pair = act(walk, kind, r, epsilon, at, mode)
            label = move(walk, transitions, r, pair, at, mode)
            more = arrive(walk, transitions, kind, r, i + k, pair, label, epsilon, at, mode)
            k += 1
        counts[r * SPACING + STEPS] += k
        steps = draw_block(walk, r, 1)


@inline
def walk_together(walk: Walk, transitions: Transitions, kind: int, r: int) -> None:
    """Four replicates from r on, until one of them has gone far enough. They share an epsilon.

    Each phase is done for all four before the next, so that their waits overlap.
    """
    counts = walk.agents.counts
    steps = draw_block(walk, r, INTERLEAVED)
    while steps > 0:
        i = counts[r * SPACING + STEPS] - walk.done
        k = 0
        while k < steps:
            at = k * walk.agents.words
            at1 = at + BLOCK_WORDS
            at2 = at + 2 * BLOCK_WORDS
            at3 = at + 3 * BLOCK_WORDS
            epsilon = epsilon_now(walk, r, i + k, CACHED)
            pair0 = act(walk, kind, r, epsilon, at, CACHED)
            pair1 = act(walk, kind, r + 1, epsilon, at1, CACHED)
            pair2 = act(walk, kind, r + 2, epsilon, at2, CACHED)
            pair3 = act(walk, kind, r + 3, epsilon, at3, CACHED)
            label0 = move(walk, transitions, r, pair0, at, CACHED)
            label1 = move(walk, transitions, r + 1, pair1, at1, CACHED)
            label2 = move(walk, transitions, r + 2, pair2, at2, CACHED)
            label3 = move(walk, transitions, r + 3, pair3, at3, CACHED)
            more0 = arrive(walk, transitions, kind, r, 0, pair0, label0, epsilon, at, CACHED)
            more1 = arrive(walk, transitions, kind, r + 1, 0, pair1, label1, epsilon, at1, CACHED)
            more2 = arrive(walk, transitions, kind, r + 2, 0, pair2, label2, epsilon, at2, CACHED)
            more3 = arrive(walk, transitions, kind, r + 3, 0, pair3, label3, epsilon, at3, CACHED)
            k += 1
            if not (more0 and more1 and more2 and more3):
                break
        for lane in range(INTERLEAVED):
            counts[(r + lane) * SPACING + STEPS] += k
        steps = draw_block(walk, r, INTERLEAVED)


@inline
def walk_cached(walk: Walk, transitions: Transitions, kind: int, lo: int, hi: int) -> None:
    for r in range(lo, hi):
        if (r - lo) % INTERLEAVED == 0 and r + INTERLEAVED <= hi:
            walk_together(walk, transitions, kind, r)
        walk_alone(walk, transitions, kind, r, CACHED)


@kernel
def walk_any(walk: Walk, transitions: Transitions, lo: int, hi: int) -> None:
    """Replicates lo to hi. The kernels below do the same in fewer instructions, where CACHED."""
    for r in range(lo, hi):
        walk_alone(walk, transitions, walk.agents.rule.kind, r, GENERAL)


@kernel
def walk_q(walk: Walk, transitions: Transitions, lo: int, hi: int) -> None:
    walk_cached(walk, transitions, Q_LEARNING, lo, hi)


@kernel
def walk_sarsa(walk: Walk, transitions: Transitions, lo: int, hi: int) -> None:
    walk_cached(walk, transitions, SARSA, lo, hi)


@kernel
def walk_expected(walk: Walk, transitions: Transitions, lo: int, hi: int) -> None:
    walk_cached(walk, transitions, EXPECTED_SARSA, lo, hi)


@kernel
def walk_double(walk: Walk, transitions: Transitions, lo: int, hi: int) -> None:
    walk_cached(walk, transitions, DOUBLE_Q, lo, hi)
