"""Made-up sequences of the items that a warm start knew, against which its new items are trained.

New demos show where a new item belongs, but not all the places where it does not. Left at that, it would be
recommended after items that the new demos never mention. The old demos are gone, so walks along the old links
stand in for them. Only the new items learn from those.
"""

import numpy as np

from offpolicy.data.arrays import Ints
from offpolicy.evaluation.analyses.ranking import CO_OCCURRENCE
from offpolicy.learning.embeddings.pairs import Pairs
from offpolicy.learning.embeddings.sampling import AliasSampler
from offpolicy.learning.items.recommender.counting import Counts
from offpolicy.logs.batches.histories import Windows

WALK_PAIRS = 8
"""The number of pairs in one walk."""


def _walks(counts: Counts, count: int, rng: np.random.Generator) -> Ints:
    """Return walks with shape (count, steps). One starts, and leaves an item with no link, by popularity."""
    links = counts.effects[CO_OCCURRENCE]
    edges = np.append(0, np.cumsum(links.data, dtype=float))
    walks = AliasSampler(counts.plays.astype(float)).draw(count * (WALK_PAIRS + 1), rng).reshape(count, -1)
    for step in range(WALK_PAIRS):
        firsts = links.indptr[walks[:, step]]
        stops = links.indptr[walks[:, step] + 1]
        has_links = stops > firsts
        taken = np.searchsorted(edges, rng.uniform(edges[firsts], edges[stops]), side="right") - 1
        walks[has_links, step + 1] = links.indices[taken.clip(firsts, stops - 1)[has_links]]
    return walks


def with_rehearsal(pairs: Pairs, counts: Counts, least: int, rng: np.random.Generator) -> Pairs:
    """Return some new pairs followed by as many, and at least `least`, from walks along the old `counts`."""
    history = pairs.history
    assert history is not None
    walks = _walks(counts, max(len(pairs), least) // WALK_PAIRS + 1, rng)
    contexts = walks[:, :-1].ravel()
    windows = Windows(
        plays=np.append(history.plays, contexts),
        ends=np.append(history.ends, len(history.plays) + np.arange(len(contexts))),
        depths=np.append(history.depths, np.arange(len(contexts)) % WALK_PAIRS),
    )
    return Pairs(np.append(pairs.item, contexts), np.append(pairs.action, walks[:, 1:]), history=windows)
