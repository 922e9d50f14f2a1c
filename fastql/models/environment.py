"""A live Gymnasium environment, as a model."""

import inspect
from copy import copy
from typing import Any, NoReturn, Self

from .criterion import Criterion
from .labels import Names, Renumbered
from .model import Model
from .unlisted import Unlisted
from .validation import read_available


def _require_gymnasium(env: Any) -> None:
    import gymnasium

    from .copies import layers_of

    if any(kind.__module__.partition(".")[0] == "gym" for kind in type(env).__mro__):
        raise TypeError(
            f"env is a {type(env).__name__} of the old gym package, whose interface differs; "
            "make it with gymnasium, or convert it with Shimmy's GymV26CompatibilityV0"
        )
    if not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        remedy = f"gymnasium.make({env!r})" if isinstance(env, str) else "a Gymnasium environment"
        raise TypeError(
            f"env is a {type(env).__name__}; pass {remedy}, or a function that makes one"
        )
    for layer in layers_of(env):
        try:
            inspect.signature(layer.reset).bind(seed=0)
        except TypeError:
            raise TypeError(
                f"{type(layer).__name__}.reset takes no seed; define it as reset(self, *, "
                "seed=None, options=None), and call super().reset(seed=seed) in it"
            ) from None


class Environment(Model):
    """A Gymnasium environment, or a vector of them, which is learned by stepping it.

    It cannot be put into a state of one's choice, so only algorithms that play can learn it. A
    run seeds it from `rng`, resets it, and keeps to any `info["action_mask"]`. The environments of
    a vector all feed one table.

    Args:
        env: An environment, or a function that makes one. Each of several replicates gets one of
            its own: from the function, or else as a deep copy.
        gamma: The discount; the default is 0.99.
        bins: How to discretise a `Box` of observations. A count divides the range of every entry
            into that many equal bins; a list gives a count or an array of edges for each entry.
            Edges are as for `numpy.digitize`, so n of them make n + 1 bins.
        max_states: If the space has more observations than this, or than 10^8, they are numbered
            as they are met, up to this many. The default is a million.
    """

    __slots__ = ("_env", "_is_vector", "_make")
    instead_of_table = (
        "an Environment has no table to solve; use learn(model, episodes=...) for a policy, "
        "and simulate(model, policy, episodes) for what one earns; if the environment does "
        "have a table, read it with MDP.from_gymnasium(env)"
    )

    def __init__(
        self,
        env: Any,
        gamma: float | None = None,
        bins: Any = None,
        *,
        max_states: int | None = None,
    ) -> None:
        from gymnasium.vector import VectorEnv

        from .spaces import read_actions, read_observations

        self._make = (
            env if isinstance(env, type) or (callable(env) and not hasattr(env, "step")) else None
        )
        self._env = env = env() if self._make else env
        _require_gymnasium(env)
        self._is_vector = isinstance(env, VectorEnv)
        own = "single_" * self._is_vector
        spaces = getattr(env, f"{own}observation_space"), getattr(env, f"{own}action_space")
        names = Names(read_observations(spaces[0], bins, max_states), read_actions(spaces[1]))
        meaning = Names._make(map(getattr, spaces, ["fastql_labels"] * 2, names))
        meaning = names if isinstance(names.states, Unlisted) else meaning
        available = read_available(None, *map(len, names))[None]
        super().__init__(available, Criterion.read(gamma), None, Renumbered.of(names, meaning))

    @property
    def env(self) -> Any:
        return self._env

    @property
    def is_vector(self) -> bool:
        return self._is_vector

    @property
    def has_time_limit(self) -> bool:
        from gymnasium.wrappers import TimeLimit

        from .copies import layers_of

        return any(isinstance(layer, TimeLimit) for layer in layers_of(self._env))

    def for_replicates(self, n: int) -> list[Any]:
        """A separate environment for each of n replicates."""
        from .copies import faithful_copies

        if n == 1:
            return [self._env]
        if not self._make:
            return faithful_copies(self._env, n)
        made = [self._make() for _ in range(n)]
        if len({id(env.unwrapped) for env in made}) < n:
            raise ValueError("the function gives the same environment twice; make a new one in it")
        return made

    def unshared(self) -> Self:
        other = copy(self)
        other._env = self._make() if self._make else self.for_replicates(2)[1]
        return other

    def save(self, path: Any) -> NoReturn:
        raise TypeError(
            "an Environment is code, which is never stored; save its result or its Learner"
        )
