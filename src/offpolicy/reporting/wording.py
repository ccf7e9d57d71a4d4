"""Put numbers, names and comparisons into words, for an analyst."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from offpolicy.errors import advice
from offpolicy.evaluation.baselines import WHOLE_LOG
from offpolicy.evaluation.results import Comparison, EvaluationResult, Interval, Requirement, TimelinePoint
from offpolicy.logs.clock import moment_in_words

if TYPE_CHECKING:
    from offpolicy.learning.results import DemoGain, LearnSummary

DECISIONS = {"ship": "Ship", "do-not-ship": "Do not ship", "keep-testing": "Keep testing"}
"""How a sentence begins for each decision."""
PAYS = {"better": "pays", "worse": "does worse"}
"""What a sentence says of personalising or targeting, by its verdict against a policy without it."""
NOT_SHOWN_TO_PAY = "is not shown to pay"


def shortened(text: str, most: int = 40) -> str:
    """Cut text to at most so many letters. The middle goes, since names tend to differ at their ends."""
    if len(text) <= most:
        return text
    return text[: most // 2] + "…" + text[len(text) - (most - 1) // 2 :]


def _shared_start(names: set[str]) -> int:
    """Count the letters with which all of these names begin."""
    columns = zip(*names, strict=False)
    return len(list(takewhile(lambda letters: len(set(letters)) == 1, columns)))


def labels(names: Sequence[str], most: int) -> list[str]:
    """Shorten names to about `most` letters, so that different names still get different labels.

    Names that would look alike keep the part where they begin to differ. Failing that, they get a number.
    """
    short_names = [shortened(name, most) for name in names]
    for label in set(short_names):
        alike = {name for name, short in zip(names, short_names, strict=True) if short == label}
        if len(alike) > 1:
            start = max(_shared_start(alike) - most // 4, 0)
            for index, name in enumerate(names):
                if name in alike:
                    short_names[index] = "…" + shortened(name[start:], most - 1)
    owner_of: dict[str, str] = {}
    for index, name in enumerate(names):
        if owner_of.setdefault(short_names[index], name) != name:
            short_names[index] += f" #{index + 1}"
    return short_names


class Digits:
    """Formats all the figures of a result with the same number of decimal places."""

    def __init__(self, *sizes: float | None) -> None:
        """Keep about three significant digits of the smallest of these sizes that is not zero."""
        size = min((abs(size) for size in sizes if size), default=1.0)
        self.places = min(max(2 - math.floor(math.log10(size)), 0), 8)

    def __call__(self, value: float | None, sign: str = "") -> str:
        """Format a figure, or a dash for None. With a `sign` of "+", a positive figure shows its sign."""
        if value is None:
            return "–"
        rounded = round(value, self.places) + 0.0  # so that -0 becomes 0
        return f"{rounded:{sign},.{self.places}f}"

    def span(self, interval: Interval | None, sign: str = "") -> str:
        """Format an interval as "low to high"."""
        if interval is None:
            return "–"
        return f"{self(interval[0], sign)} to {self(interval[1], sign)}"


def digits_of(evaluation: EvaluationResult) -> Digits:
    """Return the format that suits an evaluation's values, and shows two digits of its interval's width."""
    size = max(abs(evaluation.logged_value), abs(evaluation.value or 0))
    if evaluation.interval is None:
        return Digits(size)
    low, high = evaluation.interval
    return Digits(size, 10 * (high - low))


def interval_title(level: float) -> str:
    """Name an interval by its confidence level, as in "95% interval"."""
    return f"{100 * level:g}% interval"


def _lift_phrase(evaluation: EvaluationResult, comparison: Comparison) -> str:
    digits = digits_of(evaluation)
    interval = digits.span(comparison.lift_interval, "+")
    return f"lift {digits(comparison.lift, '+')} ({interval_title(evaluation.level)} {interval})"


def baseline_name(name: str) -> str:
    """Return a baseline's name as a sentence says it: the whole log is "the log"."""
    return f"the {name}" if name.partition(" ")[0] == WHOLE_LOG else name


def reason(evaluation: EvaluationResult, requirement: Requirement) -> str:
    """Say why a requirement for shipping is met or not. It must be a warning, or be about the reward."""
    if requirement.notice:
        return f"the figures cannot be believed. {requirement.notice.message}"
    target = evaluation._details.target
    if requirement.cause == "unsupported":
        return f"this log cannot judge {target}. {advice(evaluation._details.reason or '')}"
    comparison = requirement.comparison
    assert comparison is not None
    baseline = baseline_name(comparison.name)
    if requirement.cause == "only-unexplored":
        return f"{target} is just {baseline}. Merely not exploring is no improvement."
    figures = _figures(evaluation, comparison)
    if requirement.cause == "few-groups":
        return f"{target} seems to beat {baseline}: {figures} That is too close on so few effective groups."
    if requirement.cause == "inconclusive":
        return f"{target} cannot be told from {baseline}: {figures} {_more_rows(evaluation, comparison)}"
    verb = "beats" if requirement.cause == "better" else "loses to"
    return f"{target} {verb} {baseline}: {figures}"


def _figures(evaluation: EvaluationResult, comparison: Comparison) -> str:
    """Give the policy's value beside the baseline's, and the lift with its interval."""
    assert comparison.value is not None and comparison.lift is not None
    digits = digits_of(evaluation)
    if evaluation._details.is_loss:
        policy_value = f"loss {digits(comparison.value - comparison.lift)}"
    else:
        policy_value = f"value {digits(comparison.value + comparison.lift)}"
    return f"{policy_value} against {digits(comparison.value)}, {_lift_phrase(evaluation, comparison)}."


def _more_rows(evaluation: EvaluationResult, comparison: Comparison) -> str:
    """Say whether more rows would settle an inconclusive comparison."""
    codes = {notice.code for notice in evaluation.warnings}
    if {"unseen-actions", "slates-too-long"} & codes:
        return "More rows of the same kind may not settle it: see the warning."
    assert comparison.lift is not None and comparison.lift_interval is not None
    margin = digits_of(evaluation)(comparison.lift - comparison.lift_interval[0])
    return advice(f"These rows can show a lift of about {margin}; plan says how many a given --lift needs.")


def is_same(comparison: Comparison) -> bool:
    """Say whether a comparison's baseline is the policy itself, up to rounding."""
    return comparison.lift is not None and abs(comparison.lift) <= 1e-6 * abs(comparison.value or 0)


def personalising_sentence(evaluation: EvaluationResult) -> str | None:
    """Say whether the policy beats giving the best single action to everyone, if the log can judge that."""
    single = evaluation.best_action
    if single is None or single.value is None or single.verdict == "unsupported":
        return None
    lead = "The best single action: "
    if evaluation.verdict == "better" and evaluation.lift and (single.lift or 0) / evaluation.lift < 0.5:
        lead = "Most of the gain comes from giving everyone the same action: "
    action = shortened(single.name.removeprefix("always:"), 60)
    lead += f'"{action}" for everyone gives {digits_of(evaluation)(single.value)}.'
    if is_same(single):
        return f"{lead} The policy does just that; personalising did not pay."
    pays = PAYS.get(single.verdict, NOT_SHOWN_TO_PAY)
    return f"{lead} Personalising {pays}: {_lift_phrase(evaluation, single)}."


def gate_sentence(passed: bool | None) -> str | None:
    """Say whether `--require better` was met, if it was asked for."""
    if passed is None:
        return None
    return "Required better: met." if passed else "Required better: not met."


def _side_of_zero(look: TimelinePoint) -> int:
    """Return 1 if the lift's interval lay above zero at this look, -1 if below, and else 0."""
    if look.lift_interval is None:
        return 0
    low, high = look.lift_interval
    return (low > 0) - (high < 0)


def timeline_sentence(evaluation: EvaluationResult) -> str | None:
    """Say that anytime-valid intervals were used, and since when the lift has been clear of zero."""
    if not evaluation.anytime:
        return None
    text = "These intervals hold however often you look."
    looks = evaluation.timeline or []
    sides = list(map(_side_of_zero, looks))
    if not sides or not sides[-1] or evaluation._details.has_faded:
        return text
    start = max((index + 1 for index, side in enumerate(sides) if side != sides[-1]), default=0)
    first = looks[start]
    when = moment_in_words(first.time)
    return f"{text} The lift has been clear of zero since {when}, after {first.rows:,} rows."


def transfer_sentence(transfer: DemoGain) -> str:
    """Say what the demos added to the validation value."""
    if not transfer.used:
        lead = "The demos were left out"
    elif transfer.gain > 2 * transfer.standard_error:
        lead = "The demos helped"
    else:
        lead = "The demos made no clear difference"
    digits = Digits(transfer.with_demos, 10 * transfer.standard_error)
    return (
        f"{lead}: {digits(transfer.with_demos)} with them and {digits(transfer.without_demos)} without, on "
        f"validation rows (gain {digits(transfer.gain, '+')} ± {digits(transfer.standard_error)})."
    )


def learned_sentence(learned: LearnSummary) -> str:
    """Say which method was learned, from how many rows, and which rows tested it."""
    rows = learned.rows
    unit = "rows" if learned._has_log else "pairs"
    text = f"Learned {learned.method} ({learned._description}) from {rows.train + rows.validation:,} {unit}"
    if learned.folds > 1:
        text += f", chosen on {learned.folds} folds"
    if learned._progressive:
        text += (
            f". The verdict is on the procedure, not on this very policy: {rows.test:,} of those rows judged "
            "policies that were learned in the same way from the blocks before them"
        )
    elif rows.test:
        text += f"; {rows.test:,} other rows were kept for the test"
    return f"{text}."


def settings_text(settings: dict[str, Any]) -> str:
    """List a learner's settings under their flags' names, as in "l2 0.01, clip 10"."""
    phrases = []
    for name, value in settings.items():
        if value is not None:
            shown = f"{value:g}" if isinstance(value, float) else value
            phrases.append(f"{name.replace('_', '-')} {shown}")
    return ", ".join(phrases)
