"""What the numbers in a log's time column mean."""

from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.cells import times
from offpolicy.data.durations import DAY, in_words

SERIAL_DAYS = (40_000, 55_000)
"""The years from 2009 to 2050, as a spreadsheet counts days."""


@dataclass(frozen=True)
class Clock:
    """Turns a log's times into moments: seconds since 1970 if they are dates, and else the plain numbers."""

    is_dated: bool = False
    per_second: float = 1.0
    """How many of the column's units make a second."""
    origin: float = 0.0
    """How the column writes the start of 1970."""

    @staticmethod
    def of(time: Floats) -> "Clock":
        """Recognise the clock from a sample of the times."""
        if SERIAL_DAYS[0] < time.min() and time.max() < SERIAL_DAYS[1]:
            return Clock(True, 1 / DAY, times.SERIAL_OF_1970)
        middle = np.quantile(time, [0.5], method="lower")
        (seconds,) = times.from_epoch(middle)
        if np.isnan(seconds):
            return Clock()
        return Clock(True, float(round(middle[0] / seconds)))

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
        """Say a moment for a message."""
        shown = self.shown(moment)
        return (
            shown.removesuffix("T00:00:00").replace("T", " ") if isinstance(shown, str) else f"time {shown:g}"
        )

    def length_in_words(self, length: float) -> str:
        """Say a length of time for a message."""
        return in_words(length) if self.is_dated else f"{length:,.4g} steps of time"
