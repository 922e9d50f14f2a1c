"""Reading the transition table of a Gymnasium environment."""

import inspect
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._util import checks
from ...kernels.arrays import Flags, Floats, Ints
from ..containers import is_blank
from ..labels import MAX_STATES, Names, read_labels
from ..outcomes import Outcomes
from .columns import LARGEST_ACTION, read_transitions

LIBRARIES = ("gymnasium", "gym", "stable_baselines3")
# The wrappers of those libraries that pass on observations, actions and rewards as they are.
TRANSPARENT = (
    "Wrapper", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Autoreset", "Monitor",
    "RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering",
)  # fmt: skip
LEARN_FROM_STEPS = "learn from its steps with fastql.Environment(env)"


def _has_own(layer: Any, name: str) -> bool:
    """Whether this layer itself has the attribute. `hasattr` would find forwarded ones too."""
    return inspect.getattr_static(layer, name, None) is not None


def _layers(env: Any) -> list[Any]:
    """The wrappers from the outside in, and then the environment itself."""
    layers, innermost = [env], getattr(env, "unwrapped", env)
    while layers[-1] is not innermost:
        layers.append(getattr(layers[-1], "env", innermost))
    return layers


def _from_library(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in LIBRARIES


def _follows_table(layer: Any, has_table: bool) -> bool:
    """Whether this layer's `step` and `reset` are known to do what the table says."""
    kinds = type(layer).__mro__
    # A class that defines its own table is trusted. One that derives from Gymnasium's toy-text
    # environments inherits their table, so it must not override `step` or `reset`.
    if has_table and not any(".toy_text." in kind.__module__ for kind in kinds):
        return True
    authors = [next((k for k in kinds if name in vars(k)), None) for name in ("step", "reset")]
    return all(
        _from_library(kind) and (has_table or kind.__name__ in TRANSPARENT)
        for kind in filter(None, authors)
    )


def _table_and_start(env: Any) -> tuple[Any, Any]:
    layers = _layers(env)
    owner = next((layer for layer in layers if _has_own(layer, "P")), None)
    if owner is None:
        raise ValueError(
            f"{type(layers[-1]).__name__} has no transition table (env.unwrapped.P); "
            + LEARN_FROM_STEPS
        )
    for layer in layers[: layers.index(owner) + 1]:
        if not _follows_table(layer, layer is owner):
            raise ValueError(
                f"{type(layer).__name__} has its own step or reset, so the transition table may "
                f"describe another problem; {LEARN_FROM_STEPS}, or, if the table is still right, "
                f"pass {'env.unwrapped.P, with start=' if layer is owner else 'env.unwrapped'}"
            )
    if getattr(owner, "fickle_passenger", False):
        raise ValueError(
            "fickle_passenger=True is not reflected in Taxi's transition table, which would "
            f"describe another problem; turn it off, or {LEARN_FROM_STEPS}"
        )
    name = "initial_state_distrib"
    return owner.P, next((getattr(layer, name) for layer in layers if _has_own(layer, name)), None)


def _entries(table: Any) -> Any:
    return table.items() if isinstance(table, Mapping) else enumerate(table)


def _numbered(name: str, labels: Floats, known: Floats) -> tuple[Ints, int]:
    """The numbers as array indices, and the array length that the `known` ones need.

    Negative numbers count from the end, as in NumPy.
    """
    size = int(max(known.max(initial=-1), -1) + 1 - known.min(initial=0))
    wrapped = np.where((labels < 0) & (labels >= known.min(initial=0)), labels + size, labels)
    return checks.indices(name, wrapped, min(size, MAX_STATES)), size


def _has_labels(table: Any) -> bool:
    """Whether the table's keys are labels. Only small whole numbers with few gaps are indices."""
    keys = [
        (state, action) for state, actions in _entries(table) for action, _ in _entries(actions)
    ]
    if not all(isinstance(key, numbers.Real) and key % 1 == 0 for pair in keys for key in pair):
        return True
    states, actions = (set(column) for column in zip(*keys, strict=True)) if keys else ({0}, {0})
    spread = max(states) - min(states) >= 2 * len(states)
    return spread or max(states) - len(states) > LARGEST_ACTION or max(actions) > LARGEST_ACTION


def read_gymnasium(env: Any) -> tuple[Outcomes, Flags, Names, Any]:
    """The outcomes, the available actions, the labels and the start distribution, if there is one.

    Observations and actions keep their numbers, so `policy[observation]` is right for a `Discrete`
    space with any `start`.
    """
    if isinstance(env, str):
        raise TypeError(f"env is a string; pass gymnasium.make({env!r})")
    table, start = (env, None) if isinstance(env, Mapping | list | tuple) else _table_and_start(env)
    listed = [
        (state, action, following, p, reward, terminated)
        for state, actions in _entries(table)
        for action, outcomes in _entries(actions)
        for p, following, reward, terminated in outcomes
    ]
    if _has_labels(table):
        given: Any = [*map(list, zip(*listed, strict=True))]
        # Passing the labels explicitly skips the check for near-duplicate spellings, since a dict's
        # keys are distinct on purpose.
        met = {x for x in {*given[0], *given[2]} if not is_blank(x)} - ({-1} - {*given[0]})
        given += [read_labels("the labels", labels) for labels in (met, set(given[1]))]
        return *read_transitions(*given), start
    s, a, following, p, r, ends = checks.floats("env.P", listed).reshape(-1, 6).T
    labels = np.sort(checks.finite("env.P's states", [state for state, _ in _entries(table)]))
    states, n_states = _numbered("state", labels, labels)
    columns: Any = [
        _numbered("state", s, labels)[0], _numbered("action", a, a)[0],
        _numbered("next_state", following, labels)[0], p, r, ends,
    ]  # fmt: skip
    if len(listed) and n_states > len(labels) == np.ptp(labels) + 1:
        # The numbers below the space's start become states that nothing leads to.
        checks.fits_in_memory(f"{n_states:,} states", 200 * n_states, "number them from 0")
        unused = np.setdiff1d(np.arange(n_states), states)
        fillers = np.broadcast_arrays(unused, columns[1].min(), unused, 1.0, 0.0, 1.0)
        columns = [np.append(*pair) for pair in zip(columns, fillers, strict=True)]
    if start is not None and np.shape(start) == labels.shape:
        start = np.bincount(states, start, n_states)
    state, action, target, chance, reward, ended = columns
    read = read_transitions(state, action, target, chance, reward, ended, range(n_states), None)
    return *read, start
