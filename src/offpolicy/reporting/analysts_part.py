"""Compose the report's sections for the analyst: the other comparisons, the estimators, and the learning."""

from collections.abc import Iterator

from offpolicy.evaluation.results import EvaluationResult
from offpolicy.learning.results import DemoGain, LearnSummary
from offpolicy.reporting import glossary, headline, plots, summary, wording
from offpolicy.reporting.plots import Mark
from offpolicy.reporting.sections import Part, Plot, Section, note
from offpolicy.reporting.summary import Grid, Sentence
from offpolicy.reporting.units import Units


def _axis_title(reward: str, is_loss: bool) -> str:
    return f"{reward} ({'lower' if is_loss else 'higher'} is better)"


def timeline_sections(evaluation: EvaluationResult) -> Iterator[Section]:
    """Compose the section on how the change developed, if the evaluation has a timeline."""
    if not evaluation.timeline or not any(look.lift_interval for look in evaluation.timeline):
        return
    caption = (
        f"The change from {wording.baseline_of(evaluation)} to {wording.subject_of(evaluation)}, on all the "
        "rows up to each time. The band is its interval, which holds at all times at once."
    )
    if evaluation._details.has_faded:
        caption += " It counts the early rows too, which the decision leaves out because the gain has faded."
    elif not headline.is_settled_by_lift(evaluation):
        caption += " The band alone does not settle the decision: see the top of the page."
    else:
        caption += " So no further look is needed."
    units = Units.of_reward(evaluation)
    svg = plots.timeline(evaluation.timeline, units.scale * units.sign, units.change_title)
    yield Section("As the log grew", [Plot(svg, caption)])


def _estimator_sections(evaluation: EvaluationResult) -> Iterator[Section]:
    details, digits = evaluation._details, wording.digits_of(evaluation)
    marks = [
        Mark(name, value, details.estimate_intervals.get(name), digits(value), name == evaluation.estimator)
        for name, value in evaluation.estimates.items()
        if value is not None
    ]
    if not marks:
        return
    caption = (
        f"The policy's value, which is its mean for each decision, by each estimator and with its "
        f"{wording.interval_title(evaluation.level)}. These are on all the rows, and the verdict uses "
        f"{evaluation.estimator} in the periods that it compares. A wide disagreement calls for care."
    )
    title = _axis_title(wording.reward_of(evaluation, 20), details.is_loss)
    parts: list[Part] = [
        Sentence(summary.value_sentence(evaluation)),
        Plot(plots.intervals(marks, title), caption),
    ]
    yield Section("Estimators side by side", [*parts, note(glossary.estimator_note(evaluation.estimates))])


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
        "of the rows": [logger.rows / evaluation.rows for logger in loggers],
        "of the weight": [logger.weight for logger in loggers],
    }
    svg = plots.shares([logger.name for logger in loggers], series, "share")
    return Section("Each logger's share", [Plot(svg, "A logger that acts like the policy tells more of it.")])


def evaluation_sections(evaluation: EvaluationResult) -> Iterator[Section]:
    """Compose the analyst's sections on an evaluation."""
    subject = Sentence(f"The figures below are for {wording.subject_of(evaluation)}.")
    comparisons: list[Part] = [subject, *summary.disclaimer(evaluation), summary.comparison_table(evaluation)]
    comparisons += [note(glossary.COMPARISONS), *summary.analysis(evaluation), note(glossary.DESIGN)]
    yield Section("Every comparison", comparisons)
    if headline.is_believable(evaluation):
        yield from timeline_sections(evaluation)
    yield from _estimator_sections(evaluation)
    yield _weight_section(evaluation)
    if len(evaluation.loggers) > 1:
        yield _logger_section(evaluation)


def _transfer_section(transfer: DemoGain, title: str) -> Section:
    digits = wording.Digits(transfer.with_demos, 10 * transfer.standard_error)
    marks = [
        Mark("with demos", transfer.with_demos, None, digits(transfer.with_demos), transfer.used),
        Mark("without", transfer.without_demos, None, digits(transfer.without_demos), not transfer.used),
    ]
    caption = (
        "Demos are sequences or baskets that people made. The blue candidate was kept. After ± comes the "
        "gain's standard error."
    )
    parts: list[Part] = [
        Sentence(wording.transfer_sentence(transfer)),
        Plot(plots.intervals(marks, title), caption),
    ]
    return Section("What the demos added", parts)


def _behaviour_plots(learned: LearnSummary) -> Iterator[Plot]:
    """Draw the policy's mix of actions beside the log's, and the permutation importance of its features."""
    shares, importances = learned.behaviour.actions, learned.behaviour.features
    if shares:
        series = {
            "in the log": [share.logged for share in shares.values()],
            "new policy": [share.policy for share in shares.values()],
        }
        slots = ", over all slots" if learned._about.positions > 1 else ""
        svg = plots.shares(list(shares), series, "share of decisions")
        yield Plot(svg, f"How often the commonest actions are taken in the training rows{slots}.")
    if importances:
        svg = plots.shares(list(importances), {"": list(importances.values())}, "decisions that change")
        yield Plot(svg, "What drives it: the share of decisions that change when one feature is shuffled.")


def learning_sections(learned: LearnSummary) -> Iterator[Section]:
    """Compose the analyst's sections on how a policy was learned."""
    parts: list[Part] = [Sentence(wording.learned_sentence(learned))]
    if learned.folds:
        meaning = (
            glossary.VALIDATION if learned._has_log else f"{glossary.DEMO_VALIDATION} {glossary.LIKELIHOOD}"
        )
        parts += [summary.candidate_table(learned, every=True), note(meaning)]
    else:
        parts.append(Sentence(f"Nothing was tuned. Its settings: {wording.settings_text(learned.settings)}."))
    terms = glossary.learning_terms(learned)
    parts.append(Grid(["term", ""], "ll", [[term, meaning] for term, meaning in terms.items()]))
    yield Section("How it was learned", parts)
    if behaviour := list(_behaviour_plots(learned)):
        yield Section("How it differs from the log", behaviour)
    if learned.demos:
        title = _axis_title(wording.shortened(learned._about.reward, 20), learned._is_loss)
        yield _transfer_section(learned.demos, title)
    if learned.learning_curve:
        caption = (
            "How well the item vectors predict held-out pairs after each epoch, which is one pass over the "
            f"training pairs. {glossary.LIKELIHOOD} Higher is better."
        )
        yield Section("Learning curve", [Plot(plots.learning_curve(learned.learning_curve), caption)])
