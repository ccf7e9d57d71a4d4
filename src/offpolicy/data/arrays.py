"""Array types, and the bound on how much is scored at once."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import scipy
from numpy.typing import NDArray

# NumPy's stubs lose the element type in most arithmetic, so these names document it instead.
Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Bools: TypeAlias = NDArray[Any]
Hashes: TypeAlias = NDArray[Any]
Index: TypeAlias = NDArray[Any] | slice
Matrix: TypeAlias = Any
"""A dense array or a SciPy CSR array."""
Column: TypeAlias = Any
"""An Arrow array."""
Table: TypeAlias = Any
"""An Arrow table."""

BLOCK_CELLS = 1 << 18
"""Scores computed at once: 1 or 2 MB, which stays in a core's cache."""
LEAST_WIDTH = 32
"""A row counts as at least this many cells, for the features and terms that come with its scores."""
LEAST_BLOCK_ROWS = 8
"""So that a large table of weights is reused while it is in the cache."""
UNPACKED_PRODUCT = 900_000
"""Multiplications. Up to a million, OpenBLAS has a kernel that works on the operands in place."""
CERTAIN = 700.0
"""Log-odds at which the other outcome rounds away."""


def blocks(rows: int, width: int, cells: int = BLOCK_CELLS) -> Iterator[slice]:
    """Runs of rows with about `cells` cells each."""
    step = max(cells // max(width, 1), LEAST_BLOCK_ROWS)
    for start in range(0, rows, step):
        yield slice(start, min(start + step, rows))


def is_sparse(matrix: Matrix) -> bool:
    return not isinstance(matrix, np.ndarray)


def dense(matrix: Matrix) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def side_by_side(parts: Sequence[Matrix]) -> Matrix:
    """Join columns; the result is sparse if any part is."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.hstack(parts, dtype=np.float32)
    return scipy.sparse.hstack(
        [scipy.sparse.csr_array(part) for part in parts], format="csr", dtype=np.float32
    )


def distinct(values: Ints) -> Ints:
    """Sorted distinct values. Sorting beats `np.unique`'s hash table several times over on large keys."""
    ordered = np.sort(values)
    return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))


def occurring(codes: Ints, size: int) -> Bools:
    """Which of so many codes come, -1 aside. The first few rows often show that all do."""
    seen = np.zeros(size + 1, bool)
    seen[codes[: 16 * size]] = True
    if not seen[:-1].all():
        seen[codes] = True
    return seen[:-1]


def sigmoid(z: Floats) -> Floats:
    """For training. In single precision it is 7 times as fast as SciPy's `expit`."""
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * z))


def softplus(z: Floats) -> Floats:
    """log(1 + exp(z)), several times faster than `np.logaddexp`."""
    return np.asarray(np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z))))


def run_totals(values: Hashes, offsets: Ints) -> Hashes:
    """The sum of each run `values[offsets[i]:offsets[i + 1]]`. Hashes wrap around."""
    totals = np.concatenate([np.zeros(1, values.dtype), np.cumsum(values, dtype=values.dtype)])
    return np.diff(totals[offsets])
