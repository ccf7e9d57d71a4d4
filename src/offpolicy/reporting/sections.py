"""What each section of the report says and draws."""

from collections.abc import Iterator
from dataclasses import dataclass

from markupsafe import Markup

from offpolicy.evaluation.analyses.leaderboard import RankedPolicies
from offpolicy.evaluation.results import Judgement, LogDescription
from offpolicy.learning.results import LearnSummary
from offpolicy.learning.rules.explaining import Segments
from offpolicy.reporting import headline, plots, standings, summary, wording
from offpolicy.reporting.plots import Mark
from offpolicy.reporting.summary import Grid, Sentence

FIRST_LOGGERS = 5
LEAST_FIDELITY = 0.4
ESTIMATOR_WORDS = {
    "ips": "ips counts each row by how much likelier the policy is to take its action than the logger was.",
    "snips": "snips does the same with weights that average 1.",
    "dr": "dr starts from a model of the reward, and corrects it by the weighted rows.",
    "sndr": "sndr is snips, helped by as much of such a model as the log can check.",
    "dm": "dm is a model of the reward alone.",
    "weighted": "weighted ones count a logger for more the steadier its rows are.",
    "balanced": "balanced ones treat the loggers as one mixture.",
}


@dataclass(frozen=True)
class Plot:
    svg: Markup
    caption: str


@dataclass(frozen=True)
class Fold:
    """A table that is closed until it is asked for."""

    label: str
    grid: Grid


@dataclass(frozen=True)
class Section:
    title: str
    parts: list[Sentence | Grid | Plot | Fold]


def note(text: str) -> Sentence:
    """What the terms beside it mean."""
    return Sentence(text, tone="note")


def _unit(is_loss: bool, about: LogDescription) -> str:
    name = wording.shortened(about.reward, 24) + (" after costs" if about.is_net else "")
    return f"mean {name} ({'lower' if is_loss else 'higher'} is better)"


def opening(found: Judgement | None, account: LearnSummary | None) -> list[Sentence | Plot]:
    """The first screen, for a manager."""
    if found is None:
        return [summary.NO_VERDICT, *([Sentence(wording.learned_sentence(account))] if account else [])]
    details = found._details
    show = headline.Units.of(
        details.about.is_rate, max(abs(found.logged_value), abs(found.value or 0)), found.interval
    ).level
    ours = [] if found.interval is None else [found.value or 0]
    marks = [Mark(details.target.removeprefix("the "), one, found.interval, show(one), True) for one in ours]
    loggers = summary.ranked_loggers(found)
    marks += [
        Mark(
            one.name if len(loggers) > 1 else "the log",
            one.value or 0,
            details.baseline_intervals.get(one.name),
            show(one.value or 0),
        )
        for one in loggers[:FIRST_LOGGERS]
        if details.target != f"logger:{one.name}"
    ]
    rivals = [
        Mark(
            wording.baseline_name(one.name),
            one.value,
            details.baseline_intervals.get(one.name),
            show(one.value),
        )
        for one in (found.against, found.best_action, headline.main_comparison(found))
        if one and one.value is not None and one.verdict != "unsupported" and one.name not in found.loggers
    ]
    some = (
        f" The best {FIRST_LOGGERS} of {len(loggers)} loggers are shown."
        if len(loggers) > FIRST_LOGGERS
        else ""
    )
    marks += {mark.name: mark for mark in rivals}.values()
    caption = (
        f"A dot is an estimate, and its bar is where the truth lies, {100 * found.level:g}% of the time. "
        f"From {found.rows:,} rows.{some}"
    )
    return [
        *summary.answer(found),
        Plot(
            plots.intervals(marks, _unit(details.is_loss, details.about), percent=details.about.is_rate),
            caption,
        ),
    ]


def who_gets_what(
    found: Judgement | None, account: LearnSummary | None, told: Segments | None
) -> Iterator[Section]:
    parts: list[Sentence | Grid | Plot | Fold] = []
    if told is not None and told.fidelity >= LEAST_FIDELITY and found is None:
        grid = summary.segments(told)  # its lifts would come from the rows that it learned from
        parts += [
            Grid(grid.header[:3], grid.align, [row[:3] for row in grid.rows]),
            note(summary.fidelity_sentence(told)),
        ]
    elif told is not None and told.fidelity >= LEAST_FIDELITY:
        parts += [
            summary.segments(told),
            note(f"{summary.fidelity_sentence(told)} {summary.segment_lift_sentence(told)}"),
        ]
    elif told is not None:
        parts.append(Sentence("No few segments of the log's numbers and categories describe this policy."))
    elif found is not None and account is None:
        parts.append(
            Sentence(
                "This cannot be said of label sets, slates or amounts, or of a policy known only by its "
                "probability of the logged action."
            )
        )
    if found and (text := wording.personalising_sentence(found)):
        parts.append(Sentence(text))
    if account and (does := account.behaviour).actions:
        series = {
            "the log": [share.logged for share in does.actions.values()],
            "new policy": [share.policy for share in does.actions.values()],
        }
        parts.append(
            Plot(
                plots.shares(list(does.actions), series, "share of decisions"),
                "How often the commonest actions are taken.",
            )
        )
    if account and (drivers := account.behaviour.features):
        svg = plots.shares(list(drivers), {"": list(drivers.values())}, "decisions that change")
        parts.append(
            Plot(svg, "What drives it: the share of decisions that change when one feature is shuffled.")
        )
    if parts:
        yield Section("Who gets what", parts)


def of_timeline(found: Judgement) -> Iterator[Section]:
    if found.timeline and any(look.lift_interval for look in found.timeline):
        rival = wording.baseline_name(found.baseline)
        caption = (
            f"The lift of {found._details.target} over {rival}. The band holds at all times at once, so you "
            "may stop as soon as it leaves zero."
        )
        yield Section("As the log grew", [Plot(plots.timeline(found.timeline), caption)])


def board_opening(board: RankedPolicies) -> list[Sentence | Plot]:
    show, (verdict, *others) = standings.digits_of(board), standings.board_sentences(board)
    marks = [
        Mark(name, one.lift, one.lift_interval, show(one.lift, "+"), name == board.best)
        for name, one in board.policies.items()
        if one.lift is not None and one.lift_interval
    ]
    caption = (
        f"Bars are {100 * board.level:g}% intervals, from {board.rows:,} rows. Right of the line is better."
    )
    drawn = (
        [
            Plot(
                plots.intervals(
                    marks, f"lift over {wording.shortened(wording.baseline_name(board.baseline))}", zero=True
                ),
                caption,
            )
        ]
        if marks
        else []
    )
    return [verdict, *drawn, *others]


def of_board(board: RankedPolicies) -> Iterator[Section]:
    meaning = (
        "A verdict compares a policy with the baseline. A decision also asks that it beats every other "
        "version in use, unless a baseline was named, and that no serious warning stands."
    )
    yield Section("The leaderboard", [Sentence(meaning), standings.table(board)])
    if board.best is not None:
        yield from of_timeline(board.policies[board.best]._judgement)


def of_judgement(found: Judgement) -> Iterator[Section]:
    show, details = wording.digits_of(found), found._details
    yield from of_timeline(found)
    meaning = (
        "Each row is a logger (a version or arm that wrote the log), or another policy. Its value "
        "is its mean for each decision, and the lift is how much better the policy is. A verdict needs the "
        "lift's whole interval on one side of zero. Weight is a logger's share of the evidence. The row "
        "with a star is the baseline."
    )
    yield Section("Every comparison", [summary.comparisons(found), note(meaning), *summary.analysis(found)])
    marks = [
        Mark(name, value, details.estimate_intervals.get(name), show(value), name == found.estimator)
        for name, value in found.estimates.items()
        if value is not None
    ]
    if marks:
        caption = f"The verdict uses {found.estimator}. Estimators that disagree widely call for care."
        meaning = " ".join(
            text
            for word, text in ESTIMATOR_WORDS.items()
            if any(word in name.split("-") for name in found.estimates)
        )
        drawn = Plot(plots.intervals(marks, _unit(details.is_loss, details.about)), caption)
        yield Section("Estimators side by side", [summary.value_sentence(found), drawn, note(meaning)])
    facts = found.diagnostics
    weights = (
        f"The {found.rows:,} rows count as {found.effective_rows:,.0f} effective rows: so many from a live "
        f"test would say as much. The heaviest carries {100 * (facts.largest_share or 0):.2g}% of the "
        f"weight. The mean weight is {facts.mean_weight:.2f}; it is near 1 when the log tried all that the "
        "policy does."
    )
    caption = "A row's weight is how much more likely the policy is to take its action than the logger was."
    yield Section("Importance weights", [Sentence(weights), Plot(plots.weights(details.histogram), caption)])
    if len(found.loggers) > 1:
        loggers = sorted(found.loggers.values(), key=lambda one: -one.weight)[: summary.MOST_ROWS]
        series = {
            "rows": [one.rows / found.rows for one in loggers],
            "weight": [one.weight for one in loggers],
        }
        svg = plots.shares([one.name for one in loggers], series, "share")
        yield Section(
            "Each logger's share", [Plot(svg, "A logger that acts like the policy tells more of it.")]
        )


def of_account(account: LearnSummary) -> Iterator[Section]:
    how: list[Sentence | Grid | Plot | Fold] = [Sentence(wording.learned_sentence(account))]
    if account.folds:
        meaning = (
            "Validation values come from rows set aside among the training rows, and serve only to rank "
            "the candidates. They are other rows than the verdict's, with large weights capped, so they "
            "may lie outside its interval. The star marks the simplest candidate whose gap to the best is "
            "within the standard error, which is the size of a gap that chance alone makes."
        )
        how += [summary.candidates(account, every=True), note(meaning)]
    else:
        how.append(Sentence(f"Nothing was tuned. Its settings: {wording.settings_text(account.settings)}."))
    yield Section("How it was learned", how)
    if transfer := account.demos:
        show = wording.Digits(transfer.with_demos, 10 * transfer.standard_error)
        sides = {"with demos": transfer.with_demos, "without": transfer.without_demos}
        marks = [
            Mark(name, value, None, show(value), (name == "with demos") == transfer.used)
            for name, value in sides.items()
        ]
        drawn = Plot(
            plots.intervals(marks, _unit(account._is_loss, account._about)), "The blue one was kept."
        )
        yield Section("What the demos added", [Sentence(wording.transfer_sentence(transfer)), drawn])
    if account.learning_curve:
        caption = "How well the embedding predicts held-out pairs; higher is better."
        yield Section("Learning curve", [Plot(plots.curve(account.learning_curve), caption)])
