"""A user's `Agent` beside the same rule in a hand-written Numba loop."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from embedding import garnet
from harness import Case, Job, Table
from numba import njit
from trajectories import LIVE, LIVE_STEPS, Replay, bare

import fastql as fq

STEPS = 2 * 10**6


@njit(inline="always")
def softmax(q, state, rng):
    return np.argmax(q[state] - 0.1 * np.log(-np.log(rng.random(q.shape[1]))))


@njit(inline="always")
def epsilon_greedy(q, state, rng):
    return int(rng.random() * q.shape[1]) if rng.random() < 0.1 else np.argmax(q[state])


@njit(inline="always")
def back_up(q, visits, s, a, reward, discount, following):
    visits[s, a] += 1
    q[s, a] += (reward + discount * q[following].max() - q[s, a]) / visits[s, a] ** 0.6


@njit(inline="always")
def best(q, state):
    found = 0
    for action in range(1, q.shape[1]):
        found = action if q[state, action] > q[state, found] else found
    return found


@njit(inline="always")
def choose_in_scalars(q, state, rng):
    return int(rng.random() * q.shape[1]) if rng.random() < 0.1 else best(q, state)


@njit(inline="always")
def back_up_in_scalars(q, visits, s, a, reward, discount, following):
    q[s, a] += 0.1 * (reward + discount * q[following, best(q, following)] - q[s, a])


RULES = {
    "softmax": (softmax, back_up),
    "epsilon-greedy": (epsilon_greedy, back_up),
    "the same in scalar loops, at a constant rate": (choose_in_scalars, back_up_in_scalars),
}


def own_agent(choose, back_up) -> fq.variants.Agent:
    @dataclass(frozen=True)
    class Own(fq.variants.Agent):
        def start(self, q):
            return {"visits": np.zeros(q.shape)}

        def act(self, q, state, rng):
            return choose(q, state, rng)

        def update(self, q, step, rng):
            s, a = step.state, step.action
            back_up(q, self.visits, s, a, step.reward, step.discount, step.next_state)

    return Own()


def as_agent(choose, back_up) -> Job:
    agent = own_agent(choose, back_up)
    return lambda: fq.learn(garnet(), agent, STEPS, rng=0), STEPS


def on_environment(kind: str) -> Job:
    model, agent = fq.Environment(Replay(*LIVE[kind][:2])), own_agent(softmax, back_up)
    return lambda: fq.learn(model, agent, LIVE_STEPS, rng=0), LIVE_STEPS


def by_hand(choose, back_up) -> Job:
    @njit
    def loop(targets, cuts, rewards, gamma, rng):
        q, visits, s = np.zeros(rewards.shape), np.zeros(rewards.shape), 0
        for _ in range(STEPS):
            a, u, k = choose(q, s, rng), rng.random(), 0
            while k + 1 < cuts.shape[2] and u > cuts[s, a, k]:
                k += 1
            back_up(q, visits, s, a, rewards[s, a], gamma, targets[s, a, k])
            s = targets[s, a, k]
        return q

    model = garnet()
    targets, p = (x.reshape(*model.shape, -1) for x in (model.P.indices, model.P.data))
    rng = np.random.Generator(np.random.SFC64(0))
    return partial(loop, targets, p.cumsum(axis=2), np.array(model.r), model.gamma, rng), STEPS


TABLES = {
    "agents": Table(
        "An agent of one's own, in nanoseconds a step",
        [
            Case(name, {"Agent": partial(as_agent, *rule), "by hand": partial(by_hand, *rule)}, 1.3)
            for name, rule in RULES.items()
        ],
        "ratio",
        lambda times: times["Agent"] / times["by hand"],
        higher_is_better=False,
    ),
    "live-agents": Table(
        "The softmax agent on an environment, in nanoseconds a step",
        [
            Case(kind, {"Agent": partial(on_environment, kind), "alone": partial(bare, kind)}, 3000)
            for kind in ("Discrete", "Discrete, with masks")
        ],
        "added",
        lambda times: times["Agent"] - times["alone"],
        higher_is_better=False,
    ),
}
