"""Simulators, `QTable`, certificates and checkpoints."""

import tempfile
from functools import cache, partial

import numba
import numpy as np
from harness import BACKENDS, Case, Job, Table, against_best_rival, slower_back_end

import fastql as fq
from fastql import jit

S, A = 1000, 4


def walk(state, action, rng):
    """Written so that it runs on scalars, compiled or not."""
    return (state + action + (rng.random() < 0.3)) % S, 0.1 * action, False


def walk_many(state, action, rng):
    return (state + action + (rng.random(len(state)) < 0.3)) % S, 0.1 * action, False


compiled_walk = numba.njit(walk)
KINDS = {"njit": (compiled_walk, 5000), "vectorized": (walk_many, 2000), "Python": (walk, 20)}


def call_all(step, states, actions, iterations, rng):
    following, reward = np.empty(len(states), np.int32), np.empty(len(states))
    for _ in range(iterations):
        for i in range(len(states)):
            following[i], reward[i], _ = step(states[i], actions[i], rng)
    return following, reward


def simulator(kind: str) -> fq.Simulator:
    return fq.Simulator(
        KINDS[kind][0], S, A, 0.9, vectorized=kind == "vectorized", reward_range=(0, 1)
    )


def bare(kind: str) -> Job:
    (step, n), rng = KINDS[kind], np.random.Generator(np.random.SFC64(0))
    pairs = np.divmod(np.arange(S * A), A)
    if kind == "vectorized":
        batch = [np.tile(column, 4) for column in pairs]
        return lambda: sum(len(step(*batch, rng)) for _ in range(n // 4)), n * S * A
    loop = numba.njit(call_all) if kind == "njit" else call_all
    pairs = pairs if kind == "njit" else [column.tolist() for column in pairs]
    return lambda: loop(step, *pairs, n, rng), n * S * A


def scatter(state, action, rng):
    """Each pair has 100 next states and a noisy reward, which is hard on a table of counts."""
    return (state + action + int(100 * rng.random())) % S, rng.random(), False


@cache
def counted_models() -> dict[str, tuple[fq.Simulator, int]]:
    wide = fq.Simulator(numba.njit(scatter), S, A, 0.9)
    return {kind: (simulator(kind), n) for kind, (_, n) in KINDS.items()} | {
        "njit, wide": (wide, 5000)
    }


def sampled(kind: str, algorithm) -> Job:
    model, n = counted_models()[kind]
    return lambda: fq.Learner(model, algorithm, rng=0, threads=1).run(n), n * S * A


def simulated(kind: str, backend: str) -> Job:
    model, n = simulator(kind), KINDS[kind][1]
    return lambda: fq.learn(model, iterations=n, rng=0, backend=backend, threads=1), n * S * A


@cache
def garnet() -> fq.MDP:
    return fq.problems.garnet(200, 4, 5, 0.95, rng=0)


@cache
def log(n: int) -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(0)
    s, a, following = (rng.integers(limit, size=n) for limit in (S, A, S))
    return s, a, rng.random(n), following, rng.random(n) < 0.05


def feed(update, batch: int, calls: int) -> Job:
    columns = [column.reshape(calls, batch) for column in log(batch * calls)]
    rows = list(zip(*(c.ravel().tolist() if batch == 1 else c for c in columns), strict=True))

    def run():
        for row in rows:
            update(*row)

    return run, batch * calls


def table_updates(batch: int, calls: int, backend: str) -> Job:
    return feed(fq.QTable(S, A, 0.99, 0.1, backend=backend).update, batch, calls)


def one_liner(batch: int, calls: int) -> Job:
    """On a batch it is cheaper than it should be: repeated pairs get one update, not several."""
    q = np.zeros((S, A))

    def update(s, a, r, following, ended):
        q[s, a] += 0.1 * (r + 0.99 * (1 - ended) * q[following].max(axis=-1) - q[s, a])

    return feed(update, batch, calls)


@numba.njit
def own_loop(q, s, a, r, following, ended):
    for i in range(len(s)):
        jit.update(q, s[i], a[i], r[i], following[i], ended[i], 0.1, 0.99)


def acting(backend: str) -> Job:
    table = fq.QTable(S, A, q0=np.random.default_rng(0).random((S, A)), backend=backend)
    return lambda: [table.act(state, 0.1) for state in range(S)], S


def certificate(kind: str, backend: str) -> Job:
    model = garnet() if kind == "table" else simulator(kind)
    q, n = np.zeros(model.shape), 20_000_000 // model.n_pairs
    return lambda: fq.certify(model, q, n, backend=backend, threads=1), n * model.n_pairs


def along_simulator(backend: str) -> Job:
    model = simulator("njit")
    return lambda: fq.learn(model, fq.AsyncQ(), 10**6, rng=0, backend=backend), 10**6


def round_trip(backend: str) -> Job:
    model = fq.problems.garnet(250_000, 4, 2, rng=0)
    learner = fq.Learner(model, backend=backend).run(1)

    def run():
        with tempfile.TemporaryDirectory() as folder:
            learner.save(f"{folder}/run.npz")
            fq.Learner.load(f"{folder}/run.npz", model, backend=backend)

    return run, model.n_pairs


def both(job, *arguments) -> dict:
    return {backend: partial(job, *arguments, backend) for backend in BACKENDS}


TABLES = {
    "counting": Table(
        "Counting a simulator's outcomes, nanoseconds a sample",
        [
            Case(
                kind,
                {
                    type(a).__name__: partial(sampled, kind, a)
                    for a in (fq.QLearning(), fq.ModelBased())
                },
                2,
            )
            for kind in [*KINDS, "njit, wide"]
        ],
        "ratio",
        lambda times: times["ModelBased"] / times["QLearning"],
        higher_is_better=False,
    ),
    "simulators": Table(
        "Simulators, nanoseconds a sample",
        [
            Case(
                kind,
                both(simulated, kind) | {"step alone": partial(bare, kind)},
                2 if kind == "njit" else None,
            )
            for kind in KINDS
        ],
        "overhead",
        lambda times: slower_back_end(times) - times["step alone"],
        higher_is_better=False,
    ),
    "online": Table(
        "One transition at a time, nanoseconds each",
        [
            *(
                Case(
                    f"QTable.update of {batch} against NumPy",
                    both(table_updates, batch, calls) | {"rival": partial(one_liner, batch, calls)},
                    2 if batch == 1 else None,
                )
                for batch, calls in [(1, 50_000), (16, 5000), (1024, 500)]
            ),
        ],
        "times the rival",
        against_best_rival,
    ),
    "interfaces": Table(
        "Other interfaces, nanoseconds a transition, sample or pair",
        [
            Case("QTable.update of 10 million", both(table_updates, 10**7, 1), 5),
            Case(
                "jit.update", {"numba": lambda: feed(partial(own_loop, np.zeros((S, A))), 10**7, 1)}
            ),
            Case("QTable.act on one state", both(acting)),
            Case("AsyncQ on an njit simulator", both(along_simulator)),
            Case("certify on a table", both(certificate, "table")),
            Case("certify on an njit simulator", both(certificate, "njit")),
            Case("save and load, a million pairs", both(round_trip)),
        ],
        "slower",
        lambda times: max(times.values()),
        higher_is_better=False,
    ),
}
