"""The rules that learn from one transition, as in Sutton and Barto (2018) and Jin et al. (2018).

`learn`, `Environment` and `QTable` all go through `learn_step`.
"""

from __future__ import annotations

from ..arrays import Ints
from ..compiler import inline
from ..primitives import INFINITY, as_float, float_if_greater, rarely, square_root
from ..structs import TERMINAL
from ..trajectory_structs import (
    AGE,
    DOUBLE_Q,
    EXPECTED_SARSA,
    FINISHED_EPISODES,
    FINISHED_STEPS,
    GENERAL,
    Q_LEARNING,
    SARSA,
    SPACING,
    TRACED_PAIRS,
    UCB_Q,
    Agents,
    Episodes,
    Tables,
    UpdateRule,
)
from .action_values import (
    count_actions,
    first_pair,
    is_allowed,
    masked_maximum,
    node_value,
    set_value,
)
from .eligibility import spread
from .exploring import expected_value
from .planning import plan, remember
from .scalar_update import td_error


@inline
def double_q(
    rule: UpdateRule, tables: Tables, node: int, pair: int, reward: float, following: int,
    lr: float, coin: int, mode: int,
) -> float:  # fmt: skip
    """The coin picks the table that is updated and chooses the next action. The other values it."""
    side = as_float((coin >> 63) | 1)
    future = 0.0
    if not rarely(following == TERMINAL):
        best = -INFINITY
        rival = first_pair(tables, following)
        end = rival + count_actions(tables, following)
        while rival < end:
            if is_allowed(tables, rival, mode):
                lean = side * tables.second[rival]
                value = tables.q[rival] + lean
                future = float_if_greater(value, best, tables.q[rival] - lean, future)
                best = value if value > best else best
            rival += 1
    error = td_error(tables.q[pair] + side * tables.second[pair], reward, future, rule.gamma)
    change = 0.5 * lr * error
    tables.second[pair] += side * change
    set_value(tables, node, pair, tables.q[pair] + change, mode)
    return error


@inline
def ucb_q(
    rule: UpdateRule, tables: Tables, node: int, pair: int, reward: float, following: int,
    lr: float, steps: float, mode: int,
) -> float:  # fmt: skip
    """Q-learning twice: with a bonus, for the table that acts, and without, for the estimate.

    A value that is learned at rate lr has noise of the order sqrt(lr). The bonuses of an episode's
    `steps` add up, so each has that share of it. A step that terminates comes only once, so it
    may have all of it, up to `upper`. Else an unlucky ending could rule an action out for good.
    """
    hope = future = 0.0
    noise = rule.bonus * square_root(lr)
    bonus = noise / min(steps, rule.horizon)
    if following == TERMINAL:
        bonus = max(bonus, min(noise, rule.upper - reward))
    else:
        hope = min(node_value(tables, following, mode), rule.upper)
        future = masked_maximum(tables, tables.second, following)
    change = lr * td_error(tables.q[pair], reward + bonus, hope, rule.gamma)
    set_value(tables, node, pair, tables.q[pair] + change, mode)
    error = td_error(tables.second[pair], reward, future, rule.gamma)
    tables.second[pair] += lr * error
    return error


@inline
def learn_step(
    agents: Agents, episodes: Episodes, kind: int, r: int, w: int,
    node: int, pair: int, reward: float, following: int, next_pair: int,
    lr: float, epsilon: float, words: Ints, at: int, mode: int,
) -> float:  # fmt: skip
    """Updates replicate r from a step of walker w, and returns the TD error.

    `following` is TERMINAL if the episode terminated. The rule's random words begin at `at`.
    """
    rule = agents.rule
    tables = agents.tables
    if kind == DOUBLE_Q:
        return double_q(rule, tables, node, pair, reward, following, lr, words[at], mode)
    if kind == UCB_Q:
        taken = agents.counts[r * SPACING + FINISHED_STEPS] + agents.walkers[w * SPACING + AGE]
        steps = (taken + 1) / (agents.counts[r * SPACING + FINISHED_EPISODES] + 1)
        return ucb_q(rule, tables, node, pair, reward, following, lr, steps, mode)

    if rarely(following == TERMINAL):
        future = 0.0
    elif kind == SARSA:
        future = tables.q[next_pair]
    elif kind == EXPECTED_SARSA:
        future = expected_value(tables, episodes, r, following, epsilon, mode)
    else:
        future = node_value(tables, following, mode)
    error = td_error(tables.q[pair], reward, future, rule.gamma)

    if mode == GENERAL and rule.decay > 0.0:
        if kind == Q_LEARNING and tables.q[pair] < node_value(tables, node, mode):
            agents.walkers[w * SPACING + TRACED_PAIRS] = 0  # Watkins: only greedy steps pass it on
        spread(agents, w, pair, lr, error)
    else:
        set_value(tables, node, pair, tables.q[pair] + lr * error, mode)
    if mode == GENERAL and rule.planning > 0:
        remember(agents, r, pair, reward, following, lr)
        plan(agents, r, words, at)
    return error
