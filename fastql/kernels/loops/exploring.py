"""The policy that an agent follows: epsilon-greedy, or a fixed behaviour."""

from __future__ import annotations

from ..compiler import inline
from ..primitives import as_float, as_int, int_if_below, length, rarely
from ..trajectory_structs import GENERAL, Episodes, Tables
from .action_values import (
    count_actions,
    first_pair,
    is_allowed,
    is_cached,
    masked_maximum,
    node_value,
)
from .greedy import count_candidates, epsilon_greedy
from .outcome_draws import LOW_HALF, TWO_TO_32, draw_label

SLIGHT = 1e-200  # a chance that counts only where there is no other


@inline
def chance_of(tables: Tables, episodes: Episodes, r: int, pair: int) -> float:
    """In proportion, under a fixed behaviour. If a mask allows none of its actions, any will do."""
    if length(tables.allowed) == 0:
        return episodes.chance[pair - r * tables.pairs]
    return max(episodes.chance[pair - r * tables.pairs], SLIGHT) if tables.allowed[pair] else 0.0


@inline
def draw_allowed(tables: Tables, episodes: Episodes, r: int, node: int, u: float) -> int:
    """After a draw that a mask forbids, this second one gives the allowed actions their shares."""
    total = 0.0
    for pair in range(tables.first[node], tables.first[node + 1]):
        total += chance_of(tables, episodes, r, pair)
    left = u * total
    choice = tables.first[node]
    for pair in range(tables.first[node], tables.first[node + 1]):
        chance = chance_of(tables, episodes, r, pair)
        choice = pair if chance > 0.0 and left >= 0.0 else choice
        left -= chance
    return choice


@inline
def choose(
    tables: Tables, episodes: Episodes, r: int, node: int, epsilon: float, word: int, mode: int
) -> int:
    """A pair of replicate r. The word's high half decides whether to explore; the low one picks."""
    if mode == GENERAL and length(episodes.behavior.start) > 0:
        drawn = r * tables.pairs + draw_label(episodes.behavior, node - r * tables.nodes, word)
        if length(tables.allowed) == 0 or tables.allowed[drawn]:
            return drawn
        return draw_allowed(tables, episodes, r, node, as_float(word & LOW_HALF) / TWO_TO_32)
    lo = first_pair(tables, node)
    n_actions = count_actions(tables, node)
    toss = (word >> 32) & LOW_HALF
    limit = as_int(epsilon * TWO_TO_32)
    if is_cached(tables, mode):
        any_pair = lo + (((word & LOW_HALF) * n_actions) >> 32)
        pair = int_if_below(toss, limit, any_pair, tables.greedy[node])
        if not rarely(pair < 0):
            return pair
        best = tables.v[node]
        among = -pair
    else:
        best = node_value(tables, node, mode)
        among = count_candidates(tables.q, lo, n_actions, tables.allowed, lo, toss < limit, best)
    rank = ((word & LOW_HALF) * among) >> 32
    action = epsilon_greedy(tables.q, lo, n_actions, tables.allowed, lo, toss < limit, best, rank)
    return lo + max(action, 0)  # there is no candidate once the values have overflowed


@inline
def try_estimate(tables: Tables, node: int, word: int) -> int:
    """A pair that is greedy for UCB_Q's estimate.

    Optimism may give up an action while its estimate is still too high. Only playing that action
    again corrects it.
    """
    lo = first_pair(tables, node)
    n_actions = count_actions(tables, node)
    best = masked_maximum(tables, tables.second, node)
    ties = count_candidates(tables.second, lo, n_actions, tables.allowed, lo, False, best)
    rank = ((word & LOW_HALF) * ties) >> 32
    action = epsilon_greedy(tables.second, lo, n_actions, tables.allowed, lo, False, best, rank)
    return lo + max(action, 0)


@inline
def expected_value(
    tables: Tables, episodes: Episodes, r: int, node: int, epsilon: float, mode: int
) -> float:
    """The mean of a node's values under the policy that `choose` follows."""
    fixed = mode == GENERAL and length(episodes.chance) > 0
    total = count = 0.0
    pair = first_pair(tables, node)
    end = pair + count_actions(tables, node)
    while pair < end:
        if fixed:
            total += chance_of(tables, episodes, r, pair) * tables.q[pair]
            count += chance_of(tables, episodes, r, pair)
        elif is_allowed(tables, pair, mode):
            total += tables.q[pair]
            count += 1.0
        pair += 1
    if fixed:
        return total / count
    best = node_value(tables, node, mode)
    return best + epsilon * (total / count - best)
