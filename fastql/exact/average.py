"""Average reward: the gain with a proven bound, a policy that earns it, and the bias.

The gain is the reward per step in the long run. For any h, the optimal gain and that of h's greedy
policy lie between the least and the greatest entry of T h - h (Odoni 1969). Within an end component
every state has the same gain, so an h exists that makes those two meet. Which component to settle
in is then a problem of total reward.

The bias is the total reward from a state in excess of the gain at every step. It solves another
problem of total reward, in which only the actions that keep the gain are allowed, and play comes to
rest in the best components.
"""

import math
from typing import NamedTuple

import numpy as np

from ..kernels.arrays import Flags, Floats, Ints
from ..kernels.structs import TERMINAL, Rows
from ..models.criterion import Kind
from ..models.outcomes import starts
from .bellman import EPS, Bellman
from .discounted import has_sinks, is_queue_like, solve_discounted, sweep_while_mixing
from .errors import SolveError
from .graph import Graph
from .optimum import Optimum, optimum, ordinary_unit
from .ordering import Ordered

FIRST_LEAK = 2.0**-30  # 1 - gamma, of the discounted problems that correct h
LEAST_LEAK = 2.0**-48
# Policy iteration can get further than sweeps, which stop once changes are as small as rounding.
LAST_RESORT = LEAST_LEAK, "policy_iteration"
MOST_ROUNDS = 40


class Classes(NamedTuple):
    """Sets of states that play need never leave, each with the best gain of staying inside it."""

    states: Ints  # those that are in a class; `label`, `gain`, `h` and `policy` are aligned with it
    label: Ints
    gain: Floats
    h: Floats
    policy: Ints  # rows that earn the gain
    inside: Flags  # by row, whether it stays in its class
    bound: float


def class_range(label: Ints, values: Floats) -> tuple[Floats, Floats]:
    """For each state, the least and the greatest value of its class."""
    low, high = np.full((2, label.max(initial=0) + 1), [[np.inf], [-np.inf]])
    np.minimum.at(low, label, values)
    np.maximum.at(high, label, values)
    return low[label], high[label]


def _by_sweeps(b: Bellman, aim: float) -> Classes | None:
    """The whole model as one class, if it mixes so well that plain sweeps prove a single gain."""

    def finished() -> bool:
        return (b.high - b.low) / 2 + b.noise <= aim or b.high - b.low <= b.noise

    if has_sinks(b) or is_queue_like(b):
        return None
    sweep_while_mixing(b, aim, finished, follows=True, warm=False)
    bound = (b.high - b.low) / 2 + b.noise
    if bound > aim:
        return None
    gain, everyone = np.full(b.n, (b.low + b.high) / 2), np.zeros(b.n, np.int64)
    return Classes(
        np.arange(b.n), everyone, gain, b.values, b.policy, b.rows.reward > -np.inf, bound
    )


def _by_discounting(
    b: Bellman, label: Ints, aim: float, method: str
) -> tuple[Floats, Floats, Ints, float]:
    """The gains, h, a policy and the bound, for a model whose classes cannot be left.

    Each round finds a correction to h from a problem with a discount very near 1. Unlike sweeps at
    gamma = 1, that converges on periodic chains, and on policies with several recurrent classes.
    """
    current, base, rounding = b, np.zeros(b.n), 0.0
    leak, before = FIRST_LEAK, math.inf
    orders: dict[float, Ordered] = {}
    actions, floor = len(b.q) // b.n, 64 * EPS * b.reward_size
    for _ in range(MOST_ROUNDS):
        current.improve()
        low, high = class_range(label, current.new[1:] - current.values)
        gain, span = (low + high) / 2, float((high - low).max())
        bound = span / 2 + current.noise + rounding
        if bound <= aim:
            break
        if span <= 64 * current.noise and current.size > 4 * b.reward_size:
            # h is so large that its rounding error hides the remaining span. So it is moved into
            # `base`, and its advantages become the rewards of a problem with small values.
            b.values[:] = base = base + current.values
            advantage, rounding = b.advantages()
            current = b.with_reward(advantage)
            continue
        stalled = span > before / 2
        if span <= current.noise or (stalled and (bound < floor or (leak, method) == LAST_RESORT)):
            break
        method = LAST_RESORT[1] if stalled else method
        leak, before = max(leak / 256, LEAST_LEAK) if span > before / 16 else leak, span
        reward = current.q - np.repeat(current.values + gain, actions)
        rows = b.rows._replace(reward=reward, gamma=1 - leak)
        near = Bellman(rows, Kind.DISCOUNTED, b.widest, False, b.kernels, b.team)
        if leak in orders:
            near.ordered = orders[leak]
        solve_discounted(near, max(aim / 4, span * 1e-12) / leak, method, warm=True)
        orders = {leak: near.ordered} if "ordered" in vars(near) else {}
        current.values[:] += near.values - class_range(label, near.values)[1]
        b.iterations += near.iterations
    if bound > max(aim, 1e-9 * b.reward_size):
        raise SolveError(
            f"the average reward cannot be proven to better than {bound:.2g}: it takes over "
            "1e13 steps for some states to reach one another, or for a better gain to repay its "
            "cost; use gamma < 1"
        )
    return gain, base + current.values, current.policy, bound


def classes_of(bellman: Bellman, aim: float, method: str = "auto") -> Classes:
    if method == "auto" and (found := _by_sweeps(bellman, aim)):
        return found
    rows = bellman.rows
    inside, component = Graph(rows).end_components(rows.reward > -np.inf)
    states = np.flatnonzero(inside.reshape(bellman.n, -1).any(axis=1))
    if not len(states):
        return Classes(states, states, np.empty(0), np.empty(0), states, inside, 0.0)
    part = bellman.derived(
        rows._replace(reward=np.where(inside, rows.reward, -np.inf)), slice(None)
    )
    part = part.restricted(states) if len(states) < bellman.n else part
    # Only rows that were just made unavailable can leave these states, so no episode ends.
    part.terminates, label = False, component[states].astype(np.int64)
    gain, h, policy, bound = _by_discounting(part, label, aim, method)
    bellman.iterations += part.iterations
    chosen = rows.first[states] + policy - part.rows.first[:-1]
    return Classes(states, label, gain, h, chosen, inside, bound)


def best_of_classes(
    bellman: Bellman, classes: Classes, aim: float
) -> tuple[Floats, Ints | None, float]:
    """By state, the best gain that can be reached; rows that reach it; and the bound.

    The rows are -1 where it is best to stay, and None if every policy reaches the same gain.
    """
    rows, n = bellman.rows, bellman.n
    gains = np.append(classes.gain, [0.0] * bellman.terminates)
    least = float(gains.min())
    if least == gains.max():
        return np.full(n, least), None, classes.bound

    # Each state gets one more action, which ends play for its class's gain. All gains are raised
    # to 0 or more, so that wandering for ever is never better than that.
    actions, ending = len(bellman.q) // n, bellman.chances_of_ending()
    reward, width = np.full((n, actions + 1), -np.inf), np.zeros((n, actions + 1), np.int64)
    reward[:, :-1] = np.where(rows.reward > -np.inf, -least * ending, -np.inf).reshape(n, -1)
    width[:, :-1] = np.diff(rows.start).reshape(n, -1)
    reward[classes.states, -1], width[classes.states, -1] = classes.gain - least, 1
    at = rows.start[rows.first[classes.states + 1]]
    outcomes = np.insert(rows.target, at, TERMINAL), np.insert(rows.p, at, 1.0)
    first, start = np.arange(0, reward.size + 1, actions + 1), starts(width.ravel())
    choice = Rows(first, start, *outcomes, reward.ravel(), 1.0, -1)
    chooser = Bellman(choice, Kind.TOTAL, bellman.widest, True, bellman.kernels, bellman.team)
    found = optimum(chooser, min(aim, 1e-8 * float(gains.max() - least)))
    bellman.iterations += chooser.iterations
    action = found.policy - first[:-1]
    route = np.where(action < actions, rows.first[:-1] + action, -1)
    rounding = (bellman.widest + 16) * EPS * float(abs(gains).max())
    return found.v + least, route, classes.bound + found.bound + rounding


def optimal_gain(bellman: Bellman, aim: float) -> tuple[Floats, float]:
    """The gain by state, and a bound on its error."""
    unit = ordinary_unit(bellman)
    scaled, aim = bellman.in_units(unit), aim / unit / 2
    gain, _, bound = best_of_classes(scaled, classes_of(scaled, aim), aim)
    return gain * unit, bound * unit


def _backup(bellman: Bellman, reward: Floats, v: Floats) -> Floats:
    """reward + P v, by row."""
    other = bellman.with_reward(reward)
    other.values[:] = v
    other.improve()
    return other.q


def _centred(bellman: Bellman, classes: Classes, aim: float) -> Floats:
    """h less its long-run mean in each class, since the bias is the solution whose mean is 0."""
    policy = bellman.rows.first[:-1].copy()
    policy[classes.states] = classes.policy
    chain = bellman.following(policy)
    chain = chain.restricted(classes.states) if len(classes.states) < chain.n else chain
    try:
        means = classes_of(
            chain.with_reward(classes.h), max(aim, 1e-11 * float(abs(classes.h).max()))
        )
    except SolveError:  # the chain mixes too slowly; h solves the equations without centring too
        return classes.h
    mean = np.full(chain.n, -np.inf)
    mean[means.states] = means.gain
    return classes.h - class_range(classes.label, mean)[1]


def _bias(
    bellman: Bellman, classes: Classes, gain: Floats, rests: Flags, allowed: Flags, aim: float
) -> tuple[Floats, Ints]:
    """The best bias that the allowed rows can earn, and its policy.

    `rests` marks those of `classes.states` in which it is optimal to stay in the class.
    """
    actions = len(allowed) // bellman.n
    h = np.zeros(bellman.n)
    resting = np.zeros(bellman.n, np.bool_)
    h[classes.states[rests]], resting[classes.states[rests]] = classes.h[rests], True
    reward = _backup(bellman, bellman.rows.reward, h) - np.repeat(h + gain, actions)
    # Within a class h is already optimal, so a positive advantage is only numerical error. It is
    # clipped to 0, or it would add up without bound around a loop.
    np.minimum(reward, 0, out=reward, where=classes.inside & np.repeat(resting, actions))
    reward[classes.policy[rests]], reward[~allowed] = 0, -np.inf
    excess = bellman.with_reward(reward)
    excess.kind = Kind.TOTAL
    found = optimum(excess, aim)
    bellman.iterations += excess.iterations
    return h + found.v, found.policy


def _best_bias(
    bellman: Bellman, classes: Classes, gain: Floats, route: Ints | None, doubt: float, aim: float
) -> tuple[Floats, Ints, Floats, float]:
    """The bias, its policy, the gain that each row loses, and the policy's shortfall in gain.

    Rows that lose at most `doubt`, the uncertainty in the gain, are allowed at first. Such small
    losses can add up, so the resulting policy's own gain is checked. If it falls short, only the
    rows that are known to keep the gain are allowed.
    """
    allowed, actions = bellman.rows.reward > -np.inf, len(bellman.q) // bellman.n
    rests = class_range(classes.label, gain[classes.states] - classes.gain)[0] <= doubt
    loss, safe = np.zeros(len(allowed)), allowed.copy()
    if route is not None:
        loss = np.repeat(gain, actions) - _backup(bellman, loss, gain)
        safe = classes.inside.copy()
        safe[route[route >= 0]] = True
    safe.reshape(bellman.n, -1)[classes.states[rests]] = False
    safe[classes.policy[rests]] = True
    for kept in (allowed & (loss <= doubt) | safe, safe):
        try:
            v, policy = _bias(bellman, classes, gain, rests, kept, aim)
        except SolveError:
            if kept is not safe:
                continue
            raise SolveError(
                "the bias is beyond float64, as some states take too long to settle; "
                "evaluate still gives a policy's gain"
            ) from None
        shortfall = 0.0
        if route is not None or (policy[classes.states] != classes.policy).any():
            own, own_bound = optimal_gain(bellman.following(policy), aim / 4)
            shortfall = float((gain - own).max()) + own_bound
        if shortfall <= max(aim, 2 * doubt):
            break
    return v, policy, np.where(kept, 0, np.maximum(loss, 0)), shortfall


def average_optimum(bellman: Bellman, aim: float, method: str) -> Optimum:
    """The bound covers both the error of the gain and how far the policy's gain falls short."""
    classes, reward = classes_of(bellman, aim / 4, method), bellman.rows.reward
    gain, route, bound = best_of_classes(bellman, classes, aim / 4)
    if len(classes.states):
        classes = classes._replace(h=_centred(bellman, classes, aim))
    v, policy, loss, actions = classes.h, classes.policy, np.zeros(1), len(reward) // bellman.n
    if not np.array_equal(classes.inside, reward > -np.inf):
        doubt = 2 * bound + bellman.widest * EPS * float(abs(gain).max())
        v, policy, loss, shortfall = _best_bias(bellman, classes, gain, route, doubt, aim)
        bound = max(bound, shortfall)

    # An action that loses gain is worse in the long run, whatever its bias. No finite Q expresses
    # that, so its Q is just capped at the state's value less the gain that it loses.
    q = _backup(bellman, reward, v) - np.repeat(gain, actions)
    np.minimum(q, np.repeat(v, actions) - loss, out=q)
    q[policy] = v
    return Optimum(q, policy, v, bound, gain)
