"""Demos that were cut from the log's own listens, and so give away the rewards of its test rows."""

import numpy as np

from offpolicy.data.arrays import Bools, Hashes, Ints, distinct
from offpolicy.data.counts import Counts
from offpolicy.data.hashing import mix
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.loading.demos import DemoData

LEAST_ITEMS = 4
"""The fewest distinct items that a sequence needs for its being the same as a user's to mean something."""


def without_test_listens(demos: DemoData, rows: Rows, is_tested: Bools) -> DemoData:
    """Leave out the demos that repeat what was rewarded in the test rows of an item log.

    Those are the sequences or baskets that hold just what a tested user liked, and for each rewarded test
    row one play of its action after its item. Such a play cannot show whether it is that row's own, so none
    is trusted. If that would leave no demos, all are kept.

    Args:
        demos: The demos.
        rows: The rows of the log. A row counts as liked if its reward is above the mean.
        is_tested: Whether each row is a test row.
    """
    is_liked = rows.reward > np.average(rows.reward, weights=rows.weight)
    item = rows.contexts.items_in(demos.items)
    action = rows.action.into(demos.items).codes
    is_left_out = np.zeros(len(demos), bool)
    if rows.group is not None:
        selected = is_liked & np.isin(rows.group, rows.group[is_tested])
        is_left_out = _in_users_sequences(demos, rows.group[selected], item[selected], action[selected])
    liked_test_pairs = _pair_keys(item, action)[is_liked & is_tested]
    if len(liked_test_pairs):
        demo_pairs = _pair_keys(demos.context, demos.action)
        is_left_out |= _first_occurrences(demo_pairs, is_left_out, Counts.of(liked_test_pairs))
    if not is_left_out.any():
        return demos
    is_kept = np.ones(len(demos.interactions), bool)
    is_kept[demos.event[is_left_out]] = False
    cleaned = DemoData.of(demos.interactions.only(is_kept), demos.action_features)
    return cleaned if len(cleaned) else demos


def _pair_keys(item: Ints, action: Ints) -> Hashes:
    """Return a hash of each pair of an item and the action that followed it."""
    return mix((item.astype(np.int64) << 32) + action)


def _set_keys(owner: Ints, member: Ints) -> tuple[Ints, Hashes]:
    """Return the owners that have enough distinct members, and a hash of each one's set of them."""
    owners, owner_index = np.unique(owner, return_inverse=True)
    memberships = distinct((owner_index.astype(np.int64) << 32) + member + 1)
    owner_index, member = np.divmod(memberships, 1 << 32)
    keys = np.zeros(len(owners), np.uint64)
    np.add.at(keys, owner_index, mix(member))
    has_enough = np.bincount(owner_index, minlength=len(owners)) >= LEAST_ITEMS
    return owners[has_enough], keys[has_enough]


def _in_users_sequences(demos: DemoData, user: Hashes, item: Ints, action: Ints) -> Bools:
    """Mark the pairs of each sequence whose set of items is some user's set of liked actions.

    `user`, `item` and `action` describe the liked rows. A user's set counts with and without their items.
    """
    _, action_sets = _set_keys(user, action)
    _, item_and_action_sets = _set_keys(np.tile(user, 2), np.append(item, action))
    sequences, sequence_sets = _set_keys(np.tile(demos.sequence, 2), np.append(demos.context, demos.action))
    is_users = np.isin(sequence_sets, np.concatenate([action_sets, item_and_action_sets]))
    return np.isin(demos.sequence, sequences[is_users])


def _first_occurrences(pairs: Hashes, is_left_out: Bools, wanted: Counts) -> Bools:
    """Mark as many of each pair as `wanted` counts, beginning with those that are left out already."""
    places = np.flatnonzero(wanted[pairs] > 0)
    places = places[np.lexsort([~is_left_out[places], pairs[places]])]
    ordered = pairs[places]
    rank_among_equals = np.arange(len(places)) - np.searchsorted(ordered, ordered)
    return np.bincount(places[rank_among_equals < wanted[ordered]], minlength=len(pairs)) > 0
