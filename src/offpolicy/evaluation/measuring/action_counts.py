"""How often each action was logged, from which a policy's probability on unlogged actions is counted."""

from dataclasses import dataclass

import numpy as np

from offpolicy.actions.base import Marginals
from offpolicy.data.arrays import Floats, Hashes, Ints
from offpolicy.data.counts import Counts
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import LogData, NeededColumns

ANY_LOGGER = -1
"""The logger code under which all the loggers' rows are counted together."""


@dataclass(frozen=True)
class ActionCounts:
    """The number of times that each action was logged, by each logger and by all of them together."""

    counts: Counts

    @staticmethod
    def of(log: LogData) -> "ActionCounts | None":
        """Count the actions in one pass, or return None if this kind of action cannot be counted.

        The pass ignores any filter on the log, since an action in a row left out could still be logged.
        """
        if not log.space.is_enumerable:
            return None
        counts = log.unfiltered_total(_count_batch, NeededColumns())
        return ActionCounts(counts) if counts else None

    def times_logged(self, logger: Ints | int, action: Ints) -> Floats:
        """Return how often each logger took each action, with the arguments broadcast together."""
        return np.where(action >= 0, self.counts[_pair_keys(logger, action)], 0)

    def quantities(
        self, rows: Rows, marginals: list[Marginals], weight: Floats, by_any_logger: bool
    ) -> dict[str, Floats]:
        """Return a policy's "never logged" and "logged once" for each row, as `measure.py` defines them.

        Args:
            rows: A batch.
            marginals: The policy's probability of every action in those rows.
            weight: Its importance weight in each row.
            by_any_logger: Whether all the loggers' rows count, as for balanced weights, or only those of the
                row's own logger.
        """
        logger = np.full(len(rows), ANY_LOGGER) if by_any_logger else rows.logger
        never_logged = np.zeros(len(rows))
        for part in marginals:
            is_unlogged = self.times_logged(logger[part.rows, None], part.codes) == 0
            never_logged[part.rows] = part.shares.sum(axis=1, where=is_unlogged)
        is_logged_once = self.times_logged(logger, rows.action.codes) == 1
        return {"never logged": never_logged, "logged once": np.where(is_logged_once, weight, 0)}


def _pair_keys(logger: Ints | int, action: Ints) -> Hashes:
    """Pack the code of a logger and that of an action into one integer."""
    return np.asarray(((np.asarray(logger, np.int64) + 1) << 32) + action)


def _count_batch(rows: Rows) -> Counts:
    by_logger = Counts.of(_pair_keys(rows.logger, rows.action.codes), weights=rows.count)
    return by_logger + Counts.of(_pair_keys(ANY_LOGGER, rows.action.codes), weights=rows.count)
