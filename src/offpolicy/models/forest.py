"""Boosted trees for one row at a time, where a call to LightGBM costs more than all its trees do.

Every split is tested at once. One that goes right rules out the leaves on its left, and a tree's answer is
the first leaf that remains (QuickScorer; Lucchese and others, 2015).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats, Ints, Matrix, dense, sigmoid
from offpolicy.models.model import Blend, Inputs, Model
from offpolicy.models.trees import Trees

MOST_LEAVES, MOST_ACTIONS = 32, 2_000
EVERY_LEAF = np.uint32(2**MOST_LEAVES - 1)


class Forest:
    """Splits on the action and its features are settled beforehand, for every action."""

    def __init__(self, trees: Trees, context_width: int, action_features: Matrix) -> None:
        dumped = trees.booster.dump_model()
        structures = [tree["tree_structure"] for tree in dumped["tree_info"]]
        self.is_binary = dumped["objective"].startswith("binary")
        self.trees, self.context_width, self.described = trees, context_width, dense(action_features)
        self.by_action = np.full((len(self.described), len(structures)), EVERY_LEAF)
        self.leaves = np.zeros((len(structures), MOST_LEAVES))
        self.splits: list[tuple[int, float, np.uint32]] = []
        starts = []
        for tree, root in enumerate(structures):
            starts.append(len(self.splits))
            self.splits.append((0, np.inf, EVERY_LEAF))  # so that no tree's run is empty
            self._add(tree, root, 0)
        columns, thresholds, kept = zip(*self.splits, strict=True)
        self.columns, self.thresholds, self.starts = np.array(columns), np.array(thresholds), np.array(starts)
        self.ruled_out = ~np.array(kept, np.uint32)
        self.first_leaves = np.arange(len(structures)) * MOST_LEAVES

    def _add(self, tree: int, node: Mapping[str, Any], first: int) -> int:
        """The node's leaves are numbered from `first`; returns the number after its last."""
        if "leaf_value" in node:
            self.leaves[tree, first] = node["leaf_value"]
            return first + 1
        middle = self._add(tree, node["left_child"], first)
        kept, column = EVERY_LEAF ^ np.uint32(2**middle - 2**first), node["split_feature"]
        if column == 0:
            left = [int(code) for code in str(node["threshold"]).split("||")]
            self.by_action[~np.isin(np.arange(len(self.described)), left), tree] &= kept
        elif column >= self.context_width:
            values = self.described[:, column - self.context_width + 1].astype(float)
            self.by_action[values > node["threshold"], tree] &= kept
        else:
            self.splits.append((column, node["threshold"], kept))
        return self._add(tree, node["right_child"], middle)

    def scores(self, inputs: Inputs, actions: Ints | None) -> Floats:
        goes_right = inputs.x[0].take(self.columns) > self.thresholds
        remaining = ~np.bitwise_or.reduceat(self.ruled_out * goes_right, self.starts)
        remaining = remaining & (self.by_action if actions is None else self.by_action[actions[0]])
        first = np.bitwise_count(~remaining & (remaining - 1))
        total = self.leaves.take(first + self.first_leaves).sum(axis=1)
        return np.asarray(
            self.trees.offset + self.trees.span * (sigmoid(total) if self.is_binary else total)
        )[None]

    def record(self) -> dict[str, Any]:
        return self.trees.record()


def for_single_rows(model: Model, context_width: int, action_features: Matrix) -> Model:
    """The same scores, for a dense row with no features of the pair."""
    if isinstance(model, Blend):
        return Blend(
            [for_single_rows(part, context_width, action_features) for part in model.parts], model.weights
        )
    if isinstance(model, Trees) and action_features.shape[0] <= MOST_ACTIONS:
        return Forest(model, context_width, action_features)
    return model
