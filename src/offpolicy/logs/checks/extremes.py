"""A few rewards so far beyond all the others that they alone would decide a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.notices import Notice
from offpolicy.data.sources.base import Source

EXTREME_REWARD = "extreme-reward"
FEW = 5
GAP = 1_000
"""Under a Pareto tail of index 1.5, the largest reward is this many times the next once in 30,000 logs."""


@dataclass(frozen=True)
class Largest:
    """The `FEW + 1` rewards of greatest size, in that order, and where the first is."""

    sizes: Floats
    first: tuple[str, int]

    @staticmethod
    def of(reward: Floats, count: Ints | None, source: str, places: Ints) -> "Largest":
        size = np.abs(reward)
        row = int(size.argmax())
        largest = size[row]
        if count is not None:
            size = np.repeat(size, count.clip(max=FEW + 1))
        if np.count_nonzero(size == largest) > FEW:  # as with clicks, where a partition is slow
            return Largest(np.full(FEW + 1, largest), (source, int(places[row])))
        kept = min(len(size), FEW + 1)
        return Largest(np.sort(np.partition(size, -kept)[-kept:])[::-1], (source, int(places[row])))

    def __add__(self, other: "Largest") -> "Largest":
        first = self.first if self.sizes[0] >= other.sizes[0] else other.first
        return Largest(np.sort(np.append(self.sizes, other.sizes))[::-1][: FEW + 1], first)

    def notices(self, sources: Sequence[Source], column: str) -> list[Notice]:
        above, below = self.sizes[:-1], self.sizes[1:]
        if not (gaps := np.flatnonzero((above > GAP * below) & (self.sizes[-1] > 0))).size:
            return []
        name, place = self.first
        where = next(source for source in sources if source.name == name).where(place)
        rows = gaps[-1] + 1
        message = (
            f'{where}, column "{column}": {self.sizes[0]:.4g} is far beyond the rest. '
            f"{'This row' if rows == 1 else f'{rows} such rows'} would decide any verdict, since no other is "
            f"above {self.sizes[rows]:.4g} in size. Correct it, or cap the column."
        )
        return [Notice(EXTREME_REWARD, message)]
