"""What the numbers in a log's time column mean."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.cells import times
from offpolicy.data.durations import in_words


@dataclass(frozen=True)
class Clock:
    """Turns a log's times into moments: seconds since 1970 if they are dates, and else the plain numbers."""

    is_dated: bool = False
    per_second: float = 1.0
    """How many of the column's units make a second."""
    is_digits: bool = False
    """Whether a time is a date written as one number, such as 20240331."""

    @staticmethod
    def of(time: Floats) -> "Clock":
        """Recognise the clock from a sample of the times."""
        middle = np.quantile(time, [0.5], method="lower")
        (seconds,) = times.from_epoch(middle)
        if np.isnan(seconds):
            return Clock()
        if middle[0] < seconds:
            is_digits = bool(np.isfinite(times.from_epoch(time)).all())
            return Clock(is_digits, is_digits=is_digits)
        return Clock(True, float(round(middle[0] / seconds)))

    def moments(self, time: Floats) -> Floats:
        """Return the moment of each time."""
        if self.is_digits:
            return np.nan_to_num(times.from_epoch(time))
        return time if self.per_second == 1 else time / self.per_second

    def times(self, moments: Floats) -> Floats:
        """Return the time, as the log writes it, of each moment."""
        if self.is_digits:
            return np.array([float(f"{datetime.fromtimestamp(moment, UTC):%Y%m%d}") for moment in moments])
        return moments * self.per_second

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
