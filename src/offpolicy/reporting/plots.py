"""The report's plots, as inline SVG. They are drawn at a phone's width, and their text stays text."""

import io
import re
import textwrap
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
from offpolicy.data.notices import printable
from offpolicy.evaluation.measuring.measure import WEIGHT_EDGES
from offpolicy.evaluation.results import Interval, Look
from offpolicy.learning.results import Point
from offpolicy.reporting.wording import labels

P = ParamSpec("P")
OURS, THEIRS, INK, RULE = "#1f5fbf", "#8a919c", "#222831", "#e6e8eb"
THEMED = {OURS: "var(--ours)", THEIRS: "var(--theirs)", INK: "var(--ink)", RULE: "var(--rule)"}
"""The page gives these their colours, for a light or a dark theme."""
LINE_LETTERS, LINES = 24, 3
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
    "grid.color": RULE,
    "figure.facecolor": "none",
    "axes.facecolor": "none",
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Mark:
    name: str
    value: float
    interval: Interval | None
    text: str
    ours: bool = False


def _themed(tag: re.Match[str]) -> str:
    return re.sub("(?<=: )#[0-9a-f]{6}", lambda colour: THEMED.get(colour[0], colour[0]), tag[0])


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
        return Markup(re.sub("<[^>]*>", _themed, "<svg" + written.getvalue().partition("<svg")[2]))

    return render


def _labels(names: Sequence[str], most: int) -> list[str]:
    return labels([printable(name).replace("\n", " ") for name in names], most)


def _percent(share: float, _: object = None) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def _rows(axes: Axes, names: Sequence[str]) -> float:
    """Returns the height that the tallest name needs, in inches."""
    wrapped = [textwrap.wrap(name, LINE_LETTERS) for name in _labels(names, LINES * LINE_LETTERS)]
    axes.set_yticks(range(len(names)), map("\n".join, wrapped))
    axes.set_ylim(len(names) - 0.5, -0.7)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.grid(axis="x")
    return 0.08 + 0.17 * max(map(len, wrapped))


@_plot
def intervals(
    axes: Axes, marks: Sequence[Mark], unit: str, zero: bool = False, percent: bool = False
) -> float:
    if percent:
        axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    if zero:
        axes.axvline(0, color=INK, linewidth=1)
    for row, mark in enumerate(marks):
        colour = OURS if mark.ours else THEIRS
        if mark.interval:
            axes.plot(mark.interval, [row, row], color=colour, linewidth=3, solid_capstyle="butt")
        axes.plot(mark.value, row, "o", color=OURS if mark.ours else INK)
        axes.annotate(mark.text, (mark.value, row), (0, 6), textcoords="offset points", ha="center", size=9)
    tallest = _rows(axes, [mark.name for mark in marks])
    axes.margins(x=0.1)
    axes.set_xlabel(unit)
    return 0.65 + max(tallest, 0.4) * len(marks)


@_plot
def shares(axes: Axes, names: Sequence[str], series: Mapping[str, Sequence[float]], unit: str) -> float:
    """Of two series, the last is ours."""
    height = 0.75 / len(series)
    for k, (title, values) in enumerate(series.items()):
        places = np.arange(len(names)) + (k - (len(series) - 1) / 2) * height
        bars = axes.barh(places, values, height, label=title, color=OURS if k == len(series) - 1 else THEIRS)
        axes.bar_label(bars, [_percent(round(value, 3)) for value in values], padding=2, size=8)
    tallest = _rows(axes, names)
    axes.margins(x=0.12)
    axes.xaxis.set_major_formatter(_percent)
    axes.set_xlabel(unit)
    if len(series) > 1:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return 0.55 + 0.25 * len(series) + max(tallest, 0.1 + 0.14 * len(series)) * len(names)


@_plot
def weights(axes: Axes, counts: Sequence[float]) -> float:
    """The first bin holds the rows that the policy would all but never repeat."""
    filled = np.array(counts) / sum(counts)
    last = max(int(np.flatnonzero(filled)[-1]), 13)
    places = np.log10(WEIGHT_EDGES[0]) + (np.arange(last + 1) - 0.5) / 4
    places[0] -= 0.5
    axes.bar(places[:1], filled[:1], 0.22, color=THEIRS, label="the policy would act otherwise")
    axes.bar(places[1:], filled[1 : last + 1], 0.22, color=OURS, label="rows that count")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0, fontsize=9)
    powers = range(-2, int(places[-1]) + 1)
    axes.set_xticks([places[0], *powers], ["≈ 0", *(f"{10.0**power:,g}" for power in powers)])
    axes.yaxis.set_major_formatter(_percent)
    axes.set(xlabel="importance weight", ylabel="share of rows")
    axes.grid(axis="y")
    return 2.55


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
    for label, (x, y) in zip(_labels(names, 20), points, strict=True):
        half = 0.01 * len(label) + 0.005
        if len(taken) < 45 and all(abs(x - a) > half + w or abs(y - b) > 0.04 for a, b, w in taken):
            taken.append((x, y, half))
            axes.text(x, y + 0.008, label, size=8, ha="center", color=INK)
    axes.set(xlim=(-0.12, 1.12), ylim=(-0.03, 1.06))
    axes.set_axis_off()
    return 4.4
