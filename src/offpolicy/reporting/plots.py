"""Draw the report's plots as inline SVG. They have a phone's width, and their text stays text."""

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
from offpolicy.evaluation.results import FrontierPoint, Interval, TimelinePoint
from offpolicy.learning.results import CurvePoint
from offpolicy.reporting.wording import labels

P = ParamSpec("P")
POLICY_COLOUR = "#1f5fbf"
BASELINE_COLOUR = "#8a919c"
TEXT_COLOUR = "#222831"
GRID_COLOUR = "#e6e8eb"
THEMED = {
    POLICY_COLOUR: "var(--ours)",
    BASELINE_COLOUR: "var(--theirs)",
    TEXT_COLOUR: "var(--ink)",
    GRID_COLOUR: "var(--rule)",
}
"""The CSS variable that replaces each colour, so that a plot follows the light or the dark theme."""
LINE_LETTERS = 30
LINES = 3
"""The name of a row is wrapped into at most so many lines, of `LINE_LETTERS` letters each."""
WIDTH = 4.2
"""The width of every plot, in inches. On a phone's screen its text is then about 12 pixels high."""
LINE_HEIGHT = 0.19
"""The height of a line of text, in inches."""
ROUND_STEPS = (1, 2, 5, 10)
"""The distances between an axis's ticks, but for a power of ten."""
MOST_MAP_LABELS = 30
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "offpolicy",
    "text.parse_math": False,
    "text.usetex": False,
    "font.family": "sans-serif",
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": BASELINE_COLOUR,
    "axes.axisbelow": True,
    "grid.color": GRID_COLOUR,
    "figure.facecolor": "none",
    "axes.facecolor": "none",
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), TEXT_COLOUR),
    "legend.frameon": False,
    "legend.handlelength": 1.2,
    "legend.columnspacing": 1.0,
    "legend.borderaxespad": 0,
}


@dataclass(frozen=True)
class Mark:
    """One row of a plot of intervals.

    Attributes:
        name: The row's name.
        value: Where the dot lies.
        interval: The ends of the bar, if there is one.
        text: The figure that is written beside the name.
        is_stressed: Whether it is drawn in the policy's colour.
    """

    name: str
    value: float
    interval: Interval | None
    text: str
    is_stressed: bool = False


def _themed(tag: re.Match[str]) -> str:
    """Replace the colours in one SVG tag by the page's variables."""
    return re.sub("(?<=: )#[0-9a-f]{6}", lambda colour: THEMED.get(colour[0], colour[0]), tag[0])


def _plot(draw: Callable[Concatenate[Axes, P], float]) -> Callable[P, Markup]:
    """Turn a function that draws on some axes into one that returns SVG.

    The function returns the height that its plot needs, in inches.
    """

    @wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> Markup:
        written = io.StringIO()
        with rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text, not ours
            figure = Figure(layout="constrained")
            height = draw(figure.add_subplot(), *args, **kwargs)
            figure.set_size_inches(WIDTH, height)
            no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
            figure.savefig(written, format="svg", metadata=no_metadata)
        svg = "<svg" + written.getvalue().partition("<svg")[2]
        return Markup(re.sub("<[^>]*>", _themed, svg))

    return render


def _labels(names: Sequence[str], most: int) -> list[str]:
    return labels([printable(name).replace("\n", " ") for name in names], most)


def _percent(share: float, _: object = None) -> str:
    """Format a share in per cent, with two significant digits. It also serves as a tick formatter."""
    rounded = float(f"{100 * share:.2g}")
    return f"{rounded:g}%"


def _name_rows(axes: Axes, names: Sequence[str], height: float) -> Floats:
    """Write each name above a strip of this height in inches, so that the drawing has the whole width.

    The vertical axis is then in inches from the top. Return where each strip begins.
    """
    tops = []
    depth = 0.0
    for name in _labels(names, LINES * LINE_LETTERS - 20):
        lines = textwrap.wrap(name, LINE_LETTERS) or [""]
        depth += 0.08 + LINE_HEIGHT * len(lines)
        axes.text(0, depth - 0.02, "\n".join(lines), transform=axes.get_yaxis_transform(), va="bottom")
        tops.append(depth)
        depth += height
    axes.set_ylim(depth + 0.05, 0)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=ROUND_STEPS))
    return np.array(tops)


def _set_titles(axes: Axes, across: str, upwards: str = "") -> None:
    axes.set(xlabel=textwrap.fill(printable(across), 40), ylabel=textwrap.fill(printable(upwards), 24))


def _in_percent(share: float, _: object = None) -> str:
    return f"{round(100 * share, 8):g}%"


@_plot
def intervals(axes: Axes, marks: Sequence[Mark], axis_title: str, shows_zero: bool = False) -> float:
    """Draw estimates with their intervals, one in each row. With `shows_zero`, a line marks no change."""
    strip = 0.2
    tops = _name_rows(axes, [mark.name for mark in marks], strip)
    for top, mark in zip(tops, marks, strict=True):
        middle = top + strip / 2
        colour = POLICY_COLOUR if mark.is_stressed else BASELINE_COLOUR
        axes.axhline(middle, color=GRID_COLOUR, linewidth=1, zorder=0)
        if shows_zero:
            axes.plot([0, 0], [top, top + strip], color=TEXT_COLOUR, linewidth=1)
        if mark.interval:
            axes.plot(mark.interval, [middle, middle], color=colour, linewidth=3, solid_capstyle="butt")
        axes.plot(mark.value, middle, "o", color=POLICY_COLOUR if mark.is_stressed else TEXT_COLOUR)
        axes.text(1, top - 0.02, mark.text, transform=axes.get_yaxis_transform(), ha="right", va="bottom")
    axes.margins(x=0.1)
    _set_titles(axes, axis_title)
    return 0.65 + axes.get_ylim()[0]


@_plot
def shares(axes: Axes, names: Sequence[str], series: Mapping[str, Sequence[float]], axis_title: str) -> float:
    """Draw each name's share in one or two series, as bars. The last series has the policy's colour."""
    tops = _name_rows(axes, names, LINE_HEIGHT * len(series))
    for index, (title, values) in enumerate(series.items()):
        colour = POLICY_COLOUR if index == len(series) - 1 else BASELINE_COLOUR
        bars = axes.barh(
            tops + (index + 0.5) * LINE_HEIGHT, values, 0.8 * LINE_HEIGHT, label=title, color=colour
        )
        axes.bar_label(bars, [_percent(round(value, 3)) for value in values], padding=3)
    axes.margins(x=0.18)
    axes.xaxis.set_major_formatter(_percent)
    _set_titles(axes, axis_title)
    if len(series) > 1:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return 0.35 + 0.3 * len(series) + axes.get_ylim()[0]


@_plot
def frontier(
    axes: Axes,
    points: Sequence[FrontierPoint],
    policy: tuple[float, float] | None,
    reward: str,
    in_percent: bool,
) -> float:
    """Draw what each budget buys with targeting and without, and the policy's own cost and value."""
    spent = [point.spent for point in points]
    low, high = np.array([point.interval for point in points]).T
    values = np.array([(point.value, point.untargeted) for point in points], float)
    axes.fill_between(spent, low, high, color=POLICY_COLOUR, alpha=0.15, linewidth=0)
    axes.plot(spent, values[:, 0], "o-", color=POLICY_COLOUR, ms=3, label="targeted")
    axes.plot(spent, values[:, 1], "--", color=BASELINE_COLOUR, linewidth=2, label="untargeted")
    if policy:
        axes.plot(*policy, "D", color=TEXT_COLOUR, label="this policy")
    if in_percent:
        axes.yaxis.set_major_formatter(_in_percent)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=ROUND_STEPS))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    _set_titles(axes, "cost a decision", reward)
    axes.grid()
    return 3.5


@_plot
def weights(axes: Axes, counts: Sequence[float]) -> float:
    """Draw the histogram of importance weights, from the counts between `WEIGHT_EDGES`.

    The first bin holds the rows whose action the policy would all but never take.
    """
    filled = np.array(counts) / sum(counts)
    last = max(int(np.flatnonzero(filled)[-1]), 13)
    places = np.log10(WEIGHT_EDGES[0]) + (np.arange(last + 1) - 0.5) / 4
    places[0] -= 0.5
    axes.bar(places[:1], filled[:1], 0.22, color=BASELINE_COLOUR, label="the policy would act otherwise")
    axes.bar(places[1:], filled[1 : last + 1], 0.22, color=POLICY_COLOUR, label="rows that count")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1))
    powers = range(-1, int(places[-1]) + 1, 1 if places[-1] < 3 else 2)
    axes.set_xticks([places[0], *powers], ["≈ 0", *(f"{10.0**power:,g}" for power in powers)])
    axes.yaxis.set_major_formatter(_percent)
    axes.set(xlabel="importance weight", ylabel="share of rows")
    axes.grid(axis="y")
    return 2.8


@_plot
def learning_curve(axes: Axes, points: Sequence[CurvePoint]) -> float:
    """Draw the validation log-likelihood after each epoch."""
    epochs = [point.epoch for point in points]
    likelihoods = [point.validation_fit for point in points]
    axes.plot(epochs, likelihoods, "o-", color=POLICY_COLOUR, ms=3)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="epoch", ylabel="validation log-likelihood")
    axes.grid()
    return 2.4


@_plot
def timeline(axes: Axes, looks: Sequence[TimelinePoint], factor: float, title: str) -> float:
    """Draw the lift and its anytime-valid band as the log grew, both multiplied by `factor`."""
    looks = [look for look in looks if look.lift_interval]
    is_dated = isinstance(looks[0].time, str)
    when = np.array([look.time for look in looks], "datetime64[s]" if is_dated else float)
    lift = factor * np.array([look.lift for look in looks])
    low, high = np.sort(factor * np.array([look.lift_interval for look in looks])).T
    axes.fill_between(when, low, high, color=POLICY_COLOUR, alpha=0.2, linewidth=0)
    axes.plot(when, lift, "o-", color=POLICY_COLOUR, ms=3)
    axes.axhline(0, color=TEXT_COLOUR, linewidth=1)
    # The first intervals are very wide, and would squeeze the later ones flat, so they may run off the plot.
    later = slice(len(looks) // 5, None)
    margin = 0.1 * (high[-1] - low[-1] + 1e-12)
    axes.set_ylim(min(low[later].min(), 0) - margin, max(high[later].max(), 0) + margin)
    if is_dated:
        ticks = AutoDateLocator(minticks=2, maxticks=5)
        axes.xaxis.set_major_locator(ticks)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(ticks))
    axes.set(xlabel="rows up to this time", ylabel=title)
    axes.grid()
    return 2.6


@_plot
def item_map(axes: Axes, names: Sequence[str], points: Floats) -> float:
    """Draw items as points. Their names come in order of importance, and none may cover an earlier one."""
    points = (points - points.min(axis=0)) / (np.ptp(points, axis=0) + 1e-12)
    axes.plot(*points.T, "o", color=POLICY_COLOUR, alpha=0.35, ms=3, mew=0)
    placed: list[tuple[float, float, float]] = []
    for label, (x, y) in zip(_labels(names, 20), points, strict=True):
        half_width = 0.015 * len(label) + 0.01
        covers_another = any(
            abs(x - other_x) <= half_width + other_half_width and abs(y - other_y) <= 0.06
            for other_x, other_y, other_half_width in placed
        )
        fits = half_width - 0.12 <= x <= 1.12 - half_width
        if len(placed) < MOST_MAP_LABELS and fits and not covers_another:
            placed.append((x, y, half_width))
            axes.text(x, y + 0.008, label, ha="center", color=TEXT_COLOUR)
    axes.set(xlim=(-0.12, 1.12), ylim=(-0.03, 1.08))
    axes.set_axis_off()
    return 4.4
