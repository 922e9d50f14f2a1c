"""`fit`: what its policy earns, how often its interval covers that, and its speed."""

import time
from importlib.util import find_spec
from pathlib import Path

import gymnasium
import numpy as np
from accuracy import row

import fastql as fq


def sepsis() -> tuple[fq.MDP, np.ndarray]:
    """ICU-Sepsis (Choudhary, Gupta and Thomas 2024), and the clinicians' policy."""
    folder = Path(find_spec("icu_sepsis").origin).parent
    data = np.load(folder / "envs/assets/dynamics.npz", allow_pickle=False)
    P, policy, patients, survival = data["tx_mat"], data["expert_policy"], 713, 714
    s, a, following = np.nonzero(P)
    reward = (following == survival) & (s < patients)
    policy[patients:] = 1 / policy.shape[1]
    columns = s, a, following, P[s, a, following], reward, following >= patients
    return fq.MDP.from_transitions(*columns, gamma=1, start=data["d_0"]), policy


def play(model: fq.MDP, policy: np.ndarray, episodes: int, seed: int, longest: int) -> list:
    rng, rows = np.random.default_rng(seed), model.outcomes
    cuts, reward, choices = np.append(0, rows.p.cumsum()), rows.each_reward(), policy.cumsum(axis=1)
    state, episode = rng.choice(model.n_states, episodes, p=model.start), np.arange(episodes)
    lines = []
    for _ in range(longest):
        action = (choices[state, :-1] < rng.random((len(state), 1))).sum(axis=1)
        first = rows.start[state * model.n_actions + action]
        j = cuts.searchsorted(cuts[first] + rng.uniform(1e-9, 1 - 1e-9, len(state))) - 1
        following = rows.target[j]
        lines.append((state, action, reward[j], following, following < 0, episode))
        state, episode = following[following >= 0], episode[following >= 0]
    return [np.concatenate(column) for column in zip(*lines, strict=True)]


def cases() -> list[tuple]:
    """A name, the model, the logged policy, episodes, their longest, logs, and two targets.

    Those are the least that the policy is to earn, and the most that the interval is to span.
    """

    def randomly(model: fq.MDP) -> tuple[fq.MDP, np.ndarray]:
        return model, np.full(model.shape, 1 / model.n_actions)

    lake, taxi = (gymnasium.make(name) for name in ("FrozenLake-v1", "Taxi-v4"))
    garnet, arms = fq.problems.garnet(60, 5, 6, rng=0), np.arange(100)
    noisy = 0.3 * garnet.r[..., None] + np.random.default_rng(0).normal(size=(60, 5, 60))
    skewed = np.random.default_rng(1).dirichlet(np.full(5, 0.4), 60)
    bandit = fq.MDP.from_transitions(0, arms // 2, 0, 0.5, arms % 2, True, 1, start=0)
    return [
        ("ICU-Sepsis", *sepsis(), 10_000, 500, 20, 0.80, 0.128),
        ("ICU-Sepsis", *sepsis(), 100_000, 500, 10, 0.85, 0.056),
        ("FrozenLake", *randomly(fq.MDP.from_gymnasium(lake, 1)), 5000, 100, 100, None, 0.267),
        ("Taxi", *randomly(fq.MDP.from_gymnasium(taxi, 0.95)), 500, 200, 100, None, 0.552),
        (
            "gridworld 5 x 5",
            *randomly(fq.problems.gridworld(5, gamma=1)),
            100,
            100,
            100,
            None,
            1.472,
        ),
        ("noisy Garnet", fq.MDP(garnet.P, noisy, 0.9, start=0), skewed, 2000, 20, 100, None, 2.642),
        ("50 equal arms", *randomly(bandit), 500, 1, 400, None, 0.861),
    ]


def show() -> bool:
    print("\nMeans over logs. Coverage is how often `fit.value` holds what `fit.policy` earns.\n")
    row(
        "model",
        "episodes",
        "logged policy",
        "best",
        "fit earns",
        "estimate",
        "width",
        "coverage",
        "target",
    )
    row(*["---"] * 9)
    met = True
    for name, model, policy, episodes, longest, logs, target, widest in cases():
        found = []
        for seed in range(logs):
            *columns, episode = play(model, policy, episodes, seed, longest)
            fit = fq.fit(
                *columns, model.gamma, episode, n_states=model.n_states, n_actions=model.n_actions
            )
            earns, (estimate, low, high) = model.start_value(fq.evaluate(model, fit)), fit.value
            found.append((earns, estimate, high - low, low <= earns <= high))
        *means, coverage = np.mean(found, axis=0)
        known = [model.start_value(v) for v in (fq.evaluate(model, policy), fq.solve(model))]
        good = coverage >= 0.9 and means[2] <= widest and (target is None or means[0] >= target)
        verdict, met = f"{target or ''}" + " missed" * (not good), met and good
        row(name, f"{episodes:,}", *(f"{x:.3f}" for x in known + means), f"{coverage:.0%}", verdict)

    print("\nCoverage in 1,000 logs of one step, with two actions that are alike\n")
    row("rewards", "lines", "`reward_range`", "`value`", "`evaluate` of the logged policy")
    row(*["---"] * 5)
    for name, draw, mean, lines, limits in [
        ("1 with chance 0.01", lambda rng, n: rng.random(n) < 0.01, 0.01, 100, (0, 1)),
        (
            "1, or -1000 with chance 0.002",
            lambda rng, n: 1 - 1001 * (rng.random(n) < 0.002),
            -1.002,
            1000,
            (-1000, 1),
        ),
        ("lognormal(0, 2)", lambda rng, n: rng.lognormal(0, 2, n), np.exp(2), 1000, None),
    ]:
        found = []
        for rng in map(np.random.default_rng, range(1000)):
            action = rng.integers(2, size=lines)
            fit = fq.fit(0, action, draw(rng, lines), -1, True, reward_range=limits)
            found.append([v.low <= mean <= v.high for v in (fit.value, fit.evaluate([[0.5, 0.5]]))])
        covered = np.mean(found, axis=0)
        row(name, f"{lines:,}", limits, *(f"{x:.0%}" + ", missed" * bool(x < 0.9) for x in covered))
        met = met and covered.min() >= 0.9

    print("\nSeconds for ten million lines\n")
    row("states x actions x next states", "gamma", "fit", "its value", "target for fit")
    row(*["---"] * 5)
    for S, A, K, gamma in [
        (1000, 10, 20, 0.95),
        (1000, 10, 20, 1),
        (100_000, 4, 5, 0.95),
        (700, 25, 700, 1),
    ]:
        rng, n = np.random.default_rng(0), 10**7
        s, a = rng.integers(S, size=n), rng.integers(A, size=n)
        following = (7 * s + 13 * a + 1031 * rng.integers(K, size=n)) % S
        columns = s, a, rng.normal(size=n) + np.sin(s + a), following, rng.random(n) < 0.05
        began, fit = time.perf_counter(), fq.fit(*columns, gamma, start=np.full(S, 1 / S))
        fitted, _ = time.perf_counter(), fit.value
        times, met = (fitted - began, time.perf_counter() - fitted), met and fitted - began < 5
        row(
            f"{S} x {A} x {K}",
            gamma,
            *(f"{t:.1f}" for t in times),
            "5" + ", missed" * (times[0] >= 5),
        )
    return met
