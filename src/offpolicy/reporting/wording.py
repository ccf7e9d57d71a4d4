"""Put numbers and names into words."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from offpolicy.evaluation.baselines import CUT_BACK, WHOLE_LOG, WITHOUT_EXPLORATION
from offpolicy.evaluation.results import Comparison, EvaluationResult, Interval

if TYPE_CHECKING:
    from offpolicy.learning.results import DemoGain, LearnSummary

DECISIONS = {"ship": "Ship", "do-not-ship": "Do not ship", "keep-testing": "Keep testing"}
"""How a sentence begins for each decision."""
PAYS = {"better": "pays", "worse": "does not pay"}
"""What a sentence says of personalising or targeting, by its verdict against a policy without it."""
NOT_SHOWN_TO_PAY = "is not shown to pay"
BUILT_IN_POLICIES = {
    WHOLE_LOG: "the logged policy",
    "uniform": "a random choice",
    "popularity": "a random choice in the log's own shares",
    "repeat": "the same item again",
}
"""What a sentence calls each policy that has a fixed name."""
NAMED_POLICIES = {
    "always": '"{}" for everyone',
    "logger": 'the version "{}"',
    "action": "the policy in the column {}",
    "probability": "the policy in the column {}",
    "python": "the model {}",
}
"""What a sentence calls a policy whose name has a prefix, by that prefix."""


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
        return f"{rounded:{sign if rounded else ''},.{self.places}f}"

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


def significant(value: float) -> str:
    """Format a figure that stands alone, such as a cost, with three significant digits and no exponent."""
    text = Digits(round(value, 9))(value)
    return text.rstrip("0").rstrip(".") if "." in text else text


def points(difference: float) -> str:
    """Format a round difference between two rates, as in "0.5 points"."""
    size = significant(100 * difference)
    return f"{size} point" if size == "1" else f"{size} points"


def percent(share: float) -> str:
    """Format a share in whole per cent. One that is above zero never looks like zero."""
    return "under 1%" if 0 < share < 0.005 else f"{share:.0%}"


def capitalised(text: str) -> str:
    """Begin a sentence with these words. A user's own name keeps its spelling."""
    return text[0].upper() + text[1:] if text.startswith(("the ", "a ")) else text


def policy_name(name: str) -> str:
    """Return the name of a policy or a baseline as a sentence says it, without the syntax of an option."""
    if name in BUILT_IN_POLICIES:
        return BUILT_IN_POLICIES[name]
    if name in (WHOLE_LOG + WITHOUT_EXPLORATION, WHOLE_LOG + CUT_BACK):
        return BUILT_IN_POLICIES[WHOLE_LOG] + name.removeprefix(WHOLE_LOG)
    kind, _, rest = name.partition(":")
    if rest and kind in NAMED_POLICIES:
        return NAMED_POLICIES[kind].format(
            shortened(rest.rpartition(":")[2] if kind == "python" else rest, 60)
        )
    return shortened(name, 80)


def name_in(evaluation: EvaluationResult, name: str) -> str:
    """Return a name as a sentence on this evaluation says it. A logger's own is never taken for syntax."""
    return policy_name(f"logger:{name}" if name in evaluation.loggers and name != WHOLE_LOG else name)


def subject_of(evaluation: EvaluationResult) -> str:
    """Name the evaluated policy."""
    return policy_name(evaluation._details.target)


def baseline_of(evaluation: EvaluationResult) -> str:
    """Name an evaluation's baseline."""
    return name_in(evaluation, evaluation.baseline)


def reward_of(evaluation: EvaluationResult, most: int = 40) -> str:
    """Name the reward by its column, cut to at most so many letters, and say if costs are counted in it."""
    details = evaluation._details
    costs = " with costs" if details.is_loss else " after costs"
    return shortened(details.about.reward, most) + (costs if details.about.is_net else "")


def is_same(comparison: Comparison) -> bool:
    """Say whether a comparison's baseline is the policy itself, up to rounding."""
    return comparison.lift is not None and abs(comparison.lift) <= 1e-6 * abs(comparison.value or 0)


def gate_sentence(passed: bool | None) -> str | None:
    """Say whether `--require better` was met, if it was asked for."""
    if passed is None:
        return None
    return "The requirement to ship is met." if passed else "The requirement to ship is not met."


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
