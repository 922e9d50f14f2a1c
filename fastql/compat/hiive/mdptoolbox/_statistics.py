"""What the fork adds to every solver: `gamma`, and the records of a run."""

from typing import Any

import numpy as np

from ...mdptoolbox._arguments import count

GROUP = 100  # records, in each entry of `error_mean` and `v_mean`


class Gamma:
    discount: float | None

    @property
    def gamma(self) -> float | None:
        return self.discount

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        self.discount = gamma


class Recorded(Gamma):
    """Makes `run` return `run_stats`, with one dictionary per `run_stat_frequency` iterations."""

    def _record_every(self, frequency: int | None, iterations: int) -> None:
        usual = max(1, int(iterations) // 10_000)
        self.run_stat_frequency = (
            usual if frequency is None else count("run_stat_frequency", frequency, 1)
        )
        self.run_stats: Any = None

    def _grouped(self, key: str) -> list[Any]:
        column = np.array([record[key] for record in self.run_stats or []])
        return [column[i : i + GROUP] for i in range(0, len(column), GROUP)]

    @property
    def error_mean(self) -> list[float]:
        return [group.mean() for group in self._grouped("Error")]

    @property
    def v_mean(self) -> list[Any]:
        return self._grouped("Mean V")
