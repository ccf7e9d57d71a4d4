"""The model that a log's reward model goes on from in a warm start, in the log's own vocabulary."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.ids import Sets, Vocabulary
from offpolicy.learning.embeddings.pairs import Pairs
from offpolicy.models.scoring.embedding import EmbeddingTables
from offpolicy.policies.embedding import ITEM_TABLES, EmbeddingScorer


@dataclass(frozen=True)
class Prior:
    """An earlier policy, whose scores are one input of a new reward model.

    Attributes:
        scorer: Its scorer.
        reward_span: If its scores are those of a reward model, the reward that one unit of them stands for.
            The new model then adds to them. With None they are log-odds of a choice, and get a fitted weight.
    """

    scorer: EmbeddingScorer
    reward_span: float | None = None

    def tables_for(self, items: Vocabulary, demos: Pairs | None) -> EmbeddingTables:
        """Return its tables for a vocabulary that has all its items and perhaps more.

        A new item gets the mean rows of the known ones that come next to it in the demos, if any do.
        """
        tables = self.scorer.tables
        old_codes = np.append(self.scorer.items.find(items.names), -1)
        new_items, shares = _neighbours_of_new(old_codes, demos)
        changed = {}
        for name in ITEM_TABLES:
            table = getattr(tables, name)
            if table is not None:
                changed[name] = table[old_codes]
                changed[name][new_items] = shares @ changed[name]
        links = tables.links and tables.links.recoded(items.find(self.scorer.items.names), len(items))
        return replace(tables, links=links, **changed)

    def with_own_support(self, support: Sets) -> Sets:
        """Add the actions that it could propose after each item to those that a new log shows."""
        own = self.scorer.support
        if own is None:
            return support
        items = support.vocabulary
        new_codes = np.append(items.find(self.scorer.items.names), len(items))
        rows = np.append(support.owners(), new_codes[own.owners()])
        return Sets.from_pairs(len(items) + 1, rows, np.append(support.codes, new_codes[own.codes]), items)


def _neighbours_of_new(old_codes: Ints, demos: Pairs | None) -> tuple[Ints, Floats]:
    """Return the new items that come next to known ones, and for each the shares of those known ones."""
    size = len(old_codes)
    if demos is None:
        return np.zeros(0, int), sparse.csr_array((0, size), dtype=np.float32)
    first = np.append(demos.item, demos.action)
    second = np.append(demos.action, demos.item)
    is_useful = (old_codes[first] < 0) & (old_codes[second] >= 0)
    new_items, rows, counts = np.unique(first[is_useful], return_inverse=True, return_counts=True)
    shares = (1 / counts[rows]).astype(np.float32)
    return new_items, sparse.csr_array((shares, (rows, second[is_useful])), (len(new_items), size))
