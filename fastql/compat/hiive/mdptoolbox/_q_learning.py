"""The fork's Q-learning: one trajectory, with rates of learning and exploring that decay."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .... import kernels
from ...._util.threads import Team
from ....engines.engine import Setup
from ....engines.trajectories import EpisodeSettings, Trajectories
from ....kernels.arrays import Floats, Ints
from ....kernels.structs import Watch
from ....kernels.trajectory_structs import BY_STEP, Q_LEARNING, Rates, Replayed, UpdateRule
from ....results import greedy
from ....sampling import sampler_for
from ....sampling.streams import Streams, root_seed
from ...mdptoolbox._arguments import count, finite, real, require
from ...mdptoolbox._solver import MDP
from ._statistics import Recorded

CHUNK = 2**14  # steps


def _clipped(name: str, value: float) -> float:
    """Clips a rate to [0, 1], as the fork does."""
    return float(min(max(real(name, value, -math.inf, math.inf, "()"), 0), 1))


def _decaying(first: float, decay: float, least: float, n: int) -> Floats:
    """The n + 1 rates first * decay ** k. All but the first are at least `least`."""
    rates = np.full(n + 1, decay)
    rates[0] = first
    np.multiply.accumulate(rates, out=rates)
    np.maximum(rates[1:], least, out=rates[1:])
    return rates


class _Callback:
    """Calls `iter_callback` after every step, and restarts the trajectory if it returns true."""

    def __init__(self, engine: Trajectories, pairs: Ints, function: Callable[..., Any]) -> None:
        self._engine, self._pairs, self._function = engine, pairs, function

    def pauses(self, done: int, until: int) -> range:
        return range(done + 1, until + 1)

    def on_pause(self, lo: int, hi: int) -> Callable[[int], None]:
        steps, n_actions = self._engine.steps(CHUNK), self._engine.model.n_actions
        pair, target = steps["pair"], steps["target"]

        def call(i: int) -> None:
            if self._function(*divmod(self._pairs.item(pair.item(i)), n_actions), target.item(i)):
                self._engine.agents.abandon_episodes()

        return call


class QLearning(Recorded, MDP):
    """`n_iter` steps from a random state, seeded from NumPy's global generator.

    `iter_callback(state, action, next_state)` is called after each step. If it returns true, the
    next step starts from a random state.
    """

    def __init__(
        self, transitions: Any, reward: Any, gamma: float, alpha: float = 0.1,
        alpha_decay: float = 0.99, alpha_min: float = 0.001, epsilon: float = 1.0,
        epsilon_min: float = 0.1, epsilon_decay: float = 0.99, n_iter: int = 10000,
        skip_check: bool = False, iter_callback: Callable[[int, int, int], Any] | None = None,
        run_stat_frequency: int | None = None,
    ) -> None:  # fmt: skip
        self.alpha, self.alpha_decay, self.alpha_min = alpha, alpha_decay, alpha_min
        self.epsilon_decay, self.epsilon_min = epsilon_decay, epsilon_min
        super().__init__(transitions, reward, gamma, epsilon, n_iter, skip_check)
        self.alpha_start, self.epsilon_start = self.alpha, self.epsilon
        self.Q, self.iter_callback = np.zeros((self.S, self.A)), iter_callback
        self._record_every(run_stat_frequency, n_iter)
        self._first_policy = np.zeros(self.S, np.int64)
        self._switches = [np.empty((3, 0), np.int64)]

    def _check_settings(self) -> None:
        self.discount, self.max_iter = (
            real("gamma", self.discount, 0, 1),
            count("n_iter", self.max_iter, 1),
        )
        for rate in "alpha", "epsilon":
            for name in rate, f"{rate}_decay", f"{rate}_min":
                setattr(self, name, _clipped(name, getattr(self, name)))

    @property
    def p_cumulative(self) -> list[tuple[int, Ints]]:
        """The greedy policy at the first record, and at each later one where it has changed."""
        when, state, action = np.concatenate(self._switches, axis=1)
        policy, done = self._first_policy.copy(), 0
        found: list[tuple[int, Ints]] = []
        for record in self.run_stats or []:
            until = int(when.searchsorted(record["Iteration"], "right"))
            policy[state[done:until]] = action[done:until]
            if not found or (until > done and not np.array_equal(found[-1][1], policy)):
                found.append((record["Iteration"], policy.copy()))
            done = until
        return found

    def run(self) -> Any:
        super().run()
        return self.run_stats

    def _record(
        self, steps: Any, watch: Watch, rates: list[Floats], times: tuple[float, float]
    ) -> None:
        """Adds a chunk's steps to `run_stats`, by replaying their updates.

        Steps are not timed one by one, so their times are spread evenly over the chunk.
        """
        n, steps["pair"] = len(steps), self._pairs[steps["pair"]]
        iteration, after = self.iter + np.arange(1, n + 1), Replayed.zeros(n)
        wanted = (iteration % self.run_stat_frequency == 0) | (iteration == self.max_iter)
        kernels.nearest().replay_updates(watch, steps, rates[0], wanted, after)
        (state, action), switched = np.divmod(steps["pair"], self.A), after["switched"]
        self._switches.append(np.stack([iteration, state, switched])[:, switched >= 0])
        columns = {
            "State": state, "Action": action, "Reward": steps["reward"], "Error": after["change"],
            "Time": np.linspace(*times, n + 1)[1:], "Alpha": rates[0], "Epsilon": rates[1],
            "Gamma": None, "Max V": after["largest"], "Mean V": after["mean"],
            "Iteration": iteration,
        }  # fmt: skip
        # Most of a run's time is spent here, and copying a dictionary is quicker than making one.
        blank = dict.fromkeys(columns, self.discount)
        records = [blank.copy() for _ in range(np.count_nonzero(wanted))]
        for key, column in columns.items():
            if column is not None:
                for record, value in zip(records, column[wanted].tolist(), strict=True):
                    record[key] = value
        self.run_stats += records

    def _solve(self) -> str:
        model, began, total = self._model, time.perf_counter(), int(self.max_iter or 0)
        self.run_stat_frequency = count("run_stat_frequency", self.run_stat_frequency, 1)
        require(
            np.shape(self.Q) == model.shape,
            f"Q has shape {np.shape(self.Q)}; expected {model.shape}",
        )
        q0 = finite("Q", np.where(model.available, self.Q, 0.0))
        streams = Streams(kernels.nearest(), root_seed(np.random.randint(2**31, size=4)), range(1))
        setup = Setup(model, sampler_for(model), streams, Team(1), q0)
        rule, settings = UpdateRule(Q_LEARNING, model.gamma), EpisodeSettings(None, None, 0)
        engine = Trajectories(setup, rule, settings, min(CHUNK, total))
        self._pairs, self.run_stats, self.iter = np.flatnonzero(model.available), [], 0
        q = engine.tables()[0]
        watch = Watch(q, *greedy(q), model.gamma)
        if self.iter_callback:
            engine.observer = _Callback(engine, self._pairs, self.iter_callback)
        self._first_policy, self._switches = watch.policy.copy(), self._switches[:1]
        while self.iter < total:
            n, before = min(CHUNK, total - self.iter), time.perf_counter() - began
            alpha = _decaying(self.alpha, self.alpha_decay, self.alpha_min, n)
            epsilon = _decaying(self.epsilon or 0.0, self.epsilon_decay, self.epsilon_min, n)
            engine.run(Rates(alpha, BY_STEP, epsilon, BY_STEP), n)
            times = before, time.perf_counter() - began
            self._record(engine.steps(n), watch, [alpha[:-1], epsilon[:-1]], times)
            self.alpha = float(alpha[-1])
            self.epsilon = float(epsilon[-1])
            self.iter = self.iter + n
        self.Q = watch.q
        self._keep(watch.v, watch.policy)
        return f"{total:,} steps"
