"""The report's plots, as inline SVG. They are drawn at a phone's width, and their text stays text."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import numpy as np
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from offpolicy.data.arrays import Floats
from offpolicy.evaluation.measure import WEIGHT_EDGES
from offpolicy.evaluation.results import Interval, Look
from offpolicy.learning.results import Point
from offpolicy.reporting.wording import printable, shortened

P = ParamSpec("P")
OURS, THEIRS, INK = "#1f5fbf", "#8a919c", "#222831"
WIDTH = 5.0
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "offpolicy",
    "text.parse_math": False,
    "text.usetex": False,
    "font.family": "sans-serif",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": THEIRS,
    "axes.axisbelow": True,
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Mark:
    name: str
    value: float
    interval: Interval | None
    text: str
    ours: bool = False


def _plot(draw: Callable[Concatenate[Axes, P], float]) -> Callable[P, Markup]:
    """`draw` returns the height that it needs, in inches."""

    @wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> Markup:
        with rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text, not ours
            figure, written = Figure(layout="constrained"), io.StringIO()
            figure.set_size_inches(WIDTH, draw(figure.add_subplot(), *args, **kwargs))
            figure.savefig(
                written, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
            )
        return Markup("<svg" + written.getvalue().partition("<svg")[2])

    return render


def _label(name: str, most: int = 22) -> str:
    return shortened(printable(name).replace("\n", " "), most)


def _percent(share: float, _: object = None) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def _rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), map(_label, names))
    axes.set_ylim(len(names) - 0.5, -0.7)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.grid(axis="x")


@_plot
def intervals(axes: Axes, marks: Sequence[Mark], unit: str, zero: bool = False) -> float:
    if zero:
        axes.axvline(0, color=INK, linewidth=1)
    for row, mark in enumerate(marks):
        colour = OURS if mark.ours else THEIRS
        if mark.interval:
            axes.plot(mark.interval, [row, row], color=colour, linewidth=3, solid_capstyle="butt")
        axes.plot(mark.value, row, "o", color=OURS if mark.ours else INK)
        axes.annotate(mark.text, (mark.value, row), (0, 6), textcoords="offset points", ha="center", size=9)
    _rows(axes, [mark.name for mark in marks])
    axes.margins(x=0.1)
    axes.set_xlabel(unit)
    return 0.65 + 0.4 * len(marks)


@_plot
def shares(axes: Axes, names: Sequence[str], series: Mapping[str, Sequence[float]], unit: str) -> float:
    """Of two series, the last is ours."""
    height = 0.75 / len(series)
    for k, (title, values) in enumerate(series.items()):
        places = np.arange(len(names)) + (k - (len(series) - 1) / 2) * height
        bars = axes.barh(places, values, height, label=title, color=OURS if k == len(series) - 1 else THEIRS)
        axes.bar_label(bars, [_percent(round(value, 3)) for value in values], padding=2, size=8)
    _rows(axes, names)
    axes.margins(x=0.12)
    axes.xaxis.set_major_formatter(_percent)
    axes.set_xlabel(unit)
    if len(series) > 1:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return 0.55 + 0.25 * len(series) + (0.1 + 0.14 * len(series)) * len(names)


@_plot
def weights(axes: Axes, counts: Sequence[float]) -> float:
    """The first bin holds the rows that the policy would all but never repeat."""
    filled = np.array(counts) / sum(counts)
    last = max(int(np.flatnonzero(filled)[-1]), 13)
    places = np.log10(WEIGHT_EDGES[0]) + (np.arange(last + 1) - 0.5) / 4
    places[0] -= 0.5
    axes.bar(places, filled[: last + 1], 0.22, color=[THEIRS, *[OURS] * last])
    powers = range(-2, int(places[-1]) + 1)
    axes.set_xticks([places[0], *powers], ["≈ 0", *(f"{10.0**power:,g}" for power in powers)])
    axes.yaxis.set_major_formatter(_percent)
    axes.set(xlabel="importance weight", ylabel="share of rows")
    axes.grid(axis="y")
    return 2.3


@_plot
def curve(axes: Axes, points: Sequence[Point]) -> float:
    axes.plot([one.epoch for one in points], [one.validation_fit for one in points], "o-", color=OURS, ms=3)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="epoch", ylabel="validation log-likelihood")
    axes.grid()
    return 2.4


@_plot
def timeline(axes: Axes, looks: Sequence[Look]) -> float:
    """The first looks are very wide, and would squeeze the later ones flat, so they may run off the plot."""
    looks = [one for one in looks if one.lift_interval]
    is_dated = isinstance(looks[0].time, str)
    when = np.array([one.time for one in looks], "datetime64[s]" if is_dated else float)
    lift, (low, high) = (
        np.array([one.lift for one in looks]),
        np.array([one.lift_interval for one in looks]).T,
    )
    axes.fill_between(when, low, high, color=OURS, alpha=0.2, linewidth=0)
    axes.plot(when, lift, "o-", color=OURS, ms=3)
    axes.axhline(0, color=INK, linewidth=1)
    later = len(looks) // 5
    axes.set_ylim(
        np.array([min(low[later:].min(), 0), max(high[later:].max(), 0)])
        + 0.1 * (high[-1] - low[-1] + 1e-12) * np.array([-1, 1])
    )
    if is_dated:
        axes.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(ticks))
    axes.set(xlabel="rows up to this time", ylabel="lift")
    axes.grid()
    return 2.6


@_plot
def item_map(axes: Axes, names: Sequence[str], points: Floats) -> float:
    """Names come in order of importance; one is left out if it would cover an earlier one."""
    points = (points - points.min(axis=0)) / (np.ptp(points, axis=0) + 1e-12)
    axes.plot(*points.T, "o", color=OURS, alpha=0.35, ms=3, mew=0)
    taken: list[tuple[float, float, float]] = []
    for name, (x, y) in zip(names, points, strict=True):
        label = _label(name, 18)
        half = 0.01 * len(label) + 0.005
        if len(taken) < 45 and all(abs(x - a) > half + w or abs(y - b) > 0.04 for a, b, w in taken):
            taken.append((x, y, half))
            axes.text(x, y + 0.008, label, size=8, ha="center", color=INK)
    axes.set(xlim=(-0.12, 1.12), ylim=(-0.03, 1.06))
    axes.set_axis_off()
    return 4.4
