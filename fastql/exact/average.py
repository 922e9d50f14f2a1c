"""Average reward: the gain, a policy that earns it, and the bias.

The bias is what a start is worth beyond the gain of every step. It solves a problem of total
reward, among the actions that keep the gain, in which play comes to rest in the best classes.
"""

import numpy as np

from ..kernels.arrays import Flags, Floats, Ints
from ..models.criterion import Kind
from .bellman import EPS, Bellman
from .errors import SolveError
from .gains import Classes, best_of_classes, class_range, classes_of, optimal_gain
from .optimum import Optimum, optimum


def _backup(bellman: Bellman, reward: Floats, v: Floats) -> Floats:
    """reward + P v, by row."""
    other = bellman.with_reward(reward)
    other.values[:] = v
    other.improve()
    return other.q


def _centred(bellman: Bellman, classes: Classes, aim: float) -> Floats:
    """h, less its long-run mean in each class."""
    policy = bellman.rows.first[:-1].copy()
    policy[classes.states] = classes.policy
    chain = bellman.following(policy)
    chain = chain.restricted(classes.states) if len(classes.states) < chain.n else chain
    try:
        means = classes_of(
            chain.with_reward(classes.h), max(aim, 1e-11 * float(abs(classes.h).max()))
        )
    except SolveError:  # the chain barely mixes, and any constant leaves the equations true
        return classes.h
    mean = np.full(chain.n, -np.inf)
    mean[means.states] = means.gain
    return classes.h - class_range(classes.label, mean)[1]


def _bias(
    bellman: Bellman, classes: Classes, gain: Floats, rests: Flags, allowed: Flags, aim: float
) -> tuple[Floats, Ints]:
    """The best bias of the allowed rows, and its policy. `rests` follows `classes.states`."""
    actions = len(allowed) // bellman.n
    h = np.zeros(bellman.n)
    resting = np.zeros(bellman.n, np.bool_)
    h[classes.states[rests]], resting[classes.states[rests]] = classes.h[rests], True
    reward = _backup(bellman, bellman.rows.reward, h) - np.repeat(h + gain, actions)
    # Within a class h is already optimal, and what little says otherwise must not add up.
    np.minimum(reward, 0, out=reward, where=classes.inside & np.repeat(resting, actions))
    reward[classes.policy[rests]], reward[~allowed] = 0, -np.inf
    excess = bellman.with_reward(reward)
    excess.kind = Kind.TOTAL
    found = optimum(excess, aim)
    bellman.iterations += excess.iterations
    return h + found.q[found.policy], found.policy


def _best_bias(
    bellman: Bellman, classes: Classes, gain: Floats, route: Ints | None, doubt: float, aim: float
) -> tuple[Floats, Ints, Floats, float]:
    """The bias, its policy, the gain that each row loses, and how far the policy's falls short.

    A loss too small to see can add up. So the policy's own gain is checked, and if that fails only
    the rows that are known to keep the gain are allowed.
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
    """The bound is on the gain, and on how far the policy's falls short of it."""
    classes, reward = classes_of(bellman, aim / 4, method), bellman.rows.reward
    gain, route, bound = best_of_classes(bellman, classes, aim / 4)
    if len(classes.states):
        classes = classes._replace(h=_centred(bellman, classes, aim))
    v, policy, loss, actions = classes.h, classes.policy, np.zeros(1), len(reward) // bellman.n
    if not np.array_equal(classes.inside, reward > -np.inf):
        doubt = 2 * bound + bellman.widest * EPS * float(abs(gain).max())
        v, policy, loss, shortfall = _best_bias(bellman, classes, gain, route, doubt, aim)
        bound = max(bound, shortfall)

    # An action that loses gain is worse than any bias can say, and is only put below the best.
    q = _backup(bellman, reward, v) - np.repeat(gain, actions)
    np.minimum(q, np.repeat(v, actions) - loss, out=q)
    q[policy] = v
    return Optimum(q, policy, bound, gain)
