"""CartPole, from the pole's angle and spin alone, each in eight bins. It can earn up to 500."""

import gymnasium
import numpy as np

import fastql as fq

bins = [1, 1, np.linspace(-0.2, 0.2, 7), np.linspace(-1.5, 1.5, 7)]
cartpole = fq.Environment(gymnasium.make("CartPole-v1"), bins=bins)
result = fq.learn(cartpole, fq.Sarsa(trace=0.9), iterations=100_000, rng=0)
print(fq.simulate(cartpole, result, episodes=100, rng=1).totals.mean())
