"""The small tree whose leaves' actions earn most, given each action's score in each row.

Each split is chosen together with the best splits below it, as a greedy search would miss any pair of columns
that matter only together (Zhou, Athey and Wager, 2023).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, pairwise

import numpy as np
from scipy import sparse

from offpolicy.data.arrays import Column, Floats, Ints
from offpolicy.data.cells.parse import Kinds
from offpolicy.data.privacy import People
from offpolicy.errors import require
from offpolicy.logs.batches.rows import Contexts
from offpolicy.policies.rules import (
    EVERY_NUMBER,
    Columns,
    Fork,
    Leaf,
    Test,
    Tree,
    leaf_numbers,
    leaves,
    tests,
)

USUAL_DEPTH, MOST_DEPTH = 3, 6
MOST_ACTIONS = 32
"""That a tree chooses among."""
SINGLE_PRECISION = 2e-7
"""In single precision, 0.3 is 0.30000001. A threshold keeps this share of its size away from any value."""
BINS = 48
MOST_AXES, ORDERINGS = 10, 3
"""Ways to order a node's rows that are tried in pairs; of these, so many for each category."""
LEAST_SHARE, LEAST_ROWS = 0.01, 20
"""Of a leaf."""
SOONER = 0.05
"""The extra weight of what a split gains by itself, so that of two orders of splits the plainer wins."""


def check_depth(depth: int) -> None:
    require(isinstance(depth, int) and 1 <= depth <= MOST_DEPTH, f"--depth must be from 1 to {MOST_DEPTH}.")


def usable(kinds: Kinds) -> Kinds:
    """What a rule can say, in words and in SQL."""
    return {name: kind for name, kind in kinds.items() if kind in ("number", "category")}


def _is_nearly_among(threshold: float, values: Floats) -> bool:
    """Say whether the first sorted value above a threshold is that very number, but for its precision."""
    above = values[np.searchsorted(values, threshold, side="right")]
    return bool(above - threshold <= SINGLE_PRECISION * abs(threshold))


def _round_between(low: float, high: float) -> float:
    """A short number that parts the two. Only a whole one may equal `low`, which no type then rounds."""
    margin = min(SINGLE_PRECISION * max(abs(low), abs(high)), (high - low) / 4)
    for places in range(-int(np.log10(max(abs(low), abs(high), 1))) - 1, 17):
        short = (
            low if places == 0 and low.is_integer() and high <= low + 1 else round((low + high) / 2, places)
        )
        if low + margin < short < high - margin or (short == low and places <= 0):
            return short + 0.0
    return low


@dataclass(frozen=True)
class Binned:
    """A column's rows in a few bins. The last bin is the empty cell."""

    name: str
    bins: Ints
    thresholds: list[float]
    values: list[str] | None = None
    """Of a category, which has one more bin for all its rare values."""
    pair: tuple[str, ...] = ()
    """Of a number that has just two values."""

    @staticmethod
    def of(name: str, cells: Column, people: People) -> "Binned":
        if not isinstance(cells, np.ndarray):
            encoded = cells.dictionary_encode()
            codes = np.asarray(encoded.indices.fill_null(-1))
            counts = np.bincount(codes[codes >= 0], minlength=len(encoded.dictionary))
            filled = np.flatnonzero(codes >= 0)
            is_listed = counts >= min(LEAST_ROWS, counts.max(initial=0))
            is_listed &= people.may_be_shown(name, encoded.dictionary, codes[filled], filled)
            ranked = np.argsort(-counts, kind="stable")
            kept = ranked[is_listed[ranked]][:BINS]
            bins = np.append(np.full(len(counts), len(kept)), len(kept) + 1)
            bins[kept] = np.arange(len(kept))
            return Binned(name, bins[codes], [], encoded.dictionary.take(kept).to_pylist())
        known = np.sort(cells[~np.isnan(cells)])
        distinct = np.unique(known)
        if len(distinct) <= BINS:
            sides = list(pairwise(distinct))
        else:  # anywhere near a quantile will do, which leaves room for a round number
            ends = np.quantile(known, np.arange(1, 2 * BINS + 1) / (2 * BINS + 1), method="lower")
            sides = list(zip(ends[::2], ends[1::2], strict=True))
        pair = tuple(f"{value:g}" for value in distinct) if len(distinct) == 2 else ()
        thresholds = sorted({_round_between(float(low), float(high)) for low, high in sides})
        return Binned(
            name,
            np.where(np.isnan(cells), len(thresholds) + 1, np.searchsorted(thresholds, cells)),
            thresholds,
            pair=pair,
        )

    @property
    def size(self) -> int:
        return len(self.thresholds if self.values is None else self.values) + 2

    def test(self, yes: Ints, counts: Floats) -> Test:
        """True of these bins, or of just the others. What was never seen goes with the greater side."""
        among, empty, rare = np.isin(np.arange(self.size), yes), self.size - 1, self.size - 2
        is_greater = counts[among].sum() > counts[~among].sum()
        if not counts[empty]:
            among[empty] = is_greater
        if self.values is None:
            last = int(np.flatnonzero(among[:empty]).max(initial=-1))
            if last in (-1, rare):  # it parts the empty cells from all the others
                return Test(self.name, EVERY_NUMBER, saw_empty=True)
            return Test(
                self.name,
                self.thresholds[last],
                self.pair[:1],
                self.pair[1:],
                bool(among[empty]),
                bool(counts[empty]),
            )
        among[np.flatnonzero(counts[:empty] == 0)] = is_greater
        among = ~among if among[rare] else among
        values, others = (
            tuple(sorted(v for v, inside in zip(self.values, among, strict=False) if inside == side))
            for side in (True, False)
        )
        return Test(
            self.name, None, values, others, bool(among[empty]), bool(counts[empty]), bool(counts[rare])
        )


@dataclass(frozen=True)
class Axis:
    """One order of a column's bins, in one node. A cut at k takes the first k + 1."""

    column: Binned
    order: Ints
    places: Ints
    """Of each of the node's rows in that order."""
    sums: Floats
    """Places × (actions, then the count)."""


def _summed(cells: Ints, size: int, table: Floats) -> Floats:
    members = sparse.csc_array((np.ones(len(cells)), cells, np.arange(len(cells) + 1)), (size, len(cells)))
    return np.asarray(members @ table)


class TreeSearch:
    def __init__(
        self,
        columns: Columns,
        contexts: Contexts,
        least_gain: float,
        least_errors: float,
        rounding: float = 0.0,
    ) -> None:
        """A split stays if it gains `least_gain` in all, and so many standard errors. A rounder threshold may
        lose `rounding`.
        """
        self.columns, self.binned = (
            columns,
            [Binned.of(name, cells, People(contexts.person)) for name, cells in columns.items()],
        )
        self.least_rows = max(LEAST_SHARE * len(contexts), LEAST_ROWS)
        self.least_gain, self.least_errors, self.rounding = least_gain, least_errors, rounding

    def best(self, scores: Floats, actions: Ints, depth: int) -> Tree:
        """`scores` has a column for each of these codes."""
        table = np.column_stack([scores, np.ones(len(scores))])
        return self._grown(table, actions, np.arange(len(scores)), depth)[0]

    def _grown(self, table: Floats, actions: Ints, rows: Ints, depth: int) -> tuple[Tree, Floats]:
        """With the score that each of these rows gets."""
        order = np.argsort(-table[rows, :-1].sum(axis=0), kind="stable")
        leaf, plain = Leaf(tuple(actions[order].tolist())), table[rows, order[0]]
        if not depth or (test := self._split(table[rows], rows, depth)) is None:
            return leaf, plain
        yes, earned = test.holds(self.columns)[rows], np.zeros(len(rows))
        if yes.all() or not yes.any():
            return leaf, plain
        first, earned[yes] = self._grown(table, actions, rows[yes], depth - 1)
        second, earned[~yes] = self._grown(table, actions, rows[~yes], depth - 1)
        if test.threshold is not None:
            test, earned = self._sharpened(Fork(test, first, second), table[rows], actions, rows)
        gains = earned - plain
        pays = gains.sum() > max(self.least_gain, self.least_errors * gains.std() * np.sqrt(len(rows)), 1e-9)
        return (Fork(test, first, second), earned) if pays else (leaf, plain)

    def _sharpened(self, fork: Fork, table: Floats, actions: Ints, rows: Ints) -> tuple[Test, Floats]:
        """A bin's edge is only near the best threshold. Of those that do as well, the roundest is taken."""
        columns = {test.column: self.columns[test.column].take(rows) for test in tests(fork)}
        sides = []
        for tree in (fork.yes, fork.no):
            slots = np.array([list(actions).index(leaf.order[0]) for _, leaf in leaves(tree)])
            sides.append(table[np.arange(len(rows)), slots[leaf_numbers(tree, columns, len(rows))]])
        cells, test = columns[fork.test.column], fork.test
        order = np.argsort(cells)[: np.count_nonzero(~np.isnan(cells))]
        values, gains = cells[order], np.append(0, np.cumsum((sides[0] - sides[1])[order]))
        cuts = np.flatnonzero(values[1:] > values[:-1]) + 1
        cuts = cuts[np.minimum(cuts, len(values) - cuts) >= self.least_rows]
        if len(cuts) and test.threshold != EVERY_NUMBER:
            cut = cuts[gains[cuts].argmax()]
            exact = _round_between(float(values[cut - 1]), float(values[cut]))
            rounder = (round(exact, places) for places in range(-9, 9))
            as_good = gains[cut] - self.rounding - 1e-9
            threshold = next(
                (
                    one
                    for one in rounder
                    if values[0] <= one < values[-1]
                    and not _is_nearly_among(one, values)
                    and gains[np.searchsorted(values, one, side="right")] >= as_good
                ),
                exact,
            )
            test = replace(test, threshold=threshold + 0.0)
        return test, np.where(test.holds(columns), *sides)

    def _axes(self, table: Floats, rows: Ints) -> Iterator[Axis]:
        ranked = np.argsort(-table[:, :-1].sum(axis=0))
        for column in self.binned:
            bins = column.bins[rows]
            sums, natural = _summed(bins, column.size, table), np.arange(column.size)
            if column.values is None:
                orders = [natural, *([np.roll(natural, 1)] if sums[-1, -1] else [])]
            else:
                gains = (sums[:, :-1] - sums[:, ranked[:1]]) / sums[:, -1:].clip(min=1)
                rivals = ranked[1:][
                    np.argsort(-(gains.clip(min=0).T @ sums[:, -1])[ranked[1:]], kind="stable")
                ]
                orders = [np.argsort(gains[:, rival], kind="stable") for rival in rivals[:ORDERINGS]]
            yield from (Axis(column, order, np.argsort(order)[bins], sums[order]) for order in orders)

    def _values(self, sums: Floats) -> Floats:
        """Of cutting at each place along the last axis but one. No cut there counts as minus infinity."""
        left = np.cumsum(sums, axis=-2)
        right = left[..., -1:, :] - left
        large = (left[..., -1] >= self.least_rows) & (right[..., -1] >= self.least_rows)
        return np.where(large, left[..., :-1].max(axis=-1) + right[..., :-1].max(axis=-1), -np.inf)

    def _split(self, table: Floats, rows: Ints, depth: int) -> Test | None:
        axes = sorted(self._axes(table, rows), key=_promise, reverse=True)[:MOST_AXES]
        values = [self._values(axis.sums) for axis in axes]
        if depth > 1:
            values = [
                SOONER * own + below for own, below in zip(values, self._below(axes, table), strict=True)
            ]
        best = max(range(len(axes)), key=lambda k: values[k].max(), default=None)
        if best is None or not np.isfinite(values[best].max()):
            return None
        axis, counts = axes[best], np.zeros(axes[best].column.size)
        counts[axis.order] = axis.sums[:, -1]
        return axis.column.test(axis.order[: values[best].argmax() + 1], counts)

    def _below(self, axes: list[Axis], table: Floats) -> list[Floats]:
        """For each cut of each axis, what its two sides earn with at most one more cut each."""
        sides = []
        for axis in axes:
            left = np.cumsum(axis.sums[:, :-1], axis=0)
            sides.append(np.array([left.max(axis=1), (left[-1] - left).max(axis=1)]))
        for i, j in combinations_with_replacement(range(len(axes)), 2):
            shape = len(axes[i].sums), len(axes[j].sums)
            joint = _summed(axes[i].places * shape[1] + axes[j].places, shape[0] * shape[1], table).reshape(
                *shape, -1
            )
            for k, sums in ((i, joint), (j, joint.swapaxes(0, 1))):
                left = np.cumsum(sums, axis=0)
                sides[k] = np.maximum(sides[k], self._values(np.array([left, left[-1] - left])).max(axis=-1))
        return [both.sum(axis=0) for both in sides]


def _promise(axis: Axis) -> float:
    """How much the best cut tells of the differences between the actions, even if it changes no choice."""
    left = np.cumsum(axis.sums, axis=0)
    count, gaps = left[:, -1], left[:, :-1] - left[:, :-1].mean(axis=1, keepdims=True)
    excess = gaps - np.outer(count / count[-1], gaps[-1])
    return float(((excess**2).sum(axis=1) / (count * (count[-1] - count)).clip(min=1)).max())
