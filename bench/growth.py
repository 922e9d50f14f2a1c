"""How the cost of `solve` grows on awkward graphs, and how it copes with random lakes."""

import signal
import threading
import time
from itertools import product

import gymnasium
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from harness import number

import fastql as fq

SIZES = 500, 5_000, 50_000, 500_000
LAKES = 20  # of each kind


def table(gamma: float, *parts) -> fq.MDP:
    """From lists of transitions, with the states numbered at random."""
    columns = zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)
    state, action, following, *rest = map(np.concatenate, columns)
    name = np.random.default_rng(0).permutation(state.max() + 1)
    return fq.MDP.from_transitions(name[state], action, name[following], *rest, gamma=gamma)


def corridor(n: int, gamma: float) -> fq.MDP:
    i = np.arange(n)
    left = i, 0, np.maximum(i - 1, 0), 1.0, -1.0, False
    return table(gamma, left, (i, 1, np.minimum(i + 1, n - 1), 1.0, -1.0, i == n - 1))


def stopping(n: int, gamma: float) -> fq.MDP:
    """Stop for 1, or walk on to 100 at the far end."""
    i = np.arange(n)
    walk = i, 1, np.minimum(i + 1, n - 1), 1.0, 100.0 * (i == n - 1), i == n - 1
    return table(gamma, (i, 0, i, 1.0, 1.0, True), walk)


def graph_then_queue(n: int, gamma: float) -> fq.MDP:
    """A random graph, which mixes fast, drains into a queue, which mixes slowly."""
    rng, k = np.random.default_rng(0), np.arange(n, n + 1000)
    state, following = np.repeat(np.arange(n), 3), rng.integers(n + 1, size=3 * n)
    return table(
        gamma,
        (state, 0, following, 1 / 3, -rng.random(3 * n), False),
        (k, 0, np.maximum(k - 1, n), 0.5, -1.0, False),
        (k, 0, np.minimum(k + 1, k[-1]), 0.5, -1.0, k == k[-1]),
    )


def walk(n: int, gamma: float) -> fq.MDP:
    """Stop a symmetric walk for a prize that has several peaks."""
    i = np.arange(n)
    moves = [(i, 1, np.clip(i + step, 0, n - 1), 0.5, 0.0, i % (n - 1) == 0) for step in (-1, 1)]
    return table(gamma, (i, 0, i, 1.0, np.sin(9 * i / n) ** 2 + i / n, True), *moves)


def plane(n: int, gamma: float | None) -> fq.MDP:
    return fq.problems.gridworld(round(n**0.5), gamma=gamma, average=gamma is None)


def seconds(mdp: fq.MDP) -> float:
    began = time.perf_counter()
    fq.solve(mdp)
    return time.perf_counter() - began


def verdict(met: bool) -> str:
    return "met" if met else "missed"


def growth() -> bool:
    print(
        "\nSeconds. Ten times the states may cost 20 times the time (40 on a plane), 2 µs a state,"
    )
    print("or 0.2 s")
    print(f"\n| model | {' | '.join(f'{n:,}' for n in SIZES)} | target |\n" + "| --- " * 6 + "|")
    all_met, shapes = True, (corridor, stopping, walk, graph_then_queue, plane)
    for shape, gamma in [*product(shapes, (0.999, 1)), (plane, None)]:
        took = [np.median([seconds(shape(n, gamma)) for _ in range(3)]) for n in SIZES]
        most = 40 if shape is plane else 20
        met = all(took[k] <= max(most * took[k - 1], 0.2, 2e-6 * SIZES[k]) for k in (1, 2, 3))
        name = f"{shape.__name__}, {f'gamma {gamma}' if gamma else 'average reward'}"
        print(f"| {name} | {' | '.join(f'{t:.3f}' for t in took)} | {verdict(met)} |", flush=True)
        all_met &= met
    return all_met


def lakes() -> bool:
    print("\nRandom lakes at gamma = 1\n\n| side | holes | refused | median, s | longest, s |")
    print("| --- " * 5 + "|")
    all_met = True
    for side in 32, 64:
        for holes in 0.2, 0.1, 0.05:
            took = []
            for seed in range(LAKES):
                env = gymnasium.make(
                    "FrozenLake-v1", desc=generate_random_map(side, 1 - holes, seed)
                )
                try:
                    took.append(seconds(fq.MDP.from_gymnasium(env, 1)))
                except fq.SolveError:
                    all_met = False
            times = f"{np.median(took):.3f} | {number(max(took))}"
            print(
                f"| {side} | {holes:.0%} | {LAKES - len(took)} of {LAKES} | {times} |", flush=True
            )
    return all_met


def interrupts() -> bool:
    """At several moments of solves that spend their time in different steps."""
    worst, slow = 0.0, {"gamma": 0.99999, "slip": 0.66}
    models = corridor(5_000_000, 1), corridor(700_000, 0.999), fq.problems.gridworld(300, **slow)
    for mdp in models:
        for wait in np.linspace(0.05, 0.7, 6) * min(seconds(mdp), 3):
            threading.Timer(
                wait, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]
            ).start()
            began = time.perf_counter()
            try:
                fq.solve(mdp)
                time.sleep(wait)
            except KeyboardInterrupt:
                worst = max(worst, time.perf_counter() - began - wait)
            while threading.active_count() > 1:
                time.sleep(0.01)
    print(f"\nCtrl-C is answered within {worst:.2f} s; the target is 0.5: {verdict(worst <= 0.5)}")
    return worst <= 0.5


def show() -> bool:
    return all([growth(), lakes(), interrupts()])
