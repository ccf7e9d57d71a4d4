"""Several policies on one log, with intervals that hold all at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offpolicy.data.notices import Notice
from offpolicy.data.seeds import Stream
from offpolicy.evaluation.case import Case
from offpolicy.evaluation.confidence import Confidence, simultaneous_error
from offpolicy.evaluation.gate import SERIOUS
from offpolicy.evaluation.lifts import Lift
from offpolicy.evaluation.outcomes import OVERSPENT
from offpolicy.evaluation.question import Question
from offpolicy.evaluation.results import Change, Decision, Guarded, Interval, Judgement, Look, Verdict

MOST_POLICIES = 50


@dataclass(frozen=True)
class Standing:
    value: float | None
    interval: Interval | None
    lift: float | None
    lift_interval: Interval | None
    verdict: Verdict
    decision: Decision
    """What the gate says of this one, allowing for the others that were tried."""
    effective_rows: float
    timeline: list[Look] | None
    outcomes: dict[str, Change]
    guards: list[Guarded]
    spent: float | None
    warnings: list[Notice]
    """Those that are not about the log as a whole."""
    _judgement: Judgement


@dataclass(frozen=True, repr=False)
class Board:
    rows: int
    level: float
    anytime: bool
    against: str
    """What the lifts are measured from."""
    policies: dict[str, Standing]
    """The best first."""
    best: str | None
    """None if the log can judge none of them."""
    level_with_best: list[str]
    """The others that cannot be told from it."""
    passed: bool | None
    """Whether the decision is to ship the best; None if nothing was required."""
    warnings: list[Notice]
    _call: str = ""


def _together(cases: Sequence[Case], question: Question) -> Confidence:
    """For every value and every lift. Over many looks their correlation does not help, so errors add up."""
    lifts = [lift for case in cases if (lift := case.judge.main_lift) and lift.figure]
    totals = [
        *(lift.target.total for lift in lifts),
        *(lift.target.total - lift.rival.total for lift in lifts),
    ]
    if question.anytime or not totals:
        return question.confidence / max(len(totals), 1)
    covariance = cases[0].judge.lifts.sums.covariances(totals)
    return Confidence(
        simultaneous_error(covariance, 1 - question.level, Stream.LEADERBOARD.generator(question.seed))
    )


def _is_behind(case: Case, best: Case) -> bool:
    """Policies that were judged on different seasons cannot be told apart."""
    ours, theirs = best.judge.lifts, case.judge.lifts
    if (ours.apart or theirs.apart) and not np.array_equal(ours.headline.loggers, theirs.headline.loggers):
        return False
    return best.judge.compare(case.name, Lift(ours.headline, theirs.headline)).verdict == "better"


def _standing(found: Judgement, shared: list[Notice]) -> Standing:
    one = found.against or found._details.whole
    assert one is not None
    return Standing(
        found.value,
        found.interval,
        one.lift,
        one.lift_interval,
        one.verdict,
        found.decision,
        found.effective_rows,
        found.timeline,
        found.outcomes,
        found.guards,
        found.spent,
        [notice for notice in found.warnings if notice not in shared],
        found,
    )


def _is_allowed(found: Judgement) -> bool:
    """One that breaks a guard or the budget leads only if all do."""
    budget = found._details.budget
    overspends = budget is not None and (found.spent or 0) > budget + OVERSPENT * abs(budget) + 1e-9
    return not overspends and all(one.status != "broken" for one in found.guards)


def leaderboard(measured: Sequence[Case], question: Question) -> Board:
    confidence = _together(measured, question)
    cases = {case.name: case.at(confidence) for case in measured}
    judged = {name: case.judgement() for name, case in cases.items()}
    first = next(iter(judged.values()))
    shared = [notice for notice in first.warnings if all(notice in one.warnings for one in judged.values())]
    standings = {name: _standing(found, shared) for name, found in judged.items()}
    sound = [
        name
        for name, one in standings.items()
        if one.verdict != "unsupported" and not any(notice.code in SERIOUS for notice in one.warnings)
    ]
    allowed = [name for name in sound if _is_allowed(judged[name])] or sound
    ranked = sorted(allowed, key=lambda name: -(standings[name].lift or 0))
    best = ranked[0] if ranked else None
    return Board(
        first.rows,
        question.level,
        question.anytime,
        first.against.name if first.against else "the whole log",
        {name: standings[name] for name in (*ranked, *standings)},
        best,
        [name for name in ranked[1:] if not _is_behind(cases[name], cases[ranked[0]])],
        (best is not None and standings[best].decision == "ship") if question.require else None,
        shared,
    )
