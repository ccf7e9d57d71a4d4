"""Pairs, put in the order and the form in which the kernel takes them."""

from collections.abc import Sequence

import numpy as np

from offpolicy.data.arrays import Ints
from offpolicy.data.cells.parse import positions
from offpolicy.learning.embeddings.kernel.layout import BLOCK, Examples
from offpolicy.learning.embeddings.pairs import Pairs
from offpolicy.logs.batches.histories import Windows

RUN = 8
"""With a memory, so many pairs stay in their sequence's order. They then share their earlier items, and a
memory of 10 takes two more steps for each pair in place of ten."""
FORGOTTEN = 0.3
"""The share of runs that begin with no history, so that a model also learns to choose without one."""


def shuffled(pairs: Pairs, memory: int, rng: np.random.Generator) -> Ints:
    if not memory or not pairs.history or not (np.diff(pairs.history.ends) == 1).any():
        return rng.permutation(len(pairs))
    runs = rng.permutation(-(-len(pairs) // RUN))
    return np.asarray((RUN * runs[:, None] + np.arange(RUN)).ravel() % len(pairs))


def arranged(pairs: Pairs, order: Ints, memory: int, rng: np.random.Generator) -> Examples:
    """In this order, filled up to whole blocks."""
    order = np.resize(order, -(-len(order) // BLOCK) * BLOCK)
    action = pairs.action if pairs.reward is None else np.where(pairs.reward > 0, pairs.action, ~pairs.action)
    nothing = np.zeros(len(order) if memory else 0, np.int32)
    past = Windows(nothing[:0], nothing, nothing)
    if memory and pairs.history:
        past = _by_block(pairs.history[order], memory, rng)
    return Examples(
        pairs.item[order].astype(np.int32),
        action[order].astype(np.int32),
        past.plays.astype(np.int32),
        past.ends.astype(np.int64),
        past.depths.astype(np.int32),
    )


def _by_block(history: Windows, memory: int, rng: np.random.Generator) -> Windows:
    """Each pair adds to `plays` what the pair before it, in the same block, has not."""
    forgets = np.repeat(rng.random(len(history.ends) // RUN) < FORGOTTEN, RUN)
    depths = history.depths.clip(
        max=np.where(forgets, np.arange(len(forgets)) % RUN, memory).clip(max=memory)
    )
    follows = (np.diff(history.ends, prepend=0) == 1) & (np.diff(depths, prepend=0) <= 1)
    follows[::BLOCK] = False
    added = np.where(follows, depths.clip(max=1), depths)
    return Windows(
        history.plays[np.repeat(history.ends - added, added) + positions(added)], np.cumsum(added), depths
    )


def joined(parts: Sequence[Examples]) -> Examples:
    if len(parts) == 1:
        return parts[0]
    before = np.cumsum([0, *(len(part.plays) for part in parts)])
    moved = [part._replace(ends=part.ends + offset) for part, offset in zip(parts, before, strict=False)]
    return Examples(*map(np.concatenate, zip(*moved, strict=True)))
