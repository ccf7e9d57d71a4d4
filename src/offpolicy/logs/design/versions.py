"""When each logger ran, and which of them are still in use."""

from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Bools, Floats, Ints

MISSED_ROWS = 10
"""An absence means something only if the logger would have written this many rows at its usual share."""
SHORT_LIFE = 0.2
"""A version is short-lived if at most this share of the log was written while it ran."""
LEAST_RUN = 3
"""The fewest short-lived versions in a row, the one in use included, that count as one baseline."""


@dataclass(frozen=True)
class Lifetimes:
    """The ticks of a calendar, counted from 0, in which each logger ran."""

    first: Ints
    """The first tick of each logger, or -1 for one that was there from the start."""
    last: Ints
    """The last tick of each logger, or one beyond the calendar's last for a logger that is still in use."""
    rows: Floats
    """The number of decisions of all loggers in each tick."""

    @staticmethod
    def of(logger_rows: Floats) -> "Lifetimes":
        """Find the lifetimes from the numbers of decisions, with shape (ticks, loggers)."""
        rows = logger_rows.sum(axis=1)
        first = np.array([_first_tick(column, rows) for column in logger_rows.T])
        last_from_end = np.array([_first_tick(column[::-1], rows[::-1]) for column in logger_rows.T])
        return Lifetimes(first=first, last=len(rows) - 1 - last_from_end, rows=rows)

    @property
    def in_use(self) -> Bools:
        """Whether each logger still runs at the end of the log."""
        return self.last >= len(self.rows)

    @property
    def changes(self) -> Ints:
        """The ticks in which some logger began or ended."""
        ends = np.concatenate([self.first, self.last])
        return np.unique(ends[(ends >= 0) & (ends < len(self.rows))])

    def running(self, ticks: Ints) -> Bools:
        """Say whether each logger ran at some time in each of these ticks, with shape (ticks, loggers)."""
        return np.asarray((self.first <= ticks[:, None]) & (ticks[:, None] <= self.last))

    def throughout(self, first: Ints, last: Ints) -> Bools:
        """Say whether each logger ran from before until after each stretch, with shape (stretches, loggers).

        `first` and `last` are the first and the last tick of each stretch.
        """
        return np.asarray((self.first < first[:, None]) & (last[:, None] < self.last))

    @property
    def recent_run(self) -> Bools:
        """Whether each logger is one of several short-lived versions that follow one another up to the end.

        A model that is retrained every day has too few rows in each version, so the run counts as one.
        """
        # Time is measured here in rows written.
        rows_before = np.append(0, np.cumsum(self.rows))
        began = rows_before[self.first.clip(min=0)]
        ended = rows_before[(self.last + 1).clip(max=len(self.rows))]
        life = ended - began
        is_short = life <= SHORT_LIFE * rows_before[-1]
        in_run = is_short & self.in_use
        while in_run.any():
            hands_over = is_short & ~in_run & (ended >= began[in_run].min() - life / 2)
            if not hands_over.any():
                break
            in_run |= hands_over
        is_long_enough = (in_run & ~self.in_use).sum() >= LEAST_RUN - 1
        return np.asarray(in_run & is_long_enough)


def _first_tick(logger_rows: Floats, all_rows: Floats) -> int:
    """Return the tick in which a logger began, given its own and all loggers' rows in each tick.

    It is -1 if the logger's absence at the start is no more than chance or its own pauses explain. Where
    whole hours or days go to one arm, each arm is away for long stretches while it is in use.
    """
    active = np.flatnonzero(logger_rows)
    if not len(active):
        return -1
    rows_before = np.append(0, np.cumsum(all_rows))
    absence = rows_before[active[0]]
    longest_pause = (rows_before[active[1:]] - rows_before[active[:-1] + 1]).max(initial=0)
    usual_share = logger_rows.sum() / (rows_before[active[-1] + 1] - absence)
    if usual_share * absence < MISSED_ROWS or absence <= 2 * longest_pause:
        return -1
    return int(active[0])
