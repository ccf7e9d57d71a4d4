"""Rows that stand for several identical decisions, as after GROUP BY.

Such a row cannot go whole to one side of a split: its decisions must fall on either side by chance, as
they would have one by one. So each is dealt to one of `LOTS` lots, and splits move whole lots.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from offpolicy.data.arrays import Hashes, Ints, blocks
from offpolicy.data.hashing import mix, uniform
from offpolicy.logs.batches.rows import Rows

HALVINGS = 6
LOTS = 2**HALVINGS
"""Enough to set aside any share to within a per cent."""


def _heads(tosses: Ints, keys: Hashes) -> Ints:
    """Of fair coins. Up to 64 are the key's own bits; for more the normal curve is as good."""
    from scipy.special import ndtri

    few = np.bitwise_count(keys >> (64 - tosses.clip(1, 64)).astype(np.uint64))
    many = np.rint(tosses / 2 + np.sqrt(tosses) / 2 * ndtri(uniform(keys, 0))).clip(0, tosses)
    return np.asarray(np.where(tosses <= 64, few, many), np.int64)


def dealt(rows: Rows) -> Iterator[Rows]:
    """Each row in parts, one for each lot that gets some of its decisions. A group stays whole."""
    assert rows.count is not None
    if rows.group is not None:
        yield rows[rows.count > 0]
        return
    for block in blocks(len(rows), LOTS):
        owner = np.flatnonzero(rows.count[block]) + block.start
        count, lot = rows.count[owner], np.zeros(len(owner), np.int64)
        for halving in range(HALVINGS):
            heads = _heads(count, mix(rows.contexts.number[owner] * LOTS + lot, halving))
            count = np.column_stack([heads, count - heads]).ravel()
            lot = np.column_stack([2 * lot, 2 * lot + 1]).ravel()
            filled = count > 0
            owner, count, lot = np.repeat(owner, 2)[filled], count[filled], lot[filled]
        weight = rows.weight[owner] / rows.count[owner] * count
        yield replace(rows[owner], count=count, weight=weight, lot=lot)


def single_decisions(rows: Rows, share: float, seed: int) -> Rows:
    """About this share of the decisions, with a row for each."""
    assert rows.count is not None
    keys = mix(mix(rows.contexts.number) + rows.split_key.astype(np.uint64))
    copies = np.floor(rows.count * min(share, 1) + uniform(keys, seed)).astype(int)
    owner = np.repeat(np.arange(len(rows)), copies)
    serial = keys[owner] + np.arange(len(owner), dtype=np.uint64)
    return replace(rows[owner], count=None, weight=(rows.weight / rows.count)[owner], serial=serial)
