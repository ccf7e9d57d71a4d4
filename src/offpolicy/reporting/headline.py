"""The answer in a manager's words: the reward's own name, points and per cent, and how sure it is."""

from dataclasses import dataclass

from offpolicy.evaluation.results import Comparison, Guarded, Interval, Judgement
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
    "looks-like-slates": "The rows look like the positions of slates, and were judged one by one.",
    "passed-over-files": "Some files beside the log were not read.",
}
STATUS = {"met": "is met", "broken": "is broken", "not shown": "is not shown to be met"}


@dataclass(frozen=True)
class Units:
    """A rate is told in per cent and its changes in points; anything else as it is."""

    is_rate: bool
    digits: Digits

    @staticmethod
    def of(is_rate: bool, level: float, ends: Interval | None) -> "Units":
        scale = 100 if is_rate else 1
        width = max(ends[1] - ends[0], 1e-3 * level) if ends else 0
        return Units(is_rate, Digits(scale * level, scale * 10 * width))

    def level(self, value: float) -> str:
        return f"{self.digits(100 * value)}%" if self.is_rate else self.digits(value)

    def change(self, value: float, sign: str = "") -> str:
        return f"{self.digits(100 * value, sign)} points" if self.is_rate else self.digits(value, sign)

    def span(self, ends: Interval) -> str:
        return f"{self.change(ends[0], '+').removesuffix(' points')} and {self.change(ends[1], '+')}"


def main_comparison(found: Judgement) -> Comparison | None:
    """Return the comparison with the baseline, if it has figures."""
    one = found._details.of_baseline.comparison
    return one if one and one.lift_interval and one.value is not None else None


def _moves(found: Judgement, one: Comparison) -> tuple[float, float, Interval, Units]:
    """The rival's mean, the policy's, and the interval of the change, on the user's scale."""
    assert one.value is not None and one.lift is not None and one.lift_interval is not None
    sign = -1 if found._details.is_loss else 1
    low, high = sorted(sign * end for end in one.lift_interval)
    after = one.value + sign * one.lift
    return (
        one.value,
        after,
        (low, high),
        Units.of(found._details.about.is_rate, max(abs(one.value), abs(after)), (low, high)),
    )


def _stays(found: Judgement, one: Comparison) -> bool:
    before, after, _, units = _moves(found, one)
    return units.level(before) == units.level(after) and one.verdict == "inconclusive"


def _change(found: Judgement, one: Comparison) -> str:
    about, (before, after, _, units) = found._details.about, _moves(found, one)
    name = shortened(about.reward) + (" after costs" if about.is_net else "")
    if _stays(found, one):
        return f"{name} stays at {units.level(before)}"
    verb = "rise" if after > before else "fall"
    verb = f"may {verb}" if one.verdict == "inconclusive" else f"{verb}s"
    size = units.change(abs(after - before))
    if before > 0 and after >= 0 and (about.is_amount or about.is_net):
        share = abs(after / before - 1)
        size = f"{share:.{int(share < 0.095)}%} ({size})"
    return f"{name} {verb} from {units.level(before)} to {units.level(after)}, by {size}"


def headline(found: Judgement) -> str:
    deciding, one, lead = found._details.deciding, main_comparison(found), DECISIONS[found.decision]
    if deciding.notice or deciding.why == "same":
        return f"{lead}: {wording.reason(found, deciding)}"
    other = (
        deciding.comparison if deciding.comparison and deciding.comparison.name != found.baseline else None
    )
    if one is None:
        loses = other is not None and other.verdict == "worse"
        return f"{lead}: {wording.reason(found, deciding if loses else found._details.of_baseline)}"
    but = ""
    if other is not None and deciding.answer != "ship":
        verb = "loses to" if other.verdict == "worse" else "is not shown to beat"
        but = f"it {verb} {wording.baseline_name(other.name)}"
    elif deciding.why == "doubt":
        but = "the newest rows do not show that"
    elif deciding.guard and deciding.answer != "ship":
        but = f"the guard {deciding.guard.guard} {STATUS[deciding.guard.status]}"
    elif deciding.why == "budget":
        but = "the policy spends more than the budget"
    elif deciding.why in ("inconclusive", "rough") and not _stays(found, one):
        but = "that could be chance"
    return f"{lead}: {_change(found, one)}{f', but {but}' if but else ''}."


def sureness(found: Judgement) -> str | None:
    details = found._details
    if (one := main_comparison(found)) is None or details.deciding.notice or details.deciding.why == "same":
        return None
    _, _, ends, units = _moves(found, one)
    baseline = wording.baseline_name(one.name)
    meaning = {"better": "so it is a real gain", "worse": "so it is a real loss"}.get(
        one.verdict, "which includes no change at all"
    )
    if details.of_baseline.why == "rough":
        meaning = "which is too close to no change on so few groups"
    return (
        f"That is {details.target} against {baseline}. We are {100 * found.level:g}% sure that the change is "
        f"between {units.span(ends)}, {meaning}."
    )


def _outcome(name: str, found: Judgement) -> str:
    one, rival = found.outcomes[name], wording.baseline_name(found.baseline)
    if one.change is None or one.change_interval is None or one.rival_value is None:
        return f"These rows cannot say how {shortened(name)} changes."
    after = one.rival_value + one.change
    units = Units.of(one._is_rate, max(abs(one.rival_value), abs(after)), one.change_interval)
    return (
        f"{shortened(name)} goes from {units.level(one.rival_value)} under {rival} to {units.level(after)}; "
        f"the change is between {units.span(one.change_interval)}."
    )


def guard_sentence(one: Guarded, found: Judgement) -> str:
    return f"The guard {one.guard} {STATUS[one.status]}: {_outcome(one.outcome, found)}"


def outcome_sentences(found: Judgement) -> list[str]:
    """Of those without a guard."""
    guarded = {one.outcome for one in found.guards}
    return [_outcome(name, found) for name in found.outcomes if name not in guarded]


def spending_sentence(found: Judgement) -> str | None:
    if found.spent is None:
        return None
    budget, rival = found._details.budget, wording.baseline_name(found.baseline)
    text = f"It spends {round(found.spent, 9):.3g} a decision" + (
        "" if budget is None else f", of a budget of {budget:g}"
    )
    text += "." if found.rival_spent is None else f"; {rival} spends {found.rival_spent:.3g}."
    one = found.at_random
    if one is not None and one.lift_interval and one.value is not None and not wording.is_same(one):
        before, _, ends, units = _moves(found, one)
        pays = {"better": "pays", "worse": "does worse"}.get(one.verdict, "is not shown to pay")
        text += (
            f" Spending the same at random gives {units.level(before)}, so choosing who gets what {pays}: "
            f"between {units.span(ends)}."
        )
    return text


def caveats(found: Judgement) -> list[str]:
    """What a reader of a figure must know; without one, the headline has said why."""
    if main_comparison(found) is None or found._details.deciding.notice:
        return []
    codes = dict.fromkeys(notice.code for notice in found.warnings)
    return [
        CAVEATS[code].format(effective=found.diagnostics.effective_groups)
        for code in codes
        if code in CAVEATS
    ]
