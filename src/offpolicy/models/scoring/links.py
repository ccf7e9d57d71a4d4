"""Links from item to item, which were counted in the demos and add to an embedding's scores.

A few dozen dimensions lose what is particular to one pair of items, such as a sequel or a refill. Counts keep
it. For each kind of link, with the strengths W and the played items h, the latest first, an item j gets

    signal = Σ_d fade^d · W[h_d, j] / √(Σ_d fade^d)
    score += weight₁ · asinh(signal / 3) + weight₂ · asinh(signal / 15)

The asinh is linear near 0 and a logarithm beyond, so an item that has no link keeps the embedding's score.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from offpolicy.data.arrays import Floats, Ints, Matrix, blocks
from offpolicy.logs.batches.histories import MOST_MEMORY
from offpolicy.models.scoring.records import Record, from_record, require_consistent, to_record

KNEES = np.array([3, 15], np.float32)
"""The signals at which the two terms turn from linear to logarithmic. Their weights shape the curve."""
LEAST_WEIGHT = 0.03
"""An earlier item whose weight has faded below this is not looked up."""
LINKS_PER_ROW = 2_000
"""About how many items a history links to, by which rows are put in blocks."""


def responses(signals: Floats) -> Floats:
    """Return both asinh terms of each signal, along a new last axis."""
    return np.stack([np.arcsinh(signals / knee) for knee in KNEES], axis=-1)


@dataclass(frozen=True, eq=False)
class Links:
    """Several kinds of link, as one sparse table. The names of the fields are keys in a policy file.

    Row `kind × size + i` of the table has the links of that kind from the item i.

    Attributes:
        kinds: The name of each kind.
        offsets: The start of each row's links, and the end of the last.
        codes: The item that each link leads to.
        strengths: The strength of each link.
        fades: For each kind, the factor by which an item counts less for each step into the past.
        weights: For each kind, the weights of its two terms, with shape (kinds, 2).
        reach: The number of earlier items that are looked at, besides the current one.
    """

    kinds: tuple[str, ...]
    offsets: Ints
    codes: Ints
    strengths: Floats
    fades: Floats
    weights: Floats
    reach: int

    @property
    def size(self) -> int:
        """The number of items that were counted. Any that are added later have no links."""
        return (len(self.offsets) - 1) // len(self.kinds)

    @cached_property
    def _table(self) -> Matrix:
        shape = (len(self.offsets) - 1, self.size)
        return scipy.sparse.csr_array((self.strengths, self.codes, self.offsets), shape)

    def table_of(self, kind: str) -> Matrix:
        """Return the strengths of one kind, as a sparse array with shape (size, size)."""
        first_row = self.kinds.index(kind) * self.size
        return self._table[first_row : first_row + self.size]

    def scaled(self, factor: float) -> "Links":
        """Return links that add this multiple of what these do."""
        return replace(self, weights=self.weights * np.float32(factor))

    def recoded(self, new_codes: Ints, size: int) -> "Links":
        """Return the links for a vocabulary of `size` items, given the code that each item has in it."""
        entries = self._table.tocoo()
        kind, item = np.divmod(entries.row, self.size)
        cells = (kind * size + new_codes[item], new_codes[entries.col])
        table = scipy.sparse.csr_array((entries.data, cells), (len(self.kinds) * size, size))
        offsets = table.indptr.astype(np.int32)
        return replace(self, offsets=offsets, codes=table.indices.astype(np.int32), strengths=table.data)

    @cached_property
    def _faded(self) -> Floats:
        """The weight of each distance for each kind, with shape (kinds, 1 + reach)."""
        faded = self.fades.astype(np.float32)[:, None] ** np.arange(1 + self.reach, dtype=np.float32)
        return np.where(faded >= LEAST_WEIGHT, faded, np.float32(0))

    def _lookups(self, played: Ints) -> tuple[Ints, Floats]:
        """Return the table's row and its weight for each played item, with shape (rows, kinds, distances)."""
        played = played[:, None, : 1 + self.reach]
        weights = self._faded[:, : played.shape[2]] * ((played >= 0) & (played < self.size))
        weights /= np.sqrt(weights.sum(axis=2, keepdims=True).clip(min=1))
        return played + self.size * np.arange(len(self.kinds))[:, None], weights

    def signals(self, played: Ints) -> Matrix:
        """Return the signals after each row's played items: sparse, with shape (rows × kinds, size).

        `played` has the current item and then the earlier ones, padded with -1.
        """
        table_rows, weights = self._lookups(played)
        is_used = weights > 0
        offsets = np.append(0, np.cumsum(is_used.sum(axis=2))).astype(self._table.indptr.dtype)
        shape = (len(offsets) - 1, self._table.shape[0])
        columns = table_rows[is_used].astype(offsets.dtype)
        return scipy.sparse.csr_array((weights[is_used], columns, offsets), shape) @ self._table

    def _scores_of_block(self, played: Ints) -> Matrix:
        """Return what is added to the scores, with shape (rows, size). It is sparse, and repeats cells."""
        signals = self.signals(played)
        counts = np.diff(signals.indptr)
        added = np.zeros_like(signals.data)
        for knee, weights in zip(KNEES, self.weights.T, strict=True):
            added += np.arcsinh(signals.data / knee) * np.repeat(np.tile(weights, len(played)), counts)
        offsets = signals.indptr[:: len(self.kinds)].copy()
        return scipy.sparse.csr_array((added, signals.indices, offsets), (len(played), self.size))

    def _scores_of_one(self, played: Ints, actions: Ints | None) -> tuple[Ints, Floats]:
        """Return one row's linked items, sorted, and what is added to each. SciPy is slow to start on one."""
        table_rows, weights = self._lookups(played)
        _, kinds, distances = np.nonzero(weights)
        table_rows = table_rows[0, kinds, distances]
        starts = self.offsets[table_rows]
        counts = self.offsets[table_rows + 1] - starts
        source = np.repeat(np.arange(len(counts)), counts)
        entries = np.arange(len(source)) + (starts - np.cumsum(counts) + counts)[source]
        codes = self.codes[entries]
        if actions is not None:
            is_asked = np.zeros(self.size + 1, bool)
            is_asked[actions.clip(max=self.size)] = True
            kept = np.flatnonzero(is_asked[codes])
            source, entries, codes = source[kept], entries[kept], codes[kept]
        linked, slots = np.unique(codes, return_inverse=True)
        cells = slots * len(self.kinds) + kinds[source]
        values = self.strengths[entries] * weights[0, kinds, distances][source]
        signals = np.bincount(cells, values, len(linked) * len(self.kinds)).astype(np.float32)
        return linked, responses(signals).reshape(len(linked), self.weights.size) @ self.weights.ravel()

    def add_to(self, scores: Floats, played: Ints, actions: Ints | None) -> None:
        """Add the links' part to some scores, in place.

        Args:
            scores: The scores of `actions` in each row, or of every item if that is None.
            played: Each row's current item and then the earlier ones, padded with -1.
            actions: Padded codes, in the shape of `scores` or as one row that all share.
        """
        if len(played) == 1:
            linked, added = self._scores_of_one(played, actions)
            if actions is None:
                scores[0, linked] += added
            elif len(linked):
                slots = linked.searchsorted(actions).clip(max=len(linked) - 1)
                scores += added[slots] * (linked[slots] == actions)
            return
        width = self.size if actions is None else min(self.size, LINKS_PER_ROW)
        for rows in blocks(len(played), width):
            block = self._scores_of_block(played[rows])
            if actions is None:
                scores[rows, : self.size] += block.toarray()
                continue
            codes = np.broadcast_to(actions, scores.shape)[rows]
            is_counted = (codes >= 0) & (codes < self.size)
            if self.size <= LINKS_PER_ROW:
                block = block.toarray()
            else:
                block.sum_duplicates()
            scores[rows][is_counted] += block[np.nonzero(is_counted)[0], codes[is_counted]]

    def record(self) -> dict[str, Any]:
        """Return the links as a policy file holds them."""
        return to_record(self)

    @staticmethod
    def restore(record: Record, item_count: int) -> "Links":
        """Read the links among `item_count` items from a policy file, and check that they stay inside."""
        links = from_record(Links, record)
        kinds = len(links.kinds)
        require_consistent(links.offsets.shape == (kinds * links.size + 1,) and links.size <= item_count)
        require_consistent(links.offsets[[0, -1]].tolist() == [0, len(links.codes)])
        require_consistent(bool((np.diff(links.offsets) >= 0).all()))
        require_consistent(links.codes.shape == links.strengths.shape)
        require_consistent(bool(((links.codes >= 0) & (links.codes < links.size)).all()))
        require_consistent(links.fades.shape == (kinds,) and links.weights.shape == (kinds, len(KNEES)))
        require_consistent(0 <= links.reach <= MOST_MEMORY)
        return links
