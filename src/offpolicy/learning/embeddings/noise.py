"""Draws from a fixed distribution in O(1) each, by the alias method (Walker, 1977; Vose, 1991)."""

import numpy as np

from offpolicy.data.arrays import Floats, Hashes, Ints
from offpolicy.learning.embeddings.kernel.vectors import compiled


@compiled
def _pair_up(height: Floats, order: Ints, short: int, table: Ints) -> None:
    """`order` lists the `short` columns below the mean height, then the others."""
    donor = short
    for place in range(len(order)):
        if place >= donor or donor == len(order):
            break
        column, giver = order[place], order[donor]
        table[column, 0], table[column, 1] = min(height[column] * 2.0**31, 2.0**31 - 1), giver
        height[giver] -= 1 - height[column]
        if height[giver] < 1:
            donor += 1


@compiled
def _draw(table: Ints, bits: Hashes, signed: bool, out: Ints) -> None:
    for place in range(len(out)):
        column = ((bits[place] >> np.uint64(32)) * np.uint64(len(table))) >> np.uint64(32)
        coin = np.int32((bits[place] >> np.uint64(1)) & np.uint64(2**31 - 1))
        alias, kept = table[column, 1], -np.int32(coin < table[column, 0])
        out[place] = ((np.int32(column) & kept) | (alias & ~kept)) ^ -np.int32(
            signed and bits[place] & np.uint64(1)
        )


class Alias:
    def __init__(self, weights: Floats) -> None:
        self.probabilities = weights / weights.sum()
        height = self.probabilities * len(weights)
        self.table = np.column_stack(
            [np.zeros(len(weights), np.int32), np.arange(len(weights), dtype=np.int32)]
        )
        _pair_up(height, np.argsort(height >= 1, kind="stable"), int((height < 1).sum()), self.table)

    def draw(self, count: int, rng: np.random.Generator, signed: bool = False) -> Ints:
        """With `signed`, each draw also gets a reward of ±1 by a fair coin, and -1 is written as ~j."""
        out = np.empty(count, np.int32)
        _draw(self.table, np.asarray(rng.bit_generator.random_raw(count)), signed, out)
        return out
