"""What each section of the report says and draws."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from offpolicy.evaluation.leaderboard import Board
from offpolicy.evaluation.results import Judgement
from offpolicy.learning.results import Account
from offpolicy.policies.embedding import EmbeddingScorer, stream
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.reporting import plots, standings, summary, wording
from offpolicy.reporting.plots import Mark
from offpolicy.reporting.summary import Grid, Sentence

FIRST_LOGGERS = 5
MAPPED_ITEMS = 300
UNJUDGED_STREAMS = (
    "These only illustrate the policy. A stream has no request's eligible actions and plays nothing twice, "
    "so the verdict does not cover it."
)


@dataclass(frozen=True)
class Plot:
    svg: Markup
    caption: str


@dataclass(frozen=True)
class Section:
    title: str
    parts: list[Sentence | Grid | Plot]


def _unit(is_loss: bool) -> str:
    return "mean loss (lower is better)" if is_loss else "mean reward (higher is better)"


def opening(found: Judgement | None, account: Account | None) -> list[Sentence | Plot]:
    """The first screen."""
    if found is None:
        learned = [Sentence(wording.learned_sentence(account))] if account else []
        return [Sentence("No verdict: no rows were kept for a test.", "untested"), *learned]
    show, details = wording.digits_of(found), found._details
    ours = [] if found.interval is None else [found.value or 0]
    marks = [Mark(details.target.removeprefix("the "), one, found.interval, show(one), True) for one in ours]
    loggers = summary.ranked_loggers(found)
    marks += [
        Mark(one.name, one.value or 0, details.logger_intervals[one.name], show(one.value))
        for one in loggers[:FIRST_LOGGERS]
    ]
    marks += [
        Mark(one.name, one.value, None, show(one.value))
        for one in (found.against, found.best_action)
        if one and one.value is not None and one.verdict != "unsupported" and one.name not in found.loggers
    ]
    some = (
        f" The best {FIRST_LOGGERS} of {len(loggers)} loggers are shown."
        if len(loggers) > FIRST_LOGGERS
        else ""
    )
    caption = f"Bars are {100 * found.level:g}% intervals, from {found.rows:,} rows.{some}"
    verdict, *others = summary.verdict_sentences(found)
    return [verdict, Plot(plots.intervals(marks, _unit(details.is_loss)), caption), *others]


def of_timeline(found: Judgement) -> Iterator[Section]:
    if found.timeline and any(look.lift_interval for look in found.timeline):
        rival = found.against.name if found.against else "the whole log"
        caption = (
            f"The lift of {found._details.target} over {rival}. The band holds at all times at once, so you "
            "may stop as soon as it leaves zero."
        )
        yield Section("As the log grew", [Plot(plots.timeline(found.timeline), caption)])


def board_opening(board: Board) -> list[Sentence | Plot]:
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
        [Plot(plots.intervals(marks, f"lift over {wording.shortened(board.against)}", zero=True), caption)]
        if marks
        else []
    )
    return [verdict, *drawn, *others]


def of_board(board: Board) -> Iterator[Section]:
    meaning = (
        "A verdict compares a policy with the rival in this table. A decision also asks that it beats "
        "each logger, unless a rival was named, and that no serious warning stands."
    )
    yield Section("The leaderboard", [Sentence(meaning), standings.table(board)])
    if board.best is not None:
        yield from of_timeline(board.policies[board.best]._judgement)


def of_judgement(found: Judgement) -> Iterator[Section]:
    show, details = wording.digits_of(found), found._details
    yield from of_timeline(found)
    meaning = "Lift is how much better the policy is. A verdict needs the whole interval on one side of zero."
    yield Section("Against each logger", [Sentence(meaning), summary.comparisons(found)])
    marks = [
        Mark(name, value, details.estimate_intervals.get(name), show(value), name == found.estimator)
        for name, value in found.estimates.items()
        if value is not None
    ]
    if marks:
        caption = f"The verdict uses {found.estimator}. Estimators that disagree widely call for care."
        drawn = Plot(plots.intervals(marks, _unit(details.is_loss)), caption)
        yield Section("Estimators side by side", [summary.value_sentence(found), drawn])
    facts = found.diagnostics
    weights = (
        f"The {found.rows:,} rows count as {found.effective_rows:,.0f} effective rows. The heaviest carries "
        f"{facts.largest_share or 0:.1%} of the weight. The mean weight is {facts.mean_weight:.2f}; "
        "it is near 1 when the log tried all that the policy does."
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


def of_account(account: Account) -> Iterator[Section]:
    how = Sentence(f"{wording.learned_sentence(account)} The chosen candidate has a star.")
    yield Section("Candidates", [how, summary.candidates(account, every=True)])
    does, parts = account.behaviour, []
    if does.actions:
        series = {
            "the log": [share.logged for share in does.actions.values()],
            "new policy": [share.policy for share in does.actions.values()],
        }
        parts.append(
            Plot(plots.shares(list(does.actions), series, "share of decisions"), "The commonest actions.")
        )
    if does.features:
        svg = plots.shares(list(does.features), {"": list(does.features.values())}, "decisions that change")
        parts.append(Plot(svg, "The features that drive it: what changes when one is shuffled."))
    if parts:
        yield Section("What the policy does differently", [*parts])
    if transfer := account.demos:
        show = wording.Digits(transfer.with_demos, 10 * transfer.standard_error)
        sides = {"with demos": transfer.with_demos, "without": transfer.without_demos}
        marks = [
            Mark(name, value, None, show(value), (name == "with demos") == transfer.used)
            for name, value in sides.items()
        ]
        drawn = Plot(plots.intervals(marks, _unit(account._is_loss)), "The blue one was kept.")
        yield Section("What the demos added", [Sentence(wording.transfer_sentence(transfer)), drawn])
    if account.learning_curve:
        caption = "How well the embedding predicts held-out pairs; higher is better."
        yield Section("Learning curve", [Plot(plots.curve(account.learning_curve), caption)])


def of_embedding(policy: StochasticPolicy) -> Iterator[Section]:
    if not isinstance(scorer := policy.scorer, EmbeddingScorer):
        return
    vectors = next(iter(scorer.vectors.values()))[:-1]
    favourites = np.argsort(-scorer.tables.bias[:-1], kind="stable")
    shown = favourites[np.asarray(vectors.any(axis=1))[favourites]][:MAPPED_ITEMS]
    if len(shown) >= 5 and vectors.shape[1] >= 2:
        names = [scorer.actions[code] for code in shown]
        caption = f"The policy's {len(shown)} favourite items. Those with similar vectors lie close together."
        yield Section("Map of the items", [Plot(plots.item_map(names, _flattened(vectors[shown])), caption)])
    rng = np.random.default_rng(0)
    starts = [scorer.actions[code] for code in favourites[:40:10]]
    streams = [
        [wording.shortened(start), " → ".join(map(wording.shortened, stream(policy, start, 8, rng)))]
        for start in starts
    ]
    yield Section("Sample streams", [Sentence(UNJUDGED_STREAMS), Grid(["after", "it plays"], "ll", streams)])


def _flattened(vectors: np.ndarray) -> np.ndarray:
    if vectors.shape[1] == 2:
        return vectors
    from sklearn.manifold import TSNE

    flatten = TSNE(
        perplexity=min(20, len(vectors) / 3), metric="cosine", max_iter=400, init="random", random_state=0
    )
    return np.asarray(flatten.fit_transform(vectors))
