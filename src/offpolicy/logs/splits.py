"""Which rows are for testing, and which fold each of the others is in.

A row's side follows from the row alone, so every batch and worker agrees on it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.data.arrays import Bools, Floats, Ints
from offpolicy.data.hashing import uniform
from offpolicy.logs.batches.rows import Rows

FOLDS = 4
"""The number of folds into which the rows that are not for testing are cut."""


@dataclass(frozen=True)
class Split:
    """A division of a log's rows into folds and test rows.

    Each row has a coordinate: its time, or else a hash of its group. The folds take the lowest coordinates,
    in order, and the test rows the highest.
    """

    cuts: Floats
    """The coordinate at which each fold after the first begins, and then that at which the test rows do."""
    seed: int
    """The seed of the groups' hashes."""
    by_time: bool
    """Whether a row's coordinate is its time."""
    held_units: float = 0.0
    """Under a split by time, the share of the units that are held out as well. The test rows are then theirs
    alone, and the other rows are those of the other units."""

    @staticmethod
    def of(rows: Rows, test: float, seed: int, by_time: bool = False) -> "Split":
        """Set aside the share `test` of the rows, and cut the rest into equal folds.

        The cuts are at the quantiles of `rows`, which are the log or a fair sample of it.
        """
        uncut = Split(cuts=np.zeros(0), seed=seed, by_time=by_time)
        coordinates = np.sort(uncut._coordinates(rows))
        fold_ends = np.round(len(coordinates) * (1 - test) * np.arange(1, FOLDS + 1) / FOLDS).astype(int)
        return Split(cuts=np.append(coordinates, np.inf)[fold_ends], seed=seed, by_time=by_time)

    def _coordinates(self, rows: Rows) -> Floats:
        if self.by_time and rows.time is not None:
            return rows.time
        return uniform(rows.split_key, self.seed)

    def fold(self, rows: Rows) -> Ints:
        """Return the fold of each row.

        Folds run from 0 to `FOLDS - 1`, the last being the validation rows. A test row gets `FOLDS`, and a
        row that `held_units` keeps out of both sides gets -1.
        """
        fold = np.searchsorted(self.cuts, self._coordinates(rows), side="right")
        if not self.held_units:
            return fold
        is_held = uniform(rows.split_key, self.seed) < self.held_units
        return np.where(is_held == (fold == FOLDS), fold, -1)

    def among(self, folds: range, rows: Rows) -> Bools:
        """Say for each row whether it lies in one of these folds."""
        fold = self.fold(rows)
        return np.asarray((fold >= folds.start) & (fold < folds.stop))


@dataclass(frozen=True)
class TestRows:
    """What a policy file keeps in order to find its test rows again."""

    split: Split
    """The split that set them aside."""
    total: int
    """The `total_hash` of the test rows, which shows that the rows found are the same ones."""

    def record(self) -> dict[str, Any]:
        """Return the form in which a policy file stores this. An infinite cut becomes the largest float."""
        cuts = self.split.cuts.clip(max=np.finfo(float).max)
        return {**vars(self.split), "cuts": cuts, "total": self.total}

    @staticmethod
    def restore(record: Mapping[str, Any]) -> "TestRows":
        """Read what `record` wrote."""
        split = Split(
            cuts=record["cuts"].ravel(),
            seed=int(record["seed"]),
            by_time=bool(record["by_time"]),
            held_units=float(record.get("held_units", 0)),
        )
        return TestRows(split, int(record["total"]))
