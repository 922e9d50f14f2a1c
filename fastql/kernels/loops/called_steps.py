"""Steps whose moves are made by the user's code, between calls of these kernels.

A call either does all of its work or is not made, so an error in that code leaves nothing to undo.
"""

from __future__ import annotations

from ..compiler import inline, kernel
from ..structs import TERMINAL
from ..trajectory_structs import (
    CHOICES,
    CHOSEN,
    FINISHED_EPISODES,
    GENERAL,
    NO_PAIR,
    NODE,
    SPACING,
    STEPS,
    Walk,
)
from .splitmix import fill_words
from .trajectory_steps import epsilon_now, explore, finish_step, node_to_leave


@inline
def words_of_step(walk: Walk, r: int, step: int) -> None:
    agents = walk.agents
    first = step * agents.words
    fill_words(agents.seed[r], agents.increment[r], first, agents.words, walk.scratch, 0)


@inline
def draw_words(walk: Walk, r: int) -> None:
    """Fresh words, for trajectories that also choose actions between their steps."""
    words_of_step(walk, r, walk.agents.counts[r * SPACING + CHOICES])
    walk.agents.counts[r * SPACING + CHOICES] += 1


@inline
def commit_to(walk: Walk, r: int, w: int, node: int, i: int) -> int:
    """Chooses walker w's next pair, and returns its number within the replicate."""
    epsilon = epsilon_now(walk, r, i, GENERAL)
    pair = explore(walk, walk.agents.rule.kind, r, w, node, epsilon, walk.scratch, 0, GENERAL)
    walk.agents.walkers[w * SPACING + NODE] = node
    walk.agents.walkers[w * SPACING + CHOSEN] = pair
    return pair - r * walk.agents.tables.pairs


@inline
def take_chosen(
    walk: Walk, r: int, w: int, i: int, target: int, reward: float, truncated: bool
) -> None:
    node = walk.agents.walkers[w * SPACING + NODE]
    pair = walk.agents.walkers[w * SPACING + CHOSEN]
    finish_step(
        walk, walk.agents.rule.kind, r, w, i, node, pair, target, reward, truncated,
        epsilon_now(walk, r, i, GENERAL), walk.scratch, 0, GENERAL,
    )  # fmt: skip
    walk.agents.counts[r * SPACING + STEPS] += 1


@kernel
def next_pair(walk: Walk, r: int) -> int:
    """What a simulator is to answer for, or NO_PAIR after the last episode. It can repeat."""
    if walk.agents.counts[r * SPACING + FINISHED_EPISODES] >= walk.goal:
        return NO_PAIR
    step = walk.agents.counts[r * SPACING + STEPS]
    words_of_step(walk, r, step)
    node = node_to_leave(walk, r, walk.agents.walkers[r * SPACING + NODE], walk.scratch, 0)
    return commit_to(walk, r, r, node, step - walk.done)


@kernel
def learn_from(walk: Walk, r: int, target: int, reward: float) -> None:
    """Takes a simulator's answer for `next_pair`."""
    i = walk.agents.counts[r * SPACING + STEPS] - walk.done
    take_chosen(walk, r, r, i, target, reward, False)


@kernel
def after_reset(walk: Walk, r: int, w: int, state: int) -> int:
    """The first action of an environment's episode."""
    tables = walk.agents.tables
    draw_words(walk, r)
    i = walk.agents.counts[r * SPACING + STEPS] - walk.done
    pair = commit_to(walk, r, w, r * tables.nodes + state, i)
    return pair - tables.first[state]


@kernel
def after_step(walk: Walk, r: int, w: int, target: int, reward: float, truncated: bool) -> int:
    """Learns from an environment's step. Returns the episode's next action, or NO_PAIR."""
    draw_words(walk, r)
    i = walk.agents.counts[r * SPACING + STEPS] - walk.done
    take_chosen(walk, r, w, i, target, reward, truncated)
    node = walk.agents.walkers[w * SPACING + NODE]
    if node == TERMINAL:
        return NO_PAIR
    pair = commit_to(walk, r, w, node, i)
    return pair - walk.agents.tables.first[target]
