"""What a prompt and a notebook show."""

import pytest

import fastql as fq

MODEL = fq.MDP.from_transitions(["<a>", "b"], "go", ["b", "b"], 1, [1, 2], [False, True], 1)


@pytest.mark.parametrize(
    "make",
    [lambda: fq.solve(MODEL), lambda: fq.learn(MODEL, fq.ModelBased(), 9),
     lambda: fq.fit(["<a>", "b"], "go", [1, 2], ["b", None], [False, True]),
     lambda: fq.QTable(states=MODEL.states, actions=["go"], q0=fq.solve(MODEL))],
)  # fmt: skip
def test_answers_show_their_first_states(make):
    shown = make()
    lines = [line.split()[:3] for line in repr(shown).splitlines()[1:]]
    assert lines == [["state", "action", "value"], ["<a>", "go", "3"], ["b", "go", "2"]]
    assert "<td>&lt;a&gt;</td><td>go</td><td>3</td>" in shown._repr_html_()


def test_what_is_left_out_is_said():
    result = fq.learn(fq.problems.forest(1000, horizon=2), iterations=1, replicates=2)
    assert "replicate 0, stage 0, 8 of 1,000 states" in repr(result).splitlines()[-1]
    empty = fq.QTable(actions=2)
    assert len(repr(empty).splitlines()) == 2 and empty.to_frame().empty


def test_visited_states_come_first():
    table = fq.QTable(100, 2, lr=1)
    table.update(70, 1, 5.0, 0, True)
    assert repr(table).splitlines()[2].split() == ["70", "1", "5", "1"]


def test_a_table_shows_its_labels_and_outcomes():
    assert repr(MODEL).endswith("gamma=1, states=['<a>', 'b'], actions=['go'])")
    assert "<td>b</td><td>go</td><td>(ends)</td><td>1</td><td>2</td>" in MODEL._repr_html_()
    assert "<a>" not in MODEL._repr_html_()
