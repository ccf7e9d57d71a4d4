"""Turn a result into sentences and small tables, which the terminal, notebooks and the report all show."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from offpolicy.data.notices import Notice
from offpolicy.evaluation.analyses.checkup import LogCheck
from offpolicy.evaluation.analyses.ranking import RankedEvents
from offpolicy.evaluation.diagnostics.slates import PROPENSITY_MEANINGS, PropensityKind
from offpolicy.evaluation.results import Comparison, EvaluationResult, LoggerComparison, TimelinePoint
from offpolicy.logs.clock import moment_in_words
from offpolicy.reporting import constraints, headline, ranking, wording
from offpolicy.reporting.next_step import next_step_sentence
from offpolicy.reporting.units import Units
from offpolicy.reporting.wording import Digits, labels, shortened

if TYPE_CHECKING:
    from offpolicy.learning.results import Candidate, LearnSummary

MOST_ROWS = 20
"""The most loggers or actions that a table lists."""
NAME_LETTERS = 70
"""The longest name in a table."""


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
        tone: Whether it is shown plainly, as a caution, as a small note, as the next step, or as a heading.
    """

    text: str
    verdict: str | None = None
    tone: Literal["plain", "caution", "note", "next", "heading"] = "plain"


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
    units = Units.of_reward(evaluation)
    loggers = ranked_loggers(evaluation)
    comparisons = _shown_comparisons(evaluation, loggers[:MOST_ROWS])
    names = labels([wording.name_in(evaluation, name) for name in comparisons], NAME_LETTERS)
    baseline_row = list(comparisons).index(evaluation.baseline)
    names[baseline_row] += " *"
    rows = []
    for name, comparison in zip(names, comparisons.values(), strict=True):
        counts = ["", ""]
        if isinstance(comparison, LoggerComparison):
            counts = [f"{comparison.rows:,}", f"{comparison.weight:.0%}"]
        lift = comparison.lift if comparison.lift_interval else None
        change = [units.change(lift), units.changes(comparison.lift_interval)]
        rows.append([name, *counts, units.level(comparison.value), *change, comparison.verdict])
    if len(loggers) > MOST_ROWS:
        rows.append([f"and {len(loggers) - MOST_ROWS} more loggers", *[""] * 6])
    interval_title = wording.interval_title(evaluation.level)
    header = ["against", "rows", "weight", "its value", units.change_title, interval_title, "verdict"]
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
    """Return what a manager reads: the decision, its interval, the next step, and what else changes."""
    caveats = headline.caveats(evaluation)
    parts = [Sentence(headline.headline(evaluation), evaluation.decision, "caution" if caveats else "plain")]
    parts += sentences(headline.interval_sentence(evaluation))
    if step := next_step_sentence(evaluation):
        parts.append(Sentence(step, tone="next"))
    if caveats:
        parts.append(Sentence(f"Take care. {' '.join(caveats)}", tone="caution"))
    if not headline.is_believable(evaluation):
        return parts
    has_figures = headline.main_comparison(evaluation) is not None
    for guard in evaluation.guards:
        if has_figures or guard.status == "broken":
            text = constraints.guard_sentence(guard, evaluation)
            parts.append(Sentence(text, tone="plain" if guard.status == "met" else "caution"))
    if cost := constraints.cost_sentence(evaluation, follows_figures=has_figures):
        parts.append(Sentence(cost, tone="caution" if constraints.exceeds_budget(evaluation) else "plain"))
    if has_figures:
        parts += sentences(
            constraints.targeting_sentence(evaluation), *constraints.outcome_sentences(evaluation)
        )
        notes = (evaluation.assumes, headline.basis_sentence(evaluation))
        parts += [Sentence(text, tone="note") for text in notes if text]
    return parts


def ranking_parts(ranked: RankedEvents) -> list[Sentence | Grid]:
    """Return the sentence and the table on how well a recommender ranks the items that people chose."""
    table = Grid(ranking.header(ranked.level), ranking.ALIGNMENT, ranking.rows(ranked.ranking), marked=0)
    meaning = (
        "The hit rate is how often the item was in the top 10. NDCG, from 0 to 1, counts a hit for more the "
        "nearer it is to the top."
    )
    return [Sentence(ranking.headline(ranked), "untested"), table, Sentence(meaning, tone="note")]


def untested(learned: LearnSummary) -> list[Sentence | Grid]:
    """Return what a manager reads of a policy that was learned with no test of its rewards."""
    opening = [NO_VERDICT] if learned._ranked is None else ranking_parts(learned._ranked)
    step = "Next: run it on some decisions with a little exploration, and evaluate it on their log."
    if learned._has_log:
        step = "Next: learn again with rows kept for a test, which takes no more decisions."
    cost = None if learned.spent is None else f"It costs {wording.significant(learned.spent)} a decision."
    return [*opening, Sentence(step, tone="next"), *sentences(cost)]


def disclaimer(evaluation: EvaluationResult) -> list[Sentence]:
    """Warn the analyst where the figures which follow say nothing of what the policy would earn."""
    if not headline.is_believable(evaluation):
        text = "Because of the serious warning, none of the figures and verdicts below can be believed."
    elif evaluation.interval is None:
        text = "Any value of the policy below rests only on the rows that agree with it, and is no forecast."
    else:
        return []
    return [Sentence(text, tone="caution")]


def _personalising_sentence(evaluation: EvaluationResult) -> str | None:
    """Say whether the policy beats giving the best single action to everyone, if the log can judge that."""
    single = evaluation.best_action
    if single is None or single.value is None or single.lift_interval is None:
        return None
    units = Units.of_reward(evaluation)
    lead = "The best single action: "
    if evaluation.verdict == "better" and evaluation.lift and (single.lift or 0) / evaluation.lift < 0.5:
        lead = "Most of the gain comes from giving everyone the same action: "
    lead += f"{wording.policy_name(single.name)} gives {units.level(single.value)}."
    if wording.is_same(single):
        return f"{lead} The policy does just that; personalising did not pay."
    pays = wording.PAYS.get(single.verdict, wording.NOT_SHOWN_TO_PAY)
    return f"{lead} Personalising {pays}: it changes that by {units.between(single.lift_interval)}."


def _side_of_zero(look: TimelinePoint) -> int:
    """Return 1 if the lift's interval lay above zero at this look, -1 if below, and else 0."""
    if look.lift_interval is None:
        return 0
    low, high = look.lift_interval
    return (low > 0) - (high < 0)


def _timeline_sentence(evaluation: EvaluationResult) -> str | None:
    """Say that anytime-valid intervals were used and, if the lift settles the decision, since when."""
    if not evaluation.anytime:
        return None
    text = "These intervals hold however often you look."
    looks = evaluation.timeline or []
    sides = list(map(_side_of_zero, looks))
    if not sides or not sides[-1] or not headline.is_settled_by_lift(evaluation):
        return text
    start = max((index + 1 for index, side in enumerate(sides) if side != sides[-1]), default=0)
    first = looks[start]
    when = moment_in_words(first.time)
    return f"{text} The change has been clear of zero since {when}, after {first.rows:,} rows."


def analysis(evaluation: EvaluationResult) -> list[Sentence]:
    """Return what else an analyst reads: on personalising, on repeated looks, and on the log's design."""
    return sentences(
        _personalising_sentence(evaluation),
        _timeline_sentence(evaluation),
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
