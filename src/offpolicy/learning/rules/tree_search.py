"""Search for the small decision tree whose leaves' actions earn most, given each action's score in each row.

Each split is chosen together with the best splits below it, as a greedy search would miss any pair of columns
that matter only together (Zhou, Athey and Wager, 2023).

A `table` here has a row for each logged row and a column for each action's score, and then a column of ones.
Any sum of its rows therefore holds each action's total, and last the number of rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.privacy import People
from offpolicy.errors import require
from offpolicy.learning.rules.binning import SINGLE_PRECISION, BinnedColumn, bin_column, short_threshold
from offpolicy.logs.batches.rows import Contexts
from offpolicy.policies.rules import (
    EVERY_NUMBER,
    Columns,
    Condition,
    Fork,
    Leaf,
    Tree,
    leaf_numbers,
    leaves,
    tests,
)

USUAL_DEPTH = 3
"""The default for the most tests on the way to a leaf."""
MOST_DEPTH = 6
"""The largest depth that may be asked for."""
MOST_ACTIONS = 32
"""The most actions that a tree chooses among."""
MOST_ORDERINGS = 10
"""The number of most promising orderings of a node's rows whose cuts are tried, alone and in pairs."""
CATEGORY_ORDERINGS = 3
"""The most orderings of one category's values."""
LEAST_LEAF_SHARE = 0.01
"""The smallest share of all the rows that a leaf may have."""
LEAST_LEAF_ROWS = 20
"""The fewest rows that a leaf may have."""
IMMEDIATE_WEIGHT = 0.05
"""The extra weight of what a split earns by itself, so that of two orders of splits the plainer wins."""


def check_depth(depth: int) -> None:
    """Refuse a depth that is not a whole number from 1 to `MOST_DEPTH`."""
    require(isinstance(depth, int) and 1 <= depth <= MOST_DEPTH, f"--depth must be from 1 to {MOST_DEPTH}.")


def usable(kinds: Kinds) -> Kinds:
    """Return the features that a rule can test, in words and in SQL: the numbers and the categories."""
    return {name: kind for name, kind in kinds.items() if kind in ("number", "category")}


@dataclass(frozen=True)
class _Ordering:
    """One order of a column's bins, within one node. A cut at the place p splits off the first p + 1.

    Attributes:
        column: The column.
        bins: Its bins, in that order.
        places: The place of each of the node's rows in that order.
        sums: The sum of the table's rows at each place, with shape (places, actions + 1).
    """

    column: BinnedColumn
    bins: Ints
    places: Ints
    sums: Floats

    def heterogeneity(self) -> float:
        """Measure how much the best cut explains of the differences between the actions' scores.

        This is the sum of squares between the two sides. It also finds a column that changes no choice by
        itself, but may do so with a second one.
        """
        left = np.cumsum(self.sums, axis=0)
        left_rows = left[:, -1]
        all_rows = left_rows[-1]
        advantages = left[:, :-1] - left[:, :-1].mean(axis=1, keepdims=True)
        excess = advantages - np.outer(left_rows / all_rows, advantages[-1])
        return float(((excess**2).sum(axis=1) / (left_rows * (all_rows - left_rows)).clip(min=1)).max())


def _sum_by_group(groups: Ints, group_count: int, table: Floats) -> Floats:
    """Sum a table's rows within each group, giving shape (group_count, columns)."""
    rows = len(groups)
    membership = sparse.csc_array((np.ones(rows), groups, np.arange(rows + 1)), (group_count, rows))
    return np.asarray(membership @ table)


def _number_orders(sums: Floats) -> list[Ints]:
    """Return a number's bins in ascending order, and again with the empty cells first if there are any."""
    ascending = np.arange(len(sums))
    has_empty_cells = sums[-1, -1] > 0
    return [ascending, np.roll(ascending, 1)] if has_empty_cells else [ascending]


def _category_orders(sums: Floats, ranked_actions: Ints) -> list[Ints]:
    """Order a category's bins by an action's mean advantage over the node's best, for a few such actions.

    Those are the actions that would gain most if each were given just the bins where it is ahead.

    Args:
        sums: The sum of the table's rows in each bin.
        ranked_actions: The actions' columns, with the node's best first.
    """
    counts = sums[:, -1]
    advantages = (sums[:, :-1] - sums[:, ranked_actions[:1]]) / counts[:, None].clip(min=1)
    possible_gains = advantages.clip(min=0).T @ counts
    others = ranked_actions[1:]
    challengers = others[np.argsort(-possible_gains[others], kind="stable")][:CATEGORY_ORDERINGS]
    return [np.argsort(advantages[:, action], kind="stable") for action in challengers]


def _is_nearly_a_value(threshold: float, values: Floats) -> bool:
    """Say whether the first sorted value above a threshold is that very number, but for its precision."""
    next_value = values[np.searchsorted(values, threshold, side="right")]
    return bool(next_value - threshold <= SINGLE_PRECISION * abs(threshold))


def _scores_under(tree: Tree, columns: Columns, table: Floats, actions: Ints) -> Floats:
    """Return each row's score for the action that a tree gives it."""
    column_of_leaf = np.array([list(actions).index(leaf.order[0]) for _, leaf in leaves(tree)])
    column_of_row = column_of_leaf[leaf_numbers(tree, columns, len(table))]
    return np.asarray(table[np.arange(len(table)), column_of_row])


class TreeSearch:
    """A search over trees on some columns. They are binned once, and can then be searched for many scores.

    Args:
        columns: The cells of each column that a tree may test.
        contexts: The rows' contexts, which say whose each row is, so that no rule names a person.
        least_gain: The total score that a split must add to be kept.
        least_errors: The number of standard errors that this gain must also exceed.
        rounding: The total score that may be given up for a rounder threshold.

    Attributes:
        binned: The columns in bins.
    """

    def __init__(
        self,
        columns: Columns,
        contexts: Contexts,
        least_gain: float,
        least_errors: float,
        rounding: float = 0.0,
    ) -> None:
        self.columns = columns
        self.binned = [bin_column(name, cells, People(contexts.person)) for name, cells in columns.items()]
        self.least_rows = max(LEAST_LEAF_SHARE * len(contexts), LEAST_LEAF_ROWS)
        self.least_gain = least_gain
        self.least_errors = least_errors
        self.rounding = rounding

    def best(self, scores: Floats, actions: Ints, depth: int) -> Tree:
        """Find a tree with a high total score.

        Args:
            scores: What each action earns in each row, with shape (rows, actions).
            actions: The code of the action of each column of `scores`.
            depth: The most tests on the way to a leaf.
        """
        table = np.column_stack([scores, np.ones(len(scores))])
        tree, _ = self._grow(table, actions, np.arange(len(scores)), depth)
        return tree

    def _grow(self, table: Floats, actions: Ints, rows: Ints, depth: int) -> tuple[Tree, Floats]:
        """Grow a subtree for these rows of the whole table, and prune it if its split does not pay.

        Returns:
            The subtree, and the score that each of those rows gets from it.
        """
        ranked_actions = np.argsort(-table[rows, :-1].sum(axis=0), kind="stable")
        leaf = Leaf(tuple(actions[ranked_actions].tolist()))
        leaf_scores = table[rows, ranked_actions[0]]
        test = self._best_split(table[rows], rows, depth) if depth else None
        if test is None:
            return leaf, leaf_scores
        holds = test.holds(self.columns)[rows]
        if holds.all() or not holds.any():
            return leaf, leaf_scores

        fork_scores = np.zeros(len(rows))
        yes_tree, fork_scores[holds] = self._grow(table, actions, rows[holds], depth - 1)
        no_tree, fork_scores[~holds] = self._grow(table, actions, rows[~holds], depth - 1)
        fork = Fork(test, yes_tree, no_tree)
        if test.threshold is not None:
            fork, fork_scores = self._refine_threshold(fork, table[rows], actions, rows)

        gains = fork_scores - leaf_scores
        noise = self.least_errors * gains.std() * np.sqrt(len(rows))
        if gains.sum() > max(self.least_gain, noise, 1e-9):
            return fork, fork_scores
        return leaf, leaf_scores

    def _refine_threshold(self, fork: Fork, table: Floats, actions: Ints, rows: Ints) -> tuple[Fork, Floats]:
        """Move a fork's threshold from a bin's edge to the best place among the rows, keeping its subtrees.

        Returns:
            The new fork, and the score that each of the node's rows, which `table` holds, gets from it.
        """
        columns = {test.column: self.columns[test.column].take(rows) for test in tests(fork)}
        yes_scores = _scores_under(fork.yes, columns, table, actions)
        no_scores = _scores_under(fork.no, columns, table, actions)
        if fork.test.threshold != EVERY_NUMBER:
            threshold = self._best_threshold(columns[fork.test.column], yes_scores - no_scores)
            if threshold is not None:
                fork = replace(fork, test=replace(fork.test, threshold=threshold))
        return fork, np.where(fork.test.holds(columns), yes_scores, no_scores)

    def _best_threshold(self, cells: Floats, row_gains: Floats) -> float | None:
        """Return the roundest threshold that earns as much as any, or within `rounding` of that.

        Args:
            cells: The number that is tested, in each of the node's rows.
            row_gains: What each row gains if the test holds for it.

        Returns:
            The threshold, or None if none leaves enough rows on both sides.
        """
        order = np.argsort(cells)[: np.count_nonzero(~np.isnan(cells))]
        values = cells[order]
        gain_of_cut = np.append(0, np.cumsum(row_gains[order]))  # by the number of values below the cut
        cuts = np.flatnonzero(values[1:] > values[:-1]) + 1
        cuts = cuts[np.minimum(cuts, len(values) - cuts) >= self.least_rows]
        if not len(cuts):
            return None
        best_cut = cuts[gain_of_cut[cuts].argmax()]
        exact = short_threshold(float(values[best_cut - 1]), float(values[best_cut]))
        enough = gain_of_cut[best_cut] - self.rounding - 1e-9
        for decimals in range(-9, 9):
            rounded = round(exact, decimals)
            if not values[0] <= rounded < values[-1] or _is_nearly_a_value(rounded, values):
                continue
            if gain_of_cut[np.searchsorted(values, rounded, side="right")] >= enough:
                return rounded + 0.0  # which turns -0.0 into 0.0
        return exact

    def _orderings(self, table: Floats, rows: Ints) -> Iterator[_Ordering]:
        """Yield the orderings of every column for the node with these rows, which `table` holds."""
        ranked_actions = np.argsort(-table[:, :-1].sum(axis=0))
        for column in self.binned:
            bins = column.bins[rows]
            sums = _sum_by_group(bins, column.size, table)
            orders = _number_orders(sums) if column.values is None else _category_orders(sums, ranked_actions)
            for order in orders:
                yield _Ordering(column=column, bins=order, places=np.argsort(order)[bins], sums=sums[order])

    def _cut_values(self, sums: Floats) -> Floats:
        """Return what a cut at each place earns if each side takes its best action.

        `sums` has shape (..., places, actions + 1). A cut that leaves a side too small earns minus infinity.
        """
        left = np.cumsum(sums, axis=-2)
        right = left[..., -1:, :] - left
        is_allowed = (left[..., -1] >= self.least_rows) & (right[..., -1] >= self.least_rows)
        return np.where(is_allowed, left[..., :-1].max(axis=-1) + right[..., :-1].max(axis=-1), -np.inf)

    def _best_split(self, table: Floats, rows: Ints, depth: int) -> Condition | None:
        """Choose the test for the node with these rows, which `table` holds, or None if no cut is allowed."""
        orderings = sorted(self._orderings(table, rows), key=_Ordering.heterogeneity, reverse=True)
        orderings = orderings[:MOST_ORDERINGS]
        if not orderings:
            return None
        values = [self._cut_values(ordering.sums) for ordering in orderings]
        if depth > 1:
            lookaheads = self._lookahead_values(orderings, table)
            values = [IMMEDIATE_WEIGHT * now + later for now, later in zip(values, lookaheads, strict=True)]
        best = max(range(len(orderings)), key=lambda number: values[number].max())
        if not np.isfinite(values[best].max()):
            return None
        ordering = orderings[best]
        counts = np.zeros(ordering.column.size)
        counts[ordering.bins] = ordering.sums[:, -1]
        return ordering.column.test_for(ordering.bins[: values[best].argmax() + 1], counts)

    def _lookahead_values(self, orderings: list[_Ordering], table: Floats) -> list[Floats]:
        """Return for each cut of each ordering what its two sides earn, with at most one more cut in each."""
        side_values = []  # for each ordering, the most that is known for each side, with shape (2, places)
        for ordering in orderings:
            left = np.cumsum(ordering.sums[:, :-1], axis=0)
            side_values.append(np.array([left.max(axis=1), (left[-1] - left).max(axis=1)]))

        for first, second in combinations_with_replacement(range(len(orderings)), 2):
            first_size = len(orderings[first].sums)
            second_size = len(orderings[second].sums)
            cells = orderings[first].places * second_size + orderings[second].places
            joint = _sum_by_group(cells, first_size * second_size, table).reshape(first_size, second_size, -1)
            for upper, sums in ((first, joint), (second, joint.swapaxes(0, 1))):
                left = np.cumsum(sums, axis=0)
                with_lower_cut = self._cut_values(np.array([left, left[-1] - left])).max(axis=-1)
                side_values[upper] = np.maximum(side_values[upper], with_lower_cut)
        return [sides.sum(axis=0) for sides in side_values]
