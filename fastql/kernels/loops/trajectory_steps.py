"""Q-learning along one trajectory.

Each step must wait for the one before it, from state to action to outcome to the next state. To
shorten that wait, each state's value and greedy action are kept up to date, so that choosing an
action needs no maximum.
Step t owns three words of the stream: for the action, the outcome, and the start of an episode.
"""

from __future__ import annotations

from ..arrays import Ints
from ..compiler import inline, kernel
from ..primitives import INFINITY, as_float, length
from ..structs import TERMINAL, WORDS_PER_STEP, Agent, Episodes, Rates, Transitions
from .greedy import epsilon_greedy
from .outcome_draws import LOW_HALF, TWO_TO_32, draw_label
from .scalar_update import bucket, updated
from .splitmix import fill_words


@inline
def refresh(episodes: Episodes, agent: Agent, node: int) -> None:
    best = runner_up = -INFINITY
    choice = episodes.first[node]
    ties = 0
    for pair in range(episodes.first[node], episodes.first[node + 1]):
        value = agent.q[pair]
        runner_up = max(runner_up, min(value, best))
        choice = pair if value > best else choice
        ties = 1 if value > best else ties + (1 if value == best else 0)
        best = max(best, value)
    agent.v[node] = best
    agent.runner_up[node] = runner_up
    agent.greedy[node] = choice if ties == 1 else -ties


@kernel
def refresh_all(episodes: Episodes, agent: Agent) -> None:
    for node in range(length(agent.v)):
        refresh(episodes, agent, node)


@inline
def choose(
    episodes: Episodes, agent: Agent, node: int, epsilon: float, word: int, plain: bool
) -> int:
    """The word's high half decides whether to explore, and its low half picks."""
    lo = episodes.first[node]
    if not plain and length(episodes.behavior.start) > 0:
        return draw_label(episodes.behavior, node, word)
    n_actions = episodes.first[node + 1] - lo
    # Every pair here is available and the greedy one is known, so only a tie needs a search.
    if as_float((word >> 32) & LOW_HALF) < epsilon * TWO_TO_32:
        return lo + (((word & LOW_HALF) * n_actions) >> 32)
    if agent.greedy[node] >= 0:
        return agent.greedy[node]
    rank = ((word & LOW_HALF) * -agent.greedy[node]) >> 32
    action = epsilon_greedy(agent.q, lo, n_actions, episodes.no_mask, 0, False, agent.v[node], rank)
    return lo + max(action, 0)  # there is no candidate once the values have overflowed


@inline
def begin_step(episodes: Episodes, agent: Agent, word: int) -> int:
    """The state that the step starts from: a new episode's first, if none is under way."""
    if agent.node[0] == TERMINAL:
        agent.node[0] = draw_label(episodes.start, 0, word)
    return agent.node[0]


@inline
def end_step(
    episodes: Episodes,
    agent: Agent,
    rates: Rates,
    i: int,
    node: int,
    pair: int,
    target: int,
    reward: float,
    plain: bool,
) -> int:
    """Learns from a transition. Returns the next state, or TERMINAL if the episode is over."""
    age = agent.age[0] + 1
    following: int = target
    if not plain and target != TERMINAL:
        following = TERMINAL if age == episodes.horizon else target + age * episodes.stage_size
    future = 0.0 if following == TERMINAL else agent.v[following]
    if not plain and following != target and following == TERMINAL and length(episodes.terminal):
        future = episodes.terminal[target]
        agent.episode_return[0] += future
    at = i
    if rates.by_visit:
        agent.visits[pair] += 1
        at = bucket(agent.visits[pair])
    value = updated(agent.q[pair], reward, future, rates.lr[at], episodes.gamma)
    agent.q[pair] = value
    if not plain and length(agent.step_pair):
        agent.step_pair[i] = pair
        agent.step_target[i] = target
        agent.step_reward[i] = reward
        agent.step_q[i] = value
    # Nearly always the greedy action stays the greedy one, and no other need be looked at.
    if pair == agent.greedy[node] and value > agent.runner_up[node]:
        agent.v[node] = value
    elif pair != agent.greedy[node] and agent.greedy[node] >= 0 and value < agent.v[node]:
        agent.runner_up[node] = max(agent.runner_up[node], value)
    else:
        refresh(episodes, agent, node)

    # The update above has bootstrapped through a time limit, which only now ends the episode.
    agent.episode_return[0] += reward
    if following == TERMINAL or age == episodes.time_limit:
        following = TERMINAL
        age = 0
        agent.finished[0] += 1
        agent.total_return[0] += agent.episode_return[0]
        agent.episode_return[0] = 0.0
    agent.node[0] = following
    agent.age[0] = age
    return following


@inline
def take_steps(
    episodes: Episodes,
    agent: Agent,
    rates: Rates,
    transitions: Transitions,
    words: Ints,
    first: int,
    n: int,
    plain: bool,
) -> None:
    """`plain` is a constant that promises epsilon-greedy play, no horizon and no steps to keep."""
    node: int = agent.node[0]
    for k in range(n):
        if node == TERMINAL:
            node = begin_step(episodes, agent, words[WORDS_PER_STEP * k + 2])
        epsilon = rates.epsilon[(first + k) * rates.scheduled]
        pair = choose(episodes, agent, node, epsilon, words[WORDS_PER_STEP * k], plain)
        row = pair if plain else pair - agent.age[0] * episodes.shared_pairs
        label = draw_label(transitions.labelled, row, words[WORDS_PER_STEP * k + 1])
        target = label + TERMINAL
        if length(transitions.target) > 0:
            target = transitions.target[label]
            row = label
        node = end_step(
            episodes, agent, rates, first + k, node, pair, target, transitions.reward[row], plain
        )


@kernel
def walk(
    episodes: Episodes,
    agent: Agent,
    rates: Rates,
    transitions: Transitions,
    seed: int,
    increment: int,
    done: int,
    n: int,
    scratch: Ints,
) -> None:
    i = 0
    while i < n:
        fill_words(seed, increment, (done + i) * WORDS_PER_STEP, length(scratch), scratch)
        steps = min(length(scratch) // WORDS_PER_STEP, n - i)
        if episodes.horizon + length(episodes.behavior.start) + length(agent.step_pair) == 0:
            take_steps(episodes, agent, rates, transitions, scratch, i, steps, True)
        else:
            take_steps(episodes, agent, rates, transitions, scratch, i, steps, False)
        i += steps


@kernel
def next_pair(episodes: Episodes, agent: Agent, rates: Rates, words: Ints, i: int) -> int:
    """The first half of step i: the pair that a simulator is to answer for."""
    node = begin_step(episodes, agent, words[WORDS_PER_STEP * i + 2])
    return choose(
        episodes, agent, node, rates.epsilon[i * rates.scheduled], words[WORDS_PER_STEP * i], False
    )


@kernel
def learn_from(
    episodes: Episodes, agent: Agent, rates: Rates, i: int, pair: int, target: int, reward: float
) -> None:
    end_step(episodes, agent, rates, i, agent.node[0], pair, target, reward, False)
