"""Demos that were cut from the log's own listens, and so give away the rewards of its test rows."""

from dataclasses import replace

import numpy as np

from offpolicy.data.arrays import Bools, Hashes, Ints, distinct
from offpolicy.data.counts import Counts
from offpolicy.data.hashing import mix
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.loading.demos import DemoData

LEAST_ITEMS = 4
"""In a sequence, for its being the same as a user's listens to mean something."""


def without_test_listens(demos: DemoData, rows: Rows, is_tested: Bools) -> DemoData:
    """Leave out the demos that repeat what was rewarded in the test rows of an item log.

    Those are the sequences or baskets that hold just what a tested user liked, and one of the demos' pairs
    for each rewarded test row. A pair cannot show whether it is that row's own, so none is trusted.
    """
    is_liked = rows.reward > np.average(rows.reward, weights=rows.weight)
    item = rows.contexts.items_in(demos.items)
    action = rows.action.into(demos.items).codes
    is_left_out = np.zeros(len(demos), bool)
    if rows.group is not None:
        chosen = is_liked & np.isin(rows.group, rows.group[is_tested])
        is_left_out = _of_these_users(demos, rows.group[chosen], item[chosen], action[chosen])
    listens = _pair_keys(item, action)[is_liked & is_tested]
    pairs = _pair_keys(demos.context, demos.action)
    if len(listens):
        is_left_out |= _first_ones(pairs, is_left_out, Counts.of(listens))
    return _without(demos, is_left_out) if is_left_out.any() and not is_left_out.all() else demos


def _pair_keys(item: Ints, action: Ints) -> Hashes:
    return mix((item.astype(np.int64) << 32) + action)


def _set_keys(owner: Ints, member: Ints) -> tuple[Ints, Hashes]:
    """Return the owners that have enough distinct members, and a hash of each one's set of them."""
    owners, number = np.unique(owner, return_inverse=True)
    number, member = np.divmod(distinct((number.astype(np.int64) << 32) + member + 1), 1 << 32)
    keys = np.zeros(len(owners), np.uint64)
    np.add.at(keys, number, mix(member))
    is_telling = np.bincount(number, minlength=len(owners)) >= LEAST_ITEMS
    return owners[is_telling], keys[is_telling]


def _of_these_users(demos: DemoData, user: Hashes, item: Ints, action: Ints) -> Bools:
    """Mark the pairs of each sequence whose items are a user's liked actions, with or without their items."""
    liked = [_set_keys(user, action)[1], _set_keys(np.tile(user, 2), np.append(item, action))[1]]
    sequences, keys = _set_keys(np.tile(demos.sequence, 2), np.append(demos.context, demos.action))
    return np.isin(demos.sequence, sequences[np.isin(keys, np.concatenate(liked))])


def _first_ones(pairs: Hashes, are_gone: Bools, wanted: Counts) -> Bools:
    """Mark as many of each pair as `wanted` counts, beginning with those that are gone already."""
    places = np.flatnonzero(wanted[pairs] > 0)
    places = places[np.lexsort([~are_gone[places], pairs[places]])]
    ordered = pairs[places]
    rank = np.arange(len(places)) - np.searchsorted(ordered, ordered)
    return np.bincount(places[rank < wanted[ordered]], minlength=len(pairs)) > 0


def _without(demos: DemoData, is_left_out: Bools) -> DemoData:
    """Drop some pairs. A history reaches back no further than the last that was dropped."""
    places, kept = np.arange(len(demos)), ~is_left_out
    since_a_gap = places - np.maximum.accumulate(np.where(is_left_out, places + 1, 0))
    return replace(
        demos,
        context=demos.context[kept],
        action=demos.action[kept],
        sequence=demos.sequence[kept],
        depth=np.minimum(demos.depth, since_a_gap)[kept].astype(demos.depth.dtype),
        evidence=demos.evidence * float(kept.mean()),
    )
