"""The parts of the HTML report, and the sections that everybody reads.

All of these compare the same policy with the same baseline, on the same rows and in the same units. Any
other comparison belongs in `analysts_part.py`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from offpolicy.evaluation.analyses.leaderboard import RankedPolicies
from offpolicy.evaluation.results import EvaluationResult, Interval
from offpolicy.reporting import breakdowns, headline, plots, standings, summary, wording
from offpolicy.reporting.plots import Mark
from offpolicy.reporting.summary import Grid, Sentence
from offpolicy.reporting.units import Units
from offpolicy.reporting.wording import baseline_of, capitalised, reward_of, subject_of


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
    parts: Sequence[Part]


def note(text: str) -> Sentence:
    """Return a line of small print, which says what the terms beside it mean."""
    return Sentence(text, tone="note")


def _as_change(lift: float, lift_interval: Interval, units: Units) -> tuple[float, Interval]:
    """Return a lift and its interval as a plot of changes shows them."""
    factor = units.scale * units.sign
    low, high = sorted(factor * end for end in lift_interval)
    return factor * lift, (low, high)


def _better_side(units: Units) -> str:
    return f"{'Left' if units.sign < 0 else 'Right'} of the line is better."


def _first_plot(evaluation: EvaluationResult) -> list[Plot]:
    """Draw the baseline as a line, and the policy with the headline's own interval, if that has figures."""
    comparison = headline.main_comparison(evaluation)
    if comparison is None:
        return []
    assert comparison.lift is not None and comparison.lift_interval is not None
    units = Units.of_reward(evaluation)
    baseline = Mark(capitalised(baseline_of(evaluation)), 0.0, None, units.level(comparison.value))
    change, interval = _as_change(comparison.lift, comparison.lift_interval, units)
    policy = Mark(capitalised(subject_of(evaluation)), change, interval, units.level(evaluation.value), True)
    caption = (
        f"The bar is the range of the change in {reward_of(evaluation)}. {_better_side(units)} If the bar is "
        "clear of the line, the change is real."
    )
    return [Plot(plots.intervals([baseline, policy], units.change_title, shows_zero=True), caption)]


def opening(evaluation: EvaluationResult) -> list[Part]:
    """Compose the first screen: the answer, with a plot after its decision, interval and next step."""
    answer = summary.answer(evaluation)
    lead = 2 if evaluation.decision == "ship" else 3
    return [*answer[:lead], *_first_plot(evaluation), *answer[lead:]]


def review_sections(evaluation: EvaluationResult) -> Iterator[Section]:
    """Compose the sections on the subgroups and on other budgets, where the evaluation has them."""
    if parts := breakdowns.subgroup_parts(evaluation):
        yield Section("Does it hold everywhere?", [*parts, note(breakdowns.adding_up_note(evaluation))])
    if parts := breakdowns.frontier_parts(evaluation):
        svg = plots.frontier(
            breakdowns.shown_frontier(evaluation),
            None
            if evaluation.spent is None or evaluation.value is None
            else (evaluation.spent, evaluation.value),
            reward_of(evaluation, 24),
            in_percent=evaluation._details.about.is_rate,
        )
        caption = (
            "What each budget buys, with targeting and without. The band is the range of the targeted figure."
        )
        yield Section("What would another budget buy?", [Plot(svg, caption), *parts])


def board_opening(board: RankedPolicies) -> list[Part]:
    """Compose the first screen of a leaderboard: the answer for its leader, and every policy's change."""
    lead = standings.lead_evaluation(board)
    units = Units.of_reward(lead)
    marks = []
    for name, standing in standings.challengers(board).items():
        if (
            headline.main_comparison(standing._judgement)
            and standing.lift is not None
            and standing.lift_interval
        ):
            label = (
                f"{capitalised(wording.policy_name(name))}: {wording.DECISIONS[standing.decision].lower()}"
            )
            change, interval = _as_change(standing.lift, standing.lift_interval, units)
            marks.append(Mark(label, change, interval, units.change(standing.lift), name == board._lead))
    answer = standings.board_sentences(board)
    if not marks:
        return list(answer)
    caption = (
        f"The change in {reward_of(lead)} against {baseline_of(lead)}, with its range. {_better_side(units)}"
    )
    return [
        *answer[:3],
        Plot(plots.intervals(marks, units.change_title, shows_zero=True), caption),
        *answer[3:],
    ]


def board_sections(board: RankedPolicies) -> Iterator[Section]:
    """Compose a leaderboard's tables."""
    yield Section("The leaderboard", standings.board_parts(board))
    if parts := standings.outcome_parts(board):
        yield Section("What else changes?", parts)
    if parts := standings.subgroup_parts(board):
        yield Section("Does it hold everywhere?", parts)
