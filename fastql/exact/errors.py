"""Why a model may have no exact answer."""

from ..models.labels import about


class SolveError(ArithmeticError):
    """There is no finite answer, or it cannot be proven to the tolerance."""


class Unbounded(SolveError):
    """With gamma = 1, some total reward is infinite or has no limit."""


class Stranded(Unbounded):
    """From some state, every policy may go on for ever without coming to rest."""


def overflow() -> SolveError:
    return SolveError("the values overflow float64; scale the rewards down")


def unbounded(template: str, state: int, kind: type = Unbounded) -> Unbounded:
    """An `Unbounded` error whose message is `template`, with `{state}` filled in."""
    error: Unbounded = about(kind, template, state)
    return error


def _unbounded(state: int, reason: str, kind: type = Unbounded) -> Unbounded:
    return unbounded(
        "with gamma = 1, the total reward from state {state} is unbounded or never settles: "
        f"{reason}; use gamma < 1, a horizon or average=True",
        state,
        kind,
    )


def stranded(state: int) -> Unbounded:
    return _unbounded(state, "no policy terminates from it or comes to rest at reward 0", Stranded)


def endless_cycle(state: int) -> Unbounded:
    return _unbounded(state, "a cycle can be repeated for ever at no loss")
