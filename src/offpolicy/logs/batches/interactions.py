"""Interactions: the items that people played, read or bought, grouped into sequences and baskets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Bools, Column, Floats, Ints
from offpolicy.data.cells import parse
from offpolicy.data.ids import Ids, Sets, Vocabulary
from offpolicy.logs.batches.histories import Histories
from offpolicy.logs.batches.rows import Contexts


@dataclass(frozen=True, eq=False)
class Interactions:
    """Sequences and baskets of items, laid end to end. Each item in one of them is an event.

    Attributes:
        item: The item of each event. A sequence's are oldest first. A basket's are distinct, and in an order
            that is as good as random.
        sizes: The number of events in each sequence or basket. It may be 0.
        names: The id of each sequence or basket, as text.
        is_basket: Whether each one is a basket.
        time: The time of each event, or None unless all have one. A basket's events share theirs.
    """

    item: Ids
    sizes: Ints
    names: Column
    is_basket: Bools
    time: Floats | None = None

    def __len__(self) -> int:
        return len(self.item.codes)

    @cached_property
    def offsets(self) -> Ints:
        """The first event of each sequence, and then the number of events."""
        return np.append(0, np.cumsum(self.sizes))

    @cached_property
    def owner(self) -> Ints:
        """The index of each event's sequence."""
        return np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)

    @cached_property
    def place(self) -> Ints:
        """The number of events that come before each event in its sequence."""
        return parse.positions(self.sizes).astype(np.int32)

    @property
    def are_baskets(self) -> bool:
        """Whether there are only baskets."""
        return bool(self.is_basket[self.sizes > 0].all())

    def only(self, is_kept: Bools) -> "Interactions":
        """Return the same sequences with only these events."""
        return replace(
            self,
            item=self.item[is_kept],
            sizes=np.bincount(self.owner[is_kept], minlength=len(self.sizes)),
            time=None if self.time is None else self.time[is_kept],
        )

    def known_to(self, items: Vocabulary) -> "Interactions":
        """Return the same sequences coded by a vocabulary, without the events whose item it lacks."""
        coded = replace(self, item=self.item.into(items))
        is_known = coded.item.codes >= 0
        return coded if is_known.all() else coded.only(is_known)

    def contexts(self, sequences: Ints, lengths: Ints) -> Contexts:
        """Return a context for each of these sequences, as it was after its first `lengths` events."""
        vocabulary = self.item.vocabulary
        stops = self.offsets[sequences] + lengths
        has_item = lengths > 0
        latest = np.full(len(sequences), -1, np.int32)
        latest[has_item] = self.item.codes[stops[has_item] - 1]
        depths = lengths - has_item
        earlier = np.repeat(self.offsets[sequences], depths) + parse.positions(depths)
        history = Histories.of_lists(Ids(self.item.codes[earlier], vocabulary), depths)
        return Contexts(sequences, item=Ids(latest, vocabulary), history=history)

    def repeat_share(self) -> float:
        """Return the share of the events, but each sequence's first, whose item came earlier in it."""
        distinct = Sets.from_pairs(len(self.sizes), self.owner, self.item.codes, self.item.vocabulary)
        return float((len(self) - len(distinct.codes)) / max(int(np.count_nonzero(self.place)), 1))

    @staticmethod
    def join(parts: Sequence["Interactions"]) -> "Interactions":
        """Return the sequences of several parts, one after another, in one vocabulary."""
        if len(parts) == 1:
            return parts[0]
        merged = parse.ids(pa.concat_arrays([part.item.vocabulary.names for part in parts]))
        first_codes = np.cumsum([0, *(len(part.item.vocabulary) for part in parts)])
        codes = [
            merged.codes[first + part.item.codes] for part, first in zip(parts, first_codes, strict=False)
        ]
        times = [part.time for part in parts if part.time is not None]
        return Interactions(
            item=Ids(np.concatenate(codes), merged.vocabulary),
            sizes=np.concatenate([part.sizes for part in parts]),
            names=pa.concat_arrays([part.names for part in parts]),
            is_basket=np.concatenate([part.is_basket for part in parts]),
            time=np.concatenate(times) if len(times) == len(parts) else None,
        )
