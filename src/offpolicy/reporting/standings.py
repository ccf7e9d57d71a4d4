"""A leaderboard and a plan, as sentences and tables."""

from offpolicy.data.notices import Notice, listed
from offpolicy.evaluation.analyses.leaderboard import RankedPolicies
from offpolicy.evaluation.analyses.planning import SampleSizes
from offpolicy.reporting import wording
from offpolicy.reporting.summary import NAME_LETTERS, Grid, Sentence, Summary, answer, design_sentence
from offpolicy.reporting.wording import Digits, labels, shortened


def digits_of(board: RankedPolicies) -> Digits:
    return wording.digits_of(next(iter(board.policies.values()))._judgement)


def board_sentences(board: RankedPolicies) -> list[Sentence]:
    if board.best is None:
        return [
            Sentence(
                "Keep testing: this log can judge none of these policies. See the warnings.", "keep-testing"
            )
        ]
    found = board.policies[board.best]._judgement
    others = sum(one.verdict != "unsupported" for one in board.policies.values()) - 1
    if board.level_with_best:
        rank = f"{board.best} leads, but cannot be told from {listed(board.level_with_best)}."
    else:
        rank = f"{board.best} is ahead of every other that is in the running." if others else ""
    holds = " and however often you look" if board.anytime else ""
    together = f"The intervals hold for all {len(board.policies)} policies at once{holds}."
    return [
        *answer(found),
        Sentence(f"{rank} Lifts are over {wording.baseline_name(board.baseline)}. {together}".lstrip()),
        *([Sentence(text)] if (text := wording.gate_sentence(board.passed)) else []),
    ]


def table(board: RankedPolicies) -> Grid:
    show, percent = digits_of(board), f"{100 * board.level:g}% interval"
    is_loss = next(iter(board.policies.values()))._judgement._details.is_loss
    rows = [
        [
            name,
            show(one.value if one.interval else None),
            show.span(one.interval),
            show(one.lift if one.lift_interval else None, "+"),
            show.span(one.lift_interval, "+"),
            wording.DECISIONS[one.decision].lower(),
            one.verdict,
        ]
        for name, one in zip(labels(list(board.policies), NAME_LETTERS), board.policies.values(), strict=True)
    ]
    header = [
        "policy",
        "loss" if is_loss else "value",
        percent,
        "lift",
        percent,
    ]
    return Grid([*header, "decision", "verdict"], "lrrrrll", rows, None if board.best is None else 0)


def board_warnings(board: RankedPolicies) -> list[Notice]:
    own = (
        Notice(one.code, f'"{name}": {one.message}')
        for name, at in board.policies.items()
        for one in at.warnings
    )
    return [*board.warnings, *own]


def of_board(board: RankedPolicies) -> Summary:
    return Summary(
        [*board_sentences(board), table(board), Sentence(design_sentence(board.design))],
        board_warnings(board),
    )


def of_plan(plan: SampleSizes) -> Summary:
    goal = f"a lift of {plan.lift:g} four times in five, with {100 * plan.level:g}% intervals"
    live = f"A half-and-half live test would need {plan.ab_rows:,}."
    if plan.explore is None:
        if plan.rows is None:
            lead = f"Rows logged like these cannot be counted on to show {goal}."
        else:
            lead = f"About {plan.rows:,} decisions, logged as these were, would show {goal}: "
            lead += f"{plan._target} over {wording.baseline_name(plan.baseline)}."
        return Summary([Sentence(f"{lead} {live}"), Sentence(design_sentence(plan.design))], plan.warnings)
    rows = "No number of" if plan.rows is None else f"About {plan.rows:,}"
    parts: list[Sentence | Grid] = [
        Sentence(
            f"{rows} decisions, made by {plan._target} with {100 * plan.explore:g}% exploration, "
            f"would show {goal}, "
            f'for the best single action ("{shortened(plan.best_action or "")}") '
            f"as the next candidate. {live}"
        )
    ]
    if plan.cost is not None:
        total = (
            ""
            if plan.rows is None
            else f", or {Digits(plan.cost * plan.rows)(plan.cost * plan.rows)} over those rows"
        )
        text = f"Exploring costs {Digits(plan.cost)(plan.cost)} a decision{total}."
        parts.append(
            Sentence(text if plan.cost >= 0 else f"{text} Random choice seems better than this policy.")
        )
    return Summary(parts, plan.warnings)
