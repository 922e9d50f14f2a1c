"""Following trajectories through a live Gymnasium environment.

`single_moves` and `vector_moves` present either kind of environment as one stream of moves, which
`EnvironmentStepper` passes to the kernels. A move is (walker, state, reward, truncated, mask). Its
state is TERMINAL on termination, and its reward is None if it begins an episode. Before asking for
the next move, the caller writes that walker's next action into `chosen`, or a negative number if
the episode is over.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._util.archives import digest
from ..kernels.structs import LARGEST_REWARD, TERMINAL
from ..kernels.trajectory_structs import NO_PAIR
from ..models.environment import Environment
from ..models.index import Index
from ..models.labelled import read_mask
from ..models.labels import plain
from ..models.observations import Observations
from ..models.simulator import SimulatorError
from ..models.unlisted import Unlisted
from .protocols import Sampler, Stepper
from .simulator_drawer import PYTHON_COST
from .streams import Streams

Move: TypeAlias = tuple[int, int, Any, Any, Any]
MASK = "action_mask"
OLD_INTERFACE = (
    "; reset must return (observation, info), and step (observation, reward, terminated, "
    "truncated, info)"
)
TWO_TO_64 = 2**64  # splits PCG64's 128-bit state and increment into two words each
# Arguments that affect only how an environment is run, so its fingerprint leaves them out.
ABOUT_RUNNING = "render_mode", "vectorization_mode", "vector_kwargs"


def _numbering(states: Sequence[Any], first: Any) -> Callable[[Any], int]:
    """The fastest function from an observation to its state number, for ones like `first`."""
    if isinstance(states, Unlisted):
        return states.number
    index = Index("the observation", states)
    try:
        hash(first)
    except TypeError:
        if isinstance(states, Observations):
            return states.numbering(getattr(first, "shape", ()))
        return lambda observation: index[np.asarray(observation).item()]
    return index.__getitem__ if getattr(states, "are_discrete", True) else states.index


def single_moves(
    env: Any, states: Sequence[Any], actions: Sequence[Any], chosen: list[int], seed: int | None
) -> Iterator[Move]:
    from gymnasium.spaces import MultiBinary, MultiDiscrete

    labels: Any = list(actions)
    if isinstance(env.action_space, MultiDiscrete | MultiBinary):
        labels = np.array(labels, env.action_space.dtype)
        labels.flags.writeable = False
    observation, info = env.reset(seed=seed)
    step, number = env.step, _numbering(states, observation)
    while True:
        yield 0, number(observation), None, False, info.get(MASK)
        while (action := chosen[0]) >= 0:
            observation, reward, terminated, truncated, info = step(labels[action])
            if terminated:
                yield 0, TERMINAL, float(reward), False, None
            else:
                yield 0, number(observation), float(reward), truncated, info.get(MASK)
        observation, info = env.reset()


def _numbers(env: Any, states: Any, batch: Any, unread: Any) -> list[int]:
    """The state number of each environment's observation.

    An observation outside the space is an error, unless `unread` marks it as one that is not used.
    """
    if isinstance(states, Unlisted):
        from gymnasium.vector.utils import iterate

        each = zip(iterate(env.observation_space, batch), unread, strict=True)
        return [0 if is_unread else states.number(own) for own, is_unread in each]
    if isinstance(states, Observations):
        found = states.numbers(batch, len(unread))
    else:
        found = np.where(batch < states.stop, batch - np.int64(states.start), -1)
    if found.min() < 0 and (wrong := (found < 0) & ~np.asarray(unread)).any():
        raise ValueError(f"the observation of environment {wrong.argmax()} is not in {states}")
    return found.tolist()


def _each(info: Any, key: str, n: int) -> list[Any]:
    """Each environment's entry, or None. `info` is a dict of batches, or else a list of dicts."""
    if isinstance(info, list | tuple):
        return [own.get(key) for own in info]
    if key not in info:
        return [None] * n
    batch = info[key]
    if isinstance(batch, dict):  # a batch of dicts is stored as a dict of batches
        parts = {name: _each(batch, name, n) for name in batch if not str(name).startswith("_")}
        batch = [{name: part[w] for name, part in parts.items()} for w in range(n)]
    given = info.get(f"_{key}", [True] * n)
    return [entry if has else None for entry, has in zip(batch, given, strict=True)]


def vector_moves(
    env: Any, states: Sequence[Any], actions: Sequence[Any], chosen: list[int], seed: int | None
) -> Iterator[Move]:
    """The moves of a vector environment. In no autoreset mode does a move span a reset."""
    from gymnasium.spaces import Tuple
    from gymnasium.vector import AutoresetMode

    # Before Gymnasium 1.4, all vectors of one class of environment share their metadata.
    listed = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", listed))
    n, labels = env.num_envs, np.array(list(actions), env.single_action_space.dtype)
    in_tuples = isinstance(env.single_action_space, Tuple)

    def beginnings(batch: Any, info: Any, among: Any) -> Iterator[Move]:
        found, masks = _numbers(env, states, batch, [False] * n), _each(info, MASK, n)
        return ((w, found[w], None, False, masks[w]) for w in among)

    batch, info = env.reset(seed=seed)
    yield from beginnings(batch, info, range(n))
    while True:
        taken = labels[chosen]
        batch, *columns, info = env.step(tuple(taken.T) if in_tuples else taken)
        rewards, terminated, truncated = (
            np.asarray(column, kind).tolist()
            for column, kind in zip(columns, (float, bool, bool), strict=True)
        )
        masks = _each(info, MASK, n)
        for w, state in enumerate(_numbers(env, states, batch, terminated)):
            if chosen[w] < 0:  # this step was spent on a reset
                yield w, state, None, False, masks[w]
            elif terminated[w]:
                yield w, TERMINAL, rewards[w], False, None
            elif truncated[w] and mode is AutoresetMode.SAME_STEP:
                final = _each(info, "final_obs", n)[w]
                last = _numbering(states, final)(final)
                yield w, last, rewards[w], True, (_each(info, "final_info", n)[w] or {}).get(MASK)
            else:
                yield w, state, rewards[w], truncated[w], masks[w]
        if mode is not AutoresetMode.NEXT_STEP and min(chosen) < 0:
            over = np.less(chosen, 0)
            if mode is AutoresetMode.DISABLED:
                batch, info = env.reset(options={"reset_mask": over})
            yield from beginnings(batch, info, np.flatnonzero(over).tolist())


class Live:
    """One replicate's environment, and the progress of its episodes."""

    def __init__(self, env: Any, walkers: int) -> None:
        self.env, self.chosen = env, [NO_PAIR] * walkers
        self.moves: Iterator[Move] | None = None  # None if it must be reset first
        self.masks: dict[int, Any] = {}  # by state, the latest action mask
        self.left_at: list[Any] = []  # the states of its generators, after the last chunk
        self.left_as: Any = None  # its `appearance` after the last chunk

    def appearance(self) -> Any:
        """The states of its generators and the step count of any `TimeLimit` wrapper.

        A change in these between chunks shows that other code has used the environment.
        """
        from ..models.copies import layers_of

        clocks = [vars(layer).get("_elapsed_steps") for layer in layers_of(self.env)]
        return repr(self.generator_states()), clocks

    def generator_states(self) -> list[Any]:
        found = self.env.np_random
        return [g.bit_generator.state for g in (found if isinstance(found, tuple) else [found])]


def _comparable(mask: Any) -> Any:
    """A copy of a mask (a list, a tuple of arrays or a dict) that can be compared with `!=`."""
    if isinstance(mask, Mapping):
        return dict(mask)
    return [part.tobytes() if type(part) is np.ndarray else part for part in mask]


class EnvironmentStepper(Stepper):
    cost = PYTHON_COST

    def __init__(self, model: Environment, streams: Streams) -> None:
        self._model, self._streams = model, streams
        self.walkers = model.env.num_envs if model.is_vector else 1
        self._live = [Live(env, self.walkers) for env in model.for_replicates(len(streams))]
        self.met = model.states.copy() if isinstance(model.states, Unlisted) else None
        self._states = model.states if self.met is None else self.met

    def require(self, own_start: bool, time_limit: int) -> None:
        if own_start:
            raise ValueError("an Environment starts where its reset puts it; leave out start")
        if time_limit and self._model.is_vector:
            raise ValueError(
                "a vector environment resets itself, so leave out time_limit, and make it with "
                "max_episode_steps="
            )

    def attach(self, agents: Any) -> None:
        self._agents = agents
        agents.take_masks()

    def _is_between_episodes(self, r: int) -> bool:
        return not self._model.is_vector and self._agents.struct.walkers["node"][r] == TERMINAL

    def _begin(self, r: int) -> Iterator[Move]:
        """Starts a new stream of moves for replicate r, and abandons any episode under way.

        Between episodes, a single environment is assumed to have no state but its generator's. If
        that was saved, it is restored; otherwise the environment gets a new seed.
        """
        live, model = self._live[r], self._model
        seed: int | None = (
            int(self._streams.step_seeds(r, int(self._agents.steps[r]), 1)[0]) % 2**31
        )
        if self._can_resume(r):
            seed, live.env.np_random = None, np.random.default_rng(0)
            live.env.np_random.bit_generator.state = live.left_at[0]
        elif not model.is_vector:  # for a `reset` that forgets to pass its seed on
            live.env.np_random = np.random.default_rng(seed)
        self._agents.abandon_episodes(r)
        moves = vector_moves if model.is_vector else single_moves
        made = moves(live.env, self._states, model.actions, live.chosen, seed)
        if not self.policy:
            return made
        every = np.ones(model.n_actions, np.bool_)  # the policy is applied where masks are read
        return ((*m[:4], every if m[4] is None and m[1] != TERMINAL else m[4]) for m in made)

    def _can_resume(self, r: int) -> bool:
        kinds = [state["bit_generator"] for state in self._live[r].left_at]
        return kinds == ["PCG64"] and self._is_between_episodes(r)

    def _take_mask(self, r: int, state: int, mask: Any) -> None:
        n_actions = self._model.n_actions
        flags = read_mask('info["action_mask"]', mask, self._model.actions)
        if flags.shape != (n_actions,) or not flags.any():
            raise ValueError(
                f'info["action_mask"] is {mask!r} in state {self._states[state]!r}; it needs '
                f"an entry for each of the {n_actions} actions, and must allow one"
            )
        if self.met is not None:
            self.met.masked |= not flags.all()
            flags = self.policy(self.met[state], flags) if self.policy else flags
        self._agents.struct.tables.allowed[r].reshape(-1, n_actions)[state] = flags

    def _follow(self, walk: Any, r: int, moves: Iterator[Move]) -> None:
        moving = self.steering or self._streams.kernels
        after_reset, after_step = moving.after_reset, moving.after_step
        chosen, masks, first = self._live[r].chosen, self._live[r].masks, r * self.walkers
        steps = int(walk.struct.until[0] - self._agents.steps[r])
        episodes = walk.struct.goal - int(self._agents.finished[r])
        lowest, highest = -LARGEST_REWARD, LARGEST_REWARD
        for w, state, reward, truncated, mask in moves:
            if mask is not None:
                key = mask.tobytes() if type(mask) is np.ndarray else _comparable(mask)
                if masks.get(state) != key:
                    self._take_mask(r, state, mask)
                    masks[state] = key
            if reward is None:
                chosen[w] = after_reset(walk, r, first + w, state)
                continue
            if not lowest <= reward <= highest:
                raise ValueError(f"step returned the reward {reward}; it must be finite")
            chosen[w] = action = after_step(walk, r, first + w, state, reward, truncated)
            steps -= 1
            if not steps or (action < 0 and not (episodes := episodes - 1)):
                return

    def run(self, walk: Any, lo: int, hi: int) -> None:
        for r, live in enumerate(self._live[lo:hi], lo):
            if (
                self._agents.steps[r] >= walk.struct.until[0]
                or self._agents.finished[r] >= walk.struct.goal
            ):
                continue
            if live.moves is None or live.left_as != live.appearance():
                live.moves = self._begin(r)
            moves, live.moves, live.left_at = live.moves, None, []
            try:
                self._follow(walk, r, moves)
            except Exception as error:
                hint = OLD_INTERFACE * ("unpack" in str(error))
                raise SimulatorError(
                    f"the environment failed after {self._agents.steps[r]:,} steps, "
                    f"with {error!r}{hint}"
                ) from error
            live.moves, live.left_at, live.left_as = (
                moves,
                live.generator_states(),
                live.appearance(),
            )

    def export(self) -> dict[str, Any]:
        words = np.zeros((len(self._live), 6), np.uint64)  # zeros where a new seed is to be drawn
        for r in filter(self._can_resume, range(len(words))):
            (saved,) = self._live[r].left_at
            state = divmod(saved["state"]["state"], TWO_TO_64)
            increment = divmod(saved["state"]["inc"], TWO_TO_64)
            words[r] = *state, *increment, saved["has_uint32"], saved["uinteger"]
        return {"generators": words}

    def restore(self, arrays: dict[str, Any]) -> None:
        for live, (a, b, c, d, has, spare) in zip(
            self._live, arrays["generators"].tolist(), strict=True
        ):
            if d:  # a saved increment is odd, so 0 means that nothing was saved
                state = {"state": a * TWO_TO_64 + b, "inc": c * TWO_TO_64 + d}
                live.left_at = [
                    {"bit_generator": "PCG64", "state": state, "has_uint32": has, "uinteger": spare}
                ]


def _with_json_keys(value: Any) -> Any:
    """Makes each dictionary's keys all text unless they are all numbers, so JSON can sort them."""
    if isinstance(value, list | tuple):
        return list(map(_with_json_keys, value))
    if not isinstance(value, dict):
        return value
    are_numbers = all(isinstance(key, int | float) for key in value)
    return {key if are_numbers else str(plain(key)): _with_json_keys(x) for key, x in value.items()}


class EnvironmentSampler(Sampler):
    runs_python = ends_own_episodes = True
    why_only_played = (
        "an Environment can only go on from where it is; learn it with UCBVI() or AsyncQ(), and "
        "episodes= or iterations=, or read its table, if it has one, with MDP.from_gymnasium(env)"
    )

    def __init__(self, model: Environment) -> None:
        self.model = model

    def stepper(self, streams: Streams) -> EnvironmentStepper:
        return EnvironmentStepper(self.model, streams)

    def fingerprint(self) -> dict[str, str]:
        env = self.model.env
        name = env.spec.id if env.spec else type(env.unwrapped).__name__
        given = env.spec.kwargs if env.spec else {}
        settings = {key: value for key, value in given.items() if key not in ABOUT_RUNNING}
        text = json.dumps(
            _with_json_keys(settings), sort_keys=True, default=lambda x: getattr(x, "tolist", str)()
        )
        return {
            "kind": f"{name} x {env.num_envs}" if self.model.is_vector else name,
            "arguments": digest(np.frombuffer(text.encode(), np.uint8)),
        }
