"""The reward model behind the doubly robust estimators."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from offpolicy.actions import CHOICE
from offpolicy.actions.base import Marginals
from offpolicy.data.arrays import Floats
from offpolicy.data.cells.parse import Kinds
from offpolicy.data.ids import Ids, Vocabulary
from offpolicy.data.seeds import Stream
from offpolicy.data.workers import Threads
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import LogData, NeededColumns
from offpolicy.logs.splits import FOLDS, Split
from offpolicy.models.encoding.features import Encoder
from offpolicy.models.encoding.rows import EncodedRows, Encoding
from offpolicy.models.fitting import reward
from offpolicy.models.fitting.cross_fitting import blend
from offpolicy.models.fitting.regressor import RegressorFamily
from offpolicy.models.scoring.model import Model

TREE_ROWS = range(500, 1_000_001)
"""Trees need some rows to fit, and are slow to apply to every row of a long log."""
QUICK_RATE = 0.25
"""A control variate needs no fine fit."""
LEAST_TREE_ROWS = 200
"""With estimated propensities the model is there to remove bias, so trees are used from this many on."""


@dataclass(frozen=True)
class Control:
    """A reward model that never predicts a row whose group it was fitted on."""

    encoding: Encoding
    split: Split
    by_fold: Mapping[int, Model]
    mean: float
    """The reward that it expects of an action which the log never showed."""
    blind: bool
    """Whether it looks at the context alone."""
    residuals: Floats
    """Its errors on the rows that it was cross-fitted on."""

    @staticmethod
    def fit(
        log: LogData, rows: Rows, kinds: Kinds, blind: bool, config: EvaluationConfig, threads: Threads
    ) -> "Control":
        seed = config.seed
        encoding, split = Encoding.fit(log, rows, kinds), Split.of(rows, 0, Stream.CONTROL_FOLDS.salt(seed))
        if blind:
            one_action = Vocabulary([""]), np.ones((1, 1), np.float32), Encoder.fit({}, {}, 1)
            encoding = Encoding(CHOICE, encoding.encoder, *one_action)
        data = _decisions(encoding, split, rows, blind)
        families = [reward.linear_family(data)]
        needs_trees = log.roles.estimates_propensity and len(rows) >= LEAST_TREE_ROWS
        if kinds and (needs_trees or log.whole.rows in TREE_ROWS):
            families += reward.tree_families(
                data, Stream.REWARD_MODELS.generator(seed), learning_rate=QUICK_RATE
            )[:1]
        if config.reward_model is not None:
            families = [RegressorFamily(config.reward_model, data)]
        model = blend(reward.cross_fit(families, data, threads), data)
        by_fold = {fold: model.without(fold) for fold in range(FOLDS)}
        return Control(
            encoding, split, by_fold, float(rows.reward.mean()), blind, rows.reward - model.predicted
        )

    @property
    def need(self) -> NeededColumns:
        return NeededColumns(lenient=self.encoding.kinds)

    def apply(self, rows: Rows, marginals: Mapping[str, list[Marginals]]) -> tuple[Floats, dict[str, Floats]]:
        """Its reward for each logged action, and its expectation under each policy."""
        data = _decisions(self.encoding, self.split, rows, self.blind)
        predicted, expected = np.zeros(len(rows)), {name: np.zeros(len(rows)) for name in marginals}
        for fold, model in self.by_fold.items():
            if not (inside := data.fold == fold).any():
                continue
            predicted[inside] = data[inside].predict(model)
            for name, parts in marginals.items():
                for part in parts:
                    if (ours := inside[part.rows]).any():
                        own = Marginals(part.rows[ours], part.codes[ours], part.shares[ours])
                        rewards = partial(model.scores, data.inputs[own.rows])
                        expected[name][own.rows] = data.space.expected_reward(own, rewards, self.mean)
        return predicted, expected


def _decisions(encoding: Encoding, split: Split, rows: Rows, blind: bool) -> EncodedRows:
    if blind:
        same = Ids(np.zeros(len(rows), np.int32), encoding.actions)
        rows = replace(rows, action=same, contexts=replace(rows.contexts, eligible=None))
    return encoding.decisions(rows, split.fold(rows).clip(max=FOLDS - 1))
