"""Numbers and verdicts in words."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from offpolicy.errors import advice
from offpolicy.evaluation.baselines import WHOLE_LOG
from offpolicy.evaluation.results import Comparison, Interval, Judgement, Requirement

if TYPE_CHECKING:
    from offpolicy.learning.results import LearnSummary, Transfer

DECISIONS = {"ship": "Ship", "do-not-ship": "Do not ship", "keep-testing": "Keep testing"}


def shortened(text: str, most: int = 40) -> str:
    """Names tend to differ at their ends, so the middle goes."""
    return text if len(text) <= most else text[: most // 2] + "…" + text[len(text) - (most - 1) // 2 :]


def labels(names: Sequence[str], most: int) -> list[str]:
    """Shortened, yet different wherever the names are: those that would look alike keep where they part."""
    short = [shortened(name, most) for name in names]
    for label in set(short):
        alike = {names[k] for k, one in enumerate(short) if one == label}
        if len(alike) > 1:
            shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*alike, strict=False))
            start = max(len(list(shared)) - most // 4, 0)
            short = [
                "…" + shortened(name[start:], most - 1) if name in alike else one
                for name, one in zip(names, short, strict=True)
            ]
    firsts: dict[str, str] = {}
    return [
        one if firsts.setdefault(one, name) == name else f"{one} #{k + 1}"
        for k, (name, one) in enumerate(zip(names, short, strict=True))
    ]


class Digits:
    """Formats a result's figures alike, to about three digits of the given size."""

    def __init__(self, *sizes: float | None) -> None:
        size = min((abs(size) for size in sizes if size), default=1.0)
        self.places = min(max(2 - math.floor(math.log10(size)), 0), 8)

    def __call__(self, value: float | None, sign: str = "") -> str:
        return "–" if value is None else f"{round(value, self.places) + 0.0:{sign},.{self.places}f}"

    def span(self, ends: Interval | None, sign: str = "") -> str:
        return "–" if ends is None else f"{self(ends[0], sign)} to {self(ends[1], sign)}"


def digits_of(found: Judgement) -> Digits:
    width = found.interval and 10 * (found.interval[1] - found.interval[0])
    return Digits(max(abs(found.logged_value), abs(found.value or 0)), width)


def _lift(found: Judgement, one: Comparison) -> str:
    show = digits_of(found)
    return f"lift {show(one.lift, '+')} ({100 * found.level:g}% interval {show.span(one.lift_interval, '+')})"


def baseline_name(name: str) -> str:
    """Return a baseline's name as a sentence says it."""
    return f"the {name}" if name.partition(" ")[0] == WHOLE_LOG else name


def reason(found: Judgement, deciding: Requirement) -> str:
    """In an analyst's words. The requirement is a warning, or is about the reward."""
    target, show = found._details.target, digits_of(found)
    if deciding.notice:
        return f"the figures cannot be believed. {deciding.notice.message}"
    one = deciding.comparison
    assert one is not None
    if deciding.why == "unsupported":
        return f"this log cannot judge {target}. {advice(found._details.reason or '')}"
    name = baseline_name(one.name)
    if deciding.why == "same":
        return f"{target} is just {name}. Merely not exploring is no improvement."
    assert one.value is not None and one.lift is not None and one.lift_interval is not None
    unit, ours = ("loss", one.value - one.lift) if found._details.is_loss else ("value", one.value + one.lift)
    figures = f"{unit} {show(ours)} against {show(one.value)}, {_lift(found, one)}."
    if deciding.why == "rough":
        return f"{target} seems to beat {name}: {figures} That is too close on so few effective groups."
    if deciding.why == "inconclusive":
        return (
            f"{target} cannot be told from {name}: {figures} "
            f"{_more_rows(found, one.lift - one.lift_interval[0])}"
        )
    return f"{target} {'beats' if deciding.why == 'better' else 'loses to'} {name}: {figures}"


def _more_rows(found: Judgement, reach: float) -> str:
    codes = {notice.code for notice in found.warnings}
    if {"unseen-actions", "slates-too-long"} & codes:
        return "More rows of the same kind may not settle it: see the warning."
    return advice(
        f"These rows can show a lift of about {digits_of(found)(reach)}; "
        "plan says how many a given --lift needs."
    )


def is_same(one: Comparison) -> bool:
    """Whether the rival is the policy itself, up to rounding."""
    return one.lift is not None and abs(one.lift) <= 1e-6 * abs(one.value or 0)


def personalising_sentence(found: Judgement) -> str | None:
    one, show = found.best_action, digits_of(found)
    if one is None or one.value is None or one.verdict == "unsupported":
        return None
    action = shortened(one.name.removeprefix("always:"), 60)
    share = 1 - (one.lift or 0) / found.lift if found.verdict == "better" and found.lift else 0
    lead = (
        "Most of the gain comes from giving everyone the same action: "
        if share > 0.5
        else "The best single action: "
    )
    lead += f'"{action}" for everyone gives {show(one.value)}.'
    if is_same(one):
        return f"{lead} The policy does just that; personalising did not pay."
    pays = {"better": "pays", "worse": "does worse", "inconclusive": "is not shown to pay"}[one.verdict]
    return f"{lead} Personalising {pays}: {_lift(found, one)}."


def gate_sentence(passed: bool | None) -> str | None:
    return None if passed is None else f"Required better: {'met' if passed else 'not met'}."


def timeline_sentence(found: Judgement) -> str | None:
    if not found.anytime:
        return None
    text, looks = "These intervals hold however often you look.", found.timeline or []
    sides = [
        0 if one.lift_interval is None else (one.lift_interval[0] > 0) - (one.lift_interval[1] < 0)
        for one in looks
    ]
    if sides and sides[-1] and not found._details.has_faded:
        first = looks[max((k + 1 for k, side in enumerate(sides) if side != sides[-1]), default=0)]
        when = (
            first.time.removesuffix("T00:00:00").replace("T", " ")
            if isinstance(first.time, str)
            else f"time {first.time:g}"
        )
        text += f" The lift has been clear of zero since {when}, after {first.rows:,} rows."
    return text


def transfer_sentence(transfer: Transfer) -> str:
    show = Digits(transfer.with_demos, 10 * transfer.standard_error)
    clear = transfer.gain > 2 * transfer.standard_error
    lead = (
        "The demos were left out"
        if not transfer.used
        else "The demos helped"
        if clear
        else "The demos made no clear difference"
    )
    return (
        f"{lead}: {show(transfer.with_demos)} with them and {show(transfer.without_demos)} without, on "
        f"validation rows (gain {show(transfer.gain, '+')} ± {show(transfer.standard_error)})."
    )


def learned_sentence(account: LearnSummary) -> str:
    rows, unit = account.rows, "rows" if account._has_log else "pairs"
    how = f", chosen on {account.folds} folds" if account.folds > 1 else ""
    tested = f"; {rows.test:,} other rows were kept for the test" if rows.test else ""
    if account._progressive:
        tested = (
            f". The verdict is on the procedure, not on this very policy: {rows.test:,} of those rows judged "
            "policies that were learned in the same way from the blocks before them"
        )
    return (
        f"Learned {account.method} ({account._description}) from {rows.train + rows.validation:,} "
        f"{unit}{how}{tested}."
    )


def settings_text(settings: dict[str, Any]) -> str:
    shown = {name.replace("_", "-"): value for name, value in settings.items() if value is not None}
    return ", ".join(
        f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in shown.items()
    )
