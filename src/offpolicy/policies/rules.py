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
from offpolicy.policies.drift import unknown_offers
from offpolicy.policies.scorer import Scorer, Scoring

EVERY_NUMBER = 1e31
"""A threshold that only an empty cell is not within."""
Columns = Mapping[str, Floats | Column]


@dataclass(frozen=True)
class Test:
    """Whether a number is at most a threshold, or a category is among some values. An unseen value is not."""

    column: str
    threshold: float | None = None
    values: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    """The values that were seen and are not among them. A number has these two only if it had two values."""
    takes_empty: bool = False
    saw_empty: bool = False
    saw_rare: bool = False
    """Whether there were values too rare to be listed."""

    def holds(self, columns: Columns) -> Bools:
        cells: Column = columns[self.column]
        if self.threshold is not None:
            return np.where(np.isnan(cells), self.takes_empty, cells <= self.threshold)
        among = Vocabulary(self.values).find(cells) >= 0
        return np.where(cells.is_null().to_numpy(zero_copy_only=False), self.takes_empty, among)


@dataclass(frozen=True)
class Leaf:
    order: tuple[int, ...]
    """Codes of actions, best first. The first that is on offer is taken."""


@dataclass(frozen=True)
class Fork:
    test: Test
    yes: "Tree"
    no: "Tree"


Tree = Leaf | Fork
Path = tuple[tuple[Test, bool], ...]


def leaves(tree: Tree, path: Path = ()) -> Iterator[tuple[Path, Leaf]]:
    """Each with the answers that lead to it; "yes" comes first."""
    if isinstance(tree, Leaf):
        yield path, tree
    else:
        yield from leaves(tree.yes, (*path, (tree.test, True)))
        yield from leaves(tree.no, (*path, (tree.test, False)))


def tests(tree: Tree) -> list[Test]:
    return list(dict.fromkeys(test for path, _ in leaves(tree) for test, _ in path))


def leaf_numbers(tree: Tree, columns: Columns, size: int) -> Ints:
    answers, numbers = {test: test.holds(columns) for test in tests(tree)}, np.zeros(size, int)
    for number, (path, _) in enumerate(leaves(tree)):
        numbers[
            np.all([np.ones(size, bool), *(answers[test] == answer for test, answer in path)], axis=0)
        ] = number
    return numbers


def leaf_scores(tree: Tree, actions: int) -> Floats:
    """Leaves × actions, as log-odds. Actions that a leaf does not rank come last, all alike."""
    found = [leaf.order for _, leaf in leaves(tree)]
    scores = np.zeros((len(found), actions))
    for row, order in zip(scores, found, strict=True):
        row[list(order)] = 2 * CERTAIN * np.arange(len(order), 0, -1)
    return scores


@dataclass(frozen=True, eq=False)
class RuleScorer(Scorer):
    entries: Vocabulary
    tree: Tree

    @property
    def actions(self) -> Vocabulary:
        return self.entries

    def prepare(self, contexts: Contexts) -> Scoring:
        leaf, scores = (
            leaf_numbers(self.tree, contexts.features, len(contexts)),
            leaf_scores(self.tree, len(self.entries)),
        )
        return Scoring(
            self.entries,
            lambda rows, eligible: (
                scores[leaf[rows]] if eligible is None else scores[leaf[rows, None], eligible]
            ),
        )

    def drift(self, contexts: Contexts) -> dict[str, str]:
        found = unknown_offers(contexts.eligible, self.entries, are_scored=False)
        for test in tests(self.tree):
            cells: Column = contexts.features[test.column]
            if test.threshold is not None:
                if np.isnan(cells).all() and not test.saw_empty:
                    found[test.column] = (
                        f'"{test.column}" is empty, which it was not when the rules were learned.'
                    )
            elif (Vocabulary([*test.values, *test.others]).find(cells) < 0).all() and not test.saw_empty:
                found[test.column] = (
                    f'"{test.column}" holds none of the values that the rules know, such as '
                    f"{listed(list(test.values), 3)}."
                )
        return found

    def record(self) -> dict[str, Any]:
        return {"type": "rules", "actions": self.entries.tolist(), "tree": asdict(self.tree)}

    @staticmethod
    def restore(record: Mapping[str, Any], space: ActionSpace) -> "RuleScorer":
        return RuleScorer(Vocabulary(record["actions"]), _restored(record["tree"]))


def _restored(node: Mapping[str, Any]) -> Tree:
    if "order" in node:
        return Leaf(tuple(map(int, node["order"])))
    test = node["test"]
    threshold = None if test["threshold"] is None else float(test["threshold"])
    sets = (tuple(map(str, test[name])) for name in ("values", "others"))
    return Fork(
        Test(
            test["column"],
            threshold,
            next(sets),
            next(sets),
            bool(test["takes_empty"]),
            bool(test["saw_empty"]),
            bool(test["saw_rare"]),
        ),
        _restored(node["yes"]),
        _restored(node["no"]),
    )
