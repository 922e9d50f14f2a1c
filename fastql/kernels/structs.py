"""What Python hands to kernels. Numba reads these as named tuples and Cython as C structs."""

from __future__ import annotations

from typing import NamedTuple

from .arrays import Flags, Floats, Int32s, Ints

TERMINAL = -1  # the next state of a transition that ends the episode
NARROW = 16  # rows up to this width are sampled by comparison, and wider ones by an alias table
LARGEST_REWARD = 1e300  # in a table that the user updates, so that no sum of them overflows

# The rules: what each iteration of `Q += eta * (b + gamma * W[s'] - Q)` leaves in W.
GREEDY = 0  # W = V
AVERAGED = 1  # W = V, and `other` sums the iterates
MOMENTUM = 2  # W = V + weight * (V - memory), then memory = V
CENTRED = 3  # W = V - memory, and b is `other` in place of the reward
FROZEN = 4  # W stays as it is
DOUBLE = 5  # a coin picks `q` or `other` to update; W is the second's value of the first's choice


class Sampler(NamedTuple):
    """The outcomes of the i-th available pair are start[i]:start[i + 1]."""

    start: Ints
    target: Int32s  # the next state
    cut: Ints  # see source/sampling.py
    reward: Floats  # by outcome; empty if each pair has one reward


class Panels(NamedTuple):
    """A sampler's narrow rows side by side, where lanes are states; see source/drawing.py."""

    start: Ints  # the vectors of grid row i are start[i]:start[i + 1]
    entry: Ints  # a cut in the high half, and the next state that lies above it in the low half
    reward: Floats  # laid out like `entry`, or empty
    wide: Flags  # by grid row: whether any lane has a wide row


class Grid(NamedTuple):
    """Where pairs lie in a Q-table of vectors; engine/layout.py explains it."""

    first: Ints  # the rows of block b are first[b]:first[b + 1]
    pair: Ints  # the number among available pairs, by row, or by row and lane; -1 is padding
    reward: Floats  # indexed like `pair`
    blocks: int  # in a stage
    stages: int  # 1 without a horizon
    finite: bool
    laps: int  # how many stages share these rows: the horizon if time-invariant, else 1
    rows: int
    pairs: int  # in those rows
    stride: int  # how many words of a stream one iteration takes


class Tables(NamedTuple):
    """What the backup reads and writes, group after group."""

    q: Floats
    other: Floats  # laid out like q
    w: Floats  # gamma * W; each copy follows a vector of zeros, the value of TERMINAL
    memory: Floats  # by stage and state
    seed: Ints  # with `step`, each replicate's random stream
    step: Ints
    gamma: float


class Chunk(NamedTuple):
    """A run of iterations under one rule."""

    rule: int
    done: int  # the iterations before it
    rate: Floats
    weight: Floats
    holds_w: bool  # under CENTRED, W stays as it is


class Draws(NamedTuple):
    """Sampled outcomes: a line for each replicate and iteration, laid out like q."""

    target: Int32s
    reward: Floats  # empty if each pair has one reward
    pitch: int  # from one line to the next


class Part(NamedTuple):
    """The share of a chunk that one call of the backup does."""

    i: int  # the first iteration, counted from the start of the chunk
    n: int
    line: int  # of the draws, for that iteration
    first_group: int
    last_group: int
    first_stage: int
    last_stage: int
    first_block: int
    last_block: int


class Rows(NamedTuple):
    """A model as exact sweeps read it. Values are stored one place up, after TERMINAL's zero."""

    first: Ints  # the actions of state s are the rows first[s]:first[s + 1]
    start: Ints  # the outcomes of row i are start[i]:start[i + 1]
    target: Int32s
    p: Floats
    reward: Floats  # by row; -inf for an unavailable action
    gamma: float
    full: int  # a row this wide lists each state once, so its targets need not be read


class Menu(NamedTuple):
    """What a trajectory may do. A node is a state of a stage; pairs are the available ones."""

    first: Ints  # the pairs of node i are first[i]:first[i + 1]
    start: Sampler  # one row, of first states
    behaviour: Sampler  # a row of pairs for each node; empty for epsilon-greedy
    gamma: float
    horizon: int  # 0 if there is none
    time_limit: int  # 0 if there is none
    stage_size: int  # nodes in a stage; 0 without a horizon
    lap_size: int  # pairs in a stage, if stages share one table; else 0


class Moves(NamedTuple):
    """A table, as a trajectory samples it."""

    labelled: Sampler  # gives the next state less TERMINAL or, if there are targets, the outcome
    target: Int32s  # by outcome; empty if each pair has one reward
    reward: Floats  # by outcome if there are targets, and else by pair


class Walker(NamedTuple):
    """One replicate's trajectory."""

    q: Floats  # by pair
    visits: Ints
    v: Floats  # by node
    second: Floats  # no action but the greedy one is worth more than this
    greedy: Ints  # the best pair, or minus the number that tie
    place: Ints  # the node, or TERMINAL between episodes; steps in this episode; episodes ended
    earned: Floats  # in this episode; in all that have ended


class Pace(NamedTuple):
    rate: Floats  # by step of the chunk, or by `bucket` of a pair's visits
    by_visit: bool
    epsilon: Floats  # by step, or just one
    scheduled: int  # 1 if epsilon is by step, else 0
