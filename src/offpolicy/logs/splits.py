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


@dataclass(frozen=True)
class Split:
    """Rows lie along a line, by time or by a hash of their group. Folds come first, test rows last."""

    cuts: Floats
    """Where each fold after the first begins, and then where the test rows do."""
    seed: int
    by_time: bool
    held_units: float = 0.0
    """Under a split by time, the share of the units that are held out as well. The test rows are then theirs
    alone, and the other rows are those of the other units."""

    @staticmethod
    def of(rows: Rows, test: float, seed: int, by_time: bool = False) -> "Split":
        """Cut at the quantiles of these rows, which are the log or a fair sample of it."""
        line = np.sort(Split(np.zeros(0), seed, by_time)._line(rows))
        places = np.round(len(line) * (1 - test) * np.arange(1, FOLDS + 1) / FOLDS).astype(int)
        return Split(np.append(line, np.inf)[places], seed, by_time)

    def _line(self, rows: Rows) -> Floats:
        return rows.time if self.by_time and rows.time is not None else uniform(rows.split_key, self.seed)

    def fold(self, rows: Rows) -> Ints:
        """From 0 to `FOLDS - 1`, the last being the validation rows; `FOLDS` for a test row; else -1."""
        fold = np.searchsorted(self.cuts, self._line(rows), side="right")
        if not self.held_units:
            return fold
        is_held = uniform(rows.split_key, self.seed) < self.held_units
        return np.where(is_held == (fold == FOLDS), fold, -1)

    def among(self, folds: range, rows: Rows) -> Bools:
        fold = self.fold(rows)
        return np.asarray((fold >= folds.start) & (fold < folds.stop))


@dataclass(frozen=True)
class TestRows:
    """How to find again the rows that were kept from a policy, and a hash that shows them to be so."""

    split: Split
    total: int

    def record(self) -> dict[str, Any]:
        cuts = self.split.cuts.clip(max=np.finfo(float).max)
        return {**vars(self.split), "cuts": cuts, "total": self.total}

    @staticmethod
    def restore(record: Mapping[str, Any]) -> "TestRows":
        cuts, held_units = record["cuts"].ravel(), float(record.get("held_units", 0))
        return TestRows(
            Split(cuts, int(record["seed"]), bool(record["by_time"]), held_units), int(record["total"])
        )
