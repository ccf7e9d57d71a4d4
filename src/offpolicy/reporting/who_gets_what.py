"""Compose the report's section on what a policy does, from the very segments that `explain` gives."""

from collections.abc import Iterator

from offpolicy.errors import InputError
from offpolicy.evaluation.judging.choices import sample_behind
from offpolicy.evaluation.results import EvaluationResult, SampledChoices
from offpolicy.learning.rules.explaining import explained
from offpolicy.reporting import segments
from offpolicy.reporting.sections import Section
from offpolicy.reporting.summary import Grid, Sentence, sentences

TITLE = "Who gets what"


def of_untested(sample: SampledChoices | None) -> Iterator[Section]:
    """Compose the section for a policy that has no verdict, if a sample of its rows was kept."""
    if sample is not None:
        yield Section(TITLE, segments.who_gets_what(explained(sample, None)[0]))


def of_evaluation(evaluation: EvaluationResult) -> Section:
    """Compose the section for an evaluated policy. It reads the log again, and says so if it cannot."""
    return Section(TITLE, _parts(evaluation))


def _parts(evaluation: EvaluationResult) -> list[Sentence | Grid]:
    breakdown = evaluation._details.breakdown
    if breakdown is None:
        return [*sentences("This cannot be said from a copy of the result, which does not hold the log.")]
    if not breakdown.target.has_full_distribution:
        return [
            *sentences("This cannot be said of a policy that is known only at the actions that were logged.")
        ]
    try:
        explanation, _ = explained(sample_behind(breakdown, evaluation._details.seed), evaluation)
    except (InputError, OSError):
        return [
            *sentences(
                "This cannot be said, because the log or the policy has changed or gone since the verdict."
            )
        ]
    return segments.who_gets_what(explanation)
