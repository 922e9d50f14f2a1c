"""A base for objects on which a misspelt or unknown setting must not pass in silence."""

from typing import Any


class Slotted:
    """Subclasses list their attributes in `__slots__`, so assigning any other one is an error."""

    __slots__ = ("__weakref__",)

    def __getstate__(self) -> Any:
        state: Any = super().__getstate__()
        return (state[0] or {}) | state[1]

    def __setstate__(self, state: Any) -> None:
        for name, value in state.items():
            setattr(self, name, value)
