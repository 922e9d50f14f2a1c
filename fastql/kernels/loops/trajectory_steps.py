"""A step along a trajectory: explore, move, update, and perhaps end the episode.

Moving is left to the caller: table_walks.py for a table, and called_steps.py for the user's code.
"""

from __future__ import annotations

from ..arrays import Floats, Ints
from ..compiler import inline
from ..primitives import as_float, length, rarely
from ..structs import TERMINAL
from ..trajectory_structs import (
    ACTION_WORD,
    AGE,
    BY_EPISODE,
    BY_VISIT,
    CACHED,
    CHOSEN,
    DEADLINE,
    EPISODE_RETURN,
    FINISHED_EPISODES,
    FINISHED_STEPS,
    GENERAL,
    LANDMARK,
    LONGEST,
    NO_PAIR,
    NODE,
    OPEN_ENDED,
    RULE_WORD,
    SARSA,
    SCANNED,
    SPACING,
    START_WORD,
    TOTAL_RETURN,
    TRACED_PAIRS,
    TRIAL_PERIOD,
    UCB_Q,
    Walk,
)
from .exploring import choose, try_estimate
from .outcome_draws import draw_label
from .scalar_update import bucket
from .td_rules import learn_step

RETIRED = -2
PATIENCE = 100


@inline
def scheduled(rates: Floats, by: int, i: int, visits: int, finished: int) -> float:
    """The rate for step i of a chunk, a pair's `visits`-th update, after `finished` episodes."""
    if by == BY_VISIT:
        return rates[bucket(visits)]
    if by == BY_EPISODE:
        return rates[bucket(finished + 1)]
    return rates[i * by]


@inline
def epsilon_now(walk: Walk, r: int, i: int, mode: int) -> float:
    rates = walk.rates
    if mode == CACHED:
        return rates.epsilon[i * rates.epsilon_by]
    finished = walk.agents.counts[r * SPACING + FINISHED_EPISODES]
    return scheduled(rates.epsilon, rates.epsilon_by, i, 1, finished)


@inline
def short_episode_rate(walk: Walk, r: int, w: int, node: int, pair: int) -> float:
    """The rate 1 / (1 + n / H), for the horizon H that this pair's n earlier visits have shown.

    Termination shrinks an error as a discount does, so the pair's own share of endings shortens
    its horizon whatever else may happen. And while no episode has been cut short or has come back
    to a node, none can be much longer than the longest so far. Brent's method finds such returns.
    """
    agents = walk.agents
    earlier = as_float(agents.tables.visits[pair] - 1)
    horizons = 0.0  # n / H
    if agents.tables.endings[pair] > 0 and walk.rates.ending > 0.0:
        horizons = walk.rates.leak * earlier + walk.rates.ending * agents.tables.endings[pair]
    if not agents.counts[r * SPACING + OPEN_ENDED]:
        age = agents.walkers[w * SPACING + AGE]
        place = node - r * agents.tables.nodes + 1
        if age > 0 and place == agents.walkers[w * SPACING + LANDMARK]:
            agents.counts[r * SPACING + OPEN_ENDED] = 1
        if age & (age - 1) == 0:
            agents.walkers[w * SPACING + LANDMARK] = place
        horizons = max(horizons, earlier / max(agents.counts[r * SPACING + LONGEST], age + 1))
    return 1.0 / (1.0 + walk.rates.pace * horizons)


@inline
def count_visit(walk: Walk, r: int, w: int, i: int, node: int, pair: int, mode: int) -> float:
    """Returns the rate at which to learn from it."""
    rates = walk.rates
    visits = walk.agents.tables.visits[pair] + 1
    walk.agents.tables.visits[pair] = visits
    if mode == CACHED:
        rate = rates.lr[bucket(visits)]
    else:
        finished = walk.agents.counts[r * SPACING + FINISHED_EPISODES]
        rate = scheduled(rates.lr, rates.lr_by, i, visits, finished)
    if mode != SCANNED and walk.agents.counts[r * SPACING + LONGEST] > 0 and rates.pace > 0.0:
        shorter = short_episode_rate(walk, r, w, node, pair)
        rate = min(rate, shorter)
    return rate


@inline
def node_to_leave(walk: Walk, r: int, node: int, words: Ints, at: int) -> int:
    """`node`, or between episodes the first of the next."""
    if rarely(node == TERMINAL):
        first = draw_label(walk.episodes.start, 0, words[at + START_WORD])
        return r * walk.agents.tables.nodes + first
    return node


@inline
def explore(
    walk: Walk, kind: int, r: int, w: int, node: int, epsilon: float, words: Ints, at: int,
    mode: int,
) -> int:  # fmt: skip
    """SARSA has chosen already, except at the start of an episode."""
    if kind == SARSA and not rarely(walk.agents.walkers[w * SPACING + CHOSEN] == NO_PAIR):
        return walk.agents.walkers[w * SPACING + CHOSEN]
    word = words[at + ACTION_WORD]
    finished = walk.agents.counts[r * SPACING + FINISHED_EPISODES]
    if kind == UCB_Q and finished % TRIAL_PERIOD == TRIAL_PERIOD - 1:
        return try_estimate(walk.agents.tables, node, word)
    return choose(walk.agents.tables, walk.episodes, r, node, epsilon, word, mode)


@inline
def next_deadline(walk: Walk, r: int) -> int:
    """A limit that grows is doubled in every second episode, again in every fourth, and so on.

    So each length gets an equal share of the steps, and no state is out of reach. It also stays
    far above any episode that has been seen to end by itself.
    """
    if not walk.episodes.limit_grows:
        return walk.episodes.time_limit
    episode = walk.agents.counts[r * SPACING + FINISHED_EPISODES]
    power_of_two = episode & -episode  # the largest that divides it
    longest = walk.agents.counts[r * SPACING + LONGEST]
    return max(walk.episodes.time_limit * power_of_two, PATIENCE * longest)


@inline
def end_episode(walk: Walk, r: int, w: int, pair: int, terminated: bool) -> None:
    agents = walk.agents
    if terminated:
        agents.tables.endings[pair] += 1
        age = agents.walkers[w * SPACING + AGE]
        agents.counts[r * SPACING + LONGEST] = max(agents.counts[r * SPACING + LONGEST], age)
    else:
        agents.counts[r * SPACING + OPEN_ENDED] = 1
    episode = agents.counts[r * SPACING + FINISHED_EPISODES]
    if walk.logs.capacity > 0:
        place = r * walk.logs.capacity + episode
        walk.logs.returns[place] = agents.earned[w * SPACING + EPISODE_RETURN]
        walk.logs.lengths[place] = agents.walkers[w * SPACING + AGE]
    agents.counts[r * SPACING + FINISHED_EPISODES] = episode + 1
    agents.counts[r * SPACING + FINISHED_STEPS] += agents.walkers[w * SPACING + AGE]
    agents.counts[r * SPACING + DEADLINE] = next_deadline(walk, r)
    agents.earned[w * SPACING + TOTAL_RETURN] += agents.earned[w * SPACING + EPISODE_RETURN]
    agents.earned[w * SPACING + EPISODE_RETURN] = 0.0
    agents.walkers[w * SPACING + NODE] = TERMINAL
    agents.walkers[w * SPACING + CHOSEN] = NO_PAIR
    agents.walkers[w * SPACING + AGE] = 0
    agents.walkers[w * SPACING + TRACED_PAIRS] = 0


@inline
def finish_step(
    walk: Walk, kind: int, r: int, w: int, i: int, node: int, pair: int, target: int, reward: float,
    truncated: bool, epsilon: float, words: Ints, at: int, mode: int,
) -> int:  # fmt: skip
    """Learns from step i of the chunk, whose `target` is the next state or TERMINAL.

    Returns the next node; or TERMINAL after an episode, or RETIRED after the replicate's last.
    """
    agents = walk.agents
    episodes = walk.episodes
    tables = agents.tables
    age = agents.walkers[w * SPACING + AGE] + 1
    following = TERMINAL if rarely(target == TERMINAL) else r * tables.nodes + target
    paid = reward
    if mode == GENERAL and target != TERMINAL:
        following = TERMINAL if age == episodes.horizon else following + age * episodes.stage_size
        if following == TERMINAL and length(episodes.terminal) > 0:
            paid += agents.rule.gamma * episodes.terminal[target]
            agents.earned[w * SPACING + EPISODE_RETURN] += episodes.terminal[target]

    next_pair: int = NO_PAIR
    if kind == SARSA and following != TERMINAL:
        next_pair = choose(tables, episodes, r, following, epsilon, words[at + RULE_WORD], mode)
        agents.walkers[w * SPACING + CHOSEN] = next_pair
    lr = count_visit(walk, r, w, i, node, pair, mode)
    learn_step(
        agents, episodes, kind, r, w, node, pair, paid, following, next_pair, lr, epsilon,
        words, at + RULE_WORD, mode,
    )  # fmt: skip

    agents.earned[w * SPACING + EPISODE_RETURN] += reward
    agents.walkers[w * SPACING + AGE] = age
    agents.walkers[w * SPACING + NODE] = following
    # The update above has bootstrapped through a time limit, which only now ends the episode.
    cut_short = truncated or age == agents.counts[r * SPACING + DEADLINE]
    if mode == GENERAL and length(episodes.stops) > 0 and target != TERMINAL:
        cut_short = cut_short or episodes.stops[target] > 0
    if rarely(following == TERMINAL or cut_short):
        end_episode(walk, r, w, pair, following == TERMINAL)
        more = agents.counts[r * SPACING + FINISHED_EPISODES] < walk.goal
        following = TERMINAL if more else RETIRED
    if mode == GENERAL and length(walk.logs.step_pair) > 0:
        walk.logs.step_pair[i] = pair
        walk.logs.step_target[i] = target
        walk.logs.step_reward[i] = reward
        walk.logs.step_q[i] = tables.q[pair]
        walk.logs.step_finished[i] = agents.counts[r * SPACING + FINISHED_EPISODES]
    return following
