"""Counts by hashed key, which merge in any order."""

from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Floats, Hashes, distinct


@dataclass(frozen=True)
class Counts:
    keys: Hashes
    """Sorted."""
    totals: Floats
    most: int | None = None
    """Keep only this many of the least keys. Hashes are uniform, so those are a fair sample."""

    @staticmethod
    def of(keys: Hashes, weights: Floats | None = None, most: int | None = None) -> "Counts":
        found = distinct(keys)[:most]
        places = np.searchsorted(found, keys)
        return Counts(found, np.bincount(places, weights, len(found))[: len(found)], most)

    def __add__(self, other: "Counts") -> "Counts":
        keys = np.concatenate([self.keys, other.keys])
        return Counts.of(keys, np.concatenate([self.totals, other.totals]), self.most)

    def __getitem__(self, keys: Hashes) -> Floats:
        """0 for a key that never came."""
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.totals[places], 0)

    @property
    def ceiling(self) -> np.uint64:
        """No greater key can enter any more."""
        return np.uint64(self.keys[-1] if len(self.keys) == self.most else np.iinfo(np.uint64).max)
