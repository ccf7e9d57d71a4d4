"""A date as features that carry into the future: the hour, the weekday, and its age at the decision."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Column, Floats
from offpolicy.data.cells.parse import DateKind, Kind

TIME = "\0time"
"""The name under which the decisions' times come with the features."""
PART = "\x1f"
"""Joins a date's name to that of one of its parts."""
HOUR, DAY = 3600, 86400
WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
FIRST_MONDAY = 4 * DAY
CLOCK_PARTS = ("hour", "sine", "cosine", "hour of the week")
"""In UTC. The last lets a model find a weekend that begins at another zone's midnight."""
TREND = 0.98
"""A column that correlates so with the time is the time in other words."""


def follows_time(values: Floats, time: Floats) -> bool:
    known = np.isfinite(values) & np.isfinite(time)
    if known.sum() < 20 or not np.ptp(values[known]) or not np.ptp(time[known]):
        return False
    return bool(abs(np.corrcoef(values[known], time[known])[0, 1]) > TREND)


@dataclass(frozen=True)
class Dated:
    name: str
    kind: DateKind
    parts: tuple[str, ...]

    @staticmethod
    def fit(name: str, kind: DateKind, features: Mapping[str, Floats], trend: bool) -> "Dated":
        """With `trend`, the date itself is a part: for a model that is used on these days alone."""
        moment, time = features[name], features.get(TIME)
        parts = ["weekday", *(CLOCK_PARTS if len(np.unique(moment[~np.isnan(moment)] % DAY)) > 1 else ())]
        if time is not None and np.nanmax(np.abs(np.append(time - moment, 0))) > 0:
            parts += [] if follows_time(time - moment, time) else ["age", "log age"]
        return Dated(name, kind, (*parts, *(["trend"] if trend else [])))

    @property
    def is_aged(self) -> bool:
        return "age" in self.parts

    @property
    def kinds(self) -> dict[str, Kind]:
        return {self.name + PART + part: "category" if part == "weekday" else "number" for part in self.parts}

    def derive(self, features: Mapping[str, Floats]) -> dict[str, Floats | Column]:
        moment = features[self.name]
        week, empty = (moment - FIRST_MONDAY) % (7 * DAY), np.isnan(moment)
        angle, age = 2 * np.pi * week / DAY, (features.get(TIME, np.nan) - moment) / DAY
        every = {
            "weekday": pa.array(WEEKDAYS).take(
                pa.array(np.where(empty, 0, week // DAY).astype(int), mask=empty)
            ),
            "hour": week % DAY / HOUR,
            "sine": np.sin(angle),
            "cosine": np.cos(angle),
            "hour of the week": week / HOUR,
            "age": age,
            "log age": np.arcsinh(age),
            "trend": moment,
        }
        return {self.name + PART + part: every[part] for part in self.parts}
