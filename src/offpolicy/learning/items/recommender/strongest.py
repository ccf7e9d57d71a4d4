"""Keep the strongest entries in each row of a sparse table, in compiled code."""

import numpy as np
from scipy import sparse

from offpolicy.data.arrays import Floats, Ints, Matrix
from offpolicy.learning.embeddings.kernel.numba_internals import compiled, inlined


@inlined
def _replace_weakest(keys: Floats, columns: Ints, key: float, column: int) -> None:
    """Put an entry in the place of the one with the least key, in a binary heap that has that one first."""
    place = 0
    while 2 * place + 1 < len(keys):
        child = 2 * place + 1
        if child + 1 < len(keys) and keys[child + 1] < keys[child]:
            child += 1
        if keys[child] >= key:
            break
        keys[place] = keys[child]
        columns[place] = columns[child]
        place = child
    keys[place] = key
    columns[place] = column


@compiled
def _select(
    offsets: Ints,
    columns: Ints,
    values: Floats,
    shrinkage: float,
    column_scale: Floats,
    totals: Floats,
    keys: Floats,
    kept_columns: Ints,
    kept_values: Floats,
) -> None:
    """Write each row's strongest entries to `kept_columns` and `kept_values`, which have a row for each.

    `totals` has a zero for every column, and is left so. `keys` is as long as a kept row.
    """
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            totals[columns[entry]] += values[entry]
        heap = kept_columns[row]
        for place in range(len(keys)):
            keys[place] = 0
        for entry in range(offsets[row], offsets[row + 1]):
            column = columns[entry]
            total = totals[column]
            if total != 0:  # the first entry of its column takes the total
                totals[column] = 0
                value = total * abs(total) / (abs(total) + shrinkage)
                key = abs(value) * column_scale[column]
                if key > keys[0]:
                    _replace_weakest(keys, heap, key, column if value > 0 else ~column)
        for place in range(len(keys)):
            is_negative = heap[place] < 0
            if is_negative:
                heap[place] = ~heap[place]
            size = keys[place] / column_scale[heap[place]] if keys[place] > 0 else 0
            kept_values[row, place] = -size if is_negative else size


def strongest(
    offsets: Ints, columns: Ints, values: Floats, most: int, column_scale: Floats, shrinkage: float = 0
) -> Matrix:
    """Sum each row's entries by column, and return the `most` largest as a sparse array.

    Args:
        offsets: The start of each row's entries, and the end of the last.
        columns: The column of each entry. A row may have several in one column.
        values: The value of each entry.
        most: The most entries to keep in a row.
        column_scale: For each column, a positive factor on the size by which its totals are compared.
        shrinkage: A total t becomes t·|t| / (|t| + shrinkage), so that one of about this size is halved.
    """
    row_count = len(offsets) - 1
    kept_columns = np.zeros((row_count, most), np.int32)
    kept_values = np.zeros((row_count, most), np.float32)
    _select(
        offsets.astype(np.int64, copy=False),
        columns.astype(np.int32, copy=False),
        values.astype(np.float32, copy=False),
        float(shrinkage),
        column_scale.astype(np.float32, copy=False),
        np.zeros(len(column_scale), np.float32),
        np.zeros(most, np.float32),
        kept_columns,
        kept_values,
    )
    is_kept = kept_values != 0
    kept_offsets = np.append(0, np.cumsum(is_kept.sum(axis=1))).astype(np.int32)
    shape = (row_count, len(column_scale))
    return sparse.csr_array((kept_values[is_kept], kept_columns[is_kept], kept_offsets), shape)
