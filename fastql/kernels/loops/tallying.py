"""Counting a simulator's outcomes in a hash table, since they are not known beforehand."""

from __future__ import annotations

from ..arrays import Floats, Ints
from ..compiler import inline, kernel
from ..primitives import as_float, length, prefetch
from ..structs import ENTRY, FIRST_REWARD, KEY, TERMINAL, TIMES, Draws, Seen

FIBONACCI = 0x61C8864680B583EB
SEEN_IN_CACHE = 400000  # numbers
SEEN_AHEAD = 16  # samples


@inline
def home_of(seen: Seen, key: int) -> int:
    """Where the search for a key begins. The product's high bits spread neighbouring keys out."""
    return ((key * FIBONACCI) >> seen.shift) & seen.last


@inline
def find_entry(seen: Seen, key: int) -> int:
    """The entry that holds this key, or else the empty one where it belongs."""
    entry = home_of(seen, key)
    wanted = as_float(key)
    while seen.entries[entry * ENTRY + KEY] != wanted and seen.entries[entry * ENTRY + KEY] != 0.0:
        entry = (entry + 1) & seen.last
    return entry


@kernel
def place_keys(seen: Seen, keys: Ints, places: Ints) -> None:
    for i in range(length(keys)):
        places[i] = find_entry(seen, keys[i])
        seen.entries[places[i] * ENTRY + KEY] = as_float(keys[i])


@kernel
def tally_draws(
    seen: Seen, draws: Draws, first_line: int, n: int, slots: Ints, base: int, earned: Floats
) -> int:
    """Counts n lines of one replicate, and returns how many outcomes are new.

    Samples are taken in the order drawn, so that no sum depends on where a chunk ends.
    """
    pairs = length(seen.unit)
    new = 0
    for line in range(first_line, first_line + n):
        pair = 0
        for i in range(length(slots)):
            if length(seen.entries) > SEEN_IN_CACHE and i + SEEN_AHEAD < length(slots):
                later: int = draws.target[line * draws.pitch + slots[i + SEEN_AHEAD]]
                home = home_of(seen, (pair + SEEN_AHEAD) * base + later - TERMINAL + 1)
                prefetch(seen.entries, home * ENTRY)
            reward = draws.reward[line * draws.pitch + slots[i]]
            key: int = pair * base + draws.target[line * draws.pitch + slots[i]] - TERMINAL + 1
            entry = find_entry(seen, key)
            at = entry * ENTRY
            if seen.entries[at + KEY] == 0.0:
                seen.entries[at + KEY] = as_float(key)
                seen.entries[at + FIRST_REWARD] = reward
                new += 1
            seen.entries[at + TIMES] += 1.0
            earned[i] += reward
            offset = reward - seen.entries[at + FIRST_REWARD]
            if offset != 0.0:
                if seen.unit[pair] == 0.0:
                    seen.unit[pair] = max(offset, -offset)
                offset = offset / seen.unit[pair]
                seen.moments[2 * entry] += offset
                seen.moments[2 * entry + 1] += offset * offset
            pair = pair + 1 if pair + 1 < pairs else 0
    return new
