"""Everything that an evaluation needs from the rows, as sums that merge in any order.

Each row gives a short vector of terms. Every estimate is a function of their totals by logger, and
its influence is linear in them, so its variance follows from their products: one pass is enough.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Floats, Hashes, Index, Ints


@dataclass(frozen=True)
class Extreme:
    """The greatest of some values, with the number and weight of the rows that reach it."""

    value: float
    rows: int
    weight: float

    @staticmethod
    def of(values: Floats, value: float, weight: Floats | None, sign: int) -> "Extreme":
        reached = values == value
        rows = int(np.count_nonzero(reached))
        return Extreme(sign * float(value), rows, rows if weight is None else float(weight @ reached))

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

    def compact(self) -> "Cells":
        order = np.lexsort((self.logger, self.group))
        group, logger = self.group[order], self.logger[order]
        starts = np.flatnonzero(np.append(True, (group[1:] != group[:-1]) | (logger[1:] != logger[:-1])))
        return Cells(group[starts], logger[starts], np.add.reduceat(self.terms[:, order], starts, axis=1))

    @staticmethod
    def join(parts: tuple["Cells", ...]) -> "Cells":
        groups, loggers = np.concatenate([p.group for p in parts]), np.concatenate([p.logger for p in parts])
        return Cells(groups, loggers, np.hstack([p.terms for p in parts])).compact()


@dataclass(frozen=True)
class Sums:
    names: tuple[str, ...]
    """Of the terms. "one" is a row's weight c; the others carry that factor too."""
    rows: Ints
    totals: Floats
    """Loggers × terms."""
    products: Floats
    """Loggers × terms × terms, over single rows."""
    squares: Floats
    """Loggers × terms: Σ term² / c, which is what the log would hold had it not been down-sampled."""
    least: Floats
    greatest: Floats
    """Loggers × terms, for importance weights only."""
    best: Extreme
    worst: Extreme
    """Of the negated reward."""
    cells: tuple[Cells, ...]

    @staticmethod
    def of(
        terms: Mapping[str, Floats],
        reward: Floats,
        weight: Floats | None,
        logger: Ints,
        loggers: int,
        group: Hashes | None,
    ) -> "Sums":
        """`terms` come without the factor c. Those named `...weight` are importance weights."""
        names, count = ("one", *terms), len(terms) + 1
        rows, totals, products = (
            np.zeros(loggers, int),
            np.zeros((loggers, count)),
            np.zeros((loggers, count, count)),
        )
        squares, least, greatest = np.zeros_like(totals), np.full_like(totals, np.inf), np.zeros_like(totals)
        ratios = [k for k, name in enumerate(names) if name.endswith("weight")]
        for code, chosen in _by_logger(logger, loggers):
            table = _table(terms, weight, chosen)
            rows[code], totals[code], products[code] = table.shape[1], table.sum(axis=1), table @ table.T
            squares[code] = products[code].diagonal() if weight is None else table**2 @ (1 / table[0])
            for k in ratios:
                least[code, k] = (table[k] if weight is None else table[k] / table[0]).min()
                greatest[code, k] = table[k].max()
        cells = () if group is None else (Cells(group, logger, _table(terms, weight, slice(None))).compact(),)
        best, worst = (
            Extreme.of(reward, reward.max(), weight, 1),
            Extreme.of(reward, reward.min(), weight, -1),
        )
        return Sums(names, rows, totals, products, squares, least, greatest, best, worst, cells)

    def __add__(self, other: "Sums") -> "Sums":
        cells = self.cells + other.cells
        if sum(len(part.group) for part in cells[1:]) > sum(len(part.group) for part in cells[:1]):
            cells = (Cells.join(cells),)
        return Sums(
            self.names,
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

    def total(self, name: str) -> Floats:
        return self.totals[:, self.names.index(name)]

    def linear(self, **factors: Floats | float) -> Floats:
        """A linear function of a row's terms; a factor may differ from logger to logger."""
        form = np.zeros_like(self.totals)
        for name, factor in factors.items():
            form[:, self.names.index(name)] += factor
        return form

    @cached_property
    def grouped(self) -> tuple[Cells, Ints] | None:
        """The cells in order of group, and where each group's begin."""
        if not self.cells:
            return None
        cells = Cells.join(self.cells)
        return cells, np.flatnonzero(np.append(True, cells.group[1:] != cells.group[:-1]))

    def by_group(self, form: Floats) -> Floats | None:
        if self.grouped is None:
            return None
        cells, starts = self.grouped
        return np.add.reduceat(np.einsum("nq,qn->n", form[cells.logger], cells.terms), starts)

    def sum_of_squares(self, form: Floats) -> float:
        """Σ over groups of (Σ over the group's rows of form · terms)²."""
        if (totals := self.by_group(form)) is not None:
            return float(totals @ totals)
        return self.row_squares(form)

    def row_squares(self, form: Floats) -> float:
        return max(float(np.einsum("lp,lpq,lq->", form, self.products, form)), 0.0)


def _table(terms: Mapping[str, Floats], weight: Floats | None, chosen: Index) -> Floats:
    first = next(iter(terms.values()))
    table = np.empty((len(terms) + 1, len(first) if isinstance(chosen, slice) else len(chosen)))
    table[0] = 1
    for row, values in zip(table[1:], terms.values(), strict=True):
        if isinstance(chosen, slice):
            row[:] = values
        else:
            values.take(chosen, out=row, mode="clip")
    return table if weight is None else table * weight[chosen]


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
