"""The reward model's own item vectors, which may move away from the demos' under eq. 16's tie λ₂.

An item's vector as a context, and its vector as an action, are each an anchor plus a learned offset. The
anchor is the item's vector in the demos, or zero without them. The tie is an L2 penalty on the offsets.
Earlier items may get vectors too, whose anchor is zero.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from offpolicy.data.arrays import Floats, Ints, Matrix
from offpolicy.learning.embeddings.reward import lazy
from offpolicy.learning.embeddings.reward.assembly import Block
from offpolicy.learning.embeddings.reward.terms import pair_dots
from offpolicy.models.scoring.embedding import Queries

MOST_FREE_ITEMS = 20_000
"""The number of most logged items that get offsets. The others have too few rows to move one."""
UNANCHORED_TIE = 0.6
"""The share of the tie that holds an item which the demos lack, and which so has nothing to be tied to."""


def _distance_weights(memory: int) -> Floats:
    """Return the fixed weight of the earlier item at each distance. Its square falls as 1 / distance."""
    shares = 1 / np.arange(1, memory + 1)
    return np.asarray(np.sqrt(shares / shares.sum()), np.float32)


def _earlier_items(history: Ints, size: int) -> tuple[Ints, Matrix]:
    """Choose the earlier items that get vectors, from histories with shape (rows, distances).

    Returns:
        The items' codes, and each row's total weight on each of them, with shape (rows, those items).
    """
    rows, distances = np.nonzero(history >= 0)
    weights = _distance_weights(history.shape[1])[distances]
    by_item = sparse.csr_array((weights, (rows, history[rows, distances])), (len(history), size))
    counts = np.bincount(by_item.indices)
    items = np.argsort(-counts, kind="stable")[: min(MOST_FREE_ITEMS, np.count_nonzero(counts))]
    return items, by_item[:, items]


class FreeVectors:
    """What the offsets add to the scores of some rows, as a function of those offsets.

    The offsets are one flat array: the free items' as contexts, the same items' as actions, and then the
    earlier items' vectors.

    Args:
        queries: The rows' contexts, sorted by their current item.
        action: The rows' actions.
        weight: The rows' weights.
        anchor: Every item's anchor, with shape (items + 1, dim).
        with_history: Whether earlier items get vectors.
    """

    def __init__(
        self, queries: Queries, action: Ints, weight: Floats, anchor: Floats, with_history: bool
    ) -> None:
        row_count = len(action)
        self._weight = weight
        self._anchor = anchor
        self._dim = anchor.shape[1]

        # Only the items in these rows matter, so `_item`, `_action` and `_free` are indices into `_codes`.
        self._codes, places = np.unique(np.concatenate([queries.item, action]), return_inverse=True)
        self._item, self._action = places.reshape(2, -1)
        item_count = len(self._codes)
        self._role_weights = np.array(
            [np.bincount(ids, weight, item_count) for ids in (self._item, self._action)]
        )
        self._free = np.sort(np.argsort(-self._role_weights.sum(axis=0), kind="stable")[:MOST_FREE_ITEMS])
        self._anchors = anchor[self._codes]
        self._anchor_products = pair_dots(self._anchors, self._anchors, self._item, self._action)

        self._memory = 0
        self._earlier_codes: Ints = np.zeros(0, int)
        self._earlier_weights = sparse.csr_array((row_count, 0), dtype=np.float32)
        if with_history and queries.history is not None:
            self._memory = queries.history.shape[1]
            self._earlier_codes, self._earlier_weights = _earlier_items(queries.history, len(anchor) - 1)

        # Two sparse matrices with one entry for each row, which every gradient refills with the residuals.
        item_starts = np.searchsorted(self._item, np.arange(item_count + 1))
        self._item_by_action = sparse.csr_array(
            (np.ones(row_count, np.float32), self._action, item_starts), (item_count, item_count)
        )
        self._action_by_row = sparse.csc_array(
            (np.ones(row_count, np.float32), self._action, np.arange(row_count + 1)), (item_count, row_count)
        )

    def penalties(self, tie: float) -> Floats:
        """Return the L2 penalty on each offset."""
        is_anchored = self._anchors[self._free].any(axis=1)
        shares = np.where(is_anchored | ~self._anchors.any(), 1.0, UNANCHORED_TIE)
        by_vector = np.concatenate([shares, shares, np.ones(len(self._earlier_codes))]) * tie
        return np.repeat(by_vector, self._dim)

    def curvature(self, loss_curvature: float) -> Floats:
        """Return a guess at the summed loss's curvature in each offset, for vectors of about unit length."""
        earlier_totals = (self._earlier_weights * self._earlier_weights).T @ self._weight
        totals = np.concatenate([self._role_weights[:, self._free].ravel(), earlier_totals])
        return np.asarray(np.repeat(totals, self._dim) * loss_curvature / self._dim)

    def _vectors(self, offsets: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the vectors of the rows' items as contexts and as actions, and the earlier items'."""
        by_vector = offsets.reshape(-1, self._dim).astype(np.float32)
        free_count = len(self._free)
        by_role = np.array([self._anchors, self._anchors])
        by_role[:, self._free] += by_vector[: 2 * free_count].reshape(2, -1, self._dim)
        return by_role[0], by_role[1], by_vector[2 * free_count :]

    def forward(self, offsets: Floats, other_scores: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """Add the offsets' part to the scores that the rest of the model gives.

        Returns:
            The rows' scores, and a function from the loss's gradient in them to its gradient in the offsets.
        """
        contexts, actions, earlier = self._vectors(offsets)
        scores = other_scores + pair_dots(contexts, actions, self._item, self._action) - self._anchor_products
        if len(earlier):
            row_histories = self._earlier_weights @ earlier
            row_actions = actions.take(self._action, axis=0)
            scores += np.einsum("nd,nd->n", row_histories, row_actions)

        def backward(residuals: Floats) -> Floats:
            self._item_by_action.data[:] = residuals
            grad_contexts = self._item_by_action @ actions
            grad_actions = self._item_by_action.T @ contexts
            grad_earlier = np.zeros_like(earlier)
            if len(earlier):
                self._action_by_row.data[:] = residuals
                grad_actions = grad_actions + self._action_by_row @ row_histories
                grad_earlier = self._earlier_weights.T @ (self._action_by_row.data[:, None] * row_actions)
            return np.vstack([grad_contexts[self._free], grad_actions[self._free], grad_earlier]).ravel()

        return scores, backward

    def block(self, offsets: Floats) -> Block:
        """Return every item's vectors, anchor and offset together, as columns of an embedding."""
        contexts, actions, earlier = self._vectors(offsets)
        free_codes = self._codes[self._free]
        block = Block(
            action=lazy.patched(self._anchor, free_codes, actions[self._free]),
            context=lazy.patched(self._anchor, free_codes, contexts[self._free]),
        )
        if len(earlier):
            block.earlier = lazy.patched(lazy.zeros(*self._anchor.shape), self._earlier_codes, earlier)
            block.distances = _distance_weights(self._memory)[:, None]
        return block
