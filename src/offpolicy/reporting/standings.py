"""Turn a leaderboard and a plan into sentences and tables."""

from offpolicy.data.notices import Notice
from offpolicy.evaluation.analyses.leaderboard import RankedPolicies, Standing
from offpolicy.evaluation.analyses.planning import SampleSizes
from offpolicy.evaluation.results import EvaluationResult
from offpolicy.reporting import breakdowns, constraints, headline, wording
from offpolicy.reporting.summary import (
    NAME_LETTERS,
    Grid,
    Sentence,
    Summary,
    answer,
    design_sentence,
    sentences,
)
from offpolicy.reporting.units import Units
from offpolicy.reporting.wording import Digits, capitalised, labels, policy_name, shortened

MOST_NAMED = 5
"""The most policies that a sentence names, or whose subgroups are shown."""


def lead_evaluation(board: RankedPolicies) -> EvaluationResult:
    """Return the evaluation that the board's answer is about: that of the first policy, if none leads."""
    return board.policies[board._lead or next(iter(board.policies))]._judgement


def challengers(board: RankedPolicies) -> dict[str, Standing]:
    """Return the policies other than the baseline itself, unless there is no other."""
    others = {name: standing for name, standing in board.policies.items() if name != board.baseline}
    return others or board.policies


def _listed(names: list[str]) -> str:
    more = [f"{len(names) - MOST_NAMED} more"] if len(names) > MOST_NAMED else []
    *others, last = [*map(policy_name, names[:MOST_NAMED]), *more]
    return f"{', '.join(others)} or {last}" if others else last


def why_not(standing: Standing) -> str:
    """Say in a clause why a policy does not ship, or return "" if it does."""
    evaluation = standing._judgement
    return (
        "" if standing.decision == "ship" else headline.shortcoming(evaluation, evaluation._details.deciding)
    )


def _ranking_sentences(board: RankedPolicies, lead: str) -> list[str]:
    """Say how the leading policy stands among the others, and why any that looks higher does not lead."""
    lead_lift = board.policies[lead].lift or 0
    higher = [
        name
        for name, standing in challengers(board).items()
        if headline.main_comparison(standing._judgement) and (standing.lift or 0) > lead_lift
    ]
    texts = [
        f"{capitalised(policy_name(name))} looks better still, but {why_not(board.policies[name])}."
        for name in higher[:MOST_NAMED]
    ]
    if len(challengers(board)) < 2:
        return texts
    name = capitalised(policy_name(lead))
    level = [other for other in board.level_with_best if other != board.baseline and other not in higher]
    if board.best != lead:
        texts.insert(0, f"No policy is ahead of {policy_name(board.baseline)}. {name} comes closest.")
    elif level:
        texts.insert(0, f"{name} leads, but cannot be told from {_listed(level)}.")
    elif higher:
        texts.insert(0, f"{name} leads.")
    elif board.baseline in board.policies:
        texts.insert(0, f"{name} is ahead of the other challengers.")
    else:
        texts.insert(0, f"{name} is ahead of every other that is in the running.")
    return texts


def board_sentences(board: RankedPolicies) -> list[Sentence]:
    """Give the answer for the leading policy, and say how it stands among the others."""
    evaluation = lead_evaluation(board)
    parts = answer(evaluation)
    if board._lead is None:
        parts.insert(1, Sentence("This log can judge none of these policies."))
    elif headline.main_comparison(evaluation):
        parts[2:2] = sentences(" ".join(_ranking_sentences(board, board._lead)))
    return parts + sentences(wording.gate_sentence(board.passed))


def board_parts(board: RankedPolicies) -> list[Sentence | Grid]:
    """Return the table of the policies, the best first, with a note on how to read it."""
    lead = lead_evaluation(board)
    units = Units.of_reward(lead)
    standings = challengers(board)
    names = labels([policy_name(name) for name in standings], NAME_LETTERS)
    rows = []
    for name, standing in zip(names, standings.values(), strict=True):
        comparison = headline.main_comparison(standing._judgement)
        figures = ["–"] * 4
        if comparison:
            figures = [units.level(comparison.value), units.level(standing.value)]
            figures += [units.change(standing.lift), units.changes(standing.lift_interval)]
        rows.append([name, *figures, wording.DECISIONS[standing.decision].lower(), why_not(standing)])
    header = [
        "policy",
        "from",
        "to",
        units.change_title,
        wording.interval_title(board.level),
        "decision",
        "why",
    ]
    anytime = ", and however often you look" if board.anytime else ""
    note = (
        f"Each row is the change in {wording.reward_of(lead)} from {wording.baseline_of(lead)} to that "
        f"policy. The intervals hold for all the policies at once{anytime}."
    )
    if len({row[1] for row in rows} - {"–"}) > 1:
        note += " The baseline's own figure varies a little, since it is estimated together with each policy."
    return [Grid(header, "lrrrrll", rows, None if board._lead is None else 0), Sentence(note, tone="note")]


def outcome_parts(board: RankedPolicies) -> list[Sentence | Grid]:
    """Return the table of what each policy does to any other outcomes, and what it costs."""
    lead = lead_evaluation(board)
    standings = challengers(board)
    names = labels([policy_name(name) for name in standings], NAME_LETTERS)
    believed = [
        pair
        for pair in zip(names, standings.values(), strict=True)
        if headline.is_believable(pair[1]._judgement)
    ]
    rows = []
    for outcome, lead_change in lead.outcomes.items():
        if constraints.repeats_reward(outcome, lead):
            continue
        units = constraints.outcome_units(lead_change)
        for name, standing in believed:
            change = standing.outcomes[outcome]
            figures = ["–"] * 3
            if change.change_interval:
                interval = units.changes(change.change_interval) + " points" * units.is_rate
                figures = [units.level(change.rival_value), units.level(change.value), interval]
            rows.append([name, constraints.outcome_name(outcome, lead), *figures])
    for name, standing in believed if lead.spent is not None else ():
        costs = (standing._judgement.rival_spent, standing.spent)
        rows.append(
            [
                name,
                "cost a decision",
                *("–" if cost is None else wording.significant(cost) for cost in costs),
                "",
            ]
        )
    header = ["policy", "outcome", "from", "to", f"{wording.interval_title(board.level)} of the change"]
    return [Grid(header, "llrrr", rows)] if rows and len(standings) > 1 else []


def subgroup_parts(board: RankedPolicies) -> list[Sentence | Grid]:
    """Show the change within each value of the columns of `--by`, for each of the first few policies."""
    lead = lead_evaluation(board)
    parts: list[Sentence | Grid] = []
    for name, standing in list(challengers(board).items())[:MOST_NAMED]:
        if own_parts := breakdowns.subgroup_parts(standing._judgement, Units.of_reward(lead)):
            parts += [Sentence(f"{capitalised(policy_name(name))}:"), *own_parts]
    note = (
        f"A change is that in {wording.reward_of(lead)} against {wording.baseline_of(lead)}, for each "
        "decision there. The intervals hold all at once."
    )
    if len(challengers(board)) > MOST_NAMED:
        note += f" Only the first {MOST_NAMED} policies are shown."
    return [*parts, Sentence(note, tone="note")] if parts else []


def board_warnings(board: RankedPolicies) -> list[Notice]:
    """Return the warnings about the log, and then each policy's own under its name."""
    notices = list(board.warnings)
    for name, standing in board.policies.items():
        for notice in standing.warnings:
            shared = f'"{name}": {notice.for_sharing().message}'
            notices.append(Notice(notice.code, f'"{name}": {notice.message}', shared))
    return notices


def summarise_leaderboard(board: RankedPolicies) -> Summary:
    """Summarise the result of `compare`."""
    tables = [*board_parts(board), *outcome_parts(board), *subgroup_parts(board)]
    return Summary(
        [*board_sentences(board), *tables, Sentence(design_sentence(board.design))], board_warnings(board)
    )


def _rows_text(plan: SampleSizes) -> str:
    """Say how many decisions would show the lift, logged as before or with exploration."""
    goal = f"a lift of {plan.lift:g} four times in five, with {100 * plan.level:g}% intervals"
    if plan.explore is not None:
        rows = "No number of" if plan.rows is None else f"About {plan.rows:,}"
        return (
            f"{rows} decisions, made by {policy_name(plan._target)} with {100 * plan.explore:g}% "
            f"exploration, would show {goal}, for the best single action "
            f'("{shortened(plan.best_action or "")}") as the next candidate.'
        )
    if plan.rows is None:
        return f"Rows logged like these cannot be counted on to show {goal}."
    return (
        f"About {plan.rows:,} decisions, logged as these were, would show {goal}: "
        f"{policy_name(plan._target)} over {policy_name(plan.baseline)}."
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
