"""Good answers from few samples: errors at equal samples, and samples to a certified accuracy."""

import time
import tracemalloc

import gymnasium
import numba
import numpy as np
from harness import number
from learning import ALGORITHMS

import fastql as fq


def models() -> dict[str, fq.MDP]:
    tables = {
        name.split("-")[0]: fq.MDP.from_gymnasium(gymnasium.make(name), gamma=0.99)
        for name in ("FrozenLake-v1", "Taxi-v4", "CliffWalking-v1")
    }
    return {
        "hard": fq.problems.hard(0.99),
        "Garnet": fq.problems.garnet(200, 4, 5, 0.99, rng=0),
        **tables,
    }


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def errors() -> bool:
    for samples in (100, 1000, 100_000):
        print(
            f"\nMean of max |Q - Q*| after {samples:,} samples a pair, gamma 0.99, 32 replicates\n"
        )
        row("algorithm", *models())
        row(*["---"] * (len(models()) + 1))
        for name, algorithm in ALGORITHMS.items():
            if name == "RelativeQ":  # it refuses the models that terminate
                continue
            found = [
                fq.learn(model, algorithm, samples, replicates=32, rng=0)
                .error(fq.solve(model))
                .mean()
                for model in models().values()
            ]
            row(name, *(f"{error:.2g}" if error > 1e-8 else "< 1e-8" for error in found))
    return True


@numba.njit
def noisy_queue(queue, fast, rng):
    arrives, leaves = rng.random() < 0.4, rng.random() < (0.7 if fast else 0.3)
    noise = min(max(0.5 * rng.standard_normal(), -4.0), 4.0)
    return min(max(queue + arrives - leaves, 0), 19), -0.1 * queue - 0.4 * fast + noise, False


def queue_table() -> fq.MDP:
    queue, fast, arrives, leaves = (x.ravel() for x in np.indices((20, 2, 2, 2)))
    p = np.where(arrives, 0.4, 0.6) * np.where(leaves == fast, 0.7, 0.3)
    following = np.clip(queue + arrives - leaves, 0, 19)
    return fq.MDP.from_transitions(queue, fast, following, p, -0.1 * queue - 0.4 * fast)


def jobs() -> list[tuple[str, object, fq.MDP, float, int]]:
    """A name, the model, its table, a tolerance, and the most samples a pair that it may take."""
    small, large = (
        fq.MDP.from_gymnasium(gymnasium.make(f"FrozenLake{size}-v1")) for size in ("", "8x8")
    )
    tables = [
        ("hard", fq.problems.hard(0.99), 1, 3_000_000),
        ("Garnet 200 x 4 x 5", fq.problems.garnet(200, 4, 5, rng=0), 0.5, 100_000),
        ("FrozenLake 4x4", small, 0.1, 15_000),
        ("FrozenLake 8x8", large, 0.1, 25_000),
        ("gridworld 12 x 12", fq.problems.gridworld(12), 0.5, 60_000),
        ("forest 50", fq.problems.forest(50), 1, 500_000),
    ]
    queue = fq.Simulator(noisy_queue, 20, 2, reward_range=(-7, 4))
    listed = [(name, table, table, *rest) for name, table, *rest in tables]
    return [*listed, ("noisy queue simulator", queue, queue_table(), 1, 2_000_000)]


def runs(model, table: fq.MDP, seeds: int, **options) -> np.ndarray:
    """By seed: samples a pair, milliseconds, bound over error, and whether all bounds held."""
    exact, found = fq.solve(table), []
    for seed in range(seeds):
        began = time.perf_counter()
        result = fq.learn(model, rng=seed, threads=1, progress=False, **options)
        elapsed = 1000 * (time.perf_counter() - began)
        held = (result.lower <= exact.q + 2e-8).all() and (exact.q <= result.upper + 2e-8).all()
        held &= (exact.v - fq.evaluate(table, result)).max() <= result.policy_loss_bound + 4e-8
        looseness = result.error_bound / result.error(exact)
        found.append((result.samples / model.n_pairs, elapsed, looseness, held))
    return np.array(found).T


def certified() -> bool:
    print("\nSamples a pair to certify a tolerance at gamma 0.99; proven, and then asymptotic\n")
    names = "samples", "ms", "bound / error"
    row("model", "tolerance", *names, "target", *names, "coverage")
    row(*["---"] * 10)
    met = True
    for name, model, table, tolerance, most in jobs():
        proven = runs(model, table, 9, tolerance=tolerance)
        quick = runs(model, table, 100, tolerance=tolerance, guarantee="asymptotic")
        medians = [[number(np.median(column)) for column in found[:3]] for found in (proven, quick)]
        good = proven[0].max() <= most and proven[3].all() and quick[3].mean() >= 0.9
        target, met = f"{most:,}" + ", missed" * (not good), met and good
        row(name, tolerance, *medians[0], target, *medians[1], f"{quick[3].mean():.0%}")

    model = fq.problems.garnet(100_000, 4, 5, 0.9, rng=0)
    tracemalloc.start()
    began, result = time.perf_counter(), fq.learn(model, tolerance=0.5, rng=0)
    elapsed, each = (
        time.perf_counter() - began,
        tracemalloc.get_traced_memory()[1] / (5 * model.n_pairs),
    )
    tracemalloc.stop()
    print(
        f"\nGarnet 100000 x 4 x 5 at gamma 0.9, to 0.5: {result.iterations:,} samples a pair, "
        f"{elapsed:.1f} s, {each:.0f} bytes a transition"
    )
    return met


def policies() -> bool:
    print("\nSamples a pair for tolerance= over those for the same policy_tolerance=\n")
    row(
        "model",
        "tolerance",
        "proven",
        "proven, at a fifth of it",
        "asymptotic",
        "asymptotic, at a fifth",
    )
    row(*["---"] * 6)
    for name, model, table, tolerance, _ in jobs():
        cells = []
        for guarantee in ("proven", "asymptotic"):
            for wanted in (tolerance, tolerance / 5):
                values, policy = (
                    np.median(runs(model, table, 3, guarantee=guarantee, **{which: wanted})[0])
                    for which in ("tolerance", "policy_tolerance")
                )
                cells.append(number(values / policy))
        row(name, tolerance, *cells)
    return True
