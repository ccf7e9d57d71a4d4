"""Say who gets what, in the same sentences and tables for `explain` and for the report."""

import math
from itertools import groupby

from offpolicy.learning.rules.explaining import MOST_SLOTS, Segment, Segments
from offpolicy.reporting import breakdowns, headline
from offpolicy.reporting.breakdowns import Part
from offpolicy.reporting.summary import NAME_LETTERS, Grid, Sentence, Summary, sentences
from offpolicy.reporting.units import Units
from offpolicy.reporting.wording import baseline_of, labels, percent, subject_of

LEAST_AGREEMENT = 0.4
"""Segments whose action fewer of the rows get than this are poor ones, which only `explain` shows."""
NEARLY_ALWAYS = 0.995
"""From this agreement on, a segment is simply said to get its action."""
EVERYONE = "everyone"


def fidelity_sentence(explanation: Segments) -> str:
    """Say how closely an explanation's segments follow the policy."""
    if explanation._is_of_amounts:
        return "An amount is the mean of those drawn there, and four in five of them lie in its range."
    fall_back = explanation.fidelity - explanation._agreement > 0.05
    subject = "With the next best where an action is not eligible, these" if fall_back else "These"
    if explanation.is_faithful:
        return f"{subject} segments do just what the policy does."
    verdict = "A verdict is on the policy, not on them."
    if explanation.sql_decision == "ship":
        verdict = "Judged by themselves, they ship."
    agreement = math.floor(100 * explanation.fidelity)
    return f"{subject} segments do what the policy does in {agreement}% of the rows. {verdict}"


def _sentence(segment: Segment, action: str, is_amount: bool) -> str:
    """Say in a sentence who gets an action, as in `Where age is above 30, it gives "mail"`."""
    places = [f"in slot {segment.slot}"] if segment.slot else []
    places.append("for everyone" if segment.rule == EVERYONE else f"where {segment.rule}")
    where = ", ".join(places)
    verb = "shows" if segment.slot else "gives"
    if is_amount:
        what = f"the amount is {action}"
    elif segment.agreement >= NEARLY_ALWAYS:
        what = f'it {verb} "{action}"'
    else:
        what = f'it {verb} "{action}" {percent(segment.agreement)} of the time'
    return f"{where[0].upper()}{where[1:]}, {what}."


def _segment_parts(explanation: Segments) -> list[Sentence | Grid]:
    """Show the segments. They have changes only where the headline has figures, and is not their only one."""
    segments = explanation.segments
    actions = labels([segment.action for segment in segments], NAME_LETTERS)
    texts = [_sentence(*pair, explanation._is_of_amounts) for pair in zip(segments, actions, strict=True)]
    if len(segments) == 1:
        return [Sentence(texts[0])]
    header = ["who gets what", "share"]
    rows = [[text, percent(segment.share)] for text, segment in zip(texts, segments, strict=True)]
    evaluation = explanation._evaluation
    has_lifts = any(segment.lift_interval for segment in segments)
    if evaluation is None or not has_lifts or headline.main_comparison(evaluation) is None:
        return [Grid(header, "lr", rows), Sentence(fidelity_sentence(explanation), tone="note")]

    units = Units.of_reward(evaluation)
    for row, segment in zip(rows, segments, strict=True):
        row += breakdowns.change_cells(segment.lift, segment.lift_interval, units)
    parts = [Part(f"where {segment.rule}", segment.lift_interval) for segment in segments]
    return [
        Grid([*header, *breakdowns.change_titles(evaluation, units)], "lrrrl", rows),
        *sentences(breakdowns.against_the_decision(parts, evaluation)),
        Sentence(
            f"{fidelity_sentence(explanation)} {breakdowns.adding_up_note(evaluation, 'the changes')}",
            tone="note",
        ),
    ]


def _use_parts(explanation: Segments) -> list[Sentence | Grid]:
    """List the commonest actions with their shares: for all decisions, or for each slot."""
    uses = explanation.actions
    names = labels([use.action for use in uses], NAME_LETTERS)
    rows = []
    for slot, in_slot in groupby(zip(uses, names, strict=True), lambda pair: pair[0].slot):
        rows.append([f"Slot {slot}", ", ".join(f'"{name}" {percent(use.share)}' for use, name in in_slot)])
    if not rows:
        return [Sentence("It takes no one action in as many as 1 in 200 of its decisions.")]
    if uses[0].slot is None:
        return [Sentence(f"It most often gives: {rows[0][1]}.")]
    cut_off = sentences(f"No slot below the top {MOST_SLOTS} is shown." if len(rows) == MOST_SLOTS else None)
    return [Grid(["slot", "what it most often shows there"], "ll", rows), *cut_off]


def who_gets_what(explanation: Segments, shows_poor_segments: bool = False) -> list[Sentence | Grid]:
    """Say what a policy does: by its segments, and by its commonest actions where those say too little."""
    segments = explanation.segments
    if explanation._is_of_amounts or explanation._agreement >= LEAST_AGREEMENT:
        return [*(_use_parts(explanation) if segments[0].slot else []), *_segment_parts(explanation)]
    parts = _use_parts(explanation)
    if segments:
        parts.append(
            Sentence("No few segments of the log's numbers and categories describe this policy well.")
        )
    return parts + _segment_parts(explanation) if shows_poor_segments and len(segments) > 1 else parts


def summarise_explanation(explanation: Segments) -> Summary:
    """Summarise the result of `explain`, beginning with the change that its segments divide."""
    parts = who_gets_what(explanation, shows_poor_segments=True)
    evaluation = explanation._evaluation
    comparison = headline.main_comparison(evaluation) if evaluation else None
    if evaluation and comparison and comparison.lift_interval:
        units = Units.of_reward(evaluation)
        whole = f"{subject_of(evaluation)} against {baseline_of(evaluation)}"
        text = (
            f"With {whole}, {headline.change_phrase(evaluation, comparison)}. The change is "
            f"{units.between(comparison.lift_interval)}, on {explanation.rows:,} rows."
        )
        parts.insert(0, Sentence(text))
    return Summary(parts, explanation.warnings)
