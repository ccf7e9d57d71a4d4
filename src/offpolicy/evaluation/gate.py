"""The gate: a list of requirements, of which the least satisfied gives the decision."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from offpolicy.data.notices import Notice
from offpolicy.evaluation.confidence import Confidence
from offpolicy.evaluation.confounds import OUTCOME_AS_FEATURE
from offpolicy.evaluation.estimates import Estimate
from offpolicy.evaluation.lifts import Lift
from offpolicy.evaluation.propensities import WRONG_PROPENSITIES
from offpolicy.evaluation.results import Comparison, Decision, Requirement
from offpolicy.logs.duplicates import DUPLICATE_ROWS
from offpolicy.logs.extremes import EXTREME_REWARD

OWN_LOG = "learned-from-this-log"
SERIOUS = (DUPLICATE_ROWS, EXTREME_REWARD, OWN_LOG, OUTCOME_AS_FEATURE, WRONG_PROPENSITIES)
"""Warnings under which no figure can be believed."""
ROUGH_MARGIN = 10
"""On few effective groups, a lift must also hold with this many times less room for error. Few rows need no
such margin: allowing for one more row is enough."""
FIRM_FAVOURITE = 0.75
"""A logger that takes its favourite more often is a rule with some exploration. One that takes it less
often is an uneven test, and settling on its favourite is a change like any other."""
SHORT_LIVED = 0.1
"""A retired logger's share of the rows, below which it is judged together with the others like it."""
ORDER: tuple[Decision, ...] = ("do-not-ship", "keep-testing", "ship")


def sound_log(warnings: Iterable[Notice]) -> list[Requirement]:
    return [Requirement("do-not-ship", "unsound", notice=one) for one in warnings if one.code in SERIOUS]


def beats(lift: Lift, comparison: Comparison, confidence: Confidence) -> Requirement:
    if comparison.verdict != "better":
        answer: Decision = "do-not-ship" if comparison.verdict == "worse" else "keep-testing"
        return Requirement(answer, comparison.verdict, comparison)
    assert lift.figure is not None
    if lift.is_rough and lift.target.sums.cells and lift.figure.interval(confidence / ROUGH_MARGIN)[0] <= 0:
        return Requirement("keep-testing", "rough", comparison)
    return Requirement("ship", "better", comparison)


def beats_unexplored(
    lift: Lift, comparison: Comparison, confidence: Confidence, exact: bool
) -> list[Requirement]:
    """Merely not exploring is no improvement."""
    assert isinstance(lift.rival, Estimate)
    if not lift.is_of_itself:
        return [replace(beats(lift, comparison, confidence), unexplored=True)]
    taken = lift.rival.effective_rows / lift.rival.sums.rows[lift.rival.loggers].sum()
    return (
        [Requirement("do-not-ship", "same", comparison, unexplored=True)]
        if exact or taken >= FIRM_FAVOURITE
        else []
    )


def can_ever_settle(lift: Lift, comparison: Comparison, confidence: Confidence) -> bool:
    """Whether a retired logger's rows bear on the decision. No more of them will come."""
    if comparison.verdict == "worse":
        return True
    if lift.figure is None or lift.basis == "assumed" or lift.is_rough:
        return False
    return comparison.verdict == "better" or lift.figure.interval(confidence)[0] + lift.figure.bias[0] <= 0


def deciding(requirements: Sequence[Requirement]) -> Requirement:
    """The least satisfied: first a warning, then a rival as it ran, then the one that is hardest to beat."""

    def rank(one: Requirement) -> tuple[int, bool, bool, bool, float]:
        lift = one.comparison.lift if one.comparison and one.comparison.lift is not None else 0.0
        return ORDER.index(one.answer), one.notice is None, one.comparison is None, one.unexplored, lift

    return min(requirements, key=rank)
