"""The requirements of the gate that are about the reward."""

import numpy as np

from offpolicy.evaluation.gate.baseline_selection import BaselineSelection
from offpolicy.evaluation.gate.lifts import LiftTest
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.results import Requirement


def reward_requirements(selection: BaselineSelection) -> list[Requirement]:
    """Return every requirement on a policy's reward. That of its hardest baseline comes first."""
    tests = [selection.hardest, *selection.required_tests, *selection.unexplored_tests]
    return [
        *(test.requirement for test in tests),
        *_losses_to_retired_loggers(selection),
        *_lift_missing_from_newest_rows(selection.hardest, selection.tester.confidence),
    ]


def _losses_to_retired_loggers(selection: BaselineSelection) -> list[Requirement]:
    """Return a failed requirement for each retired logger that is significantly better than the policy.

    A policy need not beat a retired logger, but may not lose to one. The error rate is divided among them.
    """
    if selection.against is not None:
        return []
    retired = selection.retired_loggers
    failed = []
    for code in retired:
        as_it_ran = selection.logger_tests[code]
        test = selection.test_within_budget(as_it_ran.baseline) or as_it_ran
        if test.contrast is None or test.has_faded:
            continue
        interval = test.contrast.interval(selection.tester.confidence / len(retired))
        if interval is not None and interval[1] < 0:
            failed.append(Requirement("do-not-ship", "loses-to-retired", test.comparison))
    return failed


def _lift_missing_from_newest_rows(test: LiftTest, confidence: Confidence) -> list[Requirement]:
    """Return a failed requirement if the newest rows lack the lift, and may be settled after all.

    Those rows were left out because their rewards sag, which may be a delay or a real change. A mere delay
    would shrink the lift there in the same proportion as the baseline's value, and no further.
    """
    design = test.builder.sums.design
    settled = test.contrast
    if not design.settling.is_doubtful or settled is None or settled.interval_estimate is None:
        return []
    newest = test.builder.on_cells(~design.cells.is_settled).against(test.baseline)
    if newest is None or newest.interval_estimate is None or not settled.baseline_value:
        return []
    arrived_share = float(np.clip((newest.baseline_value or 0) / settled.baseline_value, 0, 1))
    least_expected_lift = arrived_share * settled.interval_estimate.interval(confidence)[0]
    low, high = newest.interval_estimate.interval(confidence)
    return (
        [Requirement("keep-testing", "missing-from-newest")]
        if low <= 0 and high < least_expected_lift
        else []
    )
