"""Synchronous Q-learning as it would be written well without fastql.

Each uses the same alias tables, built outside the timing, and returns the mean of the final V.
"""

import ctypes
import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

import fastql  # noqa: F401  (FASTQL_VECTORS must take hold before Numba compiles anything)

GAMMA = 0.95


class Problem(NamedTuple):
    following: np.ndarray  # (pairs, successors)
    p: np.ndarray
    r: np.ndarray  # (states, actions)


@cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("scalar_loop.c"), f"{folder}/scalar_loop.so"
        processor = "x86-64-v3" if os.environ.get("FASTQL_VECTORS") == "avx2" else "native"
        flags = "-O3", f"-march={processor}", "-shared", "-fPIC"
        subprocess.run(["cc", *flags, source, "-o", built], check=True)
        library = ctypes.CDLL(built)
    pointer, count = ctypes.c_void_p, ctypes.c_long
    library.build.argtypes = [pointer] * 3 + [count] * 2
    library.run.argtypes = [pointer] * 2 + [count] * 5 + [ctypes.c_double]
    library.run.restype = ctypes.c_double
    return library


def _alias(problem: Problem) -> np.ndarray:
    """By pair and column: the threshold, the column's own state, and its alias."""
    table, scratch = np.empty((*problem.p.shape, 3), np.uint32), problem.p.copy()
    _library().build(
        table.ctypes.data, problem.following.ctypes.data, scratch.ctypes.data, *scratch.shape
    )
    return table


def c_loop(problem: Problem, replicates: int, iterations: int) -> Callable[[], float]:
    table, r = _alias(problem), problem.r
    sizes = *r.shape, table.shape[1], iterations, replicates
    return lambda: _library().run(table.ctypes.data, r.ctypes.data, *sizes, GAMMA)


def _step(xp, table, r, q, u, t):
    """One iteration on arrays, with replicates last; `xp` is NumPy or jax.numpy."""
    cut, own, alias = table
    scaled = u * (len(cut) // r.size)
    column = scaled.astype(xp.int32)
    at = column + xp.arange(r.size).reshape(r.shape) * (len(cut) // r.size)
    following = xp.where(scaled - column < cut[at], own[at], alias[at])
    future = q.max(axis=0).ravel()[following * q.shape[-1] + xp.arange(q.shape[-1])]
    return q + (r + GAMMA * future - q) / (1 + (1 - GAMMA) * t)


def _by_action(problem: Problem) -> tuple[list[np.ndarray], np.ndarray]:
    """Actions first, where a maximum over them is quickest."""
    table = _alias(problem).reshape(*problem.r.shape, -1, 3).swapaxes(0, 1).reshape(-1, 3)
    columns = [table[:, 0] / 2**32, table[:, 1].astype(np.int32), table[:, 2].astype(np.int32)]
    return columns, problem.r.T.copy()[..., None]


def numpy_loop(problem: Problem, replicates: int, iterations: int) -> Callable[[], float]:
    table, r = _by_action(problem)

    def run() -> float:
        rng, q = np.random.default_rng(0), np.zeros((*r.shape[:2], replicates))
        for t in range(1, iterations + 1):
            q = _step(np, table, r, q, rng.random(q.shape), t)
        return float(q.max(axis=0).mean())

    return run


def jax_loop(problem: Problem, replicates: int, iterations: int) -> Callable[[], float]:
    import jax

    jax.config.update("jax_enable_x64", True)
    table, r = jax.device_put(_by_action(problem))

    @jax.jit
    def run(table, r):
        def body(t, q):
            u = jax.random.uniform(jax.random.fold_in(jax.random.key(0), t), q.shape)
            return _step(jax.numpy, table, r, q, u, t)

        q = jax.lax.fori_loop(1, iterations + 1, body, jax.numpy.zeros((*r.shape[:2], replicates)))
        return q.max(axis=0).mean()

    return lambda: float(run(table, r))


@numba.njit
def _numba_run(table, r, replicates, iterations, rng):
    (n_states, n_actions), total = r.shape, 0.0
    for _ in range(replicates):
        q, v, new = np.zeros(r.shape), np.zeros(n_states), np.zeros(n_states)
        for t in range(1, iterations + 1):
            eta = 1 / (1 + (1 - GAMMA) * t)
            for s in range(n_states):
                best = -np.inf
                for a in range(n_actions):
                    scaled = rng.random() * table.shape[1]
                    pair, column = s * n_actions + a, int(scaled)
                    side = 1 + ((scaled - column) * 2**32 >= table[pair, column, 0])
                    q[s, a] += eta * (r[s, a] + GAMMA * v[table[pair, column, side]] - q[s, a])
                    best = max(best, q[s, a])
                new[s] = best
            v, new = new, v
        total += v.mean()
    return total / replicates


def numba_loop(problem: Problem, replicates: int, iterations: int) -> Callable[[], float]:
    table = _alias(problem)
    return lambda: _numba_run(table, problem.r, replicates, iterations, np.random.default_rng(0))
