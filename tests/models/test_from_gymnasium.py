"""`from_gymnasium` reads the table of the problem that the environment really poses."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv

import fastql as fq


def value(env):
    model = fq.MDP.from_gymnasium(env, 0.99)
    return model.start_value(fq.solve(model))


class Shaped(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.P = {
            state: [[(p, t, r or (-1 if end else -0.01), end) for p, t, r, end in outcomes]
                    for outcomes in actions.values()]
            for state, actions in env.unwrapped.P.items()
        }  # fmt: skip


def test_a_wrapper_with_its_own_table():
    shaped = Shaped(gym.make("FrozenLake-v1"))
    assert value(wrappers.TimeLimit(shaped, 9)) == pytest.approx(0.084052, abs=1e-6)


def test_time_limits_and_recorders_pass():
    env = wrappers.RecordEpisodeStatistics(gym.make("FrozenLake-v1", max_episode_steps=5))
    assert value(env) == pytest.approx(0.5420259320)


class Windy(FrozenLakeEnv):
    def step(self, action):
        return super().step(0)


@pytest.mark.parametrize(
    ("wrap", "name"),
    [(lambda env: wrappers.TransformReward(env, lambda r: r - 1), "TransformReward"),
     (lambda env: wrappers.TimeLimit(wrappers.StickyAction(env, 0.5), 9), "StickyAction"),
     (lambda env: Windy(), "Windy")],
)  # fmt: skip
def test_whatever_may_change_the_problem_is_refused_by_name(wrap, name):
    with pytest.raises(ValueError, match=f"{name} has its own step"):
        value(wrap(gym.make("FrozenLake-v1")))


@pytest.mark.parametrize("start", [1, -1])
def test_spaces_that_do_not_start_at_zero(start):
    """Action 2 moves on, and leaving the second state pays 1."""
    first, second = start, start + 1
    env = gym.Env()
    env.initial_state_distrib = np.array([1.0, 0.0])
    env.P = {
        first: {1: [(1.0, first, 0, False)], 2: [(1.0, second, 0, False)]},
        second: {1: [(1.0, first, 0, False)], 2: [(1.0, second, 1, True)]},
    }
    policy = fq.solve(fq.MDP.from_gymnasium(env)).policy
    assert policy[first] == policy[second] == 2
    assert value(env) == pytest.approx(0.99)


def test_advice_is_safe_to_follow():
    with pytest.raises(ValueError, match="Environment") as blackjack:
        value(gym.make("Blackjack-v1"))
    assert "Simulator" not in str(blackjack.value)
    with pytest.raises(ValueError, match="leave out the actions that lead to it"):
        fq.MDP.from_transitions(0, 0, 1, 1, -5)


def test_the_ways_round_a_refusal_keep_a_start():
    wrapped = wrappers.StickyAction(gym.make("FrozenLake-v1"), 0.5)
    from_table = fq.MDP.from_gymnasium(Windy().P, start=0)
    assert from_table.start_value(fq.solve(from_table)) == value(wrapped.unwrapped)
