"""Counts by hashed key, which merge in any order."""

from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Floats, Hashes, distinct


@dataclass(frozen=True)
class Counts:
    """A total for each hashed key. Those of several batches are merged with `+`."""

    keys: Hashes
    """The distinct keys, sorted."""
    totals: Floats
    """The count, or the summed weight, of each key."""
    most: int | None = None
    """The number of smallest keys to keep, or None for all. Hashes are uniform, so they are a fair sample."""

    @staticmethod
    def of(keys: Hashes, weights: Floats | None = None, most: int | None = None) -> "Counts":
        """Count how often each key occurs, or sum its `weights`. Keep only the `most` smallest keys."""
        if weights is None:
            ordered = np.sort(keys)
            ends_a_run = np.append(ordered[1:] != ordered[:-1], len(keys) > 0)
            ends = np.flatnonzero(ends_a_run)[:most]
            return Counts(ordered[ends], np.diff(ends, prepend=-1), most)
        kept = distinct(keys)[:most]
        totals = np.bincount(np.searchsorted(kept, keys), weights, len(kept))
        return Counts(kept, totals[: len(kept)], most)

    def __add__(self, other: "Counts") -> "Counts":
        if not len(self.keys):
            return other
        places = np.searchsorted(self.keys, other.keys)
        is_new = self.keys.take(places, mode="clip") != other.keys
        totals = self.totals.astype(float)
        totals[places[~is_new]] += other.totals[~is_new]
        keys = np.insert(self.keys, places[is_new], other.keys[is_new])
        totals = np.insert(totals, places[is_new], other.totals[is_new])
        return Counts(keys[: self.most], totals[: self.most], self.most)

    def __getitem__(self, keys: Hashes) -> Floats:
        """Return the total of each key, or 0 for a key that is not held."""
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.totals[places], 0)

    @property
    def ceiling(self) -> np.uint64:
        """The greatest key that can still be counted: the last one held, once `most` keys are."""
        return np.uint64(self.keys[-1] if len(self.keys) == self.most else np.iinfo(np.uint64).max)
