"""Scoring boosted trees from LightGBM's text, without LightGBM.

A split that goes right rules out the leaves on its left, and a tree's answer is the first leaf that remains
(QuickScorer; Lucchese and others, 2015). So the splits on a context are settled once for all of its actions,
and those on an action once for all contexts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Floats, Ints, Matrix, blocks, dense

FEW_ROWS = 8
"""Up to so many, testing every split at once is faster than a table for each column."""
SCORED_CELLS = 1 << 16

Masks = Ints
"""For each tree, a bit for each leaf that remains."""


@dataclass(frozen=True)
class Splits:
    """Those on some columns, in the order of their trees."""

    columns: Ints
    thresholds: Floats
    trees: Ints
    kept: Masks
    """If the split goes right."""
    every_leaf: Masks

    def within(self, start: int, stop: int) -> "Splits":
        inside = (self.columns >= start) & (self.columns < stop)
        parts = self.columns - start, self.thresholds, self.trees, self.kept
        columns, thresholds, trees, kept = (part[inside] for part in parts)
        return Splits(columns, thresholds, trees, kept, self.every_leaf)

    @cached_property
    def _tables(self) -> dict[int, tuple[Floats, Masks]]:
        """For each column, its thresholds and the masks of a value that exceeds so many of them."""
        tables = {}
        for column in np.unique(self.columns).tolist():
            own = self.columns == column
            thresholds, places = np.unique(self.thresholds[own], return_inverse=True)
            table = np.tile(self.every_leaf, (len(thresholds) + 1, 1))
            np.bitwise_and.at(table, (places + 1, self.trees[own]), self.kept[own])
            tables[column] = thresholds, np.bitwise_and.accumulate(table)
        return tables

    @cached_property
    def _runs(self) -> tuple[Ints, Ints, Masks]:
        trees, starts = np.unique(self.trees, return_index=True)
        return trees, starts, ~self.kept

    def masks(self, x: Matrix) -> Masks:
        masks = np.tile(self.every_leaf, (x.shape[0], 1))
        if not len(self.columns):
            return masks
        if len(masks) <= FEW_ROWS:
            trees, starts, ruled_out = self._runs
            goes_right = dense(x).take(self.columns, axis=1) > self.thresholds
            masks[:, trees] = ~np.bitwise_or.reduceat(ruled_out * goes_right, starts, axis=1)
            return masks
        used = np.asfortranarray(dense(x[:, list(self._tables)]))
        for values, (thresholds, table) in zip(used.T, self._tables.values(), strict=True):
            rows = np.flatnonzero(values > thresholds[0])
            if 2 * len(rows) < len(values):
                masks[rows] &= table.take(thresholds.searchsorted(values[rows]), axis=0)
            else:
                masks &= table.take(thresholds.searchsorted(values), axis=0)
        return masks


class _Tree:
    def __init__(self, text: str) -> None:
        self.fields = dict(line.partition("=")[::2] for line in text.splitlines())
        self.children = list(zip(self.whole("left_child"), self.whole("right_child"), strict=True))
        self.leaves: list[int] = []
        """From the left."""
        self.ruled_out = [0] * len(self.children)
        """For each split, a bit for each leaf on its left."""
        self._walk(0 if self.children else -1)

    def whole(self, name: str) -> list[int]:
        return list(map(int, self.fields.get(name, "").split()))

    def real(self, name: str) -> list[float]:
        return list(map(float, self.fields.get(name, "").split()))

    def _walk(self, node: int) -> None:
        if node < 0:
            self.leaves.append(~node)
            return
        first = len(self.leaves)
        self._walk(self.children[node][0])
        self.ruled_out[node] = 2 ** len(self.leaves) - 2**first
        self._walk(self.children[node][1])

    def categories(self) -> Iterator[tuple[int, Ints]]:
        """Each split on a category, with the codes that go left."""
        bounds, words = self.whole("cat_boundaries"), np.array(self.whole("cat_threshold"), "<u4")
        for node, (kind, number) in enumerate(
            zip(self.whole("decision_type"), self.real("threshold"), strict=True)
        ):
            if kind & 1:
                bits = words[bounds[int(number)] : bounds[int(number) + 1]].view(np.uint8)
                yield node, np.flatnonzero(np.unpackbits(bits, bitorder="little"))


class Forest:
    """The trees of some models, one model after another. Only column 0 may be a category."""

    def __init__(self, texts: Sequence[str]) -> None:
        models = [text.partition("end of trees")[0].split("\nTree=") for text in texts]
        trees = [_Tree(text) for _, *own in models for text in own]
        self.starts = np.cumsum([0, *(len(model) - 1 for model in models[:-1])])
        self.width = 1 + int(models[0][0].partition("max_feature_idx=")[2].split()[0])
        self.is_binary = "objective=binary" in models[0][0]
        size = max(len(tree.leaves) for tree in trees)
        kind = np.min_scalar_type(2**size - 1)
        self.leaves = np.zeros((len(trees), size))
        for row, tree in zip(self.leaves, trees, strict=True):
            row[: len(tree.leaves)] = np.take(tree.real("leaf_value"), tree.leaves)
        self._before_leaves = np.arange(len(trees)) * size - 1
        self.splits = Splits(
            np.array([column for tree in trees for column in tree.whole("split_feature")], int),
            np.array([threshold for tree in trees for threshold in tree.real("threshold")]),
            np.repeat(np.arange(len(trees)), [len(tree.children) for tree in trees]),
            ~np.array([bits for tree in trees for bits in tree.ruled_out], kind),
            ~np.zeros(len(trees), kind),
        )
        self._categories = [
            (number, ~kind.type(tree.ruled_out[node]), left)
            for number, tree in enumerate(trees)
            for node, left in tree.categories()
        ]

    def of_codes(self, count: int) -> Masks:
        """For each code of the category below this."""
        masks = np.tile(self.splits.every_leaf[:, None], count)
        for tree, kept, left in self._categories:
            unchanged = masks[tree, left := left[left < count]]
            masks[tree] &= kept
            masks[tree, left] = unchanged
        return np.ascontiguousarray(masks.T)

    def values(self, masks: Masks) -> Floats:
        """Each tree's answer."""
        return np.asarray(self.leaves.take(np.bitwise_count(masks ^ (masks - 1)) + self._before_leaves))

    def totals(self, of_rows: Masks, of_actions: Masks, actions: Ints | None) -> Floats:
        """Rows × actions, summed over the trees. `actions` are places in `of_actions`, or None for all."""
        totals = np.empty((len(of_rows), len(of_actions) if actions is None else actions.shape[1]))
        for rows in blocks(len(totals), totals.shape[1] * len(self.leaves), SCORED_CELLS):
            offered = of_actions if actions is None else of_actions.take(actions[rows], axis=0)
            totals[rows] = self.values(of_rows[rows, None] & offered).sum(axis=2)
        return totals
