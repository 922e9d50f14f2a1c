"""The bookkeeping of a step: its rates, its visit, and the end of an episode."""

from __future__ import annotations

from ...arrays import Floats
from ...compiler import inline
from ...primitives import (
    as_float,
    float_bits,
    length,
    rarely,
)
from ...structs import TERMINAL
from ...trajectory_structs import (
    BY_EPISODE,
    BY_STEP,
    BY_VISIT,
    CACHED,
    GENERAL,
    NO_LEARNING,
    NO_PAIR,
    RULE_WORD,
    SARSA,
    SCANNED,
    START_WORD,
    UCB_VI,
    Replicate,
    Transition,
    Turn,
    Walk,
)
from ..outcome_draws import draw_label
from ..splitmix import moved_on
from .exploring import choose, random_word
from .planning import plan_after
from .td_rules import learn_step, remember

RETIRED = -2  # in place of a node, after a replicate's last episode
PATIENCE = 100  # a growing time limit is at least this times the longest episode that terminated
BUCKET_SHIFT = 42  # keeps 11 significant bits of a count
BUCKET_OF_ONE = 0xFFC00


@inline
def bucket(count: int) -> int:
    """Where a table of rates holds the one for this count; see `RateTable`."""
    return (float_bits(as_float(count)) >> BUCKET_SHIFT) - BUCKET_OF_ONE


@inline
def scheduled(rates: Floats, by: int, i: int, visits: int, finished: int) -> float:
    """The rate for step i of a chunk, a pair's `visits`-th update, after `finished` episodes."""
    if by == BY_VISIT:
        return rates[bucket(visits)]
    if by == BY_EPISODE:
        return rates[bucket(finished + 1)]
    return rates[i if by == BY_STEP else 0]


@inline
def epsilon_at(walk: Walk, mode: int, replicate: Replicate, i: int) -> float:
    rates = walk.rates
    if mode == CACHED:
        return rates.epsilon[i if rates.epsilon_by == BY_STEP else 0]
    return scheduled(rates.epsilon, rates.epsilon_by, i, 1, replicate.finished)


@inline
def begin_turn(walk: Walk, kind: int, mode: int, r: int, w: int, number: int) -> Turn:
    """The `Turn` for replicate r's next step, with the random words of turn `number`."""
    agents = walk.agents
    replicate = agents.replicates[r]
    i = replicate.steps - walk.done
    increment = agents.increment[r]
    position = moved_on(agents.seed[r], increment, number * agents.words + 1)
    epsilon = epsilon_at(walk, mode, replicate, i)
    return Turn(kind, mode, r, w, replicate, agents.walkers[w], i, position, increment, epsilon)


@inline
def next_turn(walk: Walk, last: Turn) -> Turn:
    """What `begin_turn` would give for the step after `last`, without reading it all again."""
    position = moved_on(last.position, last.increment, walk.agents.words)
    epsilon = epsilon_at(walk, last.mode, last.replicate, last.i + 1)
    return Turn(
        last.kind, last.mode, last.r, last.w, last.replicate, last.walker, last.i + 1, position,
        last.increment, epsilon,
    )  # fmt: skip


@inline
def node_to_leave(walk: Walk, turn: Turn, node: int) -> int:
    """`node`, or between episodes the first node of the next."""
    if rarely(node == TERMINAL):
        first = draw_label(walk.episodes.start, 0, random_word(turn, START_WORD))
        return turn.r * walk.agents.tables.nodes + first
    return node


@inline
def short_episode_rate(walk: Walk, turn: Turn, node: int, pair: int) -> float:
    """The default rate 1 / (1 + pace * n / H), with H estimated from how episodes have ended.

    n is the number of the pair's earlier visits. Two things can show that H is short. Termination
    shrinks an error as a discount does, so the pair's visits that terminated add to n / H. And as
    long as no episode has been cut short or has revisited a node, H is at most about the length of
    the longest episode so far.

    Revisits are found by Brent's cycle detection: the walker's `landmark` is the node that it was
    in when its age was last a power of two.
    """
    tables = walk.agents.tables
    earlier = as_float(tables.visits[pair] - 1)
    horizons = 0.0  # n / H
    if tables.endings[pair] > 0 and walk.rates.ending > 0.0:
        horizons = walk.rates.leak * earlier + walk.rates.ending * tables.endings[pair]
    if not turn.replicate.open_ended:
        age = turn.walker.age
        place = node - turn.r * tables.nodes + 1
        if age > 0 and place == turn.walker.landmark:
            turn.replicate.open_ended = 1
        if age & (age - 1) == 0:
            turn.walker.landmark = place
        horizons = max(horizons, earlier / max(turn.replicate.longest, age + 1))
    return 1.0 / (1.0 + walk.rates.pace * horizons)


@inline
def count_visit(walk: Walk, turn: Turn, node: int, pair: int) -> float:
    """Counts a visit to the pair, and returns the learning rate for it."""
    rates = walk.rates
    visits = walk.agents.tables.visits[pair] + 1
    walk.agents.tables.visits[pair] = visits
    by = BY_VISIT if turn.mode == CACHED else rates.lr_by
    rate = scheduled(rates.lr, by, turn.i, visits, turn.replicate.finished)
    if turn.mode != SCANNED and turn.replicate.longest > 0 and rates.pace > 0.0:
        shorter = short_episode_rate(walk, turn, node, pair)
        rate = min(rate, shorter)
    return rate


@inline
def next_deadline(walk: Walk, turn: Turn) -> int:
    """The time limit of the next episode.

    A limit that grows is doubled in every second episode, doubled again in every fourth, and so on.
    So each length gets an equal share of the steps, and no state is out of reach. It also stays far
    above the length of any episode that has terminated.
    """
    if not walk.episodes.limit_grows:
        return walk.episodes.time_limit
    episode = turn.replicate.finished
    power_of_two = episode & -episode  # the largest that divides it
    return max(walk.episodes.time_limit * power_of_two, PATIENCE * turn.replicate.longest)


@inline
def end_episode(walk: Walk, turn: Turn, pair: int, terminated: bool) -> None:
    replicate = turn.replicate
    walker = turn.walker
    if terminated:
        walk.agents.tables.endings[pair] += 1
        replicate.longest = max(replicate.longest, walker.age)
    else:
        replicate.open_ended = 1
    if walk.logs.capacity > 0:
        place = turn.r * walk.logs.capacity + replicate.finished
        walk.logs.returns[place] = walker.episode_return
        walk.logs.lengths[place] = walker.age
    replicate.finished += 1
    replicate.finished_steps += walker.age
    replicate.deadline = next_deadline(walk, turn)
    walker.total_return += walker.episode_return
    walker.episode_return = 0.0
    walker.node = TERMINAL
    walker.chosen = NO_PAIR
    walker.age = 0
    walker.traced = 0


@inline
def finish_step(
    walk: Walk, turn: Turn, node: int, pair: int, target: int, reward: float, truncated: bool
) -> int:
    """Learns from a move to `target`, which is the next state or TERMINAL.

    Returns the next node; or TERMINAL after an episode, or RETIRED after the replicate's last.
    """
    episodes = walk.episodes
    walker = turn.walker
    age = walker.age + 1
    following = target + turn.r * walk.agents.tables.nodes
    paid = reward
    if rarely(target == TERMINAL):
        following = TERMINAL
    elif turn.mode == GENERAL:
        following = TERMINAL if age == episodes.horizon else following + age * episodes.stage_size
        if following == TERMINAL and length(episodes.terminal) > 0:
            paid += walk.agents.rule.gamma * episodes.terminal[target]
            walker.episode_return += episodes.terminal[target]

    next_pair: int = NO_PAIR
    if turn.kind == SARSA and following != TERMINAL:
        next_pair = choose(walk, turn, following, random_word(turn, RULE_WORD))
        walker.chosen = next_pair
    if turn.kind == UCB_VI:
        walk.agents.tables.visits[pair] += 1
        counted = pair - walker.age * episodes.shared_pairs
        known = turn.replicate.entries
        remember(walk, turn, Transition(node, counted, reward, target, NO_PAIR), 0.0)
        plan_after(walk, turn, node, counted, target, reward, turn.replicate.entries > known)
        walker.chosen = NO_PAIR
    elif turn.kind != NO_LEARNING:
        lr = count_visit(walk, turn, node, pair)
        learn_step(walk, turn, Transition(node, pair, paid, following, next_pair), lr)

    turn.replicate.steps += 1
    walker.episode_return += reward
    walker.age = age
    walker.node = following
    # A time limit ends the episode only now, so that the update above still bootstraps.
    cut_short = truncated or age == turn.replicate.deadline
    if turn.mode == GENERAL and length(episodes.stops) > 0 and target != TERMINAL:
        cut_short = cut_short or episodes.stops[target] > 0
    if rarely(following == TERMINAL or cut_short):
        end_episode(walk, turn, pair, following == TERMINAL)
        following = TERMINAL if turn.replicate.finished < walk.goal else RETIRED
    if turn.mode == GENERAL and length(walk.logs.steps) > 0:
        logged = walk.logs.steps[turn.i]
        logged.pair = pair
        logged.target = target
        logged.reward = reward
        logged.finished = turn.replicate.finished
    return following
