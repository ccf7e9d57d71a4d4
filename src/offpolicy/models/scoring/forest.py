"""Score boosted trees from LightGBM's text, without LightGBM.

A split that goes right rules out the leaves on its left, and a tree's answer is the first leaf that remains
(QuickScorer; Lucchese and others, 2015). So the splits on a context are evaluated once for all of its
actions, and those on an action once for all contexts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Floats, Ints, Matrix, blocks, dense

FEW_ROWS = 8
"""Up to this many rows, testing every split at once is faster than a look-up table for each column."""
SCORED_CELLS = 1 << 16
"""How many answers, one for each row, action and tree, are computed at once."""

Masks = Ints
"""Bit masks whose last axis is the trees. Bit i is set while the tree's i-th leaf from the left remains."""


@dataclass(frozen=True)
class Splits:
    """Some splits of a forest, in the order of their trees.

    Attributes:
        columns: The column that each split tests.
        thresholds: The value above which it goes right.
        trees: The tree that it belongs to.
        kept: The mask of that tree's leaves that remain if it goes right.
        every_leaf: For each tree of the forest, the mask in which no leaf is ruled out.
    """

    columns: Ints
    thresholds: Floats
    trees: Ints
    kept: Masks
    every_leaf: Masks

    def within(self, start: int, stop: int) -> "Splits":
        """Return the splits on columns from `start` up to `stop`, with those columns numbered from 0."""
        inside = (self.columns >= start) & (self.columns < stop)
        return Splits(
            columns=self.columns[inside] - start,
            thresholds=self.thresholds[inside],
            trees=self.trees[inside],
            kept=self.kept[inside],
            every_leaf=self.every_leaf,
        )

    @cached_property
    def _tables(self) -> dict[int, tuple[Floats, Masks]]:
        """For each column, its sorted thresholds, and in row i the masks of a value above i of them."""
        tables = {}
        for column in np.unique(self.columns).tolist():
            on_column = self.columns == column
            thresholds, ranks = np.unique(self.thresholds[on_column], return_inverse=True)
            table = np.tile(self.every_leaf, (len(thresholds) + 1, 1))
            np.bitwise_and.at(table, (ranks + 1, self.trees[on_column]), self.kept[on_column])
            tables[column] = thresholds, np.bitwise_and.accumulate(table)
        return tables

    @cached_property
    def _by_tree(self) -> tuple[Ints, Ints, Masks]:
        """The trees that have splits, where each one's splits start, and what each split rules out."""
        trees, starts = np.unique(self.trees, return_index=True)
        return trees, starts, ~self.kept

    def masks(self, x: Matrix) -> Masks:
        """Return the leaves that these splits leave for each row of `x`, with shape (rows, trees)."""
        masks = np.tile(self.every_leaf, (x.shape[0], 1))
        if not len(self.columns):
            return masks
        if len(masks) <= FEW_ROWS:
            trees, starts, ruled_out = self._by_tree
            goes_right = dense(x).take(self.columns, axis=1) > self.thresholds
            masks[:, trees] = ~np.bitwise_or.reduceat(ruled_out * goes_right, starts, axis=1)
            return masks
        used = np.asfortranarray(dense(x[:, list(self._tables)]))
        for values, (thresholds, table) in zip(used.T, self._tables.values(), strict=True):
            affected = np.flatnonzero(values > thresholds[0])
            if 2 * len(affected) < len(values):
                masks[affected] &= table.take(thresholds.searchsorted(values[affected]), axis=0)
            else:
                masks &= table.take(thresholds.searchsorted(values), axis=0)
        return masks


class _ParsedTree:
    """One tree of LightGBM's text, in which a child of -1 - i stands for leaf i.

    Attributes:
        fields: The text of each `name=values` line, by name.
        children: The left and right child of each split.
        leaves: LightGBM's numbers of the leaves, from the left.
        ruled_out: For each split, a bit for each leaf on its left.
    """

    def __init__(self, text: str) -> None:
        self.fields = dict(line.partition("=")[::2] for line in text.splitlines())
        self.children = list(zip(self.ints("left_child"), self.ints("right_child"), strict=True))
        self.leaves: list[int] = []
        self.ruled_out = [0] * len(self.children)
        self._walk(0 if self.children else -1)

    def ints(self, name: str) -> list[int]:
        """Return the whole numbers on a line, or none if the tree has no such line."""
        return list(map(int, self.fields.get(name, "").split()))

    def floats(self, name: str) -> list[float]:
        """Return the real numbers on a line, or none if the tree has no such line."""
        return list(map(float, self.fields.get(name, "").split()))

    def _walk(self, node: int) -> None:
        """Visit a subtree from left to right, filling in `leaves` and `ruled_out`."""
        if node < 0:
            self.leaves.append(~node)
            return
        left, right = self.children[node]
        first = len(self.leaves)
        self._walk(left)
        self.ruled_out[node] = 2 ** len(self.leaves) - 2**first
        self._walk(right)

    def categorical_splits(self) -> Iterator[tuple[int, Ints]]:
        """Yield each split on a category, with the codes that go left.

        Such a split's threshold is the number of a bit set, which lies between two of `cat_boundaries`.
        """
        boundaries = self.ints("cat_boundaries")
        bit_sets = np.array(self.ints("cat_threshold"), "<u4")
        splits = zip(self.ints("decision_type"), self.floats("threshold"), strict=True)
        for node, (decision_type, threshold) in enumerate(splits):
            is_categorical = decision_type & 1
            if is_categorical:
                number = int(threshold)
                bits = bit_sets[boundaries[number] : boundaries[number + 1]].view(np.uint8)
                yield node, np.flatnonzero(np.unpackbits(bits, bitorder="little"))


def _splits_of(trees: Sequence[_ParsedTree], mask_type: np.dtype[np.generic]) -> Splits:
    """Gather the splits of all the trees."""
    columns: list[int] = []
    thresholds: list[float] = []
    ruled_out: list[int] = []
    for tree in trees:
        columns += tree.ints("split_feature")
        thresholds += tree.floats("threshold")
        ruled_out += tree.ruled_out
    return Splits(
        columns=np.array(columns, int),
        thresholds=np.array(thresholds),
        trees=np.repeat(np.arange(len(trees)), [len(tree.children) for tree in trees]),
        kept=np.invert(np.array(ruled_out, mask_type)),
        every_leaf=np.invert(np.zeros(len(trees), mask_type)),
    )


class Forest:
    """The trees of some LightGBM models, one model after another. Only column 0 may be a category.

    Attributes:
        starts: The number of each model's first tree.
        width: The number of columns that the trees were grown on.
        is_binary: Whether the answers add up to log-odds.
        leaves: The value of each leaf from the left, with shape (trees, most leaves).
        splits: Every split. Those on the category must be evaluated by `category_masks`.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        headers = []
        starts = []
        trees: list[_ParsedTree] = []
        for text in texts:
            header, *tree_texts = text.partition("end of trees")[0].split("\nTree=")
            headers.append(header)
            starts.append(len(trees))
            trees += map(_ParsedTree, tree_texts)
        self.starts = np.array(starts)
        self.width = 1 + int(headers[0].partition("max_feature_idx=")[2].split()[0])
        self.is_binary = "objective=binary" in headers[0]

        most_leaves = max(len(tree.leaves) for tree in trees)
        self.leaves = np.zeros((len(trees), most_leaves))
        for values, tree in zip(self.leaves, trees, strict=True):
            values[: len(tree.leaves)] = np.take(tree.floats("leaf_value"), tree.leaves)
        self._before_first_leaf = np.arange(len(trees)) * most_leaves - 1

        mask_type = np.min_scalar_type(2**most_leaves - 1)
        self.splits = _splits_of(trees, mask_type)
        self._categorical_splits = []
        for number, tree in enumerate(trees):
            for node, left_codes in tree.categorical_splits():
                kept = ~mask_type.type(tree.ruled_out[node])
                self._categorical_splits.append((number, kept, left_codes))

    def category_masks(self, count: int) -> Masks:
        """Return the leaves that remain for each code below `count`, with shape (count, trees)."""
        masks = np.tile(self.splits.every_leaf[:, None], count)
        for tree, kept, left_codes in self._categorical_splits:
            go_left = left_codes[left_codes < count]
            unchanged = masks[tree, go_left]
            masks[tree] &= kept
            masks[tree, go_left] = unchanged
        return np.ascontiguousarray(masks.T)

    def values(self, masks: Masks) -> Floats:
        """Return the value of each tree's first remaining leaf, with the shape of `masks`."""
        lowest_set_bit = np.bitwise_count(masks ^ (masks - 1))  # counted from 1
        return np.asarray(self.leaves.take(lowest_set_bit + self._before_first_leaf))

    def totals(self, row_masks: Masks, action_masks: Masks, actions: Ints | None) -> Floats:
        """Sum the trees' answers for each row and action, with shape (rows, actions asked for).

        Args:
            row_masks: What the splits on the context leave, with shape (rows, trees).
            action_masks: What the other splits leave, with shape (actions, trees).
            actions: For each row, the rows of `action_masks` to score, or None for all of them.
        """
        totals = np.empty((len(row_masks), len(action_masks) if actions is None else actions.shape[1]))
        for rows in blocks(len(totals), totals.shape[1] * len(self.leaves), SCORED_CELLS):
            asked = action_masks if actions is None else action_masks.take(actions[rows], axis=0)
            totals[rows] = self.values(row_masks[rows, None] & asked).sum(axis=2)
        return totals
