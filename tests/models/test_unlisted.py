"""States that are numbered as they are met: in simulators, environments and Q-tables."""

import copy
import pickle
import tracemalloc
from collections import defaultdict, namedtuple
from dataclasses import dataclass
from enum import Enum

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import fastql as fq
from fastql.engines import trajectories

PLAYERS = [
    fq.UCBVI(),
    fq.AsyncQ(),
    fq.Sarsa(trace=0.8),
    fq.AsyncQ(planning=2),
    fq.AsyncQ(double=True),
    fq.UCBQ(upper=9),
]
MOVES = ["up", "down", "stop"]


def climb(state, action, rng):
    """Stopping pays the height, and a climb may fail for good."""
    height, tag = state
    if action == "stop" or rng.random() < 0.1:
        return None, height * (action == "stop"), True
    return (height + (1 if action == "up" else -1), tag), 0, False


def moves_in(state):
    return ["up", "stop"] if state[0] == 0 else MOVES


def climber(**options):
    return fq.Simulator(climb, start=(0, "x"), actions=MOVES, available=moves_in, **options)


def wander(state, action, rng):
    return (state * 3 + action + int(rng.integers(2))) % 5003, state % 7 - 3, rng.random() < 0.01


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr(trajectories, "SPARE_PAIRS", 1)


def test_a_simulator_is_learned_from_its_start_alone():
    result = fq.learn(climber(gamma=1), iterations=200_000, rng=0)
    assert result.algorithm == fq.UCBVI() and result.states[0] == (0, "x")
    assert result.q.shape == (len(result.states), 3) and result.q[0, 1] == -np.inf
    assert result.v[0] == pytest.approx(10 * 0.9**10, abs=0.15)
    assert [result.act((height, "x")) for height in (0, 5, 14)] == ["up", "up", "stop"]
    played = fq.simulate(climber(gamma=1), result, 3000, rng=0)
    assert abs(played.mean - 10 * 0.9**10) < 4 * played.standard_error + 0.05
    assert played.to_frame().state[0] == (0, "x") == result.to_frame().state[0]


@pytest.mark.twice
@pytest.mark.parametrize("algorithm", PLAYERS, ids=repr)
def test_it_learns_what_a_listed_model_does(algorithm, little_room, backend, tmp_path):
    """Neither numbering nor growth may change a value. The run outgrows its room several times."""
    algorithm, options = copy.copy(algorithm), {"rng": 0, "backend": backend}
    object.__setattr__(algorithm, "time_limit", 500)
    unlisted = fq.Simulator(wander, start=0, n_actions=2, gamma=0.9)
    listed = fq.learn(fq.Simulator(wander, 5003, 2, 0.9, start=0), algorithm, 4000, **options)
    fq.Learner(unlisted, algorithm, **options).run(1501).save(tmp_path / "run")
    learner = copy.deepcopy(fq.Learner.load(tmp_path / "run", unlisted).run(700))
    found = learner.run(1799).result()
    met = list(found.states)
    assert len(met) > 600 and listed.visits[met].sum() == 4000
    assert_array_equal(found.visits, listed.visits[met])
    assert_allclose(found.q, listed.q[met], atol=1e-6)


def test_acting_in_a_state_that_was_never_met(tmp_path):
    def far_moves(state):
        return ["stop"] if state[1] == "far" else moves_in(state)

    model = fq.Simulator(climb, start=(0, "x"), actions=MOVES, available=far_moves)
    result = fq.learn(model, iterations=500, rng=0)
    assert result.act((3, "far")) == "stop" and result.act((3, "y")) == "up"
    assert result.act((3, "y"), mask=[0, 1, 1]) == "down"
    result.save(tmp_path / "result")
    for kept in fq.load(tmp_path / "result"), pickle.loads(pickle.dumps(result)):
        assert kept.states == result.states and kept.act((1, "x")) == result.act((1, "x"))
        assert kept.act((3, "far"), mask=[0, 0, 1]) == "stop"
        with pytest.raises(ValueError, match=r"never met.*give mask="):
            kept.act((3, "far"))
    with pytest.raises(TypeError, match="hashable"):
        result.act([3, "x"])


def test_memory_follows_the_states_met():
    fq.learn(climber(), iterations=10)
    tracemalloc.start()
    fq.learn(climber(max_states=10**9), iterations=3000, record="log")
    assert tracemalloc.get_traced_memory()[1] < 2e7
    tracemalloc.stop()


def test_what_needs_every_state_is_refused():
    for call, message in [
        (lambda: fq.learn(climber(), fq.QLearning(), 5), "does not list its states"),
        (lambda: fq.learn(climber(), tolerance=1), "does not list its states"),
        (lambda: fq.learn(climber(), iterations=5, replicates=2), "once for each seed"),
        (lambda: fq.learn(climber(), iterations=5, q0=np.ones((1, 3))), "q0 must be a number"),
        (lambda: fq.learn(climber(), fq.AsyncQ(behavior=[0]), 5), "needs them listed"),
        (lambda: fq.learn(climber(average=True), iterations=5), "average"),
        (lambda: fq.learn(climber(max_states=3), iterations=999), "more than 3 states"),
        (lambda: climber().with_policy([0]), "needs the states listed"),
        (lambda: climber(horizon=3), "count the stages"),
        (lambda: climber(vectorized=True), "cannot be vectorized"),
        (lambda: fq.Simulator(climb, 3, 2, max_states=5), "not listed"),
        (lambda: fq.simulate(climber(), [0], 1), "a result, a dict or a function"),
        (lambda: fq.simulate(climber(), lambda _: "down", 1), "unavailable"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


class Corridor(gymnasium.Env):
    """Shows its cell as a picture with a caption, and masks the step into the wall."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(image=spaces.Box(0, 255, (7, 7), np.uint8), text=spaces.Text(9))

    def shown(self):
        image = np.zeros((7, 7), np.uint8)
        image.flat[self.cell] = 200
        return {"image": image, "text": "go"}, {"action_mask": np.int8([self.cell > 0, 1])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return self.shown()

    def step(self, action):
        assert action or self.cell
        self.cell += 2 * action - 1
        observation, info = self.shown()
        return observation, float(self.cell == 12), self.cell == 12, False, info


@pytest.mark.parametrize("vector", [False, True])
def test_an_environment_too_large_to_list(vector, tmp_path):
    env = gymnasium.vector.SyncVectorEnv([Corridor] * 3) if vector else Corridor()
    fq.learn(fq.Environment(env, 0.9), iterations=2000, rng=0).save(tmp_path / "result")
    result, (first, _) = fq.load(tmp_path / "result"), Corridor().reset()
    assert len(result.states) == 12 and result.states.index(first) == 0 and result.act(first) == 1
    assert_allclose(result.v, 0.9 ** np.arange(11, -1, -1))
    assert fq.simulate(fq.Environment(Corridor()), result, 2).lengths.tolist() == [12, 12]
    assert result.act(first | {"text": "new"}, mask=[0, 1]) == 1
    with pytest.raises(ValueError, match="should have 50"):
        result.act(first["image"])


def test_max_states_leaves_a_listable_space_unlisted():
    def run(**options):
        env = fq.Environment(gymnasium.make("MountainCar-v0"), bins=1000, **options)
        return fq.learn(env, fq.AsyncQ(), episodes=3, rng=0)

    listed, found = run(), run(max_states=1000)
    assert len(found.states) < 700
    assert_array_equal(found.q, listed.q[[listed.states.index(state) for state in found.states]])


def transitions(n):
    rng = np.random.default_rng(0)
    cells = [("cell", int(k)) for k in rng.integers(300, size=n + 1)]
    columns = rng.integers(3, size=n).tolist(), rng.random(n).tolist()
    return cells[:-1], *columns, cells[1:], (rng.random(n) < 0.1).tolist()


def test_a_q_table_is_the_usual_dict_that_grows(backend):
    table, usual = fq.QTable(actions=3, q0=1, backend=backend), defaultdict(lambda: np.ones(3))
    for state, action, reward, following, ended in zip(*transitions(2000), strict=True):
        table.update(state, action, reward, following, ended)
        row = usual[state]
        row[action] += 0.1 * (
            reward + (0 if ended else 0.99 * usual[following].max()) - row[action]
        )
    assert list(table.states) == list(usual) and table.visits.sum() == 2000
    assert_allclose(table.q, list(usual.values()), rtol=1e-12)
    batch = fq.QTable(actions=3, q0=1, backend=backend)
    batch.update(*transitions(2000))
    assert_array_equal(batch.q[[batch.states.index(state) for state in usual]], table.q)
    assert {table.act("new", mask=[0, 1, 1]) for _ in range(40)} == {1, 2}


@pytest.mark.parametrize("algorithm", [None, *PLAYERS[3:], fq.AsyncQ(trace=0.8)], ids=repr)
@pytest.mark.parametrize("stop", [0, 20, 400])
def test_a_growing_q_table_goes_on_after_saving(algorithm, stop, tmp_path):
    steps = list(zip(*transitions(800), strict=True))
    table = fq.QTable(actions=3, q0=2, algorithm=algorithm, rng=0)
    listed = fq.QTable([("cell", k) for k in range(300)], 3, q0=2, algorithm=algorithm, rng=0)
    for step in steps[:stop]:
        table.update(*step), listed.update(*step)
    table.save(tmp_path / "table")
    tables = [table, fq.load(tmp_path / "table"), pickle.loads(pickle.dumps(table))]
    for step in steps[stop:]:
        for each in [*tables, listed]:
            each.update(*step)
    for each in tables:
        assert_array_equal(each.q, listed.q[[listed.states.index(state) for state in each.states]])


def test_a_q_table_refuses_what_could_be_a_state_or_a_batch():
    table = fq.QTable(actions=2, max_states=3)
    for call in (lambda: table.act([0, 1]), lambda: table.update(np.zeros(2), 0, 1, "a")):
        with pytest.raises(TypeError, match="hashable"):
            call()
    with pytest.raises(ValueError, match="NaN"):
        table.act((1, float("nan")))
    with pytest.raises(ValueError, match="more than 3 states"):
        table.update(list("abcd"), [0] * 4, 1, list("abcd"))
    with pytest.raises(ValueError, match="mask="):
        fq.QTable(actions=2, available=lambda state: [0])


Hand, Mood = namedtuple("Hand", "pot mood"), Enum("Mood", "CALM BOLD")


@dataclass(frozen=True)
class Game:
    hand: Hand
    seen: frozenset


def raise_the_pot(game, action, rng):
    hand = Hand(np.int64(game.hand.pot + action), list(Mood)[rng.integers(2)])
    return Game(hand, game.seen | {hand.pot % 3}), game.hand.mood.value, rng.random() < 0.3


def test_a_checkpoint_keeps_the_classes_of_its_states(tmp_path):
    model = fq.Simulator(raise_the_pot, start=Game(Hand(0, Mood.CALM), frozenset()), actions=2)
    (learner := fq.Learner(model, rng=0).run(300)).save(tmp_path / "run")
    for resumed in fq.Learner.load(tmp_path / "run", model), pickle.loads(pickle.dumps(learner)):
        assert_array_equal(resumed.run(300).result().q, fq.learn(model, iterations=600, rng=0).q)
    stranger = fq.Simulator(lambda *_: (Hand(1, 2), 0, False), start=0, actions=2)
    with pytest.raises(TypeError, match="Hand appears in neither"):
        fq.Learner(stranger).run(5).save(tmp_path / "run")


def test_a_q_table_takes_the_observations_of_an_unlisted_environment():
    env = Corridor()
    model = fq.Environment(env)
    table, (first, _) = fq.QTable(states=model.states, actions=2, lr=1), env.reset()
    table.update(first, 1, 5.0, env.step(1)[0])
    assert table.act(first) == 1 and table.q.tolist() == [[0, 5], [0, 0]] and not model.states


def test_a_growing_q_table_is_a_policy_on_a_listed_model():
    table, model = fq.QTable(actions=2), fq.problems.forest(4)
    table.update(2, 1, 1.0, 0)
    assert_array_equal(fq.evaluate(model, table), fq.evaluate(model, [0, 0, 1, 0]))
