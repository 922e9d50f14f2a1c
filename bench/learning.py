"""Synchronous learning: against baselines, between the main shapes, by algorithm, and threaded."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import NamedTuple

import baselines
import numpy as np
from harness import BACKENDS, Case, Job, Table, against_best_rival, slower_back_end

import fastql as fq
from fastql import kernels


class Shape(NamedTuple):
    states: int
    actions: int
    successors: int
    replicates: int
    iterations: int
    trait: str = ""

    @property
    def updates(self) -> int:
        return self.states * self.actions * self.replicates * self.iterations

    def __str__(self) -> str:
        extras = [f"{self.replicates} replicates"] * (self.replicates > 1) + [self.trait] * bool(
            self.trait
        )
        return ", ".join([f"{self.states} x {self.actions} x {self.successors}", *extras])


AVX512 = kernels.nearest().lanes == 8
MAIN = {
    "tiny-replicated": (Shape(4, 2, 2, 1024, 20_000), 9 if AVX512 else 4.5),
    "small-replicated": (Shape(64, 4, 3, 64, 10_000), 7 if AVX512 else 3.6),
    "wide-replicated": (Shape(100, 4, 50, 64, 5000), 2.5 if AVX512 else 2.2),
    "tiny": (Shape(4, 2, 2, 1, 10_000_000), 2.5),
    "medium": (Shape(1000, 8, 10, 1, 20_000), 3 if AVX512 else 2.3),
    "dense": (Shape(500, 8, 500, 1, 4096), 5 if AVX512 else 4),
    "large": (Shape(1_000_000, 4, 5, 1, 32), 2.5 if AVX512 else 2.2),
}
BETWEEN = [
    Shape(4, 2, 2, 3, 2_000_000),
    Shape(5, 3, 3, 100, 40_000),
    Shape(61, 3, 4, 3, 100_000),
    Shape(37, 5, 7, 1, 300_000),
    Shape(999, 1, 3, 1, 50_000),
    Shape(101, 50, 5, 1, 10_000),
    Shape(1000, 8, 10, 100, 100),
    Shape(1000, 8, 1, 1, 10_000),
    Shape(1000, 8, 17, 1, 5000),
    Shape(2, 4, 2, 1, 2_000_000),
    Shape(3, 3, 3, 1, 2_000_000),
    Shape(9, 2, 3, 1, 2_000_000),
    Shape(4, 2, 2, 2, 2_000_000),
    Shape(300, 3, 100, 5, 10_000),
    Shape(100, 4, 50, 64, 1000, "ragged"),
    Shape(1000, 8, 10, 1, 10_000, "ragged"),
    Shape(1000, 8, 10, 1, 10_000, "rewards by outcome"),
    Shape(64, 4, 3, 64, 5000, "rewards by outcome"),
    Shape(30_011, 3, 4, 1, 1000),
    Shape(100_003, 4, 5, 8, 32),
]
THREADED = [
    *((MAIN[name][0], 1.6) for name in ("tiny-replicated", "small-replicated", "large")),
    *((MAIN[name][0], None) for name in ("tiny", "dense")),
    (MAIN["medium"][0], 1.4),
    (Shape(5003, 3, 4, 1, 10_000), 1.4),
    (Shape(10_000, 4, 5, 1, 4000), 1.4),
    (Shape(70_001, 3, 6, 1, 600), 1.4),
]
FOR_RULES = [
    Shape(4, 2, 2, 1, 10_000),
    Shape(250, 4, 5, 1, 10_000),
    Shape(500, 2, 3, 1, 10_000),
    Shape(50, 20, 5, 1, 10_000),
    Shape(250, 4, 5, 4, 3000),
    Shape(250, 4, 5, 64, 300),
    Shape(1000, 8, 10, 1, 3000),
    Shape(500, 8, 500, 1, 3000),
    Shape(100_003, 4, 5, 1, 64),
]
ALGORITHMS = {
    "QLearning": fq.QLearning(),
    "averaged": fq.QLearning(average=True),
    "SpeedyQ": fq.SpeedyQ(),
    "VarianceReducedQ": fq.VarianceReducedQ(),
    "RelativeQ": fq.RelativeQ(),
    "ModelBased": fq.ModelBased(),
    "DoubleQ": fq.DoubleQ(),
}


@lru_cache(1)
def problem(shape: Shape) -> tuple[baselines.Problem, fq.MDP]:
    rng, k = np.random.default_rng(0), shape.successors
    pairs, band = shape.states * shape.actions, shape.states // k
    following = rng.integers(0, band, (pairs, k)) + band * np.arange(k)
    p, r = rng.dirichlet(np.ones(k), pairs), rng.random(pairs)
    if shape.trait == "ragged":
        p *= np.arange(k) <= rng.integers(k, size=(pairs, 1))
        p /= p.sum(axis=1, keepdims=True)
    reward = np.repeat(r, k) + (rng.normal(size=p.size) if "rewards" in shape.trait else 0)
    state, action = np.divmod(np.repeat(np.arange(pairs), k), shape.actions)
    mdp = fq.MDP.from_transitions(
        state, action, following.ravel(), p.ravel(), reward, gamma=baselines.GAMMA
    )
    return baselines.Problem(following.astype(np.int32), p, r.reshape(shape.states, -1)), mdp


def ours(shape: Shape, backend: str, threads: int | None = 1) -> Job:
    options = {"replicates": shape.replicates, "rng": 0, "backend": backend, "threads": threads}
    mdp = problem(shape)[1]
    return lambda: fq.learn(mdp, iterations=shape.iterations, **options).v.mean(), shape.updates


def theirs(shape: Shape, loop, fraction: int = 1) -> Job:
    """Slow baselines run a fraction of the iterations."""
    shape_run = shape._replace(
        iterations=min(max(shape.iterations // fraction, 4), 10**7 // fraction**2)
    )
    return loop(problem(shape)[0], shape.replicates, shape_run.iterations), shape_run.updates


def sampling(shape: Shape, algorithm) -> Job:
    """Without the result, which for `ModelBased` is a solve."""
    mdp, options = problem(shape)[1], {"replicates": shape.replicates, "rng": 0, "threads": 1}
    return lambda: fq.Learner(mdp, algorithm, **options).run(shape.iterations), shape.updates


@dataclass(frozen=True)
class PlainRule(fq.variants.Rule):
    def update(self, q, draw, t):
        return q + (draw.backup(q.max(axis=-1)) - q) / (1 + (1 - baselines.GAMMA) * t)


def as_rule(shape: Shape, backend: str) -> Job:
    options = {"replicates": shape.replicates, "rng": 0, "backend": backend, "threads": 1}
    mdp = problem(shape)[1]
    return lambda: fq.learn(mdp, PlainRule(), shape.iterations, **options), shape.updates


def recorded(algorithm, every: int | None) -> Job:
    mdp, iterations = problem(Shape(4, 2, 2, 1, 0))[1], 10**6
    record = every and fq.Record(every=every, error=fq.solve(mdp))
    return lambda: fq.learn(mdp, algorithm, iterations, rng=0, record=record), iterations / 100


def c_loops(threads: int) -> Job:
    call, updates = theirs(Shape(64, 4, 3, 4, 10_000), baselines.c_loop)

    def run():
        with ThreadPoolExecutor(threads) as pool:
            return [pool.submit(call) for _ in range(2)]

    return run, 2 * updates


def against_c(shape: Shape) -> dict:
    return {b: partial(ours, shape, b) for b in BACKENDS} | {
        "C": partial(theirs, shape, baselines.c_loop)
    }


def times_c(times: dict[str, float]) -> float:
    return times["C"] / slower_back_end(times)


def dearest(times: dict[str, float]) -> float:
    """`DoubleQ` is allowed 2 where the others are allowed 1.5."""
    return (
        max(t * (0.75 if name == "DoubleQ" else 1) for name, t in times.items())
        / times["QLearning"]
    )


SLOW = {"plain Numba": baselines.numba_loop, "NumPy": baselines.numpy_loop}
if find_spec("jax"):
    SLOW["JAX"] = baselines.jax_loop

TABLES = {
    "rules": Table(
        "Q-learning as a Rule, nanoseconds an update",
        [
            Case(
                str(shape),
                {backend: partial(as_rule, shape, backend) for backend in BACKENDS}
                | {"NumPy": partial(theirs, shape, baselines.numpy_loop)},
                2 if shape.states * shape.actions >= 1000 else None,
            )
            for shape in FOR_RULES
        ],
        "times NumPy",
        against_best_rival,
    ),
    "learning": Table(
        "Q-learning, nanoseconds an update",
        [
            Case(
                f"{name}: {shape}",
                against_c(shape)
                | {k: partial(theirs, shape, loop, 20) for k, loop in SLOW.items()},
                target,
            )
            for name, (shape, target) in MAIN.items()
        ],
        "times C",
        times_c,
    ),
    "shapes": Table(
        "Other shapes, nanoseconds an update",
        [Case(str(shape), against_c(shape), 1.8) for shape in BETWEEN],
        "times C",
        times_c,
    ),
    "algorithms": Table(
        "By algorithm, nanoseconds a sample",
        [
            Case(name, {k: partial(sampling, shape, a) for k, a in ALGORITHMS.items()}, 1.5)
            for name, (shape, _) in MAIN.items()
        ],
        "dearest / QLearning",
        dearest,
        higher_is_better=False,
    ),
    "recording": Table(
        "Recording the error of a 4 x 2 x 2 model, microseconds for each 100 iterations",
        [
            Case(
                name,
                {"recorded": partial(recorded, a, 100), "not": partial(recorded, a, None)},
                3,
            )
            for name, a in (ALGORITHMS | {"AsyncQ": fq.AsyncQ()}).items()
            if name != "ModelBased"
        ],
        "a record",
        lambda times: (times["recorded"] - times["not"]) / 1000,
        higher_is_better=False,
        scale=1000,
    ),
    "threads": Table(
        "Threads, nanoseconds an update",
        [
            Case(
                str(shape),
                {"one": partial(ours, shape, "auto"), "two": partial(ours, shape, "auto", 2)},
                target,
            )
            for shape, target in THREADED
        ]
        + [
            Case(
                "the machine: separate C loops",
                {"one": partial(c_loops, 1), "two": partial(c_loops, 2)},
            )
        ],
        "gain",
        lambda times: times["one"] / times["two"],
    ),
}
