"""The optimal reward per step, as the limit of discounted problems."""

from typing import NamedTuple

from .. import kernels
from .._util.threads import Team
from ..kernels.arrays import Floats, Ints
from ..models.criterion import Kind
from ..models.table import MDP
from .bellman import Bellman, rows_of_stage
from .errors import SolveError
from .discounted import solve_discounted
from .solver import in_proportion


class Average(NamedTuple):
    gain: float
    bias: Floats  # relative to the last state
    policy: Ints
    iterations: int


def solve_average(mdp: MDP, tolerance: float) -> Average:
    """The gain, and a policy that earns it, to within the tolerance. The model may not terminate.

    For any h, the optimal gain and that of the greedy policy lie between the least and the greatest
    entry of T h - h (Odoni 1969). Discounted values give an h for which those are close, and unlike
    undiscounted sweeps they converge on periodic chains too.
    """
    rows, widest, iterations = rows_of_stage(mdp), mdp.outcomes.widest, 0
    with Team(None) as team:
        plain = Bellman(
            rows._replace(gamma=1.0), Kind.TOTAL, widest, False, kernels.load("auto"), team
        )
        tolerance = in_proportion(tolerance, plain)
        for leak in (1e-6, 1e-8, 1e-10, 1e-12):
            near = Bellman(
                rows._replace(gamma=1 - leak), Kind.DISCOUNTED, widest, False, plain.kernels, team
            )
            near.values[:] = plain.values
            solve_discounted(near, tolerance / 100 / leak, "auto", warm=True)
            plain.values[:] = near.new[1:] - near.new[-1]
            plain.improve()
            iterations += near.iterations
            if plain.high - plain.low + 2 * plain.noise <= tolerance:
                gain = (plain.low + plain.high) / 2
                return Average(gain, plain.values, plain.policy % mdp.n_actions, iterations)
    raise SolveError(
        f"no one average reward fits all states to within {tolerance:g}: it depends on where play "
        "starts, or the tolerance is too small for float64; use a discount below 1"
    )
