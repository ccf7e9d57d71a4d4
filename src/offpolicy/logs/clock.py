"""What the numbers in a log's time column mean.

A *time* is a number as the column has it, such as milliseconds since 1970. A *moment* is the same on one
scale for all logs: seconds since 1970 if the times are dates, and otherwise the column's own plain number.
"""

from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.cells import times
from offpolicy.data.durations import DAY, in_words

SERIAL_DAYS = (40_000, 55_000)
"""The years from 2009 to 2050, as a spreadsheet counts days."""


@dataclass(frozen=True)
class Clock:
    """The conversion between a log's times and moments."""

    is_dated: bool = False
    """Whether the times are dates, and not plain numbers such as steps."""
    per_second: float = 1.0
    """The number of the column's units that make a second."""
    origin: float = 0.0
    """The start of 1970, as the column writes it."""

    @staticmethod
    def of(time: Floats) -> "Clock":
        """Recognise the clock from a sample of the times."""
        if SERIAL_DAYS[0] < time.min() and time.max() < SERIAL_DAYS[1]:
            return Clock(is_dated=True, per_second=1 / DAY, origin=times.SERIAL_OF_1970)
        median = np.quantile(time, [0.5], method="lower")
        (seconds,) = times.from_epoch(median)
        if np.isnan(seconds):
            return Clock()
        return Clock(is_dated=True, per_second=float(round(median[0] / seconds)))

    def moments(self, time: Floats) -> Floats:
        """Return the moment of each time."""
        if self.origin:
            return np.round((time - self.origin) / self.per_second, 3)
        return time if self.per_second == 1 else time / self.per_second

    def times(self, moments: Floats) -> Floats:
        """Return the time, as the log writes it, of each moment."""
        return moments * self.per_second + self.origin

    def shown(self, moment: float) -> str | float:
        """Return a moment in ISO 8601 and UTC, or as the log's own plain number."""
        if not self.is_dated:
            return moment
        return str(np.datetime64(int(moment), "s"))

    def in_words(self, moment: float) -> str:
        """Write a moment for a message, as in "2024-03-31 14:05:00" or "time 250"."""
        return moment_in_words(self.shown(moment))

    def length_in_words(self, length: float) -> str:
        """Write a length of time for a message, as in "6 days" or "40 steps of time"."""
        return in_words(length) if self.is_dated else f"{length:,.4g} steps of time"


def moment_in_words(shown: str | float) -> str:
    """Write a moment as `Clock.shown` gives it for a sentence. Midnight is left out."""
    if isinstance(shown, str):
        return shown.removesuffix("T00:00:00").replace("T", " ")
    return f"time {shown:g}"
