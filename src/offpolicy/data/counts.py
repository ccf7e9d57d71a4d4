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
        if weights is None:
            ordered = np.sort(keys)
            ends = np.flatnonzero(np.append(ordered[1:] != ordered[:-1], len(keys) > 0))[:most]
            return Counts(ordered[ends], np.diff(ends, prepend=-1), most)
        found = distinct(keys)[:most]
        places = np.searchsorted(found, keys)
        return Counts(found, np.bincount(places, weights, len(found))[: len(found)], most)

    def __add__(self, other: "Counts") -> "Counts":
        if not len(self.keys):
            return other
        places = np.searchsorted(self.keys, other.keys)
        is_new = self.keys.take(places, mode="clip") != other.keys
        totals = self.totals.astype(float)
        totals[places[~is_new]] += other.totals[~is_new]
        keys, totals = (
            np.insert(ours, places[is_new], theirs[is_new])[: self.most]
            for ours, theirs in ((self.keys, other.keys), (totals, other.totals))
        )
        return Counts(keys, totals, self.most)

    def __getitem__(self, keys: Hashes) -> Floats:
        """0 for a key that never came."""
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.totals[places], 0)

    @property
    def ceiling(self) -> np.uint64:
        """No greater key can enter any more."""
        return np.uint64(self.keys[-1] if len(self.keys) == self.most else np.iinfo(np.uint64).max)
