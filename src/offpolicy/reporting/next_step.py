"""Say in plain words what to do about a decision that is not to ship, and how long that would take."""

from offpolicy.evaluation.results import EvaluationResult, NextStep
from offpolicy.reporting import constraints
from offpolicy.reporting.units import Units
from offpolicy.reporting.wording import baseline_of, name_in, points, significant

REMEDIES = {
    "duplicate-rows": "remove the copies from the log, and run this again",
    "extreme-reward": "correct or cap those rewards, and run this again",
    "learned-from-this-log": "go by the verdict that the policy got when it was learned",
    "outcome-as-feature": "leave that column out of the policy, and run this again",
    "sample-ratio-mismatch": "find the lost rows or the real split, and run this again",
    "wrong-propensities": "find the probabilities with which actions were really drawn, and run this again",
}
"""What to do about each serious warning, by its code."""
NO_MORE = "That takes no more decisions"


def next_step_sentence(evaluation: EvaluationResult) -> str | None:
    """Name the next step, or return None if the policy ships."""
    step = evaluation._details.next_step
    if step is None:
        return None
    if step.kind == "wait":
        return f"Next: wait {step.duration} for the last rewards to come, and run this again. {NO_MORE}."
    if step.kind == "change":
        return f"Next: {_change(step, evaluation)}"
    text = _live_test(step, evaluation) if step.kind == "live-test" else _logging_more(step, evaluation)
    if step.times_the_log:
        text += f" That is {step.times_the_log:,} times this log, so a better policy may be the quicker way."
    return f"Next: {text}"


def _amount(step: NextStep, evaluation: EvaluationResult, adjective: str) -> str:
    """Say how much a step takes, as in "12,000 more decisions (9 days at this log's pace)"."""
    positions = evaluation._details.about.positions
    count = f"{step.decisions:,} {adjective}{'slates' if positions > 1 else 'decisions'}"
    return f"{count} ({step.duration} at this log's pace)" if step.duration else count


def _other_side(step: NextStep, evaluation: EvaluationResult) -> str:
    """Name what the policy has yet to beat."""
    comparison = step.requirement.comparison
    return name_in(evaluation, comparison.name) if comparison else baseline_of(evaluation)


def _live_test(step: NextStep, evaluation: EvaluationResult) -> str:
    assert step.size is not None
    size = points(step.size) if evaluation._details.about.is_rate else significant(step.size)
    return (
        f"try the policy live on a random half of the decisions, beside {_other_side(step, evaluation)}. "
        f"About {_amount(step, evaluation, '')} would probably show a gain of {size}. More rows like this "
        "log's would not."
    )


def _logging_more(step: NextStep, evaluation: EvaluationResult) -> str:
    if step.is_on_new_log:
        action = (
            f"log about {_amount(step, evaluation, 'new ')} as before, and evaluate this policy on those."
        )
    else:
        action = f"log about {_amount(step, evaluation, 'more ')} as before, and run this again."
    requirement = step.requirement
    if step.size is None or requirement.notice:
        return f"{action} That should be enough to judge it."
    if requirement.guard:
        guard = constraints.guard_name(requirement.guard, evaluation)
        if step.is_best_case:
            return (
                f"learn a policy with more room within {guard}, or agree on a looser one. This one seems to "
                f"have little or none. To see if it is met at the very best, {action}"
            )
        return f"{action} If things are as they look, that would probably show {guard} to be met."
    other = _other_side(step, evaluation)
    if not step.is_best_case:
        return f"{action} If the gain over {other} is as large as it looks, that would probably show it."
    largest = Units.of_reward(evaluation).size(step.size)
    return (
        f"stay with {other}, since little or no gain is in sight. If a gain of {largest}, the most "
        f"that is still possible, would matter, {action}"
    )


def _change(step: NextStep, evaluation: EvaluationResult) -> str:
    """Say what to change, where more rows would not help."""
    requirement = step.requirement
    other = _other_side(step, evaluation)
    if requirement.notice:
        remedy = REMEDIES.get(requirement.notice.code, "remove the cause of the warning, and run this again")
        return f"{remedy}. More decisions like these would not help."
    if requirement.cause == "budget":
        needed = significant(evaluation.spent or 0)
        return f"learn a policy within the budget, or raise the budget to {needed}. {NO_MORE}."
    if requirement.guard:
        guard = constraints.guard_name(requirement.guard, evaluation)
        if evaluation.outcomes[requirement.guard.outcome].change_interval is None:
            return f"check the outcome in {guard}. It hardly varies in this log, so no test can be planned."
        doubt = ", and more would probably not show it to be met" * (requirement.guard.status != "broken")
        return f"learn a policy that keeps to {guard}, or agree on a looser one. {NO_MORE}{doubt}."
    if requirement.cause == "loses-to-retired":
        return f"go back to {other} or, if it was retired for good, choose another baseline. {NO_MORE}."
    if requirement.cause == "unsupported":
        return "check the column of rewards. While every row has the same, no number of decisions can tell."
    if requirement.cause == "worse":
        return f"stay with {other}, and try another policy. {NO_MORE}: this log can judge one now."
    return f"try a policy that differs from {other}. No number of decisions would show this one to be better."
