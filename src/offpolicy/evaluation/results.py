"""The records that an evaluation returns.

Values are on the user's scale, so they are losses if the log holds losses. A positive lift is always better.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from offpolicy.actions.base import ActionSpace
from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.ids import Vocabulary
from offpolicy.data.inspection.profiles import YesNoSpelling
from offpolicy.data.notices import Notice
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import LogData

if TYPE_CHECKING:
    from offpolicy.evaluation.measuring.breakdown import Breakdown
    from offpolicy.evaluation.targets import Target

Verdict = Literal["better", "worse", "inconclusive", "unsupported"]
Decision = Literal["ship", "do-not-ship", "keep-testing"]
GuardStatus = Literal["met", "broken", "not shown"]
Interval = tuple[float, float]
"""The low and the high end of a confidence interval."""


@dataclass(frozen=True)
class Comparison:
    """The evaluated policy compared with one other policy, on the same rows.

    Attributes:
        name: The name of the other policy.
        value: The other policy's mean reward (or loss) per decision, in the periods in which the two are
            compared. None if these rows give it no value.
        lift: How much better the evaluated policy is, per decision. Positive is better, for a loss too.
            None if either policy has no value.
        lift_interval: The confidence interval of the lift, as (low, high). None if the verdict is
            `unsupported`.
        verdict: `better` or `worse` if the interval excludes zero, `inconclusive` if it contains zero, and
            `unsupported` if these rows cannot judge one of the two policies.
    """

    name: str
    value: float | None
    lift: float | None
    lift_interval: Interval | None
    verdict: Verdict


@dataclass(frozen=True)
class LoggerComparison(Comparison):
    """The evaluated policy compared with one logger, that is, one of the policies that wrote the log.

    Attributes:
        name: The name of the logger.
        value: The logger's observed mean reward (or loss) per decision, in the periods that are compared.
            None if it has no settled rows.
        lift: How much better the evaluated policy is than the logger. Positive is better, for a loss too.
            None if either has no value.
        lift_interval: The confidence interval of the lift. None if the verdict is `unsupported`.
        verdict: `better`, `worse`, `inconclusive` or `unsupported`, as in `Comparison`.
        rows: The number of settled rows that this logger wrote.
        weight: This logger's share, from 0 to 1, of the importance weight behind the evaluated policy's
            value.
        unexplored: The comparison with this logger had it never explored. None unless the policy must beat
            this logger, and the log shows what it would do without exploration.
        within_budget: The comparison with this logger cut back at random to the budget. None unless the
            logger spent more than the budget.
    """

    rows: int
    weight: float
    unexplored: Comparison | None = None
    within_budget: Comparison | None = None


@dataclass(frozen=True)
class OutcomeChange:
    """The effect of the policy on an outcome other than the reward. Higher is not taken to be better.

    For a ratio such as `revenue/orders`, read "mean" as the one column's total divided by the other's. Each
    field is None where the rows cannot estimate it.

    Attributes:
        value: The outcome's estimated mean per decision under the policy.
        interval: The confidence interval of `value`.
        change: The policy's mean minus the baseline's.
        change_interval: The confidence interval of `change`.
        rival_value: The outcome's mean per decision under the baseline.
    """

    value: float | None
    interval: Interval | None
    change: float | None
    change_interval: Interval | None
    rival_value: float | None
    _is_rate: bool = False
    """Whether the outcome is always 0 or 1, so that it can be shown as a percentage."""


@dataclass(frozen=True)
class GuardResult:
    """The result of testing one guard, which is a limit on how far another outcome may change.

    Attributes:
        guard: The guard as it was written, such as `unsubscribed<=0.001`.
        outcome: The column, or the ratio, that the guard is about.
        bound: The limit on the change, in the outcome's own units. None if the guard is a percentage and
            these rows cannot test it.
        status: `met` if the whole interval of the change is within the bound, `broken` if all of it is
            beyond the bound, and `not shown` otherwise.
    """

    guard: str
    outcome: str
    bound: float | None
    status: GuardStatus


@dataclass(frozen=True)
class Requirement:
    """One condition for shipping a policy, and whether the policy meets it.

    Attributes:
        decision: The decision that this condition alone would give.
        cause: The verdict against a baseline, or one of these.
            `few-groups`: the lift rests on few groups, and does not hold at a stricter level.
            `only-unexplored`: the policy is only the logger without its exploration.
            `loses-to-retired`: it loses to a retired version.
            `missing-from-newest`: the newest rows do not show the lift.
            `serious-warning`: a serious warning stands.
            `guard` and `budget`: the condition is a guard, or the budget.
        comparison: The comparison that the condition is about, if any.
        notice: The serious warning, if the cause is `serious-warning`.
        guard: The guard's result, if the cause is `guard`.
    """

    decision: Decision
    cause: (
        Verdict
        | Literal[
            "few-groups",
            "only-unexplored",
            "loses-to-retired",
            "missing-from-newest",
            "serious-warning",
            "guard",
            "budget",
        ]
    )
    comparison: Comparison | None = None
    notice: Notice | None = None
    guard: GuardResult | None = None


@dataclass(frozen=True)
class TimelinePoint:
    """One point of a timeline: the lift, estimated on the rows up to some time.

    Attributes:
        time: The time of the latest row included, as ISO 8601 in UTC, or as a number if the log's times
            are plain numbers.
        rows: The number of settled rows up to that time.
        lift: The lift over the baseline on those rows. None if they give it no value.
        lift_interval: An interval that holds at all points of the timeline at once. None if those rows
            cannot judge the policy.
    """

    time: str | float
    rows: int
    lift: float | None
    lift_interval: Interval | None


@dataclass(frozen=True)
class Subgroup:
    """The lift over the baseline among the rows that share a value of one column.

    Attributes:
        column: The column.
        value: Its value, as text. For a number or a date it is a quarter of the rows, such as "up to 30".
            Beyond a category's 12 commonest values it is "(other)", and for empty cells "(empty)".
        share: The share of the verdict's rows that have the value, from 0 to 1. A column's lifts, each times
            its share, add up to the whole lift.
        lift: How much better the policy is than the baseline on those rows, per decision. Positive is
            better, for a loss too. None if either has no value there, or the whole lift has no interval.
        lift_interval: The confidence interval of `lift`, or None if those rows cannot judge the policy.
            Those of all the subgroups hold at once.
    """

    column: str
    value: str
    share: float
    lift: float | None
    lift_interval: Interval | None


@dataclass(frozen=True)
class FrontierPoint:
    """What one budget would buy, estimated on the verdict's rows and in the same units as its `value`.

    Attributes:
        spent: The mean cost per decision.
        reached: The share of the decisions that get a dearer action than their cheapest, from 0 to 1.
        value: The mean reward (or loss) if that is spent where a reward model expects most for it. Guards
            play no part in it. None if the rows give it no value.
        interval: The confidence interval of `value`, or None if the rows cannot judge it. Those of all the
            points hold at once.
        untargeted: The best value that at most the same cost gives without looking at the context. None if
            the rows can judge no such policy.
    """

    spent: float
    reached: float
    value: float | None
    interval: Interval | None
    untargeted: float | None


@dataclass(frozen=True)
class NextStep:
    """What to do about a decision that is not to ship.

    Attributes:
        kind: `log-more` to log as before, `live-test` to run the policy beside its baseline, `wait` for
            rewards to come, or `change` if more rows would not help.
        requirement: The requirement that the step is to meet.
        decisions: The decisions, or slates, that it takes beyond those of this log.
        size: The lift, or the room within a guard, that those would show with 80% power.
        is_on_new_log: Whether the policy is to be judged on those alone.
        is_best_case: Whether `size` is the largest that is still possible, as the one seen is too small.
        duration: How long it takes, in words, if the log has dates.
        times_the_log: How many times this log those decisions are, if that is hardly worth waiting for.
    """

    kind: Literal["log-more", "live-test", "wait", "change"]
    requirement: Requirement
    decisions: int = 0
    size: float | None = None
    is_on_new_log: bool = False
    is_best_case: bool = False
    duration: str | None = None
    times_the_log: int | None = None


@dataclass(frozen=True)
class Diagnostics:
    """Statistics of the importance weights, which show how well the log covers the policy.

    Attributes:
        effective_groups: The effective sample size, counted in the scarcest kind of independent unit, such
            as users, or in rows if the log has no units. Under 10, the verdict is `unsupported`.
        largest_share: The share of the total weight that the heaviest row carries. None if the policy
            takes no logged action.
        mean_weight: The mean importance weight. It is near 1 if the propensities are right and the loggers
            tried every action that the policy takes.
    """

    effective_groups: float
    largest_share: float | None
    mean_weight: float


@dataclass(frozen=True)
class LogDescription:
    """What a summary or a report says about the log, with the user's own column names.

    Attributes:
        reward: The name of the reward column.
        is_rate: Whether every reward is 0 or 1.
        is_never_negative: Whether no reward is negative, so that a change can be given as a percentage.
        is_net: Whether the actions' costs were subtracted from the rewards.
        design: The log's design in a sentence, or "" if nothing was evaluated.
        files: The names of the files that were read.
        roles: The column that has each role.
        features: The kind of each feature, by its column.
        ratios: The columns above and below the line of each outcome that is a ratio, by its name.
        rows: The number of rows in the whole log.
        positions: The number of positions in a slate, and 1 for any other kind of action.
        items: In an item log, the current items that it has.
        actions: The actions that it has.
    """

    reward: str = "reward"
    is_rate: bool = False
    is_never_negative: bool = False
    is_net: bool = False
    design: str = ""
    files: tuple[str, ...] = ()
    roles: dict[str, str] = field(default_factory=dict)
    features: dict[str, str] = field(default_factory=dict)
    ratios: dict[str, tuple[str, str]] = field(default_factory=dict)
    rows: int = 0
    positions: int = 1
    items: Vocabulary | None = field(default=None, compare=False)
    actions: Vocabulary | None = field(default=None, compare=False)

    @staticmethod
    def of(
        log: LogData,
        *,
        is_rate: bool = False,
        is_never_negative: bool = False,
        is_net: bool = False,
        design: str = "",
    ) -> LogDescription:
        """Describe a log. The keywords are the attributes that only a pass over its rows can give."""
        return LogDescription(
            reward=log.roles.columns["reward"],
            is_rate=is_rate,
            is_never_negative=is_never_negative,
            is_net=is_net,
            design=design,
            files=tuple(dict.fromkeys(piece.source.name for piece in log.pieces)),
            roles=log.named_roles,
            features=log.shown_kinds,
            ratios=log.roles.ratios,
            rows=log.whole.rows,
            positions=len(log.roles.positions) or 1,
            items=log.reader.items if log.has_items else None,
            actions=log.actions,
        )


@dataclass(frozen=True, eq=False)
class SampledChoices:
    """A policy with a sample of a log's rows, from which `explain` and a report say who gets what.

    Attributes:
        target: The policy.
        rows: The sampled rows.
        space: The kind of action.
        kinds: The kind of each feature.
        yes_no_spellings: How each yes-or-no feature spells its two values.
        item: The name of the column with the current item, in an item log.
    """

    target: Target
    rows: Rows
    space: ActionSpace
    kinds: Kinds
    yes_no_spellings: Mapping[str, YesNoSpelling]
    item: str | None


@dataclass(frozen=True)
class Details:
    """What the summary and the report need beyond the public fields. It is not part of the JSON.

    Attributes:
        deciding: The least satisfied requirement, which gave the decision.
        baseline_requirement: The requirement to beat the baseline.
        requirements: All the requirements.
        in_use: The comparison with each baseline that the policy must beat.
        counted_rows: The rows that the lift rests on: those of the periods that are compared.
        target: The name of the evaluated policy.
        is_loss: Whether the log holds losses, so that lower values are better.
        histogram: The number of rows in each bin of importance weight. `WEIGHT_EDGES` has the bins' edges.
        estimate_intervals: The confidence interval of each of the result's `estimates` that has one.
        seed: The seed of the evaluation.
        call: The Python call that made the result.
        about: The description of the log.
        budget: The most that a decision may cost on average, if there is a budget.
        reached: With costs, the share of the decisions that get a dearer action than their cheapest.
        untargeted: With a frontier, the best value that the policy's cost gives without targeting.
        untargeted_mix: The share of each action in the policy of `at_random`, where all rows have the same.
        next_step: What to do next, unless the decision is to ship.
        breakdown: Repeats the comparison within parts of the rows. A copy of the result has none.
        has_faded: Whether the lift has fallen, so that only the latest periods count.
    """

    deciding: Requirement
    baseline_requirement: Requirement
    requirements: list[Requirement]
    in_use: list[Comparison]
    counted_rows: int
    target: str = "the policy"
    is_loss: bool = False
    histogram: tuple[float, ...] = ()
    estimate_intervals: dict[str, Interval] = field(default_factory=dict)
    seed: int = 0
    call: str = ""
    about: LogDescription = field(default_factory=LogDescription)
    budget: float | None = None
    reached: float | None = None
    untargeted: float | None = None
    untargeted_mix: dict[str, float] = field(default_factory=dict)
    next_step: NextStep | None = None
    breakdown: Breakdown | None = field(default=None, compare=False, repr=False)
    has_faded: bool = False


@dataclass(frozen=True, repr=False)
class EvaluationResult:
    """A policy's estimated value, its lift over the baseline, and the decision whether to ship it.

    Attributes:
        rows: The number of settled rows. Decisions whose rewards may still come are left out.
        design: A sentence on how the log came about: its periods, its independent units such as users, and
            any rows that still wait for their rewards.
        estimator: The name of the estimator behind `value` and `lift`.
        level: The confidence level of the intervals, such as 0.95.
        value: The policy's estimated mean reward (or loss) per decision, in the periods in which it is
            compared with the baseline. None if the rows give it no value, as when it takes no logged action.
        interval: The confidence interval of `value`, as (low, high). None if the rows cannot judge the
            policy.
        logged_value: The observed mean reward (or loss) of the settled rows.
        baseline: The name of the policy that the verdict, the lift, the outcomes, the costs and the
            timeline compare with. By default it is the version in use that is hardest to beat.
        lift: How much better the policy is than the baseline, per decision. Positive is better, for a loss
            too. None if either has no value.
        lift_interval: The confidence interval of `lift`. None if the verdict is `unsupported`.
        verdict: `better` or `worse` if `lift_interval` excludes zero, `inconclusive` if it contains zero,
            and `unsupported` if these rows cannot judge the policy or the baseline.
        decision: `ship` if the policy beats every version in use, keeps its guards and budget, and no
            serious warning stands. `do-not-ship` if it clearly fails one of those, and otherwise
            `keep-testing`.
        effective_rows: The effective sample size: how many rows of a live test of the policy would say as
            much.
        estimates: The policy's value by each estimator that the log allows, by the estimator's name. These
            are textbook values on all the settled rows, so they may differ from `value`.
        loggers: The comparison with each logger, by its name.
        against: The comparison with the baseline that `against` named. None if none was named.
        best_action: The comparison with always taking the best single action, where `learn` found one.
        diagnostics: Statistics of the importance weights.
        passed: Whether the decision is `ship`. None unless `require` was given.
        warnings: What may make these figures mislead, each with a stable code and advice.
        assumes: For slates and amounts, a sentence on what the verdict takes for granted. Otherwise None.
        anytime: Whether the intervals stay valid however often a growing log is evaluated.
        timeline: The lift as the log grew. None without `anytime` and a time column.
        outcomes: The effect on each outcome other than the reward, by its column, and on each ratio.
        guards: The result of each guard, in the order given.
        spent: The policy's mean cost per decision. None if the actions have no costs.
        rival_spent: The baseline's mean cost per decision. None if the actions have no costs.
        at_random: With a budget, the comparison with the best way to spend at most the same without looking
            at the context. It shows what targeting adds. For label sets, it is with the policy's own labels
            given at random. Otherwise None.
        frontier: With costs on single actions, what each of 11 budgets would buy, from the least possible
            to beyond the policy's own. Otherwise None.
        by: The lift within each value of the columns that `by` named.
    """

    rows: int
    design: str
    estimator: str
    level: float
    value: float | None
    interval: Interval | None
    logged_value: float
    baseline: str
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
    warnings: list[Notice]
    assumes: str | None
    anytime: bool
    timeline: list[TimelinePoint] | None
    outcomes: dict[str, OutcomeChange]
    guards: list[GuardResult]
    spent: float | None
    rival_spent: float | None
    at_random: Comparison | None
    frontier: list[FrontierPoint] | None
    by: list[Subgroup]
    _details: Details
