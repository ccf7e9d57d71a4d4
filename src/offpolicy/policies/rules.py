"""A small decision tree on raw columns, as a scorer."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from offpolicy.actions.base import ActionSpace
from offpolicy.data.arrays import CERTAIN, Bools, Column, Floats, Ints
from offpolicy.data.ids import Vocabulary
from offpolicy.data.notices import listed
from offpolicy.logs.batches.rows import Contexts
from offpolicy.models.scoring.records import Record, from_record
from offpolicy.policies.drift import unknown_eligible
from offpolicy.policies.scorer import Scorer, Scoring

EVERY_NUMBER = 1e31
"""A threshold above every number, so that a test with it asks only whether the cell is filled."""
Columns = Mapping[str, Floats | Column]
"""Raw feature columns by name: numbers as floats, and categories as Arrow text."""


@dataclass(frozen=True)
class Condition:
    """A question about one column: is the number at most a threshold, or the category among some values?

    Attributes:
        column: The column's name.
        threshold: For a number, the largest value that answers yes. None for a category.
        values: The values that answer yes. One that was never seen answers no.
        others: The values that were seen and answer no. A number has `values` and `others` only if it had
            just two values.
        takes_empty: Whether an empty cell answers yes.
        saw_empty: Whether there were empty cells in training.
        saw_rare: Whether there were values too rare to be listed.
    """

    column: str
    threshold: float | None = None
    values: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    takes_empty: bool = False
    saw_empty: bool = False
    saw_rare: bool = False

    def holds(self, columns: Columns) -> Bools:
        """Return the answer for each row."""
        cells: Column = columns[self.column]
        if self.threshold is not None:
            return np.where(np.isnan(cells), self.takes_empty, cells <= self.threshold)
        is_among = Vocabulary(self.values).find(cells) >= 0
        return np.where(cells.is_null().to_numpy(zero_copy_only=False), self.takes_empty, is_among)


@dataclass(frozen=True)
class Leaf:
    """The end of a path. `order` holds codes of actions, best first, and the first eligible one is taken."""

    order: tuple[int, ...]


@dataclass(frozen=True)
class Fork:
    """A test, with the subtree for each answer."""

    test: Condition
    yes: "Tree"
    no: "Tree"


Tree = Leaf | Fork
Path = tuple[tuple[Condition, bool], ...]
"""The tests from the root down, each with the answer that was followed."""


def leaves(tree: Tree, path: Path = ()) -> Iterator[tuple[Path, Leaf]]:
    """Yield each leaf after the path that leads to it, following "yes" before "no"."""
    if isinstance(tree, Leaf):
        yield path, tree
    else:
        yield from leaves(tree.yes, (*path, (tree.test, True)))
        yield from leaves(tree.no, (*path, (tree.test, False)))


def tests(tree: Tree) -> list[Condition]:
    """Return the tree's distinct tests, from the root down and "yes" before "no"."""
    if isinstance(tree, Leaf):
        return []
    return list(dict.fromkeys([tree.test, *tests(tree.yes), *tests(tree.no)]))


def leaf_numbers(tree: Tree, columns: Columns, size: int) -> Ints:
    """Return the leaf that each of `size` rows reaches, numbered in the order of `leaves`."""
    answers = {test: test.holds(columns) for test in tests(tree)}
    numbers = np.zeros(size, int)
    for number, (path, _) in enumerate(leaves(tree)):
        reaches = np.ones(size, bool)
        for test, answer in path:
            reaches &= answers[test] == answer
        numbers[reaches] = number
    return numbers


def leaf_scores(tree: Tree, actions: int) -> Floats:
    """Return log-odds with shape (leaves, actions), so far apart that the best eligible action is certain.

    The actions that a leaf does not rank come last, all alike.
    """
    orders = [leaf.order for _, leaf in leaves(tree)]
    scores = np.zeros((len(orders), actions))
    for row, order in zip(scores, orders, strict=True):
        row[list(order)] = 2 * CERTAIN * np.arange(len(order), 0, -1)
    return scores


@dataclass(frozen=True, eq=False)
class RuleScorer(Scorer):
    """Scores the actions by their order in the leaf that a context reaches.

    Attributes:
        entries: The actions that the leaves' codes stand for.
        tree: The rules.
    """

    entries: Vocabulary
    tree: Tree

    @property
    def actions(self) -> Vocabulary:
        """The actions that the rules were learned among."""
        return self.entries

    def prepare(self, contexts: Contexts) -> Scoring:
        """Find the leaf of each context."""
        leaf_of_row = leaf_numbers(self.tree, contexts.features, len(contexts))
        scores = leaf_scores(self.tree, len(self.entries))

        def score(rows: Ints, eligible: Ints | None) -> Floats:
            return (
                scores[leaf_of_row[rows]] if eligible is None else scores[leaf_of_row[rows, None], eligible]
            )

        return Scoring(self.entries, score)

    def drift(self, contexts: Contexts) -> dict[str, str]:
        """Report unknown eligible actions, and tested columns that hold nothing which the rules know."""
        messages = unknown_eligible(contexts.eligible, self.entries, are_scored=False)
        for test in tests(self.tree):
            if test.saw_empty:
                continue
            name = test.column
            cells: Column = contexts.features[name]
            if test.threshold is not None:
                if np.isnan(cells).all():
                    messages[name] = f'"{name}" is empty, which it was not when the rules were learned.'
            elif (Vocabulary([*test.values, *test.others]).find(cells) < 0).all():
                examples = listed(list(test.values), 3)
                messages[name] = f'"{name}" holds none of the values that the rules know, such as {examples}.'
        return messages

    def record(self) -> dict[str, Any]:
        """Return the rules as a policy file holds them."""
        return {"type": "rules", "actions": self.entries.tolist(), "tree": asdict(self.tree)}

    @staticmethod
    def restore(record: Record, space: ActionSpace) -> "RuleScorer":
        """Read the rules from a policy file."""
        return RuleScorer(Vocabulary(record["actions"]), _restore_tree(record["tree"]))


def _restore_tree(node: Record) -> Tree:
    """Read a leaf, or a fork with its subtrees, from a policy file."""
    if "order" in node:
        return from_record(Leaf, node)
    return Fork(
        from_record(Condition, node["test"]), yes=_restore_tree(node["yes"]), no=_restore_tree(node["no"])
    )
