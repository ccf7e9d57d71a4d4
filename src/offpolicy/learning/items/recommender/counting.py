"""Count the links from item to item that a recommender blends with its embedding.

Every kind of link is first an effect: about how much more often the item j comes for each play of i.
Effects of different events can be averaged, which is how a warm start adds new ones. A link's strength is its
effect over √(j's share of the plays), so that popular items do not win by chance alone.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse

from offpolicy.data.arrays import Floats, Ints, Matrix
from offpolicy.evaluation.analyses.ranking import CO_OCCURRENCE
from offpolicy.learning.items.recommender.strongest import strongest
from offpolicy.logs.batches.interactions import Interactions
from offpolicy.models.scoring.links import KNEES, Links

REGRESSION = "regression"
"""The kind of link that is EASE's weight of one item in a ridge regression for another (Steck, 2019)."""
FOLLOWS = "follows"
"""The kind of link that holds how often one item came right after another."""
SEQUENCE_FADES = {CO_OCCURRENCE: 0.8, REGRESSION: 0.9, FOLLOWS: 0.0}
"""The kinds of link that are counted in sequences, each with its fade."""
BASKET_FADES = {CO_OCCURRENCE: 1.0, REGRESSION: 1.0}
"""The same for baskets."""
REPEAT_FADES = {"habits": 1.0, "recent habits": 0.8}
"""The kinds that link each item to itself, so that what came often, or lately, may come again."""
REPEAT_STRENGTH = 30
"""The strength of such a link. One play among fifty then lies at the first knee."""
SEQUENCE_WINDOW = 5
"""Two items of a sequence are together if they are at most this far apart. The nearer count for more."""
BASKET_WINDOW = 10
"""The same in a basket, whose order is random. So of a large basket's pairs only a sample counts."""
PRIOR_PLAYS = 5
"""The plays without a link that each item starts with, which weakens the links of rare items."""
LINK_RANGE = (10, 100)
"""The bounds on the number of links of one kind from one item."""
MOST_LINKS = 5_000_000
"""The budget of links of one kind, within those bounds."""
REGRESSED_ITEMS = 3_000
"""The number of most played items that take part in the regression, whose cost grows as their cube."""
REGRESSION_LINKS = 200
"""The number of its weights that are kept for each item."""
STRETCH = 30
"""The regression takes this many consecutive items of a sequence as one set."""
RIDGE = 40.0
"""Its penalty, where a set of n items has the weight 1 / √n."""
CHUNK_CELLS = 1 << 21
"""The number of pairs of events that are counted at once."""


@dataclass(frozen=True)
class Counts:
    """What was counted in some events.

    Attributes:
        plays: The number of events of each item.
        effects: The effects of each kind of link, as a sparse array with shape (items, items).
        scales: For each of those kinds, the factor on its strengths, which makes their size usual.
    """

    plays: Floats
    effects: dict[str, Matrix]
    scales: Floats

    @staticmethod
    def of(interactions: Interactions, is_unordered: bool, earlier: "Counts | None") -> "Counts":
        """Count the links of some events, all of whose items are known, and add them to `earlier` counts."""
        plays = np.bincount(interactions.item.codes, minlength=len(interactions.item.vocabulary))
        earlier_plays = np.zeros(0) if earlier is None else earlier.plays
        all_plays = plays + np.pad(earlier_plays, (0, len(plays) - len(earlier_plays)))
        new_share = plays / all_plays.clip(min=1)
        column_scale = 1 / _root_shares(all_plays)
        effects = {
            CO_OCCURRENCE: _near_effects(interactions, *_window(is_unordered), plays, column_scale),
            REGRESSION: _regression_effects(interactions, plays, RIDGE * new_share),
        }
        if not is_unordered:
            effects[FOLLOWS] = _near_effects(interactions, np.array([1]), np.ones(1), plays, column_scale)
        if earlier is None:
            return Counts(all_plays, effects, np.array([_usual_scale(table) for table in effects.values()]))
        for kind, table in effects.items():
            effects[kind] = _averaged(kind, earlier.effects[kind], table, new_share, column_scale)
        return Counts(all_plays, effects, earlier.scales)

    @staticmethod
    def in_links(links: Links, plays: Floats, scales: Floats) -> "Counts":
        """Recover the counts from which `links` were made."""
        root_shares = _root_shares(plays)
        effects = {
            kind: _with_columns_scaled(links.table_of(kind), root_shares / scale)
            for kind, scale in zip(links.kinds, scales, strict=False)
        }
        return Counts(plays, effects, scales)

    def links(self, is_unordered: bool, has_repeats: bool, reach: int) -> Links:
        """Return the links, with weights of 0. With `has_repeats`, each item is also linked to itself."""
        root_shares = _root_shares(self.plays)
        tables = [
            _with_columns_scaled(table, scale / root_shares)
            for table, scale in zip(self.effects.values(), self.scales, strict=True)
        ]
        fades = BASKET_FADES if is_unordered else SEQUENCE_FADES
        if has_repeats:
            fades = fades | REPEAT_FADES
            to_itself = REPEAT_STRENGTH * sparse.eye_array(len(self.plays), dtype=np.float32, format="csr")
            tables += [to_itself] * len(REPEAT_FADES)
        table = sparse.vstack(tables, format="csr")
        return Links(
            kinds=tuple(fades),
            offsets=table.indptr.astype(np.int32),
            codes=table.indices.astype(np.int32),
            strengths=table.data.astype(np.float32),
            fades=np.array(list(fades.values())),
            weights=np.zeros((len(fades), len(KNEES)), np.float32),
            reach=reach,
        )


def _root_shares(plays: Floats) -> Floats:
    """Return the square root of each item's share of the plays, smoothed."""
    return np.asarray(np.sqrt((plays + 1) / (plays + 1).sum()))


def _usual_scale(effects: Matrix) -> float:
    """Return the factor that would make the mean strength 1, over all pairs of equally popular items."""
    linked_items = max(int(np.count_nonzero(np.diff(effects.indptr))), 1)
    mean_total = float(effects.data.clip(min=0).sum()) / linked_items
    return float(np.sqrt(linked_items)) / (mean_total or 1)


def _with_columns_scaled(table: Matrix, factors: Floats) -> Matrix:
    values = (table.data * factors[table.indices]).astype(np.float32)
    return sparse.csr_array((values, table.indices, table.indptr), table.shape)


def _most_links(item_count: int) -> int:
    return int(np.clip(MOST_LINKS // item_count, *LINK_RANGE))


def _window(is_unordered: bool) -> tuple[Ints, Floats]:
    """Return the distances, to both sides, at which two items are together, and the weight of each."""
    reach = BASKET_WINDOW if is_unordered else SEQUENCE_WINDOW
    gaps = np.delete(np.arange(-reach, reach + 1), reach)
    return gaps, np.ones(len(gaps)) if is_unordered else 1 / np.sqrt(np.abs(gaps))


def _near_effects(
    interactions: Interactions, gaps: Ints, weights: Floats, plays: Ints, column_scale: Floats
) -> Matrix:
    """Return how often each other item comes at these distances, so weighted, for each play of an item."""
    codes = interactions.item.codes
    after = interactions.sizes[interactions.owner].astype(np.int32) - 1 - interactions.place
    by_item = np.argsort(codes, kind="stable").astype(np.int32)
    starts = np.append(0, np.cumsum(plays))
    chunk_of_item = starts[:-1] * len(gaps) // CHUNK_CELLS
    bounds = [0, *(np.flatnonzero(np.diff(chunk_of_item)) + 1), len(plays)]
    gaps = gaps.astype(np.int32)
    parts = []
    for first, stop in pairwise(bounds):
        events = by_item[starts[first] : starts[stop], None]
        others = codes.take(events + gaps, mode="clip")
        counts = (gaps <= after[events]) & (-gaps <= interactions.place[events]) & (others != codes[events])
        values = counts * weights.astype(np.float32)
        offsets = (starts[first : stop + 1] - starts[first]) * len(gaps)
        most = _most_links(len(plays))
        parts.append(strongest(offsets, others.ravel(), values.ravel(), most, column_scale, shrinkage=1))
    effects = sparse.vstack(parts, format="csr")
    effects.data /= np.repeat((plays + PRIOR_PLAYS).astype(np.float32), np.diff(effects.indptr))
    return effects


def _regression_effects(interactions: Interactions, plays: Ints, ridges: Floats) -> Matrix:
    """Return EASE's largest weights among the most played items (Steck, 2019), with a penalty for each.

    Each item's presence in a set is regressed on that of all the others. So an item gets credit only for what
    the rest of the set does not explain.
    """
    items = np.sort(np.argsort(-plays, kind="stable")[: min(REGRESSED_ITEMS, np.count_nonzero(plays))])
    column_of_item = np.full(len(plays), -1, np.int32)
    column_of_item[items] = np.arange(len(items))
    columns = column_of_item[interactions.item.codes]
    starts_stretch = (interactions.place % STRETCH == 0) & ~interactions.is_basket[interactions.owner]
    set_of_event = np.cumsum(starts_stretch | (interactions.place == 0), dtype=np.int32) - 1
    is_regressed = columns >= 0
    cells = (set_of_event[is_regressed], columns[is_regressed])
    sets = sparse.csr_array((np.ones(len(cells[0]), np.float32), cells))
    sizes = np.diff(sets.indptr)
    sets.data[:] = np.repeat(sizes.clip(min=1) ** -0.25, sizes)  # a product of two has the weight 1 / √size

    gram = (sets.T.tocsr() @ sets).toarray()
    gram[np.diag_indices(len(items))] += ridges[items]
    factor, _ = linalg.lapack.spotrf(gram.T, overwrite_a=True)
    upper, _ = linalg.lapack.spotri(factor, overwrite_c=True)
    diagonal = upper.diagonal().copy()
    np.fill_diagonal(upper, 0)
    weights = np.ascontiguousarray((upper + upper.T) / -diagonal)

    row_sizes = np.where(column_of_item >= 0, len(items), 0)
    offsets = np.append(0, np.cumsum(row_sizes))[np.append(items, len(plays))]
    every_column = np.tile(items.astype(np.int32), len(items))
    kept = strongest(offsets, every_column, weights.ravel(), REGRESSION_LINKS, np.ones(len(plays)))
    row_sizes[items] = np.diff(kept.indptr)
    all_offsets = np.append(0, np.cumsum(row_sizes)).astype(np.int32)
    return sparse.csr_array((kept.data, kept.indices, all_offsets), (len(plays), len(plays)))


def _averaged(kind: str, earlier: Matrix, new: Matrix, new_share: Floats, column_scale: Floats) -> Matrix:
    """Average each item's earlier and new effects by its plays in each, and keep the strongest."""
    earlier = earlier.copy()
    earlier.resize(new.shape)
    total = sparse.diags_array(1 - new_share) @ earlier + sparse.diags_array(new_share) @ new
    has_changed = new_share > 0
    changed = total[np.flatnonzero(has_changed)]
    if kind == REGRESSION:
        kept = strongest(
            changed.indptr, changed.indices, changed.data, REGRESSION_LINKS, np.ones(len(new_share))
        )
    else:
        kept = strongest(
            changed.indptr, changed.indices, changed.data, _most_links(len(new_share)), column_scale
        )
    stacked = sparse.vstack([kept, earlier[np.flatnonzero(~has_changed)]], format="csr")
    return stacked[np.argsort(np.argsort(~has_changed, kind="stable"))]
