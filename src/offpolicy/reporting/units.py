"""Format a result's figures in one set of units: a rate in per cent, and its changes in points.

A reader sees changes, and not lifts. A change is on the user's own scale, so that of a loss is good when it
is negative.
"""

from dataclasses import dataclass

from offpolicy.evaluation.results import EvaluationResult, Interval
from offpolicy.reporting.wording import Digits

MOST_EXTRA_PLACES = 3
"""The end of an interval gets up to this many more decimal places, so as not to look like zero."""


@dataclass(frozen=True)
class Units:
    """Formats a rate in per cent and its changes in points, and any other outcome as it is.

    Attributes:
        is_rate: Whether the outcome is always 0 or 1.
        digits: The format of a figure, once it is scaled.
        sign: -1 if the outcome is a loss, whose lifts are falls. Otherwise 1.
    """

    is_rate: bool
    digits: Digits
    sign: int = 1

    @staticmethod
    def of(is_rate: bool, size: float, interval: Interval | None, sign: int = 1) -> "Units":
        """Return the units for values of about this size, which are known to within this interval."""
        scale = 100 if is_rate else 1
        width = max(interval[1] - interval[0], 1e-3 * size) if interval else 0
        return Units(is_rate, Digits(scale * size, scale * 10 * width), sign)

    @staticmethod
    def of_reward(evaluation: EvaluationResult) -> "Units":
        """Return the units in which every figure of an evaluation's reward is shown."""
        details = evaluation._details
        baseline = details.baseline_requirement.comparison
        baseline_value = (
            baseline.value if baseline and baseline.value is not None else evaluation.logged_value
        )
        size = max(abs(baseline_value), abs(evaluation.value or 0))
        interval = evaluation.lift_interval or evaluation.interval
        return Units.of(details.about.is_rate, size, interval, -1 if details.is_loss else 1)

    @property
    def scale(self) -> int:
        """What a figure is multiplied by before it is shown."""
        return 100 if self.is_rate else 1

    @property
    def change_title(self) -> str:
        """The title of a column of changes."""
        return "change in points" if self.is_rate else "change"

    def level(self, value: float | None) -> str:
        """Format a mean outcome, or a dash for None."""
        if value is None:
            return "–"
        return self.digits(self.scale * value) + ("%" if self.is_rate else "")

    def levels(self, interval: Interval | None) -> str:
        """Format the interval of a mean outcome."""
        return "–" if interval is None else " to ".join(map(self.level, interval))

    def size(self, difference: float) -> str:
        """Format how far apart two mean outcomes are, as in "2.5 points"."""
        return self._unsigned(abs(difference)) + (" points" if self.is_rate else "")

    def change(self, lift: float | None) -> str:
        """Format a lift as a change with its sign, for a table."""
        return self.digits(None if lift is None else self.sign * self.scale * lift, "+")

    def changes(self, lift_interval: Interval | None, joint: str = "to") -> str:
        """Format a lift's interval as the lowest and the highest change, for a table."""
        if lift_interval is None:
            return "–"
        ends = sorted(self.sign * end for end in lift_interval)
        low, high = (("-" if end < 0 else "+") + self._unsigned(abs(end)) for end in ends)
        return f"{low} {joint} {high}"

    def between(self, lift_interval: Interval) -> str:
        """Format a lift's interval for a sentence, as in "between +1.0 and +2.5 points"."""
        return f"between {self.changes(lift_interval, 'and')}" + (" points" if self.is_rate else "")

    def _unsigned(self, size: float) -> str:
        """Format a size, with more places if it would otherwise look like zero."""
        usual = self.digits.places
        size *= self.scale
        places = next(
            (more for more in range(usual, usual + MOST_EXTRA_PLACES + 1) if round(size, more)), usual
        )
        return f"{size:,.{places}f}"
