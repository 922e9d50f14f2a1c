"""Adding up the steps of a trajectory by episode."""

from __future__ import annotations

from ..arrays import Floats, Int32s, Ints
from ..compiler import kernel
from ..primitives import length
from ..structs import TERMINAL, Totals


@kernel
def total_episodes(
    target: Int32s,
    reward: Floats,
    finished: Ints,
    gamma: float,
    horizon: int,
    terminal: Floats,
    totals: Totals,
    ended: Ints,
) -> int:
    """Goes on from episode `ended[0]`, until `totals` is full. Returns the steps that it used."""
    episode = ended[0]
    discount = totals.discount[0]
    discounted = totals.discounted[episode]
    plain = totals.plain[episode]
    age = totals.length[episode]
    used = 0
    while used < length(target) and episode + 1 < length(totals.length):
        discounted += discount * reward[used]
        plain += reward[used]
        discount = discount * gamma if discount > 1e-280 else 0.0
        age += 1
        over = target[used] == TERMINAL
        if age == horizon and not over:
            discounted += discount * terminal[target[used]]
            plain += terminal[target[used]]
            over = True
        if finished[used] > episode:
            totals.discounted[episode] = discounted
            totals.plain[episode] = plain
            totals.length[episode] = age
            totals.truncated[episode] = 0 if over else 1
            episode += 1
            discounted = plain = 0.0
            discount = 1.0
            age = 0
        used += 1
    totals.discounted[episode] = discounted
    totals.plain[episode] = plain
    totals.length[episode] = age
    totals.discount[0] = discount
    ended[0] = episode
    return used
