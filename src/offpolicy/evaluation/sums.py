"""The sufficient statistics of an evaluation, as sums over rows that can be merged in any order.

Each row gives a short vector of terms. Every estimate is a function of their totals in each cell of the
design, and a row's influence on it is linear in the row's terms. So its variance follows from the sums of
their products, and one pass over the log is enough.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Literal, NamedTuple

import numpy as np

from offpolicy.data.arrays import UNPACKED_PRODUCT, Floats, Index, Ints, blocks
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.design.design import Design
from offpolicy.logs.design.units import MOST_BUCKETS

Denominator = Literal["own", "mixture", "local mixture"]
"""What an importance weight divides by: the row's own propensity, the mixture of the loggers' probabilities
in the whole log, or their mixture in the row's stratum."""


class Term(NamedTuple):
    """The name of a number that each row contributes to the sums.

    Attributes:
        quantity: What the number is, such as "weight". `measuring/measure.py` lists the quantities.
        policy: The key of the policy that it belongs to, or "" if it belongs to none.
        denominator: What the importance weight in it divides by.
    """

    quantity: str
    policy: str = ""
    denominator: Denominator = "own"


ONE = Term("one")
"""The constant 1, whose total is the number of rows. It is always the first term."""
REWARD = Term("reward")
"""The row's reward, minus `Sums.reward_offset`."""
TAIL_ROWS = 40
"""How many of the most extreme rewards are kept, to fit a heavy tail to."""
BUCKET_BUDGET = 2_000_000
"""How many numbers the sums by bucket should take up, for each kind of unit.

Units are hashed into buckets. A bucket holds whole units, so buckets are as independent as units are. Memory
then grows with neither the rows nor the users, and a standard error is still known to within a few per cent.
"""
MIN_BUCKETS = 128
"""The fewest buckets for a kind of unit, even if they exceed `BUCKET_BUDGET`."""
MAX_TERMS_FOR_DOTS = 8
"""With up to this many terms, their Gram matrix is fastest as separate dot products."""
MAX_TERMS_FOR_BLOCKS = 16
"""With up to this many terms, it is fastest as general matrix products over short blocks of rows."""
MAX_CELLS_FOR_SCANS = 8
"""With up to this many cells, one scan for each cell's rows is faster than sorting the rows by cell."""


@dataclass(frozen=True)
class Total:
    """A function of the sums together with its gradient, so that arithmetic carries out the delta method.

    For an estimate, whose value would stay the same if the log were doubled, the gradient times a row's
    terms is that row's influence on the estimate.

    Attributes:
        value: The function's value.
        gradient: For each term that the function depends on, keyed by the term's column, the derivative
            with respect to the term's total in each cell, with shape (cells,).
    """

    value: float
    gradient: Mapping[int, Floats]

    def __add__(self, other: "Total | float") -> "Total":
        if not isinstance(other, Total):
            return Total(self.value + other, self.gradient)
        gradient = dict(self.gradient)
        for column, derivative in other.gradient.items():
            gradient[column] = gradient[column] + derivative if column in gradient else derivative
        return Total(self.value + other.value, gradient)

    def __sub__(self, other: "Total") -> "Total":
        return self + other * -1

    def __mul__(self, factor: float) -> "Total":
        gradient = {column: derivative * factor for column, derivative in self.gradient.items()}
        return Total(self.value * factor, gradient)

    def __truediv__(self, other: "Total") -> "Total":
        ratio = self.value / other.value
        linearised = (self - other * ratio) * (1 / other.value)  # the quotient rule
        return Total(ratio, linearised.gradient)


@dataclass(frozen=True)
class Extreme:
    """The maximum of a value over some rows. Those of two batches are merged with `+`.

    Attributes:
        value: The maximum.
        rows: The number of decisions that reach it.
        weight: The total sampling weight of those decisions.
        tail: The `TAIL_ROWS` largest values, in rising order.
        unseen_mean: Under a heavy tail, the expected size of a value beyond those in the log, and otherwise
            minus infinity. It is fitted after the pass, in `intervals/tails.py`.
    """

    value: float
    rows: int
    weight: float
    tail: Floats
    unseen_mean: float = -np.inf

    @staticmethod
    def of(values: Floats, rows: Rows) -> "Extreme":
        """Find the maximum of `values`, which has one value for each row of a batch."""
        maximum = float(values.max())
        is_maximum = values == maximum
        ties = np.count_nonzero(is_maximum)
        decisions = ties if rows.count is None else rows.count[is_maximum].sum()
        weight = decisions if rows.is_unweighted else rows.weight @ is_maximum
        tail_size = min(len(values), TAIL_ROWS)
        if ties >= tail_size:  # as with clicks, which then need no partition
            tail = np.full(tail_size, maximum)
        else:
            tail = np.sort(np.partition(values, -tail_size)[-tail_size:])
        return Extreme(maximum, int(decisions), float(weight), tail)

    def __add__(self, other: "Extreme") -> "Extreme":
        maximum = max(self.value, other.value)
        reaching = [extreme for extreme in (self, other) if extreme.value == maximum]
        return Extreme(
            value=maximum,
            rows=sum(extreme.rows for extreme in reaching),
            weight=sum(extreme.weight for extreme in reaching),
            tail=np.sort(np.append(self.tail, other.tail))[-TAIL_ROWS:],
        )


@dataclass(frozen=True)
class Sums:
    """The sums of some terms over some rows, in each cell of a design. Two batches are merged with `+`.

    Below, c is a decision's sampling weight, which is 1 unless the log was down-sampled.

    Attributes:
        design: The design whose cells and units the sums are kept by.
        terms: The terms, in the order of the arrays' columns. The first is `ONE`.
        reward_offset: The constant that was subtracted from every reward, to keep the sums precise.
        rows: The number of decisions in each cell, with shape (cells,).
        totals: Σ c·term, with shape (cells, terms).
        products: Σ c²·term·term′, with shape (cells, terms, terms).
        squares: Σ c·term², with shape (cells, terms). It estimates the sum of squares that the log would
            hold had it not been down-sampled.
        min_weights: The smallest importance weight, with shape (cells, terms). Only the columns of the
            weights and of `ONE` are filled in.
        max_weights: The largest importance weight times c, with the same shape and columns.
        best: The largest reward.
        worst: The largest negated reward, so the smallest reward is `-worst.value`.
        by_unit: For each kind of unit, by its name, Σ c·term with shape (terms, cells, buckets).
    """

    design: Design
    terms: tuple[Term, ...]
    reward_offset: float
    rows: Ints
    totals: Floats
    products: Floats
    squares: Floats
    min_weights: Floats
    max_weights: Floats
    best: Extreme
    worst: Extreme
    by_unit: Mapping[str, Floats]

    @staticmethod
    def of(values: Mapping[Term, Floats], rows: Rows, design: Design, reward_offset: float) -> "Sums":
        """Sum the terms of one batch.

        Args:
            values: Each term's value in each row. `ONE` is added here.
            rows: The batch, which `design` must have placed in its cells and units.
            design: The design of the log.
            reward_offset: The constant that was subtracted from the rewards in `values`.
        """
        assert rows.cell is not None
        terms = (ONE, *values)
        cell_count = len(design.cells)
        decisions = np.zeros(cell_count, int)
        totals = np.zeros((cell_count, len(terms)))
        products = np.zeros((cell_count, len(terms), len(terms)))
        squares = np.zeros_like(totals)
        min_weights = np.full_like(totals, np.inf)
        max_weights = np.zeros_like(totals)
        # ONE counts as a weight, since it is the importance weight of the loggers themselves.
        policy_columns = [column for column, term in enumerate(terms) if term.quantity == "weight"]
        weight_columns = [0, *policy_columns]
        is_unweighted = rows.is_unweighted

        for cell, members in _rows_by_cell(rows.cell, cell_count):
            table = _term_table(values, members)
            min_weights[cell, weight_columns] = [1, *(table[column].min() for column in policy_columns)]
            if is_unweighted:  # the totals and the squares are then entries of the Gram matrix
                decisions[cell] = table.shape[1]
                products[cell] = _gram_matrix(table)
                totals[cell] = products[cell, 0]
                squares[cell] = products[cell].diagonal()
                max_weights[cell, weight_columns] = [1, *(table[column].max() for column in policy_columns)]
            else:  # a row stands for `count` decisions, each with the sampling weight `weight / count`
                weight = rows.weight[members]
                count = np.ones(len(weight)) if rows.count is None else rows.count[members]
                decisions[cell] = count.sum()
                totals[cell] = table @ weight
                squares[cell] = table**2 @ weight
                products[cell] = (table * (weight**2 / count)) @ table.T
                max_weights[cell, weight_columns] = (table[weight_columns] * (weight / count)).max(axis=1)

        return Sums(
            design=design,
            terms=terms,
            reward_offset=reward_offset,
            rows=decisions,
            totals=totals,
            products=products,
            squares=squares,
            min_weights=min_weights,
            max_weights=max_weights,
            best=Extreme.of(rows.reward, rows),
            worst=Extreme.of(-rows.reward, rows),
            by_unit=_bucket_totals(values, rows, design),
        )

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            design=self.design,
            terms=self.terms,
            reward_offset=self.reward_offset,
            rows=self.rows + other.rows,
            totals=self.totals + other.totals,
            products=self.products + other.products,
            squares=self.squares + other.squares,
            min_weights=np.minimum(self.min_weights, other.min_weights),
            max_weights=np.maximum(self.max_weights, other.max_weights),
            best=self.best + other.best,
            worst=self.worst + other.worst,
            by_unit={name: table + other.by_unit[name] for name, table in self.by_unit.items()},
        )

    @cached_property
    def columns(self) -> dict[Term, int]:
        """The index of each term in the arrays."""
        return {term: column for column, term in enumerate(self.terms)}

    @property
    def sizes(self) -> Floats:
        """The total sampling weight of each cell, with shape (cells,)."""
        return self.totals[:, 0]

    def total(self, term: Term, factors: Floats) -> Total:
        """Return the total of a term over all the rows, with each cell's rows multiplied by its factor."""
        column = self.columns[term]
        return Total(float(factors @ self.totals[:, column]), {column: factors.astype(float, copy=False)})

    def by_cell(self, total: Total) -> Floats:
        """Return each cell's contribution to a total, or its influence on an estimate: shape (cells,)."""
        gradient = total.gradient.items()
        return np.asarray(sum(derivative * self.totals[:, column] for column, derivative in gradient))

    def by_bucket(self, total: Total, unit: str) -> Floats:
        """Return the contribution, or the influence, of each bucket of a kind of unit: shape (buckets,)."""
        table = self.by_unit[unit]
        return np.asarray(sum(derivative @ table[column] for column, derivative in total.gradient.items()))

    def by_cell_and_bucket(self, total: Total, unit: str) -> Floats:
        """Return the contribution, or the influence, of each bucket in each cell: shape (cells, buckets)."""
        table = self.by_unit[unit]
        gradient = total.gradient.items()
        return np.asarray(sum(derivative[:, None] * table[column] for column, derivative in gradient))

    def row_products(self, first: Total, second: Total) -> float:
        """Sum, over the rows, the product of a row's contributions to two totals.

        For two estimates this is their covariance, if the rows are independent.
        """
        products = self.products[:, list(first.gradient)][:, :, list(second.gradient)]
        first_gradient = np.array(list(first.gradient.values()))
        second_gradient = np.array(list(second.gradient.values()))
        return float(np.einsum("pc,cpq,qc->", first_gradient, products, second_gradient))

    @property
    def has_two_rewards(self) -> bool:
        """Whether the rows have exactly two distinct rewards."""
        return bool(self.best.rows + self.worst.rows == self.rows.sum())

    @property
    def is_rate(self) -> bool:
        """Whether every reward is 0 or 1, or every loss is."""
        return {self.best.value, -self.worst.value} in ({0, 1}, {0, -1}) and self.has_two_rewards

    @property
    def unusual_rows(self) -> int:
        """The number of rows that differ from the best or the worst reward, whichever is more common.

        With rare clicks, this is the number of clicks.
        """
        return int(self.rows.sum()) - max(self.best.rows, self.worst.rows)

    @cached_property
    def reward_std(self) -> float:
        """The standard deviation of the rewards."""
        size = self.sizes.sum()
        column = self.columns[REWARD]
        variance = self.squares[:, column].sum() / size - (self.totals[:, column].sum() / size) ** 2
        return float(np.sqrt(max(variance, 0)))


def _bucket_totals(values: Mapping[Term, Floats], rows: Rows, design: Design) -> dict[str, Floats]:
    """Return, for each kind of unit, the terms' totals with shape (terms, cells, buckets)."""
    assert rows.cell is not None
    term_count = len(values) + 1
    cell_count = len(design.cells)
    affordable = int(np.clip(BUCKET_BUDGET // (term_count * cell_count), MIN_BUCKETS, MOST_BUCKETS))
    by_unit = {}
    for unit in design.units:
        bucket_count = min(affordable, len(unit.keys))
        bin_count = cell_count * bucket_count
        bins = rows.cell.astype(np.int64) * bucket_count + unit.buckets(rows.units[unit.name], bucket_count)
        table = np.empty((term_count, bin_count))
        table[0] = np.bincount(bins, rows.weight, bin_count)
        for totals, term_values in zip(table[1:], values.values(), strict=True):
            totals[:] = np.bincount(bins, term_values * rows.weight, bin_count)
        by_unit[unit.name] = table.reshape(-1, cell_count, bucket_count)
    return by_unit


def _gram_matrix(table: Floats) -> Floats:
    """Return `table @ table.T`, for a table with shape (terms, rows) whose first term is all ones.

    With few terms, BLAS's symmetric product is up to four times slower than the two other ways here.
    """
    term_count, row_count = table.shape
    if term_count <= MAX_TERMS_FOR_DOTS:
        terms = list(table)
        gram = np.empty((term_count, term_count))
        for first, second in combinations_with_replacement(range(term_count), 2):
            gram[first, second] = gram[second, first] = terms[first].dot(terms[second])
        return gram
    if term_count > MAX_TERMS_FOR_BLOCKS:
        return table @ table.T
    # Leaving out the first term makes the product a general one. Its row follows by symmetry.
    runs = blocks(row_count, term_count**2, UNPACKED_PRODUCT)
    other_rows = np.asarray(sum(table[1:, run] @ table[:, run].T for run in runs))
    first_row = np.append(row_count, other_rows[:, 0])
    return np.vstack([first_row, other_rows])


def _term_table(values: Mapping[Term, Floats], members: Index) -> Floats:
    """Copy the terms of some rows into a table with shape (terms, rows), whose first term is `ONE`.

    `members` is the rows' indices, or a slice of all the rows.
    """
    row_count = len(next(iter(values.values()))) if isinstance(members, slice) else len(members)
    table = np.empty((len(values) + 1, row_count))
    table[0] = 1
    for destination, term_values in zip(table[1:], values.values(), strict=True):
        if isinstance(members, slice):
            destination[:] = term_values
        else:  # the default mode would copy through a buffer
            term_values.take(members, out=destination, mode="clip")
    return table


def _rows_by_cell(cell_of_row: Ints, cell_count: int) -> Iterator[tuple[int, Index]]:
    """Yield each cell that has rows in a batch, with the indices of those rows."""
    if cell_count == 1 or cell_of_row.min() == cell_of_row.max():
        yield int(cell_of_row[0]), slice(None)
    elif cell_count <= MAX_CELLS_FOR_SCANS:
        for cell in range(cell_count):
            members = np.flatnonzero(cell_of_row == cell)
            if len(members):
                yield cell, members
    else:
        order = np.argsort(cell_of_row.astype(np.int16), kind="stable")  # a radix sort, at 16 bits
        starts = np.flatnonzero(np.diff(cell_of_row[order])) + 1
        for members in np.split(order, starts):
            yield int(cell_of_row[members[0]]), members
