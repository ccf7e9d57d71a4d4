"""The items that came before the current one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Column, Hashes, Index, Ints
from offpolicy.data.cells import parse
from offpolicy.data.hashing import hash_ids, hash_together
from offpolicy.data.ids import Ids, Vocabulary
from offpolicy.data.notices import listed

HISTORY = "history"
"""The role, and the column's name in any contexts."""
USUAL_MEMORY, MOST_MEMORY = 10, 100
MANY_ROWS = 50


@dataclass(frozen=True)
class Histories:
    codes: Ints
    """Rows × distances, the latest first; -1 where there is none."""
    vocabulary: Vocabulary
    """Their own, since a policy may know an item that the log's other columns never name."""

    @staticmethod
    def of(column: Column) -> "Histories":
        """From `a|b|c` or lists, oldest first. An empty member keeps its place."""
        lists = parse.lists(column)
        sizes, members = parse.sizes_of(lists), parse.ids(lists.flatten())
        distances = np.arange(min(sizes.max(initial=0), MOST_MEMORY))
        places = np.where(distances < sizes[:, None], np.cumsum(sizes)[:, None] - 1 - distances, -1)
        return Histories(np.append(members.codes, np.int32(-1))[places], members.vocabulary)

    def __getitem__(self, rows: Index) -> "Histories":
        return Histories(self.codes[rows], self.vocabulary)

    def into(self, vocabulary: Vocabulary) -> "Histories":
        return Histories(vocabulary.translate(self.vocabulary, self.codes), vocabulary)

    def latest(self, count: int) -> "Histories":
        return Histories(self.codes[:, :count].copy(), self.vocabulary)

    def codes_in(self, vocabulary: Vocabulary, memory: int) -> Ints:
        """Rows × `memory`."""
        return _widened(self.latest(memory).into(vocabulary).codes, memory)

    def doubt(self, item: Ids, known: Vocabulary) -> str | None:
        """Why these may not be what they are taken for."""
        used = Ids(self.codes.ravel(), self.vocabulary).used()
        if len(used) and (known.find(used.names) < 0).all():
            return (
                f"No id in the history, such as {listed(used.names[:3].to_pylist(), 3)}, is a known item, "
                "so it "
                "has no effect. Write it as a|b|c or as a list."
            )
        latest = self.codes_in(item.vocabulary, 1)[:, 0]
        if (latest >= 0).sum() >= MANY_ROWS and (latest == item.codes)[latest >= 0].all():
            return (
                "Every history ends with its row's current item. It should hold only the items before that."
            )
        return None

    def hashes(self) -> Hashes:
        """Of the latest few, which tell rows apart as well as all do."""
        codes = _widened(self.codes[:, :USUAL_MEMORY], USUAL_MEMORY)
        return hash_together(
            hash_ids(Ids(codes.T.ravel(), self.vocabulary)).reshape(codes.T.shape), len(codes)
        )

    @staticmethod
    def join(parts: Sequence["Histories"]) -> "Histories":
        merged = parse.ids(pa.concat_arrays([part.vocabulary.names for part in parts]))
        each = np.split(merged.codes, np.cumsum([len(part.vocabulary) for part in parts])[:-1])
        width = max(part.codes.shape[1] for part in parts)
        codes = [
            _widened(np.append(new, np.int32(-1))[part.codes], width)
            for part, new in zip(parts, each, strict=True)
        ]
        return Histories(np.concatenate(codes), merged.vocabulary)


def depths_of(codes: Ints) -> Ints:
    """How far back each row's earliest known item is."""
    return np.asarray(
        ((codes >= 0) * np.arange(1, codes.shape[1] + 1, dtype=np.int32)).max(axis=1, initial=0)
    )


def _widened(codes: Ints, width: int) -> Ints:
    table = np.full((len(codes), width), -1, np.int32)
    table[:, : codes.shape[1]] = codes
    return table


@dataclass(frozen=True)
class Windows:
    """Histories that may overlap: a row's is the `depths[r]` entries of `plays` before `ends[r]`."""

    plays: Ints
    ends: Ints
    depths: Ints

    @staticmethod
    def of(codes: Ints) -> "Windows":
        """From rows × distances."""
        return Windows(
            codes[:, ::-1].ravel(), codes.shape[1] * np.arange(1, len(codes) + 1), depths_of(codes)
        )

    def __getitem__(self, rows: Index) -> "Windows":
        return Windows(self.plays, self.ends[rows], self.depths[rows])

    def codes(self, memory: int) -> Ints:
        """Rows × `memory`, the latest first."""
        distances = np.arange(memory)
        places = (self.ends[:, None] - 1 - distances).clip(min=0)
        return np.where(distances < self.depths[:, None], self.plays[places], -1)
