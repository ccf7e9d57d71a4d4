"""Tables of items whose rows are made only when they are asked for.

Tuning builds dozens of models and scores a few rows with each. At a million items, one written out in full
takes a gigabyte.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from offpolicy.data.arrays import Floats, Index, Ints, blocks


@dataclass(frozen=True)
class Lazy:
    """It stands in for an array that is only ever indexed by rows."""

    shape: tuple[int, int]
    rows: Callable[[Ints], Floats]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, codes: Index) -> Floats:
        if not isinstance(codes, slice):
            return self.rows(codes.ravel() % len(self)).reshape(*codes.shape, self.shape[1])
        codes = np.arange(len(self))[codes]
        table = np.empty((len(codes), self.shape[1]), np.float32)
        for run in blocks(*table.shape):
            table[run] = self.rows(codes[run])
        return table


def lazy(size: int, width: int, rows: Callable[[Ints], Any]) -> Floats:
    return cast(Floats, Lazy((size, width), rows))


def scaled(table: Floats, factor: Any) -> Floats:
    return lazy(len(table), table.shape[1], lambda codes: factor * table[codes])


def patched(table: Floats, codes: Ints, rows: Floats) -> Floats:
    """The table with other rows for these codes."""
    places = np.full(len(table), -1, np.int32)
    places[codes] = np.arange(len(codes))

    def made(asked: Ints) -> Floats:
        found, at = table[asked], places[asked]
        found[at >= 0] = rows[at[at >= 0]]
        return found

    return lazy(len(table), table.shape[1], made)


def zeros(size: int, width: int) -> Floats:
    return np.broadcast_to(np.float32(0), (size, width))


def joined(parts: Sequence[Floats]) -> Floats:
    """Side by side."""
    return lazy(
        len(parts[0]),
        sum(part.shape[1] for part in parts),
        lambda codes: np.hstack([part[codes] for part in parts], dtype=np.float32, casting="unsafe"),
    )
