"""When each logger ran, and which of them are still in use."""

from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Bools, Floats, Ints

MISSED_ROWS = 10
"""An absence means something only if the logger would have written this many rows at its usual share."""
SHORT_LIFE = 0.2
"""A version is short-lived if at most this share of the log was written while it ran."""
LEAST_RUN = 3


@dataclass(frozen=True)
class Lifetimes:
    """For each logger, the first and the last tick of a calendar in which it ran, counted from 0.

    A logger that was there from the start has a first tick of -1. One that is still in use has a last tick
    beyond the calendar's.
    """

    first: Ints
    last: Ints
    rows: Floats
    """The decisions of all loggers in each tick."""

    @staticmethod
    def of(table: Floats) -> "Lifetimes":
        """Find them from the rows of each logger in each tick."""
        rows = table.sum(axis=1)
        first = [-1 if _was_there_from_the_start(own, rows) else np.argmax(own > 0) for own in table.T]
        from_end = [
            -1 if _was_there_from_the_start(own[::-1], rows[::-1]) else np.argmax(own[::-1] > 0)
            for own in table.T
        ]
        return Lifetimes(np.array(first), len(rows) - 1 - np.array(from_end), rows)

    @property
    def in_use(self) -> Bools:
        """Say for each logger whether it still runs at the end of the log."""
        return self.last >= len(self.rows)

    @property
    def changes(self) -> Ints:
        """Return the ticks in which some logger began or ended."""
        ends = np.concatenate([self.first, self.last])
        return np.unique(ends[(ends >= 0) & (ends < len(self.rows))])

    def running(self, ticks: Ints) -> Bools:
        """Say for each of these ticks and each logger whether it ran at some time in the tick."""
        return np.asarray((self.first <= ticks[:, None]) & (ticks[:, None] <= self.last))

    def throughout(self, first: Ints, last: Ints) -> Bools:
        """Say for each stretch of ticks and each logger whether it ran from before it until after it."""
        return np.asarray((self.first < first[:, None]) & (last[:, None] < self.last))

    @property
    def recent_run(self) -> Bools:
        """Mark the short-lived versions that follow one another up to the end of the log, if several do.

        A model that is retrained every day has too few rows in each version, so the run counts as one.
        """
        before = np.append(0, np.cumsum(self.rows))
        began, ended = before[self.first.clip(min=0)], before[(self.last + 1).clip(max=len(self.rows))]
        is_short = ended - began <= SHORT_LIFE * before[-1]
        run = is_short & self.in_use
        while run.any():
            handed_over = is_short & ~run & (ended >= began[run].min() - (ended - began) / 2)
            if not handed_over.any():
                break
            run |= handed_over
        return np.asarray(run & ((run & ~self.in_use).sum() >= LEAST_RUN - 1))


def _was_there_from_the_start(own: Floats, rows: Floats) -> bool:
    """Say whether a logger's absence at the start is no more than chance or its own pauses explain.

    Where whole hours or days go to one arm, each arm is away for long stretches while it is in use.
    """
    active = np.flatnonzero(own)
    if not len(active):
        return True
    before = np.append(0, np.cumsum(rows))
    absence = before[active[0]]
    longest_pause = (before[active[1:]] - before[active[:-1] + 1]).max(initial=0)
    share = own.sum() / (before[active[-1] + 1] - absence)
    return bool(share * absence < MISSED_ROWS or absence <= 2 * longest_pause)
