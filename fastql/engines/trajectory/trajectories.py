"""The state of a run along trajectories, one a replicate."""

from typing import Any, NamedTuple

import numpy as np

from ..._util import checks
from ..._util.undo import Undo, remember
from ...kernels.arrays import NO_FLAGS, NO_FLOATS, Floats, Int32s, Ints
from ...kernels.structs import TERMINAL, Agent, Episodes, Rates
from ...models.outcomes import starts
from ...sampling.draw_tables import NO_DRAW_TABLE, choice_table
from ..engine import Engine, Setup
from .visit_rates import VisitRates

PROGRESS = ("node", "age", "finished", "episode_return", "total_return")
CACHE_LINE = 8  # numbers


class Steps(NamedTuple):
    pair: Ints  # among the available ones, over all stages
    target: Int32s
    reward: Floats
    q: Floats  # the pair's value after its update


class Trajectories(Engine):
    """Tables hold the available pairs only, in order, so that choosing one needs no mask."""

    samples_every_pair = False

    def __init__(
        self,
        setup: Setup,
        start: Floats,
        behavior: Floats | None,
        time_limit: int,
        kept_steps: int = 0,
    ) -> None:
        """With `kept_steps`, no chunk may be longer than that, and `steps` tells of the last."""
        super().__init__(setup)
        model, replicates, stages = self.model, self.replicates, self.model.criterion.stages
        self.require_memory(8 * stages * model.n_states * (3 * model.n_actions + 2))
        self.samples_per_iteration = 1
        self._mask = np.broadcast_to(model.available, model.shape)
        by_node = self._mask.reshape(-1, model.n_actions)
        policy = NO_DRAW_TABLE
        if behavior is not None:
            weights = np.broadcast_to(behavior, (stages, *model.shape[-2:])).reshape(by_node.shape)
            policy = choice_table(weights, by_node.cumsum().reshape(by_node.shape) - 1)
        horizon, stages_differ = model.horizon or 0, len(model.available_by_stage) > 1
        self._episodes = Episodes(
            first=starts(by_node.sum(axis=1)),
            start=choice_table(start[None], np.arange(model.n_states)[None]),
            behavior=policy,
            gamma=model.gamma,
            horizon=horizon,
            time_limit=time_limit,
            stage_size=model.n_states if horizon else 0,
            shared_pairs=model.n_pairs // horizon if horizon and not stages_differ else 0,
            terminal=NO_FLOATS if model.terminal is None else model.terminal.copy(),
            no_mask=NO_FLAGS,
        )

        # Every step writes these, so each replicate's lie on cache lines of their own.
        counts = np.zeros((replicates, 2 * CACHE_LINE), np.int64)
        returns = np.zeros((replicates, 2 * CACHE_LINE))
        q0 = np.broadcast_to(setup.q0, (replicates, *model.shape))
        self._all = Agent(
            q=np.ascontiguousarray(q0[:, self._mask]),
            visits=np.zeros((replicates, model.n_pairs), np.int64),
            v=np.zeros((replicates, len(by_node))),
            runner_up=np.zeros((replicates, len(by_node))),
            greedy=np.zeros((replicates, len(by_node)), np.int64),
            node=counts[:, 0:1],
            age=counts[:, 1:2],
            finished=counts[:, 2:3],
            episode_return=returns[:, 0:1],
            total_return=returns[:, 1:2],
            step_pair=np.empty((replicates, kept_steps), np.int64),
            step_target=np.empty((replicates, kept_steps), np.int32),
            step_reward=np.empty((replicates, kept_steps)),
            step_q=np.empty((replicates, kept_steps)),
        )
        self._all.node[...] = TERMINAL
        self._agents = [Agent(*arrays) for arrays in zip(*self._all, strict=True)]
        self._refresh()
        self._stepper = setup.sampler.stepper(setup.streams)
        self.visit_rates = VisitRates()

    def _refresh(self) -> None:
        """Works out each node's value and greedy action from `q`."""
        for agent in self._agents:
            self.kernels.refresh_all(self._episodes, agent)

    def run(self, rates: Rates, n: int) -> None:
        def share(lo: int, hi: int) -> None:
            for r in range(lo, hi):
                self._stepper.run(r, self._episodes, self._agents[r], rates, self.done, n)

        self.team.split(self.replicates, self._stepper.cost * n * self.replicates, share)
        self.done += n

    def steps(self, n: int) -> Steps:
        """The first replicate's last chunk, of this length. The next one overwrites it."""
        agent = self._agents[0]
        return Steps(
            agent.step_pair[:n], agent.step_target[:n], agent.step_reward[:n], agent.step_q[:n]
        )

    def end_episodes(self) -> None:
        self._all.node[...], self._all.age[...] = TERMINAL, 0

    def tables(self) -> Floats:
        """New Q-tables, with replicates in front."""
        q = np.full((self.replicates, *self.model.shape), -np.inf)
        q[:, self._mask] = self._all.q
        return q

    def mark(self) -> Undo:
        undo_progress = remember(getattr(self._all, name) for name in PROGRESS)
        undo_steps = self._stepper.mark(self._agents)

        def undo() -> None:
            undo_progress()
            undo_steps()
            self._refresh()

        return undo

    def statistics(self) -> dict[str, Any]:
        return {
            "episodes": self._all.finished.flatten(),
            "earned": self._all.total_return.flatten(),
        }

    def export(self) -> dict[str, Any]:
        progress = {name: getattr(self._all, name)[:, 0] for name in PROGRESS}
        return {"q": self._all.q, "visits": self._all.visits} | progress

    def restore(self, arrays: dict[str, Any]) -> None:
        """Kernels use these as indices, so they are checked first."""
        node, age, episodes = arrays["node"], arrays["age"], self._episodes
        checks.indices("the trajectory's state", node - TERMINAL, len(episodes.first))
        checks.indices("the visit counts", arrays["visits"], self.done + 1)
        checks.indices("the episode's age", age, episodes.horizon or checks.MAX_COUNT)
        if episodes.horizon and (np.maximum(node, 0) // episodes.stage_size != age).any():
            raise ValueError("the trajectory's state and stage disagree")
        for name, array in self.export().items():
            array[...] = arrays[name]
        self._refresh()
