"""Draw from a fixed discrete distribution in O(1) each, by the alias method (Walker, 1977; Vose, 1991).

The alias table has a column for each outcome, and all columns are equally likely. A draw picks a column, and
then a biased coin chooses between the column's own outcome and one other, its alias.
"""

import numpy as np

from offpolicy.data.arrays import Floats, Hashes, Ints
from offpolicy.learning.embeddings.kernel.numba_internals import compiled

THRESHOLD = 0
"""The place in a column's entry of the probability of its own outcome, as an integer out of 2³¹."""
ALIAS = 1
"""The place in a column's entry of its other outcome."""


@compiled
def _fill_table(heights: Floats, order: Ints, short_count: int, table: Ints) -> None:
    """Fill up each column that is shorter than 1 from a taller one, which becomes its alias.

    Args:
        heights: Each outcome's probability times the number of outcomes. It is overwritten.
        order: The columns that are shorter than 1, and then the others. A donor that falls below 1 is filled
            up in its turn.
        short_count: The number of columns that are shorter than 1.
        table: The table to fill, with shape (columns, 2). A column that is never filled is its own alias.
    """
    donor_place = short_count
    for place in range(len(order)):
        if place >= donor_place or donor_place == len(order):
            break
        column = order[place]
        donor = order[donor_place]
        table[column, THRESHOLD] = min(heights[column] * 2.0**31, 2.0**31 - 1)
        table[column, ALIAS] = donor
        heights[donor] -= 1 - heights[column]
        if heights[donor] < 1:
            donor_place += 1


@compiled
def _draw(table: Ints, random_bits: Hashes, signed: bool, out: Ints) -> None:
    """Write to `out` one draw for each 64 random bits: 32 pick the column, 31 toss the coin, 1 is the sign.

    Masks of all ones or all zeros stand in for branches, which the CPU could not predict.
    """
    for place in range(len(out)):
        bits = random_bits[place]
        column = ((bits >> np.uint64(32)) * np.uint64(len(table))) >> np.uint64(32)
        coin = np.int32((bits >> np.uint64(1)) & np.uint64(2**31 - 1))
        alias = table[column, ALIAS]
        column_mask = -np.int32(coin < table[column, THRESHOLD])
        outcome = (np.int32(column) & column_mask) | (alias & ~column_mask)
        sign_mask = -np.int32(signed and bits & np.uint64(1))
        out[place] = outcome ^ sign_mask


class AliasSampler:
    """A sampler of the indices of `weights`, in proportion to those weights.

    Attributes:
        probabilities: The weights, scaled to sum to 1.
        table: The threshold and the alias of each column, with shape (outcomes, 2).
    """

    def __init__(self, weights: Floats) -> None:
        count = len(weights)
        self.probabilities = weights / weights.sum()
        self.table = np.column_stack([np.zeros(count, np.int32), np.arange(count, dtype=np.int32)])
        heights = self.probabilities * count
        short_first = np.argsort(heights >= 1, kind="stable")
        _fill_table(heights, short_first, int((heights < 1).sum()), self.table)

    def draw(self, count: int, rng: np.random.Generator, signed: bool = False) -> Ints:
        """Draw `count` indices with replacement.

        With `signed`, each also gets a reward of ±1 by a fair coin, and j with the reward -1 is written ~j.
        """
        out = np.empty(count, np.int32)
        _draw(self.table, np.asarray(rng.bit_generator.random_raw(count)), signed, out)
        return out
