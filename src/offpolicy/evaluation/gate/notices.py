"""Warnings that say why a decision is not what its lift suggests."""

from collections.abc import Sequence

from offpolicy.data.notices import Notice, listed
from offpolicy.evaluation.estimators.estimates import LOGGED, Estimate
from offpolicy.evaluation.estimators.overlap import refusal
from offpolicy.evaluation.gate.judge import Judge, Trial
from offpolicy.evaluation.results import Requirement


def why_unsupported(judge: Judge, trial: Trial, target: Estimate) -> str | None:
    """Say why the rows give no verdict against a baseline, and what to do. None if they give one."""
    if trial.comparison.verdict != "unsupported":
        return None
    design, name = target.sums.design, trial.baseline.name
    if design.is_too_young:
        return "Its rewards are still coming. Judge it again when they have."
    if trial.contrast is None:
        return _why_no_shared_rows(judge, trial)
    if refused := refusal(target):
        other_rows = judge.contrasts.on(judge.contrasts.within & (target.factors == 0))
        if trial.has_faded or refusal(other_rows.alone(other_rows.subject)):
            return refused.message
        return (
            f"{refused.message} That is so while {name} ran. Other rows can judge the policy, but say "
            f"nothing of {name}: pass its policy as --against."
        )
    others = [side for contrast in (trial.contrast, *trial.contrast.variants) for _, side in contrast.parts]
    refused = next(filter(None, map(refusal, others)), None)
    return f"These rows cannot judge {name}. {refused.message if refused else ''}".strip()


def _why_no_shared_rows(judge: Judge, trial: Trial) -> str:
    side, name = trial.baseline.side, trial.baseline.name
    if not (side.loggers & judge.present).any():
        return f"{name} wrote none of these rows. Compare with another logger."
    if not trial.contrasts.alone(side).rows.value:
        return f"The rewards of {name} are still coming. Judge the policy again when they have."
    if judge.contrasts.subject.policy == LOGGED:
        return (
            f"It is not shown to have run side by side with {name}, so a season or an audience could pass "
            "for a lift. Run both at once, at random, and log each decision's time; or judge its policy on "
            f"the rows of {name}."
        )
    return f"No rows show both it and {name}."


def of_decision(judge: Judge, trial: Trial, requirements: Sequence[Requirement]) -> list[Notice]:
    """Return the warnings about the baseline and the requirements on the reward."""
    notices = []
    contrast, cells = trial.contrast, judge.contrasts.sums.design.cells
    if trial.comparison.verdict == "unsupported" and not (contrast and refusal(contrast.target)):
        target = contrast.target if contrast else trial.contrasts.alone(trial.contrasts.subject)
        notices.append(Notice("rival-unsupported", why_unsupported(judge, trial, target) or ""))
    if trial.has_faded:
        since = cells.clock.in_words(cells.start_of(trial.contrasts.within))
        message = (
            f"The lift over {trial.baseline.name} was larger before {since} than it has been since, so only "
            "the later rows count. If tastes have changed, learn again from a later log."
        )
        notices.append(Notice("lift-has-faded", message))
    failed = [own for own in judge.unexplored_trials if own.requirement.answer != "ship"]
    if failed and all(own.requirement.answer == "ship" for own in judge.trials):
        message = (
            f"The policy beats the logger as it ran, but is not shown to beat {failed[0].baseline.name}. "
            "Merely not exploring is no improvement."
        )
        notices.append(Notice("exploration-only", message))
    if vetoing := [own.comparison.name for own in requirements if own.why == "veto" and own.comparison]:
        message = (
            f"The policy is surely worse than {listed(vetoing)}, in the periods when that ran. Go back to "
            "it; or, if it was retired for another reason, name the baseline with --against."
        )
        notices.append(Notice("worse-than-a-version", message))
    if any(own.why == "doubt" for own in requirements):
        message = (
            "The newest rows do not show the lift, and their low rewards may be a real change rather than a "
            "delay. Judge again later or, if rewards come late, say how late with --window."
        )
        notices.append(Notice("lift-has-faded", message))
    return notices
