"""What an evaluation returns. Values are on the user's scale; a positive lift is always better."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from offpolicy.actions.base import Marginals
from offpolicy.data.cells.kinds import YesNoSpelling
from offpolicy.data.cells.parse import Kinds
from offpolicy.data.ids import Vocabulary
from offpolicy.data.notices import Notice
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import LogData

if TYPE_CHECKING:
    from offpolicy.evaluation.measuring.segments import Segmenting
    from offpolicy.policies.rules import Tree

Verdict = Literal["better", "worse", "inconclusive", "unsupported"]
Decision = Literal["ship", "do-not-ship", "keep-testing"]
Interval = tuple[float, float]


@dataclass(frozen=True)
class Comparison:
    """The policy against another, on the same rows."""

    name: str
    value: float | None
    """The other's value, in the periods in which the two are compared."""
    lift: float | None
    lift_interval: Interval | None
    verdict: Verdict


@dataclass(frozen=True)
class LoggerComparison(Comparison):
    rows: int
    weight: float
    """This logger's share of the weight behind the value."""
    unexplored: Comparison | None = None
    """Against this logger without its exploration, where the log shows what that would do."""
    within_budget: Comparison | None = None
    """Against this logger, cut back at random to a budget that it exceeds."""


@dataclass(frozen=True)
class Change:
    """Another outcome under the policy. Higher is not taken to be better."""

    value: float | None
    interval: Interval | None
    change: float | None
    """The policy's mean less the baseline's."""
    change_interval: Interval | None
    rival_value: float | None
    _is_rate: bool = False


@dataclass(frozen=True)
class Guarded:
    guard: str
    outcome: str
    bound: float | None
    """On the change, in the outcome's own units."""
    status: Literal["met", "broken", "not shown"]


@dataclass(frozen=True)
class Requirement:
    """One condition of shipping, and how the policy stands with it."""

    answer: Decision
    why: Verdict | Literal["rough", "same", "veto", "doubt", "unsound", "guard", "budget"]
    comparison: Comparison | None = None
    notice: Notice | None = None
    guard: Guarded | None = None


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
class LogDescription:
    """The log, in the user's words."""

    reward: str = "reward"
    is_rate: bool = False
    """Whether every reward is 0 or 1."""
    is_amount: bool = False
    """Whether none is negative, so that a change has a per cent."""
    is_net: bool = False
    design: str = ""
    files: tuple[str, ...] = ()
    roles: dict[str, str] = field(default_factory=dict)
    features: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(log: LogData) -> LogDescription:
        files = tuple(dict.fromkeys(piece.source.name for piece in log.pieces))
        return LogDescription(
            log.roles.columns["reward"], files=files, roles=log.named_roles, features=log.shown_kinds
        )


@dataclass(frozen=True, eq=False)
class SampledChoices:
    """What a policy does in a sample of the rows that judged it."""

    rows: Rows
    kinds: Kinds
    marginals: list[Marginals]
    truths: Mapping[str, YesNoSpelling]
    own: tuple[Tree, Vocabulary] | None
    """The policy's tree and its actions, if it is one."""


@dataclass(frozen=True)
class Details:
    """For the report; not part of the JSON."""

    deciding: Requirement
    of_baseline: Requirement
    """How the policy stands with its baseline."""
    target: str = "the policy"
    is_loss: bool = False
    histogram: tuple[float, ...] = ()
    estimate_intervals: dict[str, Interval] = field(default_factory=dict)
    reason: str | None = None
    """Why the verdict is `unsupported`, and what to log."""
    seed: int = 0
    call: str = ""
    about: LogDescription = field(default_factory=LogDescription)
    baseline_intervals: dict[str, Interval] = field(default_factory=dict)
    budget: float | None = None
    choices: SampledChoices | None = field(default=None, compare=False, repr=False)
    segmenting: Segmenting | None = field(default=None, compare=False, repr=False)
    has_faded: bool = False


@dataclass(frozen=True, repr=False)
class Judgement:
    """A policy's value, its lift over the baseline, and the decision."""

    rows: int
    """The settled rows."""
    design: str
    """What was found of how the log came about, in a sentence."""
    estimator: str
    level: float
    value: float | None
    interval: Interval | None
    logged_value: float
    baseline: str
    """The name of what the verdict, the lift, the outcomes, the costs and the timeline compare with."""
    lift: float | None
    lift_interval: Interval | None
    verdict: Verdict
    decision: Decision
    effective_rows: float
    estimates: dict[str, float | None]
    loggers: dict[str, LoggerComparison]
    against: Comparison | None
    best_action: Comparison | None
    diagnostics: Diagnostics
    passed: bool | None
    """Whether the decision is to ship; None if nothing was required."""
    warnings: list[Notice]
    assumes: str | None
    """Of slates and amounts: what the verdict takes for granted."""
    anytime: bool
    """Whether the intervals hold however often one looks."""
    timeline: list[Look] | None
    """The lift as the log grew, with `anytime` and a time column."""
    outcomes: dict[str, Change]
    guards: list[Guarded]
    spent: float | None
    """The policy's mean cost, if actions have costs."""
    rival_spent: float | None
    at_random: Comparison | None
    """With a budget: against the policy's own mix of actions, dealt out at random."""
    _details: Details
