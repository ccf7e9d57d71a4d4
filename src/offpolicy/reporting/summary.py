"""Turn a result into sentences and small tables, which the terminal, notebooks and the report all show."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from offpolicy.data.notices import Notice
from offpolicy.evaluation.analyses.checkup import LogCheck
from offpolicy.evaluation.analyses.ranking import RankedEvents
from offpolicy.evaluation.diagnostics.slates import PROPENSITY_MEANINGS, PropensityKind
from offpolicy.evaluation.results import Comparison, EvaluationResult, LoggerComparison
from offpolicy.reporting import headline, ranking, wording
from offpolicy.reporting.wording import Digits, labels, shortened

if TYPE_CHECKING:
    from offpolicy.learning.results import Candidate, LearnSummary
    from offpolicy.learning.rules.explaining import Segments

MOST_ROWS = 20
"""The most loggers or actions that a table lists."""
NAME_LETTERS = 70
"""The longest name in a table."""
NEARLY_GREEDY = 0.9
"""A policy that takes its best action less often than this differs enough from `top` to say so."""


@dataclass(frozen=True)
class Grid:
    """A table of text.

    Attributes:
        header: The title of each column.
        align: For each column, "l" or "r".
        rows: The cells.
        marked: The index of a row to stress.
    """

    header: list[str]
    align: str
    rows: list[list[str]]
    marked: int | None = None


@dataclass(frozen=True)
class Sentence:
    """A paragraph of text.

    Attributes:
        text: What it says.
        verdict: The decision, if this is the banner that gives it.
        tone: Whether it is shown plainly, as a caution, or as a small note.
    """

    text: str
    verdict: str | None = None
    tone: Literal["plain", "caution", "note"] = "plain"


@dataclass(frozen=True)
class Summary:
    """All that is printed of a result: its sentences and tables in order, and its warnings."""

    parts: list[Sentence | Grid]
    warnings: list[Notice] = field(default_factory=list)


NO_VERDICT = Sentence("No verdict: there were no test rows.", "untested")


def sentences(*texts: str | None) -> list[Sentence]:
    """Return a plain sentence for each of the texts that is not empty."""
    return [Sentence(text) for text in texts if text]


def ranked_loggers(evaluation: EvaluationResult) -> list[LoggerComparison]:
    """Return the comparisons with the loggers, the best logger first."""
    higher_is_better = not evaluation._details.is_loss
    return sorted(evaluation.loggers.values(), key=lambda logger: logger.value or 0, reverse=higher_is_better)


def _shown_comparisons(
    evaluation: EvaluationResult, loggers: list[LoggerComparison]
) -> dict[str, Comparison]:
    """Return by name the comparisons with these loggers, with their variants, and with other baselines."""
    comparisons: list[Comparison | None] = [*loggers]
    for logger in loggers:
        comparisons += [logger.unexplored, logger.within_budget]
    comparisons += [evaluation._details.baseline_requirement.comparison, evaluation.at_random]
    if evaluation.best_action and not wording.is_same(evaluation.best_action):
        comparisons.append(evaluation.best_action)
    by_name: dict[str, Comparison] = {}
    for comparison in filter(None, comparisons):
        by_name.setdefault(comparison.name, comparison)
    return by_name


def comparison_table(evaluation: EvaluationResult) -> Grid:
    """Return the table of every comparison. A star marks the baseline."""
    digits = wording.digits_of(evaluation)
    loggers = ranked_loggers(evaluation)
    comparisons = _shown_comparisons(evaluation, loggers[:MOST_ROWS])
    names = labels([wording.baseline_name(name) for name in comparisons], NAME_LETTERS)
    baseline_row = list(comparisons).index(evaluation.baseline)
    names[baseline_row] += " *"
    rows = []
    for name, comparison in zip(names, comparisons.values(), strict=True):
        counts = ["", ""]
        if isinstance(comparison, LoggerComparison):
            counts = [f"{comparison.rows:,}", f"{comparison.weight:.0%}"]
        lift = [digits(comparison.lift, "+"), digits.span(comparison.lift_interval, "+")]
        rows.append([name, *counts, digits(comparison.value), *lift, comparison.verdict])
    if len(loggers) > MOST_ROWS:
        rows.append([f"and {len(loggers) - MOST_ROWS} more loggers", *[""] * 6])
    value_title = "its loss" if evaluation._details.is_loss else "its value"
    interval_title = wording.interval_title(evaluation.level)
    header = ["against", "rows", "weight", value_title, "lift", interval_title, "verdict"]
    return Grid(header, "lrrrrrl", rows, baseline_row)


def _best_of_each_method(candidates: list[Candidate]) -> list[Candidate]:
    """Keep the chosen candidate, and the first of each method. With demos and without count as two."""
    firsts: dict[tuple[str, bool], Candidate] = {}
    for candidate in candidates:
        ignores_demos = candidate.settings.get("alpha") == 1
        firsts.setdefault((candidate.method, ignores_demos), candidate)
    return [candidate for candidate in candidates if candidate.chosen or candidate in firsts.values()]


def candidate_table(learned: LearnSummary, every: bool = False) -> Grid:
    """Return the table of model selection: each method's best setting, or `every` one that was kept."""
    candidates = learned.candidates
    if not every and len({candidate.method for candidate in candidates}) > 1:
        candidates = _best_of_each_method(candidates)
    sign = -1 if learned._is_loss else 1
    candidates = sorted(candidates, key=lambda candidate: -sign * (candidate.validation_value or 0))
    values = [candidate.validation_value or 0 for candidate in candidates]
    largest_error = max(candidate.standard_error or 0 for candidate in candidates)
    digits = Digits(max(map(abs, values)), 100 * largest_error)
    rows = [
        [
            f"{candidate.method} *" if candidate.chosen else candidate.method,
            digits(candidate.validation_value),
            digits(abs(value - values[0]) if candidate.standard_error else None),
            digits(candidate.standard_error or None),
            wording.settings_text(candidate.settings),
        ]
        for candidate, value in zip(candidates, values, strict=True)
    ]
    unit = "loss" if learned._is_loss else "value"
    if not learned._has_log:
        unit = "log-likelihood"
    header = ["candidate", f"validation {unit}", "gap to best", "its standard error", "settings"]
    chosen_row = [candidate.chosen for candidate in candidates].index(True)
    return Grid(header, "lrrrl", rows, chosen_row)


def answer(evaluation: EvaluationResult) -> list[Sentence]:
    """Return what a manager reads: the decision, its interval, any caveats, the guards and the spending."""
    caveats = headline.caveats(evaluation)
    parts = [Sentence(headline.headline(evaluation), evaluation.decision, "caution" if caveats else "plain")]
    parts += sentences(headline.interval_sentence(evaluation))
    if caveats:
        parts.append(Sentence(f"Take care. {' '.join(caveats)}", tone="caution"))
    if evaluation.assumes:
        parts.append(Sentence(evaluation.assumes, tone="note"))
    for guard in evaluation.guards:
        text = headline.guard_sentence(guard, evaluation)
        parts.append(Sentence(text, tone="plain" if guard.status == "met" else "caution"))
    return parts + sentences(headline.spending_sentence(evaluation))


def analysis(evaluation: EvaluationResult) -> list[Sentence]:
    """Return what an analyst reads: a footnote on the starred comparison, and what else was found."""
    footnote = wording.reason(evaluation, evaluation._details.baseline_requirement)
    is_said_already = headline.headline(evaluation).endswith(footnote)
    return sentences(
        None if is_said_already else f"* {footnote}",
        *headline.outcome_sentences(evaluation),
        wording.personalising_sentence(evaluation),
        wording.timeline_sentence(evaluation),
        wording.gate_sentence(evaluation.passed),
        design_sentence(evaluation.design),
    )


def design_sentence(design: str) -> str:
    """Say what was found of how the log came about."""
    return f"The log's design: {design}."


def value_sentence(evaluation: EvaluationResult) -> str:
    """Give the policy's value with its interval, its estimator and its effective sample size."""
    digits = wording.digits_of(evaluation)
    unit = "Loss" if evaluation._details.is_loss else "Value"
    interval = f" ({digits.span(evaluation.interval)})" if evaluation.interval else ""
    return (
        f"{unit} {digits(evaluation.value)}{interval} by {evaluation.estimator}, on "
        f"{evaluation.effective_rows:,.0f} effective rows of {evaluation.rows:,}."
    )


def summarise_evaluation(evaluation: EvaluationResult) -> Summary:
    """Summarise the result of `evaluate`."""
    digits = wording.digits_of(evaluation)
    value = value_sentence(evaluation)
    others = [name for name in evaluation.estimates if name != evaluation.estimator]
    if others:
        estimates = ", ".join(f"{name} {digits(evaluation.estimates[name])}" for name in others)
        value += f" Other estimators: {estimates}."
    return Summary(
        [*answer(evaluation), comparison_table(evaluation), *analysis(evaluation), Sentence(value)],
        evaluation.warnings,
    )


def _behaviour_text(learned: LearnSummary) -> str:
    """Say how the policy's mix of actions differs from the log's, and which features matter to it."""
    behaviour = learned.behaviour
    shares = behaviour.actions
    text = ""
    if shares:
        most_changed = sorted(shares, key=lambda name: -abs(shares[name].policy - shares[name].logged))[:3]
        changes = [
            f"{label} {shares[name].logged:.0%} → {shares[name].policy:.0%}"
            for label, name in zip(labels(most_changed, NAME_LETTERS), most_changed, strict=True)
        ]
        text += f"Largest changes in the mix of actions: {'; '.join(changes)}."
    if behaviour.features:
        importances = [f"{shortened(name)} ({share:.0%})" for name, share in behaviour.features.items()]
        text += f" Features that drive its choices: {', '.join(importances[:5])}."
    if behaviour._top_share < NEARLY_GREEDY:
        text += (
            f" It takes its best action {behaviour._top_share:.0%} of the time. A verdict is on its draws, "
            "as sample makes them, not on always taking the best."
        )
    return text


def ranking_parts(ranked: RankedEvents) -> list[Sentence | Grid]:
    """Return the sentence and the table on how well a recommender ranks the items that people chose."""
    table = Grid(ranking.header(ranked.level), ranking.ALIGNMENT, ranking.rows(ranked.ranking), marked=0)
    return [Sentence(ranking.headline(ranked), "untested"), table]


def summarise_learning(learned: LearnSummary, evaluation: EvaluationResult | None) -> Summary:
    """Summarise the result of `learn`, with the evaluation on its test rows if it had any."""
    how: list[Sentence | Grid] = [Sentence(wording.learned_sentence(learned))]
    if learned.folds:
        how.append(candidate_table(learned))
    if learned.demos:
        how.append(Sentence(wording.transfer_sentence(learned.demos)))
    how += sentences(_behaviour_text(learned))
    if evaluation is None:
        if learned.spent is not None:
            how.append(Sentence(f"It spends {learned.spent:.3g} a decision."))
        opening = [NO_VERDICT] if learned._ranked is None else ranking_parts(learned._ranked)
        return Summary([*opening, *how], learned.warnings)
    value = Sentence(value_sentence(evaluation))
    return Summary(
        [*answer(evaluation), *how, comparison_table(evaluation), *analysis(evaluation), value],
        learned.warnings,
    )


def fidelity_sentence(explanation: Segments) -> str:
    """Say how closely an explanation's segments follow the policy."""
    if explanation.is_faithful:
        return "These segments do just what the policy does."
    verdict = "A verdict is on the policy, not on them."
    if explanation.sql_decision == "ship":
        verdict = "Judged by themselves, they ship."
    percent = math.floor(100 * explanation.fidelity)
    return f"These segments do what the policy does in {percent}% of the rows. {verdict}"


def segment_table(explanation: Segments) -> Grid:
    """Return the table of who gets what, with each segment's share and lift."""
    segments = explanation.segments
    intervals = [segment.lift_interval for segment in segments if segment.lift_interval]
    digits = Digits(*(10 * (high - low) for low, high in intervals))
    actions = labels([segment.action for segment in segments], NAME_LETTERS)
    rows = [
        [
            segment.rule,
            action,
            f"{segment.share:.0%}",
            digits(segment.lift, "+"),
            digits.span(segment.lift_interval, "+"),
        ]
        for segment, action in zip(segments, actions, strict=True)
    ]
    return Grid(["who", "gets", "share", "lift", wording.interval_title(explanation.level)], "llrrr", rows)


def segment_caption(explanation: Segments) -> str:
    """Say how to read the table of segments."""
    baseline = wording.baseline_name(explanation.baseline)
    return (
        f"{fidelity_sentence(explanation)} A segment's lift is what its action earns there beyond "
        f"{baseline}, for each decision, from {explanation.rows:,} rows."
    )


def summarise_explanation(explanation: Segments) -> Summary:
    """Summarise the result of `explain`."""
    return Summary([segment_table(explanation), Sentence(segment_caption(explanation))], explanation.warnings)


def features_text(features: dict[str, str]) -> str:
    """List the features with their kinds or, if there are many, count them by kind."""
    if len(features) <= 12:
        return ", ".join(f"{shortened(name)} ({kind})" for name, kind in features.items()) or "none"
    counts = ", ".join(f"{count} {kind}" for kind, count in Counter(features.values()).items())
    first_names = ", ".join(map(shortened, list(features)[:4]))
    return f"{len(features)} columns ({counts}): {first_names}, …"


def _mean_title(check: LogCheck) -> str:
    return "mean loss" if "loss" in check.roles else "mean reward"


def _logger_table(check: LogCheck) -> Grid:
    digits = Digits(check.logged_value)
    propensity_digits = Digits(check.mean_propensity)
    names = labels(list(check.loggers)[: 5 * MOST_ROWS], NAME_LETTERS)
    rows = [
        [
            name,
            f"{logger.rows:,}",
            digits(logger.value),
            digits.span(logger.interval),
            propensity_digits(logger.mean_propensity),
        ]
        for name, logger in zip(names, check.loggers.values(), strict=False)
    ]
    return Grid(["logger", "rows", _mean_title(check), "95% interval", "mean propensity"], "lrrrr", rows)


def _action_table(check: LogCheck) -> Grid:
    digits = Digits(check.logged_value)
    names = labels(list(check.by_action), NAME_LETTERS)
    rows = [
        [name, f"{action.rows:,}", f"{action.rows / check.rows:.1%}", digits(action.value)]
        for name, action in zip(names, check.by_action.values(), strict=True)
    ]
    return Grid([check._entry, "rows", "share", _mean_title(check)], "lrrr", rows)


def _slate_sentence(kind: PropensityKind) -> str:
    if kind == "unknown":
        return "The counts cannot tell which kind of slate propensity this is."
    return f"The propensities look like {PROPENSITY_MEANINGS[kind]}."


def summarise_check(check: LogCheck) -> Summary:
    """Summarise the result of `check`."""
    skipped = f" ({check.skipped:,} more skipped)" if check.skipped else ""
    mean = f"{_mean_title(check)} {Digits(check.logged_value)(check.logged_value)}"
    parts: list[Sentence | Grid] = [
        Sentence(f"{check.rows:,} rows{skipped}, {check.actions:,} {check._entry}s, {mean}."),
        _logger_table(check),
    ]
    if 0 < len(check.by_action) <= MOST_ROWS:
        parts.append(_action_table(check))
    if check.design:
        parts.append(Sentence(design_sentence(check.design)))
    if check.slate_propensity:
        parts.append(Sentence(_slate_sentence(check.slate_propensity)))
    parts.append(Sentence(f"Features: {features_text(check.features)}."))
    if not check.warnings:
        parts.append(Sentence("Nothing in it looks misleading."))
    return Summary(parts, check.warnings)
