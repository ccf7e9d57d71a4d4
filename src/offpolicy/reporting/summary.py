"""A result as sentences and small tables, which the terminal, notebooks and the report all show."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from offpolicy.data.notices import Notice
from offpolicy.evaluation.analyses.checkup import LogCheck
from offpolicy.evaluation.diagnostics.slates import MEANINGS, PropensityKind
from offpolicy.evaluation.results import Comparison, Judgement, LoggerComparison
from offpolicy.reporting import headline, wording
from offpolicy.reporting.wording import Digits, labels, shortened

if TYPE_CHECKING:
    from offpolicy.learning.results import LearnSummary
    from offpolicy.learning.rules.explaining import Segments

MOST_ROWS, NAME_LETTERS = 20, 70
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
    """For a decision's banner."""
    tone: Literal["plain", "caution", "note"] = "plain"


@dataclass(frozen=True)
class Summary:
    parts: list[Sentence | Grid]
    warnings: list[Notice] = field(default_factory=list)


NO_VERDICT = Sentence("No verdict: there were no test rows.", "untested")


def ranked_loggers(found: Judgement) -> list[LoggerComparison]:
    """The best first."""
    return sorted(found.loggers.values(), key=lambda one: one.value or 0, reverse=not found._details.is_loss)


def comparisons(found: Judgement, most: int = MOST_ROWS) -> Grid:
    """Return the table of every comparison. A star marks the baseline."""
    show, ranked = wording.digits_of(found), ranked_loggers(found)
    listed: list[Comparison | None] = [*ranked[:most]]
    listed += [variant for logger in ranked[:most] for variant in (logger.unexplored, logger.within_budget)]
    listed += [found._details.of_baseline.comparison, found.at_random]
    listed += [None if found.best_action and wording.is_same(found.best_action) else found.best_action]
    by_name: dict[str, Comparison] = {}
    for comparison in filter(None, listed):
        by_name.setdefault(comparison.name, comparison)
    marked, rows = list(by_name).index(found.baseline), []
    names = labels([wording.baseline_name(name) for name in by_name], NAME_LETTERS)
    for number, (one, name) in enumerate(zip(by_name.values(), names, strict=True)):
        counts = [f"{one.rows:,}", f"{one.weight:.0%}"] if isinstance(one, LoggerComparison) else ["", ""]
        figures = [show(one.value), show(one.lift, "+"), show.span(one.lift_interval, "+"), one.verdict]
        rows.append([f"{name} *" if number == marked else name, *counts, *figures])
    if len(ranked) > most:
        rows.append([f"and {len(ranked) - most} more loggers", *[""] * 6])
    unit = "loss" if found._details.is_loss else "value"
    return Grid(
        ["against", "rows", "weight", f"its {unit}", "lift", f"{100 * found.level:g}% interval", "verdict"],
        "lrrrrrl",
        rows,
        marked,
    )


def candidates(account: LearnSummary, every: bool = False) -> Grid:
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
    best = shown[0].validation_value or 0
    rows = [
        [
            f"{one.method} *" if one.chosen else one.method,
            show(one.validation_value),
            show(abs((one.validation_value or 0) - best) if one.standard_error else None),
            show(one.standard_error or None),
            wording.settings_text(one.settings),
        ]
        for one in shown
    ]
    return Grid(
        ["candidate", f"validation {unit}", "gap to best", "its standard error", "settings"],
        "lrrrl",
        rows,
        [one.chosen for one in shown].index(True),
    )


def answer(found: Judgement) -> list[Sentence]:
    """For a manager: the decision, how sure it is, what to mind, the guards and the spending."""
    cautions = headline.caveats(found)
    guards = [
        Sentence(headline.guard_sentence(one, found), tone="plain" if one.status == "met" else "caution")
        for one in found.guards
    ]
    return [
        Sentence(headline.headline(found), found.decision, "caution" if cautions else "plain"),
        *([Sentence(text)] if (text := headline.sureness(found)) else []),
        *([Sentence(f"Take care. {' '.join(cautions)}", tone="caution")] if cautions else []),
        *([Sentence(found.assumes, tone="note")] if found.assumes else []),
        *guards,
        *([Sentence(text)] if (text := headline.spending_sentence(found)) else []),
    ]


def analysis(found: Judgement) -> list[Sentence]:
    """For an analyst: the comparison that is marked with a star, and what else was found."""
    details = found._details
    why = wording.reason(found, details.of_baseline)
    return [
        Sentence(text)
        for text in (
            None if why in headline.headline(found) else f"* {why}",
            *headline.outcome_sentences(found),
            wording.personalising_sentence(found),
            wording.timeline_sentence(found),
            wording.gate_sentence(found.passed),
            design_sentence(found.design),
        )
        if text
    ]


def design_sentence(design: str) -> str:
    """Say what was found of how the log came about."""
    return f"The log's design: {design}."


def fidelity_sentence(told: Segments) -> str:
    if told.is_faithful:
        return "These segments do just what the policy does."
    verdict = (
        "Judged by themselves, they ship."
        if told.sql_decision == "ship"
        else "A verdict is on the policy, not on them."
    )
    return (
        f"These segments do what the policy does in {math.floor(100 * told.fidelity)}% of the rows. {verdict}"
    )


def segments(told: Segments) -> Grid:
    show = Digits(
        *(10 * (one.lift_interval[1] - one.lift_interval[0]) for one in told.segments if one.lift_interval)
    )
    actions = labels([one.action for one in told.segments], NAME_LETTERS)
    rows = [
        [one.rule, action, f"{one.share:.0%}", show(one.lift, "+"), show.span(one.lift_interval, "+")]
        for one, action in zip(told.segments, actions, strict=True)
    ]
    return Grid(["who", "gets", "share", "lift", f"{100 * told.level:g}% interval"], "llrrr", rows)


def segment_lift_sentence(told: Segments) -> str:
    return (
        f"A segment's lift is what its action earns there beyond {wording.baseline_name(told.baseline)}, "
        f"for each decision, from {told.rows:,} rows."
    )


def of_segments(told: Segments) -> Summary:
    return Summary(
        [segments(told), Sentence(f"{fidelity_sentence(told)} {segment_lift_sentence(told)}")], told.warnings
    )


def value_sentence(found: Judgement) -> Sentence:
    show, unit = wording.digits_of(found), "Loss" if found._details.is_loss else "Value"
    ends = f" ({show.span(found.interval)})" if found.interval else ""
    return Sentence(
        f"{unit} {show(found.value)}{ends} by {found.estimator}, on {found.effective_rows:,.0f} effective "
        f"rows of {found.rows:,}."
    )


def of_judgement(found: Judgement) -> Summary:
    show = wording.digits_of(found)
    others = ", ".join(
        f"{name} {show(value)}" for name, value in found.estimates.items() if name != found.estimator
    )
    value = Sentence(value_sentence(found).text + (f" Other estimators: {others}." if others else ""))
    return Summary([*answer(found), comparisons(found), *analysis(found), value], found.warnings)


def behaviour_sentences(account: LearnSummary) -> list[Sentence]:
    does = account.behaviour
    moved = sorted(does.actions.items(), key=lambda pair: -abs(pair[1].policy - pair[1].logged))[:3]
    names = labels([name for name, _ in moved], NAME_LETTERS)
    mix = "; ".join(
        f"{name} {share.logged:.0%} → {share.policy:.0%}"
        for name, (_, share) in zip(names, moved, strict=True)
    )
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


def of_account(account: LearnSummary, found: Judgement | None) -> Summary:
    parts: list[Sentence | Grid] = [Sentence(wording.learned_sentence(account))]
    parts += [candidates(account)] if account.folds else []
    parts += [Sentence(wording.transfer_sentence(account.demos))] if account.demos else []
    parts += behaviour_sentences(account)
    if found is None:
        spent = [] if account.spent is None else [Sentence(f"It spends {account.spent:.3g} a decision.")]
        return Summary([NO_VERDICT, *parts, *spent], account.warnings)
    return Summary(
        [*answer(found), *parts, comparisons(found), *analysis(found), value_sentence(found)],
        account.warnings,
    )


def features_text(features: dict[str, str]) -> str:
    if len(features) <= 12:
        return ", ".join(f"{shortened(name)} ({kind})" for name, kind in features.items()) or "none"
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(features.values()).items())
    return f"{len(features)} columns ({kinds}): {', '.join(map(shortened, list(features)[:4]))}, …"


def _action_table(found: LogCheck) -> Grid:
    show, unit = Digits(found.logged_value), "loss" if "loss" in found.roles else "reward"
    names = labels(list(found.by_action), NAME_LETTERS)
    rows = [
        [name, f"{facts.rows:,}", f"{facts.rows / found.rows:.1%}", show(facts.value)]
        for name, facts in zip(names, found.by_action.values(), strict=True)
    ]
    return Grid([found._entry, "rows", "share", f"mean {unit}"], "lrrr", rows)


def _slate_sentence(kind: PropensityKind) -> str:
    if kind == "unknown":
        return "The counts cannot tell which kind of slate propensity this is."
    return f"The propensities look like {MEANINGS[kind]}."


def of_checkup(found: LogCheck) -> Summary:
    show, unit = Digits(found.logged_value), "loss" if "loss" in found.roles else "reward"
    chance = Digits(found.mean_propensity)
    rows = [
        [
            name,
            f"{facts.rows:,}",
            show(facts.value),
            show.span(facts.interval),
            chance(facts.mean_propensity),
        ]
        for name, facts in zip(
            labels(list(found.loggers)[: 5 * MOST_ROWS], NAME_LETTERS), found.loggers.values(), strict=False
        )
    ]
    skipped = f" ({found.skipped:,} more skipped)" if found.skipped else ""
    parts: list[Sentence | Grid] = [
        Sentence(
            f"{found.rows:,} rows{skipped}, {found.actions:,} {found._entry}s, "
            f"mean {unit} {show(found.logged_value)}."
        ),
        Grid(["logger", "rows", f"mean {unit}", "95% interval", "mean propensity"], "lrrrr", rows),
        *([_action_table(found)] if 0 < len(found.by_action) <= MOST_ROWS else []),
        *([Sentence(design_sentence(found.design))] if found.design else []),
        *([Sentence(_slate_sentence(found.slate_propensity))] if found.slate_propensity else []),
        Sentence(f"Features: {features_text(found.features)}."),
    ]
    if not found.warnings:
        parts.append(Sentence("Nothing in it looks misleading."))
    return Summary(parts, found.warnings)
