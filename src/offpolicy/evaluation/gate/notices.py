"""The warnings that explain why a decision is not what its lift suggests."""

from collections.abc import Sequence

from offpolicy.data.notices import Notice, listed
from offpolicy.evaluation.estimators.overlap import is_supported, unsupported_notice
from offpolicy.evaluation.gate.baseline_selection import BaselineSelection
from offpolicy.evaluation.gate.lifts import LiftTest
from offpolicy.evaluation.results import Requirement


def why_unsupported(selection: BaselineSelection, test: LiftTest) -> str | None:
    """Say why a test has the verdict `unsupported`, and what to do. Return None for any other verdict."""
    if test.comparison.verdict != "unsupported":
        return None
    if test.builder.sums.design.is_too_young:
        return "Its rewards are still coming. Judge it again when they have."
    if test.contrast is None:
        return _why_no_shared_rows(selection, test)

    name = test.baseline.name
    target = test.contrast.target
    if notice := unsupported_notice(target):
        builder = selection.tester.builder
        on_other_rows = builder.on_cells(builder.included & (target.factors == 0))
        if test.has_faded or not is_supported(on_other_rows.subject_estimate()):
            return notice.message
        return (
            f"{notice.message} That holds for the time when {name} ran. The other rows can judge the policy, "
            f"but say nothing of {name}: pass its policy as --against."
        )
    for contrast in (test.contrast, *test.contrast.variants):
        for estimate in contrast.estimates:
            if notice := unsupported_notice(estimate):
                return f"These rows cannot judge {name}. {notice.message}"
    return f"These rows cannot judge {name}."


def _why_no_shared_rows(selection: BaselineSelection, test: LiftTest) -> str:
    """Say why no stratum shows both the policy and its baseline."""
    side = test.baseline.side
    name = test.baseline.name
    if not (side.loggers & selection.present_loggers).any():
        return f"{name} wrote none of these rows. Compare with another logger."
    if not test.builder.standalone_estimate(side).rows.value:
        return f"The rewards of {name} are still coming. Judge the policy again when they have."
    if test.builder.subject.is_logged:
        return (
            f"It is not shown to have run side by side with {name}, so a change over time or in the traffic "
            "could be mistaken for a lift. Run both at once, at random, and log each decision's time; or "
            f"judge its policy on the rows of {name}."
        )
    return f"No rows show both it and {name}."


def decision_notices(
    selection: BaselineSelection, test: LiftTest, requirements: Sequence[Requirement]
) -> list[Notice]:
    """Return the warnings about a policy's baselines.

    Args:
        selection: The policy's baselines.
        test: The test against the baseline that the result reports.
        requirements: The requirements on the reward.
    """
    notices = []
    # A policy that is unsupported itself already has a warning from `overlap.py`.
    own_notice = unsupported_notice(test.contrast.target) if test.contrast else None
    reason = why_unsupported(selection, test)
    if reason is not None and (own_notice is None or reason != own_notice.message):
        notices.append(Notice("rival-unsupported", reason))

    if test.has_faded:
        cells = test.builder.sums.design.cells
        since = cells.clock.in_words(cells.start_of(test.builder.included))
        message = (
            f"The lift over {test.baseline.name} was larger before {since} than it has been since, so only "
            "the later rows count. If users' preferences have changed, learn again from a later log."
        )
        notices.append(Notice("lift-has-faded", message))

    failed = [unexplored for unexplored in selection.unexplored_tests if not unexplored.passes]
    if failed and all(required.passes for required in selection.required_tests):
        message = (
            f"The policy beats the logger as it ran, but is not shown to beat {failed[0].baseline.name}. "
            "Merely not exploring is no improvement."
        )
        notices.append(Notice("exploration-only", message))

    vetoes = [
        requirement.comparison for requirement in requirements if requirement.cause == "loses-to-retired"
    ]
    better_loggers = [comparison.name for comparison in vetoes if comparison]
    if better_loggers:
        message = (
            f"The policy is significantly worse than {listed(better_loggers)}, in the periods when that ran. "
            "Go back to it; or, if it was retired for another reason, name the baseline with --against."
        )
        notices.append(Notice("worse-than-a-version", message))

    if any(requirement.cause == "missing-from-newest" for requirement in requirements):
        message = (
            "The newest rows do not show the lift, and their low rewards may be a real change rather than a "
            "delay. Judge again later or, if rewards come late, say how late with --window."
        )
        notices.append(Notice("lift-has-faded", message))
    return notices
