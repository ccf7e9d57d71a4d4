"""The small decision tree that stands for a policy: the policy itself if it is one, or else an imitation."""

from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.ids import Ids, Vocabulary
from offpolicy.evaluation.judging.choices import Choices
from offpolicy.evaluation.results import SampledChoices
from offpolicy.evaluation.targets import PolicyTarget
from offpolicy.learning.rules import tree_search
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import NeededColumns
from offpolicy.policies.rules import Columns, Leaf, RuleScorer, Tree, leaf_numbers, leaves, tests

LEAST_GAIN = 0.003
"""The share of the rows that a split must add to the tree's agreement with the policy."""
LEAST_EXPLAINED = 0.02
"""The share of the variance of a policy's amounts that a split must explain."""
LEAST_ERRORS = 2.0
"""The number of standard errors that either gain must also exceed."""
AMOUNT_LEVELS = 16
"""The number of evenly spaced amounts among which the leaves of a tree for amounts choose."""


@dataclass(frozen=True)
class Explainer:
    """The tree whose leaves are a policy's segments.

    Attributes:
        tree: The decision tree.
        actions: The vocabulary of the action codes in its leaves. The codes mean nothing for amounts.
        item: The name under which the tree tests an item log's current item, or None for other logs.
        need: The features that it tests.
    """

    tree: Tree
    actions: Vocabulary
    item: str | None
    need: NeededColumns

    @property
    def leaves(self) -> list[Leaf]:
        """The tree's leaves, in the order of the segments' numbers."""
        return [leaf for _, leaf in leaves(self.tree)]

    def segment_numbers(self, rows: Rows) -> Ints:
        """Return the number of the leaf that each row falls in."""
        columns = _with_item(rows.contexts.read_as(self.need.features).features, rows, self.item)
        return leaf_numbers(self.tree, columns, len(rows))

    def eligible_choices(self, rows: Rows) -> Ids:
        """Return for each row the best of its segment's actions that is eligible there."""
        rankings = np.array([leaf.order for leaf in self.leaves])[self.segment_numbers(rows)]
        chosen = Ids(rankings[:, 0], self.actions)
        eligible = rows.contexts.eligible
        if eligible is not None:
            for next_best in rankings.T[1:]:
                chosen = Ids(np.where(eligible.holds(chosen), chosen.codes, next_best), self.actions)
        return chosen.into(rows.action.vocabulary)

    def first_choices(self, rows: Rows) -> Ids:
        """Return the action of each row's segment, whether or not it is eligible."""
        best_codes = np.array([leaf.order[0] for leaf in self.leaves])
        return Ids(best_codes[self.segment_numbers(rows)], self.actions).into(rows.action.vocabulary)


def explainer_of(sample: SampledChoices, choices: Choices, depth: int | None) -> Explainer:
    """Return the policy's own tree if it is one of at most this depth, and otherwise one that imitates it.

    Args:
        sample: The policy, and what is known of the log's columns.
        choices: What it does in some of the sampled rows. No reward plays a part.
        depth: The most tests on the way to a segment. With None, a policy's own tree may have any depth.
    """
    scorer = sample.target.policy.scorer if isinstance(sample.target, PolicyTarget) else None
    is_own_tree = sample.space.is_single_choice and isinstance(scorer, RuleScorer)
    if isinstance(scorer, RuleScorer) and is_own_tree and (depth is None or _depth_of(scorer.tree) <= depth):
        tree, actions = scorer.tree, scorer.actions
    else:
        tree, actions = _imitation(sample, choices, depth or tree_search.USUAL_DEPTH), choices.actions
    tested = {test.column for test in tests(tree)}
    kinds = {name: kind for name, kind in sample.kinds.items() if name in tested}
    return Explainer(tree, actions, sample.item, NeededColumns(lenient=kinds))


def _depth_of(tree: Tree) -> int:
    return max(len(path) for path, _ in leaves(tree))


def _with_item(features: Columns, rows: Rows, item: str | None) -> Columns:
    """Return some features by name, with an item log's current item under the name `item`."""
    if item and rows.contexts.item:
        return {**features, item: rows.contexts.item.texts()}
    return features


def _imitation(sample: SampledChoices, choices: Choices, depth: int) -> Tree:
    """Find the tree that most often chooses what the policy chooses or, for amounts, comes closest."""
    rows = choices.rows
    if sample.space.is_continuous:
        codes, scores = _closeness_to_levels(sample.space.numeric_values(choices.actions), choices)
        least_gain = LEAST_EXPLAINED
    else:
        codes, scores = _commonest_actions(choices)
        least_gain = LEAST_GAIN
    usable = tree_search.usable(sample.kinds)
    features = {name: cells for name, cells in rows.contexts.features.items() if name in usable}
    search = tree_search.TreeSearch(
        _with_item(features, rows, sample.item), rows.contexts, least_gain * len(rows), LEAST_ERRORS
    )
    relative_weight = rows.weight / rows.weight.mean()
    return search.best(scores * relative_weight[:, None], codes, depth)


def _commonest_actions(choices: Choices) -> tuple[Ints, Floats]:
    """Return the codes of the policy's commonest actions, and their probabilities as (rows, codes)."""
    codes = np.argsort(-choices.mix, kind="stable")[: tree_search.MOST_ACTIONS]
    probabilities = [choices.shares.sum(axis=1, where=choices.codes == code) for code in codes]
    return codes, np.column_stack(probabilities)


def _closeness_to_levels(amounts: Floats, choices: Choices) -> tuple[Ints, Floats]:
    """Score some levels in each row by minus their squared distance from the policy's mean amount there.

    The scores are in units of the variance of all its draws, so that the best tree is a regression tree.
    """
    drawn = amounts[choices.codes]
    means = (drawn * choices.shares).sum(axis=1)
    variance = ((drawn - means.mean()) ** 2 * choices.shares).sum(axis=1).mean() or 1.0
    levels = np.linspace(means.min(), means.max(), AMOUNT_LEVELS)
    return np.arange(AMOUNT_LEVELS), -((means[:, None] - levels) ** 2) / variance
