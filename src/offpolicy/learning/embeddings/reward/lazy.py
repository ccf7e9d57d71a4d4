"""Tables of items whose rows are computed only when they are asked for.

Tuning builds dozens of models and scores a few rows with each. At a million items, one model written out in
full takes a gigabyte.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from offpolicy.data.arrays import Floats, Index, Ints, blocks


@dataclass(frozen=True)
class LazyTable:
    """A stand-in for a two-dimensional array that is only ever indexed by rows. `table[:]` writes it out.

    Attributes:
        shape: The number of rows and of columns.
        rows: A function from a flat array of row numbers, none of them negative, to those rows.
    """

    shape: tuple[int, int]
    rows: Callable[[Ints], Floats]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, codes: Index) -> Floats:
        if not isinstance(codes, slice):
            return self.rows(codes.ravel() % len(self)).reshape(*codes.shape, self.shape[1])
        codes = np.arange(len(self))[codes]
        table = np.empty((len(codes), self.shape[1]), np.float32)
        for block in blocks(*table.shape):
            table[block] = self.rows(codes[block])
        return table


def lazy(size: int, width: int, rows: Callable[[Ints], Any]) -> Floats:
    """Return a `LazyTable` with shape (size, width), typed as the array that it stands in for."""
    return cast(Floats, LazyTable((size, width), rows))


def scaled(table: Floats, factor: Any) -> Floats:
    """Return `factor * table` as a lazy table."""
    return lazy(len(table), table.shape[1], lambda codes: factor * table[codes])


def patched(table: Floats, codes: Ints, rows: Floats) -> Floats:
    """Return a lazy table that equals `table`, except that it has these rows for these codes."""
    patch_of_code = np.full(len(table), -1, np.int32)
    patch_of_code[codes] = np.arange(len(codes))

    def rows_for(asked: Ints) -> Floats:
        result = table[asked]
        patches = patch_of_code[asked]
        is_patched = patches >= 0
        result[is_patched] = rows[patches[is_patched]]
        return result

    return lazy(len(table), table.shape[1], rows_for)


def with_row_of_zeros(table: Floats) -> Floats:
    """Return a lazy table that has the rows of `table`, and then a row of zeros."""
    count = len(table)
    return lazy(count + 1, table.shape[1], lambda codes: table[codes % count] * (codes < count)[:, None])


def zeros(size: int, width: int) -> Floats:
    """Return a read-only table of zeros that takes no memory."""
    return np.broadcast_to(np.float32(0), (size, width))


def hstack(parts: Sequence[Floats]) -> Floats:
    """Return a lazy float32 table that has these tables side by side."""

    def rows_for(asked: Ints) -> Floats:
        return np.hstack([part[asked] for part in parts], dtype=np.float32, casting="unsafe")

    return lazy(len(parts[0]), sum(part.shape[1] for part in parts), rows_for)
