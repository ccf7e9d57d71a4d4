"""How requirements give a decision: the least satisfied one decides, and a serious warning fails the gate."""

from collections.abc import Iterable, Sequence

from offpolicy.data.notices import Notice
from offpolicy.evaluation.diagnostics.leaks import OUTCOME_AS_FEATURE
from offpolicy.evaluation.diagnostics.propensities import WRONG_PROPENSITIES
from offpolicy.evaluation.diagnostics.sample_ratio import SAMPLE_RATIO_MISMATCH
from offpolicy.evaluation.results import Decision, Requirement
from offpolicy.logs.checks.duplicates import DUPLICATE_ROWS
from offpolicy.logs.checks.extremes import EXTREME_REWARD

OWN_LOG = "learned-from-this-log"
"""The code of the warning that a policy is evaluated on its own training rows."""
SERIOUS_WARNINGS = (
    DUPLICATE_ROWS,
    EXTREME_REWARD,
    OWN_LOG,
    OUTCOME_AS_FEATURE,
    SAMPLE_RATIO_MISMATCH,
    WRONG_PROPENSITIES,
)
"""The codes of the warnings under which no estimate can be believed."""
DECISIONS_FROM_WORST: tuple[Decision, ...] = ("do-not-ship", "keep-testing", "ship")


def warning_requirements(warnings: Iterable[Notice]) -> list[Requirement]:
    """Return a failed requirement for each serious warning."""
    serious = [notice for notice in warnings if notice.code in SERIOUS_WARNINGS]
    return [Requirement("do-not-ship", "serious-warning", notice=notice) for notice in serious]


def satisfaction(requirement: Requirement) -> tuple[int, bool, bool, float]:
    """Return a key that sorts requirements from the least satisfied.

    Among those with the same answer, a serious warning comes first, then the baselines from the lowest lift,
    and then the rest.
    """
    comparison = requirement.comparison
    lift = comparison.lift if comparison and comparison.lift is not None else 0.0
    return (
        DECISIONS_FROM_WORST.index(requirement.decision),
        requirement.notice is None,
        comparison is None,
        lift,
    )


def deciding_requirement(requirements: Sequence[Requirement]) -> Requirement:
    """Return the least satisfied requirement, whose answer is the decision."""
    return min(requirements, key=satisfaction)
