"""Blackjack has no table, so it is learned by playing. The best policy loses 0.043 a hand."""

import gymnasium

import fastql as fq

blackjack = fq.Environment(gymnasium.make("Blackjack-v1"), gamma=1)
result = fq.learn(blackjack, fq.AsyncQ(lr=fq.Linear()), episodes=200_000, rng=0)
print(fq.simulate(blackjack, result, episodes=100_000, rng=1))
