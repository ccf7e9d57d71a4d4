"""The lift as the log grew."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from itertools import accumulate

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.cells import times
from offpolicy.evaluation.lifts import ArmLifts
from offpolicy.evaluation.measure import Period
from offpolicy.evaluation.results import Look
from offpolicy.evaluation.verdict import Judge

MOST_LOOKS = 40
LEAST_DAYS, DAY = 5, 86400


def looks_at(moments: Floats) -> Floats:
    """The times that begin a new period: each day, or each of a few different times, or else quantiles."""
    seconds = times.from_epoch(moments)
    if np.array_equal(seconds, moments) and np.ptp(moments) >= LEAST_DAYS * DAY:
        moments = moments // DAY * DAY
    starts = np.unique(moments)
    if len(starts) > MOST_LOOKS:
        starts = np.unique(np.quantile(moments, np.arange(MOST_LOOKS) / MOST_LOOKS, method="lower"))
    return np.asarray(starts[1:])


def timeline(judge: Judge, periods: Mapping[int, Period]) -> list[Look]:
    looks = []
    for so_far in accumulate(periods[number] for number in sorted(periods)):
        lifts = replace(judge.lifts, sums=so_far.sums)
        absent = isinstance(lifts, ArmLifts) and not lifts.everyone[lifts.arm]
        lift = None if absent else replace(judge, lifts=lifts).main_lift
        found = lift and judge.compare("", lift)
        rows = int(so_far.sums.rows.sum())
        looks.append(
            Look(_shown(so_far.end), rows, *((found.lift, found.lift_interval) if found else (None, None)))
        )
    return looks


def _shown(time: float) -> str | float:
    (seconds,) = times.from_epoch(np.array([time]))
    if np.isnan(seconds):
        return time
    return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None).isoformat(timespec="seconds")
