"""Lengths of time, as users write them and as messages say them."""

import re
from dataclasses import dataclass
from datetime import timedelta

from offpolicy.errors import InputError, require

MINUTE, HOUR, DAY, WEEK = 60, 3_600, 86_400, 604_800
UNITS = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": WEEK}
WINDOW = re.compile(r"(\d+\.?\d*) ?(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?|)")


@dataclass(frozen=True)
class Window:
    """How long after a decision its outcomes may come."""

    length: float
    """In seconds, if it has a unit."""
    has_unit: bool
    """A window without a unit is for times that are plain numbers, such as a day's number."""

    @staticmethod
    def of(given: str | float | timedelta) -> "Window":
        """Read a window such as `30m` or `7d`."""
        if isinstance(given, timedelta):
            window = Window(given.total_seconds(), True)
        elif found := WINDOW.fullmatch(str(given).strip().lower()):
            window = Window(float(found[1]) * UNITS.get(found[2][:1], 1), bool(found[2]))
        else:
            raise InputError(f'--window: "{given}" is not a length of time. Write it as 30m, 12h or 7d.')
        require(window.length >= 0, "--window cannot be negative.")
        return window


def in_words(seconds: float) -> str:
    """Say a length of time in the largest unit that suits it, such as "6 days" or "90 minutes"."""
    for unit, name in ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")):
        if seconds >= 2 * unit or seconds == unit:
            count = round(seconds / unit)
            return f"{count:,} {name}{'s' * (count != 1)}"
    return f"{float(f'{seconds:.2g}'):g} seconds"
