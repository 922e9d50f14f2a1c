"""The policy that an agent follows: epsilon-greedy, or a fixed behaviour."""

from __future__ import annotations

from ...arrays import Floats
from ...compiler import inline
from ...primitives import (
    as_float,
    as_int,
    int_if_below,
    length,
    rarely,
)
from ...trajectory_structs import (
    ACTION_WORD,
    GENERAL,
    NO_PAIR,
    SARSA,
    TRIAL_PERIOD,
    UCB_Q,
    UCB_VI,
    Tables,
    Turn,
    Walk,
)
from ..greedy import (
    count_candidates,
    ranked_candidate,
)
from ..outcome_draws import LOW_HALF, TWO_TO_32, draw_label
from ..splitmix import moved_on, word_at
from .action_values import (
    count_actions,
    first_pair,
    is_allowed,
    is_cached,
    masked_maximum,
    node_value,
)
from .planning import weigh_actions

SLIGHT = 1e-200  # stands in for a chance of zero, and so matters only if all the others are zero


@inline
def random_word(turn: Turn, which: int) -> int:
    """One of the step's words. It is worked out while the processor waits for the step's loads."""
    return word_at(moved_on(turn.position, turn.increment, which))


@inline
def chance_of(walk: Walk, r: int, pair: int) -> float:
    """The pair's weight under a fixed behaviour. If a mask allows none of the behaviour's actions,
    those that it does allow are equally likely.
    """
    tables = walk.agents.tables
    chance = walk.episodes.chance[pair - r * tables.pairs]
    if length(tables.allowed) == 0:
        return chance
    return max(chance, SLIGHT) if tables.allowed[pair] else 0.0


@inline
def follow_behavior(walk: Walk, r: int, age: int, node: int, word: int) -> int:
    """Draws a pair from the behaviour policy.

    If a mask forbids that pair, it draws again among the allowed ones, in proportion to their
    chances.
    """
    tables = walk.agents.tables
    row = node - r * tables.nodes
    if length(walk.episodes.script) > 0:
        row += walk.episodes.script[age * tables.nodes + row] * tables.nodes
    choice = r * tables.pairs + draw_label(walk.episodes.behavior, row, word)
    if length(tables.allowed) == 0 or tables.allowed[choice]:
        return choice
    total = 0.0
    for pair in range(tables.first[node], tables.first[node + 1]):
        total += chance_of(walk, r, pair)
    left = as_float(word & LOW_HALF) / TWO_TO_32 * total
    choice = tables.first[node]
    for pair in range(tables.first[node], tables.first[node + 1]):
        chance = chance_of(walk, r, pair)
        choice = pair if chance > 0.0 and left >= 0.0 else choice
        left -= chance
    return choice


@inline
def any_candidate(
    tables: Tables, values: Floats, node: int, explores: bool, best: float, word: int
) -> int:
    """A random allowed pair when exploring, and else a random one of those worth `best`."""
    lo = first_pair(tables, node)
    n_actions = count_actions(tables, node)
    among = count_candidates(values, lo, n_actions, tables.allowed, lo, explores, best)
    rank = ((word & LOW_HALF) * among) >> 32
    action = ranked_candidate(values, lo, n_actions, tables.allowed, lo, explores, best, rank)
    return lo + max(action, 0)  # there is no candidate once the values have overflowed


@inline
def choose(walk: Walk, turn: Turn, node: int, word: int) -> int:
    """The pair to take. The word's high half decides whether to explore, and its low half picks."""
    tables = walk.agents.tables
    if turn.mode == GENERAL and length(walk.episodes.behavior.start) > 0:
        return follow_behavior(walk, turn.r, turn.walker.age, node, word)
    toss = (word >> 32) & LOW_HALF
    limit = as_int(turn.epsilon * TWO_TO_32)
    if is_cached(tables, turn.mode):
        any_action = ((word & LOW_HALF) * count_actions(tables, node)) >> 32
        pair = int_if_below(toss, limit, first_pair(tables, node) + any_action, tables.greedy[node])
        if not rarely(pair < 0):  # the cached `greedy` is negative if several actions tie
            return pair
    best = node_value(tables, node, turn.mode)
    return any_candidate(tables, tables.q, node, toss < limit, best, word)


@inline
def explore(walk: Walk, turn: Turn, node: int) -> int:
    """The pair to take: that of `choose`, but for special cases of SARSA, UCB_Q and UCB_VI."""
    if turn.kind == SARSA and not rarely(turn.walker.chosen == NO_PAIR):
        # SARSA must take the pair that its last update bootstrapped from.
        return turn.walker.chosen
    if turn.kind == UCB_VI:
        if turn.walker.chosen != NO_PAIR:  # a failed call is being repeated
            return turn.walker.chosen
        weigh_actions(walk, turn, node)
    word = random_word(turn, ACTION_WORD)
    if turn.kind == UCB_Q and turn.replicate.finished % TRIAL_PERIOD == TRIAL_PERIOD - 1:
        # The optimistic table may give up an action whose estimate is still too high. Only playing
        # that action again corrects it, so some episodes are greedy for the estimate.
        tables = walk.agents.tables
        best = masked_maximum(tables, tables.second, node)
        return any_candidate(tables, tables.second, node, False, best, word)
    return choose(walk, turn, node, word)


@inline
def expected_value(walk: Walk, turn: Turn, node: int) -> float:
    """The mean of a node's values under the policy that `choose` follows."""
    tables = walk.agents.tables
    fixed = turn.mode == GENERAL and length(walk.episodes.chance) > 0
    total = count = 0.0
    pair = first_pair(tables, node)
    end = pair + count_actions(tables, node)
    while pair < end:
        if fixed:
            total += chance_of(walk, turn.r, pair) * tables.q[pair]
            count += chance_of(walk, turn.r, pair)
        elif is_allowed(tables, pair, turn.mode):
            total += tables.q[pair]
            count += 1.0
        pair += 1
    if fixed:
        return total / count
    best = node_value(tables, node, turn.mode)
    return best + turn.epsilon * (total / count - best)
