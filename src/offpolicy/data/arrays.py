"""Array types, and the bound on how much is scored at once."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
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

# glibc keeps freed memory up to twice the largest block that it has had back. Without this one, which is
# never touched, every batch's temporaries go back to the system and are faulted in again: a fifth of a pass.
np.empty(16 << 20, np.uint8)


def blocks(rows: int, width: int, cells: int = BLOCK_CELLS) -> Iterator[slice]:
    """Runs of rows with about `cells` cells each; a few rows at least, so that a large table is reused."""
    step = max(cells // max(width, 1), 8)
    for start in range(0, rows, step):
        yield slice(start, min(start + step, rows))


def dense(matrix: Matrix) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def side_by_side(parts: Sequence[Matrix]) -> Matrix:
    """Join columns; the result is sparse if any part is."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.hstack(parts, dtype=np.float32)
    from scipy import sparse

    return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr", dtype=np.float32)


def distinct(values: Ints) -> Ints:
    """Sorted distinct values. Sorting beats `np.unique`'s hash table several times over on large keys."""
    ordered = np.sort(values)
    return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))
