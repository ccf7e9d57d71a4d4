"""A few rewards so far beyond all the others that they alone would decide a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.notices import Notice
from offpolicy.data.sources.base import Source

EXTREME_REWARD = "extreme-reward"
"""The code of the warning."""
MOST_OUTLIERS = 5
"""The largest number of rewards that count as a few."""
KEPT_REWARDS = MOST_OUTLIERS + 1
"""The number of rewards that are kept: the possible outliers, and the next one."""
GAP = 1_000
"""The ratio of an outlier to the next reward. A Pareto tail of index 1.5 gives that once in 30,000 logs."""


@dataclass(frozen=True)
class LargestRewards:
    """The rewards of greatest magnitude in some rows. Those of two batches can be added."""

    magnitudes: Floats
    """The absolute values of up to `KEPT_REWARDS` rewards, the largest first."""
    location: tuple[str, int]
    """The name of the source that has the largest, and its place there."""

    @staticmethod
    def of(reward: Floats, count: Ints | None, source: str, places: Ints) -> "LargestRewards":
        """Find them in a batch, given each row's reward, count and place, and the source's name."""
        magnitudes = np.abs(reward)
        row = int(magnitudes.argmax())
        largest = magnitudes[row]
        location = source, int(places[row])
        if count is not None:
            magnitudes = np.repeat(magnitudes, count.clip(max=KEPT_REWARDS))
        if np.count_nonzero(magnitudes == largest) >= KEPT_REWARDS:  # as with clicks; a partition is slow
            return LargestRewards(np.full(KEPT_REWARDS, largest), location)
        kept = min(len(magnitudes), KEPT_REWARDS)
        return LargestRewards(np.sort(np.partition(magnitudes, -kept)[-kept:])[::-1], location)

    def __add__(self, other: "LargestRewards") -> "LargestRewards":
        location = self.location if self.magnitudes[0] >= other.magnitudes[0] else other.location
        descending = np.sort(np.append(self.magnitudes, other.magnitudes))[::-1]
        return LargestRewards(descending[:KEPT_REWARDS], location)

    def notices(self, sources: Sequence[Source], column: str) -> list[Notice]:
        """Warn if a few rewards are more than `GAP` times all the others. `column` is the reward's."""
        gaps = np.flatnonzero(self.magnitudes[:-1] > GAP * self.magnitudes[1:])
        if not len(gaps) or not self.magnitudes[-1] > 0:
            return []
        name, place = self.location
        where = next(source for source in sources if source.name == name).where(place)
        outliers = gaps[-1] + 1
        subject = "This row" if outliers == 1 else f"{outliers} such rows"
        message = (
            f'{where}, column "{column}": {self.magnitudes[0]:.4g} is far beyond the rest. '
            f"{subject} would decide any verdict, since no other is "
            f"above {self.magnitudes[outliers]:.4g} in size. Correct it, or cap the column."
        )
        return [Notice(EXTREME_REWARD, message)]
