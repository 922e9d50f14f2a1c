"""How noisy each pair's backup is in a log, and how far to trust that it differs from its state's.

Among many actions, the one that looks best has usually been lucky. So each is shrunk towards the
mean of its state, by a factor that the log itself suggests (empirical Bayes).
"""

import numpy as np

from ..kernels.arrays import Floats
from ..sampling.tally import Tally

STATE_PRIOR = 5  # samples' worth of the whole log's variance in each state's
PAIR_PRIOR = 3  # and of a state's variance in each of its pairs'


class Backups:
    """Statistics of y, a value for each outcome that includes its reward. Arrays are (S, A).

    Attributes:
        mean: Over the pair's samples.
        usual: The share of each action in the state's visits.
        lead: A pair's mean less its state's.
        error: The standard error of that mean. A few samples that agree by luck do not make it 0.
    """

    def __init__(self, tally: Tally, y: Floats, n: Floats) -> None:
        """`n` counts each pair's complete samples, and is at least 1 if it was tried."""
        self._n, shape = n, n.shape
        self.usual = n / np.maximum(n.sum(axis=1, keepdims=True), 1)
        self.mean = mean = tally.by_row(tally.frequency * y).reshape(shape)
        self.lead = (mean - (self.usual * mean).sum(axis=1, keepdims=True)) * (n > 0)

        spread = tally.spread_of(y).reshape(shape)
        spread[spread <= 1e-12 * abs(mean)] = 0
        unit = max(spread.max(), abs(self.lead).max()) or 1.0  # in which squares stay in range
        squares, freedom = n * (spread / unit) ** 2, np.maximum(n - 1, 0)
        overall = squares.sum() / max(freedom.sum(), 1)
        if not freedom.any():  # no pair was tried twice, so any difference may be noise
            overall += (self.lead[n > 0] / unit).var()
        by_state = (squares.sum(axis=1) + STATE_PRIOR * overall) / (
            freedom.sum(axis=1) + STATE_PRIOR
        )
        variance = (squares + PAIR_PRIOR * by_state[:, None]) / (freedom + PAIR_PRIOR)
        self.error = np.sqrt(variance / np.maximum(n, 1)) * unit * (n > 0)
        self._state_deviation = np.sqrt(by_state[:, None]) * unit

    def trust(self) -> Floats:
        """The share of its lead that each pair keeps, from 0 to 1.

        It follows from the ratio of the variance between a state's actions to that within them.
        """
        n, tried = self._n, np.count_nonzero(self._n, axis=1)[:, None]
        effective, freedom = (n * (1 - self.usual)).sum(), np.maximum(tried - 1, 0).sum()
        if not (freedom and self.error.any()):
            return np.ones(n.shape)
        between = (n * (self.lead / self._state_deviation) ** 2).sum()
        ratio = max(between - freedom, 0) / effective
        error = np.where(n > 0, self.error, self._state_deviation)
        signal = ratio * (self._state_deviation / error) ** 2
        # A lead that luck cannot explain is kept, however alike the other actions are.
        z, lucky = (self.lead / error) ** 2, 2 * np.log(np.maximum(tried, 1)) + 4
        return np.asarray(np.maximum(signal / (1 + signal), 1 - lucky / np.maximum(z, lucky)))
