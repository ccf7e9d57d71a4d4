"""Compose what each section of the HTML report says and draws."""

from collections.abc import Iterator
from dataclasses import dataclass

from markupsafe import Markup

from offpolicy.evaluation.analyses.leaderboard import RankedPolicies
from offpolicy.evaluation.results import Comparison, EvaluationResult, LogDescription
from offpolicy.learning.results import DemoGain, LearnSummary
from offpolicy.learning.rules.explaining import Segments
from offpolicy.reporting import headline, plots, standings, summary, wording
from offpolicy.reporting.plots import Mark
from offpolicy.reporting.summary import Grid, Sentence

FIRST_LOGGERS = 5
"""How many loggers the first plot shows."""
LEAST_FIDELITY = 0.4
"""Segments that follow the policy in fewer of the rows than this are not shown."""
ESTIMATOR_WORDS = {
    "ips": "ips counts each row by how much likelier the policy is to take its action than the logger was.",
    "snips": "snips does the same with weights that average 1.",
    "dr": "dr starts from a model of the reward, and corrects it by the weighted rows.",
    "sndr": "sndr is snips, helped by as much of such a model as the log can check.",
    "dm": "dm is a model of the reward alone.",
    "weighted": "weighted ones count a logger for more the steadier its rows are.",
    "balanced": "balanced ones treat the loggers as one mixture.",
}
"""A line on each family of estimators, by the word that their names share."""
COMPARISON_NOTE = (
    "Each row is a logger (a version or arm that wrote the log), or another policy. Its value "
    "is its mean for each decision, and the lift is how much better the policy is. A verdict needs the "
    "lift's whole interval on one side of zero. Weight is a logger's share of the evidence. The row "
    "with a star is the baseline."
)
VALIDATION_NOTE = (
    "Validation values come from rows set aside among the training rows, and serve only to rank "
    "the candidates. They are other rows than the verdict's, with large weights capped, so they "
    "may lie outside its interval. The star marks the simplest candidate whose gap to the best is "
    "within the standard error, which is the size of a gap that chance alone makes."
)


@dataclass(frozen=True)
class Plot:
    """A drawing with its caption."""

    svg: Markup
    caption: str


@dataclass(frozen=True)
class Fold:
    """A table that stays closed until the reader opens it."""

    label: str
    grid: Grid


Part = Sentence | Grid | Plot | Fold


@dataclass(frozen=True)
class Section:
    """A titled part of the report."""

    title: str
    parts: list[Part]


def note(text: str) -> Sentence:
    """Return a line of small print, which says what the terms beside it mean."""
    return Sentence(text, tone="note")


def _axis_title(is_loss: bool, about: LogDescription) -> str:
    reward = wording.shortened(about.reward, 24) + (" after costs" if about.is_net else "")
    return f"mean {reward} ({'lower' if is_loss else 'higher'} is better)"


def _value_marks(evaluation: EvaluationResult) -> list[Mark]:
    """Return the values of the policy, the best loggers and the other baselines, for the first plot."""
    details = evaluation._details
    size = max(abs(evaluation.logged_value), abs(evaluation.value or 0))
    units = headline.Units.of(details.about.is_rate, size, evaluation.interval)

    def mark_of(comparison: Comparison, label: str) -> Mark:
        value = comparison.value or 0
        return Mark(label, value, details.baseline_intervals.get(comparison.name), units.level(value))

    marks = []
    if evaluation.interval is not None:
        value = evaluation.value or 0
        label = details.target.removeprefix("the ")
        marks.append(Mark(label, value, evaluation.interval, units.level(value), is_stressed=True))
    loggers = summary.ranked_loggers(evaluation)
    for logger in loggers[:FIRST_LOGGERS]:
        if details.target != f"logger:{logger.name}":
            marks.append(mark_of(logger, logger.name if len(loggers) > 1 else "the log"))
    baselines = {}
    for other in filter(
        None, (evaluation.against, evaluation.best_action, headline.main_comparison(evaluation))
    ):
        if (
            other.value is not None
            and other.verdict != "unsupported"
            and other.name not in evaluation.loggers
        ):
            baselines[other.name] = mark_of(other, wording.baseline_name(other.name))
    return [*marks, *baselines.values()]


def opening(evaluation: EvaluationResult | None, learned: LearnSummary | None) -> list[Sentence | Plot]:
    """Compose the first screen, for a manager: the answer, and the values side by side."""
    if evaluation is None:
        return [
            summary.NO_VERDICT,
            *summary.sentences(wording.learned_sentence(learned) if learned else None),
        ]
    details = evaluation._details
    caption = (
        f"A dot is an estimate, and its bar is where the truth lies, {100 * evaluation.level:g}% of the "
        f"time. From {evaluation.rows:,} rows."
    )
    if len(evaluation.loggers) > FIRST_LOGGERS:
        caption += f" The best {FIRST_LOGGERS} of {len(evaluation.loggers)} loggers are shown."
    axis_title = _axis_title(details.is_loss, details.about)
    svg = plots.intervals(_value_marks(evaluation), axis_title, in_percent=details.about.is_rate)
    return [*summary.answer(evaluation), Plot(svg, caption)]


def _segment_parts(explanation: Segments, has_test: bool) -> list[Part]:
    """Show the segments. Without a test their lifts would come from the training rows, and are left out."""
    if explanation.fidelity < LEAST_FIDELITY:
        return [Sentence("No few segments of the log's numbers and categories describe this policy.")]
    table = summary.segment_table(explanation)
    if has_test:
        return [table, note(summary.segment_caption(explanation))]
    without_lifts = Grid(table.header[:3], table.align, [row[:3] for row in table.rows])
    return [without_lifts, note(summary.fidelity_sentence(explanation))]


def _behaviour_plots(learned: LearnSummary) -> Iterator[Plot]:
    """Draw the policy's mix of actions beside the log's, and the permutation importance of its features."""
    shares, importances = learned.behaviour.actions, learned.behaviour.features
    if shares:
        series = {
            "the log": [share.logged for share in shares.values()],
            "new policy": [share.policy for share in shares.values()],
        }
        svg = plots.shares(list(shares), series, "share of decisions")
        yield Plot(svg, "How often the commonest actions are taken.")
    if importances:
        svg = plots.shares(list(importances), {"": list(importances.values())}, "decisions that change")
        yield Plot(svg, "What drives it: the share of decisions that change when one feature is shuffled.")


def who_gets_what(
    evaluation: EvaluationResult | None, learned: LearnSummary | None, explanation: Segments | None
) -> Iterator[Section]:
    """Compose the section on what the policy does, if there is anything to say of that."""
    parts: list[Part] = []
    if explanation is not None:
        parts += _segment_parts(explanation, has_test=evaluation is not None)
    elif evaluation is not None and learned is None:
        text = (
            "This cannot be said of label sets, slates or amounts, or of a policy known only by its "
            "probability of the logged action."
        )
        parts.append(Sentence(text))
    if evaluation:
        parts += summary.sentences(wording.personalising_sentence(evaluation))
    if learned:
        parts += _behaviour_plots(learned)
    if parts:
        yield Section("Who gets what", parts)


def timeline_sections(evaluation: EvaluationResult) -> Iterator[Section]:
    """Compose the section on how the lift developed, if the evaluation has a timeline."""
    if evaluation.timeline and any(look.lift_interval for look in evaluation.timeline):
        baseline = wording.baseline_name(evaluation.baseline)
        caption = (
            f"The lift of {evaluation._details.target} over {baseline}. The band holds at all times at once, "
            "so you may stop as soon as it leaves zero."
        )
        yield Section("As the log grew", [Plot(plots.timeline(evaluation.timeline), caption)])


def board_opening(board: RankedPolicies) -> list[Sentence | Plot]:
    """Compose the first screen of a leaderboard: the decision, every lift, and the rest of the answer."""
    decision, *others = standings.board_sentences(board)
    digits = wording.digits_of(standings.first_evaluation(board))
    marks = [
        Mark(name, standing.lift, standing.lift_interval, digits(standing.lift, "+"), name == board.best)
        for name, standing in board.policies.items()
        if standing.lift is not None and standing.lift_interval
    ]
    if not marks:
        return [decision, *others]
    axis_title = f"lift over {wording.shortened(wording.baseline_name(board.baseline))}"
    caption = (
        f"Bars are {100 * board.level:g}% intervals, from {board.rows:,} rows. Right of the line is better."
    )
    return [decision, Plot(plots.intervals(marks, axis_title, shows_zero=True), caption), *others]


def board_sections(board: RankedPolicies) -> Iterator[Section]:
    """Compose the leaderboard's table, and the timeline of its best policy."""
    meaning = (
        "A verdict compares a policy with the baseline. A decision also asks that it beats every other "
        "version in use, unless a baseline was named, and that no serious warning stands."
    )
    yield Section("The leaderboard", [Sentence(meaning), standings.board_table(board)])
    if board.best is not None:
        yield from timeline_sections(board.policies[board.best]._judgement)


def _estimator_sections(evaluation: EvaluationResult) -> Iterator[Section]:
    details, digits = evaluation._details, wording.digits_of(evaluation)
    marks = [
        Mark(name, value, details.estimate_intervals.get(name), digits(value), name == evaluation.estimator)
        for name, value in evaluation.estimates.items()
        if value is not None
    ]
    if not marks:
        return
    caption = f"The verdict uses {evaluation.estimator}. Estimators that disagree widely call for care."
    plot = Plot(plots.intervals(marks, _axis_title(details.is_loss, details.about)), caption)
    words = "-".join(evaluation.estimates).split("-")
    meaning = " ".join(text for word, text in ESTIMATOR_WORDS.items() if word in words)
    yield Section(
        "Estimators side by side", [Sentence(summary.value_sentence(evaluation)), plot, note(meaning)]
    )


def _weight_section(evaluation: EvaluationResult) -> Section:
    diagnostics = evaluation.diagnostics
    text = (
        f"The {evaluation.rows:,} rows count as {evaluation.effective_rows:,.0f} effective rows: so many "
        "from a live test would say as much. The heaviest carries "
        f"{100 * (diagnostics.largest_share or 0):.2g}% of the weight. The mean weight is "
        f"{diagnostics.mean_weight:.2f}; it is near 1 when the log tried all that the policy does."
    )
    caption = "A row's weight is how much more likely the policy is to take its action than the logger was."
    plot = Plot(plots.weights(evaluation._details.histogram), caption)
    return Section("Importance weights", [Sentence(text), plot])


def _logger_section(evaluation: EvaluationResult) -> Section:
    loggers = sorted(evaluation.loggers.values(), key=lambda logger: -logger.weight)[: summary.MOST_ROWS]
    series = {
        "rows": [logger.rows / evaluation.rows for logger in loggers],
        "weight": [logger.weight for logger in loggers],
    }
    svg = plots.shares([logger.name for logger in loggers], series, "share")
    return Section("Each logger's share", [Plot(svg, "A logger that acts like the policy tells more of it.")])


def evaluation_sections(evaluation: EvaluationResult) -> Iterator[Section]:
    """Compose the analyst's sections on an evaluation."""
    yield from timeline_sections(evaluation)
    table = summary.comparison_table(evaluation)
    yield Section("Every comparison", [table, note(COMPARISON_NOTE), *summary.analysis(evaluation)])
    yield from _estimator_sections(evaluation)
    yield _weight_section(evaluation)
    if len(evaluation.loggers) > 1:
        yield _logger_section(evaluation)


def _transfer_section(transfer: DemoGain, axis_title: str) -> Section:
    digits = wording.Digits(transfer.with_demos, 10 * transfer.standard_error)
    marks = [
        Mark("with demos", transfer.with_demos, None, digits(transfer.with_demos), transfer.used),
        Mark("without", transfer.without_demos, None, digits(transfer.without_demos), not transfer.used),
    ]
    plot = Plot(plots.intervals(marks, axis_title), "The blue one was kept.")
    return Section("What the demos added", [Sentence(wording.transfer_sentence(transfer)), plot])


def learning_sections(learned: LearnSummary) -> Iterator[Section]:
    """Compose the analyst's sections on how a policy was learned."""
    parts: list[Part] = [Sentence(wording.learned_sentence(learned))]
    if learned.folds:
        parts += [summary.candidate_table(learned, every=True), note(VALIDATION_NOTE)]
    else:
        parts.append(Sentence(f"Nothing was tuned. Its settings: {wording.settings_text(learned.settings)}."))
    yield Section("How it was learned", parts)
    if learned.demos:
        yield _transfer_section(learned.demos, _axis_title(learned._is_loss, learned._about))
    if learned.learning_curve:
        caption = "How well the embedding predicts held-out pairs; higher is better."
        yield Section("Learning curve", [Plot(plots.learning_curve(learned.learning_curve), caption)])
