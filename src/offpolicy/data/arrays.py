"""Array types, small array functions, and the bound on how much is scored at once."""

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
"""An array of unsigned 64-bit hashes."""
Index: TypeAlias = NDArray[Any] | slice
"""A selection of rows: their positions, a mask or a slice."""
Matrix: TypeAlias = Any
"""A dense array or a SciPy CSR array."""
Column: TypeAlias = Any
"""An Arrow array."""
Table: TypeAlias = Any
"""An Arrow table."""

BLOCK_CELLS = 1 << 18
"""The number of scores that are computed at once. They take 1 or 2 MB, which stays in a core's cache."""
LEAST_WIDTH = 32
"""The least number of cells that a row counts as, for the features and terms that come with its scores."""
LEAST_BLOCK_ROWS = 8
"""The least number of rows in a block, so that a large table of weights is reused while it is cached."""
UNPACKED_PRODUCT = 900_000
"""The multiplications in a small matrix product. Up to a million, OpenBLAS does not copy the operands."""
CERTAIN = 700.0
"""The log-odds at which the other outcome's probability rounds away."""


def blocks(rows: int, width: int, cells: int = BLOCK_CELLS) -> Iterator[slice]:
    """Split so many rows of `width` cells into consecutive slices of about `cells` cells each."""
    step = max(cells // max(width, 1), LEAST_BLOCK_ROWS)
    for start in range(0, rows, step):
        yield slice(start, min(start + step, rows))


def is_sparse(matrix: Matrix) -> bool:
    """Say whether a matrix is a SciPy sparse array, without importing `scipy.sparse`."""
    return not isinstance(matrix, np.ndarray)


def dense(matrix: Matrix) -> Floats:
    """Return a dense or sparse matrix as a NumPy array."""
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def side_by_side(parts: Sequence[Matrix]) -> Matrix:
    """Join the columns of several matrices in single precision. The result is sparse if any part is."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.hstack(parts, dtype=np.float32)
    return scipy.sparse.hstack(
        [scipy.sparse.csr_array(part) for part in parts], format="csr", dtype=np.float32
    )


def distinct(values: Ints) -> Ints:
    """Return the distinct values, sorted. On large keys this is several times as fast as `np.unique`."""
    ordered = np.sort(values)
    return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))


def occurring(codes: Ints, size: int) -> Bools:
    """Say which of the codes from 0 to `size` - 1 occur, with shape (size,). The code -1 is ignored.

    The first few rows often show that all do, and then the rest are not read.
    """
    seen = np.zeros(size + 1, bool)
    seen[codes[: 16 * size]] = True
    if not seen[:-1].all():
        seen[codes] = True
    return seen[:-1]


def sigmoid(z: Floats) -> Floats:
    """Return 1 / (1 + exp(-z)), for training. In single precision it is 7 times as fast as SciPy's."""
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * z))


def softplus(z: Floats) -> Floats:
    """Return log(1 + exp(z)), several times as fast as `np.logaddexp` does."""
    return np.asarray(np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z))))


def run_totals(values: Hashes, offsets: Ints) -> Hashes:
    """Return the sum of each run `values[offsets[i]:offsets[i + 1]]`. Sums of hashes wrap around."""
    totals = np.concatenate([np.zeros(1, values.dtype), np.cumsum(values, dtype=values.dtype)])
    return np.diff(totals[offsets])
