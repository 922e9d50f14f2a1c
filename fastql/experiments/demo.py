"""Q-learning on Gymnasium's tables and the hard instance, beside the exact answers."""

import time

import gymnasium

import fastql as fq


def demo() -> None:
    jobs = [
        ("Taxi-v4", fq.MDP.from_gymnasium(gymnasium.make("Taxi-v4"), gamma=0.99), 10**5, 1),
        (
            "FrozenLake-v1",
            fq.MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"), gamma=0.99),
            10**6,
            16,
        ),
        ("hard instance, gamma 0.9", fq.problems.hard(0.9), 10**6, 256),
    ]
    print(f"{'':26}{'iterations':>11}{'replicates':>12}{'max |Q - Q*|':>14}{'updates/s':>11}")
    for name, model, iterations, replicates in jobs:
        learner = fq.Learner(model, replicates=replicates, rng=0)
        began = time.perf_counter()
        result = learner.run(iterations).result()
        speed = result.samples * replicates / (time.perf_counter() - began)
        error = result.error(fq.solve(model)).mean()
        print(f"{name:26}{iterations:11,}{replicates:12}{error:14.2g}{speed:11.1e}")
