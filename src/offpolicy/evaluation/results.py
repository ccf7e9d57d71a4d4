"""What an evaluation returns. Values are on the user's scale; a positive lift is always better."""

from dataclasses import dataclass, field
from typing import Literal

from offpolicy.data.notices import Notice

Verdict = Literal["better", "worse", "inconclusive", "unsupported"]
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
    """About how many more rows would settle an inconclusive verdict, if more of the same can."""


@dataclass(frozen=True)
class LoggerComparison(Comparison):
    rows: int
    weight: float
    """This logger's share of the weight behind the value."""


@dataclass(frozen=True)
class Diagnostics:
    effective_groups: float
    largest_share: float | None
    mean_weight: float


@dataclass(frozen=True)
class Details:
    """For the report; not part of the JSON."""

    target: str = "the policy"
    is_loss: bool = False
    histogram: tuple[float, ...] = ()
    logger_intervals: dict[str, Interval] = field(default_factory=dict)
    estimate_intervals: dict[str, Interval] = field(default_factory=dict)
    reason: str | None = None
    """Why the verdict is `unsupported`, and what to log."""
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
    rows_needed: int | None
    effective_rows: float
    estimates: dict[str, float | None]
    loggers: dict[str, LoggerComparison]
    against: Comparison | None
    best_action: Comparison | None
    diagnostics: Diagnostics
    passed: bool | None
    """Whether `require` was met; None if nothing was required."""
    warnings: list[Notice]
    _details: Details
