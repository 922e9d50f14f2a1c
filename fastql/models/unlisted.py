"""States that are not listed in advance, but numbered as they are met."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from .._util import checks
from ..kernels.arrays import Flags
from .index import Index
from .labelled import mask_in
from .labels import MAX_STATES, Listed, plain
from .observations import Bins, leaves

DEFAULT_LIMIT = 1_000_000


class Unlisted(Listed):
    """The states that have been met, in that order. A model's holds only those that it starts in.

    Args:
        size: For observations, how many numbers or texts each has. Its label is a tuple of them.
        bins: By place in that tuple, the bins of any number that has them.
        masked: Whether some actions are unavailable in some states.
    """

    # A simulator's function from a state to its actions, which is never saved or pickled.
    available: Callable[[Any], Any] | None = None

    def __init__(
        self, labels: Iterable[Any] = (), limit: int | None = None, size: int = 0,
        bins: dict[int, Bins] | None = None, masked: bool = False,
    ) -> None:  # fmt: skip
        super().__init__("states", labels)
        self._labels = list(self._labels)
        self.limit = DEFAULT_LIMIT if limit is None else checks.count("max_states", limit, 1)
        self.limit = min(self.limit, MAX_STATES)
        self.size, self.bins, self.masked = size, bins or {}, masked
        if len(self) > self.limit:
            raise ValueError(f"max_states is {self.limit}, but {len(self)} are there at once")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"available": None}

    def copy(self) -> Self:
        other = copy(self)
        other._labels, other.numbers = self._labels.copy(), self.numbers.copy()
        other.available = self.available
        return other

    def label_of(self, state: Any) -> Any:
        if not self.size:
            try:
                hash(state)
            except TypeError:
                raise TypeError(
                    f"the state {state!r} must be hashable, as a tuple is and a list or an array "
                    "is not"
                ) from None
            return state
        values: list[Any] = []
        for part in leaves(state):
            values += part.ravel().tolist() if isinstance(part, np.ndarray) else [plain(part)]
        if len(values) != self.size:
            raise ValueError(
                f"the observation has {len(values)} entries, and should have {self.size}"
            )
        for place, bins in self.bins.items():
            values[place] = bins.label_of(values[place])
        return tuple(values)

    def index(self, label: Any, *_: Any) -> int:
        return super().index(self.label_of(label))

    def number(self, state: Any) -> int:
        """The state's number, which is the next one if it is new."""
        if (found := self.numbers.get(label := self.label_of(state))) is not None:
            return found
        if label != label or (type(label) is tuple and any(x != x for x in label)):
            raise ValueError(f"the state {label!r} holds NaN, so it could never be met again")
        if len(self) == self.limit:
            raise ValueError(
                f"more than {self.limit:,} states were met, such as {plain(label)!r:.200}; keep "
                "counters, times and real numbers out of the state, or raise max_states"
            )
        self._labels.append(label := plain(label))
        self.numbers[label] = len(self) - 1
        return len(self) - 1

    def actions_in(self, state: Any, actions: Sequence[Any]) -> Flags:
        """Which actions `available` gives in this state, or all if there is no such function."""
        if self.available is None:
            return np.ones(len(actions), np.bool_)
        given = self.available(state)
        flags = mask_in(state, given, Index("an available action", actions))
        if not flags.any():
            raise ValueError(
                f"available gives no action in the state {state!r}; if episodes end there, have "
                "step return terminated=True on the way in"
            )
        return flags

    def first_allowed(self, state: Any, actions: Sequence[Any], mask: Flags | None) -> Any:
        """What a policy does in a state that was never met."""
        if mask is None and self.masked and self.available is None:
            raise ValueError(
                f"the state {state!r:.200} was never met, so its actions are unknown; give mask="
            )
        allowed = self.actions_in(state, actions) & (True if mask is None else mask)
        if not allowed.any():
            raise ValueError(f"mask allows none of the actions of the state {state!r:.200}")
        return actions[int(allowed.argmax())]
