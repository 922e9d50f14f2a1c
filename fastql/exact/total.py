"""Optimal total reward: gamma = 1, with terminations or absorbing states.

The proof is a guess that one backup confirms (Hartmanns and Kaminski 2020). Suppose that no backup
changes v by more than a quarter of a margin m. Give each action its advantage plus m as a reward,
and let e solve that model roughly. Then v + e is strictly above its own backup, and so above V*,
while v - e is below its backup under the greedy policy, which therefore earns at least that.
The size of e is about m times the length of the longest episodes that nearly optimal play allows.
"""

import numpy as np

from ..kernels.arrays import Floats, Ints
from .bellman import EPS, UNDERFLOW, Bellman
from .descent import Found, descend
from .equations import MOST_FILL, Equations
from .errors import endless_cycle, overflow
from .graph import Graph
from .long_episodes import solve_in_integers
from .ordering import Ordered

USUAL_STEPS = 1e4  # a guess at an episode's length, which sets how far the first search goes
MOST_CORRECTIONS = 3
MOST_STEPS = 1e13  # with longer episodes, float64 is too coarse to confirm e


def _size(x: Floats) -> float:
    return float(max(x.max(), -x.min()))


def _search(
    model: Ordered, bellman: Bellman, method: str, goal: float, policy: Ints | None = None
) -> Found:
    """Moves `bellman` near to its optimum, unless the search finds a cycle that loses nothing.

    If a policy is given, the search starts from it and from values of 0.
    """
    v0 = None if policy is None else np.zeros(bellman.n + 1)
    found = descend(model, bellman.rows.reward, bellman.team, method, goal, v0=v0, policy=policy)
    if found.cycle is None:
        if found.too_large:
            raise overflow()
        bellman.v = found.v
        bellman.improve()
        bellman.iterations += found.sweeps
    return found


def _require_loss(model: Ordered, main: Bellman, found: Found) -> None:
    """Raises `Unbounded` if the search found a cycle, and the true rewards lose nothing on it.

    The search used altered rewards, under which a cycle with a tiny true cost can seem to gain.
    """
    if found.cycle is not None:
        component = model.bounds.searchsorted(found.cycle, "right")
        lo, hi = model.bounds[component - 1 : component + 1].tolist()
        equations = Equations(model.rows, found.policy, lo, hi, main.v, main.team, MOST_FILL)
        equations.remove_states()
        if (state := equations.cycle_at_no_loss()) is not None:
            raise endless_cycle(model.given_state(lo + state))


def _margin(bellman: Bellman, rounding: float = 0.0) -> float:
    """The margin m of the proof. `rounding` bounds the error in the rewards."""
    residual = max(bellman.high, -bellman.low) + bellman.noise + rounding
    return float(4 * residual + 100 * UNDERFLOW)


def _proven_error(model: Ordered, bellman: Bellman, rounding: float = 0.0) -> tuple[float, Found]:
    """A bound on the error of v, or infinity if none is proven; and the result of solving for e.

    It overwrites `bellman.q`.
    """
    margin = _margin(bellman, rounding)
    # Rewards are clipped from below at `least`. That is safe, since it can only make e larger.
    reward, least = bellman.q, -4 * MOST_STEPS
    bellman.kernels.rescale_advantages(model.rows.first, bellman.v, margin, least, reward)
    steps, zeros = bellman.with_reward(reward), np.zeros(bellman.n + 1)
    found = descend(model, reward, bellman.team, "auto", 0.3, 0, MOST_STEPS, zeros, bellman.policy)
    if found.cycle is not None or found.too_large:
        return np.inf, found
    steps.v = found.v
    steps.improve()
    confirmed = steps.high + steps.noise < 0.49
    return margin * float(found.v.max()) * (1 + 4 * EPS) if confirmed else np.inf, found


def _optimum(
    model: Ordered, main: Bellman, aim: float, method: str, sharp: bool
) -> tuple[Floats, Ints, float]:
    """The values, a policy and the bound, from the first of three precisions that proves `aim`.

    These are float64, float64 with a correction that doubles its digits, and Python's integers.
    """
    found = _search(model, main, method, 0.0 if sharp else aim / USUAL_STEPS)
    if found.cycle is not None:
        raise endless_cycle(model.given_state(found.cycle))
    policy = found.policy  # the greedy policy may differ from it through rounding alone
    # Some episodes must last at least (largest value / largest reward) steps. The bound is about
    # the margin times their length, so a proof is tried only if that product is within the aim.
    steps = main.size / (_size(model.rows.reward) or 1.0)
    hopeful = _margin(main) * steps <= aim
    if hopeful and (bound := _proven_error(model, main)[0]) <= aim:
        return main.values, main.policy, bound

    aim = max(aim, EPS * main.size)
    # If the first proof was not even tried, a rough correction will probably do.
    for _ in range(MOST_CORRECTIONS):
        advantage, rounding = main.advantages()
        correction = main.with_reward(advantage)
        goal = max(rounding / 4, 0 if hopeful else aim / steps / 100)
        found = _search(model, correction, method, goal, policy)
        if found.cycle is not None:
            break
        policy = found.policy
        main.iterations += correction.iterations
        main.v += correction.v
        if _margin(correction, rounding) * steps <= aim:
            bound, found = _proven_error(model, correction, rounding)
            if bound <= aim:
                return main.values, correction.policy, bound + EPS * (main.size + correction.size)
            if bound == np.inf and hopeful:
                break
        hopeful = True
    _require_loss(model, main, found)
    return solve_in_integers(model, main, policy, aim)


def _given_policy(bellman: Bellman, model: Ordered, policy: Ints) -> Ints:
    """Translates a policy of the ordered model to the rows of the given one.

    In a merged zero-reward region, one state has the chosen row, which leaves the region or rests.
    The region's other states head for that state by moves of zero reward.
    """
    chosen = model.origin[policy][model.number]
    if len(policy) < bellman.n:
        rows, graph = bellman.rows, Graph(bellman.rows)
        elsewhere = np.append(model.number, -1)[rows.target] != np.repeat(
            model.number[graph.owner], np.diff(rows.start)
        )
        leaves = np.empty(len(rows.reward))
        bellman.kernels.row_totals(rows.start, elsewhere.astype(np.float64), leaves)
        graph.head_for(
            graph.owner[model.origin[policy]] + 1, chosen, (rows.reward == 0) & (leaves == 0)
        )
    return chosen


def solve_total(
    bellman: Bellman, aim: float, method: str, sharp: bool
) -> tuple[Floats, Ints, Floats, float]:
    """Q by row, the rows of a policy that earns it, V, and a bound on the error.

    `sharp` asks for each value to full relative precision, however small it is.
    """
    model = bellman.ordered
    main = bellman.derived(model.rows, model.origin)
    v, policy, bound = _optimum(model, main, aim / 2, method, sharp)
    np.take(v, model.number, out=bellman.values, mode="clip")
    bellman.improve()
    bellman.iterations += main.iterations
    return bellman.q, _given_policy(bellman, model, policy), bellman.new[1:], bound + bellman.noise
