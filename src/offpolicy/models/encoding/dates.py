"""A date as features that carry into the future: the hour, the weekday, and its age at the decision."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Column, Floats
from offpolicy.data.cells.kinds import DateKind, Kind

TIME = "\0time"
"""The name under which the decisions' times come with the features."""
PART = "\x1f"
"""The separator between a date's name and that of one of its parts."""
HOUR = 3600
"""An hour in seconds."""
DAY = 86400
"""A day in seconds."""
WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
"""The values of the weekday part."""
FIRST_MONDAY = 4 * DAY
"""The start of the first Monday of 1970, in seconds."""
CLOCK_PARTS = ("hour", "sine", "cosine", "hour of the week")
"""The parts of a time of day, in UTC. The last can find a weekend that begins at another zone's midnight."""
TREND_CORRELATION = 0.98
"""The correlation with the time above which a column is just the time in other words."""


def follows_time(values: Floats, time: Floats) -> bool:
    """Say whether a column is so correlated with the time that later rows will be outside its range."""
    known = np.isfinite(values) & np.isfinite(time)
    if known.sum() < 20 or not np.ptp(values[known]) or not np.ptp(time[known]):
        return False
    return bool(abs(np.corrcoef(values[known], time[known])[0, 1]) > TREND_CORRELATION)


@dataclass(frozen=True)
class DateEncoder:
    """Turns one column of dates into several features, its parts.

    Attributes:
        name: The column's name.
        kind: How its cells are read.
        parts: The names of the parts that it gives.
    """

    name: str
    kind: DateKind
    parts: tuple[str, ...]

    @staticmethod
    def fit(name: str, kind: DateKind, features: Mapping[str, Floats], trend: bool) -> "DateEncoder":
        """Choose the parts that vary in these rows.

        With `trend`, the date itself is a part, which suits a model that is used on these days alone.
        """
        seconds = features[name]
        parts = ["weekday"]
        times_of_day = np.unique(seconds[~np.isnan(seconds)] % DAY)
        if len(times_of_day) > 1:
            parts += CLOCK_PARTS
        decision_time = features.get(TIME)
        if decision_time is not None:
            age = decision_time - seconds
            if np.nanmax(np.abs(np.append(age, 0))) > 0 and not follows_time(age, decision_time):
                parts += ["age", "log age"]
        if trend:
            parts.append("trend")
        return DateEncoder(name, kind, tuple(parts))

    @property
    def is_aged(self) -> bool:
        """Whether the date's age is a part, so that the time of each decision is needed."""
        return "age" in self.parts

    @property
    def kinds(self) -> dict[str, Kind]:
        """The kind of each part, by its name as a feature."""
        return {self.name + PART + part: "category" if part == "weekday" else "number" for part in self.parts}

    def derive(self, features: Mapping[str, Floats]) -> dict[str, Floats | Column]:
        """Compute the parts, by their names as features. Those of an empty cell are empty."""
        seconds = features[self.name]
        is_empty = np.isnan(seconds)
        since_monday = (seconds - FIRST_MONDAY) % (7 * DAY)
        weekday = pa.array(np.where(is_empty, 0, since_monday // DAY).astype(int), mask=is_empty)
        angle = 2 * np.pi * since_monday / DAY
        age_in_days = (features.get(TIME, np.nan) - seconds) / DAY
        every_part = {
            "weekday": pa.array(WEEKDAYS).take(weekday),
            "hour": since_monday % DAY / HOUR,
            "sine": np.sin(angle),
            "cosine": np.cos(angle),
            "hour of the week": since_monday / HOUR,
            "age": age_in_days,
            "log age": np.arcsinh(age_in_days),
            "trend": seconds,
        }
        return {self.name + PART + part: every_part[part] for part in self.parts}
