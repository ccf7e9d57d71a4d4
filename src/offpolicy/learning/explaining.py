"""Who gets what: any policy as a few segments, in words and in SQL, each with its own lift."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.ids import Ids, Vocabulary
from offpolicy.data.notices import Notice
from offpolicy.evaluation.confidence import Confidence
from offpolicy.evaluation.estimates import TARGET, Estimate, LoggedMean
from offpolicy.evaluation.estimators import Estimator
from offpolicy.evaluation.lifts import Lift
from offpolicy.evaluation.results import Choices, Interval
from offpolicy.evaluation.sums import REWARD, Sums, Term
from offpolicy.learning import tree_search
from offpolicy.learning.phrasing import in_sql, in_words
from offpolicy.logs.rows import Rows
from offpolicy.policies.rules import Columns, Leaf, Tree, leaf_numbers, leaves

LEAST_GAIN = 0.003
"""The share of the rows that a split must get right for it to be told."""


@dataclass(frozen=True)
class Segment:
    rule: str
    share: float
    action: str
    lift: float | None
    """Of giving that action in this segment, over what the log earned there."""
    lift_interval: Interval | None
    """None where the rows cannot judge that."""


@dataclass(frozen=True, repr=False)
class Segments:
    segments: list[Segment]
    """The largest first."""
    fidelity: float
    """The share of the rows on which the segments do what the policy does."""
    sql: str
    rows: int
    """Behind the lifts."""
    level: float
    warnings: list[Notice]


def columns_of(rows: Rows, item: str | None) -> Columns:
    return rows.contexts.features | (
        {item: rows.contexts.item.texts()} if item and rows.contexts.item else {}
    )


def _chances(choices: Choices) -> tuple[Floats, Floats]:
    """The codes of the policy's commonest actions, and its chance of each in each row."""
    totals = np.zeros(len(choices.rows.action.vocabulary) + 1)
    for part in choices.marginals:
        np.add.at(totals, part.codes, part.shares)
    codes = np.argsort(-totals[:-1], kind="stable")[: tree_search.MOST_ACTIONS]
    columns, table = np.full(len(totals), len(codes)), np.zeros((len(choices.rows), len(codes) + 1))
    columns[codes] = np.arange(len(codes))
    for part in choices.marginals:
        np.add.at(table, (part.rows[:, None], columns[part.codes]), part.shares)
    return codes, table[:, :-1]


def imitated(choices: Choices, depth: int, item: str | None) -> Tree:
    """The tree that most often does what the policy does. It sees no reward."""
    rows, (codes, chances) = choices.rows, _chances(choices)
    wanted = [*tree_search.usable(choices.kinds), *filter(None, [item])]
    columns = {name: cells for name, cells in columns_of(rows, item).items() if name in wanted}
    search = tree_search.TreeSearch(columns, len(rows), LEAST_GAIN * len(rows), 2.0)
    return search.best(chances * (rows.weight / rows.weight.mean())[:, None], codes, depth)


@dataclass(frozen=True)
class Explainer:
    tree: Tree
    actions: Vocabulary
    """Of the tree's codes."""
    item: str | None
    pivot: float

    @property
    def _leaves(self) -> list[Leaf]:
        return [leaf for _, leaf in leaves(self.tree)]

    def _given(self, rows: Rows) -> tuple[Floats, Ids]:
        """Each row's segment, and the first of that segment's actions that is on offer there."""
        segment = leaf_numbers(self.tree, columns_of(rows, self.item), len(rows))
        orders = np.array([leaf.order for leaf in self._leaves])[segment]
        given, offers = Ids(orders[:, 0], self.actions), rows.contexts.eligible
        for codes in orders.T[1:] if offers is not None else ():
            assert offers is not None
            given = Ids(np.where(offers.holds(given), given.codes, codes), self.actions)
        return segment, given.into(rows.action.vocabulary)

    def sums(self, rows: Rows) -> Sums:
        """Segments take the place of loggers."""
        segment, given = self._given(rows)
        weight, reward = (given.codes == rows.action.codes) / rows.propensity, rows.reward - self.pivot
        terms = {REWARD: reward, Term("weight", TARGET): weight, Term("gain", TARGET): weight * reward}
        return Sums.of(terms, replace(rows, logger=segment), len(self._leaves), self.pivot)

    def told(self, choices: Choices, sums: Sums, level: float, warnings: Sequence[Notice]) -> Segments:
        rows, truths, agreeing = choices.rows, choices.truths, 0.0
        segment, given = self._given(rows)
        for part in choices.marginals:
            agreeing += rows.weight[part.rows] @ part.shares.sum(
                axis=1, where=part.codes == given.codes[part.rows, None]
            )
        shares = np.bincount(segment, rows.weight, len(self._leaves)) / rows.weight.sum()
        segments = [
            Segment(
                in_words(path, truths), float(shares[k]), self.actions[leaf.order[0]], *_lift(sums, k, level)
            )
            for k, (path, leaf) in enumerate(leaves(self.tree))
        ]
        if rows.contexts.eligible is not None:
            message = (
                "Where a segment's action is not on offer, its next choice is taken. The SQL knows "
                "nothing of offers."
            )
            warnings = [*warnings, Notice("first-choices", message)]
        return Segments(
            sorted(segments, key=lambda one: -one.share),
            min(float(agreeing / rows.weight.sum()), 1.0),
            in_sql(self.tree, self.actions, truths),
            int(sums.rows.sum()),
            level,
            list(warnings),
        )


def _lift(sums: Sums, segment: int, level: float) -> tuple[float | None, Interval | None]:
    inside = np.arange(len(sums.rows)) == segment
    if not sums.rows[segment]:
        return None, None
    lift = Lift(Estimate(sums, Estimator("snips"), inside), LoggedMean(sums, inside))
    return (None, None) if lift.figure is None else (lift.gain, lift.figure.interval(Confidence(1 - level)))


def explainer_of(choices: Choices, depth: int, item: str | None) -> Explainer:
    """A policy that is a tree of no greater depth is told as it is."""
    pivot = float(choices.rows.reward.mean())
    if choices.own and all(len(path) <= depth for path, _ in leaves(choices.own[0])):
        return Explainer(*choices.own, item, pivot)
    return Explainer(imitated(choices, depth, item), choices.rows.action.vocabulary, item, pivot)


def of_sample(choices: Choices, level: float, item: str | None) -> Segments:
    """For a report, from the rows that a verdict kept."""
    explainer = explainer_of(
        choices, tree_search.MOST_DEPTH if choices.own else tree_search.USUAL_DEPTH, item
    )
    return explainer.told(choices, explainer.sums(choices.rows), level, [])
