"""Put pairs in the order and the form in which the kernel takes them."""

from collections.abc import Sequence

import numpy as np

from offpolicy.data.arrays import Ints
from offpolicy.data.cells.parse import positions
from offpolicy.learning.embeddings.kernel.layout import BLOCK, PackedPairs
from offpolicy.learning.embeddings.kernel.vectors import round_up
from offpolicy.learning.embeddings.pairs import Pairs
from offpolicy.logs.batches.histories import Windows

RUN = 8
"""The number of consecutive pairs that stay together in a shuffle, for a model with a memory. They then share
their earlier items, so that a memory of 10 takes two more row updates for each pair in place of ten."""
HISTORY_DROPOUT = 0.3
"""The share of runs that begin with no history, so that a model also learns to choose without one."""


def shuffled_order(pairs: Pairs, memory: int, rng: np.random.Generator) -> Ints:
    """Return the pairs' indices in a random order: in runs if their histories overlap, and otherwise singly.

    The last run is filled up with the first pairs.
    """
    histories_overlap = memory and pairs.history and (np.diff(pairs.history.ends) == 1).any()
    if not histories_overlap:
        return rng.permutation(len(pairs))
    runs = rng.permutation(round_up(len(pairs), RUN) // RUN)
    return np.asarray((RUN * runs[:, None] + np.arange(RUN)).ravel() % len(pairs))


def pack(pairs: Pairs, order: Ints, memory: int, rng: np.random.Generator) -> PackedPairs:
    """Lay out the pairs with these indices for the kernel. The order starts again to fill the last block."""
    order = np.resize(order, round_up(len(order), BLOCK))
    signed_actions = pairs.action
    if pairs.reward is not None:
        signed_actions = np.where(pairs.reward > 0, pairs.action, ~pairs.action)
    if memory and pairs.history:
        history = _pack_histories(pairs.history[order], memory, rng)
    else:
        zeros = np.zeros(len(order) if memory else 0, np.int32)
        history = Windows(plays=zeros[:0], ends=zeros, depths=zeros)
    return PackedPairs(
        items=pairs.item[order].astype(np.int32),
        actions=signed_actions[order].astype(np.int32),
        plays=history.plays.astype(np.int32),
        ends=history.ends.astype(np.int64),
        depths=history.depths.astype(np.int32),
    )


def _pack_histories(history: Windows, memory: int, rng: np.random.Generator) -> Windows:
    """Copy the histories so that each block's lie together, cut to `memory` and by `HISTORY_DROPOUT`.

    A pair that continues the one before it in the same block shares that pair's entries, and adds only its
    own latest item. Any other pair adds its whole history.
    """
    is_dropped = np.repeat(rng.random(len(history.ends) // RUN) < HISTORY_DROPOUT, RUN)
    place_in_run = np.arange(len(is_dropped)) % RUN
    most_depths = np.where(is_dropped, place_in_run, memory).clip(max=memory)
    depths = history.depths.clip(max=most_depths)

    continues = (np.diff(history.ends, prepend=0) == 1) & (np.diff(depths, prepend=0) <= 1)
    continues[::BLOCK] = False
    added_counts = np.where(continues, depths.clip(max=1), depths)
    copied = np.repeat(history.ends - added_counts, added_counts) + positions(added_counts)
    return Windows(plays=history.plays[copied], ends=np.cumsum(added_counts), depths=depths)


def concatenate(parts: Sequence[PackedPairs]) -> PackedPairs:
    """Join several domains' packed pairs end to end, keeping each pair's history."""
    if len(parts) == 1:
        return parts[0]
    plays_before = np.cumsum([0, *(len(part.plays) for part in parts[:-1])])
    return PackedPairs(
        items=np.concatenate([part.items for part in parts]),
        actions=np.concatenate([part.actions for part in parts]),
        plays=np.concatenate([part.plays for part in parts]),
        ends=np.concatenate([part.ends + offset for part, offset in zip(parts, plays_before, strict=True)]),
        depths=np.concatenate([part.depths for part in parts]),
    )
