"""Labels, wherever a state or an action goes in or comes out."""

import itertools
import pickle

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from zoo import ACTION, ENDS, LABELS, NEXT, REWARD, STATE, P, columns, labelled

import fastql as fq

NUMBERED = fq.MDP.from_transitions(STATE, ACTION, NEXT, P, REWARD, ENDS, 0.9, start=1)
FORMS = {
    "list": list,
    "series": pd.Series,
    "categorical": lambda column: pd.Series(column).astype("category"),
    "objects": lambda column: np.fromiter(column, object),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", LABELS)
def test_columns_of_labels_give_the_numbered_model(kind, form):
    states, actions = LABELS[kind]
    given = columns(states, actions, FORMS[form])
    model = fq.MDP.from_transitions(*given, P, REWARD, ENDS, 0.9, start=states[1])
    assert sorted(model.states, key=repr) == sorted(states, key=repr)
    exact, truth = fq.solve(model), fq.solve(NUMBERED)
    for s, state in enumerate(states):
        assert exact.act(state) == actions[truth.policy[s]]
        assert exact.v[model.states.index(state)] == pytest.approx(truth.v[s])
    assert model.start_value(exact) == pytest.approx(truth.v[1])


def test_other_forms_of_columns():
    states, actions = LABELS["strings"]
    same = fq.MDP.from_transitions(*columns(states, actions, np.array), P, REWARD, ENDS, 0.9)
    assert_array_equal(
        fq.learn(same, iterations=9, rng=0).q, fq.learn(NUMBERED, iterations=9, rng=0).q
    )
    assert type(same.states[0]) is str
    s, _, t = columns(LABELS["tuples"][0], actions)
    for form in np.array, pd.DataFrame:
        model = fq.MDP.from_transitions(form(s), ACTION, form(t), P, REWARD, ENDS)
        assert list(model.states) == LABELS["tuples"][0] and model.actions == range(2)
    one = fq.MDP.from_transitions(["x", "y"], "stop", ["y", None], 1, 1, [False, True], 1)
    assert fq.solve(one).v.tolist() == [2, 1]


def test_categories_and_lists_set_the_order():
    order = ["c", "unused", "a", "b"]
    given = columns(*LABELS["strings"])
    given[0] = pd.Categorical(given[0], order)
    assert list(fq.MDP.from_transitions(*given, P, REWARD, ENDS).states) == ["c", "a", "b"]
    assert list(labelled(states=["b", "c", "a"], actions=["wait", "fly", "go"]).actions)[1] == "fly"
    negative = fq.MDP.from_transitions(0, [-1, 1], 0, 1, [5, 0], actions=range(-1, 2))
    assert fq.solve(negative).act(0) == -1


@pytest.mark.parametrize("kind", LABELS)
def test_a_gymnasium_style_dictionary(kind):
    table = {}
    for s, a, t, *rest in zip(*columns(*LABELS[kind]), P, REWARD, ENDS, strict=True):
        table.setdefault(s, {}).setdefault(a, []).append((rest[0], t, *rest[1:]))
    model = fq.MDP.from_gymnasium(table, 0.9)
    assert model.names == labelled(kind).names
    assert_array_equal(fq.solve(model).q, fq.solve(labelled(kind)).q)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4))
def test_a_grid_numbers_its_tuples_in_order(sizes):
    axes = [range(size) if k % 2 else list("wxyz"[:size]) for k, size in enumerate(sizes)]
    grid, every = (
        fq.Grid(**{f"x{k}": a for k, a in enumerate(axes)}),
        list(itertools.product(*axes)),
    )
    assert list(grid) == [grid[i] for i in range(len(grid))] == every and grid[-1] == every[-1]
    assert [grid.index(label) for label in every] == list(range(len(every)))
    assert (*every[0], 0) not in grid and every[0] in grid


def test_policies_and_values_by_label():
    model, mixed = labelled(), [[0.5, 0.5], [1, 0], [0, 1]]
    as_dict = {"a": {"go": 0.5, "wait": 0.5}, "b": "go", "c": "wait"}
    assert_array_equal(fq.evaluate(model, as_dict), fq.evaluate(NUMBERED, mixed))
    assert_array_equal(fq.evaluate(model, lambda s: "go"), fq.evaluate(NUMBERED, [0, 0, 0]))
    ours = fq.learn(model, fq.AsyncQ(behavior=as_dict, start={"a": 0.5, "c": 0.5}), 99, rng=0)
    theirs = fq.learn(NUMBERED, fq.AsyncQ(behavior=mixed, start=[0.5, 0, 0.5]), 99, rng=0)
    assert_array_equal(ours.q, theirs.q)
    for terminal in {"c": 2}, lambda state: 2 * (state == "c"):
        assert labelled(horizon=2, terminal=terminal).terminal.tolist() == [0, 0, 2]
    by_stage = fq.evaluate(labelled(horizon=2), [as_dict, dict.fromkeys("abc", "go")])
    assert by_stage[1].tolist() == [1, 2, 0.5]


def test_frames():
    exact = fq.solve(labelled())
    frame = exact.to_frame()
    assert list(frame) == ["state", "action", "value", "gap"] and list(frame.state) == list("abc")
    assert_allclose(frame.gap, np.ptp(exact.q, axis=1))
    result = fq.learn(labelled(horizon=4), iterations=5, replicates=2, rng=0)
    row = result.to_frame().set_index(["replicate", "stage", "state"]).loc[1, 3, "b"]
    assert row.action == result.act("b", stage=3)[1] and row.value == result.v[1, 3, 1]
    cars = fq.solve(fq.problems.car_rental(3, 1, average=True)).to_frame()
    assert list(cars) == ["state", "first", "second", "action", "value", "gap", "gain"]
    assert cars.state[7] == (cars["first"][7], cars.second[7]) == (1, 3) and cars.gap[0] == np.inf


GRID, MOVES = fq.Grid(x=range(1, 4), y=2), [-1, 1]


def walk(state, move, rng):
    u = rng.random()
    return (min(max(state[0] + move, 1), 3), int(u < 0.5)), state[0] * state[1] - move, u > 0.9


def walks(state, move, rng):
    u = rng.random(len(move))
    return (np.clip(state[0] + move, 1, 3), u < 0.5), state[0] * state[1] - move, u > 0.9


def walk_in_numbers(s, a, rng):
    vectorized = np.ndim(s) > 0
    (x, y), reward, ended = (walks if vectorized else walk)((s // 2 + 1, s % 2), 2 * a - 1, rng)
    return 2 * (x - 1) + y, reward, ended


@pytest.mark.parametrize("states", [GRID, list(GRID)], ids=["grid", "list"])
@pytest.mark.parametrize("kind", ["plain", "njit", "vectorized"])
def test_a_simulator_takes_and_gives_labels(kind, states):
    vectorized = kind == "vectorized"
    step = {"plain": walk, "njit": numba.njit(walk), "vectorized": walks}[kind]
    if vectorized and states is not GRID:

        def step(state, move, rng):
            following, *rest = walks(np.array(state.tolist()).T, move, rng)
            return list(zip(*following, strict=True)), *rest

    model = fq.Simulator(step, states=states, actions=MOVES, gamma=0.9, vectorized=vectorized)
    numbers = fq.Simulator(walk_in_numbers, 6, 2, 0.9, vectorized=vectorized)
    assert model.compiled == (kind == "njit" and states is GRID)
    ours, theirs = (fq.learn(each, iterations=20, rng=0) for each in (model, numbers))
    assert_array_equal(ours.q, theirs.q)
    assert ours.act((2, 1)) == MOVES[theirs.act(3)]
    if kind != "njit":
        one = fq.learn(model.with_policy(ours), iterations=20, rng=0)
        assert_array_equal(one.q, fq.learn(numbers.with_policy(theirs), iterations=20, rng=0).q)
        assert one.states == states
    if kind == "plain":
        assert pickle.loads(pickle.dumps(model)).states == states


@pytest.mark.parametrize("compiles", [lambda f: f, numba.njit], ids=["plain", "njit"])
def test_a_simulator_that_leaves_its_states(compiles):
    step = compiles(lambda state, move, rng: ((state[0] + move, 0), 0.0, False))
    with pytest.raises(fq.SimulatorError, match=r"state=\(1, 0\), action=-1.*next_state \(0, 0\)"):
        fq.learn(fq.Simulator(step, GRID, MOVES), iterations=1)


@pytest.mark.parametrize("kind", LABELS)
def test_a_q_table(kind):
    states, actions = LABELS[kind]
    one, many, numbers = (
        fq.QTable(states, actions),
        fq.QTable(states=states, actions=actions),
        fq.QTable(3, 2),
    )
    s, a, t = columns(states, actions)
    t[-1] = None
    for transition in zip(s, a, REWARD, t, ENDS, strict=True):
        one.update(*transition)
    many.update(s, a, REWARD, t, ENDS)
    numbers.update(STATE, ACTION, REWARD, NEXT, ENDS)
    assert_array_equal(one.q, numbers.q)
    assert_array_equal(many.q, numbers.q)
    best = [actions[i] for i in numbers.policy]
    assert [one.act(state) for state in states] == list(many.act(states)) == best
    assert list(one.to_frame().action) == best


@pytest.mark.parametrize("kind", ["strings", "tuples", "ids"])
def test_fit(kind):
    model = labelled(kind)
    log = fq.simulate(model, np.full((3, 2), 0.5), episodes=300, rng=0).to_frame()
    numbers = fq.simulate(NUMBERED, np.full((3, 2), 0.5), episodes=300, rng=0).to_frame()
    log["next_state"] = log.next_state.where(~log.terminated, None)
    ours, theirs = (fq.fit(**each.drop(columns="step"), gamma=0.9) for each in (log, numbers))
    assert_array_equal(ours.q, theirs.q)
    assert ours.act(model.states[2]) == model.actions[theirs.policy[2]] == ours.to_frame().action[2]
    assert ours.evaluate(dict.fromkeys(model.states, model.actions[0])) == theirs.evaluate(
        [0, 0, 0]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [(lambda: fq.MDP.from_transitions("a", "go", "a", 0.5, 0), r"P\['a', 'go'\] sums to 0.5"),
     (lambda: fq.MDP.from_transitions("a", "go", "b", 1, 0), "state 'b' has no available action"),
     (lambda: fq.MDP.from_transitions([1, 2, 3], 0, 1, 1, 0), "state 0 has no .* states="),
     (lambda: fq.MDP.from_transitions(["a", None], "go", "a", 1, 0), r"state\[1\] is None"),
     (lambda: labelled(states=["a", "b"]), r"state\[5\] is 'c'; it must be one of \['a', 'b'\]"),
     (lambda: labelled(states=["a", "b", "a"]), "lists 'a' twice"),
     (lambda: labelled(start="z"), "start is 'z'"), (lambda: labelled(start=0), "start is 0"),
     (lambda: fq.solve(labelled()).act("z"), "state is 'z'"),
     (lambda: fq.solve(NUMBERED).act(-1), "from 0 to 2"),
     (lambda: fq.solve(NUMBERED).act(0, stage=1), "no horizon"),
     (lambda: fq.evaluate(labelled(), {"a": "go"}), "no action for state 'b'"),
     (lambda: fq.evaluate(labelled(), lambda s: "fly"), "action in state 'a' is 'fly'"),
     (lambda: fq.evaluate(labelled(), ["go"] * 2), "2 entries without labels"),
     (lambda: fq.evaluate(labelled(actions=["go", "wait", "fly"]), lambda s: "fly"),
      "action 'fly' in state 'a', where it is unavailable"),
     (lambda: fq.QTable(GRID, 2).update((0, 0), 0, 0, (1, 0)), r"state is \(0, 0\)"),
     (lambda: fq.MDP(np.ones((1, 1, 1)), [0], states=["a", "b"]), "lists 2, but P has 1"),
     (lambda: fq.MDP.from_stages([labelled(), NUMBERED]), "other labels")],
)  # fmt: skip
def test_errors_name_the_label(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_unbounded_values_name_the_label():
    for call in fq.solve, lambda model: fq.learn(model, iterations=1):
        with pytest.raises(fq.SolveError, match="from state 'a'"):
            call(labelled(gamma=1))
