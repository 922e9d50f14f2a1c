"""The trajectory algorithms as the textbook writes them, in plain Python, on fastql's words."""

import math
from collections import defaultdict

import numpy as np
import oracle

import fastql as fq

LOW = 2**32


def at(rate, t):
    return float(rate(np.float64(t))) if callable(rate) else rate


class Agent:
    """Tables are indexed by a node, which is (stage, state), and an action."""

    def __init__(self, algorithm, gamma, available, q0=0.0, horizon=math.inf):
        self.algorithm, self.gamma, self.horizon = algorithm, gamma, horizon
        self.allowed = np.array(available)
        self.q = np.where(available, q0, -np.inf)
        self.halves = [self.q.copy(), self.q.copy()]
        self.hopes = np.where(available, getattr(algorithm, "upper", 0.0), -np.inf)
        self.visits, self.rates = np.zeros(self.q.shape, int), {}
        self.traces, self.seen = defaultdict(dict), {}
        self.steps = self.age = 0
        self.returns, self.lengths = [], []
        self.optimist = isinstance(algorithm, fq.UCBQ)
        self.on_policy = isinstance(algorithm, fq.Sarsa)
        self.samples_next = self.on_policy and not algorithm.expected
        self.double = getattr(algorithm, "double", False)
        self.planning = getattr(algorithm, "planning", 0)
        self.words = 3 + (self.planning or self.double or self.samples_next)

    def row(self, node, table=None):
        return np.where(self.allowed[node], (self.q if table is None else table)[node], -np.inf)

    def counted(self, by, pair=None):
        if by == "visit":
            return self.visits[pair]
        return (self.steps if by == "step" else len(self.returns)) + 1

    def epsilon(self):
        return at(self.algorithm.epsilon or 0, self.counted(self.algorithm.epsilon_by))

    def choose(self, node, word, epsilon):
        if (behavior := self.algorithm.behavior) is not None:
            options = np.flatnonzero(behavior[node[1]])
            return options[oracle.pick(behavior[node[1], options], word)]
        row = self.row(node, self.hopes if self.optimist and len(self.returns) % 8 < 7 else None)
        options = np.flatnonzero(row > -np.inf if word // LOW < epsilon * LOW else row == row.max())
        return options[(word % LOW) * len(options) // LOW]

    def future(self, following, next_action):
        if following is None:
            return 0.0
        row = self.row(following)
        if self.samples_next:
            return row[next_action]
        if not self.on_policy:
            return row.max()
        has = row > -np.inf
        if self.algorithm.behavior is not None:
            return self.algorithm.behavior[following[1], has] @ row[has]
        return (1 - self.epsilon()) * row.max() + self.epsilon() * row[has].mean()

    def learn(self, node, action, reward, following, next_action, words, walker=0):
        """`following` is None on termination. Returns the TD error."""
        pair = *node, action
        self.visits[pair] += 1
        lr = self.rates[pair] = at(self.algorithm.lr, self.counted(self.algorithm.rate_by, pair))
        if self.double:
            return self.double_update(pair, reward, following, lr, words[0] >> 63)
        if self.optimist:
            self.hope(pair, reward, following, lr)
        error = reward + self.gamma * self.future(following, next_action) - self.q[pair]
        if getattr(self.algorithm, "trace", 0):
            self.spread(self.traces[walker], pair, error)
        else:
            self.q[pair] += lr * error
        if self.planning:
            self.seen.setdefault(pair, {}).setdefault(following, []).append(reward)
            for word in words:
                self.plan(word)
        return error

    def double_update(self, pair, reward, following, lr, coin):
        own, other = self.halves[coin], self.halves[1 - coin]
        future = 0 if following is None else other[following][self.row(following, own).argmax()]
        error = reward + self.gamma * future - own[pair]
        own[pair] += lr * error
        self.q = (own + other) / 2
        return error

    def hope(self, pair, reward, following, lr):
        length = min(self.horizon, (sum(self.lengths) + self.age + 1) / (len(self.lengths) + 1))
        bonus = self.algorithm.bonus * math.sqrt(lr) / length
        future = 0
        if following is None:
            bonus = max(bonus, min(bonus * length, self.algorithm.upper - reward))
        else:
            future = min(self.algorithm.upper, self.row(following, self.hopes).max())
        self.hopes[pair] += lr * (reward + bonus + self.gamma * future - self.hopes[pair])

    def spread(self, traces, pair, error):
        if not self.on_policy and self.q[pair] < self.row(pair[:2]).max():
            traces.clear()
        traces[pair] = min(traces.get(pair, 0) + 1, 1 / self.rates[pair])
        for traced in traces:
            self.q[traced] += self.rates[traced] * traces[traced] * error
            traces[traced] *= self.gamma * self.algorithm.trace

    def plan(self, word):
        pair = list(self.seen)[(word % LOW) * len(self.seen) // LOW]
        outcomes = [
            (following, np.mean(rewards))
            for following, rewards in reversed(self.seen[pair].items())
            for _ in rewards
        ]
        following, reward = outcomes[(word // LOW) * len(outcomes) // LOW]
        target = reward + self.gamma * self.future(following, None)
        self.q[pair] += self.rates[pair] * (target - self.q[pair])

    def end(self, earned, length, walker=0):
        self.returns.append(earned)
        self.lengths.append(length)
        self.traces[walker].clear()


def on_a_table(mdp, algorithm, rng, q0=0.0, steps=math.inf, episodes=math.inf, replicate=0):
    stream, mask, start = oracle.Stream(rng, replicate), oracle.mask_of(mdp), algorithm.start
    agent, node = Agent(algorithm, mdp.gamma, mask, q0, mdp.effective_horizon), None
    while agent.steps < steps and len(agent.returns) < episodes:
        words = [stream.word(agent.words * agent.steps + k) for k in range(agent.words)]
        if node is None:
            states = np.flatnonzero(start)
            node, action, earned = (0, states[oracle.pick(start[states], words[2])]), None, 0.0
        if action is None:
            action = agent.choose(node, words[0], agent.epsilon())
        row = np.ravel_multi_index((*node, action), mask.shape) % mdp.available.size
        state, reward = oracle.sample(mdp, row, words[1])
        last, earned = agent.age + 1 == mdp.horizon, earned + reward
        following = None if state < 0 or last else ((agent.age + 1) * bool(mdp.horizon), state)
        if last and state >= 0 and mdp.terminal is not None:
            reward, earned = reward + mdp.gamma * mdp.terminal[state], earned + mdp.terminal[state]
        next_action = None
        if agent.samples_next and following:
            next_action = agent.choose(following, words[3], agent.epsilon())
        agent.learn(node, action, reward, following, next_action, words[3:])
        node, action, agent.steps, agent.age = (
            following,
            next_action,
            agent.steps + 1,
            agent.age + 1,
        )
        if node is None or agent.age == algorithm.time_limit:
            agent.end(earned, agent.age)
            node, agent.age = None, 0
    return agent


def on_an_environment(env, algorithm, gamma, rng, episodes, q0=0.0):
    """For `Discrete` spaces. Each reset and each step takes the next block of words."""
    shape, stream = (1, env.observation_space.n, env.action_space.n), oracle.Stream(rng)
    agent = Agent(algorithm, gamma, np.ones(shape, bool), q0, 1 / (1 - gamma))
    blocks = ([stream.word(agent.words * i + k) for k in range(agent.words)] for i in range(10**9))
    for episode in range(episodes):
        state, info = env.reset(seed=None if episode else stream.word(2**63) % 2**31)
        agent.allowed[0, state] = info.get("action_mask", True)
        action, earned, over = agent.choose((0, state), next(blocks)[0], agent.epsilon()), 0, False
        while not over:
            following, reward, terminated, truncated, info = env.step(action)
            words, epsilon, next_action = next(blocks), agent.epsilon(), None
            if not terminated:
                agent.allowed[0, following] = info.get("action_mask", True)
                if agent.samples_next:
                    next_action = agent.choose((0, following), words[3], epsilon)
            node = None if terminated else (0, following)
            agent.learn((0, state), action, reward, node, next_action, words[3:])
            agent.steps, agent.age, earned = agent.steps + 1, agent.age + 1, earned + reward
            if not (over := terminated or truncated) and next_action is None:
                next_action = agent.choose(node, words[0], epsilon)
            state, action = following, next_action
        agent.end(earned, agent.age)
        agent.age = 0
    return agent


def rate(t):
    return 2 / (t + 2)


def epsilon(t):
    return np.maximum(0.05, 1 - t / 200)


def every_rule(**settings):
    """`UCBQ` takes no epsilon."""
    shared = {"lr": rate, "epsilon": epsilon} | settings
    own = {name: shared[name] for name in ("lr", "start", "time_limit") if name in shared}
    return {
        "q": fq.AsyncQ(**shared),
        "double": fq.AsyncQ(**shared, double=True),
        "watkins": fq.AsyncQ(**shared, trace=0.8),
        "dyna": fq.AsyncQ(**shared, planning=3),
        "sarsa": fq.Sarsa(**shared),
        "expected": fq.Sarsa(**shared, expected=True),
        "sarsa-traces": fq.Sarsa(**shared, trace=1),
        "expected-traces": fq.Sarsa(**shared, expected=True, trace=0.5),
        "ucb": fq.UCBQ(bonus=2, upper=3, **own),
    }


RULES = list(every_rule())
