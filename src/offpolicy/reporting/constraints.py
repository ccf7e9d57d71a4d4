"""Say in a manager's words what a policy does to other outcomes, to its guardrails and to the budget."""

from offpolicy.evaluation.baselines import UNTARGETED_NAME
from offpolicy.evaluation.guards import Guard
from offpolicy.evaluation.results import EvaluationResult, GuardResult, OutcomeChange
from offpolicy.reporting import wording
from offpolicy.reporting.units import Units
from offpolicy.reporting.wording import baseline_of, capitalised, shortened, significant

STATUS = {"met": "is met", "broken": "is broken", "not shown": "is not shown to be met"}
"""What a sentence says of a guard, by its status."""


def outcome_name(name: str, evaluation: EvaluationResult) -> str:
    """Return an outcome's name as a sentence says it, which for a ratio has no slash."""
    parts = evaluation._details.about.ratios.get(name)
    return shortened(name) if parts is None else "the ratio of {} to {}".format(*map(shortened, parts))


def repeats_reward(name: str, evaluation: EvaluationResult) -> bool:
    """Say whether an outcome is the very reward, whose change the headline gives."""
    about = evaluation._details.about
    return name == about.reward and not about.is_net


def outcome_units(outcome: OutcomeChange) -> Units:
    """Return the units in which the figures of an outcome are shown."""
    size = max(abs(outcome.value or 0), abs(outcome.rival_value or 0))
    return Units.of(outcome._is_rate, size, outcome.change_interval)


def _limit(guard: Guard, is_rate: bool) -> str:
    """Say what a guard asks of its outcome, as in "falls by no more than 2%"."""
    if guard.is_relative:
        size = f"{abs(guard.amount):g}%"
    else:
        size = wording.points(abs(guard.amount)) if is_rate else f"{abs(guard.amount):,g}"
    feared, wanted = ("rise", "fall") if guard.side > 0 else ("fall", "rise")
    if guard.amount == 0:
        return f"does not {feared}"
    return (
        f"{feared}s by no more than {size}"
        if guard.side * guard.amount > 0
        else f"{wanted}s by at least {size}"
    )


def guard_name(guard: GuardResult, evaluation: EvaluationResult) -> str:
    """Name a guard by its outcome, as in "the guardrail on spend"."""
    return f"the guardrail on {outcome_name(guard.outcome, evaluation)}"


def guard_clause(guard: GuardResult, evaluation: EvaluationResult) -> str:
    """Say in a clause whether a guard is met."""
    return f"{guard_name(guard, evaluation)} {STATUS[guard.status]}"


def _movement(outcome: OutcomeChange) -> str | None:
    """Say how an outcome changes from the baseline to the policy, or return None if the rows cannot."""
    if outcome.change_interval is None:
        return None
    units = outcome_units(outcome)
    return (
        f"goes from {units.level(outcome.rival_value)} to {units.level(outcome.value)}, and the change is "
        f"{units.between(outcome.change_interval)}"
    )


def guard_sentence(guard: GuardResult, evaluation: EvaluationResult) -> str:
    """Say what a guard asks, whether it is met, and how its outcome changes."""
    outcome = evaluation.outcomes[guard.outcome]
    limit = _limit(Guard.parse(guard.guard), outcome._is_rate)
    status = f"The guardrail that {outcome_name(guard.outcome, evaluation)} {limit} {STATUS[guard.status]}"
    movement = _movement(outcome)
    if movement is None:
        return f"{status}: these rows cannot say how it changes."
    return f"{status}." if repeats_reward(guard.outcome, evaluation) else f"{status}: it {movement}."


def outcome_sentences(evaluation: EvaluationResult) -> list[str]:
    """Say how each outcome that has no guard changes."""
    guarded = {guard.outcome for guard in evaluation.guards}
    sentences = []
    for name, outcome in evaluation.outcomes.items():
        if name not in guarded and not repeats_reward(name, evaluation):
            shown = outcome_name(name, evaluation)
            movement = _movement(outcome)
            sentences.append(
                f"{capitalised(shown)} {movement}."
                if movement
                else f"These rows cannot say how {shown} changes."
            )
    return sentences


def exceeds_budget(evaluation: EvaluationResult) -> bool:
    """Say whether the budget keeps the policy from shipping."""
    return any(requirement.cause == "budget" for requirement in evaluation._details.requirements)


def cost_sentence(evaluation: EvaluationResult, follows_figures: bool) -> str | None:
    """Say what the policy and the baseline cost, and whether the budget is kept."""
    if evaluation.spent is None:
        return None
    cost = significant(evaluation.spent)
    text = f"It costs {cost} a decision"
    if evaluation.rival_spent is not None:
        text += f", against {significant(evaluation.rival_spent)} for {baseline_of(evaluation)}"
    budget = evaluation._details.budget
    if budget is None:
        return f"{text}. The figures above already count those costs." if follows_figures else f"{text}."
    if exceeds_budget(evaluation):
        return f"{text}. The budget of {budget:,g} is exceeded."
    looks_over = evaluation.spent > budget and cost != significant(budget)
    return f"{text}. The budget of {budget:,g} is kept{', but for a margin allowed for chance' * looks_over}."


def targeting_sentence(evaluation: EvaluationResult) -> str | None:
    """Say whether choosing who gets what beats the best way to spend the same without that."""
    untargeted = evaluation.at_random
    if untargeted is None or untargeted.lift_interval is None or wording.is_same(untargeted):
        return None
    units = Units.of_reward(evaluation)
    lead = (
        "The best use of that cost without targeting"
        if untargeted.name == UNTARGETED_NAME
        else capitalised(untargeted.name)
    )
    mix = evaluation._details.untargeted_mix
    if len(mix) == 1:
        lead += f', "{shortened(next(iter(mix)))}" for everyone,'
    elif mix:
        (dearer, share), (cheaper, _) = mix.items()
        lead += f', "{shortened(dearer)}" for a random {share:.0%} and "{shortened(cheaper)}" for the rest,'
    pays = wording.PAYS.get(untargeted.verdict, wording.NOT_SHOWN_TO_PAY)
    return (
        f"{lead} would give {units.level(untargeted.value)}. From that to the policy, the change is "
        f"{units.between(untargeted.lift_interval)}, so choosing who gets what {pays}."
    )
