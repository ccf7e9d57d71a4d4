"""Lengths of time, as users write them and as messages say them."""

import re
from dataclasses import dataclass
from datetime import timedelta

from offpolicy.errors import InputError, require

# Lengths of time, in seconds.
MINUTE = 60
HOUR = 3_600
DAY = 86_400
WEEK = 604_800
UNITS = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": WEEK}
"""The seconds in each unit, by its first letter."""
WINDOW = re.compile(r"(\d+\.?\d*) ?(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?|)")
"""A written window: a number, and a unit that may be empty."""


@dataclass(frozen=True)
class Window:
    """The length of time after a decision within which its outcomes may come."""

    length: float
    """The length in seconds or, without a unit, in the units of the log's own times."""
    has_unit: bool
    """Whether a unit was given. A window without one is for times that are plain numbers, such as days."""

    @staticmethod
    def of(given: str | float | timedelta) -> "Window":
        """Read a window such as `30m` or `7d`, a plain number, or a `timedelta`."""
        if isinstance(given, timedelta):
            window = Window(given.total_seconds(), has_unit=True)
        elif written := WINDOW.fullmatch(str(given).strip().lower()):
            number, unit = written.groups()
            window = Window(float(number) * UNITS.get(unit[:1], 1), has_unit=bool(unit))
        else:
            raise InputError(f'--window: "{given}" is not a length of time. Write it as 30m, 12h or 7d.')
        require(window.length >= 0, "--window cannot be negative.")
        return window


def in_words(seconds: float) -> str:
    """Say a length of time in the largest unit that suits it, such as "6 days" or "90 minutes"."""
    for unit, name in ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")):
        if seconds >= 2 * unit or seconds == unit:
            count = round(seconds / unit)
            return f"1 {name}" if count == 1 else f"{count:,} {name}s"
    rounded = float(f"{seconds:.2g}")
    return f"{rounded:g} seconds"
