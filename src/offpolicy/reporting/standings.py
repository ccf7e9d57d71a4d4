"""Turn a leaderboard and a plan into sentences and tables."""

from offpolicy.data.notices import Notice, listed
from offpolicy.evaluation.analyses.leaderboard import RankedPolicies
from offpolicy.evaluation.analyses.planning import SampleSizes
from offpolicy.evaluation.results import EvaluationResult
from offpolicy.reporting import wording
from offpolicy.reporting.summary import (
    NAME_LETTERS,
    Grid,
    Sentence,
    Summary,
    answer,
    design_sentence,
    sentences,
)
from offpolicy.reporting.wording import Digits, labels, shortened


def first_evaluation(board: RankedPolicies) -> EvaluationResult:
    """Return the evaluation of the first policy, for what all the policies have in common."""
    return next(iter(board.policies.values()))._judgement


def board_sentences(board: RankedPolicies) -> list[Sentence]:
    """Give the answer for the best policy, and say how it stands among the others."""
    if board.best is None:
        text = "Keep testing: this log can judge none of these policies. See the warnings."
        return [Sentence(text, "keep-testing")]
    judged = sum(standing.verdict != "unsupported" for standing in board.policies.values())
    ranking = ""
    if board.level_with_best:
        ranking = f"{board.best} leads, but cannot be told from {listed(board.level_with_best)}. "
    elif judged > 1:
        ranking = f"{board.best} is ahead of every other that is in the running. "
    anytime = " and however often you look" if board.anytime else ""
    text = (
        f"{ranking}Lifts are over {wording.baseline_name(board.baseline)}. "
        f"The intervals hold for all {len(board.policies)} policies at once{anytime}."
    )
    best = board.policies[board.best]._judgement
    return answer(best) + sentences(text, wording.gate_sentence(board.passed))


def board_table(board: RankedPolicies) -> Grid:
    """Return the table of the policies, the best first."""
    evaluation = first_evaluation(board)
    digits = wording.digits_of(evaluation)
    names = labels(list(board.policies), NAME_LETTERS)
    rows = [
        [
            name,
            digits(standing.value if standing.interval else None),
            digits.span(standing.interval),
            digits(standing.lift if standing.lift_interval else None, "+"),
            digits.span(standing.lift_interval, "+"),
            wording.DECISIONS[standing.decision].lower(),
            standing.verdict,
        ]
        for name, standing in zip(names, board.policies.values(), strict=True)
    ]
    value_title = "loss" if evaluation._details.is_loss else "value"
    interval_title = wording.interval_title(board.level)
    header = ["policy", value_title, interval_title, "lift", interval_title, "decision", "verdict"]
    return Grid(header, "lrrrrll", rows, marked=None if board.best is None else 0)


def board_warnings(board: RankedPolicies) -> list[Notice]:
    """Return the warnings about the log, and then each policy's own under its name."""
    notices = list(board.warnings)
    for name, standing in board.policies.items():
        notices += [Notice(notice.code, f'"{name}": {notice.message}') for notice in standing.warnings]
    return notices


def summarise_leaderboard(board: RankedPolicies) -> Summary:
    """Summarise the result of `compare`."""
    return Summary(
        [*board_sentences(board), board_table(board), Sentence(design_sentence(board.design))],
        board_warnings(board),
    )


def _rows_text(plan: SampleSizes) -> str:
    """Say how many decisions would show the lift, logged as before or with exploration."""
    goal = f"a lift of {plan.lift:g} four times in five, with {100 * plan.level:g}% intervals"
    if plan.explore is not None:
        rows = "No number of" if plan.rows is None else f"About {plan.rows:,}"
        return (
            f"{rows} decisions, made by {plan._target} with {100 * plan.explore:g}% exploration, would show "
            f'{goal}, for the best single action ("{shortened(plan.best_action or "")}") as the next '
            "candidate."
        )
    if plan.rows is None:
        return f"Rows logged like these cannot be counted on to show {goal}."
    return (
        f"About {plan.rows:,} decisions, logged as these were, would show {goal}: "
        f"{plan._target} over {wording.baseline_name(plan.baseline)}."
    )


def _exploration_cost_text(plan: SampleSizes) -> str | None:
    if plan.cost is None:
        return None
    text = f"Exploring costs {Digits(plan.cost)(plan.cost)} a decision"
    if plan.rows is not None:
        total = plan.cost * plan.rows
        text += f", or {Digits(total)(total)} over those rows"
    return f"{text}." if plan.cost >= 0 else f"{text}. Random choice seems better than this policy."


def summarise_plan(plan: SampleSizes) -> Summary:
    """Summarise the result of `plan`."""
    rows = f"{_rows_text(plan)} A half-and-half live test would need {plan.ab_rows:,}."
    remark = design_sentence(plan.design) if plan.explore is None else _exploration_cost_text(plan)
    return Summary([*sentences(rows, remark)], plan.warnings)
