"""Gradient-boosted trees as models. `boosting.py` grows them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats, Ints, Matrix, blocks, sigmoid
from offpolicy.models.scoring.forest import Forest, Masks, Splits
from offpolicy.models.scoring.linear import Linear
from offpolicy.models.scoring.model import Inputs

MASK_CELLS = 1 << 19


def _sealed(text: str) -> dict[str, Any]:
    return {"text": text.encode(), "sha256": hashlib.sha256(text.encode()).hexdigest()}


def _opened(record: Mapping[str, Any]) -> str:
    if hashlib.sha256(record["text"]).hexdigest() != record["sha256"]:
        raise ValueError("its trees have been altered")
    return str(record["text"].decode())


@dataclass(frozen=True)
class _Settled:
    """What some trees know before they see a context."""

    action_features: Matrix
    masks: Masks
    """One for each set of actions that the trees cannot tell apart."""
    alike: Ints
    """Each action's set."""
    of_context: Splits
    of_pair: Splits


@dataclass(frozen=True)
class Trees:
    """On the action's code, the context, the action's features and those of the pair, in that order."""

    text: str
    """LightGBM's own text format."""
    offset: float
    span: float
    _last: list[_Settled] = field(default_factory=list, init=False, compare=False, repr=False)

    @cached_property
    def forest(self) -> Forest:
        return Forest([self.text])

    def _settled(self, inputs: Inputs) -> _Settled:
        for last in self._last[:]:
            if last.action_features is inputs.action_features:
                return last
        forest, (count, described), context = self.forest, inputs.action_features.shape, inputs.x.shape[1]
        if forest.width != context + described - 1 + inputs.pair_width:
            raise ValueError("its trees were grown on other features")
        of_action = forest.splits.within(context, context + described - 1)
        masks = forest.of_codes(count) & of_action.masks(inputs.action_features[:, 1:])
        whole_rows = masks.view(np.dtype((np.void, masks[0].nbytes))).ravel()
        _, first, alike = np.unique(whole_rows, return_index=True, return_inverse=True)
        of_pair = forest.splits.within(context + described - 1, forest.width)
        settled = _Settled(
            inputs.action_features, masks[first], alike, forest.splits.within(1, context), of_pair
        )
        self._last[:] = [settled]
        return settled

    def _totals(self, settled: _Settled, inputs: Inputs, actions: Ints | None) -> Floats:
        of_rows, sets = settled.of_context.masks(inputs.x[:, 1:]), settled.alike
        if len(settled.of_pair.columns):
            eligible = np.tile(np.arange(len(sets)), (len(inputs), 1)) if actions is None else actions
            of_pairs = settled.of_pair.masks(inputs.paired(eligible).reshape(eligible.size, -1))
            of_pairs &= settled.masks[sets[eligible.ravel()]]
            return self.forest.totals(of_rows, of_pairs, np.arange(eligible.size).reshape(eligible.shape))
        if actions is None:
            return self.forest.totals(of_rows, settled.masks, None).take(sets, axis=1)
        if len(settled.masks) <= actions.shape[1]:
            return np.take_along_axis(self.forest.totals(of_rows, settled.masks, None), sets[actions], axis=1)
        return self.forest.totals(of_rows, settled.masks, sets[actions])

    def scores(self, inputs: Inputs, actions: Ints | None) -> Floats:
        settled = self._settled(inputs)
        width = len(settled.alike) if actions is None else actions.shape[1]
        totals, cells = (
            np.empty((len(inputs), width)),
            len(self.forest.leaves) * (width if inputs.pair_width else 1),
        )
        for rows in blocks(len(inputs), cells, MASK_CELLS):
            totals[rows] = self._totals(settled, inputs[rows], None if actions is None else actions[rows])
        scores = self.offset + self.span * (sigmoid(totals) if self.forest.is_binary else totals)
        return scores.astype(inputs.x.dtype, copy=False)

    def record(self) -> dict[str, Any]:
        return {"type": "trees", **_sealed(self.text), "offset": self.offset, "span": self.span}

    @staticmethod
    def restore(record: Mapping[str, Any]) -> "Trees":
        return Trees(_opened(record), record["offset"], record["span"])


@dataclass(frozen=True)
class OwnTrees:
    """A linear model, whose margin for each well-logged action is corrected by that action's own trees."""

    linear: Linear
    actions: Sequence[int]
    texts: Sequence[str]
    """For each of those actions, on the context alone."""

    @cached_property
    def forest(self) -> Forest:
        return Forest(self.texts)

    def scores(self, inputs: Inputs, actions: Ints | None) -> Floats:
        margins = self.linear.margins(inputs, actions)
        for rows in blocks(len(inputs), len(self.forest.leaves), MASK_CELLS) if self.texts else ():
            x = inputs.x[rows]
            corrections = np.zeros((x.shape[0], inputs.action_features.shape[0]))
            answers = self.forest.values(self.forest.splits.masks(x))
            corrections[:, self.actions] = np.add.reduceat(answers, self.forest.starts, axis=1)
            margins[rows] += (
                corrections if actions is None else np.take_along_axis(corrections, actions[rows], 1)
            )
        return self.linear.linked(margins)

    def record(self) -> dict[str, Any]:
        trees = [_sealed(text) for text in self.texts]
        return {
            "type": "own trees",
            "linear": self.linear.record(),
            "actions": list(self.actions),
            "trees": trees,
        }

    @staticmethod
    def restore(record: Mapping[str, Any]) -> "OwnTrees":
        return OwnTrees(
            Linear.restore(record["linear"]), record["actions"], list(map(_opened, record["trees"]))
        )
