"""Start-up, latency and memory, each measured in a fresh process."""

import os
import statistics
import subprocess
import sys
import tempfile

from harness import number

CLOCK = "from time import perf_counter as now\n"
IMPORT = CLOCK + "t = now(); import fastql as fq\n"
FIRST = (
    IMPORT + "fq.learn(fq.problems.hard(0.9), iterations=1000, replicates=64).v; print(now() - t)"
)
FIRST_WALK = IMPORT + "fq.learn(fq.problems.hard(0.9), episodes=10).v; print(now() - t)"
WARM = (
    IMPORT
    + """
import timeit
model = fq.problems.hard(0.9)
fq.learn(model, iterations=1)
print(timeit.timeit(lambda: fq.learn(model, iterations=1, rng=0), number=2000) / 2000 * 1e6)
"""
)
LARGE = (
    IMPORT
    + """
import numpy as np, scipy.sparse
fq.learn(fq.problems.garnet(99, 2, 2), iterations=1)
rng, n = np.random.default_rng(0), 10**6
following = rng.integers(0, n // 5, (4 * n, 5), np.int32) + np.arange(5, dtype=np.int32) * (n // 5)
starts = np.arange(4 * n + 1, dtype=np.int32) * 5
rows = rng.dirichlet(np.ones(5), 4 * n).ravel(), following.ravel(), starts
P, r = scipy.sparse.csr_array(rows, (4 * n, n)), rng.random((n, 4))
t = now()
learner = fq.Learner(fq.MDP(P, r, 0.95))
"""
)
# Unlike getrusage, this is not inherited from the parent process.
PEAK = """
learner.run(32).result().v
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 / 1e9)
"""
CTRL_C = """
import signal, threading
threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
t = now()
try:
    learner.run(10**9)
except KeyboardInterrupt:
    print(now() - t - 1)
"""

# name: (code, limit, whether Numba's cache is empty)
LIMITS = {
    "import fastql, s": (IMPORT + "print(now() - t)", 0.3, False),
    "first result, s": (FIRST, 1.5, False),
    "first result with nothing compiled, s": (FIRST, 6, True),
    "the same, along a trajectory, s": (FIRST_WALK, 6, True),
    "a warm call on a tiny model, µs": (WARM, 200, False),
    "building 20 million transitions and their sampling tables, s": (
        LARGE + "print(now() - t)",
        3,
        False,
    ),
    "peak memory of a run on them, the caller's arrays included, GB": (LARGE + PEAK, 1.5, False),
    "answering Ctrl-C in that run, s": (LARGE + CTRL_C, 0.2, False),
}


def measure(code: str, cold: bool) -> float:
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | ({"NUMBA_CACHE_DIR": folder} if cold else {})
        return float(subprocess.check_output([sys.executable, "-c", code], env=env))


def show() -> bool:
    print("\nLimits\n\n| what | measured | target |\n| --- | --- | --- |")
    all_met = True
    for name, (code, limit, cold) in LIMITS.items():
        figure = statistics.median(measure(code, cold) for _ in range(3))
        all_met = all_met and figure <= limit
        print(
            f"| {name} | {number(figure)} | {limit:g}{'' if figure <= limit else ', missed'} |",
            flush=True,
        )
    return all_met
