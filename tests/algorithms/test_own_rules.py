"""Algorithms of one's own: `Rule`, and the arrays that `Backup` shows."""

import pickle
from dataclasses import dataclass

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from own_rules import Averaged, Plain
from saved_runs import TargetQ
from scipy.special import logsumexp
from scipy.stats import kstest
from simulated import KINDS, simulator
from zoo import MODELS

import fastql as fq
from fastql import experiments
from fastql.variants import FROZEN, GREEDY, Algorithm, Backup, Rule


@dataclass(frozen=True)
class Speedy(Rule):
    """It backs up two sets of values, and keeps one from the iteration before."""

    def start(self, q):
        return {"before": q.max(axis=-1)}

    def update(self, q, draw, t, state):
        before, state.before = state.before, q.max(axis=-1)
        old, new = draw.backup(before), draw.backup(state.before)
        return q + (old - q) / t + (1 - 1 / t) * (new - old)


def rule_of(function):
    return type("Own", (Rule,), {"update": staticmethod(function)})()


EVERY_MODEL = MODELS | {
    f"{kind}, horizon {horizon}": simulator(kind, horizon=horizon)
    for kind in KINDS
    for horizon in (None, 3)
}


@pytest.mark.parametrize("name", EVERY_MODEL)
@pytest.mark.parametrize("replicates", [None, 4, 19])
def test_rules_agree_with_the_built_in_algorithms(name, replicates, backend):
    model = EVERY_MODEL[name]
    options = {"replicates": replicates, "rng": 0, "backend": backend, "q0": 0.5, "record": [3, 20]}
    pairs = [(Plain(), fq.QLearning()), (Averaged(), fq.QLearning(0.5, average=True))]
    for rule, built_in in pairs + [(Speedy(), fq.SpeedyQ())] * (not model.horizon):
        own, expected = (fq.learn(model, a, 37, **options) for a in (rule, built_in))
        assert_allclose(own.q, expected.q, atol=1e-12)
        assert_allclose(own.history.q, expected.history.q, atol=1e-12)


@pytest.mark.parametrize("name", ["everything", "wide", "horizon", "stages"])
def test_the_arrays_of_a_draw(name):
    model, seen = MODELS[name], []

    def note(q, draw, t):
        if len(seen) < t * (model.horizon or 1) - draw.stage:  # a stage may be tried twice
            seen.append((draw.next_state[2], draw.reward[2], draw.terminated[2]))
        return draw.backup(np.zeros(q.shape[:2]))

    fq.learn(model, rule_of(note), 5, replicates=3, rng=1)
    mask, found = oracle.mask_of(model), iter(seen)
    for following, reward, _ in oracle.draws(model, 5, 1, 2):
        for stage in reversed(range(len(mask))):
            goes_on = mask[stage] & (stage + 1 != model.horizon)
            expected = np.where(goes_on, following[stage], -1)
            assert_array_equal(next(found), (expected, reward[stage], expected == -1))


def test_a_soft_maximum_is_carried_through_the_stages():
    model = fq.MDP.from_stages([MODELS["certain"]] * 4)
    soft = rule_of(lambda q, draw, t: draw.backup(logsumexp(q, axis=-1)))
    learned, v = fq.learn(model, soft, 1).q, np.zeros(9)
    for stage in reversed(range(4)):
        q = model.r + 0.9 * (model.P @ v).reshape(9, 2)
        assert_allclose(learned[stage], q)
        v = logsumexp(q, axis=-1)


@given(
    name=st.sampled_from(["everything", "stages", "vectorized, horizon 3"]),
    stops=st.lists(st.integers(0, 30), max_size=3),
)
def test_pauses_checkpoints_threads_and_other_replicates(name, stops, tmp_path, eager_threads):
    model, file = EVERY_MODEL[name], tmp_path / "run"
    learner = fq.Learner(model, Speedy(), replicates=range(2, 4), rng=0, threads=2)
    for stop in [*sorted(stops), 30]:
        learner.run(stop - learner.iterations).save(file)
        learner = pickle.loads(pickle.dumps(fq.Learner.load(file, model, Speedy())))
    assert_array_equal(
        learner.result().q, fq.learn(model, Speedy(), 30, replicates=5, rng=0).q[2:4]
    )


def test_backups_that_depend_on_one_another():
    def replayed(q, draw, t):
        for _ in range(2):
            q = q + 0.5 * (draw.backup(q.max(axis=-1)) - q)
        return q

    def nested(q, draw, t):
        return draw.backup(draw.backup(q.max(axis=-1)).max(axis=-1))

    model = fq.MDP([[[1.0]]], [1], horizon=4)
    for update in (replayed, nested):
        assert_allclose(fq.learn(model, rule_of(update), 100).q.ravel(), [4, 3, 2, 1])


@pytest.mark.parametrize("first", [np.zeros_like, np.copy])
def test_tables_in_the_state_never_use_an_unavailable_action(first):
    class Double(Rule):
        def start(self, q):
            return {"a": first(q), "b": first(q)}

        def update(self, q, draw, t, state):
            heads = draw.uniform[:, :1, :1] < 0.5
            for name, turn, judge in [("a", heads, state.b), ("b", ~heads, state.a)]:
                v = np.take_along_axis(judge, state[name].argmax(-1)[..., None], -1)[..., 0]
                state[name] += 0.5 * turn * (draw.backup(v) - state[name])
            return (state.a + state.b) / 2

    model = fq.MDP([[[1.0], [1.0]]], [[-1, -np.inf]], 0.5)
    assert_allclose(fq.learn(model, Double(), 400, replicates=3, rng=0).v, -2)


def test_a_rules_own_coins():
    coins = rule_of(lambda q, draw, t: draw.uniform)
    options = {"rng": 0, "record": fq.Record(every=1)}
    drawn = fq.learn(MODELS["narrow"], coins, 20, replicates=3, **options).history.q
    assert len(np.unique(drawn)) == drawn.size and kstest(drawn.ravel(), "uniform").pvalue > 1e-3
    last = fq.learn(MODELS["narrow"], coins, 20, replicates=range(2, 3), **options).history.q
    assert_array_equal(last[0], drawn[2])


def test_a_rule_may_keep_nothing_on_itself():
    class Forgetful(Rule):
        def update(self, q, draw, t):
            self.target = q.copy()
            return q

    with pytest.raises(ValueError, match=r"changed self\.target"):
        fq.learn(MODELS["hard"], Forgetful(), 2)


def test_other_settings_do_not_load(tmp_path):
    fq.Learner(MODELS["hard"], Averaged(0.5)).save(tmp_path / "run")
    with pytest.raises(fq.CheckpointError, match=r"with lr=0\.5"):
        fq.Learner.load(tmp_path / "run", MODELS["hard"], Averaged(0.1))


def test_in_a_sweep():
    both = {"rule": Plain(), "built in": fq.QLearning()}
    frame = experiments.sweep(MODELS["hard"], both, 50, replicates=5, block=2, rng=0)
    assert_allclose(*(frame.error[frame.algorithm == name] for name in both))


def test_a_rule_that_raises_loses_nothing():
    failures = [KeyboardInterrupt(), ZeroDivisionError()]

    class Flaky(Averaged):
        def update(self, q, draw, t, state):
            q = super().update(q, draw, t, state)
            if t == 20 and failures:
                raise failures.pop()
            return q

    learner = fq.Learner(MODELS["horizon"], Flaky(), rng=0)
    for error in (ZeroDivisionError, KeyboardInterrupt):
        with pytest.raises(error):
            learner.run(30 - learner.iterations)
    whole = fq.learn(MODELS["horizon"], Averaged(), 30, rng=0)
    assert_array_equal(learner.run(30 - learner.iterations).result().q, whole.q)


@pytest.mark.parametrize(
    ("name", "update", "message"),
    [("hard", lambda q, draw, t: None, "update returned NoneType"),
     ("hard", lambda q, draw, t: q[0], r"returned shape \(4, 2\)"),
     ("hard", lambda q, draw, t: draw.backup(q), r"expected \(replicates, S\)"),
     ("hard", lambda q, draw, t: draw.backup(q.mean(axis=-1)), "the -inf of an unavailable"),
     ("hard", lambda q, draw, t: draw.reward.fill(0), "read-only"),
     ("horizon", lambda q, draw, t: q + draw.next_state, "through draw.backup")],
)  # fmt: skip
def test_mistakes_are_named(name, update, message):
    with pytest.raises((ValueError, fq.SolveError), match=message):
        fq.learn(MODELS[name], rule_of(update), 3)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("totl", 1, "no array named 'totl'"), ("total", [1, 2, 3], "cannot become")],
)
def test_mistakes_with_state(name, value, message):
    class Careless(Averaged):
        def update(self, q, draw, t, state):
            setattr(state, name, value)

    with pytest.raises((ValueError, AttributeError), match=message):
        fq.learn(MODELS["hard"], Careless(), 1)


@dataclass(frozen=True)
class Steered(Algorithm):
    """Calls a function on the backup before each iteration."""

    before: object
    rule: int = GREEDY

    def begin(self, setup):
        return Backup(setup, other=True, memory=True)

    def advance(self, backup, n):
        self.before(backup)
        backup.run(self.rule, [0.5])

    def estimate(self, backup):
        return backup.q


@pytest.mark.parametrize("name", ["everything", "hard", "horizon", "stages"])
@pytest.mark.parametrize("replicates", [1, 4, 8, 11])
def test_the_backup_shows_the_users_shapes(name, replicates, layout, backend):
    model = MODELS[name]

    def by_hand(backup):
        assert backup.q.shape == backup.other.shape == (replicates, *model.shape)
        assert backup.memory.shape == backup.v.shape == backup.q.shape[:-1]
        backup.set_w(backup.unpack(backup.q).max(-1))

    options = {"replicates": replicates, "rng": 0, "backend": backend, "record": [2]}
    own = fq.learn(model, Steered(by_hand, FROZEN), 9, **options)
    quick = fq.learn(model, Steered(lambda b: b.set_w(b.v), FROZEN), 9, **options)
    assert_array_equal(own.q, quick.q)
    assert_array_equal(own.history.q, quick.history.q)
    if not model.horizon:
        assert_array_equal(own.q, fq.learn(model, fq.QLearning(0.5), 9, **options).q)


def test_every_way_of_writing_q_takes_effect(layout):
    def in_place(backup):
        backup.q[...] = backup.q * 0.5

    def augmented(backup):
        backup.q *= 0.5

    def assigned(backup):
        backup.q = backup.copy_of("q") * 0.5

    model = MODELS["certain"]
    for way in (in_place, augmented, assigned):
        q = fq.learn(model, Steered(way, FROZEN), 2, replicates=9).q
        assert_allclose(q[-1], (0.125 + 0.5) * model.r)


def test_an_array_from_before_a_run_cannot_be_written_in_vain():
    held = []
    with pytest.raises(ValueError, match="read-only"):
        fq.learn(MODELS["hard"], Steered(lambda b: (held.append(b.q), held[0].fill(0))), 2)


def test_w_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"W has shape \(8, 4, 2\)"):
        fq.learn(MODELS["hard"], Steered(lambda b: b.set_w(b.q)), 1, replicates=8)


def test_the_documented_variant_is_q_learning_on_fixed_targets():
    model = MODELS["certain"]
    q = model.r + 0.9 * (model.P @ model.r.max(axis=1)).reshape(model.shape)
    assert_allclose(fq.learn(model, TargetQ(5), 10, replicates=8).q[-1], q)


@dataclass(frozen=True)
class Pessimist(fq.variants.Rule):
    """It values a state by a second table, which starts at 0 and learns more slowly."""

    def start(self, q):
        return {"slow": np.zeros_like(q)}

    def update(self, q, draw, t, state):
        v = state.slow.max(axis=-1)
        q = draw.backup((v + v.min()) / 2)
        state.slow += (q - state.slow) / 2
        return q


def test_a_rule_values_terminal_values_as_it_would_a_last_stage(tmp_path):
    P = [[[0, 1]], [[0, 1]]]
    salvaged = fq.MDP(P, [0, 0], horizon=1, terminal=[0, 10])
    staged = fq.MDP.from_stages([fq.MDP(P, [0, 0]), fq.MDP(P, [0, 10])])
    fq.Learner(salvaged, Pessimist(), rng=0).run(3).save(tmp_path / "run")
    resumed = fq.Learner.load(tmp_path / "run", salvaged, Pessimist())
    assert_array_equal(resumed.run(2).result().q[0], fq.learn(staged, Pessimist(), 5).q[0])
    assert_allclose(resumed.run(60).result().q, 5)
