"""Why a model may have no exact answer."""

from ..models.labels import about


class SolveError(ArithmeticError):
    """There is no finite answer, or it cannot be proven to the tolerance."""


class Unbounded(SolveError):
    """With gamma = 1, some total reward is infinite or has no limit."""


def overflow() -> SolveError:
    return SolveError("the values overflow float64; scale the rewards down")


def unbounded(template: str, state: int) -> Unbounded:
    """An `Unbounded` error whose message is `template`, with `{state}` filled in."""
    error: Unbounded = about(Unbounded, template, state)
    return error


def _unbounded(state: int, reason: str) -> Unbounded:
    return unbounded(
        "with gamma = 1, the total reward from state {state} is unbounded or never settles: "
        f"{reason}; use gamma < 1, a horizon or average=True",
        state,
    )


def stranded(state: int) -> Unbounded:
    return _unbounded(state, "no policy terminates from it or comes to rest at reward 0")


def endless_cycle(state: int) -> Unbounded:
    return _unbounded(state, "a cycle can be repeated for ever at no loss")
