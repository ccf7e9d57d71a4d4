"""Give an evaluation's answer in a manager's words: by the reward's own name, in points and per cent."""

from dataclasses import dataclass

from offpolicy.evaluation.results import Comparison, EvaluationResult, GuardResult, Interval
from offpolicy.reporting import wording
from offpolicy.reporting.wording import DECISIONS, Digits, shortened

CAVEATS = {
    "few-effective-rows": "It rests on little evidence: its rows count as only {effective:,.0f}.",
    "heavy-weights": "A single row carries much of the result.",
    "few-rewards": "Hardly any row differs from the usual outcome.",
    "estimated-propensities": "The log does not say how its actions were chosen, so that was estimated.",
    "lift-has-faded": "The lift used to be larger, so only the latest rows count.",
    "unseen-actions": "Some of what the policy does was never tried.",
    "contexts-changed": "The customers are no longer like those that the policy learned from.",
    "slates-too-long": "The log cannot judge the lower positions, so the figure counts no change there.",
    "passed-over-files": "Some files beside the log were not read.",
}
"""The warnings that a reader of the headline must know of, by their codes."""
STATUS = {"met": "is met", "broken": "is broken", "not shown": "is not shown to be met"}
"""What a sentence says of a guard, by its status."""


@dataclass(frozen=True)
class Units:
    """Formats a rate in per cent and its changes in points, and any other outcome as it is."""

    is_rate: bool
    digits: Digits

    @staticmethod
    def of(is_rate: bool, size: float, interval: Interval | None) -> "Units":
        """Return the units for values of about this size, which are known to within this interval."""
        scale = 100 if is_rate else 1
        width = max(interval[1] - interval[0], 1e-3 * size) if interval else 0
        return Units(is_rate, Digits(scale * size, scale * 10 * width))

    def level(self, value: float) -> str:
        """Format a mean outcome."""
        return f"{self.digits(100 * value)}%" if self.is_rate else self.digits(value)

    def change(self, value: float, sign: str = "") -> str:
        """Format a difference between two mean outcomes."""
        return f"{self.digits(100 * value, sign)} points" if self.is_rate else self.digits(value, sign)

    def span(self, interval: Interval) -> str:
        """Format the ends of a difference's interval, as in "+1.0 and +2.5 points"."""
        low, high = (self.change(end, "+") for end in interval)
        return f"{low.removesuffix(' points')} and {high}"


@dataclass(frozen=True)
class StatedChange:
    """A comparison on the user's own scale, on which a better policy has a lower loss.

    Attributes:
        before: The baseline's mean outcome.
        after: The policy's mean outcome.
        interval: The interval of their difference.
        units: How to format those.
        is_inconclusive: Whether the interval includes zero.
    """

    before: float
    after: float
    interval: Interval
    units: Units
    is_inconclusive: bool

    @staticmethod
    def of(evaluation: EvaluationResult, comparison: Comparison) -> "StatedChange":
        """Restate a comparison that has figures."""
        before, lift, lift_interval = comparison.value, comparison.lift, comparison.lift_interval
        assert before is not None and lift is not None and lift_interval is not None
        sign = -1 if evaluation._details.is_loss else 1
        after = before + sign * lift
        low, high = sorted(sign * end for end in lift_interval)
        units = Units.of(evaluation._details.about.is_rate, max(abs(before), abs(after)), (low, high))
        return StatedChange(before, after, (low, high), units, comparison.verdict == "inconclusive")

    @property
    def is_invisible(self) -> bool:
        """Whether both values print alike, and the log does not show a difference."""
        return self.is_inconclusive and self.units.level(self.before) == self.units.level(self.after)


def main_comparison(evaluation: EvaluationResult) -> Comparison | None:
    """Return the comparison with the baseline, if it has figures."""
    comparison = evaluation._details.baseline_requirement.comparison
    if comparison and comparison.lift_interval and comparison.value is not None:
        return comparison
    return None


def _change_phrase(evaluation: EvaluationResult, change: StatedChange) -> str:
    """Say how the reward moves, as in "visit rises from 10% to 12%, by 20% (2 points)"."""
    about, units = evaluation._details.about, change.units
    reward = shortened(about.reward) + (" after costs" if about.is_net else "")
    if change.is_invisible:
        return f"{reward} stays at {units.level(change.before)}"
    verb = "rise" if change.after > change.before else "fall"
    verb = f"may {verb}" if change.is_inconclusive else f"{verb}s"
    size = units.change(abs(change.after - change.before))
    if change.before > 0 and change.after >= 0 and (about.is_never_negative or about.is_net):
        share = abs(change.after / change.before - 1)
        places = 1 if share < 0.095 else 0
        size = f"{share:.{places}%} ({size})"
    return f"{reward} {verb} from {units.level(change.before)} to {units.level(change.after)}, by {size}"


def _other_comparison(evaluation: EvaluationResult) -> Comparison | None:
    """Return the comparison that gave the decision, if that is not the one with the baseline."""
    comparison = evaluation._details.deciding.comparison
    return comparison if comparison and comparison.name != evaluation.baseline else None


def _objection(evaluation: EvaluationResult, change: StatedChange) -> str | None:
    """Say what keeps the change in the reward from being the whole answer, if anything does."""
    deciding = evaluation._details.deciding
    other = _other_comparison(evaluation)
    if other is not None and deciding.decision != "ship":
        verb = "loses to" if other.verdict == "worse" else "is not shown to beat"
        return f"it {verb} {wording.baseline_name(other.name)}"
    if deciding.cause == "missing-from-newest":
        return "the newest rows do not show that"
    if deciding.guard and deciding.decision != "ship":
        return f"the guard {deciding.guard.guard} {STATUS[deciding.guard.status]}"
    if deciding.cause == "budget":
        return "the policy spends more than the budget"
    if deciding.cause in ("inconclusive", "few-groups") and not change.is_invisible:
        return "that could be chance"
    return None


def headline(evaluation: EvaluationResult) -> str:
    """Give the decision and its reason in one sentence."""
    lead = DECISIONS[evaluation.decision]
    deciding = evaluation._details.deciding
    if deciding.notice or deciding.cause == "only-unexplored":
        return f"{lead}: {wording.reason(evaluation, deciding)}"
    comparison = main_comparison(evaluation)
    if comparison is None:
        other = _other_comparison(evaluation)
        loses_to_other = other is not None and other.verdict == "worse"
        requirement = deciding if loses_to_other else evaluation._details.baseline_requirement
        return f"{lead}: {wording.reason(evaluation, requirement)}"
    change = StatedChange.of(evaluation, comparison)
    objection = _objection(evaluation, change)
    ending = f", but {objection}." if objection else "."
    return f"{lead}: {_change_phrase(evaluation, change)}{ending}"


def interval_sentence(evaluation: EvaluationResult) -> str | None:
    """Name the baseline and give the interval of the change, if the headline has figures."""
    details = evaluation._details
    comparison = main_comparison(evaluation)
    if comparison is None or details.deciding.notice or details.deciding.cause == "only-unexplored":
        return None
    if details.baseline_requirement.cause == "few-groups":
        meaning = "which is too close to no change on so few groups"
    elif comparison.verdict == "better":
        meaning = "so it is a real gain"
    elif comparison.verdict == "worse":
        meaning = "so it is a real loss"
    else:
        meaning = "which includes no change at all"
    change = StatedChange.of(evaluation, comparison)
    return (
        f"That is {details.target} against {wording.baseline_name(comparison.name)}. We are "
        f"{100 * evaluation.level:g}% sure that the change is between {change.units.span(change.interval)}, "
        f"{meaning}."
    )


def _outcome_sentence(name: str, evaluation: EvaluationResult) -> str:
    """Say how one of the other outcomes changes from the baseline to the policy."""
    outcome = evaluation.outcomes[name]
    before, change, interval = outcome.rival_value, outcome.change, outcome.change_interval
    if before is None or change is None or interval is None:
        return f"These rows cannot say how {shortened(name)} changes."
    after = before + change
    units = Units.of(outcome._is_rate, max(abs(before), abs(after)), interval)
    baseline = wording.baseline_name(evaluation.baseline)
    return (
        f"{shortened(name)} goes from {units.level(before)} under {baseline} to {units.level(after)}; "
        f"the change is between {units.span(interval)}."
    )


def guard_sentence(guard: GuardResult, evaluation: EvaluationResult) -> str:
    """Say whether a guard is met, and how its outcome changes."""
    return f"The guard {guard.guard} {STATUS[guard.status]}: {_outcome_sentence(guard.outcome, evaluation)}"


def outcome_sentences(evaluation: EvaluationResult) -> list[str]:
    """Say how each outcome that has no guard changes."""
    guarded = {guard.outcome for guard in evaluation.guards}
    return [_outcome_sentence(name, evaluation) for name in evaluation.outcomes if name not in guarded]


def spending_sentence(evaluation: EvaluationResult) -> str | None:
    """Say what the policy and the baseline spend, and whether targeting beats spending that at random."""
    if evaluation.spent is None:
        return None
    text = f"It spends {round(evaluation.spent, 9):.3g} a decision"
    if evaluation._details.budget is not None:
        text += f", of a budget of {evaluation._details.budget:g}"
    if evaluation.rival_spent is not None:
        text += f"; {wording.baseline_name(evaluation.baseline)} spends {evaluation.rival_spent:.3g}"
    at_random = evaluation.at_random
    if not at_random or not at_random.lift_interval or at_random.value is None or wording.is_same(at_random):
        return f"{text}."
    change = StatedChange.of(evaluation, at_random)
    pays = wording.PAYS.get(at_random.verdict, wording.NOT_SHOWN_TO_PAY)
    return (
        f"{text}. Spending the same at random gives {change.units.level(change.before)}, so choosing who "
        f"gets what {pays}: between {change.units.span(change.interval)}."
    )


def caveats(evaluation: EvaluationResult) -> list[str]:
    """Return what a reader of the headline's figures must know. A headline with none has said why."""
    if main_comparison(evaluation) is None or evaluation._details.deciding.notice:
        return []
    codes = dict.fromkeys(notice.code for notice in evaluation.warnings)
    effective = evaluation.diagnostics.effective_groups
    return [CAVEATS[code].format(effective=effective) for code in codes if code in CAVEATS]
