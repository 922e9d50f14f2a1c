"""What Python hands to kernels. Numba reads these as named tuples and Cython as C structs."""

from __future__ import annotations

from typing import NamedTuple

from .arrays import Flags, Floats, Int32s, Ints, Many, Record

TERMINAL = -1  # the next state of a transition that ends the episode
# For a model read from a function: if a pair has more outcomes than this with the same next state,
# `thin_rewards` merges them into two.
MOST_REWARDS = 16
UNREACHED = 2147483647  # the distance of a node that a graph search has not reached
LARGEST_REWARD = 1e300  # the limit on a reward given to a `QTable`, so that sums do not overflow
PIECE = 64  # the iterations whose words are mixed at a time, when drawing ahead

# The synchronous rules. All do `Q += eta * (b + gamma * W[s'] - Q)`, and they differ mainly in how
# they set W for the next iteration.
GREEDY = 0  # W = V
AVERAGED = 1  # W = V, and the auxiliary table sums the iterates
MOMENTUM = 2  # W = V + weight * (V - baseline), and then the baseline becomes V
CENTRED = 3  # W = V - baseline, and b is the auxiliary table in place of the reward
FROZEN = 4  # W stays as it is
DOUBLE = 5  # a coin picks the table to update; W is the other's value of its greedy action


class DrawTable(NamedTuple):
    """The outcomes of row i are start[i]:start[i + 1]; see loops/outcome_draws.py.

    A model's rows are its available pairs. In panels, a row is a vector of pairs and `start` counts
    vectors; see loops/synchronous/draw_ahead.py.
    """

    start: Ints
    entry: Ints
    label: Int32s  # what each outcome is drawn as; if this is empty, its place in its row
    narrow: int  # wider rows are alias tables
    target: Int32s  # the next state
    reward: Floats  # empty if each pair has one reward


class Placement(NamedTuple):
    """Where pairs lie in a Q-table of vectors; sampling/layout.py explains it."""

    first: Ints  # the rows of block b are first[b]:first[b + 1]
    pair: Ints  # by row, or by row and lane: the index among available pairs, or -1 for padding
    reward: Floats  # indexed like `pair`
    blocks: int  # in a stage
    stages: int  # 1 without a horizon
    finite: bool
    repeats: int  # how many stages share these rows: the horizon if time-invariant, else 1
    rows: int
    pairs: int  # in those rows
    stride: int  # the distance in a stream from one word of a pair to its next


class BackupArrays(NamedTuple):
    """What the backup reads and writes, group after group."""

    q: Floats
    auxiliary: Floats  # laid out like q; algorithms call it `other`
    w: Floats  # gamma * W; each copy follows a vector of zeros, the value of TERMINAL
    baseline: Floats  # by stage and state; algorithms call it `memory`
    words: Ints  # laid out like q: if the backup draws, it keeps each word here for a second use
    seed: Ints  # with `increment`, each replicate's random stream
    increment: Ints
    gamma: float


class Marks(NamedTuple):
    """The iterations at which the backup takes snapshots of its tables, for a run's records."""

    at: Ints  # after this many of the chunk's iterations, in increasing order
    q: Floats
    auxiliary: Floats  # or empty
    kept: Floats  # the snapshots: for each mark, a copy of q and then one of `auxiliary`


class Chunk(NamedTuple):
    """A run of iterations under one rule."""

    rule: int
    done: int  # the iterations before it
    rate: Floats
    weight: Floats
    holds_w: bool  # under CENTRED, W stays as it is
    marks: Marks


class Draws(NamedTuple):
    """Sampled outcomes: a line for each replicate and iteration, laid out like q."""

    target: Int32s
    reward: Floats  # empty if each pair has one reward
    pitch: int  # the distance from the start of one line to the next


class Window(NamedTuple):
    """The `n` iterations of a range of groups that are drawn together.

    Its draws hold one line for each group and iteration, ordered by group and then by iteration.
    """

    first_group: int
    last_group: int
    done: int  # the iterations before it
    n: int
    line: int  # the index of its first line in the buffer of draws


class Part(NamedTuple):
    """The share of a chunk that one call of the backup does."""

    i: int  # the first iteration, counted from the start of the chunk
    n: int
    line: int  # the line of the draws that iteration i reads
    first_group: int
    last_group: int
    first_stage: int
    last_stage: int
    first_block: int
    last_block: int
    first_mark: int  # the first mark whose `at` is greater than i


class Sweeps(NamedTuple):
    """All that one call of the backup works with."""

    table: DrawTable
    placement: Placement
    arrays: BackupArrays
    chunk: Chunk
    draws: Draws
    part: Part


class Rows(NamedTuple):
    """A model as exact sweeps read it. State s has the value v[s + 1]; v[0] is TERMINAL's 0."""

    first: Ints  # the actions of state s are the rows first[s]:first[s + 1]
    start: Ints  # the outcomes of row i are start[i]:start[i + 1]
    target: Int32s
    p: Floats
    reward: Floats  # by row; -inf for an unavailable action
    gamma: float
    full: int  # a row this wide lists each state once, so its targets need not be read


class Mixture(NamedTuple):
    """A policy that mixes actions. At a temperature above 0, each backup makes it a softmax."""

    weights: Floats  # by row; empty for the greedy policy
    temperature: float


class Changes(Record):
    """The lowest and highest change that a sweep made to a value."""

    lowest: float
    highest: float
    size: float  # the largest absolute new value


BLOCK = 8  # the states in a block of a `PackedPolicy`


class PackedPolicy(NamedTuple):
    """One policy's rows, with a lane for each state; see loops/exact/jacobi.py."""

    start: Ints  # the outcomes of block b are start[b]:start[b + 1]
    target: Int32s
    p: Floats  # times gamma
    reward: Floats
    held: Ints  # by state, the row that is in its lane


class Inward(NamedTuple):
    """A model's graph reversed: the moves into node i are start[i]:start[i + 1]."""

    start: Ints
    row: Ints
    source: Int32s  # the state that the move leaves


class Survey(NamedTuple):
    """Counts by component, which tell how well an order of the states suits Gauss-Seidel sweeps."""

    pairs: Ints
    moves: Ints
    against: Ints  # the moves to later states, whose values a sweep has yet to update
    far: Ints  # those of them that go more than NEAR places ahead
    exits: Flags  # by state, whether it has a move out of its component


class Additions(NamedTuple):
    """A triangular matrix, as the steps x[into] += times * x[of]."""

    into: Int32s
    of: Int32s
    times: Floats


class EliminationCounts(Record):
    remaining: int  # states
    removed: int
    forward_steps: int
    nonzeros: int  # in the remaining rows
    effort: int  # the entries that have been read
    widest: int  # the widest row that the next pass may remove
    half: int  # which half of the row storage the next pass writes to


class Elimination(NamedTuple):
    """A Markov chain's equations during Gaussian elimination; see loops/exact/elimination.py."""

    counts: Many[EliminationCounts]  # just one
    remaining: Int32s  # the states that are not removed yet
    removed: Int32s  # the others, in order
    rank: Int32s  # by state, its index in `removed`, or REMAINS
    chain: Int32s  # by state, the weighted length of the chain of this pass's removals into it
    heap: Int32s  # the ranks that a row still has to substitute
    begin: Ints  # the row of remaining state i is begin[i]:end[i] of `target` and `p`
    end: Ints
    row_start: Ints  # by rank, into `back`
    leak: Floats  # by state, the chance of leaving the system
    scale: Floats  # by removed state, 1 / the chance that it does not return to itself
    weight: Floats  # by state, scratch space in which a row is summed; all zeros between rows
    target: Int32s
    p: Floats
    forward: Additions  # what substitution does to the right-hand side
    back: Additions  # the removed rows


# The statuses of `descend`. All but SOLVING are reasons for it to return.
SOLVING = 0
FINISHED = 1
PAUSED = 2
EVALUATE = 3  # the caller is to evaluate the policy on this component
CYCLE = 4  # with gamma = 1, play can go on for ever at no loss
TOO_LARGE = 5
TRAPPED = 6  # the caller is to supply `way_out`

# The orders in which `descend` eliminates states.
BY_WIDTH = 0  # narrow rows first, which suits a grid
IN_ORDER = 1  # the component's own, which suits a line or a tree
IMPROVING = 2  # that order or its reverse, choosing each state's action on the way


class Progress(Record):
    """The state of the search on one component. Work is counted in outcomes read."""

    price: float  # the estimated work of evaluating the policy exactly
    exact: int  # 1 if the values are exactly the policy's
    sweeps: int  # improving ones
    evaluations: int
    spent: float  # the work since the last evaluation
    idle: int  # evaluations, or else sweeps, since the last sign of progress
    cycling: int  # a state of the cycle, if `descend` stopped with CYCLE
    elimination: int  # the best of IMPROVING, IN_ORDER and BY_WIDTH that has not failed

    # Of the wavefront, which is the states first:last:
    first: int
    last: int
    visits: int  # the updates that it has made

    # Of the last improving sweep:
    switches: int  # of actions
    excess: float  # the largest change, less `Descent.relative` times the state's value
    beyond_rounding: float  # the largest change, less what rounding errors may explain
    size: float  # the largest absolute value
    total: float  # the sum of the values

    # How fast sweeps converge:
    least_excess: float
    best_total: float  # the highest `total` after any evaluation
    recent_work: float  # the work of the sweeps, with older ones weighted less
    recent_digits: float  # the binary digits of accuracy that this work gained

    # For extrapolation:
    last_squares: float  # the sum of the squared changes in the last sweep
    mismatch: float  # 1 - cos^2 of the angle between the changes of the last two sweeps
    known_ratio: float  # the ratio of the last extrapolation under this policy, or 0

    # Of the whole search:
    component: int  # the one that is being solved
    most_sweeps: int  # the most improving sweeps that any finished component took


class Descent(NamedTuple):
    """How to solve a model component by component; see loops/exact/component_descent.py."""

    bounds: Int32s  # component c is the states bounds[c]:bounds[c + 1]
    first_price: Floats  # by component, a guess at an evaluation's cost in sweeps of a policy
    boost: Floats  # by row, 1 / (1 - gamma * the chance of staying)
    way_out: Ints  # a policy that reaches TERMINAL; empty until `descend` asks for it with TRAPPED
    farthest: Int32s  # scratch space for the wavefront, by state
    change: Floats  # by state, the last sweep's change; or an elimination's right-hand side
    progress: Many[Progress]  # just one
    goal: float  # sweeps end once no change exceeds this, plus `relative` times the value
    relative: float
    ceiling: float  # the search stops with TOO_LARGE once an absolute value exceeds this
    patience: float  # a component is finished once `Progress.idle` exceeds this
    warm: bool  # whether v already holds values to start from
    follows: bool  # whether to sweep one policy between improving sweeps
    evaluates: bool  # whether to solve for a policy's values


class Component(NamedTuple):
    """The states lo:hi, as `descend` hands them to its helpers."""

    lo: int
    hi: int
    v: Floats  # this and the policy are the whole model's
    policy: Ints
    progress: Progress


class Bets(NamedTuple):
    """What turns observed frequencies into confidence bounds; see loops/exact/betting.py."""

    sign: float  # 1 for upper bounds, and -1 for lower ones
    samples: Floats  # by row
    price: Floats  # by row: log(1 / the probability with which its bound may fail)
    size: Floats  # the sizes of bet to choose from, which are consecutive powers of two
    surcharge: Floats  # by size: log(1 / its share of that probability)


class SeenOutcome(Record):
    target: int
    times: int
    first_reward: float
    total: float  # of (reward - first reward) / the pair's unit
    squares: float  # the total of the squares of the same terms


class Seen(NamedTuple):
    """One replicate's outcomes from a simulator; see loops/data/counting.py."""

    start: Ints  # the entries of pair i are start[i]:start[i + 1], in the order first seen
    entries: Many[SeenOutcome]


class Watch(NamedTuple):
    """A Q-table, with each state's value and greedy action, as its updates are replayed."""

    q: Floats
    v: Floats
    policy: Ints
    gamma: float


class Batch(NamedTuple):
    """Transitions for a `QTable`. The last four columns are empty unless they were given."""

    state: Ints
    action: Ints
    reward: Floats
    following: Ints
    terminated: Flags
    truncated: Flags
    next_action: Ints
    lr: Floats
    mask: Flags  # a row for each transition: the actions that `following` allows
