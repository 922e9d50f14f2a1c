"""The rules that learn from one transition, as in Sutton and Barto (2018) and Jin et al. (2018).

Tables, simulators, environments and `QTable` all go through `learn_step`, at the end.
"""

from __future__ import annotations

from ...compiler import inline
from ...primitives import (
    INFINITY,
    as_float,
    as_int,
    float_if_greater,
    int_if_below,
    rarely,
    square_root,
)
from ...structs import TERMINAL
from ...trajectory_structs import (
    DOUBLE_Q,
    EXPECTED_SARSA,
    FAINTEST_TRACE,
    GENERAL,
    Q_LEARNING,
    RULE_WORD,
    SARSA,
    UCB_Q,
    Transition,
    Turn,
    Walk,
)
from ..outcome_draws import LOW_HALF, TWO_TO_32
from .action_values import (
    count_actions,
    first_pair,
    is_allowed,
    masked_maximum,
    node_value,
    set_value,
)
from .exploring import expected_value, random_word


@inline
def td_error(q: float, reward: float, future: float, gamma: float) -> float:
    """`future` is the value of what follows, or 0 if the episode terminated."""
    return (reward + gamma * future) - q


@inline
def updated(q: float, reward: float, future: float, lr: float, gamma: float) -> float:
    return q + lr * td_error(q, reward, future, gamma)


@inline
def double_q(walk: Walk, turn: Turn, seen: Transition, lr: float) -> float:
    """A coin picks the table that is updated and chooses the next action. The other values it."""
    tables = walk.agents.tables
    side = as_float(int_if_below(random_word(turn, RULE_WORD), 0, -1, 1))
    future = 0.0
    if not rarely(seen.following == TERMINAL):
        best = -INFINITY
        rival = first_pair(tables, seen.following)
        end = rival + count_actions(tables, seen.following)
        while rival < end:
            if is_allowed(tables, rival, turn.mode):
                offset = side * tables.second[rival]
                value = tables.q[rival] + offset
                future = float_if_greater(value, best, tables.q[rival] - offset, future)
                best = value if value > best else best
            rival += 1
    own = tables.q[seen.pair] + side * tables.second[seen.pair]
    error = td_error(own, seen.reward, future, walk.agents.rule.gamma)
    change = 0.5 * lr * error
    tables.second[seen.pair] += side * change
    set_value(tables, seen.node, seen.pair, tables.q[seen.pair] + change, turn.mode)
    return error


@inline
def ucb_q(walk: Walk, turn: Turn, seen: Transition, lr: float) -> float:
    """Updates two tables: an optimistic one with a bonus, which acts, and an estimate without.

    A value that is learned at rate lr has noise of the order sqrt(lr). Bonuses add up along an
    episode, so a step's bonus is that noise divided by the mean length of an episode. A terminating
    step comes only once in an episode, so it gets the whole noise, as far as that keeps its target
    within `upper`. Otherwise one unlucky ending could rule an action out for good.
    """
    rule = walk.agents.rule
    tables = walk.agents.tables
    steps = turn.replicate.finished_steps + turn.walker.age + 1
    noise = rule.bonus * square_root(lr)
    bonus = noise / min(steps / (turn.replicate.finished + 1), rule.horizon)
    optimistic_future = future = 0.0
    if seen.following == TERMINAL:
        bonus = max(bonus, min(noise, rule.upper - seen.reward))
    else:
        optimistic_future = min(node_value(tables, seen.following, turn.mode), rule.upper)
        future = masked_maximum(tables, tables.second, seen.following)
    value = updated(tables.q[seen.pair], seen.reward + bonus, optimistic_future, lr, rule.gamma)
    set_value(tables, seen.node, seen.pair, value, turn.mode)
    error = td_error(tables.second[seen.pair], seen.reward, future, rule.gamma)
    tables.second[seen.pair] += lr * error
    return error


@inline
def spread(walk: Walk, turn: Turn, pair: int, lr: float, error: float) -> None:
    """Accumulating eligibility traces: adds this visit, and moves each traced pair by its share.

    The traces are a list, so that a step costs only as much as the pairs that still have one.
    """
    traces = walk.agents.traces
    q = walk.agents.tables.q
    lo = kept = turn.w * traces.capacity
    own = 1.0
    for slot in range(lo, lo + turn.walker.traced):
        earlier = traces.pair[slot]
        weight = traces.weight[slot] * walk.agents.rule.decay
        if earlier == pair:
            own += weight
        elif weight >= FAINTEST_TRACE and kept + 1 < lo + traces.capacity:
            q[earlier] += traces.rate[slot] * weight * error
            traces.pair[kept] = earlier
            traces.weight[kept] = weight
            traces.rate[kept] = traces.rate[slot]
            kept += 1
    # Cap lr * trace at 1: a larger step overshoots its target, and diverges around a loop.
    own = min(own, 1.0 / lr)
    q[pair] += lr * own * error
    traces.pair[kept] = pair
    traces.weight[kept] = own
    traces.rate[kept] = lr
    turn.walker.traced = kept + 1 - lo


@inline
def remember(walk: Walk, turn: Turn, seen: Transition, lr: float) -> None:
    """Adds an outcome to the agent's experience. The caller has left room for one more entry.

    Sutton and Barto keep each pair's last outcome. Counting all of them is the same on a
    deterministic task, and is right on a random one too.
    """
    model = walk.agents.experience
    base = turn.r * model.capacity
    if model.total[seen.pair] == 0:
        model.tried[turn.r * walk.agents.tables.pairs + turn.replicate.tried_pairs] = seen.pair
        turn.replicate.tried_pairs += 1
    entry = model.head[seen.pair]
    while entry >= 0 and model.following[base + entry] != seen.following:
        entry = model.older[base + entry]
    if entry < 0:
        entry = turn.replicate.entries
        turn.replicate.entries += 1
        model.older[base + entry] = model.head[seen.pair]
        model.following[base + entry] = seen.following
        model.head[seen.pair] = entry
    entry += base
    model.times[entry] += 1
    model.reward[entry] += (seen.reward - model.reward[entry]) / model.times[entry]
    model.total[seen.pair] += 1
    model.rate[seen.pair] = lr


@inline
def plan(walk: Walk, turn: Turn) -> None:
    """Q-learning on Dyna's model. A word's low half picks a pair, and its high half an outcome."""
    model = walk.agents.experience
    tables = walk.agents.tables
    base = turn.r * model.capacity
    for k in range(walk.agents.rule.planning):
        word = random_word(turn, RULE_WORD + k)
        place = ((word & LOW_HALF) * turn.replicate.tried_pairs) >> 32
        pair = model.tried[turn.r * tables.pairs + place]
        entry = base + model.head[pair]
        if model.older[entry] >= 0:
            fraction = as_float((word >> 32) & LOW_HALF) / TWO_TO_32
            rank = as_int(fraction * as_float(model.total[pair]))
            while rank >= model.times[entry] and model.older[entry] >= 0:
                rank -= model.times[entry]
                entry = base + model.older[entry]
        following = model.following[entry]
        future = 0.0 if following == TERMINAL else masked_maximum(tables, tables.q, following)
        if tables.q[pair] > -INFINITY:  # a `QTable` may have made the action unavailable since
            tables.q[pair] = updated(
                tables.q[pair],
                model.reward[entry],
                future,
                model.rate[pair],
                walk.agents.rule.gamma,
            )


@inline
def learn_step(walk: Walk, turn: Turn, seen: Transition, lr: float) -> float:
    """Updates the replicate's values, and returns the TD error."""
    if turn.kind == DOUBLE_Q:
        return double_q(walk, turn, seen, lr)
    if turn.kind == UCB_Q:
        return ucb_q(walk, turn, seen, lr)

    rule = walk.agents.rule
    tables = walk.agents.tables
    if rarely(seen.following == TERMINAL):
        future = 0.0
    elif turn.kind == SARSA:
        future = tables.q[seen.next_pair]
    elif turn.kind == EXPECTED_SARSA:
        future = expected_value(walk, turn, seen.following)
    else:
        future = node_value(tables, seen.following, turn.mode)
    value = tables.q[seen.pair]
    error = td_error(value, seen.reward, future, rule.gamma)

    if turn.mode == GENERAL and rule.decay > 0.0:
        if turn.kind == Q_LEARNING and value < node_value(tables, seen.node, GENERAL):
            turn.walker.traced = 0  # Watkins's Q(lambda) ends its traces at a non-greedy action
        spread(walk, turn, seen.pair, lr, error)
    else:
        set_value(tables, seen.node, seen.pair, value + lr * error, turn.mode)
    if turn.mode == GENERAL and rule.planning > 0:
        remember(walk, turn, seen, lr)
        plan(walk, turn)
    return error
