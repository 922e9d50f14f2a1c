"""What Python hands to the kernels that follow trajectories.

These structs are large, and some kernels are called once a step, so they are passed pinned; see
`pin` in arrays.py. A node is a state at a stage. Nodes and pairs are numbered through all
replicates, one replicate after another. A walker is one trajectory: each replicate has one, or with
a vector environment several, which share its table.
"""

from __future__ import annotations

from typing import NamedTuple

from .arrays import Flags, Floats, Ints, Many, PaddedRecord, Record
from .structs import DrawTable

# The kinds of update rule; see loops/trajectory/td_rules.py.
Q_LEARNING = 0
SARSA = 1
EXPECTED_SARSA = 2
DOUBLE_Q = 3
UCB_Q = 4
NO_LEARNING = 5  # for playing a fixed policy, or a user's agent
UCB_VI = 6  # it counts and plans; see loops/trajectory/planning.py
TRIAL_PERIOD = 8  # once in this many episodes, UCB_Q is greedy for its table without bonuses

# The random words of a step. Seeded results depend on these, as on sampling/streams.py.
ACTION_WORD = 0
OUTCOME_WORD = 1
START_WORD = 2  # for an episode's first state
RULE_WORD = 3  # this and any later ones: SARSA's next action, double Q's coin, Dyna's samples

# A `mode` is a compile-time constant that lets a kernel's helpers leave out some cases.
GENERAL = 0  # every case is handled
# CACHED: values are cached, lr is indexed by visit, and epsilon is not indexed by episode. There is
# no horizon, behaviour policy or log of steps.
CACHED = 1
SCANNED = 2  # all nodes have equally many actions; there is no cache, mask, trace or planning


class UpdateRule(NamedTuple):
    kind: int
    gamma: float
    decay: float = 0.0  # of a trace at each step: gamma * lambda
    planning: int = 0  # updates from remembered outcomes, after each step
    bonus: float = 0.0  # the scale of the exploration bonus; the rest are UCB_Q's alone
    upper: float = 0.0  # no state is worth more
    horizon: float = 0.0  # the effective horizon


class Tables(NamedTuple):
    """The agents' values and counts.

    The last three arrays are a cache. They are empty where a step may change many values.
    """

    nodes: int  # in a replicate
    pairs: int
    actions: int  # the actions of each node if all have equally many, which saves a load; else 0
    first: Ints  # the pairs of node i are first[i]:first[i + 1]
    q: Floats  # what the agent acts on
    second: Floats  # DOUBLE_Q's tables are q + second and q - second; for UCB_Q, Q without bonuses
    visits: Ints
    endings: Ints  # the visits that terminated
    allowed: Flags  # by pair, as the latest mask of its state had it; empty if there was none
    v: Floats
    runner_up: Floats  # no action but the greedy one is worth more than this
    greedy: Ints  # the best pair, or minus the number that tie


FAINTEST_TRACE = 1e-8  # a weaker one is dropped


class Traces(NamedTuple):
    """For each walker, a list of the pairs whose traces are not yet negligible."""

    capacity: int  # of a list
    pair: Ints
    weight: Floats
    rate: Floats  # at the pair's latest visit


class Experience(NamedTuple):
    """For each pair, a list of the distinct nodes (Dyna) or states (UCB_VI) that followed it."""

    capacity: int  # entries in a replicate
    tried: Ints  # each replicate's pairs, in the order of their first visits
    head: Ints  # by pair, its newest entry within the replicate, or -1
    total: Ints  # by pair, the sum of its entries' counts
    rate: Floats  # by pair, at its latest visit
    older: Ints  # by entry, the next in its list, or -1
    following: Ints
    times: Ints
    reward: Floats  # the mean


class Outlook(Record):
    """What UCB_VI makes of a node."""

    value: float  # the plain one
    hope: float  # the optimistic one
    novelty: float  # from 0 to 1: how near it is to pairs that have seldom been tried
    is_met: int


class Planner(PaddedRecord):
    """One replicate's planning. Its rewards and values are multiples of `unit`."""

    met: int  # states
    due: int  # the step after which it next plans
    sought: int  # the steps that were spent seeking novelty
    unit: float  # 0 until a reward or a terminal value is not
    lowest: float  # of the rewards, and of 0
    highest: float
    bottom: float  # of the plain values
    top: float
    upper: float  # the optimistic value of what is unknown
    gamma: float
    # After n visits, a pair's next outcome is taken to be new with chance unseen / (unseen + n), as
    # in the Chinese restaurant process. `unseen` is fitted to all pairs, as surprises / chances.
    unseen: float
    surprises: float  # the new outcomes of pairs that had been tried before
    chances: float  # the sum of 1 / (unseen + n) over the visits to such pairs


class Plans(NamedTuple):
    """The arrays are empty unless the rule is UCB_VI."""

    planners: Many[Planner]
    outlooks: Many[Outlook]  # by node
    met: Ints  # each replicate's states, in the order met
    mean: Floats  # by pair, of its rewards
    squares: Floats  # the sum of their squared deviations


class Replicate(PaddedRecord):
    steps: int
    finished: int  # episodes
    finished_steps: int  # the steps of those episodes
    choices: int  # counts its turns in place of `steps`, where the two differ; see `fresh_turn`
    deadline: int  # the time limit of the episode under way, or 0
    longest: int  # the most steps of an episode that terminated
    open_ended: int  # 1 once an episode has been cut short, or has come back to a node
    tried_pairs: int  # this and the next are the lengths of its `Experience`
    entries: int


NO_PAIR = -1


class Walker(PaddedRecord):
    node: int  # where it is, or TERMINAL between episodes
    chosen: int  # the pair that it is to take there, or NO_PAIR
    age: int  # the steps of this episode
    traced: int  # the length of its list of traces
    landmark: int  # for cycle detection: 1 + a node of this episode, numbered within the replicate
    seeks: int  # under UCB_VI, 1 if it seeks novelty rather than reward
    spell: int  # the age at which that may change
    reward: float  # of the step that was drawn for a user's agent
    episode_return: float
    total_return: float  # of its finished episodes


class Agents(NamedTuple):
    rule: UpdateRule
    words: int  # that a step takes from its replicate's stream
    seed: Ints  # with `increment`, that stream
    increment: Ints
    tables: Tables
    traces: Traces
    experience: Experience
    plans: Plans
    replicates: Many[Replicate]
    walkers: Many[Walker]


class Episodes(NamedTuple):
    """How episodes start, go on and end. Its nodes and pairs are those of the first replicate."""

    start: DrawTable  # one row, of first states
    behavior: DrawTable  # a row of pairs for each node; empty for epsilon-greedy
    chance: Floats  # by pair, under `behavior`; only EXPECTED_SARSA and masks need it
    script: Ints  # any fixed action by age and node; `behavior` then has a row by action and node
    horizon: int  # 0 if there is none
    time_limit: int  # 0 if there is none
    limit_grows: int  # whether some episodes get a longer limit; see `next_deadline`
    stops: Flags  # by state, whether entering it cuts an episode short; empty if none does
    stage_size: int  # nodes in a stage; 0 without a horizon
    shared_pairs: int  # pairs in a stage, if stages share one table; else 0
    terminal: Floats  # by state, the value after the last stage; empty for zeros


# What a table of rates is indexed by. The last two go through `bucket`.
CONSTANT = 0
BY_STEP = 1  # of the chunk
BY_VISIT = 2
BY_EPISODE = 3


class Rates(NamedTuple):
    """The rates of learning and of exploring, for one chunk."""

    lr: Floats
    lr_by: int
    epsilon: Floats
    epsilon_by: int
    pace: float = 0.0  # for the default lr, 1 / (1 + c n / H), this is c; for any other lr it is 0
    leak: float = 0.0  # 1 / H, where H is the effective horizon
    ending: float = 0.0  # what each visit that terminated adds to n / H; see `short_episode_rate`


class LoggedStep(Record):
    pair: int  # among the available ones, over all stages
    target: int  # the next state, or TERMINAL
    reward: float
    finished: int  # the number of finished episodes after this step


class Logs(NamedTuple):
    """The arrays are empty unless they are wanted."""

    capacity: int  # episodes in a replicate
    returns: Floats
    lengths: Ints
    steps: Many[LoggedStep]  # those of the chunk, for a single replicate


class Total(Record):
    """The running totals of one episode."""

    discounted: float
    plain: float
    length: int
    truncated: int
    discount: float  # of its next step


class Replayed(Record):
    """Statistics of a Q-table after one update."""

    change: float  # the update's size
    switched: int  # the state's new greedy action, or -1 if that is as it was
    largest: float  # of V over the states
    mean: float


class Walk(NamedTuple):
    """A chunk: each replicate goes on to step `until`, or to the end of episode `goal`."""

    agents: Agents
    episodes: Episodes
    logs: Logs
    rates: Rates
    done: int  # the step at which the chunk's rates begin
    until: Ints  # one entry, so that a chunk can be taken in parts
    goal: int


class Turn(NamedTuple):
    """The context of one step. Kernels make one for each step, and hand it to their helpers."""

    kind: int  # of update rule; like `mode`, it is a constant in the fastest kernels
    mode: int
    r: int
    w: int
    replicate: Replicate  # number r
    walker: Walker  # number w
    i: int  # the step's place in the chunk
    position: int  # with `increment`, where its random words lie; see loops/splitmix.py
    increment: int
    epsilon: float


class Transition(NamedTuple):
    """What a rule learns from."""

    node: int
    pair: int
    reward: float
    following: int  # the next node, or TERMINAL if the episode terminated
    next_pair: int  # only SARSA reads it


class Outcome(NamedTuple):
    target: int  # the next state, or TERMINAL
    reward: float


class TransitionTable(NamedTuple):
    """A table, as a trajectory samples it."""

    outcomes: DrawTable  # its labels are next states, or places in a row if it has rewards
    evened: Ints  # its entries in rows of one width, which saves a load and a branch; or empty
    width: int  # that width, or 0
    reward: Floats  # by pair


class Axes(NamedTuple):
    """A grid of observations."""

    whole: Flags  # by axis: whether it is a range of integers, with the first and last as its edges
    start: Ints  # the edges of axis i are start[i]:start[i + 1]
    edges: Floats
