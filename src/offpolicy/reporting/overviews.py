"""What the terminal and a notebook show of `evaluate` and `learn`: the answer, then the analyst's part."""

from collections.abc import Iterable

from offpolicy.evaluation.results import EvaluationResult
from offpolicy.learning.results import LearnSummary
from offpolicy.reporting import breakdowns, glossary, summary, wording
from offpolicy.reporting.summary import NAME_LETTERS, Grid, Sentence, Summary, sentences
from offpolicy.reporting.wording import labels, shortened

NEARLY_GREEDY = 0.9
"""A policy that takes its best action less often than this differs enough from `top` to say so."""
ANALYSTS_PART = Sentence("For the analyst", tone="heading")


def _for_everyone(evaluation: EvaluationResult) -> list[Sentence | Grid]:
    """Return all that is said of the policy against its one baseline."""
    subgroups = breakdowns.subgroup_parts(evaluation)
    if subgroups:
        subgroups.append(Sentence(breakdowns.adding_up_note(evaluation), tone="note"))
    gate = sentences(wording.gate_sentence(evaluation.passed))
    return [*summary.answer(evaluation), *gate, *subgroups, *breakdowns.frontier_parts(evaluation)]


def _comparisons(evaluation: EvaluationResult) -> list[Sentence | Grid]:
    return [
        *summary.disclaimer(evaluation),
        summary.comparison_table(evaluation),
        *summary.analysis(evaluation),
    ]


def _terms(estimators: Iterable[str]) -> Sentence:
    """Explain these estimators, and the other terms that a reader could not guess."""
    text = (
        f"{glossary.estimator_note(estimators)} Effective rows are those of a live test that would say as "
        "much. A star marks the baseline, or the candidate that was kept. A report explains the other terms."
    )
    return Sentence(text, tone="note")


def summarise_evaluation(evaluation: EvaluationResult) -> Summary:
    """Summarise the result of `evaluate`."""
    digits = wording.digits_of(evaluation)
    value = summary.value_sentence(evaluation)
    others = [name for name in evaluation.estimates if name != evaluation.estimator]
    if others:
        estimates = ", ".join(f"{name} {digits(evaluation.estimates[name])}" for name in others)
        value += f" Other estimators: {estimates}."
    parts = [*_for_everyone(evaluation), ANALYSTS_PART, *_comparisons(evaluation), Sentence(value)]
    return Summary([*parts, _terms(evaluation.estimates)], evaluation.warnings)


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
        slots = ", over all slots" if learned._about.positions > 1 else ""
        text += f"Largest changes from the log's mix of actions{slots}: {'; '.join(changes)}."
    if behaviour.features:
        importances = [f"{shortened(name)} ({share:.0%})" for name, share in behaviour.features.items()]
        text += f" Choices that change if a feature is shuffled: {', '.join(importances[:5])}."
    if behaviour._top_share < NEARLY_GREEDY:
        text += (
            f" It takes its best action {behaviour._top_share:.0%} of the time. A verdict is on its draws, "
            "as sample makes them, not on always taking the best."
        )
    return text


def summarise_learning(learned: LearnSummary, evaluation: EvaluationResult | None) -> Summary:
    """Summarise the result of `learn`, with the evaluation on its test rows if it had any."""
    how: list[Sentence | Grid] = [Sentence(wording.learned_sentence(learned))]
    if learned.folds:
        how.append(summary.candidate_table(learned))
    if learned.demos:
        how.append(Sentence(wording.transfer_sentence(learned.demos)))
    how += sentences(_behaviour_text(learned))
    if evaluation is None:
        return Summary([*summary.untested(learned), *how], learned.warnings)
    value = Sentence(summary.value_sentence(evaluation))
    parts = [*_for_everyone(evaluation), ANALYSTS_PART, *how, *_comparisons(evaluation), value]
    return Summary([*parts, _terms([evaluation.estimator])], learned.warnings)
