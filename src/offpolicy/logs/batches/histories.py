"""The items that came before the current one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Column, Hashes, Index, Ints
from offpolicy.data.cells import parse
from offpolicy.data.hashing import hash_ids, hash_together
from offpolicy.data.ids import Ids, Sets, Vocabulary
from offpolicy.data.notices import listed

HISTORY = "history"
"""The name of the role, and of the column in any contexts."""
USUAL_MEMORY = 10
"""The number of earlier items that are used by default."""
MOST_MEMORY = 100
"""The largest number of earlier items that a history holds in their order."""
MANY_ROWS = 50
"""The number of histories that must all end with their row's item before that is taken for a mistake."""


@dataclass(frozen=True)
class Histories:
    """The earlier items of each row of a batch."""

    codes: Ints
    """The items' codes, with shape (rows, distances) and the latest first. -1 stands for no item."""
    vocabulary: Vocabulary
    """The histories' own vocabulary, since a policy may know an item that no other column names."""
    older: Sets | None = None
    """The items before the latest `MOST_MEMORY`, if any row has such. They only count as seen."""

    @staticmethod
    def of(column: Column) -> "Histories":
        """Read a column of `a|b|c` or of lists, oldest first. An empty member keeps its place."""
        lists = parse.lists(column)
        return Histories.of_lists(parse.ids(lists.flatten()), parse.sizes_of(lists))

    @staticmethod
    def of_lists(members: Ids, sizes: Ints) -> "Histories":
        """Make histories from lists of these sizes that are laid end to end, each oldest first."""
        distances = np.arange(min(sizes.max(initial=0), MOST_MEMORY))
        places = np.where(distances < sizes[:, None], np.cumsum(sizes)[:, None] - 1 - distances, -1)
        older = None
        if sizes.max(initial=0) > MOST_MEMORY:
            owners = np.repeat(np.arange(len(sizes)), sizes)
            is_older = parse.positions(sizes) < sizes[owners] - MOST_MEMORY
            older = Sets.from_pairs(len(sizes), owners[is_older], members.codes[is_older], members.vocabulary)
        return Histories(np.append(members.codes, np.int32(-1))[places], members.vocabulary, older)

    def __getitem__(self, rows: Index) -> "Histories":
        return Histories(self.codes[rows], self.vocabulary, self.older and self.older[rows])

    def into(self, vocabulary: Vocabulary) -> "Histories":
        """Return the same histories coded by another vocabulary. An item that it lacks becomes -1."""
        codes = vocabulary.translate(self.vocabulary, self.codes)
        return Histories(codes, vocabulary, self.older and self.older.into(vocabulary))

    def members(self) -> Sets:
        """Return all the items of each history, however long ago they came."""
        rows, distances = np.nonzero(self.codes >= 0)
        latest = Sets.from_pairs(len(self.codes), rows, self.codes[rows, distances], self.vocabulary)
        return latest if self.older is None else latest.union(self.older)

    def latest(self, count: int) -> "Histories":
        """Return the histories cut to their latest `count` items."""
        return Histories(self.codes[:, :count].copy(), self.vocabulary)

    def codes_in(self, vocabulary: Vocabulary, memory: int) -> Ints:
        """Return the latest items' codes in a vocabulary, with shape (rows, memory) and padded with -1."""
        return _padded(self.latest(memory).into(vocabulary).codes, memory)

    def doubt(self, item: Ids, known: Vocabulary) -> str | None:
        """Return a warning if the histories seem to be written wrongly, and otherwise None.

        Args:
            item: The current item of each row.
            known: The items that the policy knows.
        """
        used = Ids(self.codes.ravel(), self.vocabulary).used()
        if len(used) and (known.find(used.names) < 0).all():
            return (
                f"No id in the history, such as {listed(used.names[:3].to_pylist(), 3)}, is a known item, "
                "so it has no effect. Write it as a|b|c or as a list."
            )
        latest = self.codes_in(item.vocabulary, 1)[:, 0]
        has_latest = latest >= 0
        if has_latest.sum() >= MANY_ROWS and (latest == item.codes)[has_latest].all():
            return (
                "Every history ends with its row's current item. It should hold only the items before that."
            )
        return None

    def hashes(self) -> Hashes:
        """Return a hash of each row's latest few items, which tell rows apart as well as all do."""
        by_distance = _padded(self.codes[:, :USUAL_MEMORY], USUAL_MEMORY).T
        item_hashes = hash_ids(Ids(by_distance.ravel(), self.vocabulary))
        return hash_together(item_hashes.reshape(by_distance.shape), len(self.codes))

    @staticmethod
    def join(parts: Sequence["Histories"]) -> "Histories":
        """Return the rows of several batches, one after another, in one vocabulary."""
        merged = parse.ids(pa.concat_arrays([part.vocabulary.names for part in parts]))
        new_codes_by_part = np.split(merged.codes, np.cumsum([len(part.vocabulary) for part in parts])[:-1])
        width = max(part.codes.shape[1] for part in parts)
        codes = [
            _padded(np.append(new_codes, np.int32(-1))[part.codes], width)
            for part, new_codes in zip(parts, new_codes_by_part, strict=True)
        ]
        older = None
        if any(part.older for part in parts):
            older = Sets.join([part.members().into(merged.vocabulary) for part in parts])
        return Histories(np.concatenate(codes), merged.vocabulary, older)


def depths_of(codes: Ints) -> Ints:
    """Return how far back each row's earliest known item is, given codes with shape (rows, distances)."""
    distances = np.arange(1, codes.shape[1] + 1, dtype=np.int32)
    return np.asarray(((codes >= 0) * distances).max(axis=1, initial=0))


def _padded(codes: Ints, width: int) -> Ints:
    """Pad each row of codes with -1, up to this width."""
    table = np.full((len(codes), width), -1, np.int32)
    table[:, : codes.shape[1]] = codes
    return table


@dataclass(frozen=True)
class Windows:
    """Histories as windows on one long sequence of items, so that those which overlap share their memory.

    The history of row r is the `depths[r]` entries of `plays` before `ends[r]`.
    """

    plays: Ints
    """The codes of the items, oldest first."""
    ends: Ints
    """The place in `plays` just past each row's history."""
    depths: Ints
    """The length of each row's history."""

    @staticmethod
    def of(codes: Ints) -> "Windows":
        """Make windows from codes with shape (rows, distances) and the latest first."""
        ends = codes.shape[1] * np.arange(1, len(codes) + 1)
        return Windows(plays=codes[:, ::-1].ravel(), ends=ends, depths=depths_of(codes))

    def __getitem__(self, rows: Index) -> "Windows":
        return Windows(self.plays, self.ends[rows], self.depths[rows])

    def codes(self, memory: int) -> Ints:
        """Return the items' codes, with shape (rows, memory), the latest first and padded with -1."""
        distances = np.arange(memory)
        places = (self.ends[:, None] - 1 - distances).clip(min=0)
        return np.where(distances < self.depths[:, None], self.plays[places], -1)
