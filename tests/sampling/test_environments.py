"""`Environment`: learning by stepping Gymnasium's environments."""

import copy
import pickle
import signal
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from textbook_agent import RULES, every_rule, on_an_environment

import fastql as fq


def lake(**options):
    return gym.make("FrozenLake-v1", **{"max_episode_steps": 8} | options)


def taxi():
    return gym.make("Taxi-v4", max_episode_steps=25)


class Stairs(gym.Env):
    """Each step pays the number of the stair that it leaves. Stair 3 terminates or truncates."""

    def __init__(self, ends=True, observations=None, show=int, actions=None):
        self.observation_space = observations or spaces.Discrete(4)
        self.action_space = actions or spaces.Discrete(1)
        self.ends, self.show, self.taken = ends, show, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stair = int(self.np_random.integers(3))
        return self.show(self.stair), {}

    def step(self, action):
        assert self.action_space.contains(action) and self.stair < 3
        self.taken.append(tuple(np.ravel(action)))
        self.stair += 1
        last = self.stair == 3
        return self.show(self.stair), self.stair, last and self.ends, last and not self.ends, {}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("make", [lake, taxi])
def test_against_the_textbook(rule, make, backend):
    model, algorithm = fq.Environment(make(), 0.9), every_rule()[rule]
    q0 = np.random.default_rng(0).normal(size=model.shape)
    got = fq.learn(model, algorithm, episodes=20, rng=5, q0=q0, record="episodes", backend=backend)
    agent = on_an_environment(make(), algorithm, 0.9, 5, 20, q0)
    assert_allclose(got.q, np.where(agent.allowed, agent.q, -np.inf)[0], rtol=0, atol=1e-6)
    assert got.history.returns.tolist() == agent.returns
    assert got.history.lengths.tolist() == agent.lengths


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize("ends", [True, False])
@pytest.mark.parametrize("algorithm", [fq.AsyncQ(1), fq.Sarsa(0.5, trace=0.9)], ids=["q", "traces"])
def test_only_truncation_is_bootstrapped_and_no_step_crosses_a_reset(mode, ends, algorithm):
    env = SyncVectorEnv([lambda: Stairs(ends)] * 3, autoreset_mode=mode) if mode else Stairs(ends)
    result = fq.learn(
        fq.Environment(env, 0.5), algorithm, episodes=400, q0=8, rng=0, record="episodes"
    )
    top = 3 + 0.5 * 8 * (not ends)
    assert_allclose(result.v, [1 + 0.5 * (2 + 0.5 * top), 2 + 0.5 * top, top, 8])
    assert set(zip(result.history.lengths, result.history.returns, strict=True)) == {
        (1, 3),
        (2, 5),
        (3, 6),
    }
    assert result.episodes == 400 and result.visits.sum() == result.samples


SHOWN = {
    "start": (spaces.Discrete(4, start=-2), lambda s: np.int64(s - 2)),
    "tuple": (
        spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2, start=5)]),
        lambda s: (s // 2, s % 2 + 5),
    ),
    "multi": (spaces.MultiDiscrete([2, 2]), lambda s: np.array(divmod(s, 2))),
    "matrix": (spaces.MultiBinary([2, 1]), lambda s: np.array(divmod(s, 2), np.int8)[:, None]),
    "whole box": (spaces.Box(1, 4, (1,), int), lambda s: np.array([s + 1])),
    "box": (spaces.Box(0, 1, (2,)), lambda s: np.float32(divmod(s, 2)) * 0.6),
    "nested": (
        spaces.Dict([("z", spaces.Box(0, 1, ())), ("a", spaces.Tuple([spaces.Discrete(2)]))]),
        lambda s: {"z": np.float32(s % 2), "a": (s // 2,)},
    ),
}


@pytest.mark.parametrize("kind", SHOWN)
@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_kinds_of_observation(kind, mode, tmp_path):
    space, show = SHOWN[kind]
    env = Stairs(False, space, show)
    env = (
        SyncVectorEnv([lambda: Stairs(False, space, show)] * 2, autoreset_mode=mode)
        if mode
        else env
    )
    model = fq.Environment(env, 0.5, bins=2 if kind in ("box", "nested") else None)
    fq.learn(model, fq.AsyncQ(1), 200, rng=0).save(tmp_path / "result")
    result = pickle.loads(pickle.dumps(fq.load(tmp_path / "result")))
    assert result.v.tolist() == [2.75, 3.5, 3, 0] and len(result.to_frame()) == 4
    assert [result.states.index(show(s)) for s in range(4)] == [0, 1, 2, 3]
    assert [result.states.index(label) for label in result.states] == [0, 1, 2, 3]
    assert result.act(show(2)) == 0


@pytest.mark.parametrize(
    "space",
    [spaces.Discrete(4, start=3), spaces.MultiDiscrete([2, 2], start=[1, 0]), spaces.MultiBinary(2),
     spaces.Tuple([spaces.Discrete(2)] * 2)],
    ids=repr,
)  # fmt: skip
@pytest.mark.parametrize("vector", [False, True])
def test_kinds_of_action(space, vector):
    env = Stairs(actions=space)
    result = fq.learn(
        fq.Environment(SyncVectorEnv([lambda: env]) if vector else env), episodes=40, rng=0
    )
    assert len(set(env.taken)) == 4 and space.contains(result.act(0))


@given(st.lists(st.floats(-3, 3, width=32), min_size=4, max_size=4))
def test_bins_are_those_of_digitize(values):
    edges = [np.linspace(-4.8, 4.8, 4, dtype=np.float32)[1:-1], [], [0.0], [-1, 0.5, 2]]
    states = fq.Environment(gym.make("CartPole-v1"), bins=[3, 1, *edges[2:]]).states
    expected = [
        np.digitize(x, each) if len(each) else 0 for x, each in zip(values, edges, strict=True)
    ]
    assert states.index(np.float32(values)) == np.ravel_multi_index(expected, (3, 1, 2, 4))


@pytest.mark.parametrize("vector", [False, True])
def test_masked_actions_are_never_taken(vector):
    env = SyncVectorEnv([taxi] * 3) if vector else taxi()
    result = fq.learn(fq.Environment(env), fq.AsyncQ(epsilon=1), 3000, rng=0)
    legal = np.array([*map(taxi().unwrapped.action_mask, range(500))], bool)
    seen = result.visits.any(axis=1)
    assert not result.visits[~legal].any() and seen.sum() > 100
    assert_array_equal(result.q[seen] > -np.inf, legal[seen])


@pytest.mark.parametrize(("policy", "share"), [([0.1, 0.3, 0.6], 0.75), ([0, 0, 1], 0.5)])
def test_a_fixed_policy_keeps_to_the_mask(policy, share):
    class Masked(gym.Env):
        observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            return 0, {"action_mask": [1, 1, 0]}

        def step(self, action):
            assert action < 2
            return 0, action, False, True, {"action_mask": [1, 1, 0]}

    model, policy = fq.Environment(Masked(), 0.5), np.array([policy], float)
    played = fq.simulate(model, policy, 4000, rng=0)
    assert abs(played.mean - share) < 4 * played.standard_error
    result = fq.learn(model, fq.Sarsa(1, expected=True, behavior=policy), 500, rng=0)
    assert_allclose(result.q[0, :2], [share, 1 + share])


def test_a_masked_result_is_a_start_and_a_table_reads_observations():
    model = fq.Environment(taxi())
    first = fq.learn(model, episodes=5, rng=0)
    assert fq.learn(model, iterations=0, q0=first).v.max() == max(first.v.max(), 0)
    car = fq.Environment(gym.make("MountainCar-v0"), bins=5)
    table, low, high = fq.QTable(car.states, car.actions), *np.float32([[-1.1, -0.06], [0.5, 0.06]])
    table.update(low, 2, 1.0, high)
    table.update(np.stack([high, high]), [1, 1], 1.0, np.stack([low, low]))
    assert (table.act(low), table.visits[24, 1]) == (2, 2)


def test_a_reset_that_drops_its_seed_is_seeded_all_the_same():
    class Careless(Stairs):
        def reset(self, *, seed=None, options=None):
            return super().reset()

    one, two = (fq.learn(fq.Environment(Careless()), episodes=30, rng=0) for _ in range(2))
    assert_array_equal(one.q, two.q)


def test_a_mask_may_differ_between_visits():
    class Fickle(gym.Env):
        observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.mask = [1, self.np_random.integers(2), 0]
            return 0, {"action_mask": self.mask}

        def step(self, action):
            assert self.mask[action]
            return 0, action + 1, True, False, {}

    result = fq.learn(fq.Environment(Fickle()), fq.AsyncQ(1), episodes=50, rng=0)
    assert result.q.tolist() == [[1, 2, -np.inf]]
    assert (result.act(0), result.act(0, mask=[1, 0, 0])) == (1, 0)


@pytest.mark.parametrize("vector", [False, True])
def test_pauses_records_and_other_replicates_change_nothing(vector):
    model, options = (
        fq.Environment(SyncVectorEnv([lake] * 3) if vector else lake()),
        {"q0": 1, "rng": 0},
    )
    whole = fq.learn(model, fq.Sarsa(trace=0.5), 200, replicates=3, **options)
    learner = fq.Learner(
        model, fq.Sarsa(trace=0.5), replicates=range(2, 3), record="log", **options
    )
    assert_array_equal(learner.run(1).run(100).run(99).result().q[0], whole.q[2])
    assert (whole.q[0] != whole.q[1]).any()


def test_playing_and_saving_between_episodes_change_nothing(tmp_path):
    model = fq.Environment(taxi())
    whole, learner = fq.learn(model, episodes=30, rng=0), fq.Learner(model, rng=0).run(episodes=10)
    fq.simulate(model, learner.result(), 3)
    learner.run(episodes=10).save(tmp_path / "run")
    resumed = fq.Learner.load(tmp_path / "run", fq.Environment(taxi()))
    assert_array_equal(resumed.run(episodes=10).result().q, whole.q)
    assert_array_equal(copy.deepcopy(learner).run(episodes=10).result().q, whole.q)
    for other in lake(), gym.make("Taxi-v4", is_rainy=True):
        with pytest.raises(fq.CheckpointError, match="different model"):
            fq.Learner.load(tmp_path / "run", fq.Environment(other))


def test_an_episode_that_other_code_has_disturbed_is_dropped():
    env = Stairs()
    learner = fq.Learner(fq.Environment(env, 1), fq.AsyncQ(1), rng=0)
    for _ in range(60):
        result = learner.run(1).result()
        assert set(zip(result.v, [0, 1, 2, 3], strict=True)) <= {
            (0, 0), (1, 0), (3, 0), (6, 0), (0, 1), (2, 1), (5, 1), (0, 2), (3, 2), (0, 3),
        }  # fmt: skip
        env.reset()
    assert result.v.tolist() == [6, 5, 3, 0]


def test_a_run_goes_on_after_the_environment_fails():
    outages = [OSError("lost")]

    def show(stair):
        if stair == 2 and len(env.taken) > 20 and outages:
            raise outages.pop()
        return stair

    env = Stairs(show=show)
    with pytest.raises(fq.SimulatorError, match="lost") as caught:
        fq.learn(fq.Environment(env, 1), fq.AsyncQ(1), episodes=40, rng=0)
    result = caught.value.resume()
    assert result.v.tolist() == [6, 5, 3, 0] and result.episodes == 40


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_waits_for_the_step_unless_it_is_pressed_again(presses):
    finished = []

    def show(stair):
        if len(env.taken) == 9 and not finished:
            finished.append(False)
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)
            finished.append(True)
        return stair

    env = Stairs(show=show)
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals reach only the main thread")
    with pytest.raises(KeyboardInterrupt) as caught:
        fq.learn(fq.Environment(env, 1), fq.AsyncQ(1), episodes=40, rng=0)
    assert finished[-1] == (presses == 1)
    assert caught.value.resume().v.tolist() == [6, 5, 3, 0]


def test_simulate_agrees_with_the_table():
    table = fq.MDP.from_gymnasium(lake(), horizon=8)
    policy = np.random.default_rng(0).integers(1, 3, 16)
    played = fq.simulate(fq.Environment(lake(), 1), policy, 3000, rng=0)
    assert (
        abs(played.mean - table.start_value(fq.evaluate(table, policy))) < 4 * played.standard_error
    )
    assert played.truncated.any() and (played.lengths[played.truncated] == 8).all()


def test_a_time_limit_of_ones_own():
    model = fq.Environment(gym.make("CliffWalking-v1"))
    assert fq.learn(model, fq.AsyncQ(time_limit=5), samples=50).episodes == 10


def test_refusals():
    model, pole = fq.Environment(lake()), gym.make("CartPole-v1")
    locked, vector = Stairs(), fq.Environment(SyncVectorEnv([lake]))
    locked.lock = threading.Lock()

    def run(env, **options):
        return lambda: fq.learn(fq.Environment(env, **options), episodes=9)

    unpaid = gym.wrappers.TransformReward(Stairs(), lambda _: np.nan)
    blurred = Stairs(False, spaces.Box(0, 1, (1,)), lambda _: np.float32([np.nan]))
    for call, error, message in [
        (lambda: fq.learn(model, fq.QLearning(), 5), ValueError, "sample every state at will"),
        (lambda: fq.learn(model, fq.ModelBased(), 5), ValueError, "sample every state at will"),
        (lambda: fq.learn(model, tolerance=1), ValueError, "sample every state at will"),
        (lambda: fq.certify(model, np.zeros((16, 4)), 5), ValueError, "sample every state at will"),
        (lambda: fq.solve(model), TypeError, "no table"),
        (lambda: fq.learn(lake(), episodes=5), TypeError, r"Environment\(env\)"),
        (lambda: fq.learn(model, fq.AsyncQ(start=3), 5), ValueError, "leave out start"),
        (lambda: fq.learn(vector, fq.AsyncQ(time_limit=3), 5), ValueError, "max_episode_steps"),
        (lambda: fq.simulate(vector, [0] * 16, 5), ValueError, "single environment"),
        (lambda: fq.learn(fq.Environment(locked), episodes=1, replicates=2), ValueError, "a copy"),
        (run("Taxi-v4"), TypeError, "gymnasium.make"),
        (run(pole), ValueError, "needs bins="),
        (run(pole, bins=6), ValueError, "x1 of the observation is unbounded"),
        (run(pole, bins=[1, 1, 1]), ValueError, "3 entries"),
        (run(pole, bins=[1, 1, 1, [2, 1]]), ValueError, "edges that increase"),
        (run(pole, bins=[10**5, 1, 10**5, 1], max_states=5), ValueError, "more than 5 states"),
        (run(lake(), bins=3), ValueError, "leave it out"),
        (run(gym.make("Pendulum-v1"), bins=3), TypeError, "DiscretizeAction"),
        (run(Stairs(observations=spaces.Sequence(spaces.Discrete(2)))), TypeError, "cannot hold"),
        (run(Stairs(show=lambda s: s + 9)), fq.SimulatorError, "from 0 to 3"),
        (run(unpaid), fq.SimulatorError, "reward nan"),
        (run(blurred, bins=2), fq.SimulatorError, r"\[nan\]"),
    ]:
        with pytest.raises(error, match=message):
            call()


class Counting(gym.Wrapper):
    """It has a state that no reset clears."""

    def __init__(self, env):
        super().__init__(env)
        self.actions = []

    def step(self, action):
        self.actions.append(action)
        return super().step(action)


class Prize(Stairs, gym.utils.EzPickle):
    def __init__(self):
        Stairs.__init__(self)
        gym.utils.EzPickle.__init__(self)
        self.rare_prize = 1


def peeking():
    env = Stairs()
    env.reset(seed=0)
    return gym.wrappers.TransformReward(env, lambda _: env.unwrapped.stair)


def edited():
    env = Prize()
    env.rare_prize = 9
    return env


@pytest.mark.parametrize("make", [peeking, edited])
def test_a_copy_that_behaves_differently_is_refused_and_a_function_serves(make):
    with pytest.raises(ValueError, match=r"behaves differently.*pass a function"):
        fq.learn(fq.Environment(make(), 1), episodes=5, replicates=2)
    result = fq.learn(fq.Environment(make, 1), fq.AsyncQ(1), episodes=50, replicates=2, rng=0)
    assert_array_equal(result.v, [[6, 5, 3, 0]] * 2)
    env = make()
    with pytest.raises(ValueError, match="same environment twice"):
        fq.learn(fq.Environment(lambda: env), episodes=5, replicates=2)


def test_the_trial_of_a_copy_leaves_the_original_as_it_was():
    env = Counting(lake())
    actions = env.actions
    copied, made = (
        fq.learn(fq.Environment(x), episodes=20, replicates=2, rng=0) for x in (env, lake)
    )
    assert env.actions is actions and actions == []
    assert_array_equal(copied.visits, made.visits)
    noisy = gym.wrappers.TransformReward(Prize(), lambda _: np.random.random())
    assert fq.learn(fq.Environment(noisy), episodes=5, replicates=2).episodes.tolist() == [5, 5]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_infos_in_a_list_keep_their_masks(mode):
    plain, listed = (SyncVectorEnv([taxi] * 2, autoreset_mode=mode) for _ in range(2))
    listed = gym.wrappers.vector.DictInfoToList(listed)
    ours, theirs = (fq.learn(fq.Environment(x), iterations=400, rng=0) for x in (listed, plain))
    assert_array_equal(ours.q, theirs.q)
    assert np.isneginf(ours.q).any()


def test_the_mode_of_autoreset_is_the_vectors_own():
    """Before Gymnasium 1.4, making a second vector changed the first one's metadata."""
    env = SyncVectorEnv([Stairs] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    env.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    result = fq.learn(fq.Environment(env, 1), fq.AsyncQ(1), 200, rng=0)
    assert_array_equal(result.v, [6, 5, 3, 0])


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize("nvec", [[2, 3], [2, 2]])
def test_a_mask_for_each_part_of_an_action(vector, nvec):
    mask = np.int8([0, 1]), np.int8([1, 0, 1][: nvec[1]])

    class Masked(gym.Wrapper):
        def reset(self, **options):
            return self.env.reset(**options)[0], {"action_mask": mask}

        def step(self, action):
            assert mask[0][action[0]] and mask[1][action[1]]
            return *self.env.step(action)[:4], {"action_mask": mask}

    def make():
        return Masked(Stairs(actions=spaces.MultiDiscrete(nvec)))

    result = fq.learn(fq.Environment(SyncVectorEnv([make]) if vector else make), None, 200, rng=0)
    assert_array_equal(result.visits.any(axis=0), np.outer(*mask).ravel())
    assert result.act(3, mask=mask) == (1, 0)


def test_any_keys_serve_in_observations_and_in_arguments(tmp_path):
    parts = {"self": spaces.Discrete(4), "pos": spaces.MultiBinary(2), "pos_1": spaces.Discrete(2)}

    def show(stair):
        return {"self": stair, "pos": np.int8([0, stair % 2]), "pos_1": stair // 2}

    def make(walls):
        return Stairs(observations=spaces.Dict(parts), show=show)

    def model(walls):
        spec = gym.envs.registration.EnvSpec("Walled-v0", make, kwargs={"walls": walls})
        return fq.Environment(gym.make(spec, disable_env_checker=True), 1)

    walls = {(0, 1): "a", 2: {None: 1, "b": 2}}
    fq.Learner(model(walls), fq.AsyncQ(1), rng=0).run(100).save(tmp_path / "run")
    result = fq.Learner.load(tmp_path / "run", model(walls)).result()
    assert len(result.states) == 32 and result.v[result.states.index(show(1))] == 5
    with pytest.raises(fq.CheckpointError, match="arguments differ"):
        fq.Learner.load(tmp_path / "run", model({(0, 2): "a"}))


def test_environments_of_an_older_interface_are_told_what_to_change():
    class Unseeded(Stairs):
        def reset(self):
            return 0, {}

    old = type("Env", (), {"__module__": "gym.core", "step": None})
    with pytest.raises(TypeError, match=r"old gym package.*Shimmy"):
        fq.Environment(type("Mine", (old,), {})())
    for env in Unseeded(), gym.wrappers.TimeLimit(Unseeded(), 5), SyncVectorEnv([Unseeded]):
        with pytest.raises(TypeError, match=r"Unseeded\.reset takes no seed; define it as"):
            fq.Environment(env)


def test_a_table_with_labels_of_several_types_plays_in_a_vector():
    states = [0, "one", 2.5, (3,)]
    table = fq.MDP(np.roll(np.eye(4), 1, axis=1)[:, None], np.ones(4), states=states)
    env = SyncVectorEnv([table.to_gymnasium] * 6)
    observations, info = env.reset(seed=0)
    for _ in range(4):
        assert list(info["state"]) == [states[i] for i in observations]
        observations, *_, info = env.step(np.zeros(6, int))


def test_play_that_draws_no_random_number_is_noticed_by_a_time_limit():
    class Fixed(Stairs):
        def reset(self, **_):
            self.stair = 0
            return 0, {}

    env = gym.wrappers.TimeLimit(Fixed(), 9)
    learner = fq.Learner(fq.Environment(env, 1), fq.AsyncQ(1), rng=0)
    for _ in range(9):
        learner.run(2)
        env.reset()
    assert_array_equal(learner.result().v, [3, 2, 0, 0])


def test_replicates_of_an_environment_that_refuses_masked_actions():
    class Strict(gym.Wrapper):
        def reset(self, **options):
            return self.env.reset(**options)[0], {"action_mask": [1, 0]}

        def step(self, action):
            assert action == 0
            return *self.env.step(action)[:4], {"action_mask": [1, 0]}

    model = fq.Environment(Strict(Stairs(actions=spaces.Discrete(2))))
    assert fq.learn(model, episodes=5, replicates=2).episodes.tolist() == [5, 5]
