"""What an evaluation returns. Values are on the user's scale; a positive lift is always better."""

from dataclasses import dataclass, field
from typing import Literal

from offpolicy.data.notices import Notice

Verdict = Literal["better", "worse", "inconclusive", "unsupported"]
Decision = Literal["ship", "do-not-ship", "keep-testing"]
Interval = tuple[float, float]


@dataclass(frozen=True)
class Comparison:
    """The policy against another, on the same rows."""

    name: str
    value: float | None
    """The other's."""
    lift: float | None
    lift_interval: Interval | None
    verdict: Verdict
    rows_needed: int | None
    """Roughly how many more rows would settle an inconclusive verdict, if the lift is as estimated. None
    where the lift is too near zero to say."""


@dataclass(frozen=True)
class LoggerComparison(Comparison):
    rows: int
    weight: float
    """This logger's share of the weight behind the value."""
    unexplored: Comparison | None = None
    """Against this logger without its exploration, where the log shows what that would do."""


@dataclass(frozen=True)
class Requirement:
    """One condition of shipping, and how the policy stands with it."""

    answer: Decision
    why: Verdict | Literal["rough", "same", "unsound"]
    comparison: Comparison | None = None
    notice: Notice | None = None
    unexplored: bool = False
    retired: bool = False


@dataclass(frozen=True)
class Look:
    """The lift on the rows up to some time."""

    time: str | float
    """ISO 8601 in UTC, or the log's own plain number."""
    rows: int
    lift: float | None
    lift_interval: Interval | None


@dataclass(frozen=True)
class Diagnostics:
    effective_groups: float
    largest_share: float | None
    mean_weight: float


@dataclass(frozen=True)
class Details:
    """For the report; not part of the JSON."""

    deciding: Requirement
    target: str = "the policy"
    is_loss: bool = False
    histogram: tuple[float, ...] = ()
    logger_intervals: dict[str, Interval] = field(default_factory=dict)
    estimate_intervals: dict[str, Interval] = field(default_factory=dict)
    reason: str | None = None
    """Why the verdict is `unsupported`, and what to log."""
    whole: Comparison | None = None
    """The lift over the log, with the mean that it is measured from."""
    seed: int = 0
    call: str = ""


@dataclass(frozen=True, repr=False)
class Judgement:
    rows: int
    estimator: str
    level: float
    value: float | None
    interval: Interval | None
    logged_value: float
    lift: float | None
    lift_interval: Interval | None
    verdict: Verdict
    """Against the whole log."""
    decision: Decision
    rows_needed: int | None
    effective_rows: float
    estimates: dict[str, float | None]
    loggers: dict[str, LoggerComparison]
    against: Comparison | None
    best_action: Comparison | None
    diagnostics: Diagnostics
    passed: bool | None
    """Whether the decision is to ship; None if nothing was required."""
    warnings: list[Notice]
    anytime: bool
    """Whether the intervals hold however often one looks."""
    timeline: list[Look] | None
    """With `anytime` and a time column: against `against`, or else the whole log."""
    _details: Details
