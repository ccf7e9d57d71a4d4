"""Give an evaluation's answer in a manager's words: by the reward's own name, in points and per cent.

Every sentence here is about the same policy and the same baseline, on the same rows.
"""

import math

from offpolicy.evaluation.baselines import CUT_BACK, WHOLE_LOG, WITHOUT_EXPLORATION
from offpolicy.evaluation.results import Comparison, EvaluationResult, Requirement
from offpolicy.reporting import constraints
from offpolicy.reporting.units import Units
from offpolicy.reporting.wording import DECISIONS, baseline_of, capitalised, name_in, reward_of, subject_of

CAVEATS = {
    "few-effective-rows": "It rests on little evidence: its rows count as only {effective:,.0f}.",
    "heavy-weights": "A single row carries much of the result.",
    "few-rewards": "Hardly any row differs from the usual outcome.",
    "estimated-propensities": "The log does not say how its actions were chosen, so that was estimated.",
    "lift-has-faded": "The gain used to be larger, so only the latest rows count.",
    "unseen-actions": "Some of what the policy does was never tried.",
    "contexts-changed": "The customers are no longer like those that the policy learned from.",
    "slates-too-long": "The log cannot judge the lower slots, so the figure counts no change there.",
    "passed-over-files": "Some files beside the log were not read.",
}
"""The warnings that a reader of the headline must know of, by their codes."""
FAULTS = {
    "duplicate-rows": "Some rows of the log are copies.",
    "extreme-reward": "A few rewards are over a thousand times the size of all the others.",
    "learned-from-this-log": "The policy learned from these very rows, which flatter it.",
    "outcome-as-feature": "The policy looks at a column that seems to be known only after the action.",
    "sample-ratio-mismatch": "The actions were not logged in the shares in which they were to be drawn.",
    "wrong-propensities": "The logged probabilities of the actions cannot be the true ones.",
}
"""What each serious warning means, by its code."""
OBSTACLES = {
    "no-overlap": "It never takes an action that was logged.",
    "constant-reward": "Every row has the same reward.",
    "unseen-actions": "Too much of what it does was never tried.",
    "too-few-rows": "Too few logged decisions agree with it.",
}
"""Why a log cannot judge a policy, by the code of the warning that says so."""


def is_believable(evaluation: EvaluationResult) -> bool:
    """Say whether no serious warning stands."""
    return evaluation._details.deciding.notice is None


def is_settled_by_lift(evaluation: EvaluationResult) -> bool:
    """Say whether the lift over all the rows gives the decision by itself, so that a test could stop."""
    outcome = (evaluation.verdict, evaluation.decision)
    is_clear = outcome in (("better", "ship"), ("worse", "do-not-ship"))
    return is_clear and is_believable(evaluation) and not evaluation._details.has_faded


def main_comparison(evaluation: EvaluationResult) -> Comparison | None:
    """Return the comparison with the baseline, if it has figures that a manager should see."""
    details = evaluation._details
    comparison = details.baseline_requirement.comparison
    if comparison is None or not comparison.lift_interval or comparison.value is None:
        return None
    return comparison if is_believable(evaluation) and details.deciding.cause != "only-unexplored" else None


def _is_invisible(evaluation: EvaluationResult, comparison: Comparison) -> bool:
    """Say whether both values print alike, and the log does not show a difference."""
    units = Units.of_reward(evaluation)
    return comparison.verdict == "inconclusive" and units.level(comparison.value) == units.level(
        evaluation.value
    )


def change_phrase(evaluation: EvaluationResult, comparison: Comparison) -> str:
    """Say how the reward moves, as in "visit rises from 10% to 12%, by 20% (2 points)"."""
    about = evaluation._details.about
    units = Units.of_reward(evaluation)
    reward = reward_of(evaluation)
    before, after = comparison.value, evaluation.value
    assert before is not None and after is not None
    if _is_invisible(evaluation, comparison):
        return f"{reward} stays at {units.level(before)}"
    verb = "rise" if after > before else "fall"
    verb = f"may {verb}" if comparison.verdict == "inconclusive" else f"{verb}s"
    size = units.size(after - before)
    if before > 0 and after >= 0 and (about.is_never_negative or about.is_net):
        share = abs(after / before - 1)
        places = 1 if share < 0.095 else 0
        size = f"{share:.{places}%} ({size})"
    return f"{reward} {verb} from {units.level(before)} to {units.level(after)}, by {size}"


def shortcoming(evaluation: EvaluationResult, requirement: Requirement) -> str:
    """Say in a clause why a requirement for shipping is not met, as in "it loses to v1"."""
    if requirement.notice:
        return "its figures cannot be believed"
    if requirement.guard:
        return constraints.guard_clause(requirement.guard, evaluation)
    if requirement.cause == "budget":
        return "the budget is exceeded"
    if requirement.comparison is None:
        return "the newest rows do not show the gain"
    other = name_in(evaluation, requirement.comparison.name)
    if requirement.cause == "only-unexplored":
        return f"it is just {other}"
    if requirement.cause == "unsupported":
        return f"this log cannot compare it with {other}"
    return f"it {'loses to' if requirement.comparison.verdict == 'worse' else 'is not shown to beat'} {other}"


def _objection(evaluation: EvaluationResult, comparison: Comparison) -> str | None:
    """Say what keeps the change in the reward from being the whole answer, if anything does."""
    deciding = evaluation._details.deciding
    if deciding.decision == "ship":
        return None
    if deciding.comparison is None or deciding.comparison.name != evaluation.baseline:
        return shortcoming(evaluation, deciding)
    if deciding.cause in ("inconclusive", "few-groups") and not _is_invisible(evaluation, comparison):
        return "that could be chance"
    return None


def _obstacle(evaluation: EvaluationResult) -> str:
    """Say why the log cannot judge the policy."""
    step = evaluation._details.next_step
    if step and step.kind == "wait":
        return "Its rewards are still coming."
    obstacles = [OBSTACLES[notice.code] for notice in evaluation.warnings if notice.code in OBSTACLES]
    if evaluation.interval is None:
        return obstacles[0] if obstacles else ""
    return f"It shows too little of {baseline_of(evaluation)}, or nothing of it from the same time."


def headline(evaluation: EvaluationResult) -> str:
    """Give the decision and its reason, in one sentence if there are figures."""
    lead = DECISIONS[evaluation.decision]
    deciding = evaluation._details.deciding
    subject = subject_of(evaluation)
    if deciding.notice:
        return f"{lead}: the figures cannot be believed. {FAULTS.get(deciding.notice.code, '')}".rstrip()
    if deciding.cause == "only-unexplored":
        assert deciding.comparison is not None
        other = name_in(evaluation, deciding.comparison.name)
        return f"{lead}: {subject} is just {other}. Merely not exploring is no improvement."
    comparison = main_comparison(evaluation)
    if comparison is not None:
        objection = _objection(evaluation, comparison)
        both_are_bad = comparison.verdict == "worse"
        ending = f", {'and' if both_are_bad else 'but'} {objection}." if objection else "."
        return f"{lead}: {change_phrase(evaluation, comparison)}{ending}"
    if evaluation.decision == "do-not-ship":
        return f"{lead}: with {subject}, {shortcoming(evaluation, deciding)}."
    return f"{lead}: this log cannot judge {subject}. {_obstacle(evaluation)}".rstrip()


def interval_sentence(evaluation: EvaluationResult) -> str | None:
    """Name the baseline and give the interval of the change, if the headline has figures."""
    comparison = main_comparison(evaluation)
    if comparison is None or comparison.lift_interval is None:
        return None
    if evaluation._details.baseline_requirement.cause == "few-groups":
        meaning = "which is too close to no change on so few groups"
    elif comparison.verdict == "better":
        meaning = f"so it is a real {'improvement' if evaluation._details.is_loss else 'gain'}"
    elif comparison.verdict == "worse":
        meaning = "so it is really worse"
    else:
        meaning = "which includes no change at all"
    return (
        f"That is {subject_of(evaluation)} against {baseline_of(evaluation)}. We are "
        f"{100 * evaluation.level:g}% sure that the change is "
        f"{Units.of_reward(evaluation).between(comparison.lift_interval)}, {meaning}."
    )


def _what_the_baseline_is(evaluation: EvaluationResult) -> str:
    """Say what the baseline is, or why it was chosen, unless its name says so."""
    name = evaluation.baseline
    shown = capitalised(baseline_of(evaluation))
    in_use = evaluation._details.in_use
    if name.endswith(CUT_BACK):
        as_it_ran = capitalised(name_in(evaluation, name.removesuffix(CUT_BACK)))
        return f"{as_it_ran} costs too much, so here a random part of its decisions get the cheapest action."
    if name.endswith(WITHOUT_EXPLORATION):
        return f"{shown} always takes its favourite action, and never one at random."
    if name == WHOLE_LOG:
        return f"{shown} is whatever chose the actions in this log."
    if len(in_use) < 2 or evaluation.lift is None:
        return ""
    sign = -1 if evaluation._details.is_loss else 1
    strongest = max(in_use, key=lambda other: -math.inf if other.value is None else sign * other.value)
    versions = f"the {len(in_use):,} in use"
    if strongest.name == name:
        return f"{shown} is the strongest of {versions}."
    if all(other.lift is not None and other.lift >= evaluation.lift for other in in_use):
        return f"{shown} is not the strongest of {versions}, but the policy's lead over it is the smallest."
    return f"{shown} is not the strongest of {versions}, but the policy's lead over it is the least sure."


def basis_sentence(evaluation: EvaluationResult) -> str | None:
    """Say what the figures are compared with, and which rows they come from."""
    if main_comparison(evaluation) is None:
        return None
    details = evaluation._details
    rows = f"The figures come from {details.counted_rows:,} logged rows."
    return f"{_what_the_baseline_is(evaluation)} {rows}".strip()


def caveats(evaluation: EvaluationResult) -> list[str]:
    """Return what a reader of the headline's figures must know. A headline with none has said why."""
    if main_comparison(evaluation) is None:
        return []
    codes = dict.fromkeys(notice.code for notice in evaluation.warnings)
    if not evaluation._details.has_faded:  # the newest rows lack the gain, as the headline says
        codes.pop("lift-has-faded", None)
    effective = evaluation.diagnostics.effective_groups
    return [CAVEATS[code].format(effective=effective) for code in codes if code in CAVEATS]
