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
from offpolicy.evaluation.case import Case
from offpolicy.evaluation.confidence import Confidence
from offpolicy.evaluation.diagnostics import ROUGH_GROUPS, refusal
from offpolicy.evaluation.estimates import Estimate, LoggedMean, reward_spread
from offpolicy.evaluation.intervals import Figure, chance_room
from offpolicy.evaluation.lifts import Lift
from offpolicy.evaluation.sums import Sums
from offpolicy.evaluation.targets import Target
from offpolicy.logs.rows import Rows

POWER = 0.8
MOST_ROWS = 1e15
STEADY_REWARDS = 20
"""Until a pilot has about this many effective rare rewards, its weights say more than its own variance."""
MEAN_SHORTFALL = 1 / math.sqrt(2 * math.pi)
"""The mean of max(Z, 0): by so many standard errors does chance leave the mean weight short of 1."""
CANNOT_PLAN = "cannot-plan"


@dataclass(frozen=True, repr=False)
class Sizes:
    lift: float
    level: float
    rows: int | None
    """None where no number of such rows would do; a warning says why."""
    ab_rows: int
    """Both halves together."""
    explore: float | None
    cost: float | None
    """The reward that exploring gives up, for each decision."""
    best_action: str | None
    """With `explore`, the one that `rows` is for."""
    warnings: list[Notice]
    _target: str = "the policy"
    _rival: str = "the log"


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
            figure.steps * share,
            figure.bias + self.shortfall * math.sqrt(share),
            figure.bias,
        )
        return float(ndtri(POWER) * math.sqrt(scaled.variance) - scaled.interval(confidence)[0])

    def rows_for(self, lift: float, confidence: Confidence) -> int | None:
        """At least enough for a firm interval."""
        low, high = ROUGH_GROUPS * self.rows / (self.figure.freedom + 1), MOST_ROWS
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


def _unusual_share(sums: Sums) -> float:
    return 1 - max(sums.best.rows, sums.worst.rows) / int(sums.rows.sum())


def _pilot(lift: Lift) -> Pilot | None:
    if lift.figure is None or lift.is_of_itself:
        return None
    target, sums = lift.target, lift.target.sums
    seen = target.effective_rows * _unusual_share(sums)
    by_weights = lift.imbalance * target.spread**2
    variance = (seen * lift.figure.variance + STEADY_REWARDS * by_weights) / (seen + STEADY_REWARDS)
    shortfall = target.unseen.error * chance_room(target)[0]
    if isinstance(lift.rival, Estimate):
        shortfall += lift.rival.unseen.error * chance_room(lift.rival)[1]
    return Pilot(int(sums.rows.sum()), replace(lift.figure, variance=variance), MEAN_SHORTFALL * shortfall)


def live_test_rows(sums: Sums, lift: float, confidence: Confidence) -> int:
    """Both halves of an A/B test, by the normal approximation. Groups are dealt whole."""
    mean = LoggedMean(sums, sums.present)
    rows, plain = int(sums.rows.sum()), reward_spread(sums) ** 2
    grouping = sums.variance(mean.total) / (sums.row_products(mean.total, mean.total) or np.inf) or 1.0
    low, high, other = -sums.worst.value, sums.best.value, plain
    if sums.best.rows + sums.worst.rows == rows:  # two rewards, whose variance follows their mean
        other = max((mean.value + lift - low) * (high - mean.value - lift), 0)
    reach = ndtri(POWER) - ndtri(confidence.error / 2)
    return _rounded_up(2 * (plain + other) * grouping * (reach / lift) ** 2)


def _cannot(why: str) -> list[Notice]:
    return [Notice(CANNOT_PLAN, why)]


def plan(case: Case, lift: float) -> Sizes:
    judge, found = case.judge, case.judgement()
    span = judge.lifts.sums.best.value + judge.lifts.sums.worst.value
    require(
        span > 0, "Every row has the same reward, so this log says nothing of how rewards vary. Log more."
    )
    require(lift < span, f"--lift is in the reward's own units, and no two rewards here are {lift:g} apart.")
    pilot = _pilot(judge.main_lift) if judge.main_lift else None
    rows, warnings = pilot and pilot.rows_for(lift, judge.confidence), found.warnings
    if pilot is None:
        warnings = [
            *_cannot(
                "This log cannot judge the policy, or the policy is its own rival, so no rows can be planned."
            ),
            *warnings,
        ]
    elif rows is None:
        why = (
            f"What this log never shows could hide a lift of {pilot.figure.bias[0]:.2g}, "
            "however long it grows. Explore more, or run a live test."
        )
        warnings = [*_cannot(why), *warnings]
    return Sizes(
        lift,
        judge.question.level,
        rows or None,
        live_test_rows(judge.lifts.sums, lift, judge.confidence),
        None,
        None,
        None,
        warnings,
        case.name,
        found.against.name if found.against else "the log",
    )


def _exploring_pilot(sample: Rows, target: Target, action: int, explore: float, sums: Sums) -> Pilot:
    """Of always taking this action where it is on offer, on the log that the policy would write."""
    vocabulary, offers = sample.action.vocabulary, sample.contexts.eligible
    always = Ids(np.full(len(sample), action, np.int32), vocabulary)
    own = target.chances(replace(sample, action=always), uniform(sample.contexts.number, 0))[0]
    offered = np.ones(len(sample), bool) if offers is None else offers.holds(always)
    chance: Floats = (1 - explore) * own + explore / (len(vocabulary) if offers is None else offers.sizes)
    heaviness = float(np.average(1 / chance[offered], weights=sample.weight[offered]))
    mean = LoggedMean(sums, sums.present).value
    room = np.array([mean + sums.worst.value, sums.best.value - mean])
    rows, spread = len(sample), reward_spread(sums)
    variance = spread**2 * (heaviness - 1) / rows
    figure = Figure(
        0.0, variance, rows / heaviness - 1, (heaviness - 1) * room / rows, np.zeros(2), np.zeros(2)
    )
    return Pilot(rows, figure, MEAN_SHORTFALL * math.sqrt((heaviness - 1) / rows) * min(spread, room[0]))


def plan_exploring(
    case: Case, random: Case, sample: Rows, target: Target, action: int, lift: float, explore: float
) -> Sizes:
    """`random` is the uniform policy, and `action` the best single one."""
    judge, sizes = case.judge, plan(case, lift)
    ours, theirs = judge.lifts.headline, random.judge.lifts.headline
    warnings, cost = [one for one in sizes.warnings if one.code != CANNOT_PLAN], None
    if refusal(ours) or refusal(theirs):
        why = "This log cannot judge both the policy and random choice, so the cost of exploring is unknown."
        warnings = [*_cannot(why), *warnings]
    else:
        cost = explore * (ours.total.value - theirs.total.value)
    rows = _exploring_pilot(sample, target, action, explore, judge.lifts.sums).rows_for(
        lift, judge.confidence
    )
    best = sample.action.vocabulary[action]
    return replace(sizes, rows=rows, explore=explore, cost=cost, best_action=best, warnings=warnings)
