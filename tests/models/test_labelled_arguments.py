"""The one rule for labels: every labelled form of an argument gives what the clean array does."""

import io
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastql as fq

LABELS = [
    (["good", "worn", "broken"], ["run", "fix"]),
    ([0, 1, 2], [0, 1]),
    ([0, 1, 2], [0, 1, 2]),
    ([5, 1, 2], [1, 2, 3]),
    ([2, 0, 1], [1, 0]),
    ([(0, 1), (1, 0), (0, 0)], [0.5, 1.0]),
]


class Forms:
    """Writes an array by label, with its rows and its columns in a random order."""

    def __init__(self, states, actions, library, rng):
        self.axes, self.library, self.rng = (states, actions, states), library, rng

    def _frame(self, columns):
        if self.library == "pandas":
            frame = pd.DataFrame(columns)
            return frame.set_index(frame.index[::-1])  # as after any sorting
        columns = {str(name): column for name, column in columns.items()}
        return (pl.DataFrame if self.library == "polars" else pa.table)(columns)

    def _keys(self, depth):
        places = self.rng.permutation(list(product(*map(range, map(len, self.axes[:depth])))))
        labels = [[axis[i] for i in at] for axis, at in zip(self.axes, places.T, strict=False)]
        return tuple(places.T), dict(zip(["state", "action", "next_state"], labels, strict=False))

    def long(self, array, name="x"):
        at, keys = self._keys(array.ndim)
        return self._frame(keys | {name: array[at].tolist()})

    def wide(self, array):
        if array.ndim == 1:
            return self.long(array)
        at, keys = self._keys(array.ndim - 1)
        last = self.axes[array.ndim - 1]
        return self._frame(
            keys | {last[i]: array[at][:, i] for i in self.rng.permutation(len(last))}
        )

    def indexed(self, array):
        frame = self.wide(array)
        if self.library != "pandas":
            return frame
        frame = frame.set_index(["state", "action"][: max(array.ndim - 1, 1)])
        frame.index.names = ["condition", "choice"][: frame.index.nlevels]
        return frame if array.ndim > 1 else frame.iloc[:, 0]

    def nested(self, array, depth=0):
        if not np.ndim(array):
            return array
        axis = self.axes[depth]
        return {axis[i]: self.nested(array[i], depth + 1) for i in self.rng.permutation(len(axis))}

    def function(self, array):
        return self.nested(array).get


@settings(max_examples=120)
@given(
    labels=st.sampled_from(LABELS),
    library=st.sampled_from(["pandas", "polars", "arrow"]),
    form=st.sampled_from(["long", "wide", "indexed", "nested", "function"]),
    seed=st.integers(0, 99),
)
def test_every_argument_in_any_order(labels, library, form, seed):
    rng, (states, actions) = np.random.default_rng(seed), labels
    S, A = len(states), len(actions)
    labelled = getattr(Forms(states, actions, library, rng), form)
    available = rng.random((S, A)) < 0.7
    available[np.arange(S), chosen := rng.integers(A, size=S)] = True
    chances = rng.dirichlet(np.ones(A), S) * available
    arrays = {
        "P": rng.dirichlet(np.ones(S), (S, A)),
        "r": rng.normal(size=[(S,), (S, A), (S, A, S)][seed % 3]),
        "available": available,
        "start": rng.dirichlet(np.ones(S)),
        "terminal": rng.normal(size=S),
        "chances": chances / chances.sum(axis=1, keepdims=True),
        "q": rng.normal(size=(S, A)),
        "v": rng.normal(size=S),
    }

    def results(P, r, available, start, terminal, chances, q, v, policy):
        named = {"states": states, "actions": actions, "available": available}
        model = fq.MDP(P, r, 0.5, start=start, **named)
        yield model.P.toarray(), model.r, model.start, model.start_value(v)
        yield (fq.solve(fq.MDP(P, r, horizon=2, terminal=terminal, **named)).q,)
        yield fq.evaluate(model, chances), fq.evaluate(model, policy)
        yield fq.stationary(model, policy, start=start), fq.QTable(q0=q, **named).q
        yield fq.Simulator(print, **named).available, next(fq.iterates(model, v0=v)).v
        result = fq.learn(model, fq.AsyncQ(behavior=chances, start=start), 9, rng=0, q0=q)
        yield result.q, result.error(q), fq.certify(model, q, 2, rng=0)

    clean = results(**arrays, policy=chosen)
    policy = np.array(actions)[chosen]
    shuffled = results(**{k: labelled(x) for k, x in arrays.items()}, policy=labelled(policy))
    for ours, theirs in zip(shuffled, clean, strict=True):
        for x, y in zip(ours, theirs, strict=True):
            assert_allclose(x, y, atol=1e-9)


STATES, ACTIONS = LABELS[0]
P = np.array([[[0.7, 0.3, 0], [1, 0, 0]], [[0, 0.6, 0.4], [1, 0, 0]], [[0, 0, 1], [0.9, 0, 0.1]]])
R = np.array([[10, -2], [6, -3], [0, -9]])
LINES = pd.DataFrame(
    [(s, a, R[i, j]) for i, s in enumerate(STATES) for j, a in enumerate(ACTIONS)],
    columns=["condition", "choice", "pay"],
)
PIVOT = LINES.pivot(index="condition", columns="choice", values="pay")


def machine(r=R, P=P, **options):
    return fq.MDP(P, r, **{"states": STATES, "actions": ACTIONS} | options)


@pytest.mark.parametrize(
    "r",
    [PIVOT, PIVOT.reset_index(), pa.Table.from_pandas(PIVOT), pd.DataFrame(R), pl.DataFrame(R),
     pd.DataFrame(R, columns=ACTIONS).iloc[:, ::-1], pd.Series(R.ravel()), pl.Series(R.ravel()),
     pl.DataFrame(LINES.to_dict("list")).pivot("choice", index="condition"),
     LINES.groupby(["condition", "choice"]).pay.mean(),
     LINES.set_axis(["state", "action", "r"], axis=1).groupby(["action", "state"]).r.mean(),
     PIVOT.stack().to_dict(), [PIVOT.loc[s] for s in STATES], lambda s, a: PIVOT.loc[s, a]],
)  # fmt: skip
def test_rewards_as_people_keep_them(r):
    assert_array_equal(machine(r).r, R)


def test_a_distribution_may_leave_out_what_cannot_happen():
    rows = {
        (s, a): {t: p for t, p in zip(STATES, P[i, j], strict=True) if p}
        for (i, s), (j, a) in product(enumerate(STATES), enumerate(ACTIONS))
    }
    assert_array_equal(machine(P=rows).P.toarray(), P.reshape(6, 3))
    assert_array_equal(machine({k: dict.fromkeys(row, 2) for k, row in rows.items()}, rows).r, 2)
    first = ["worn", "good", "worn", "worn"]
    counts = (
        pd.Series(first).value_counts(normalize=True),
        pl.Series("x", first).value_counts(normalize=True),
    )
    for start in counts:
        assert machine(start=start).start.tolist() == [0.25, 0.75, 0]
        walk = fq.MDP.from_function(lambda s, a: [(1, s, 0)], start, 1)
        assert walk.start.tolist() == [0.25, 0.75]
    log = pd.DataFrame({"state": [*first, "broken"], "action": ["run"] * 3 + ["fix"] * 2})
    shares = log.groupby("state").action.value_counts(normalize=True)
    expected = fq.evaluate(machine(), [[1, 0], [2 / 3, 1 / 3], [0, 1]])
    assert_allclose(fq.evaluate(machine(), shares), expected)


def test_a_chain_as_a_square_frame():
    chain = pd.DataFrame(P[:, 0], STATES, STATES).sort_index().sort_index(axis=1)
    assert_array_equal(fq.MDP(chain, R[:, 0], states=STATES).P.toarray(), P[:, 0])


def test_a_numbered_model_has_labels_too():
    forest = fq.problems.forest(3, gamma=0.9)
    assert_allclose(fq.evaluate(forest, pd.Series({2: 1, 0: 0, 1: 0})), [5.32, 5.98, 6.79], 1e-3)


@pytest.mark.parametrize("horizon", [None, 3])
@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv], ids=["pandas", "polars"])
def test_an_answers_frame_comes_back_from_a_file(read, horizon):
    model = fq.problems.garnet(6, 3, 3, rng=0)
    model = fq.MDP(model.P, model.r, 0.9, horizon=horizon, actions=[1, 2, 3])
    best = fq.solve(model)
    frame = read(io.StringIO(best.to_frame().sample(frac=1, random_state=0).to_csv(index=False)))
    assert_allclose(fq.evaluate(model, frame), best.v)
    if not horizon:
        column = read(io.StringIO(best.to_frame().to_csv()))["action"]
        for policy in column, pa.array(column.to_list()), pa.chunked_array([column.to_list()]):
            assert_allclose(fq.evaluate(model, policy), best.v)
        assert_allclose(next(fq.iterates(model, v0=frame)).v, best.v)


def test_masks_and_lists_of_labels():
    best = fq.solve(machine())
    assert_allclose(fq.evaluate(machine(), [best.act(s) for s in STATES]), best.v)
    table = fq.QTable(states=STATES, actions=ACTIONS, q0=best)
    for mask in {"fix": True, "run": False}, pd.Series([1, 0], ["fix", "run"]):
        assert best.act("good", mask=mask) == table.act("good", mask=mask) == "fix"
    masks = pd.DataFrame({"fix": [1, 0], "run": [0, 1]}, index=[7, 3])
    assert table.act(["good", "broken"], mask=masks).tolist() == ["fix", "run"]


@pytest.mark.parametrize(
    "available",
    [lambda s: {0: s > 0, 1: True}, {0: {1: 5.0}, 1: {0: 2.0, 1: 3.0}},
     lambda s: pd.Series([1, 0][: s + 1]),
     pl.DataFrame({"state": [1, 0], "action": [[0, 1], [1]]})],
)  # fmt: skip
def test_available_actions(available):
    assert fq.Simulator(print, 2, 2, available=available).available.tolist() == [[0, 1], [1, 1]]


@pytest.mark.parametrize("entry", [[1, 1], [True, False], {0: 1, 1: 0}], ids=str)
def test_flags_are_not_taken_for_actions(entry):
    with pytest.raises(ValueError, match="list its actions once each"):
        fq.Simulator(print, 2, 2, available=lambda _: entry)


@pytest.mark.parametrize(
    "states", [fq.Grid(x=2, y=3), list(fq.Grid(x=2, y=3))], ids=["grid", "list"]
)
def test_a_policy_on_tuples_comes_back_from_a_file(states, tmp_path):
    model = fq.MDP.from_function(
        lambda s, a: [(1, s, a == s[0])], None, 2, states=states, horizon=2
    )
    frame = (best := fq.solve(model)).to_frame()
    frame.to_parquet(tmp_path / "policy")
    forms = [pd.read_parquet(tmp_path / "policy"), pd.read_csv(io.StringIO(frame.to_csv()))]
    forms.append(frame.set_index(["state", "stage"]).action)
    if isinstance(states, fq.Grid):
        forms += [frame[["y", "x", "action"]][:6], frame[:6].set_index(["y", "x"]).action]
    for policy in forms:
        assert_allclose(fq.evaluate(model, policy), best.v)


def test_other_forms_that_people_use():
    frame = pd.DataFrame({"condition": STATES[::-1], "action": ["fix", "run", "run"]})
    assert_allclose(fq.evaluate(machine(), frame), fq.evaluate(machine(), [0, 0, 1]))
    with_gaps = pd.DataFrame(P.reshape(6, 3), pd.MultiIndex.from_product([STATES, ACTIONS]), STATES)
    assert_array_equal(machine(P=with_gaps.replace(0, np.nan)).P.toarray(), P.reshape(6, 3))
    mixed = [[pd.Series(P[0, 0], STATES)[::-1], P[0, 1]], *P[1:].tolist()]
    assert_array_equal(machine(P=mixed).P.toarray(), P.reshape(6, 3))
    ids = pd.Series(pd.Categorical([30, 20, 10], [30, 20, 10]))
    assert list(fq.MDP.from_transitions(ids, 0, ids, 1, 1).states) == [30, 20, 10]
    assert len(fq.fit(["0", "00"], 0, 1, None, True).states) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [(lambda: fq.MDP(P, PIVOT), "has the state 'broken'.* as states= and actions="),
     (lambda: fq.MDP(P, pd.DataFrame([[0, 5], [1, 7], [2, 1]], columns=ACTIONS)), "action 'run'"),
     (lambda: machine(PIVOT.T), "has the state 'fix'"),
     (lambda: machine(PIVOT.iloc[1:]), "nothing for the state 'broken' with the action 'run'"),
     (lambda: machine(PIVOT[["run"]]), "nothing for the state 'good' with the action 'fix'"),
     (lambda: machine(PIVOT.iloc[[0, 1, 2, 2]]), "the state 'worn' with the action 'run' twice"),
     (lambda: machine(PIVOT.assign(sell=1)), "has the action 'sell'"),
     (lambda: machine({"good": {"run": {"good": 1}}}), "nothing for .* the next_state 'worn'"),
     (lambda: machine(horizon=1, terminal=PIVOT.run[1:]), "nothing for the state 'broken'"),
     (lambda: machine(available=PIVOT[["run"]] > 0), "nothing for .* 'fix'"),
     (lambda: fq.MDP({0: {0: {0: 1}}}, [0]), "P carries labels"),
     (lambda: fq.MDP(P[:2, :, :2] * 0 + 0.5, pd.DataFrame(R[:2]).rename_axis("action")),
      "no column or index for the state"),
     (lambda: machine(pd.Series([1, 2, 3]), states=[2, 0, 1]), "default index"),
     (lambda: fq.evaluate(machine(), pl.Series([0, 0, 1])), "action in state 'good' is 0"),
     (lambda: fq.evaluate(machine(horizon=2), fq.solve(machine(horizon=2)).act), "the stage")],
)  # fmt: skip
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


COLUMNS = {
    "pandas": lambda values: pd.Series(pd.array(values)),
    "polars": pl.Series,
    "arrow": lambda values: pa.table({"x": values})["x"],
}


@pytest.mark.parametrize("library", COLUMNS)
@pytest.mark.parametrize("labels", [["a", "b"], [2**60 + 1, 2**60 + 2], [0, 1]], ids=str)
def test_columns_with_nulls(library, labels):
    state, following, ends = map(COLUMNS[library], [labels, [labels[1], None], ["0", "1"]])
    model = fq.MDP.from_transitions(state, 0, following, 1, [1, 2], ends, 1)
    found = fq.fit(state, 0, [1, 2], following, ends)
    assert list(model.states) == list(found.states) == labels
    assert [*map(type, model.states)] == [*map(type, labels)]
    assert fq.solve(model).v.tolist() == [3, 2]
    with pytest.raises(ValueError, match=r"state\[1\] is"):
        fq.fit(following, 0, [1, 2], state, ends)


@pytest.mark.parametrize(
    "pair", [("mid", "mid "), ("Mid", "mid"), (1, "1"), ("1.0", "1"), ((0, "a"), (0, "A"))], ids=str
)
def test_a_label_spelt_in_two_ways(pair):
    one, other = ([label, "end"] for label in pair)
    with pytest.raises(ValueError, match="spell them alike") as refusal:
        fq.fit(one, 0, 1, other, True)
    assert all(repr(label) in str(refusal.value) for label in pair)
    with pytest.raises(ValueError, match="as actions="):
        fq.MDP.from_transitions(0, list(pair), 0, 1, 1)
    assert len(fq.fit(one, 0, 1, other, True, states=[*pair, "end"]).states) == 3
    table = {label: {0: [(1, label, 0, False)]} for label in (*pair, "end")}
    assert fq.MDP.from_gymnasium(table).n_states == 3


def test_columns_that_were_sorted_apart_are_refused():
    lines = pd.DataFrame({"state": [0, 1, 2], "reward": [1, 2, 3]})
    with pytest.raises(ValueError, match="state and reward have the same pandas index"):
        fq.MDP.from_transitions(lines.state, 0, 0, 1, lines.reward[::-1])
    shifted = fq.fit(lines.state[:-1], 0, lines.reward[1:], lines.state[1:], [False, True])
    assert shifted.visits.sum() == 2
