"""Explain any policy as a few segments of the rows, each with its rule, its action and its lift.

The segments are the leaves of a small decision tree: the policy itself if it is one, and otherwise a
surrogate tree that imitates it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from offpolicy.actions.base import Marginals
from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.ids import Ids, Vocabulary
from offpolicy.data.notices import Notice
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.measuring.segments import SegmentEvaluator, SegmentSums
from offpolicy.evaluation.results import Decision, Interval, SampledChoices
from offpolicy.learning.rules import tree_search
from offpolicy.learning.rules.phrasing import in_words
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import NeededColumns
from offpolicy.policies.rules import Columns, Leaf, Tree, leaf_numbers, leaves

FAITHFUL = 1 - 5e-4
"""The fidelity above which the segments count as being the policy."""
LEAST_GAIN = 0.003
"""The share of the rows that a split of the surrogate tree must add to its agreement with the policy."""
LEAST_ERRORS = 2.0
"""The number of standard errors that this gain must also exceed."""


@dataclass(frozen=True)
class Segment:
    """A group of rows that one rule picks out, and the action that they get.

    Attributes:
        rule: The condition on the features, in words, such as "age is above 30; country is DE or FR".
            It is "everyone" if there is only one segment.
        share: The share of the log's rows that meet the rule, from 0 to 1.
        action: The action that the segment gets. A row for which it is not eligible gets the next best.
        lift: The estimated mean reward of giving that action in this segment, minus what the baseline
            earns there. It is None where the rows cannot estimate it.
        lift_interval: The confidence interval of `lift`, as (low, high). It is None where `lift` is.
    """

    rule: str
    share: float
    action: str
    lift: float | None
    lift_interval: Interval | None


@dataclass(frozen=True, repr=False)
class Segments:
    """A policy described as a few segments that cover every row and do not overlap.

    Attributes:
        segments: The segments, with the largest first.
        fidelity: The share of the rows on which the segments choose the policy's action, from 0 to 1.
            For a stochastic policy, it is the mean probability that they do.
        sql: The segments as one SQL `CASE` expression that gives each row's action. It is None where it is
            withheld, and a `sql-withheld` warning then says why: it differs from the policy and does not
            pass the release gate by itself, or a database would misread the numbers that it tests.
        rows: The number of logged rows from which the lifts were estimated.
        baseline: The name of the baseline that the lifts are measured against.
        level: The confidence level of the intervals, such as 0.95.
        warnings: Reasons to doubt the explanation, each with a code and a message.
        sql_decision: The release decision for the SQL as a policy of its own: "ship", "keep-testing" or
            "do-not-ship". It is None where the SQL does what the policy does, and so needs none.
    """

    segments: list[Segment]
    fidelity: float
    sql: str | None
    rows: int
    baseline: str
    level: float
    warnings: list[Notice]
    sql_decision: Decision | None = None

    @property
    def is_faithful(self) -> bool:
        """Whether the segments choose as the policy does, on over 99.95% of the rows."""
        return self.fidelity > FAITHFUL


def _testable_columns(rows: Rows, item: str | None) -> Columns:
    """Return the rows' features by name, with an item log's current item under the name `item`."""
    columns = dict(rows.contexts.features)
    if item and rows.contexts.item:
        columns[item] = rows.contexts.item.texts()
    return columns


def _commonest_actions(choices: SampledChoices) -> tuple[Ints, Floats]:
    """Return the codes of the policy's commonest actions, and their probabilities as (rows, codes)."""
    # The last total is for the code -1, which stands for no action.
    totals = np.zeros(len(choices.rows.action.vocabulary) + 1)
    for part in choices.marginals:
        np.add.at(totals, part.codes, part.shares)
    codes = np.argsort(-totals[:-1], kind="stable")[: tree_search.MOST_ACTIONS]

    # All the other actions go to one more column, which is dropped.
    column_of_code = np.full(len(totals), len(codes))
    column_of_code[codes] = np.arange(len(codes))
    probabilities = np.zeros((len(choices.rows), len(codes) + 1))
    for part in choices.marginals:
        np.add.at(probabilities, (part.rows[:, None], column_of_code[part.codes]), part.shares)
    return codes, probabilities[:, :-1]


def _surrogate_tree(choices: SampledChoices, depth: int, item: str | None) -> Tree:
    """Find the tree that most often chooses what the policy chooses. It sees no reward."""
    rows = choices.rows
    codes, probabilities = _commonest_actions(choices)
    usable = tree_search.usable(choices.kinds)
    columns = {
        name: cells for name, cells in _testable_columns(rows, item).items() if name in (*usable, item)
    }
    search = tree_search.TreeSearch(
        columns, rows.contexts, least_gain=LEAST_GAIN * len(rows), least_errors=LEAST_ERRORS
    )
    relative_weight = rows.weight / rows.weight.mean()
    return search.best(probabilities * relative_weight[:, None], codes, depth)


@dataclass(frozen=True)
class Explainer:
    """The tree whose leaves are the segments, as a deterministic policy that can be evaluated.

    Attributes:
        tree: The decision tree.
        actions: The vocabulary of the action codes in its leaves.
        item: The name under which the tree tests an item log's current item, or None for other logs.
    """

    tree: Tree
    actions: Vocabulary
    item: str | None
    has_full_distribution: ClassVar[bool] = False

    @property
    def _leaves(self) -> list[Leaf]:
        """The tree's leaves, in the order of the segments' numbers."""
        return [leaf for _, leaf in leaves(self.tree)]

    def _segment_numbers(self, rows: Rows) -> Ints:
        """Return the number of the leaf that each row falls in."""
        return leaf_numbers(self.tree, _testable_columns(rows, self.item), len(rows))

    def _eligible_choices(self, rows: Rows) -> Ids:
        """Return for each row the best of its segment's actions that is eligible there."""
        rankings = np.array([leaf.order for leaf in self._leaves])[self._segment_numbers(rows)]
        chosen = Ids(rankings[:, 0], self.actions)
        eligible = rows.contexts.eligible
        if eligible is not None:
            for next_best in rankings.T[1:]:
                chosen = Ids(np.where(eligible.holds(chosen), chosen.codes, next_best), self.actions)
        return chosen.into(rows.action.vocabulary)

    def first_choices(self, rows: Rows) -> Ids:
        """Return the action of each row's segment, whether or not it is eligible."""
        best_codes = np.array([leaf.order[0] for leaf in self._leaves])
        return Ids(best_codes[self._segment_numbers(rows)], self.actions).into(rows.action.vocabulary)

    @property
    def need(self) -> NeededColumns:
        """The columns to read for it: none beyond those that the explained policy's rows come with."""
        return NeededColumns()

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        """Return the segments' probability of each logged action, which is 0 or 1, and no marginals."""
        return (self._eligible_choices(rows).codes == rows.action.codes).astype(float), []

    def sums(self, segmenting: SegmentEvaluator, rows: Rows) -> SegmentSums:
        """Sum one batch of rows for the lift of each segment."""
        return segmenting.sums(self, self._segment_numbers, rows)

    def _fidelity(self, choices: SampledChoices) -> float:
        """Return the policy's mean probability of the action that the segments choose."""
        rows = choices.rows
        chosen = self._eligible_choices(rows)
        agreement = 0.0
        for part in choices.marginals:
            is_chosen = part.codes == chosen.codes[part.rows, None]
            agreement += rows.weight[part.rows] @ part.shares.sum(axis=1, where=is_chosen)
        return min(float(agreement / rows.weight.sum()), 1.0)

    def describe(
        self,
        choices: SampledChoices,
        level: float,
        warnings: Sequence[Notice],
        segmenting: SegmentEvaluator | None,
        sums: SegmentSums | None,
    ) -> Segments:
        """Describe the segments in words, as yet with no SQL.

        Args:
            choices: What the policy does in a sample of rows. The shares and the fidelity come from it.
            level: The confidence level of the lifts' intervals.
            warnings: The warnings to pass on in the result.
            segmenting: The comparison with the baseline, or None to leave out the lifts.
            sums: The total of `sums` over the rows that estimate the lifts, or None to leave them out.
        """
        rows = choices.rows
        shares = np.bincount(self._segment_numbers(rows), rows.weight, len(self._leaves)) / rows.weight.sum()
        segments = []
        for number, (path, leaf) in enumerate(leaves(self.tree)):
            lift, interval = None, None
            if segmenting is not None and sums is not None:
                lift, interval = segmenting.lift(sums.by_segment.get(number), Confidence(1 - level))
            segments.append(
                Segment(
                    rule=in_words(path, choices.yes_no_spellings),
                    share=float(shares[number]),
                    action=self.actions[leaf.order[0]],
                    lift=lift,
                    lift_interval=interval,
                )
            )
        return Segments(
            segments=sorted(segments, key=lambda segment: -segment.share),
            fidelity=self._fidelity(choices),
            sql=None,
            rows=segmenting.rows(sums) if segmenting and sums else 0,
            baseline=segmenting.baseline.name if segmenting and segmenting.baseline else "",
            level=level,
            warnings=list(warnings),
        )


def explainer_of(choices: SampledChoices, depth: int, item: str | None) -> Explainer:
    """Return the policy's own tree if it is one of at most this depth, and otherwise a surrogate tree.

    Args:
        choices: What the policy does in a sample of rows.
        depth: The most tests on the way to a segment.
        item: The name of an item log's item column, which the tree may test too.
    """
    if choices.rules:
        tree, actions = choices.rules
        if all(len(path) <= depth for path, _ in leaves(tree)):
            return Explainer(tree, actions, item)
    return Explainer(_surrogate_tree(choices, depth, item), choices.rows.action.vocabulary, item)


def of_sample(
    choices: SampledChoices, level: float, item: str | None, segmenting: SegmentEvaluator | None
) -> Segments:
    """Explain a policy for a report, from the sample of rows that its evaluation kept."""
    depth = tree_search.MOST_DEPTH if choices.rules else tree_search.USUAL_DEPTH
    explainer = explainer_of(choices, depth, item)
    sums = None if segmenting is None else explainer.sums(segmenting, choices.rows)
    return explainer.describe(choices, level, [], segmenting, sums)
