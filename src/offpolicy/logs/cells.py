"""The pairs of a period and a logger that occur in a log. Every sum of an evaluation is kept by cell."""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.arrays import Bools, Floats, Ints
from offpolicy.logs.clock import Clock


@dataclass(frozen=True, eq=False)
class Cells:
    """Says which cell a row lies in, and what is known of each cell."""

    clock: Clock
    edges: Floats
    """The moment at which each period after the first begins."""
    numbers: Ints
    """Periods × loggers: the number of each cell."""
    period: Ints
    logger: Ints
    weight: Floats
    stratum: Ints
    """Rows are compared only within a stratum. Its loggers ran side by side, in one season."""
    block: Ints
    """Blocks are days, or other stretches of time, whose rows may share their luck."""
    day: Ints
    """The same for whole days, where the blocks are shorter than that."""
    is_settled: Bools
    """Whether the cell's rewards have all come."""
    latest: Floats
    """The last moment of the cell's period."""

    @staticmethod
    def undated(weights: Floats) -> "Cells":
        """Return one cell for each logger, all in one stratum."""
        loggers, zeros = np.arange(len(weights)), np.zeros(len(weights), int)
        return Cells(
            Clock(),
            np.zeros(0),
            loggers[None],
            zeros,
            loggers,
            weights,
            zeros,
            zeros,
            zeros,
            zeros == 0,
            zeros,
        )

    def __len__(self) -> int:
        return len(self.logger)

    def of(self, time: Floats | None, logger: Ints) -> Ints:
        """Return the cell of each row."""
        if time is None or not len(self.edges):
            return logger if len(self) == self.numbers.shape[1] else np.asarray(self.numbers[0, logger])
        period = np.searchsorted(self.edges, self.clock.moments(time), side="right")
        return np.asarray(self.numbers[period, logger])

    def with_loggers_apart(self) -> "Cells":
        """Return cells in which no logger's rows speak for another's."""
        pairs = self.stratum * self.numbers.shape[1] + self.logger
        return replace(self, stratum=np.unique(pairs, return_inverse=True)[1])

    @property
    def pools_loggers(self) -> bool:
        """Say whether some stratum holds several loggers."""
        return bool(self.with_loggers_apart().stratum.max() > self.stratum.max())

    def in_stratum(self, values: Floats) -> Floats:
        """Return for each cell the total of the values in its stratum."""
        return np.bincount(self.stratum, values)[self.stratum]

    def shares_of(self, logger: int) -> Floats:
        """Return for each cell the share of its stratum that this logger wrote."""
        own = np.where(self.logger == logger, self.weight, 0)
        return np.asarray(self.in_stratum(own) / self.in_stratum(self.weight).clip(min=1e-300))

    def start_of(self, cells: Bools) -> float:
        """Return the moment at which the first of these cells begins."""
        return float(np.append(-np.inf, self.edges)[self.period[cells].min()])
