"""Q-learning along one trajectory.

A step waits on the step before it, so speed is the length of that chain: state, action, outcome,
state. Each state's value and greedy action are kept ready, which takes the maximum off the chain.
Step t owns three words of the stream: for the action, the outcome, and the start of an episode.
"""

from __future__ import annotations

from ..arrays import Ints
from ..compiler import inline, kernel
from ..primitives import INFINITY, as_float, float_bits, int_if_below, length
from ..structs import NARROW, TERMINAL, Menu, Moves, Pace, Sampler, Walker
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
def draw_label(labelled: Sampler, row: int, word: int) -> int:
    """The map of sampling.py for one word, on a table whose narrow rows are packed like panels.

    An entry holds the cut below an outcome and that outcome's label, so one cache line serves both.
    """
    j = labelled.start[row]
    end = labelled.start[row + 1]
    if end - j > NARROW:
        place = ((word >> 32) & LOW_HALF) * (end - j) + (((word & LOW_HALF) * (end - j)) >> 32)
        return labelled.target[j + alias_outcome(labelled.cut, j, place)]
    word |= LOW_HALF
    entry = labelled.cut[j]
    # Four at a time, written out: compilers dress a loop this short in more than it does.
    while j + 1 < end:
        entry = int_if_below(word, labelled.cut[j + 1], entry, labelled.cut[j + 1])
        if j + 2 == end:
            break
        entry = int_if_below(word, labelled.cut[j + 2], entry, labelled.cut[j + 2])
        if j + 3 == end:
            break
        entry = int_if_below(word, labelled.cut[j + 3], entry, labelled.cut[j + 3])
        if j + 4 == end:
            break
        entry = int_if_below(word, labelled.cut[j + 4], entry, labelled.cut[j + 4])
        j += 4
    return entry & LOW_HALF


@inline
def refresh(menu: Menu, walker: Walker, node: int) -> None:
    best = second = -INFINITY
    choice = menu.first[node]
    ties = 0
    for pair in range(menu.first[node], menu.first[node + 1]):
        value = walker.q[pair]
        second = max(second, min(value, best))
        choice = pair if value > best else choice
        ties = 1 if value > best else ties + (1 if value == best else 0)
        best = max(best, value)
    walker.v[node] = best
    walker.second[node] = second
    walker.greedy[node] = choice if ties == 1 else -ties


@kernel
def refresh_all(menu: Menu, walker: Walker) -> None:
    for node in range(length(walker.v)):
        refresh(menu, walker, node)


@inline
def choose(menu: Menu, walker: Walker, node: int, epsilon: float, word: int, plain: bool) -> int:
    """The word's high half decides whether to explore, and its low half picks."""
    lo = menu.first[node]
    if not plain and length(menu.behaviour.start) > 0:
        return draw_label(menu.behaviour, node, word)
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
        walker.place[0] = draw_label(menu.start, 0, word)
    return walker.place[0]


@inline
def end_step(
    menu: Menu,
    walker: Walker,
    pace: Pace,
    i: int,
    node: int,
    pair: int,
    target: int,
    reward: float,
    plain: bool,
) -> int:
    """Learns from a transition. Returns the next state, or TERMINAL if the episode is over."""
    age = walker.place[1] + 1
    following: int = target
    if not plain and target != TERMINAL:
        following = TERMINAL if age == menu.horizon else target + age * menu.stage_size
    future = 0.0 if following == TERMINAL else menu.gamma * walker.v[following]
    if pace.by_visit:
        walker.visits[pair] += 1
        i = bucket(walker.visits[pair])
    value = walker.q[pair] + pace.rate[i] * ((future + reward) - walker.q[pair])
    walker.q[pair] = value
    # Nearly always the greedy action stays the greedy one, and no other need be looked at.
    if pair == walker.greedy[node] and value > walker.second[node]:
        walker.v[node] = value
    elif pair != walker.greedy[node] and walker.greedy[node] >= 0 and value < walker.v[node]:
        walker.second[node] = max(walker.second[node], value)
    else:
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


@inline
def take_steps(
    menu: Menu,
    walker: Walker,
    pace: Pace,
    moves: Moves,
    words: Ints,
    first: int,
    n: int,
    plain: bool,
) -> None:
    """`plain` is a constant that promises epsilon-greedy play and no horizon."""
    node: int = walker.place[0]
    for k in range(n):
        if node == TERMINAL:
            node = begin_step(menu, walker, words[WORDS_PER_STEP * k + 2])
        epsilon = pace.epsilon[(first + k) * pace.scheduled]
        pair = choose(menu, walker, node, epsilon, words[WORDS_PER_STEP * k], plain)
        row = pair if plain else pair - walker.place[1] * menu.lap_size
        label = draw_label(moves.labelled, row, words[WORDS_PER_STEP * k + 1])
        target = label + TERMINAL
        if length(moves.target) > 0:
            target = moves.target[label]
            row = label
        node = end_step(menu, walker, pace, first + k, node, pair, target, moves.reward[row], plain)


@kernel
def walk(
    menu: Menu,
    walker: Walker,
    pace: Pace,
    moves: Moves,
    seed: int,
    step: int,
    done: int,
    n: int,
    room: Ints,
) -> None:
    i = 0
    while i < n:
        fill_words(seed, step, (done + i) * WORDS_PER_STEP, length(room), room)
        steps = min(length(room) // WORDS_PER_STEP, n - i)
        if menu.horizon == 0 and length(menu.behaviour.start) == 0:
            take_steps(menu, walker, pace, moves, room, i, steps, True)
        else:
            take_steps(menu, walker, pace, moves, room, i, steps, False)
        i += steps


@kernel
def ask(menu: Menu, walker: Walker, pace: Pace, words: Ints, i: int) -> int:
    """The first half of step i: the pair that a simulator is to answer for."""
    node = begin_step(menu, walker, words[WORDS_PER_STEP * i + 2])
    return choose(
        menu, walker, node, pace.epsilon[i * pace.scheduled], words[WORDS_PER_STEP * i], False
    )


@kernel
def tell(
    menu: Menu, walker: Walker, pace: Pace, i: int, pair: int, target: int, reward: float
) -> None:
    end_step(menu, walker, pace, i, walker.place[0], pair, target, reward, False)
