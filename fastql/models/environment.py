"""A live Gymnasium environment, as a model."""

from typing import Any, NoReturn

from .criterion import Criterion
from .labels import Names
from .model import Model, read_available


class Environment(Model):
    """A Gymnasium environment, or a vector of them, which is learned by stepping it.

    It cannot be put into a state of one's choice, so only `AsyncQ`, `Sarsa` and `UCBQ` learn it. A
    run seeds it from `rng`, resets it, and keeps to any `info["action_mask"]`. The environments of
    a vector all feed one table. Several replicates each step a deep copy.

    Args:
        gamma: The discount; the default is 0.99.
        bins: For the numbers in a `Box` of observations: a count of equal bins between each one's
            bounds, or a list with a count or an array of edges for each. Edges are as for
            `numpy.digitize`, so n of them make n + 1 bins.
    """

    __slots__ = ("_env", "_is_vector")

    def __init__(self, env: Any, gamma: float | None = None, bins: Any = None) -> None:
        import gymnasium

        from .spaces import read_actions, read_observations

        if not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
            remedy = (
                f"gymnasium.make({env!r})" if isinstance(env, str) else "a Gymnasium environment"
            )
            raise TypeError(f"env is a {type(env).__name__}; pass {remedy}")
        self._env, self._is_vector = env, isinstance(env, gymnasium.vector.VectorEnv)
        own = "single_" * self._is_vector
        names = Names(
            read_observations(getattr(env, f"{own}observation_space"), bins),
            read_actions(getattr(env, f"{own}action_space")),
        )
        super().__init__(
            read_available(None, *map(len, names))[None], Criterion.read(gamma), None, names
        )

    @property
    def env(self) -> Any:
        return self._env

    @property
    def is_vector(self) -> bool:
        return self._is_vector

    def as_table(self) -> NoReturn:
        raise TypeError(
            "an Environment has no table to solve; use learn(model, episodes=...) for a policy, "
            "and simulate(model, policy, episodes) for what one earns; if the environment does "
            "have a table, read it with MDP.from_gymnasium(env)"
        )

    def save(self, path: Any) -> NoReturn:
        raise TypeError(
            "an Environment is code, which is never stored; save its result or its Learner"
        )
