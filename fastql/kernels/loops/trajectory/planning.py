"""Planning on counted outcomes, for UCBVI. docs/internals.md describes the method.

Each node has three values: a plain one, an optimistic one, and one that rewards only visits to
rarely tried pairs. One pass over a node's outcomes backs up all three. The present node is backed
up before and after each step, and all that have been met are swept from time to time.

Rewards are measured in units of the first nonzero one, and are rounded, so that a change of scale
does not alter even the last bit of these values. The stages of a time-invariant model share the
counts of the first.
"""

from __future__ import annotations

from ...compiler import inline
from ...primitives import INFINITY, as_float, length, square_root
from ...structs import TERMINAL
from ...trajectory_structs import GENERAL, Planner, Turn, Walk
from .action_values import count_actions, first_pair, is_allowed

# Seeded results depend on all of these.
NOVELTY_DISCOUNT = 0.99
LEAST_HORIZON = 100.0  # plans look at most this far ahead, plus the square root of the steps
LEAST_SPELL = 200  # the steps after which an episode may change between seeking and earning
PLAN_SPACING = 200  # a plan is due once the steps have grown by one part in this
WORK_PER_STEP = 400  # unless that would read more outcomes than this for each step
MOST_SWEEPS = 16  # in a plan
MOST_WORK = 2000000  # after which a plan ends sooner
SETTLED = 1e-4  # the change, beside the spread of the values, at which it ends too
KEEP_24_BITS = 536870913.0  # 2^29 + 1, for Veltkamp's splitting
LARGEST_RATIO = 1e100  # of a reward to the unit, so that squares cannot overflow


@inline
def in_units(planner: Planner, reward: float) -> float:
    if reward == 0.0:
        return 0.0
    ratio = max(-LARGEST_RATIO, min(reward / planner.unit, LARGEST_RATIO))
    return ratio * KEEP_24_BITS - (ratio * KEEP_24_BITS - ratio)


@inline
def meet(walk: Walk, r: int, state: int) -> None:
    """Adds a state to those that are swept, unless it is among them."""
    plans = walk.agents.plans
    first = r * walk.agents.tables.nodes
    if plans.outlooks[first + state].is_met:
        return
    planner = plans.planners[r]
    plans.met[first + planner.met] = state
    planner.met += 1
    for stage in range(max(walk.episodes.horizon, 1)):
        outlook = plans.outlooks[first + stage * walk.episodes.stage_size + state]
        outlook.is_met = 1
        outlook.value = planner.bottom
        outlook.hope = planner.upper
        outlook.novelty = 1.0


@inline
def back_up_node(walk: Walk, turn: Turn, node: int, stage: int) -> float:
    """Updates a node's values, and leaves in `tables.q` those that the walker acts on.

    Returns how far the plain and the optimistic value moved.
    """
    tables = walk.agents.tables
    counts = walk.agents.experience
    plans = walk.agents.plans
    planner = plans.planners[turn.r]
    gamma = planner.gamma
    onward = turn.r * tables.nodes + (stage + 1) * walk.episodes.stage_size
    is_last: bool = stage + 1 == walk.episodes.horizon
    best_value = best_hope = -INFINITY
    best_novelty = 0.0
    lo = first_pair(tables, node)
    for pair in range(lo, lo + count_actions(tables, node)):
        if not is_allowed(tables, pair, GENERAL):
            continue
        counted = pair - stage * walk.episodes.shared_pairs
        hope = planner.upper
        novelty = 1.0
        if counts.total[counted] > 0:
            value = square = hope = novelty = 0.0
            entry = counts.head[counted]
            while entry >= 0:
                entry += turn.r * counts.capacity
                target = counts.following[entry]
                times = as_float(counts.times[entry])
                if target != TERMINAL and not is_last:
                    after = plans.outlooks[onward + target]
                    value += times * after.value
                    square += times * after.value * after.value
                    hope += times * after.hope
                    novelty += times * after.novelty
                elif target != TERMINAL and length(walk.episodes.terminal) > 0:
                    final = in_units(planner, walk.episodes.terminal[target])
                    value += times * final
                    square += times * final * final
                    hope += times * final
                entry = counts.older[entry]
            n = as_float(counts.total[counted])
            each = 1.0 / n
            value *= each
            variance = plans.squares[counted] * each + gamma * gamma * (
                square * each - value * value
            )
            best_value = max(best_value, plans.mean[counted] + gamma * value)
            # The pair may have an outcome that has not been seen, and that may be the best.
            hope = plans.mean[counted] + gamma * hope * each
            hope += (planner.upper - hope) * planner.unseen / (planner.unseen + n)
            hope += walk.agents.rule.bonus * square_root(max(variance, 0.0) * each)
            hope = min(hope, planner.upper)
            rarity = 1.0 / ((1.0 + n) * (1.0 + n))
            novelty = rarity + (1.0 - rarity) * NOVELTY_DISCOUNT * novelty * each
        tables.q[pair] = novelty if turn.walker.seeks else hope
        best_hope = max(best_hope, hope)
        best_novelty = max(best_novelty, novelty)
    own = plans.outlooks[node]
    moved = max(best_hope - own.hope, own.hope - best_hope)
    own.hope = best_hope
    own.novelty = best_novelty
    if best_value > -INFINITY:
        moved += max(best_value - own.value, own.value - best_value)
        own.value = best_value
        planner.top = max(planner.top, best_value)
        planner.bottom = min(planner.bottom, best_value)
    return moved


@inline
def sweep_met(walk: Walk, turn: Turn, backwards: bool) -> float:
    """Backs up every node of the states that have been met. Returns the largest change."""
    plans = walk.agents.plans
    planner = plans.planners[turn.r]
    first = turn.r * walk.agents.tables.nodes
    span = planner.highest - planner.lowest
    planner.upper = planner.top + (span if span > 0.0 else 1.0)
    planner.top = -INFINITY
    planner.bottom = INFINITY
    stages = max(walk.episodes.horizon, 1)
    change = 0.0
    for back in range(stages):
        stage = stages - 1 - back
        for i in range(planner.met):
            state = plans.met[first + (planner.met - 1 - i if backwards else i)]
            node = first + stage * walk.episodes.stage_size + state
            moved = back_up_node(walk, turn, node, stage)
            change = max(change, moved)
    if planner.top < planner.bottom:  # masks have since forbidden every pair that was tried
        planner.top = planner.bottom = 0.0
    return change


@inline
def replan(walk: Walk, turn: Turn) -> None:
    planner = walk.agents.plans.planners[turn.r]
    steps = turn.replicate.steps
    # Without a discount, optimism would never wear off in a loop of zero reward.
    if walk.episodes.horizon == 0:
        ahead = LEAST_HORIZON + square_root(as_float(steps))
        planner.gamma = min(walk.agents.rule.gamma, 1.0 - 1.0 / ahead)
    planner.unseen = min((planner.surprises + 1.0) / (planner.chances + 1.0), 1.0)
    stages = max(walk.episodes.horizon, 1)
    each = turn.replicate.entries * (stages if walk.episodes.shared_pairs > 0 else 1)
    each += planner.met * stages * count_actions(walk.agents.tables, 0)
    work = 0
    for k in range(MOST_SWEEPS):
        change = sweep_met(walk, turn, k & 1 == 0)
        work += each
        if change < SETTLED * (planner.upper - planner.bottom) or (k > 0 and work > MOST_WORK):
            break
    planner.due = steps + max(steps // PLAN_SPACING, work // WORK_PER_STEP)


@inline
def stage_now(walk: Walk, turn: Turn) -> int:
    return turn.walker.age if walk.episodes.horizon > 0 else 0


@inline
def weigh_actions(walk: Walk, turn: Turn, node: int) -> None:
    """Leaves in `tables.q` the values by which the walker is to choose at this node.

    About 2.5 t^(3/4) of the first t steps seek novelty, in spells that last to an episode's end.
    """
    planner = walk.agents.plans.planners[turn.r]
    walker = turn.walker
    if walker.age == 0 or walker.age >= walker.spell:
        root = square_root(as_float(turn.replicate.steps))
        walker.seeks = 1 if planner.sought < 2.5 * root * square_root(root) else 0
        walker.spell = walker.age + max(LEAST_SPELL, planner.met)
    stage = stage_now(walk, turn)
    meet(walk, turn.r, node - turn.r * walk.agents.tables.nodes - stage * walk.episodes.stage_size)
    back_up_node(walk, turn, node, stage)


@inline
def plan_after(
    walk: Walk, turn: Turn, node: int, counted: int, target: int, reward: float, was_new: bool
) -> None:
    """Takes in a step whose outcome has just been counted, and plans again if that is due."""
    plans = walk.agents.plans
    planner = plans.planners[turn.r]
    if planner.unit == 0.0:
        planner.unit = max(reward, -reward)
    paid = in_units(planner, reward)
    planner.lowest = min(planner.lowest, paid)
    planner.highest = max(planner.highest, paid)
    n = as_float(walk.agents.experience.total[counted])
    offset = paid - plans.mean[counted]
    plans.mean[counted] += offset / n
    plans.squares[counted] += offset * (paid - plans.mean[counted])
    if n > 1.0:
        planner.surprises += 1.0 if was_new else 0.0
        planner.chances += 1.0 / (planner.unseen + n - 1.0)
    planner.sought += turn.walker.seeks
    if target != TERMINAL:
        meet(walk, turn.r, target)
    back_up_node(walk, turn, node, stage_now(walk, turn))
    if turn.replicate.steps >= planner.due:
        replan(walk, turn)
