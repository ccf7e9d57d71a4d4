"""A result as sentences and small tables, which the terminal, notebooks and the report all show."""

from collections import Counter
from dataclasses import dataclass, field

from offpolicy.data.notices import Notice
from offpolicy.evaluation.checkup import Checkup
from offpolicy.evaluation.results import Comparison, Judgement, LoggerComparison
from offpolicy.learning.results import Account
from offpolicy.reporting import wording
from offpolicy.reporting.wording import Digits, shortened

MOST_ROWS = 20
SHARP = 0.9
"""A policy that takes its best action less often differs enough from `top` to say so."""


@dataclass(frozen=True)
class Grid:
    """A table of text. `align` has "l" or "r" for each column."""

    header: list[str]
    align: str
    rows: list[list[str]]
    marked: int | None = None


@dataclass(frozen=True)
class Sentence:
    text: str
    verdict: str | None = None


@dataclass(frozen=True)
class Summary:
    parts: list[Sentence | Grid]
    warnings: list[Notice] = field(default_factory=list)


def ranked_loggers(found: Judgement) -> list[LoggerComparison]:
    """The best first."""
    return sorted(found.loggers.values(), key=lambda one: one.value or 0, reverse=not found._details.is_loss)


def comparisons(found: Judgement, most: int = MOST_ROWS) -> Grid:
    show = wording.digits_of(found)

    def row(one: Comparison, name: str, rows: int | None = None, weight: float | None = None) -> list[str]:
        counts = ["" if rows is None else f"{rows:,}", "" if weight is None else f"{weight:.0%}"]
        return [
            shortened(name, 32),
            *counts,
            show(one.value),
            show(one.lift, "+"),
            show.span(one.lift_interval, "+"),
            one.verdict,
        ]

    ranked = ranked_loggers(found)
    rows = [row(one, one.name, one.rows, one.weight) for one in ranked[:most]] if len(ranked) > 1 else []
    if len(ranked) > most:
        rows.append([f"and {len(ranked) - most} more loggers", *[""] * 6])
    assert found._details.whole is not None
    rows.append(row(found._details.whole, "the whole log", found.rows))
    rows += [
        row(one.unexplored, f"{shortened(one.name, 17)}, not exploring")
        for one in ranked[:most]
        if one.unexplored
    ]
    rows += [
        row(one, one.name)
        for one in (found.against, found.best_action)
        if one and one.name not in found.loggers and not (one is found.best_action and wording.is_same(one))
    ]
    unit = "loss" if found._details.is_loss else "value"
    return Grid(
        ["against", "rows", "weight", f"its {unit}", "lift", f"{100 * found.level:g}% interval", "verdict"],
        "lrrrrrl",
        rows,
    )


def candidates(account: Account, every: bool = False) -> Grid:
    """In the terminal, each method's best setting only."""
    sign, shown = -1 if account._is_loss else 1, account.candidates
    if not every and len({one.method for one in shown}) > 1:
        firsts = {(one.method, one.settings.get("alpha") == 1): one for one in reversed(shown)}
        shown = [one for one in shown if one.chosen or one in firsts.values()]
    shown = sorted(shown, key=lambda one: -sign * (one.validation_value or 0))
    show = Digits(
        max(abs(one.validation_value or 0) for one in shown),
        100 * max(one.standard_error or 0 for one in shown),
    )
    unit = "log-likelihood" if not account._has_log else "loss" if account._is_loss else "value"
    rows = [
        [
            f"{one.method} *" if one.chosen else one.method,
            show(one.validation_value),
            show(one.standard_error or None),
            wording.settings_text(one.settings),
        ]
        for one in shown
    ]
    return Grid(
        ["candidate", f"validation {unit}", "± from best", "settings"],
        "lrrl",
        rows,
        [one.chosen for one in shown].index(True),
    )


def verdict_sentences(found: Judgement) -> list[Sentence]:
    others = (
        wording.personalising_sentence(found),
        wording.timeline_sentence(found),
        wording.gate_sentence(found.passed),
    )
    return [
        Sentence(wording.decision_sentence(found), found.decision),
        *(Sentence(text) for text in others if text),
    ]


def value_sentence(found: Judgement) -> Sentence:
    show, unit = wording.digits_of(found), "Loss" if found._details.is_loss else "Value"
    ends = f" ({show.span(found.interval)})" if found.interval else ""
    return Sentence(
        f"{unit} {show(found.value)}{ends} by {found.estimator}, "
        f"on {found.effective_rows:,.0f} effective rows of {found.rows:,}."
    )


def of_judgement(found: Judgement) -> Summary:
    show = wording.digits_of(found)
    others = ", ".join(
        f"{name} {show(value)}" for name, value in found.estimates.items() if name != found.estimator
    )
    value = Sentence(value_sentence(found).text + (f" Other estimators: {others}." if others else ""))
    return Summary([*verdict_sentences(found), comparisons(found), value], found.warnings)


def behaviour_sentences(account: Account) -> list[Sentence]:
    does = account.behaviour
    moved = sorted(does.actions.items(), key=lambda pair: -abs(pair[1].policy - pair[1].logged))[:3]
    mix = "; ".join(f"{shortened(name)} {share.logged:.0%} → {share.policy:.0%}" for name, share in moved)
    drivers = ", ".join(
        f"{shortened(name)} ({change:.0%})" for name, change in list(does.features.items())[:5]
    )
    text = f"Largest changes in the mix of actions: {mix}." if moved else ""
    text += f" Features that drive its choices: {drivers}." if drivers else ""
    if does._top_share < SHARP:
        text += (
            f" It takes its best action {does._top_share:.0%} of the time. A verdict is on its draws, "
            "as sample makes them, not on always taking the best."
        )
    return [Sentence(text)] if text else []


def of_account(account: Account, found: Judgement | None) -> Summary:
    parts: list[Sentence | Grid] = [Sentence(wording.learned_sentence(account))]
    parts += [candidates(account)] if account.folds else []
    parts += [Sentence(wording.transfer_sentence(account.demos))] if account.demos else []
    parts += behaviour_sentences(account)
    if found is None:
        return Summary([*parts, Sentence("No verdict: there were no test rows.")], account.warnings)
    return Summary(
        [*parts, comparisons(found), value_sentence(found), *verdict_sentences(found)], account.warnings
    )


def features_text(features: dict[str, str]) -> str:
    if len(features) <= 12:
        return ", ".join(f"{shortened(name)} ({kind})" for name, kind in features.items()) or "none"
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(features.values()).items())
    return f"{len(features)} columns ({kinds}): {', '.join(map(shortened, list(features)[:4]))}, …"


def of_checkup(found: Checkup) -> Summary:
    show, unit = Digits(found.logged_value), "loss" if "loss" in found.roles else "reward"
    chance = Digits(found.mean_propensity)
    rows = [
        [
            shortened(name),
            f"{facts.rows:,}",
            show(facts.value),
            show.span(facts.interval),
            chance(facts.mean_propensity),
        ]
        for name, facts in list(found.loggers.items())[: 5 * MOST_ROWS]
    ]
    skipped = f" ({found.skipped:,} more skipped)" if found.skipped else ""
    parts: list[Sentence | Grid] = [
        Sentence(
            f"{found.rows:,} rows{skipped}, {found.actions:,} actions, "
            f"mean {unit} {show(found.logged_value)}."
        ),
        Grid(["logger", "rows", f"mean {unit}", "95% interval", "mean propensity"], "lrrrr", rows),
        Sentence(f"Features: {features_text(found.features)}."),
    ]
    if not found.warnings:
        parts.append(Sentence("Nothing in it looks misleading."))
    return Summary(parts, found.warnings)
