"""Q-learning along one trajectory.

A step waits on the step before it, so speed is the length of that chain: state, action, outcome,
state. Each state's value and greedy action are kept ready, which takes the maximum off the chain.
Step t owns three words of the stream: for the action, the outcome, and the start of an episode.
"""

from __future__ import annotations

from ..arrays import Floats, Ints
from ..compiler import inline, kernel
from ..primitives import INFINITY, as_float, float_bits, length
from ..structs import NARROW, TERMINAL, Menu, Pace, Sampler, Walker
from .bits import fill_words
from .sampling import LOW_HALF, TWO_TO_32, alias_outcome

WORDS_PER_STEP = 3
ONE = 0x3FF0000000000000
BUCKET_SHIFT = 42  # keeps 11 significant bits of a count


@inline
def bucket(visits: int) -> int:
    """Where a table of rates by visit count holds this count; see engine/visits.py."""
    return (float_bits(as_float(visits)) - ONE) >> BUCKET_SHIFT


@inline
def outcome(sampler: Sampler, row: int, word: int) -> int:
    """The map of sampling.py, for one word."""
    lo = sampler.start[row]
    width = sampler.start[row + 1] - lo
    if width > NARROW:
        place = ((word >> 32) & LOW_HALF) * width + (((word & LOW_HALF) * width) >> 32)
        return lo + alias_outcome(sampler.cut, lo, place)
    chosen = lo
    j = lo
    while j < lo + width - 1:
        chosen += ((sampler.cut[j] >> 32) - (word >> 32) - 1) >> 63 & 1
        j += 1
    return chosen


@inline
def refresh(menu: Menu, walker: Walker, node: int) -> None:
    """Recomputes a state's value, its first greedy pair, and how many pairs tie with that."""
    lo = menu.first[node]
    hi = menu.first[node + 1]
    best = -INFINITY
    for pair in range(lo, hi):
        best = walker.q[pair] if walker.q[pair] > best else best
    choice = lo
    ties = 0
    pair = hi
    while pair > lo:
        pair -= 1
        choice = pair if walker.q[pair] == best else choice
        ties += 1 if walker.q[pair] == best else 0
    walker.v[node] = best
    walker.greedy[node] = choice if ties == 1 else -ties


@kernel
def refresh_all(menu: Menu, walker: Walker) -> None:
    for node in range(length(walker.v)):
        refresh(menu, walker, node)


@inline
def choose(menu: Menu, walker: Walker, node: int, epsilon: float, word: int) -> int:
    """The word's high half decides whether to explore, and its low half picks."""
    lo = menu.first[node]
    if length(menu.behaviour.start) > 0:
        return menu.behaviour.target[outcome(menu.behaviour, node, word)]
    if as_float((word >> 32) & LOW_HALF) < epsilon * TWO_TO_32:
        return lo + (((word & LOW_HALF) * (menu.first[node + 1] - lo)) >> 32)
    if walker.greedy[node] >= 0:
        return walker.greedy[node]
    skip = ((word & LOW_HALF) * -walker.greedy[node]) >> 32
    for pair in range(lo, menu.first[node + 1]):
        if walker.q[pair] == walker.v[node]:
            if skip == 0:
                return pair
            skip -= 1
    return lo


@inline
def begin_step(menu: Menu, walker: Walker, word: int) -> int:
    """The state that the step starts from: a new episode's first, if none is under way."""
    if walker.place[0] == TERMINAL:
        walker.place[0] = menu.start.target[outcome(menu.start, 0, word)]
    return walker.place[0]


@inline
def end_step(
    menu: Menu, walker: Walker, pace: Pace, i: int, node: int, pair: int, target: int, reward: float
) -> int:
    """Learns from a transition. Returns the next state, or TERMINAL if the episode is over."""
    age = walker.place[1] + 1
    following: int = target + age * menu.stage_size
    if target == TERMINAL or age == menu.horizon:
        following = TERMINAL
    future = 0.0 if following == TERMINAL else menu.gamma * walker.v[following]
    if pace.by_visit:
        walker.visits[pair] += 1
        i = bucket(walker.visits[pair])
    walker.q[pair] += pace.rate[i] * ((future + reward) - walker.q[pair])
    refresh(menu, walker, node)

    walker.earned[0] += reward
    if following == TERMINAL or age == menu.time_limit:  # a time limit has bootstrapped above
        following = TERMINAL
        age = 0
        walker.place[2] += 1
        walker.earned[1] += walker.earned[0]
        walker.earned[0] = 0.0
    walker.place[0] = following
    walker.place[1] = age
    return following


@kernel
def walk(
    menu: Menu,
    walker: Walker,
    pace: Pace,
    sampler: Sampler,
    mean_reward: Floats,
    seed: int,
    step: int,
    done: int,
    n: int,
    room: Ints,
) -> None:
    node: int = walker.place[0]
    block = length(room) // WORDS_PER_STEP
    i = 0
    while i < n:
        fill_words(seed, step, (done + i) * WORDS_PER_STEP, length(room), room)
        for k in range(min(block, n - i)):
            if node == TERMINAL:
                node = begin_step(menu, walker, room[WORDS_PER_STEP * k + 2])
            epsilon = pace.epsilon[(i + k) * pace.scheduled]
            pair = choose(menu, walker, node, epsilon, room[WORDS_PER_STEP * k])
            row = pair - walker.place[1] * menu.lap_size
            j = outcome(sampler, row, room[WORDS_PER_STEP * k + 1])
            reward = sampler.reward[j] if length(sampler.reward) > 0 else mean_reward[row]
            node = end_step(menu, walker, pace, i + k, node, pair, sampler.target[j], reward)
        i += block


@kernel
def ask(menu: Menu, walker: Walker, pace: Pace, words: Ints, i: int) -> int:
    """The first half of step i: the pair that a simulator is to answer for."""
    node = begin_step(menu, walker, words[WORDS_PER_STEP * i + 2])
    return choose(menu, walker, node, pace.epsilon[i * pace.scheduled], words[WORDS_PER_STEP * i])


@kernel
def tell(
    menu: Menu, walker: Walker, pace: Pace, i: int, pair: int, target: int, reward: float
) -> None:
    end_step(menu, walker, pace, i, walker.place[0], pair, target, reward)
