"""Who gets what: any policy as a few segments, in words and in SQL, each with its own lift."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from offpolicy.actions.base import Marginals
from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.ids import Ids, Vocabulary
from offpolicy.data.notices import Notice
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.measuring.segments import Segmenting, SegmentSums
from offpolicy.evaluation.results import Decision, Interval, SampledChoices
from offpolicy.learning.rules import tree_search
from offpolicy.learning.rules.phrasing import in_words
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import NeededColumns
from offpolicy.policies.rules import Columns, Leaf, Tree, leaf_numbers, leaves

FAITHFUL = 1 - 5e-4
LEAST_GAIN = 0.003
"""The share of the rows that a split must get right for it to be told."""


@dataclass(frozen=True)
class Segment:
    rule: str
    share: float
    action: str
    lift: float | None
    """Of giving that action in this segment, over what the baseline earns there."""
    lift_interval: Interval | None
    """None where the rows cannot judge that."""


@dataclass(frozen=True, repr=False)
class Segments:
    segments: list[Segment]
    """The largest first."""
    fidelity: float
    """The share of the rows on which the segments do what the policy does."""
    sql: str | None
    """None where it is not the policy, and does not ship by itself."""
    rows: int
    """Behind the lifts."""
    baseline: str
    """What the lifts are over."""
    level: float
    warnings: list[Notice]
    sql_decision: Decision | None = None
    """The SQL's own decision, or None where it is the policy."""

    @property
    def is_faithful(self) -> bool:
        """Say whether the segments do just what the policy does."""
        return self.fidelity > FAITHFUL


def columns_of(rows: Rows, item: str | None) -> Columns:
    return rows.contexts.features | (
        {item: rows.contexts.item.texts()} if item and rows.contexts.item else {}
    )


def _chances(choices: SampledChoices) -> tuple[Floats, Floats]:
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


def imitated(choices: SampledChoices, depth: int, item: str | None) -> Tree:
    """The tree that most often does what the policy does. It sees no reward."""
    rows, (codes, chances) = choices.rows, _chances(choices)
    wanted = [*tree_search.usable(choices.kinds), *filter(None, [item])]
    columns = {name: cells for name, cells in columns_of(rows, item).items() if name in wanted}
    search = tree_search.TreeSearch(columns, rows.contexts, LEAST_GAIN * len(rows), 2.0)
    return search.best(chances * (rows.weight / rows.weight.mean())[:, None], codes, depth)


@dataclass(frozen=True)
class Explainer:
    tree: Tree
    actions: Vocabulary
    """Of the tree's codes."""
    item: str | None
    has_full_distribution: ClassVar[bool] = False

    @property
    def _leaves(self) -> list[Leaf]:
        return [leaf for _, leaf in leaves(self.tree)]

    def _given(self, rows: Rows) -> tuple[Floats, Ids]:
        """Each row's segment, and the first of that segment's actions that is on offer there."""
        segment = leaf_numbers(self.tree, columns_of(rows, self.item), len(rows))
        orders = np.array([leaf.order for leaf in self._leaves])[segment]
        given, eligible = Ids(orders[:, 0], self.actions), rows.contexts.eligible
        for codes in orders.T[1:] if eligible is not None else ():
            assert eligible is not None
            given = Ids(np.where(eligible.holds(given), given.codes, codes), self.actions)
        return segment, given.into(rows.action.vocabulary)

    def first_choices(self, rows: Rows) -> Ids:
        """Return the action of each row's segment, whether or not it is on offer."""
        segment = leaf_numbers(self.tree, columns_of(rows, self.item), len(rows))
        firsts = np.array([leaf.order[0] for leaf in self._leaves])
        return Ids(firsts[segment], self.actions).into(rows.action.vocabulary)

    def _segments(self, rows: Rows) -> Ints:
        return self._given(rows)[0]

    @property
    def need(self) -> NeededColumns:
        """As a target, it reads whatever its rows come with."""
        return NeededColumns()

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        """Return the segments' probability of each logged action."""
        return (self._given(rows)[1].codes == rows.action.codes).astype(float), []

    def sums(self, segmenting: Segmenting, rows: Rows) -> SegmentSums:
        """Sum one batch for the lift of each segment."""
        return segmenting.sums(self, self._segments, rows)

    def told(
        self,
        choices: SampledChoices,
        level: float,
        warnings: Sequence[Notice],
        segmenting: Segmenting | None,
        sums: SegmentSums | None,
    ) -> Segments:
        """Put the segments into words, as yet with no SQL. Without sums they have no lifts."""

        def lift(segment: int) -> tuple[float | None, Interval | None]:
            if segmenting is None or sums is None:
                return None, None
            return segmenting.lift(sums.by_segment.get(segment), Confidence(1 - level))

        rows, truths, agreeing = choices.rows, choices.truths, 0.0
        segment, given = self._given(rows)
        for part in choices.marginals:
            agreeing += rows.weight[part.rows] @ part.shares.sum(
                axis=1, where=part.codes == given.codes[part.rows, None]
            )
        shares = np.bincount(segment, rows.weight, len(self._leaves)) / rows.weight.sum()
        segments = [
            Segment(in_words(path, truths), float(shares[k]), self.actions[leaf.order[0]], *lift(k))
            for k, (path, leaf) in enumerate(leaves(self.tree))
        ]
        return Segments(
            sorted(segments, key=lambda one: -one.share),
            min(float(agreeing / rows.weight.sum()), 1.0),
            None,
            segmenting.rows(sums) if segmenting and sums else 0,
            segmenting.baseline.name if segmenting and segmenting.baseline else "",
            level,
            list(warnings),
        )


def explainer_of(choices: SampledChoices, depth: int, item: str | None) -> Explainer:
    """A policy that is a tree of no greater depth is told as it is."""
    if choices.own and all(len(path) <= depth for path, _ in leaves(choices.own[0])):
        return Explainer(*choices.own, item)
    return Explainer(imitated(choices, depth, item), choices.rows.action.vocabulary, item)


def of_sample(
    choices: SampledChoices, level: float, item: str | None, segmenting: Segmenting | None
) -> Segments:
    """Explain a policy for a report, from the rows that its verdict kept."""
    explainer = explainer_of(
        choices, tree_search.MOST_DEPTH if choices.own else tree_search.USUAL_DEPTH, item
    )
    sums = None if segmenting is None else explainer.sums(segmenting, choices.rows)
    return explainer.told(choices, level, [], segmenting, sums)
