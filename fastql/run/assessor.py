"""Bounds on a run's error, from the counts of the samples that it has learned from."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..confidence.asymptotic import Asymptotic
from ..confidence.evidence import evidence_of
from ..confidence.proven import Proven
from ..engines.empirical import Empirical, counted_optimum
from ..results import Result
from ..sampling.streams import CERTIFICATE_STREAMS, Streams
from .driver import Driver


class Assessor:
    """It must be made before the run starts. Bounds are worked out when first asked for."""

    def __init__(self, driver: Driver, guarantee: str, delta: float) -> None:
        self._driver, self.guarantee, self._delta = driver, guarantee, delta
        engine, setup = driver.engine, driver.setup
        self.replicates = engine.replicates
        # A trajectory may never come to some pairs, so it needs a sample of every pair beside it.
        self.draws_its_own = not engine.samples_every_pair
        if isinstance(engine, Empirical):
            self._counter = engine.counter
        elif self.draws_its_own:
            root = setup.streams.root ^ CERTIFICATE_STREAMS ^ 1
            streams = Streams(setup.streams.kernels, root, setup.streams.replicates)
            self._counter = setup.sampler.counter(streams, setup.team)
        else:
            self._counter = setup.sampler.counter(setup.streams, setup.team)
            self._counter.listen()

    def update(self) -> None:
        """Takes in the run as it now is."""
        driver, model = self._driver, self._driver.plan.model
        self._result = driver.result(final=False)
        wanted = self._result.samples // model.n_pairs
        if self.draws_its_own:
            self._counter.streams.limit = wanted  # so that no sample is drawn in excess
        with driver.setup.team:
            self._counter.catch_up(wanted)
        self._q = self._result.q.reshape(-1, *model.shape)
        self._policy = self._result.policy.reshape(self._q.shape[:-1])
        self._methods: dict[int, Proven | Asymptotic] = {}
        self._losses: dict[int, float] = {}

    def _method(self, r: int) -> Proven | Asymptotic:
        if r not in self._methods:
            counter, q = self._counter, self._q[r]
            if not counter.done:
                raise ValueError("a bound needs at least one sample of every pair; run for longer")
            evidence = evidence_of(counter, r)
            if not isinstance(self._driver.engine, Empirical):
                q = counted_optimum(counter, r).q
            if self.guarantee == "proven":
                self._methods[r] = Proven(evidence, self._delta, q.max(axis=-1))
            else:
                seed = int(counter.streams.seed[r]) % 2**64
                self._methods[r] = Asymptotic(evidence, self._delta, q, seed)
        return self._methods[r]

    def error_bound(self, replicate: int) -> float:
        with self._driver.setup.team:
            return self._method(replicate).bounds.error_of(self._q[replicate])

    def policy_loss_bound(self, replicate: int) -> float:
        if replicate not in self._losses:
            with self._driver.setup.team:
                self._losses[replicate] = self._method(replicate).policy_loss(
                    self._policy[replicate]
                )
        return self._losses[replicate]

    def result(self) -> Result:
        result, every = self._result, range(self.replicates)

        def stacked(values: list[Any]) -> Any:
            return np.array(values) if result.replicates else values[0]

        errors = stacked([self.error_bound(r) for r in every])
        if not np.isfinite(errors).all():
            self._driver.result()  # which raises if the model's values are unbounded
        lower, upper = zip(*(self._method(r).bounds for r in every), strict=True)
        return replace(
            result,
            lower=np.reshape(lower, result.q.shape),
            upper=np.reshape(upper, result.q.shape),
            error_bound=errors,
            policy_loss_bound=stacked([self.policy_loss_bound(r) for r in every]),
            certificate_samples=self._counter.done
            * self._counter.model.n_pairs
            * self.draws_its_own,
        )
