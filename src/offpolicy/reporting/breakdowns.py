"""Tables and sentences that divide the headline's change among parts of the rows, or try other budgets."""

from collections.abc import Sequence
from typing import NamedTuple

from offpolicy.evaluation.analyses.subgroups import EMPTY, OTHER
from offpolicy.evaluation.results import EvaluationResult, FrontierPoint, Interval
from offpolicy.reporting import headline, wording
from offpolicy.reporting.summary import NAME_LETTERS, Grid, Sentence
from offpolicy.reporting.units import Units
from offpolicy.reporting.wording import Digits, baseline_of, labels, reward_of, shortened, significant

IN_WORDS = {EMPTY: "empty", OTHER: "anything else"}
"""What a sentence calls the subgroups that have no value of their own."""
MOST_NAMED = 4
"""The most parts that a sentence names."""


class Part(NamedTuple):
    """A part of the rows, with the words that pick it out, such as "where device is phone"."""

    where: str
    lift_interval: Interval | None


def change_cells(lift: float | None, interval: Interval | None, units: Units) -> list[str]:
    """Return the cells of one part: its change, the interval of that, and what those show."""
    if interval is None:
        return ["–", "–", "cannot tell"]
    if interval == (0, 0):
        return ["none", "", "the same"]
    low, high = interval
    finding = "better" if low > 0 else "worse" if high < 0 else "unclear"
    return [units.change(lift), units.changes(interval), finding]


def change_titles(evaluation: EvaluationResult, units: Units) -> list[str]:
    """Return the titles of the columns that `change_cells` fills."""
    return [units.change_title, wording.interval_title(evaluation.level), "finding"]


def _listed(phrases: Sequence[str]) -> str:
    more = f"; and in {len(phrases) - MOST_NAMED} more" if len(phrases) > MOST_NAMED else ""
    return "; ".join(phrases[:MOST_NAMED]) + more


def against_the_decision(parts: Sequence[Part], evaluation: EvaluationResult) -> str | None:
    """Point out the parts that seem to contradict the decision, and say why they do not change it."""
    intervals = [(part.where, part.lift_interval) for part in parts if part.lift_interval]
    if evaluation.decision == "ship":
        worse = [where for where, (_, high) in intervals if high < 0]
        if not worse:
            return None
        return (
            f"It does worse {_listed(worse)}. The gain elsewhere outweighs that, and the decision is on "
            "everybody together. A policy that made no change there might gain more."
        )
    better = [where for where, (low, _) in intervals if low > 0]
    if not better:
        return None
    if evaluation.verdict == "better":
        objection = headline.shortcoming(evaluation, evaluation._details.deciding)
        return f"These gains do not change the decision, because {objection}."
    return (
        f"It does better {_listed(better)}. That does not change the decision, which is on everybody "
        "together. A policy that made its change only there would need a test on new rows."
    )


def adding_up_note(evaluation: EvaluationResult, parts: str = "a column's changes") -> str:
    """Say how the changes of some parts, which the sentence calls `parts`, relate to the headline's."""
    return (
        f"A change is that in {reward_of(evaluation)} against {baseline_of(evaluation)}, for each decision "
        f"there. Weighted by their shares, {parts} add up to the one at the top. The intervals "
        "hold all at once."
    )


def subgroup_parts(evaluation: EvaluationResult, units: Units | None = None) -> list[Sentence | Grid]:
    """Show the change within each value of the columns of `--by`, if the headline has figures."""
    if not evaluation.by or headline.main_comparison(evaluation) is None:
        return []
    units = units or Units.of_reward(evaluation)
    names = [
        f"{shortened(subgroup.column)} is {IN_WORDS.get(subgroup.value, subgroup.value)}"
        for subgroup in evaluation.by
    ]
    names = labels(names, NAME_LETTERS)
    rows = [
        [name, wording.percent(subgroup.share), *change_cells(subgroup.lift, subgroup.lift_interval, units)]
        for name, subgroup in zip(names, evaluation.by, strict=True)
    ]
    parts = [
        Part(f"where {name}", each.lift_interval) for name, each in zip(names, evaluation.by, strict=True)
    ]
    remark = against_the_decision(parts, evaluation)
    return [
        Grid(["where", "share", *change_titles(evaluation, units)], "lrrrl", rows),
        *([Sentence(remark)] if remark else []),
    ]


def shown_frontier(evaluation: EvaluationResult) -> list[FrontierPoint]:
    """Return the points of the frontier that the log can judge, if they are enough to show a curve."""
    points = [point for point in evaluation.frontier or () if point.interval]
    return points if len(points) > 1 and headline.main_comparison(evaluation) else []


def frontier_parts(evaluation: EvaluationResult) -> list[Sentence | Grid]:
    """Show what some other budgets would buy, in totals too, with the policy itself among them."""
    points = shown_frontier(evaluation)
    comparison = headline.main_comparison(evaluation)
    if not points or comparison is None or comparison.value is None:
        return []
    details = evaluation._details
    units = Units.of_reward(evaluation)
    customers = details.about.rows
    baseline_value = comparison.value
    costs = Digits(points[-1].spent - points[0].spent)
    total_costs = Digits(customers * (points[-1].spent - points[0].spent))
    total_gains = Digits(customers * max(abs((point.value or 0) - baseline_value) for point in points))

    def cells(
        spent: float, reached: float | None, value: float | None, interval: str, untargeted: float | None
    ) -> list[str]:
        return [
            total_costs(customers * spent),
            "–" if reached is None else f"{customers * reached:,.0f}",
            units.level(value),
            interval,
            units.level(untargeted),
            total_gains(None if value is None else customers * (value - baseline_value), "+"),
        ]

    by_cost = []
    for point in [*points[:-1:2], points[-1]]:
        figures = cells(
            point.spent, point.reached, point.value, units.levels(point.interval), point.untargeted
        )
        by_cost.append((point.spent, [f"{costs(point.spent)} a decision", *figures]))
    marked = None
    if evaluation.spent is not None:
        figures = cells(evaluation.spent, details.reached, evaluation.value, "", details.untargeted)
        marked = sum(spent <= evaluation.spent for spent, _ in by_cost)
        by_cost.insert(
            marked, (evaluation.spent, [f"{significant(evaluation.spent)}: this policy", *figures])
        )

    reward = reward_of(evaluation, 24)
    header = ["cost", "total cost", "customers reached", reward, wording.interval_title(evaluation.level)]
    header += ["untargeted", "total change"]
    note = (
        "Each budget goes to those for whom a model expects most from it; untargeted, it goes out at "
        "random, as far as that pays. "
        f"Totals are for {customers:,} customers with one decision each, as many as the log has. Those "
        f"reached get more than the cheapest action. The total change is that in {reward} against "
        f"{baseline_of(evaluation)}. The intervals hold all at once, and the decision is only on this policy."
    )
    own_value = units.sign * (evaluation.value or 0)
    cheaper = [point for point in points if point.spent <= (evaluation.spent or 0)]
    if any(units.sign * (point.value or 0) > own_value for point in cheaper):
        note += " That model chooses otherwise than this policy, and may do better for the same cost."
    if evaluation.guards:
        note += " The other budgets do not mind the guardrails."
    return [Grid(header, "lrrrrrr", [row for _, row in by_cost], marked), Sentence(note, tone="note")]
