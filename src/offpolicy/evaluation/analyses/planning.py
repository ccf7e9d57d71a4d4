"""How many decisions would show a lift, and what exploring costs, from a pilot log."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from offpolicy.data.arrays import Floats
from offpolicy.data.hashing import uniform
from offpolicy.data.ids import Ids
from offpolicy.data.notices import Notice
from offpolicy.errors import require
from offpolicy.evaluation.contrasts import Contrast
from offpolicy.evaluation.estimators.estimates import Estimate
from offpolicy.evaluation.estimators.overlap import ROUGH_GROUPS, refusal
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.intervals.figures import Figure, chance_room
from offpolicy.evaluation.judging.case import Case
from offpolicy.evaluation.sums import Sums
from offpolicy.evaluation.targets import Target
from offpolicy.evaluation.variance import variance
from offpolicy.logs.batches.rows import Rows

POWER = 0.8
MOST_ROWS = 1e15
STEADY_REWARDS = 20
"""Until a pilot has about this many effective rare rewards, its weights say more than its own variance."""
MEAN_SHORTFALL = 1 / math.sqrt(2 * math.pi)
"""The mean of max(Z, 0): by so many standard errors does chance leave the mean weight short of 1."""
CANNOT_PLAN = "cannot-plan"


@dataclass(frozen=True, repr=False)
class SampleSizes:
    """The number of decisions that would detect a lift with 80% power, estimated from a pilot log.

    Attributes:
        lift: The true lift to detect, per decision, in the reward's own units.
        level: The confidence level of the test, such as 0.95.
        rows: The number of decisions needed if they are logged as the pilot was. With `explore`, it is the
            number that the exploring policy must log to judge `best_action`. None if no number would do,
            and then a warning says why.
        ab_rows: The number of decisions that a live A/B test would need, in both arms together.
        explore: The share of decisions that would be made at random, if one was given.
        cost: The reward per decision that this exploration gives up. None without `explore`, or if the log
            cannot tell.
        best_action: With `explore`, the best single action, which `rows` is for. Otherwise None.
        baseline: The name of the policy that the lift is measured from.
        design: A sentence on how the pilot log came about: its periods, its independent units such as
            users, and any rows that still wait for their rewards.
        warnings: What may make these figures mislead, each with a stable code and advice.
    """

    lift: float
    level: float
    rows: int | None
    ab_rows: int
    explore: float | None
    cost: float | None
    best_action: str | None
    baseline: str
    design: str
    warnings: list[Notice]
    _target: str = "the policy"
    """The name of the policy, for the summary."""


@dataclass(frozen=True)
class Pilot:
    """A lift's uncertainty on this many rows, from which that on any other number follows."""

    rows: float
    figure: Figure
    shortfall: float
    """The part of the gap below that is chance, and shrinks as a standard error does."""

    def least_seen(self, rows: float, confidence: Confidence) -> float:
        """The true lift that so many rows would show with the chance `POWER`."""
        share, figure = self.rows / rows, self.figure
        scaled = Figure(
            0.0,
            figure.variance * share,
            max((figure.freedom + 1) / share - 1, 1),
            figure.size / share,
            figure.steps * share,
            figure.bias + self.shortfall * math.sqrt(share),
            figure.bias,
        )
        return float(ndtri(POWER) * math.sqrt(scaled.variance) - scaled.interval(confidence)[0])

    def rows_for(self, lift: float, confidence: Confidence) -> int | None:
        """At least enough for a firm interval."""
        low, high = ROUGH_GROUPS * self.rows / self.figure.size, MOST_ROWS
        if self.least_seen(high, confidence) > lift:
            return None
        while high > 1.001 * low:
            middle = math.sqrt(low * high)
            low, high = (middle, high) if self.least_seen(middle, confidence) > lift else (low, middle)
        return _rounded_up(high)


def _rounded_up(rows: float) -> int:
    """A pilot does not give more than two digits."""
    unit = 10 ** max(math.floor(math.log10(max(rows, 1))) - 1, 0)
    return int(max(math.ceil(rows / unit), 1) * unit)


def _logged_mean(sums: Sums) -> Estimate:
    return Estimate(sums, sums.design.cells.is_settled.astype(float))


def _pilot(contrast: Contrast) -> Pilot | None:
    if contrast.figure is None or contrast.is_of_itself:
        return None
    target, sums = contrast.target, contrast.target.sums
    seen = target.effective_rows * sums.unusual_rows / sums.rows.sum()
    by_weights = contrast.imbalance * target.spread**2
    steadied = (seen * contrast.figure.variance + STEADY_REWARDS * by_weights) / (seen + STEADY_REWARDS)
    shortfall = sum(
        abs(factor) * side.unseen.error * chance_room(side)[int(factor < 0)]
        for factor, side in contrast.parts
    )
    in_its_strata = sums.design.cells.in_stratum(target.factors) > 0
    rows = int(sums.rows[in_its_strata].sum())
    return Pilot(rows, replace(contrast.figure, variance=steadied), MEAN_SHORTFALL * shortfall)


def live_test_rows(sums: Sums, lift: float, confidence: Confidence) -> int:
    """Both halves of an A/B test, by the normal approximation. Groups are dealt whole."""
    mean = _logged_mean(sums).total
    rows, plain = int(sums.rows.sum()), sums.reward_spread**2
    grouping = variance(sums, mean, over_time=False) / (sums.row_products(mean, mean) or np.inf) or 1.0
    low, high, other = -sums.worst.value, sums.best.value, plain
    if sums.best.rows + sums.worst.rows == rows:  # two rewards, whose variance follows their mean
        other = max((mean.value + lift - low) * (high - mean.value - lift), 0)
    reach = ndtri(POWER) - ndtri(confidence.error / 2)
    return _rounded_up(2 * (plain + other) * grouping * (reach / lift) ** 2)


def _cannot(why: str) -> list[Notice]:
    return [Notice(CANNOT_PLAN, why)]


def plan(case: Case, lift: float) -> SampleSizes:
    judge, found = case.judge, case.judgement()
    sums, contrast = judge.contrasts.sums, judge.hardest.contrast
    span = sums.best.value + sums.worst.value
    require(
        span > 0, "Every row has the same reward, so this log says nothing of how rewards vary. Log more."
    )
    require(lift < span, f"--lift is in the reward's own units, and no two rewards here are {lift:g} apart.")
    pilot = _pilot(contrast) if contrast and found.lift_interval else None
    rows, warnings = pilot and pilot.rows_for(lift, judge.confidence), found.warnings
    if pilot is None:
        warnings = [
            *_cannot(
                "This log cannot judge the policy, or the policy is its own baseline, so no rows can be "
                "planned."
            ),
            *warnings,
        ]
    elif rows is None:
        why = (
            f"What this log never shows could hide a lift of {pilot.figure.bias[0]:.2g}, "
            "however long it grows. Explore more, or run a live test."
        )
        warnings = [*_cannot(why), *warnings]
    return SampleSizes(
        lift,
        judge.config.level,
        rows or None,
        live_test_rows(sums, lift, judge.confidence),
        None,
        None,
        None,
        found.baseline,
        found.design,
        warnings,
        case.name,
    )


def _exploring_pilot(sample: Rows, target: Target, action: int, explore: float, sums: Sums) -> Pilot:
    """Of always taking this action where it is on offer, on the log that the policy would write."""
    vocabulary, eligible = sample.action.vocabulary, sample.contexts.eligible
    always = Ids(np.full(len(sample), action, np.int32), vocabulary)
    own = target.probabilities(replace(sample, action=always), uniform(sample.contexts.number, 0))[0]
    offered = np.ones(len(sample), bool) if eligible is None else eligible.holds(always)
    chance: Floats = (1 - explore) * own + explore / (len(vocabulary) if eligible is None else eligible.sizes)
    heaviness = float(np.average(1 / chance[offered], weights=sample.weight[offered]))
    mean = _logged_mean(sums).total.value
    room = np.array([mean + sums.worst.value, sums.best.value - mean])
    rows, spread = len(sample), sums.reward_spread
    of_lift = spread**2 * (heaviness - 1) / rows
    figure = Figure(
        0.0,
        of_lift,
        rows / heaviness - 1,
        rows / heaviness,
        (heaviness - 1) * room / rows,
        np.zeros(2),
        np.zeros(2),
    )
    return Pilot(rows, figure, MEAN_SHORTFALL * math.sqrt((heaviness - 1) / rows) * min(spread, room[0]))


def plan_exploring(
    case: Case, random: Case, sample: Rows, target: Target, action: int, lift: float, explore: float
) -> SampleSizes:
    """`random` is the uniform policy, and `action` the best single one."""
    judge, sizes = case.judge, plan(case, lift)
    ours, theirs = (own.contrasts.alone(own.contrasts.subject) for own in (judge, random.judge))
    warnings, cost = [one for one in sizes.warnings if one.code != CANNOT_PLAN], None
    if refusal(ours) or refusal(theirs):
        why = "This log cannot judge both the policy and random choice, so the cost of exploring is unknown."
        warnings = [*_cannot(why), *warnings]
    else:
        cost = explore * (ours.total.value - theirs.total.value)
    rows = _exploring_pilot(sample, target, action, explore, judge.contrasts.sums).rows_for(
        lift, judge.confidence
    )
    best = sample.action.vocabulary[action]
    return replace(sizes, rows=rows, explore=explore, cost=cost, best_action=best, warnings=warnings)
