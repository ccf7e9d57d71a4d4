"""Everything that an evaluation needs from the rows, as sums that merge in any order.

Each row gives a short vector of terms. Every estimate is a function of their totals by logger, and
its influence is linear in them, so its variance follows from their products: one pass is enough.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from offpolicy.data.arrays import UNPACKED_PRODUCT, Bools, Floats, Hashes, Index, Ints, blocks
from offpolicy.logs.rows import Rows


class Term(NamedTuple):
    """A number that each row gives. `measure.py` defines them."""

    quantity: str
    policy: str = ""
    balanced: bool = False
    """Whether its importance weight divides by the loggers' mixture, or by the row's own propensity."""


ONE, REWARD = Term("one"), Term("reward")
FEW_TERMS = 16


@dataclass(frozen=True)
class Total:
    """A function of the sums, with its slope in each, so that arithmetic carries out the delta method.

    Where doubling the log would leave the value as it is, `slopes` times a row's terms is its influence.
    """

    value: float
    slopes: Floats
    """Loggers × terms."""

    def __add__(self, other: "Total | float") -> "Total":
        if isinstance(other, Total):
            return Total(self.value + other.value, self.slopes + other.slopes)
        return Total(self.value + other, self.slopes)

    def __sub__(self, other: "Total") -> "Total":
        return self + other * -1

    def __mul__(self, factor: float) -> "Total":
        return Total(self.value * factor, self.slopes * factor)

    def __truediv__(self, other: "Total") -> "Total":
        ratio = self.value / other.value
        return Total(ratio, (self.slopes - ratio * other.slopes) / other.value)


@dataclass(frozen=True)
class Extreme:
    """The greatest of some values, with the number and weight of the decisions that reach it."""

    value: float
    rows: int
    weight: float

    @staticmethod
    def of(values: Floats, rows: Rows) -> "Extreme":
        reached = values == (greatest := float(values.max()))
        count = np.count_nonzero(reached) if rows.count is None else rows.count[reached].sum()
        return Extreme(greatest, int(count), float(count if rows.is_unweighted else rows.weight @ reached))

    def __add__(self, other: "Extreme") -> "Extreme":
        if self.value != other.value:
            return max(self, other, key=lambda extreme: extreme.value)
        return Extreme(self.value, self.rows + other.rows, self.weight + other.weight)


@dataclass(frozen=True)
class Cells:
    """The terms' totals for each pair of group and logger. This grows with the number of groups."""

    group: Hashes
    logger: Ints
    terms: Floats

    def _runs(self) -> "Cells":
        group, logger = self.group, self.logger
        starts = np.flatnonzero(np.append(True, (group[1:] != group[:-1]) | (logger[1:] != logger[:-1])))
        if len(starts) == len(group):
            return self
        return Cells(group[starts], logger[starts], np.add.reduceat(self.terms, starts, axis=1))

    def compact(self) -> "Cells":
        """A group's rows often come together, and then there is far less to sort."""
        runs = self._runs()
        order = np.lexsort((runs.logger, runs.group)) if np.ptp(runs.logger) else np.argsort(runs.group)
        return Cells(runs.group[order], runs.logger[order], runs.terms[:, order])._runs()

    @staticmethod
    def join(parts: tuple["Cells", ...]) -> "Cells":
        groups, loggers = np.concatenate([p.group for p in parts]), np.concatenate([p.logger for p in parts])
        return Cells(groups, loggers, np.hstack([p.terms for p in parts])).compact()


@dataclass(frozen=True)
class Sums:
    terms: tuple[Term, ...]
    pivot: float
    """Rewards are measured from it, to keep their precision."""
    rows: Ints
    totals: Floats
    """Loggers × terms: Σ c·term, where c is a decision's sampling weight."""
    products: Floats
    """Loggers × terms × terms: Σ c²·term·term′."""
    squares: Floats
    """Loggers × terms: Σ c·term², which is what the log would hold had it not been down-sampled."""
    least: Floats
    """Loggers × terms: the least importance weight."""
    greatest: Floats
    """The same for the greatest, times c."""
    best: Extreme
    worst: Extreme
    """Of the negated reward."""
    cells: tuple[Cells, ...]

    @staticmethod
    def of(values: Mapping[Term, Floats], rows: Rows, loggers: int, pivot: float) -> "Sums":
        terms, size = (ONE, *values), len(values) + 1
        counts, totals = np.zeros(loggers, int), np.zeros((loggers, size))
        products, squares = np.zeros((loggers, size, size)), np.zeros_like(totals)
        least, greatest = np.full_like(totals, np.inf), np.zeros_like(totals)
        weights = [k for k, term in enumerate(terms) if term.quantity == "weight"]
        plain = rows.is_unweighted
        for code, chosen in _by_logger(rows.logger, loggers):
            table = _table(values, chosen)
            least[code, weights] = [table[k].min() for k in weights]
            if plain:
                counts[code], products[code] = table.shape[1], _gram(table)
                totals[code], squares[code] = products[code, 0], products[code].diagonal()
                greatest[code, weights] = [table[k].max() for k in weights]
                continue
            weight = rows.weight[chosen]
            count = np.ones(len(weight)) if rows.count is None else rows.count[chosen]
            counts[code], totals[code], squares[code] = count.sum(), table @ weight, table**2 @ weight
            products[code] = (table * (weight**2 / count)) @ table.T
            greatest[code, weights] = (table[weights] * (weight / count)).max(axis=1)
        cells: tuple[Cells, ...] = ()
        if rows.group is not None:
            cells = (Cells(rows.group, rows.logger, _table(values, slice(None)) * rows.weight).compact(),)
        best, worst = Extreme.of(rows.reward, rows), Extreme.of(-rows.reward, rows)
        return Sums(terms, pivot, counts, totals, products, squares, least, greatest, best, worst, cells)

    def __add__(self, other: "Sums") -> "Sums":
        cells = self.cells + other.cells
        if sum(len(part.group) for part in cells[1:]) > sum(len(part.group) for part in cells[:1]):
            cells = (Cells.join(cells),)
        return Sums(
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
            cells,
        )

    @property
    def present(self) -> Bools:
        return np.asarray(self.rows > 0)

    def column(self, term: Term) -> int:
        return self.terms.index(term)

    def total(self, term: Term, factors: Floats) -> Total:
        """Over all the rows, with a factor for each logger."""
        slopes, column = np.zeros_like(self.totals), self.column(term)
        slopes[:, column] = factors
        return Total(float(factors @ self.totals[:, column]), slopes)

    @cached_property
    def _grouped(self) -> tuple[Cells, Ints]:
        """The cells, and the number of each one's group."""
        cells = Cells.join(self.cells)
        return cells, np.cumsum(np.append(False, cells.group[1:] != cells.group[:-1]))

    def by_group(self, total: Total) -> Floats:
        """Each group's part in a total or, of an estimate, its influence."""
        cells, group = self._grouped
        parts = np.zeros(len(group))
        for column in np.flatnonzero(total.slopes.any(axis=0)):
            parts += total.slopes[cells.logger, column] * cells.terms[column]
        return np.bincount(group, parts)

    def covariance(self, one: Total, other: Total) -> float:
        """Σ over groups, or over rows where there are none, of the product of their two parts."""
        return (
            float(self.by_group(one) @ self.by_group(other)) if self.cells else self.row_products(one, other)
        )

    def covariances(self, totals: Sequence[Total]) -> Floats:
        if not self.cells:
            return np.array([[self.row_products(one, other) for other in totals] for one in totals])
        parts = np.array([self.by_group(total) for total in totals])
        return np.asarray(parts @ parts.T)

    def variance(self, total: Total) -> float:
        return max(self.covariance(total, total), 0.0)

    def row_products(self, one: Total, other: Total) -> float:
        used = np.flatnonzero(one.slopes.any(axis=1))
        return float(np.vdot(one.slopes[used], self.products[used] @ other.slopes[used, :, None]))


def _gram(table: Floats) -> Floats:
    """The first row is all ones. BLAS's symmetric product is up to four times slower on few rows."""
    size, length = table.shape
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


def _by_logger(logger: Ints, loggers: int) -> Iterator[tuple[int, Index]]:
    if loggers == 1 or logger.min() == logger.max():
        yield int(logger[0]), slice(None)
    elif loggers <= 8:
        found = ((code, np.flatnonzero(logger == code)) for code in range(loggers))
        yield from ((code, rows) for code, rows in found if len(rows))
    else:
        order = np.argsort(logger.astype(np.int16), kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(logger[order])) + 1):
            yield int(logger[rows[0]]), rows
