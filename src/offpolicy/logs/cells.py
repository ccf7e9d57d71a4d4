"""Cells: the pairs of a period and a logger that occur in a log. An evaluation keeps its sums by cell."""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.arrays import Bools, Floats, Ints
from offpolicy.logs.clock import Clock


@dataclass(frozen=True, eq=False)
class Cells:
    """The rule that puts each row into a cell, and what is known of each cell.

    The fields from `period` on have shape (cells,).
    """

    clock: Clock
    """The meaning of the log's times."""
    edges: Floats
    """The moment at which each period after the first begins."""
    numbers: Ints
    """The number of the cell of each period and logger, with shape (periods, loggers)."""
    period: Ints
    """The period of each cell."""
    logger: Ints
    """The logger of each cell."""
    weight: Floats
    """The total weight of each cell's rows."""
    stratum: Ints
    """The stratum of each cell. Rows are compared only within a stratum, whose loggers ran side by side and
    so share one time effect."""
    block: Ints
    """The block of each cell. Blocks are days, or other stretches of time, whose rows may be correlated."""
    day: Ints
    """The whole day of each cell where blocks are shorter than a day, and otherwise its block."""
    is_settled: Bools
    """Whether each cell's rewards have all come."""
    latest: Floats
    """The last moment of each cell's period."""

    @staticmethod
    def undated(weights: Floats) -> "Cells":
        """Return one cell for each logger, all in one stratum, given the total weight of each logger."""
        loggers = np.arange(len(weights))
        zeros = np.zeros(len(weights), int)
        return Cells(
            clock=Clock(),
            edges=np.zeros(0),
            numbers=loggers[None],
            period=zeros,
            logger=loggers,
            weight=weights,
            stratum=zeros,
            block=zeros,
            day=zeros,
            is_settled=np.ones(len(weights), bool),
            latest=zeros,
        )

    def __len__(self) -> int:
        return len(self.logger)

    def of(self, time: Floats | None, logger: Ints) -> Ints:
        """Return the cell of each row, given its time and its logger."""
        if time is None or not len(self.edges):
            is_cell_per_logger = len(self) == self.numbers.shape[1]
            return logger if is_cell_per_logger else np.asarray(self.numbers[0, logger])
        period = np.searchsorted(self.edges, self.clock.moments(time), side="right")
        return np.asarray(self.numbers[period, logger])

    def with_loggers_apart(self) -> "Cells":
        """Return the same cells with each stratum split by logger, so that no loggers are pooled."""
        stratum_and_logger = self.stratum * self.numbers.shape[1] + self.logger
        return replace(self, stratum=np.unique(stratum_and_logger, return_inverse=True)[1])

    @property
    def pools_loggers(self) -> bool:
        """Whether some stratum holds several loggers."""
        return bool(self.with_loggers_apart().stratum.max() > self.stratum.max())

    def in_stratum(self, values: Floats) -> Floats:
        """Return for each cell the total of the values of all the cells in its stratum."""
        return np.bincount(self.stratum, values)[self.stratum]

    def shares_of(self, logger: int) -> Floats:
        """Return for each cell the share of its stratum's weight that this logger wrote."""
        logger_weight = np.where(self.logger == logger, self.weight, 0)
        return np.asarray(self.in_stratum(logger_weight) / self.in_stratum(self.weight).clip(min=1e-300))

    def start_of(self, cells: Bools) -> float:
        """Return the moment at which the earliest of the marked cells begins."""
        period_starts = np.append(-np.inf, self.edges)
        return float(period_starts[self.period[cells].min()])
