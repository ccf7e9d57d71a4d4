"""Everything that an evaluation needs from the rows, as sums that merge in any order.

Each row gives a short vector of terms. Every estimate is a function of their totals in each cell of the
design, and its influence is linear in them, so its variance follows from their products: one pass is enough.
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
"""What an importance weight divides by: the row's propensity, or the loggers' mixture in the whole log or in
the row's stratum."""


class Term(NamedTuple):
    """A number that each row gives. `measure.py` defines them."""

    quantity: str
    policy: str = ""
    denominator: Denominator = "own"


ONE, REWARD = Term("one"), Term("reward")
VERY_FEW_TERMS, FEW_TERMS = 8, 16
TAIL_ROWS = 40
BUCKETS, BUCKET_NUMBERS = (128, MOST_BUCKETS), 2_000_000
"""The fewest and the most buckets for a kind of unit, and how many numbers they should take up.

A bucket holds whole units, so buckets are as independent as units are. Memory then follows neither the rows
nor the users, and a standard error is still known to within a few per cent.
"""


@dataclass(frozen=True)
class Total:
    """A function of the sums, with its gradient, so that arithmetic carries out the delta method.

    Where doubling the log would leave the value as it is, the gradient times a row's terms is its influence.
    """

    value: float
    gradient: Mapping[int, Floats]
    """For each term that it depends on, by the term's column, the derivative in each cell."""

    def __add__(self, other: "Total | float") -> "Total":
        if not isinstance(other, Total):
            return Total(self.value + other, self.gradient)
        gradient = dict(self.gradient)
        for column, theirs in other.gradient.items():
            gradient[column] = gradient[column] + theirs if column in gradient else theirs
        return Total(self.value + other.value, gradient)

    def __sub__(self, other: "Total") -> "Total":
        return self + other * -1

    def __mul__(self, factor: float) -> "Total":
        return Total(self.value * factor, {column: part * factor for column, part in self.gradient.items()})

    def __truediv__(self, other: "Total") -> "Total":
        ratio = self.value / other.value
        return Total(ratio, ((self - other * ratio) * (1 / other.value)).gradient)


@dataclass(frozen=True)
class Extreme:
    """The greatest of some values, with the number and weight of the decisions that reach it."""

    value: float
    rows: int
    weight: float
    tail: Floats
    """The `TAIL_ROWS` greatest values, in rising order."""
    unseen: float = -np.inf
    """Under a heavy tail, how great a value that has yet to come would be on average."""

    @staticmethod
    def of(values: Floats, rows: Rows) -> "Extreme":
        """Find it in one batch."""
        greatest = float(values.max())
        reached = values == greatest
        ties = np.count_nonzero(reached)
        count = ties if rows.count is None else rows.count[reached].sum()
        size = min(len(values), TAIL_ROWS)
        tail = np.full(size, greatest) if ties >= size else np.sort(np.partition(values, -size)[-size:])
        return Extreme(
            greatest, int(count), float(count if rows.is_unweighted else rows.weight @ reached), tail
        )

    def __add__(self, other: "Extreme") -> "Extreme":
        greatest = max(self.value, other.value)
        reaching = [extreme for extreme in (self, other) if extreme.value == greatest]
        rows, weight = sum(extreme.rows for extreme in reaching), sum(extreme.weight for extreme in reaching)
        return Extreme(greatest, rows, weight, np.sort(np.append(self.tail, other.tail))[-TAIL_ROWS:])


@dataclass(frozen=True)
class Sums:
    """The sums of some terms over some rows. Below, c is a decision's sampling weight."""

    design: Design
    terms: tuple[Term, ...]
    pivot: float
    """Rewards are measured from it, to keep their precision."""
    rows: Ints
    """In each cell."""
    totals: Floats
    """Cells × terms: Σ c·term."""
    products: Floats
    """Cells × terms × terms: Σ c²·term·term′."""
    squares: Floats
    """Cells × terms: Σ c·term², which is what the log would hold had it not been down-sampled."""
    least: Floats
    """Cells × terms: the least importance weight."""
    greatest: Floats
    """Cells × terms: the greatest importance weight times c."""
    best: Extreme
    worst: Extreme
    """Of the negated reward."""
    by_unit: Mapping[str, Floats]
    """For each kind of unit, terms × cells × buckets: Σ c·term."""

    @staticmethod
    def of(values: Mapping[Term, Floats], rows: Rows, design: Design, pivot: float) -> "Sums":
        """Sum the terms of one batch, whose rows the design has placed."""
        assert rows.cell is not None
        terms, size, cells = (ONE, *values), len(values) + 1, len(design.cells)
        counts, totals = np.zeros(cells, int), np.zeros((cells, size))
        products, squares = np.zeros((cells, size, size)), np.zeros_like(totals)
        least, greatest = np.full_like(totals, np.inf), np.zeros_like(totals)
        weights = [k for k, term in enumerate(terms) if term.quantity == "weight"]
        is_unweighted = rows.is_unweighted
        for cell, chosen in _by_cell(rows.cell, cells):
            table = _table(values, chosen)
            least[cell, 0] = 1
            least[cell, weights] = [table[k].min() for k in weights]
            if is_unweighted:
                counts[cell], products[cell] = table.shape[1], _gram(table)
                totals[cell], squares[cell] = products[cell, 0], products[cell].diagonal()
                greatest[cell, [0, *weights]] = [1, *(table[k].max() for k in weights)]
                continue
            weight = rows.weight[chosen]
            count = np.ones(len(weight)) if rows.count is None else rows.count[chosen]
            counts[cell], totals[cell], squares[cell] = count.sum(), table @ weight, table**2 @ weight
            products[cell] = (table * (weight**2 / count)) @ table.T
            greatest[cell, [0, *weights]] = (table[[0, *weights]] * (weight / count)).max(axis=1)
        best, worst = Extreme.of(rows.reward, rows), Extreme.of(-rows.reward, rows)
        by_unit = _by_unit(values, rows, design)
        return Sums(
            design, terms, pivot, counts, totals, products, squares, least, greatest, best, worst, by_unit
        )

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            self.design,
            self.terms,
            self.pivot,
            self.rows + other.rows,
            self.totals + other.totals,
            self.products + other.products,
            self.squares + other.squares,
            np.minimum(self.least, other.least),
            np.maximum(self.greatest, other.greatest),
            self.best + other.best,
            self.worst + other.worst,
            {name: table + other.by_unit[name] for name, table in self.by_unit.items()},
        )

    @cached_property
    def columns(self) -> dict[Term, int]:
        """Return the column of each term."""
        return {term: column for column, term in enumerate(self.terms)}

    @property
    def sizes(self) -> Floats:
        """Return the total sampling weight of each cell."""
        return self.totals[:, 0]

    def total(self, term: Term, factors: Floats) -> Total:
        """Return the total of a term over all the rows, with a factor for each cell."""
        column = self.columns[term]
        return Total(float(factors @ self.totals[:, column]), {column: factors.astype(float, copy=False)})

    def by_cell(self, total: Total) -> Floats:
        """Return each cell's part in a total or, of an estimate, its influence."""
        return np.asarray(sum(part * self.totals[:, column] for column, part in total.gradient.items()))

    def by_bucket(self, total: Total, unit: str) -> Floats:
        """Return the same for each bucket of a kind of unit."""
        table = self.by_unit[unit]
        return np.asarray(sum(part @ table[column] for column, part in total.gradient.items()))

    def by_cell_and_bucket(self, total: Total, unit: str) -> Floats:
        """Return the same as a table of cells × buckets."""
        table = self.by_unit[unit]
        return np.asarray(sum(part[:, None] * table[column] for column, part in total.gradient.items()))

    def row_products(self, first: Total, second: Total) -> float:
        """Return the sum over the rows of the product of their parts in two totals."""
        products = self.products[:, list(first.gradient)][:, :, list(second.gradient)]
        ours, theirs = (np.array(list(total.gradient.values())) for total in (first, second))
        return float(np.einsum("pc,cpq,qc->", ours, products, theirs))

    @property
    def is_rate(self) -> bool:
        """Say whether every reward is 0 or 1, or every loss."""
        ends = {self.best.value, -self.worst.value}
        return ends in ({0, 1}, {0, -1}) and self.best.rows + self.worst.rows == self.rows.sum()

    @property
    def unusual_rows(self) -> int:
        """Return how many rows do not have the commoner of the best and the worst reward."""
        return int(self.rows.sum()) - max(self.best.rows, self.worst.rows)

    @cached_property
    def reward_spread(self) -> float:
        """Return the standard deviation of the rewards."""
        size, column = self.sizes.sum(), self.columns[REWARD]
        variance = self.squares[:, column].sum() / size - (self.totals[:, column].sum() / size) ** 2
        return float(np.sqrt(max(variance, 0)))


def _by_unit(values: Mapping[Term, Floats], rows: Rows, design: Design) -> dict[str, Floats]:
    assert rows.cell is not None
    cells, found = len(design.cells), {}
    affordable = int(np.clip(BUCKET_NUMBERS // ((len(values) + 1) * cells), *BUCKETS))
    for unit in design.units:
        buckets = min(affordable, len(unit.keys))
        place = rows.cell.astype(np.int64) * buckets + unit.buckets(rows.units[unit.name], buckets)
        table = np.empty((len(values) + 1, cells * buckets))
        table[0] = np.bincount(place, rows.weight, cells * buckets)
        for sums, column in zip(table[1:], values.values(), strict=True):
            sums[:] = np.bincount(place, column * rows.weight, cells * buckets)
        found[unit.name] = table.reshape(-1, cells, buckets)
    return found


def _gram(table: Floats) -> Floats:
    """The first row is all ones. BLAS's symmetric product is up to four times slower on few rows."""
    size, length = table.shape
    if size <= VERY_FEW_TERMS:
        terms, products = list(table), np.empty((size, size))
        for row, column in combinations_with_replacement(range(size), 2):
            products[row, column] = products[column, row] = terms[row].dot(terms[column])
        return products
    if size > FEW_TERMS:
        return table @ table.T
    below = sum(table[1:, run] @ table[:, run].T for run in blocks(length, size**2, UNPACKED_PRODUCT))
    return np.vstack([np.append(length, np.asarray(below)[:, 0]), below])


def _table(values: Mapping[Term, Floats], chosen: Index) -> Floats:
    first = next(iter(values.values()))
    table = np.empty((len(values) + 1, len(first) if isinstance(chosen, slice) else len(chosen)))
    table[0] = 1
    for row, column in zip(table[1:], values.values(), strict=True):
        if isinstance(chosen, slice):
            row[:] = column
        else:
            column.take(chosen, out=row, mode="clip")
    return table


def _by_cell(cell: Ints, cells: int) -> Iterator[tuple[int, Index]]:
    if cells == 1 or cell.min() == cell.max():
        yield int(cell[0]), slice(None)
    elif cells <= 8:
        found = ((number, np.flatnonzero(cell == number)) for number in range(cells))
        yield from ((number, rows) for number, rows in found if len(rows))
    else:
        order = np.argsort(cell.astype(np.int16), kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(cell[order])) + 1):
            yield int(cell[rows[0]]), rows
