"""A training loop that owns its environment, with action masks."""

import gymnasium as gym

import fastql as fq

env = gym.make("Taxi-v4")
table = fq.QTable(env.observation_space.n, env.action_space.n, gamma=0.99, lr=0.5, rng=0)

state, info = env.reset(seed=0)
for _ in range(100_000):
    action = table.act(state, epsilon=0.1, mask=info["action_mask"])
    next_state, reward, terminated, truncated, info = env.step(action)
    table.update(state, action, reward, next_state, terminated, next_mask=info["action_mask"])
    state = next_state
    if terminated or truncated:
        state, info = env.reset()

total = 0
for episode in range(200):
    (state, info), over = env.reset(seed=episode), False
    while not over:
        state, reward, terminated, truncated, info = env.step(
            table.act(state, mask=info["action_mask"])
        )
        total, over = total + reward, terminated or truncated
print(f"The greedy policy earns {total / 200:.1f} an episode; the best possible mean is 7.9.")
