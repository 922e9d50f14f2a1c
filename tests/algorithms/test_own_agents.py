"""`variants.Agent`: the user's own methods, compiled or plain, on every kind of model."""

import pickle
import re
import runpy
import traceback
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from numba import njit
from numba.core import event
from numpy.testing import assert_allclose, assert_array_equal
from simulated import simulator

import fastql as fq
from fastql.experiments import sweep

pytestmark = pytest.mark.once


@dataclass(frozen=True)
class Logging(fq.variants.Agent):
    """Q-learning from random allowed actions, which keeps its first steps."""

    lr: float = 0.5
    time_limit: int = 7

    def start(self, q):
        return {"log": np.zeros((400, 8)), "n": np.zeros(1, int)}

    def act(self, q, state, rng):
        action = int(rng.random() * q.shape[1])
        while q[state, action] == -np.inf:
            action = int(rng.random() * q.shape[1])
        return action

    def update(self, q, step, rng):
        s, a = step.state, step.action
        q[s, a] += self.lr * (step.reward + step.discount * q[step.next_state].max() - q[s, a])
        if self.n[0] < 400:
            row = self.log[self.n[0]]
            row[0], row[1], row[2], row[3] = s, a, step.reward, step.next_state
            row[4], row[5], row[6], row[7] = (
                step.discount,
                step.terminated,
                step.truncated,
                step.time,
            )
        self.n[0] += 1


def taxi():
    return fq.Environment(gymnasium.make("Taxi-v4"), 0.9)


MODELS = {
    "table": lambda: fq.problems.gambler(10, gamma=0.9),
    "horizon": lambda: fq.MDP(
        np.full((2, 2, 2), 0.5), [[1, 0], [0, 2]], 0.9, horizon=3, terminal=[4, 4]
    ),
    "plain": lambda: simulator("plain"),
    "compiled": lambda: simulator("njit"),
    "environment": taxi,
}


@pytest.mark.parametrize("name", MODELS)
def test_it_is_the_same_however_it_is_run(name, tmp_path, eager_threads):
    model, options = MODELS[name](), {"replicates": 3, "rng": 0, "record": "episodes"}
    whole = fq.learn(model, Logging(), episodes=40, **options)
    plain = fq.learn(model, Logging(), episodes=40, backend="cython", threads=1, **options)
    fq.Learner(model, Logging(), **options).run(episodes=13).save(tmp_path / "run")
    resumed = fq.Learner.load(tmp_path / "run", model, Logging()).run(episodes=27).result()
    resumed.save(tmp_path / "result")
    for other in plain, fq.load(tmp_path / "result"), pickle.loads(pickle.dumps(resumed)):
        assert_array_equal(other.q, whole.q)
        assert_array_equal(other.arrays["log"], whole.arrays["log"])
        assert_array_equal(other.history.returns, whole.history.returns)
    last = fq.learn(model, Logging(), episodes=40, replicates=range(2, 3), rng=0)
    assert_array_equal(last.q[0], whole.q[2])
    assert not np.array_equal(whole.q[0], whole.q[1])

    s, a, _, following, discount, ended, cut, time = whole.arrays["log"][0, : whole.iterations[0]].T
    over = (ended + cut) > 0
    assert_array_equal(time[over] + 1, whole.history.lengths[0])
    assert_array_equal(cut, (time == 6) & (ended == 0))
    assert_array_equal(discount, model.gamma * (1 - ended))
    assert_array_equal(following[:-1][~over[:-1]], s[1:][~over[:-1]])
    pairs = np.bincount((s * model.n_actions + a).astype(int), minlength=whole.q[0].size)
    assert_array_equal(whole.visits[0].ravel(), pairs)


def test_it_reaches_the_optimum_with_a_horizon_and_terminal_values():
    model = MODELS["horizon"]()
    assert_allclose(fq.learn(model, Logging(0.002), 300_000, rng=0).q, fq.solve(model).q, atol=0.06)


def test_it_sees_an_environments_masks():
    result, env = fq.learn(taxi(), Logging(), 400, rng=0), gymnasium.make("Taxi-v4").unwrapped
    for s, a in result.arrays["log"][:, :2].astype(int):
        assert env.action_mask(s)[a]
        assert_array_equal(result.q[s] > -np.inf, env.action_mask(s))


def test_another_value_of_a_field_is_not_compiled_again():
    model = MODELS["table"]()
    fq.learn(model, Logging(), 5)
    with event.install_recorder("numba:compile") as compiles:
        frame = sweep(model, [Logging(1), Logging(0.1, 9)], episodes=9, metrics="return", rng=0)
    assert not compiles.buffer and set(frame.lr) == {1, 0.1}


@dataclass(frozen=True)
class Careless(fq.variants.Agent):
    action: float = 1
    fault: int = 0

    def act(self, q, state, rng):
        return self.action

    def update(self, q, step, rng):
        if self.fault == 1:
            q[step.state + 10**9, 0] = 1
        if self.fault == 2:
            q[0, 0] = q[np.array([10**9])].sum()


@pytest.mark.parametrize("name", ["plain", "compiled", "environment", "table"])
def test_a_mistake_is_an_error_that_points_at_it(name, backend):
    if name == "table":
        model = fq.problems.forest()
    else:
        model = (
            MODELS[name]()
            if name != "environment"
            else fq.Environment(gymnasium.make("FrozenLake-v1"))
        )
    for action in -1, 99, 0.5, np.nan:
        with pytest.raises(ValueError, match=r"Careless.act \(.*agents.py, line \d+\) chose"):
            fq.learn(model, Careless(action), 9, backend=backend)
    for fault, line in (1, "step.state + 10**9"), (2, "np.array([10**9])"):
        with pytest.raises(IndexError, match=r"Careless.update.*Step\(") as error:
            fq.learn(model, Careless(0, fault), 9, backend=backend, rng=0)
        assert line in traceback.extract_tb(error.tb)[-1].line


def test_what_cannot_run_is_refused():
    class Misspelt(Careless):
        def act(self, q, state, rng):
            return self.acton

    class Scalar(Careless):
        def start(self, q):
            return {"count": 0}

    class Decaying(Careless):
        def update(self, q, step, rng):
            self.action *= 0.9

    class Returning(Careless):
        def update(self, q, step, rng):
            return q + 1

    class Unseeded(Careless):
        def act(self, q, state, rng):
            return np.random.randint(2)

    forest, vector = fq.problems.forest(), fq.Environment(gymnasium.make_vec("Taxi-v4", 2))
    masked = fq.MDP(np.ones((1, 2, 1)), [[0, 1]], available=[[True, False]])
    for model, agent, error, message in [
        (forest, Misspelt(), TypeError, r"(?s)Misspelt.act.*return self.acton"),
        (forest, Scalar(), TypeError, r"np.zeros\(1\)"),
        (forest, Decaying(), TypeError, r"assigns to .action \(.*line \d+"),
        (forest, Returning(), TypeError, "return nothing"),
        (forest, Unseeded(), TypeError, "global generator"),
        (masked, Careless(1), ValueError, "unavailable"),
        (taxi(), Careless(5), ValueError, "unavailable"),
        (vector, Careless(), ValueError, "single one"),
        (fq.Simulator(print, start=0, actions=2), Careless(), ValueError, "states listed"),
    ]:
        with pytest.raises(error, match=message):
            fq.learn(model, agent, 9, rng=0)


def test_a_result_shows_a_rules_arrays():
    class Counting(fq.variants.Rule):
        def start(self, q):
            return {"total": np.zeros(q.shape)}

        def update(self, q, draw, t, state):
            state.total += draw.reward
            return q

    model = fq.problems.forest()
    assert_allclose(fq.learn(model, Counting(), 5).arrays["total"], 5 * model.r[None])


@pytest.mark.parametrize(
    ("name", "expected"),
    [("n_step_sarsa", r"within 0\.0[0-6]"),
     ("maxmin_q", r"(?s)is \+0\.[5-7].*is \+0\.[1-3].*is -0\.[1-3]"),
     ("access_control", r"estimates 2\.[5-7]\d a step, .* exactly 2\.6"),
     ("posterior_sampling", r"regret: \d\d+ in .* \d in the last"),
     ("ucb_hoeffding", r"(?s)True.*have [1-3]?\d times")],
)  # fmt: skip
def test_examples(name, expected, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / f"examples/agents/{name}.py"))
    assert re.search(expected, capsys.readouterr().out)


LATE = 1.0


@njit
def late():
    return LATE


def test_a_changed_global_is_never_stale(tmp_path, monkeypatch):
    class Direct(Careless):
        def update(self, q, step, rng):
            q[0, 0] = LATE * (step.time > 500)

    class Indirect(Careless):
        def update(self, q, step, rng):
            q[0, 0] = late()

    def run(agent):
        options = {"replicates": 1, "rng": 0, "record": None, "store": tmp_path}
        metrics = {"q": lambda result, _: result.q[:, 0, 0]}
        return sweep(fq.problems.forest(), agent, 600, metrics=metrics, **options).q.item()

    assert run(Direct()) == run(Indirect()) == 1
    monkeypatch.setitem(globals(), "LATE", 2.0)
    assert run(Direct()) == 2
    with pytest.raises(ValueError, match="define that function again"):
        run(Indirect())
