"""How many more decisions, and how much more time, would settle a decision that is not to ship."""

from dataclasses import replace

import numpy as np

from offpolicy.evaluation.analyses import planning
from offpolicy.evaluation.analyses.planning import Pilot
from offpolicy.evaluation.estimators.overlap import RELIABLE_GROUPS, unsupported_notice
from offpolicy.evaluation.gate.lifts import LiftTest
from offpolicy.evaluation.gate.requirements import OWN_LOG
from offpolicy.evaluation.judging.judgement import MeasuredPolicy
from offpolicy.evaluation.results import EvaluationResult, NextStep, Requirement

LIVE_TEST_GAIN = 0.1
"""Where a log says nothing of the gain, a live test is sized for this share of the mean reward."""
FAR_OFF = 20
"""A step that needs this many times the log's rows is hardly worth taking."""
LEAST_GROWTH = 0.25
"""A log is never asked to grow by less than this share, since a few more rows would settle nothing."""


def with_next_step(result: EvaluationResult, policy: MeasuredPolicy, test: LiftTest) -> EvaluationResult:
    """Add the next step to a result whose decision is not to ship. `test` is that of its baseline."""
    details = result._details
    if result.decision == "ship":
        return result
    unmet = [details.deciding]
    if result.decision == "keep-testing":
        unmet += [requirement for requirement in details.requirements if requirement.decision != "ship"]
    steps = [_step_for(requirement, policy, test) for requirement in unmet]
    # What more rows cannot mend comes first. Otherwise they must be enough for every requirement.
    step = max(steps, key=lambda step: step.decisions if step.kind == "log-more" else np.inf)
    return replace(result, _details=replace(details, next_step=_with_time(step, policy)))


def _step_for(requirement: Requirement, policy: MeasuredPolicy, test: LiftTest) -> NextStep:
    """Return what would meet one requirement, as yet without the time that it takes."""
    design = policy.sums.design
    if requirement.notice and requirement.notice.code == OWN_LOG:
        return replace(_step_for_lift(requirement, policy, test), is_on_new_log=True)
    if requirement.decision == "do-not-ship" or requirement.cause == "budget":
        return NextStep("change", requirement)
    if design.is_too_young or requirement.cause == "missing-from-newest":
        return NextStep("wait", requirement)
    if requirement.guard:
        return _step_for_guard(requirement, policy, test)
    selection = policy.selection
    tests = [*selection.required_tests, *selection.unexplored_tests]
    own_test = next((other for other in tests if other.requirement is requirement), test)
    return _step_for_lift(requirement, policy, own_test)


def _step_for_lift(requirement: Requirement, policy: MeasuredPolicy, test: LiftTest) -> NextStep:
    """Plan to show that the policy beats a baseline: on more rows like these, or else in a live test."""
    contrast = test.contrast
    comparison = test.comparison
    if contrast is None or comparison.lift is None or comparison.lift_interval is None:
        return _step_without_figures(requirement, policy, test)
    pilot = planning.observed_pilot(contrast)
    largest = comparison.lift_interval[1]
    if pilot is None or largest <= 0:
        return NextStep("change", requirement)
    if contrast.variants:  # the lift must also hold in the least favourable of these
        least_lift = min(variant.total.value for variant in contrast.variants)
        bias = pilot.lift.bias + np.array([max(comparison.lift - least_lift, 0), 0])
        pilot = replace(pilot, lift=replace(pilot.lift, bias=bias))
    step = _showing(requirement, policy, pilot, comparison.lift, largest)
    return step or _live_test(requirement, policy, comparison.lift if comparison.lift > 0 else largest)


def _step_for_guard(requirement: Requirement, policy: MeasuredPolicy, test: LiftTest) -> NextStep:
    """Plan to show that a guard is met."""
    assert requirement.guard is not None
    guard = next(guard for guard in policy.config.guards if guard.text == requirement.guard.guard)
    room = policy.outcome_effects(test)[guard.column].room_within(guard)
    if room is None and test.comparison.lift_interval is None:
        return _step_without_figures(test.requirement, policy, test)
    if room is None:
        return NextStep("change", requirement)
    pilot = Pilot(_counted_rows(test), room, noise_allowance=room.unseen[0] - room.bias[0])
    most_room = room.interval(policy.tester.confidence)[1]
    return _showing(requirement, policy, pilot, room.value, most_room) or NextStep("change", requirement)


def _counted_rows(test: LiftTest) -> int:
    """Count the rows of all the loggers, in the periods that a test rests on."""
    sums = test.builder.sums
    factors = test.builder.subject_estimate(test.contrast).factors
    return int(sums.rows[sums.design.cells.in_stratum(factors) > 0].sum())


def _showing(
    requirement: Requirement, policy: MeasuredPolicy, pilot: Pilot, seen: float, largest: float
) -> NextStep | None:
    """Plan to show an effect as large as it was `seen` or, if that is too small, the `largest` possible.

    Return None if what the log never shows could hide the effect, however long it grows.
    """
    confidence = policy.tester.confidence
    size = seen if seen > 0 else largest
    needed = pilot.rows_for(size, confidence) if size > 0 else None
    if needed is not None and needed > FAR_OFF * pilot.rows:
        size = largest
        needed = pilot.rows_for(size, confidence)
    if needed is None:
        return None
    return replace(_growing_to(needed, pilot.rows, requirement, policy, size), is_best_case=size != seen)


def _growing_to(
    needed: float, present: float, requirement: Requirement, policy: MeasuredPolicy, size: float | None
) -> NextStep:
    """Return the step of logging until there are enough rows.

    Rows that a policy learned from cannot judge it. So a policy that has seen a part of this log needs all
    its rows from a new one.
    """
    needed = max(needed, (1 + LEAST_GROWTH) * present)
    has_seen_log = policy.policies.background is not policy.policies.study
    is_on_new_log = has_seen_log or requirement.notice is not None
    decisions = _as_decisions(needed if is_on_new_log else needed - present, policy)
    return NextStep("log-more", requirement, decisions, size, is_on_new_log)


def _step_without_figures(requirement: Requirement, policy: MeasuredPolicy, test: LiftTest) -> NextStep:
    """Ask for more rows if a side merely has too few, and otherwise for a live test."""
    estimates = test.contrast.estimates if test.contrast else []
    codes = {notice.code for notice in map(unsupported_notice, estimates) if notice}
    present = _counted_rows(test)
    if codes == {"constant-reward"}:
        return NextStep("change", requirement)
    if codes == {"too-few-rows"}:
        groups = min(estimate.effective_groups for estimate in estimates)
        return _growing_to(present * RELIABLE_GROUPS / groups, present, requirement, policy, None)
    mean = abs(policy.policies.study.mean_reward)
    spread = policy.sums.reward_std
    is_signed = min(policy.sums.best.value, policy.sums.worst.value) > 0
    gain = float(f"{LIVE_TEST_GAIN * (spread if is_signed else mean):.1g}")
    return _live_test(requirement, policy, gain) if gain and spread else NextStep("change", requirement)


def _live_test(requirement: Requirement, policy: MeasuredPolicy, gain: float) -> NextStep:
    rows = planning.ab_test_rows(policy.sums, gain, policy.tester.confidence)
    return NextStep("live-test", requirement, _as_decisions(rows, policy), gain, is_on_new_log=True)


def _as_decisions(rows: float, policy: MeasuredPolicy) -> int:
    """Turn a number of rows into a round number of decisions. A slate has several rows."""
    return planning.round_up(rows / (len(policy.policies.study.log.roles.positions) or 1))


def _with_time(step: NextStep, policy: MeasuredPolicy) -> NextStep:
    """Add how long a step takes at the log's own pace, with the wait for the last rewards."""
    design = policy.sums.design
    clock = design.cells.clock
    if step.kind == "wait":
        return replace(step, duration=clock.length_in_words(design.settling.window))
    log = policy.policies.background.log
    times_the_log = step.decisions * (len(log.roles.positions) or 1) / log.whole.rows
    if times_the_log >= FAR_OFF:
        step = replace(step, times_the_log=planning.round_up(times_the_log))
    if not step.decisions or not design.span or not clock.is_dated:
        return step
    seconds = design.span * times_the_log
    if step.is_on_new_log and design.waits:
        seconds += design.settling.window
    return replace(step, duration=clock.length_in_words(seconds))
