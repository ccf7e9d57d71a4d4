"""Numbers and verdicts in words."""

import math
import re
from typing import Any

from offpolicy.evaluation.logger_weights import FEW_ROWS
from offpolicy.evaluation.results import Comparison, Interval, Judgement
from offpolicy.learning.results import Account, Transfer

METHODS = {
    "constant": "the best single action",
    "clone": "a sharpened copy of the best logger",
    "blend": "the best action under a blend of reward models",
    "trees": "the best action under boosted trees",
    "dr": "a linear policy, doubly robust objective",
    "crm": "a linear policy, counterfactual risk minimisation",
    "wcrm": "a linear policy, weighted counterfactual risk minimisation",
    "nce-likelihood": "an embedding, fitted by likelihood",
    "nce-value": "an embedding, fitted by weighted value",
    "nce-reward": "an embedding with a reward model",
}


def printable(text: str) -> str:
    """Users' text must not move a terminal's cursor."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)


def shortened(text: str, most: int = 40) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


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


def main_rival(found: Judgement) -> tuple[str, Comparison]:
    """Beating a mix of good and bad loggers is easy, so the best logger is the one to beat."""
    if found.against:
        return found.against.name, found.against
    loggers = [one for one in found.loggers.values() if one.rows >= FEW_ROWS] or list(found.loggers.values())
    best = max(loggers, key=lambda one: (one.value or 0) * (-1 if found._details.is_loss else 1))
    return ("the log" if len(found.loggers) == 1 else f"the best logger, {best.name}"), best


def _lift(found: Judgement, one: Comparison) -> str:
    show = digits_of(found)
    return f"lift {show(one.lift, '+')} ({100 * found.level:g}% interval {show.span(one.lift_interval, '+')})"


def _more_rows(one: Comparison) -> str:
    if one.rows_needed is None:
        return "More rows of the same kind are unlikely to settle it."
    return f"If that lift is real, about {one.rows_needed:,} more rows would settle it."


def verdict_sentence(found: Judgement) -> tuple[str, str]:
    """The verdict against the main rival, and a sentence that begins with it."""
    name, one = main_rival(found)
    target, show = found._details.target, digits_of(found)
    if one.verdict == "unsupported":
        why = found._details.reason or next(
            w.message for w in found.warnings if w.code == "rival-unsupported"
        )
        return one.verdict, f"Unsupported: this log cannot judge {target}. {why}"
    unit = "loss" if found._details.is_loss else "value"
    figures = f"{unit} {show(found.value)} against {show(one.value)}, {_lift(found, one)}."
    if one.verdict == "inconclusive":
        return one.verdict, f"Inconclusive: {target} cannot be told from {name}: {figures} {_more_rows(one)}"
    verb = "beats" if one.verdict == "better" else "loses to"
    return one.verdict, f"{one.verdict.capitalize()}: {target} {verb} {name}: {figures}"


def is_same(one: Comparison) -> bool:
    """Whether the rival is the policy itself, up to rounding."""
    return one.lift is not None and abs(one.lift) <= 1e-6 * abs(one.value or 0)


def personalising_sentence(found: Judgement) -> str | None:
    one, show = found.best_action, digits_of(found)
    if one is None or one.value is None or one.verdict == "unsupported":
        return None
    action = shortened(one.name.removeprefix("always:"), 60)
    gain = (one.value - found.logged_value) * (-1 if found._details.is_loss else 1)
    share = gain / found.lift if found.verdict == "better" and found.lift else 0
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


def gate_sentence(found: Judgement) -> str | None:
    if found.passed is None:
        return None
    gates: list[Comparison] = [found.against] if found.against else [*found.loggers.values()]
    failed = ", ".join(f"{one.verdict} against {one.name}" for one in gates if one.verdict != "better")
    return "Required better: " + (
        "met." if found.passed else f"not met ({failed or 'the policy learned from this log'})."
    )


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
        f"{lead}: {show(transfer.with_demos)} with them and {show(transfer.without_demos)} without, "
        "on validation rows "
        f"(gain {show(transfer.gain, '+')} ± {show(transfer.standard_error)})."
    )


def learned_sentence(account: Account) -> str:
    rows, unit = account.rows, "rows" if account._has_log else "pairs"
    how = f", chosen on {account.folds} folds" if account.folds > 1 else ""
    tested = f"; {rows.test:,} other rows were kept for the test" if rows.test else ""
    return (
        f"Learned {account.method} ({METHODS[account.method]}) from {rows.train + rows.validation:,} "
        f"{unit}{how}{tested}."
    )


def settings_text(settings: dict[str, Any]) -> str:
    shown = {name.replace("_", "-"): value for name, value in settings.items() if value is not None}
    return ", ".join(
        f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in shown.items()
    )
