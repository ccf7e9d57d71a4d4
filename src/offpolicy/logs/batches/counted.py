"""Rows that stand for several identical decisions, as after GROUP BY.

Such a row cannot go whole to one side of a split: its decisions must fall on either side at random, as
they would have one by one. So each decision is dealt to one of `LOTS` lots, and splits move whole lots.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from offpolicy.data.arrays import Hashes, Ints, blocks
from offpolicy.data.hashing import mix, uniform
from offpolicy.logs.batches.rows import Rows

HALVINGS = 6
"""The number of times that a row's decisions are split in two."""
LOTS = 2**HALVINGS
"""The number of lots, which is enough to set aside any share to within a per cent."""


def _count_heads(tosses: Ints, keys: Hashes) -> Ints:
    """Draw the number of heads in so many tosses of a fair coin, with each key as the source of randomness.

    Up to 64 tosses are the key's own bits. For more, the normal approximation is as good.
    """
    from scipy.special import ndtri

    exact = np.bitwise_count(keys >> (64 - tosses.clip(1, 64)).astype(np.uint64))
    approximate = np.rint(tosses / 2 + np.sqrt(tosses) / 2 * ndtri(uniform(keys, 0))).clip(0, tosses)
    return np.asarray(np.where(tosses <= 64, exact, approximate), np.int64)


def deal_into_lots(rows: Rows) -> Iterator[Rows]:
    """Yield batches in which each row has become one row for each lot that gets some of its decisions.

    Rows that have a group stay whole, since their group decides their side of a split.
    """
    assert rows.count is not None
    if rows.group is not None:
        yield rows[rows.count > 0]
        return
    for block in blocks(len(rows), LOTS):
        source_row = np.flatnonzero(rows.count[block]) + block.start
        count = rows.count[source_row]
        lot = np.zeros(len(source_row), np.int64)
        for halving in range(HALVINGS):
            heads = _count_heads(count, mix(rows.contexts.number[source_row] * LOTS + lot, halving))
            count = np.column_stack([heads, count - heads]).ravel()
            is_filled = count > 0
            count = count[is_filled]
            lot = np.column_stack([2 * lot, 2 * lot + 1]).ravel()[is_filled]
            source_row = np.repeat(source_row, 2)[is_filled]
        weight = rows.weight[source_row] / rows.count[source_row] * count
        yield replace(rows[source_row], count=count, weight=weight, lot=lot)


def single_decisions(rows: Rows, share: float, seed: int) -> Rows:
    """Return about this share of the decisions in some counted rows, with a row for each decision."""
    assert rows.count is not None
    keys = mix(mix(rows.contexts.number) + rows.split_key.astype(np.uint64))
    copies = np.floor(rows.count * min(share, 1) + uniform(keys, seed)).astype(int)
    source_row = np.repeat(np.arange(len(rows)), copies)
    serial = keys[source_row] + np.arange(len(source_row), dtype=np.uint64)
    weight = (rows.weight / rows.count)[source_row]
    return replace(rows[source_row], count=None, weight=weight, serial=serial)
