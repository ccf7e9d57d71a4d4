"""The gate: a list of requirements, of which the least satisfied gives the decision."""

from collections.abc import Iterable, Sequence

from offpolicy.data.notices import Notice
from offpolicy.evaluation.diagnostics.leaks import OUTCOME_AS_FEATURE
from offpolicy.evaluation.diagnostics.propensities import WRONG_PROPENSITIES
from offpolicy.evaluation.diagnostics.sample_ratio import SAMPLE_RATIO_MISMATCH
from offpolicy.evaluation.results import Decision, Requirement
from offpolicy.logs.checks.duplicates import DUPLICATE_ROWS
from offpolicy.logs.checks.extremes import EXTREME_REWARD

OWN_LOG = "learned-from-this-log"
SERIOUS = (
    DUPLICATE_ROWS,
    EXTREME_REWARD,
    OWN_LOG,
    OUTCOME_AS_FEATURE,
    SAMPLE_RATIO_MISMATCH,
    WRONG_PROPENSITIES,
)
"""Warnings under which no figure can be believed."""
ORDER: tuple[Decision, ...] = ("do-not-ship", "keep-testing", "ship")


def sound_log(warnings: Iterable[Notice]) -> list[Requirement]:
    """Return a failed requirement for each serious warning."""
    return [
        Requirement("do-not-ship", "unsound", notice=notice) for notice in warnings if notice.code in SERIOUS
    ]


def rank(requirement: Requirement) -> tuple[int, bool, bool, float]:
    """Order requirements from the least satisfied: a warning first, then the baseline with the least lift."""
    comparison = requirement.comparison
    lift = comparison.lift if comparison and comparison.lift is not None else 0.0
    return ORDER.index(requirement.answer), requirement.notice is None, comparison is None, lift


def deciding(requirements: Sequence[Requirement]) -> Requirement:
    """Return the requirement that gives the decision."""
    return min(requirements, key=rank)
