"""Gradient-boosted trees as models. `fitting/boosting.py` grows them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats, Ints, Matrix, blocks, sigmoid
from offpolicy.models.scoring.forest import Forest, Masks, Splits
from offpolicy.models.scoring.linear import Linear
from offpolicy.models.scoring.model import Inputs
from offpolicy.models.scoring.records import Record

MASK_CELLS = 1 << 19
"""How many masks of leaves are held at once."""


def _with_checksum(text: str) -> dict[str, Any]:
    """Return the record of a LightGBM model's text."""
    return {"text": text.encode(), "sha256": hashlib.sha256(text.encode()).hexdigest()}


def _verified_text(record: Record) -> str:
    """Return a stored LightGBM model's text, unless it fails its checksum."""
    if hashlib.sha256(record["text"]).hexdigest() != record["sha256"]:
        raise ValueError("its trees have been altered")
    return str(record["text"].decode())


@dataclass(frozen=True)
class _ActionMasks:
    """The splits on the actions, evaluated before any context is seen, and the splits that remain.

    Attributes:
        action_features: The actions that they were evaluated for.
        masks: The leaves that remain for each group of actions that the trees cannot tell apart.
        groups: The group of each action.
        context_splits: The splits on the context.
        pair_splits: The splits on the per-action features.
    """

    action_features: Matrix
    masks: Masks
    groups: Ints
    context_splits: Splits
    pair_splits: Splits


@dataclass(frozen=True)
class Trees:
    """One ensemble for all actions.

    Its columns are the action's code, the context, the action's features and the per-action features.

    Attributes:
        text: The ensemble, in LightGBM's own text format.
        offset: What is added to a prediction, to return it to the rewards' scale.
        span: What the prediction is multiplied by before that.
    """

    text: str
    offset: float
    span: float
    _cache: list[_ActionMasks] = field(default_factory=list, init=False, compare=False, repr=False)

    @cached_property
    def forest(self) -> Forest:
        """The parsed trees."""
        return Forest([self.text])

    def _action_masks(self, inputs: Inputs) -> _ActionMasks:
        """Evaluate the splits on the actions, or reuse the last result if the actions are the same."""
        for cached in self._cache[:]:  # a copy, since another thread may replace it
            if cached.action_features is inputs.action_features:
                return cached
        forest = self.forest
        action_count, action_columns = inputs.action_features.shape
        context_end = inputs.x.shape[1]
        action_end = context_end + action_columns - 1
        if forest.width != action_end + inputs.pair_width:
            raise ValueError("its trees were grown on other features")
        action_splits = forest.splits.within(context_end, action_end)
        masks = forest.category_masks(action_count) & action_splits.masks(inputs.action_features[:, 1:])
        rows_as_bytes = masks.view(np.dtype((np.void, masks[0].nbytes))).ravel()
        _, first_of_group, groups = np.unique(rows_as_bytes, return_index=True, return_inverse=True)
        evaluated = _ActionMasks(
            action_features=inputs.action_features,
            masks=masks[first_of_group],
            groups=groups,
            context_splits=forest.splits.within(1, context_end),
            pair_splits=forest.splits.within(action_end, forest.width),
        )
        self._cache[:] = [evaluated]
        return evaluated

    def _totals(self, evaluated: _ActionMasks, inputs: Inputs, actions: Ints | None) -> Floats:
        """Sum the trees' answers for a block of rows, scoring each group of actions once where that pays."""
        row_masks = evaluated.context_splits.masks(inputs.x[:, 1:])
        groups = evaluated.groups
        if len(evaluated.pair_splits.columns):
            codes = np.tile(np.arange(len(groups)), (len(inputs), 1)) if actions is None else actions
            pair_masks = evaluated.pair_splits.masks(inputs.paired(codes).reshape(codes.size, -1))
            pair_masks &= evaluated.masks[groups[codes.ravel()]]
            return self.forest.totals(row_masks, pair_masks, np.arange(codes.size).reshape(codes.shape))
        if actions is not None and len(evaluated.masks) > actions.shape[1]:
            return self.forest.totals(row_masks, evaluated.masks, groups[actions])
        by_group = self.forest.totals(row_masks, evaluated.masks, None)
        if actions is None:
            return by_group.take(groups, axis=1)
        return np.take_along_axis(by_group, groups[actions], axis=1)

    def scores(self, inputs: Inputs, actions: Ints | None) -> Floats:
        """Predict the reward of these actions in each row, or of every action for None."""
        evaluated = self._action_masks(inputs)
        width = len(evaluated.groups) if actions is None else actions.shape[1]
        masks_per_row = len(self.forest.leaves) * (width if inputs.pair_width else 1)
        totals = np.empty((len(inputs), width))
        for rows in blocks(len(inputs), masks_per_row, MASK_CELLS):
            totals[rows] = self._totals(evaluated, inputs[rows], None if actions is None else actions[rows])
        scores = self.offset + self.span * (sigmoid(totals) if self.forest.is_binary else totals)
        return scores.astype(inputs.x.dtype, copy=False)

    def record(self) -> dict[str, Any]:
        """Return the model as a policy file holds it."""
        return {"type": "trees", **_with_checksum(self.text), "offset": self.offset, "span": self.span}

    @staticmethod
    def restore(record: Record) -> "Trees":
        """Read the model from a policy file."""
        return Trees(_verified_text(record), record["offset"], record["span"])


@dataclass(frozen=True)
class PerActionTrees:
    """A linear model, whose margin for each well-logged action is corrected by that action's own trees.

    Attributes:
        linear: The model that is corrected.
        actions: The codes of the actions that have trees.
        texts: The ensemble of each of those actions, on the context alone, in LightGBM's text format.
    """

    linear: Linear
    actions: Sequence[int]
    texts: Sequence[str]

    @cached_property
    def forest(self) -> Forest:
        """The parsed trees of all the actions."""
        return Forest(self.texts)

    def scores(self, inputs: Inputs, actions: Ints | None) -> Floats:
        """Predict the reward of these actions in each row, or of every action for None."""
        margins = self.linear.margins(inputs, actions)
        if not self.texts:
            return self.linear.apply_link(margins)
        for rows in blocks(len(inputs), len(self.forest.leaves), MASK_CELLS):
            x = inputs.x[rows]
            answers = self.forest.values(self.forest.splits.masks(x))
            corrections = np.zeros((x.shape[0], inputs.action_features.shape[0]))
            corrections[:, self.actions] = np.add.reduceat(answers, self.forest.starts, axis=1)
            if actions is not None:
                corrections = np.take_along_axis(corrections, actions[rows], 1)
            margins[rows] += corrections
        return self.linear.apply_link(margins)

    def record(self) -> dict[str, Any]:
        """Return the model as a policy file holds it."""
        return {
            "type": "own trees",
            "linear": self.linear.record(),
            "actions": list(self.actions),
            "trees": [_with_checksum(text) for text in self.texts],
        }

    @staticmethod
    def restore(record: Record) -> "PerActionTrees":
        """Read the model from a policy file."""
        texts = [_verified_text(ensemble) for ensemble in record["trees"]]
        return PerActionTrees(Linear.restore(record["linear"]), record["actions"], texts)
