"""Naor's (1969) queue: whom to admit, in continuous time, by uniformisation.

A clock ticks at the sum of all rates, and each event gets its share of the ticks. A cost per unit
of time is divided by that rate, and the gain per tick is multiplied by it.
"""

import numpy as np

import fastql as fq

ARRIVAL, SERVICE, PRIZE, WAITING, ROOM = 0.9, 1.0, 20.0, 1.0, 40
CLOCK = ARRIVAL + SERVICE


def outcomes(queue, admit):
    joins, cost = admit and queue < ROOM, WAITING * queue / CLOCK
    yield ARRIVAL / CLOCK, queue + joins, PRIZE * joins - cost
    yield SERVICE / CLOCK, max(queue - 1, 0), -cost


best = fq.solve(fq.MDP.from_function(outcomes, 0, [0, 1], average=True))
print(f"Admit below {best.policy.argmin()} customers, and earn {best.gain[0] * CLOCK:.6f}.")


def earnings(limit):
    """Under a limit, the queue's length has a truncated geometric distribution."""
    share = (ARRIVAL / SERVICE) ** np.arange(limit + 1)
    share /= share.sum()
    return ARRIVAL * PRIZE * (1 - share[-1]) - WAITING * share @ np.arange(limit + 1)


limit = max(range(ROOM), key=earnings)
print(f"The closed form gives {limit} and {earnings(limit):.6f}.")
