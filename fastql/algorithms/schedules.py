"""Step sizes. H is the effective horizon: 1 / (1 - gamma), or the number of stages."""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .. import kernels
from .._util import checks
from ..kernels.arrays import Floats, whole_vectors
from ..models.criterion import Criterion


class Schedule(ABC):
    @abstractmethod
    def rates(self, t: Floats, horizon: float) -> Floats:
        """The rates of iterations `t`, counted from 1, for an effective horizon."""

    def _store(self, name: str, value: float) -> None:
        object.__setattr__(self, name, value)  # as a plain number, whatever type was given

    def _finite(self, horizon: float) -> float:
        if horizon == math.inf:
            raise ValueError(
                f"{self!r} scales with 1 / (1 - gamma), so it never decays without a discount or a "
                "horizon; leave lr out, or use Polynomial"
            )
        return horizon


Rate: TypeAlias = Schedule | float | Callable[[Floats], ArrayLike]


def _rescaled(t: Floats, slope: float, offset: float = 1.0, omega: float = 1.0) -> Floats:
    """(offset + slope * t) ** -omega, with the same bits on every machine.

    It works within one array, because on a tiny model allocating another costs as much as the
    updates do.
    """
    given, loops = np.ascontiguousarray(t, np.float64), kernels.nearest()
    padded = np.empty(whole_vectors(given.size))
    loops.line_of(given, slope, offset, omega == 1, padded)
    if omega != 1:
        padded[given.size :] = 1
        loops.power(padded, -omega)
    return padded[: given.size].reshape(np.shape(t))


@dataclass(frozen=True)
class RescaledLinear(Schedule):
    """1 / (1 + c t / H): the rate of Wainwright (2019) and Li et al. (2021)."""

    c: float = 1.0

    def __post_init__(self) -> None:
        self._store("c", checks.real("c", self.c, 0, ends="()"))

    def rates(self, t: Floats, horizon: float) -> Floats:
        return _rescaled(t, self.c / self._finite(horizon))


@dataclass(frozen=True)
class Constant(Schedule):
    """eta throughout. For accuracy eps it should be of the order eps^2 / H^3."""

    eta: float

    def __post_init__(self) -> None:
        self._store("eta", checks.real("the rate eta", self.eta, 0, 1, "(]"))

    def rates(self, t: Floats, horizon: float) -> Floats:
        return np.full(np.shape(t), self.eta)


@dataclass(frozen=True)
class Linear(Schedule):
    """1 / t, with which Q-learning needs a number of samples exponential in H."""

    def rates(self, t: Floats, horizon: float) -> Floats:
        return 1 / t


@dataclass(frozen=True)
class Polynomial(Schedule):
    """1 / t^omega (Even-Dar and Mansour 2003, whose bound is best at omega = 0.8)."""

    omega: float = 0.8

    def __post_init__(self) -> None:
        self._store("omega", checks.real("omega", self.omega, 0, 1, "(]"))

    def rates(self, t: Floats, horizon: float) -> Floats:
        return _rescaled(t, 1.0, 0.0, self.omega)


@dataclass(frozen=True)
class RescaledPolynomial(Schedule):
    """1 / (1 + c t / H)^omega: a polynomial rate that first forgets q0, in about H iterations."""

    omega: float = 0.8
    c: float = 1.0

    def __post_init__(self) -> None:
        self._store("omega", checks.real("omega", self.omega, 0, 1, "(]"))
        self._store("c", checks.real("c", self.c, 0, ends="()"))

    def rates(self, t: Floats, horizon: float) -> Floats:
        return _rescaled(t, self.c / self._finite(horizon), omega=self.omega)


@dataclass(frozen=True)
class ShiftedLinear(Schedule):
    """1 / (H^2 + t / H) (Chen et al. 2020)."""

    def rates(self, t: Floats, horizon: float) -> Floats:
        return _rescaled(t, 1 / self._finite(horizon), horizon * horizon)


@dataclass(frozen=True)
class _Theorem1(Schedule):
    iterations: int
    c: float = 1.0
    log_power: float = 2.0

    def __post_init__(self) -> None:
        self._store("iterations", checks.count("iterations", self.iterations, 2))
        self._store("c", checks.real("c", self.c, 0, ends="()"))
        self._store("log_power", checks.real("log_power", self.log_power, 0))

    def _slope(self, horizon: float) -> float:
        return self.c / math.log(self.iterations) ** self.log_power / self._finite(horizon)


class Theorem1Rescaled(_Theorem1):
    """1 / (1 + c t / (H log^2 T)) for T `iterations`: the upper rate of Li et al.'s Theorem 1.

    The paper gives no value for c, so no choice of it carries the theorem's guarantee. Later
    versions of the paper have `log_power=3`.
    """

    def rates(self, t: Floats, horizon: float) -> Floats:
        return _rescaled(t, self._slope(horizon))


class Theorem1Constant(_Theorem1):
    """1 / (1 + c T / (H log^2 T)) throughout: the lower rate. See `Theorem1Rescaled`."""

    def rates(self, t: Floats, horizon: float) -> Floats:
        return np.full(np.shape(t), 1 / (1 + self._slope(horizon) * self.iterations))


def default_rate(criterion: Criterion, scaled: Schedule) -> Schedule:
    """`scaled`, unless H is infinite. Episodes may then have any length, so the rate omits H."""
    return Polynomial(0.6) if criterion.effective_horizon == math.inf else scaled


def check_rate(lr: Any) -> None:
    if isinstance(lr, type):
        raise TypeError(f"lr is the class {lr.__name__}; call it, as in {lr.__name__}(...)")
    if lr is not None and not isinstance(lr, Schedule) and not callable(lr):
        if not isinstance(lr, numbers.Real):
            raise TypeError(f"lr must be a schedule, a number or a function of t, not {lr!r}")
        checks.real("lr", lr, 0, 1, "(]")


def evaluate(lr: Rate, t: Floats, horizon: float, name: str = "lr", zero: bool = False) -> Floats:
    """The values of a schedule, a number or a function, checked to lie in (0, 1], or [0, 1]."""
    if isinstance(lr, Schedule):
        given: Any = lr.rates(t, horizon)
        if type(lr).__module__ == __name__:
            return given
    else:
        try:
            given = lr(t.copy()) if callable(lr) else lr
        except Exception as error:
            error.add_note(
                f"{name} is called with a float array of t: use np.maximum, np.where and the like"
            )
            raise
    rates = checks.floats(f"the result of {name}", given)
    if rates.shape not in ((), t.shape):
        raise ValueError(f"{name} gave shape {rates.shape} for {len(t)} values of t; give one each")
    rates = np.ascontiguousarray(np.broadcast_to(rates, t.shape))
    good = ((rates >= 0) if zero else (rates > 0)) & (rates <= 1)
    if not good.all():
        at = good.argmin()
        interval = "[0, 1]" if zero else "(0, 1]"
        refusal = ValueError(
            f"{name} gave {rates[at]} at t = {t[at]:.0f}; it must lie in {interval}"
        )
        # Callers that evaluate rates in advance read this to find how far they are valid.
        vars(refusal)["count"] = int(t[at])
        raise refusal
    return rates
