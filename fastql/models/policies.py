"""Reading a policy, and building the one-action table that results from following it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._util import checks
from ..kernels.arrays import Flags, Floats, Ints
from .cells import Cells
from .containers import columns_of, is_column, is_default, is_frame, pandas_index
from .index import ABSENT, Index
from .labelled import axes_of, each_stage, is_answer, policy_of_answer
from .labels import Names, is_numbered, plain
from .outcomes import Outcomes, positions
from .validation import SUM_TOLERANCE, read_distributions, unavailable


def _weights(policy: Any, available: Flags, shape: tuple[int, ...], names: Names, name: str) -> Any:
    """Action probabilities from a labelled policy, whose entries are actions or distributions."""
    axes = axes_of(names)
    actions = axes[1]

    def row(state: Any, entry: Any) -> Any:
        listed = isinstance(entry, list) or (isinstance(entry, np.ndarray) and entry.ndim)
        if listed or isinstance(entry, Mapping) or is_column(entry):
            return None
        if actions.find(entry) == ABSENT:
            actions.of(entry, f"{name}'s action in state {state!r}")
        return {plain(entry): 1}

    index = pandas_index(policy)
    headings = [*dict(columns_of(policy) if is_frame(policy) else ()), *getattr(index, "names", ())]
    if len(shape) == 3 and "stage" in headings:
        axes.insert(0, Index("stage", range(shape[0])))
    weights = Cells(name, policy, axes, "action", row).array(len(axes), needed=False)
    has = available.any(axis=0)
    # A state that the policy leaves out takes its only available action, if it has just one.
    weights += has * (~weights.any(axis=-1) & (has.sum(axis=1) == 1))[..., None]
    wrong = ~(abs(weights.sum(axis=-1) - 1) <= SUM_TOLERANCE) | (weights < 0).any(axis=-1)
    if wrong.any():
        empty = not weights[wrong][0].any()
        fault = "has no action" if empty else "has chances that are no distribution"
        raise ValueError(f"{name} {fault} for state {names.states[np.argwhere(wrong)[0, -1]]!r}")
    return weights


def _holds_labels(policy: Any, names: Names) -> bool:
    """Whether a list or an array holds text or tuples, which cannot be positions."""
    if isinstance(policy, np.ndarray) and policy.dtype.kind not in "UO":
        return False
    kinds = (str, tuple) if isinstance(names.actions[0], tuple) else str
    return isinstance(policy, list | tuple | np.ndarray) and any(
        isinstance(x, kinds) for x in policy
    )


def as_array(
    policy: Any, available: Flags, shape: tuple[int, ...], names: Names, name: str = "policy"
) -> Any:
    """A policy in the model's order. Numbers in a list or an array are positions, never labels."""
    if type(policy) is np.ndarray and policy.dtype.kind in "iuf":
        return policy
    if is_answer(policy):
        return policy_of_answer(name, policy, names, available)
    if is_column(policy) and is_numbered(names.actions) and is_numbered(names.states):
        # Labels equal positions here, so reading by label, which is 30 times slower, is skipped.
        index, array = pandas_index(policy), np.asarray(policy)
        if (
            (index is None or is_default(index))
            and array.dtype.kind in "iu"
            and array.shape == shape[-2:-1]
        ):
            return array
    if _holds_labels(policy, names):
        return _weights(policy, available, shape, names, name)
    return each_stage(policy, lambda one: _weights(one, available, shape, names, name))


def read_choices(
    available: Flags, shape: tuple[int, ...], names: Names, given: Any, name: str = "policy"
) -> Any:
    """Checks an array from `as_array`. Returns actions, (1, S), or probabilities, (1, S, A).

    The first axis has H entries instead if the policy varies by stage.
    """
    by_pair, by_state = (shape[-2:], shape), (shape[-2:-1], shape[:-1])
    with names.in_errors():
        # Where (H, S) equals (S, A), integers are actions and floats are probabilities.
        if given.shape in by_state and (given.shape not in by_pair or given.dtype.kind in "iu"):
            chosen = checks.indices(name, given, shape[-1]).reshape(-1, shape[-2])
            if np.count_nonzero(available) < available.size:
                has = np.take_along_axis(available, chosen[..., None], axis=2)[..., 0]
                if not has.all():
                    stage, state = np.argwhere(~has)[0]
                    raise unavailable(name, state, chosen[stage % len(chosen), state])
            return chosen
        if given.shape in by_pair:
            if len(available) > 1 and given.ndim == 2:  # its actions must be there at every stage
                available = np.asarray(available.all(axis=0))
            return read_distributions(name, given, available).reshape(-1, *shape[-2:])
    actions, chances = (" or ".join(map(str, dict.fromkeys(x))) for x in (by_state, by_pair))
    raise ValueError(
        f"{name} has shape {given.shape}; expected actions of shape {actions}, or probabilities "
        f"of shape {chances}"
    )


def one_hot(actions: Ints, n_actions: int) -> Floats:
    return np.asarray(actions[..., None] == np.arange(n_actions), np.float64)


def as_chances(choices: Any, n_actions: int) -> Floats:
    """Probabilities, from either form that `read_choices` returns."""
    return one_hot(choices, n_actions) if choices.ndim == 2 else choices


def read_policy(
    available: Flags, shape: tuple[int, ...], names: Names, policy: Any, name: str = "policy"
) -> Floats:
    """Action probabilities, as (1, S, A), or as (H, S, A) if the policy varies by stage."""
    given = np.asarray(as_array(policy, available, shape, names, name))
    return as_chances(read_choices(available, shape, names, given, name), shape[-1])


def state_by_state(policy: Any, actions: Sequence[Any]) -> Callable[[Any, Flags], Flags]:
    """For states that are not listed: from one and its allowed actions, a flag for the policy's."""
    if not (is_answer(policy) or isinstance(policy, Mapping) or callable(policy)):
        raise TypeError(
            "the states are not listed, so policy must be a result, a dict or a function"
        )
    index = Index("the policy's action", actions)

    def chosen(state: Any, allowed: Flags) -> Flags:
        if is_answer(policy):
            action = policy.act(state, mask=dict(zip(actions, allowed.tolist(), strict=True)))
        elif isinstance(policy, Mapping) and state not in policy:
            raise ValueError(f"policy has no action for state {state!r}")
        else:
            action = policy[state] if isinstance(policy, Mapping) else policy(state)
        if not allowed[number := index.of(action)]:
            raise ValueError(f"policy takes {action!r} in state {state!r}, where it is unavailable")
        return np.asarray(np.arange(len(actions)) == number)

    return chosen


def follow(outcomes: Outcomes, weights: Floats) -> Outcomes:
    """The table under a policy. Each state's one row mixes the outcomes of its actions.

    Each outcome keeps its own reward.
    """
    chosen = np.flatnonzero(weights)
    start, at = positions(outcomes.start, chosen % len(outcomes.mean_reward))
    width = np.diff(start)
    return Outcomes.from_list(
        np.repeat(chosen // weights.shape[-1], width),
        outcomes.target[at],
        outcomes.p[at] * np.repeat(weights.ravel()[chosen], width),
        outcomes.each_reward()[at],
        np.ones(weights.shape[:-1], np.bool_),
    )
