"""Demos: sequences or baskets that people made, such as playlists, as pairs of an item and the next."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.data.arrays import Ints, Table
from offpolicy.data.hashing import hash_ids, mix
from offpolicy.data.ids import Vocabulary
from offpolicy.errors import require
from offpolicy.logs.batches.histories import Windows
from offpolicy.logs.batches.interactions import Interactions
from offpolicy.logs.columns.demo_columns import NamedColumns
from offpolicy.logs.loading import interactions as reading

BASKET_ORDERS = 4
"""The number of orders in which a basket is learned from: half are random, and the others those reversed."""


@dataclass(frozen=True, eq=False)
class DemoData:
    """Demos as pairs of an item and the next one. The pairs of a sequence lie together, in order."""

    interactions: Interactions
    """The sequences and baskets that the pairs are made of."""
    items: Vocabulary
    """Every item that is in some pair."""
    context: Ints
    """The code of each pair's first item."""
    action: Ints
    """The code of the item that came next."""
    event: Ints
    """The index among the interactions of that next item."""
    depth: Ints
    """The number of pairs just before each pair that are its history."""
    action_features: Table | None = None
    """A table of the items' features, if one was given."""

    @staticmethod
    def of(interactions: Interactions, action_features: Table | None = None) -> "DemoData":
        """Pair each item with the next one in its sequence. A basket gives `BASKET_ORDERS` sequences."""
        events, place = _orderings(interactions)
        has_next = place[1:] > 0
        paired = interactions.item[interactions.sizes[interactions.owner] > 1].used()
        codes = interactions.item.into(paired).codes[events]
        return DemoData(
            interactions=interactions,
            items=paired,
            context=codes[:-1][has_next],
            action=codes[1:][has_next],
            event=events[1:][has_next],
            depth=place[:-1][has_next],
            action_features=action_features,
        )

    def __len__(self) -> int:
        return len(self.context)

    @property
    def sequence(self) -> Ints:
        """The number of each pair's sequence or basket, from 1. Its pairs are not independent."""
        return np.asarray(self.interactions.owner[self.event] + 1)

    @property
    def evidence(self) -> int:
        """The number of pairs that there would be if each basket counted once."""
        return int(np.count_nonzero(self.interactions.place))

    def histories(self, items: Vocabulary) -> Windows:
        """Return the items before each pair's first one, coded by this vocabulary."""
        codes = items.translate(self.items, self.context)
        return Windows(codes, np.arange(len(self)), self.depth)

    def require_pairs(self, name: str = "The demos") -> None:
        """Refuse demos, called `name`, that have nothing to learn from."""
        require(
            len(self),
            f"{name}: no item is followed by another.\n"
            "Write one sequence a line with tabs between the ids, "
            "or a table with columns sequence,item or basket,item or item,action.",
        )


def _orderings(interactions: Interactions) -> tuple[Ints, Ints]:
    """Return the events in the orders that are learned from, and the place of each in its order."""
    events = np.arange(len(interactions), dtype=np.int32)
    owner = interactions.owner
    in_basket = events[interactions.is_basket[owner]]
    if not len(in_basket):
        return events, interactions.place
    # Each basket is in one random order already. Every further order is a permutation within the baskets.
    hashes = mix(hash_ids(interactions.item[in_basket])) ^ mix(owner[in_basket])
    mirrored = np.arange(len(in_basket)) + interactions.sizes[owner[in_basket]] - 1
    mirrored -= 2 * interactions.place[in_basket]
    orders = [events, in_basket[mirrored]]
    for salt in range(1, BASKET_ORDERS // 2):
        shuffled = in_basket[np.lexsort([mix(hashes, salt), owner[in_basket]])]
        orders += [shuffled, shuffled[mirrored]]
    places = [interactions.place, *[interactions.place[in_basket]] * (BASKET_ORDERS - 1)]
    every_event = np.concatenate(orders)
    by_owner = np.argsort(owner[every_event], kind="stable")
    return every_event[by_owner], np.concatenate(places)[by_owner]


def read(data: Any, encoding: str | None = None, named: NamedColumns | None = None) -> DemoData:
    """Read demos to learn from, with the arguments of `interactions.read`. They must have a pair."""
    interactions, name = reading.read(data, encoding, named or NamedColumns())
    demos = DemoData.of(interactions)
    demos.require_pairs(name)
    return demos
