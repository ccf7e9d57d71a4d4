"""The charts of a loop's page, as SVG paths in a square of 100 that is stretched to any width.

Labels are left to HTML, so that they keep their size on a phone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from offpolicy.online.status import LoopFacts, LoopPeriod

Series = Sequence[float | None]
"""A value for each point of the timeline, or None where it is not known."""
COLOURED_ACTIONS = 6
"""The number of actions that have colours of their own."""


@dataclass(frozen=True)
class Shape:
    """One path of a chart.

    Attributes:
        path: Its SVG data.
        style: Its CSS classes.
        name: Its entry in the legend, if it has one.
    """

    path: str
    style: str
    name: str = ""


@dataclass(frozen=True)
class Chart:
    """A chart over time.

    Attributes:
        title: What it shows.
        shapes: Its paths, from the back to the front.
        ticks: The labels at the top, the middle and the bottom of its axis.
    """

    title: str
    shapes: list[Shape]
    ticks: list[str]


class _Axis:
    """Places values between a bottom and a top that are round numbers, and cover 0 and all the values."""

    def __init__(self, *series: Series) -> None:
        values = [0.0, *(value for part in series for value in part if value is not None)]
        span = max(values) - min(values) or 1.0
        step = 10 ** np.floor(np.log10(span / 2))
        self.low = float(np.floor(min(values) / step) * step)
        self.high = float(max(np.ceil(max(values) / step) * step, self.low + step))

    def ticks(self, label: Callable[[float], str] = "{:,.10g}".format) -> list[str]:
        """Return the labels of the top, the middle and the bottom."""
        return [label(round(value, 12)) for value in (self.high, (self.high + self.low) / 2, self.low)]

    def _runs(self, values: Series) -> list[list[str]]:
        """Return the corners of each run of known values. Each value is a step as wide as its stretch."""
        width = 100 / len(values)
        runs = []
        for is_known, members in groupby(enumerate(values), lambda member: member[1] is not None):
            corners = []
            for index, value in members if is_known else ():
                y = 100 * (self.high - (value or 0)) / (self.high - self.low)
                corners += [f"{index * width:.2f},{y:.2f}", f"{(index + 1) * width:.2f},{y:.2f}"]
            runs += [corners] if corners else []
        return runs

    def line(self, values: Series) -> str:
        """Return the path of a line, with gaps where no value is known."""
        return " ".join("M" + " ".join(run) for run in self._runs(values))

    def band(self, lows: Series, highs: Series) -> str:
        """Return the path of the area between two series, which have the same gaps."""
        runs = zip(self._runs(lows), self._runs(highs), strict=True)
        return " ".join("M" + " ".join([*low, *reversed(high)]) + "Z" for low, high in runs)


def charts_of(status: LoopFacts) -> list[Chart]:
    """Return the charts that a status has anything to show in."""
    timeline = status.timeline
    if not timeline:
        return []
    actions = _coloured_actions(status)
    charts = []
    if any(period.lift_interval for period in timeline):
        charts.append(_lift(timeline))
    charts.append(_decisions(status))
    if status.settled:
        charts.append(_rewards("Mean reward", {"": [period.mean_reward for period in timeline]}))
    charts.append(_action_shares(timeline, actions))
    if status.settled:
        means = {action: [_mean_reward(period, action) for period in timeline] for action in actions}
        charts.append(_rewards("Mean reward by action", means))
    return charts


def _coloured_actions(status: LoopFacts) -> list[str]:
    """Choose the actions to draw: the most taken of late, and the most taken of all."""
    latest = list(status.timeline[-1].actions)[: COLOURED_ACTIONS // 2]
    return sorted(list(dict.fromkeys([*latest, *status.actions]))[:COLOURED_ACTIONS])


def _mean_reward(period: LoopPeriod, action: str) -> float | None:
    """Return an action's mean reward in a stretch, unless it has too few decisions to be more than noise."""
    facts = period.actions.get(action)
    return facts.mean_reward if facts and facts.settled >= min(100, period.settled / 10) else None


def _lift(timeline: Sequence[LoopPeriod]) -> Chart:
    lows = [period.lift_interval and period.lift_interval[0] for period in timeline]
    highs = [period.lift_interval and period.lift_interval[1] for period in timeline]
    lifts = [period.lift_interval and period.lift for period in timeline]
    later = len(timeline) // 4  # the first intervals are so wide that they would flatten the rest
    axis = _Axis(lows[later:], highs[later:], lifts[later:])
    shapes = [
        Shape(axis.band(lows, highs), "area faint c0", "95% interval"),
        Shape(axis.line([0.0]), "line zero", "baseline"),
        Shape(axis.line(lifts), "line c0", "lift"),
    ]
    return Chart("Lift so far", shapes, axis.ticks())


def _decisions(status: LoopFacts) -> Chart:
    totals = [float(period.decisions) for period in status.timeline]
    learners = [period.decisions * period.share for period in status.timeline]
    axis = _Axis(totals)
    shapes = [Shape(axis.band([0.0] * len(totals), learners), "area c0", "learner")]
    if status.baseline:
        shapes.append(Shape(axis.band(learners, totals), "area rest", "baseline"))
    return Chart("Decisions", shapes, axis.ticks())


def _rewards(title: str, means: dict[str, list[float | None]]) -> Chart:
    axis = _Axis(*means.values())
    lines = enumerate(means.items())
    return Chart(
        title, [Shape(axis.line(values), f"line c{n}", name) for n, (name, values) in lines], axis.ticks()
    )


def _action_shares(timeline: Sequence[LoopPeriod], actions: Sequence[str]) -> Chart:
    axis = _Axis([1.0])
    below = np.zeros(len(timeline))
    shapes = []
    for colour, action in enumerate(actions):
        above = below + [
            period.actions[action].share if action in period.actions else 0 for period in timeline
        ]
        shapes.append(Shape(axis.band(below.tolist(), above.tolist()), f"area c{colour}", action))
        below = above
    if below.min() < 0.999:
        shapes.append(Shape(axis.band(below.tolist(), [1.0] * len(below)), "area rest", "others"))
    return Chart("Traffic by action", shapes, axis.ticks(lambda share: f"{share:.0%}"))
