"""Checking pymdptoolbox's inputs, whose transitions are (A, S, S), and making an `MDP` of them."""

from typing import Any

import numpy as np

from ..._util import checks
from ...kernels.arrays import Flags
from ...models.criterion import Criterion
from ...models.outcomes import Outcomes
from ...models.readers.matrices import is_sparse, read_matrices
from ...models.table import MDP
from ...models.validation import SUM_TOLERANCE
from . import error


def _matrix(given: Any) -> Any:
    return given.tocsr() if is_sparse(given) else checks.floats("a matrix", given)


def isSquare(matrix: Any) -> bool:
    shape = np.shape(matrix)
    return len(shape) == 2 and shape[0] == shape[1]


def isStochastic(matrix: Any) -> bool:
    return bool(np.abs(_matrix(matrix).sum(axis=1) - 1).max() <= SUM_TOLERANCE)


def isNonNegative(matrix: Any) -> bool:
    return bool(_matrix(matrix).min() >= 0)


def checkSquareStochastic(matrix: Any) -> None:
    if not isSquare(matrix):
        raise error.SquareError(
            f"a transition matrix has shape {np.shape(matrix)}; it must be square"
        )
    if not isStochastic(matrix):
        totals = np.asarray(_matrix(matrix).sum(axis=1)).ravel()
        row = np.abs(totals - 1).argmax()
        raise error.StochasticError(f"row {row} sums to {totals[row]:.6g}; it must sum to 1")
    if not isNonNegative(matrix):
        raise error.NonNegativeError(f"a transition probability is {_matrix(matrix).min()}")


def _is_plain_array(given: Any) -> bool:
    return isinstance(given, np.ndarray) and given.dtype != object


def _transitions(given: Any) -> tuple[Any, Any]:
    """Returns the transitions twice: as a matrix for each action, and in the form `MDP` takes."""
    if _is_plain_array(given):
        if given.ndim != 3:
            raise ValueError(f"the transitions have shape {given.shape}; expected (A, S, S)")
        by_action: Any = given
    else:
        by_action = [_matrix(given[action]) for action in range(len(given))]
    shapes = {matrix.shape for matrix in by_action}
    if len(shapes) != 1:
        raise ValueError(f"the transition matrices must have one shape, but have {sorted(shapes)}")
    if not isSquare(by_action[0]):
        checkSquareStochastic(by_action[0])
    if by_action is given or not any(map(is_sparse, by_action)):
        return by_action, np.asarray(by_action).swapaxes(0, 1)
    from scipy import sparse

    stacked = sparse.vstack([m if is_sparse(m) else sparse.csr_array(m) for m in by_action], "csr")
    return by_action, stacked[np.arange(stacked.shape[0]).reshape(len(by_action), -1).T.ravel()]


def _expected(P: Any, reward: Any) -> Any:
    """One action's expected reward in each state."""
    n_states, reward = P.shape[0], _matrix(reward)
    if reward.shape in [(n_states,), (n_states, 1), (1, n_states)]:
        return (reward.toarray() if is_sparse(reward) else reward).ravel()
    if reward.shape != P.shape:
        raise ValueError(f"an action's rewards have shape {reward.shape}, for {n_states} states")
    if is_sparse(P) or is_sparse(reward):
        product = P.multiply(reward) if is_sparse(P) else reward.multiply(P)
        return np.asarray(product.sum(axis=1)).ravel()
    return np.vecdot(P, reward)


def _is_by_action(given: Any, n_states: int, n_actions: int) -> bool:
    """Whether a sequence holds one entry for each action, rather than for each state."""
    if len(given) != n_actions or not np.ndim(given[0]):
        return False
    if np.shape(given[0]) != (n_actions,):
        return True
    if n_states != n_actions or n_states == 1 or isinstance(given[0], list | tuple):
        return False  # nested lists are read like an array, as R[state][action]
    if isinstance(given, list):
        raise ValueError(
            f"the rewards are a list of {n_states} vectors, which could be by state or by action; "
            "pass an array R[state, action]"
        )
    return True  # a solver's own `R` has this form


def _rewards(given: Any, by_action: Any) -> Any:
    n_actions, n_states = len(by_action), by_action[0].shape[0]
    if is_sparse(given):
        given = given.toarray()
    if hasattr(given, "to_numpy"):
        given = given.to_numpy()
    plain = _is_plain_array(given) and given.ndim < 3
    if not plain and _is_by_action(given, n_states, n_actions):
        return np.column_stack([_expected(by_action[a], given[a]) for a in range(n_actions)])
    r = checks.floats("the rewards", given)
    if r.shape not in [(n_states,), (n_states, 1), (n_states, n_actions)]:
        raise ValueError(
            f"the rewards have shape {r.shape}; with {n_states} states and {n_actions} actions, "
            "expected (S,), (S, A) or (A, S, S)"
        )
    return r


def assigned_rewards(given: Any, n_states: int, n_actions: int) -> Any:
    """Turns a solver's attribute `R`, which is (A, S), into the (S, A) of its constructor.

    Rewards of any other form are returned as they are.
    """
    is_table = not is_sparse(given) and len(given) == n_actions and np.ndim(given[0]) == 1
    if is_table and len(given[0]) == n_states:
        return checks.floats("R", list(given)).T
    return given


def read_outcomes(transitions: Any, reward: Any) -> tuple[Outcomes, Flags]:
    by_action: Any = []
    try:
        by_action, P = _transitions(transitions)
        return read_matrices(P, _rewards(reward, by_action), None)[:2]
    except (ValueError, TypeError, IndexError) as cause:
        for action, matrix in enumerate(by_action):
            try:
                checkSquareStochastic(matrix)
            except error.Error as found:
                raise type(found)(f"action {action}: {found.message}") from None
        raise error.InvalidError(str(cause)) from cause


def read_model(transitions: Any, reward: Any, discount: float | None, horizon: int | None) -> MDP:
    return MDP.from_outcomes(*read_outcomes(transitions, reward), Criterion.read(discount, horizon))
