"""Which algorithm to pick: error at equal samples, and time to a certified accuracy."""

import time

import embedding
import gymnasium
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
    print("\nMean of max |Q - Q*| after 100,000 samples a pair, gamma 0.99, 32 replicates\n")
    row("algorithm", *models())
    row(*["---"] * (len(models()) + 1))
    for name, algorithm in ALGORITHMS.items():
        found = [
            fq.learn(model, algorithm, 100_000, replicates=32, rng=0).error(fq.solve(model)).mean()
            for model in models().values()
        ]
        row(name, *(f"{error:.2g}" if error > 1e-8 else "< 1e-8" for error in found))
    return True


def certified() -> bool:
    ring = embedding.simulator("njit")
    jobs = {name: (model, fq.solve(model).q) for name, model in models().items()}
    del jobs["CliffWalking"]
    # Always taking the last action pays 0.3 a step, wherever it leads.
    jobs["njit simulator, gamma 0.9"] = ring, np.broadcast_to(0.1 * np.arange(4) + 2.7, ring.shape)
    print("\nMilliseconds to certify a tolerance, and the default's bound over its true error\n")
    row("model", "tolerance", *ALGORITHMS, "bound / error")
    row(*["---"] * (len(ALGORITHMS) + 3))
    for (name, (model, truth)), tolerance in zip(
        jobs.items(), (1, 0.5, 0.1, 0.1, 0.05), strict=True
    ):
        times = np.empty((6, len(ALGORITHMS)))
        for seed, i in np.ndindex(times.shape):
            began = time.perf_counter()
            fq.learn(model, list(ALGORITHMS.values())[i], tolerance=tolerance, rng=seed, threads=1)
            times[seed, i] = 1000 * (time.perf_counter() - began)
        results = [fq.learn(model, tolerance=tolerance, rng=seed) for seed in range(5)]
        bound, error = np.median([(r.error_bound, r.error(truth)) for r in results], axis=0)
        looseness = number(bound / error) if error > 1e-8 else "exact"
        row(name, tolerance, *map(number, np.median(times[1:], axis=0)), looseness)
    return True
