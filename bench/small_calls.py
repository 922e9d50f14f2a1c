"""Calls that people make in loops, on small models, against a few lines of NumPy and QuantEcon."""

from functools import partial

import numpy as np
from harness import Case, Job, Table

import fastql as fq

CALLS = 200


def repeated(call) -> Job:
    return lambda: [call() for _ in range(CALLS)], CALLS


def arrays(n: int, outcomes: int):
    mdp = fq.problems.garnet(n, 4, outcomes, rng=0)
    return mdp.P.toarray().reshape(n, 4, n), np.array(mdp.r)


def evaluations(n: int, outcomes: int, mixed: bool, gamma: float = 0.95) -> Case:
    (P, r), rng, states = arrays(n, outcomes), np.random.default_rng(0), np.arange(n)
    mdp = fq.MDP(P, r, gamma)
    policy = rng.dirichlet(np.ones(4), n) if mixed else rng.integers(4, size=n)

    def by_hand():
        if mixed:
            moves, reward = np.einsum("sa,sat->st", policy, P), (policy * r).sum(axis=1)
        else:
            moves, reward = P[states, policy], r[states, policy]
        return np.linalg.solve(np.eye(n) - gamma * moves, reward)

    calls = {"fastql": partial(fq.evaluate, mdp, policy), "NumPy": by_hand}
    assert np.allclose(*(call() for call in calls.values()))
    name = f"{n} x 4 x {outcomes}, {'probabilities' if mixed else 'actions'}, gamma {gamma}"
    return Case(name, {who: partial(repeated, call) for who, call in calls.items()}, 3)


def solves(n: int, outcomes: int, gamma: float = 0.95) -> Case:
    P, r = arrays(n, outcomes)

    def quantecon() -> Job:
        from quantecon.markov import DiscreteDP

        return repeated(partial(DiscreteDP(r, P, gamma).solve, "pi"))

    ours = partial(repeated, partial(fq.solve, fq.MDP(P, r, gamma)))
    return Case(f"{n} x 4 x {outcomes}, gamma {gamma}", {"fastql": ours, "rival": quantecon}, 1)


def bus_engine(n: int, gamma: float = 0.9999) -> Case:
    """Rust's model, solved for one guess at its costs after another, as a likelihood does."""
    P, miles = np.zeros((n, 2, n)), np.arange(n)
    for step, chance in enumerate([0.3489, 0.6394, 0.0117]):
        P[miles, 0, np.minimum(miles + step, n - 1)] += chance
    P[:, 1] = P[0, 0]
    guesses = np.array([9.76, 2.63]) * np.random.default_rng(0).uniform(0.95, 1.05, (CALLS, 2))
    rewards = [np.column_stack([-c * miles / 1000, np.full(n, -price)]) for price, c in guesses]

    def ours():
        mdp, solution = fq.MDP(P, rewards[0], gamma), None
        for r in rewards:
            solution = fq.solve(mdp.with_rewards(r), temperature=1.0, v0=solution)
        return solution.v

    def newton():
        v, flat, eye = np.zeros(n), gamma * P.reshape(-1, n), np.eye(n)
        for r in rewards:
            while True:
                q = r + (flat @ v).reshape(n, 2)
                new = np.logaddexp(q[:, 0], q[:, 1])
                if abs(new - v).max() < 1e-11:  # about the least that float64 reaches
                    break
                moves = np.einsum("sa,sat->st", np.exp(q - new[:, None]), P)
                v = v + np.linalg.solve(eye - gamma * moves, new - v)
        return v

    assert abs(ours() - newton()).max() < 1e-6
    contenders = {"fastql": lambda: (ours, CALLS), "rival": lambda: (newton, CALLS)}
    return Case(f"bus engine, {n} states, temperature 1", contenders, 1)


SHAPES = (5, 3), (30, 5), (30, 30), (100, 5), (100, 100)
TABLES = {
    "evaluating": Table(
        "One call of evaluate, microseconds",
        [evaluations(*shape, mixed) for shape in SHAPES for mixed in (False, True)]
        + [evaluations(30, 5, False, 0.9999)],
        "times NumPy's time",
        lambda times: times["fastql"] / times["NumPy"],
        higher_is_better=False,
        scale=1e3,
    ),
    "small": Table(
        "One call of solve, microseconds; the rival is QuantEcon, or for the buses a NumPy loop",
        [solves(*shape) for shape in SHAPES]
        + [solves(30, 5, 0.9999), bus_engine(90), bus_engine(175)],
        "times the rival",
        lambda times: times["rival"] / times["fastql"],
        scale=1e3,
    ),
}
