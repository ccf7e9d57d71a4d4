"""The reward model behind the doubly robust estimators."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from offpolicy.actions import CHOICE
from offpolicy.actions.base import Marginals
from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.ids import Ids, Vocabulary
from offpolicy.data.seeds import Stream
from offpolicy.data.workers import Threads
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import LogData, NeededColumns
from offpolicy.logs.splits import FOLDS, Split
from offpolicy.models.encoding.features import Encoder
from offpolicy.models.encoding.frames import FrameEncoding
from offpolicy.models.encoding.rows import EncodedRows, Encoding
from offpolicy.models.fitting import reward
from offpolicy.models.fitting.cross_fitting import CrossFittedFamily, RewardModel, blend
from offpolicy.models.fitting.families import Family
from offpolicy.models.fitting.regressor import RegressorFamily, selects_columns_by_name
from offpolicy.models.scoring.model import Model

TREE_ROWS = range(500, 1_000_001)
"""The sizes of log that get trees, which need some rows to fit and are slow to apply to a long log."""
QUICK_RATE = 0.25
"""The trees' learning rate. It is high because a control variate needs no fine fit."""
LEAST_TREE_ROWS = 200
"""With estimated propensities the model is there to remove bias, so trees are used from this many rows on."""


@dataclass(frozen=True)
class CrossFittedRewardModel:
    """A cross-fitted reward model, which never predicts a row whose group it was fitted on.

    Attributes:
        encoding: How rows look to the models.
        split: Gives each row its fold.
        by_fold: For each fold, the model that did not see it.
        mean: The reward that it expects of an action which the log never showed.
        is_context_only: Whether it looks at the context alone, and not at the action.
        residuals: Its held-out errors on the rows that it was cross-fitted on.
    """

    encoding: Encoding
    split: Split
    by_fold: Mapping[int, Model]
    mean: float
    is_context_only: bool
    residuals: Floats

    @staticmethod
    def fit(
        log: LogData,
        rows: Rows,
        kinds: Kinds,
        is_context_only: bool,
        config: EvaluationConfig,
        threads: Threads,
    ) -> "CrossFittedRewardModel":
        """Cross-fit the user's `config.reward_model`, or else a blend of a linear model and trees.

        Args:
            log: The log that is being evaluated.
            rows: The sample of it to fit on.
            kinds: The kind of each feature that the model may use.
            is_context_only: Whether the model must look at the context alone.
            config: Gives the seed and the user's model, if any.
            threads: The threads to fit on.
        """
        encoding = Encoding.fit(log, rows, kinds)
        if is_context_only:
            encoding = _with_one_action(encoding)
        if selects_columns_by_name(config.reward_model):
            encoding = FrameEncoding.of(encoding, log, kinds)
        split = Split.of(rows, 0, Stream.REWARD_MODEL_FOLDS.salt(config.seed))
        data = _encode(encoding, split, rows, is_context_only)

        if config.reward_model is None:
            model = blend(reward.cross_fit(_families(log, data, kinds, config.seed), data, threads), data)
        else:
            family = RegressorFamily(config.reward_model, data)
            model = RewardModel([CrossFittedFamily(family, data).tune(range(FOLDS))], [1.0])
        return CrossFittedRewardModel(
            encoding=encoding,
            split=split,
            by_fold={fold: model.without(fold) for fold in range(FOLDS)},
            mean=float(rows.reward.mean()),
            is_context_only=is_context_only,
            residuals=rows.reward - model.predicted,
        )

    @property
    def need(self) -> NeededColumns:
        """The columns that the model reads. An unreadable cell counts as empty."""
        return NeededColumns(lenient=self.encoding.kinds)

    def apply(self, rows: Rows, marginals: Mapping[str, list[Marginals]]) -> tuple[Floats, dict[str, Floats]]:
        """Predict a batch of rows, each by the model that did not see its fold.

        Args:
            rows: The batch.
            marginals: For each policy by name, its probabilities of the actions in blocks of these rows.

        Returns:
            The predicted reward of each logged action, and by name each policy's expected reward in each row.
        """
        data = _encode(self.encoding, self.split, rows, self.is_context_only)
        predicted = np.zeros(len(rows))
        expected = {name: np.zeros(len(rows)) for name in marginals}
        for fold, model in self.by_fold.items():
            in_fold = data.fold == fold
            if not in_fold.any():
                continue
            predicted[in_fold] = data[in_fold].predict(model)
            for name, blocks in marginals.items():
                for block in blocks:
                    kept = in_fold[block.rows]
                    if kept.any():
                        part = Marginals(block.rows[kept], block.codes[kept], block.shares[kept])
                        rewards = partial(model.scores, data.inputs[part.rows])
                        expected[name][part.rows] = data.space.expected_reward(part, rewards, self.mean)
        return predicted, expected

    def table(self, rows: Rows, codes: Ints) -> Floats:
        """Predict the rewards of the single actions with these codes, which have shape (rows, k)."""
        data = _encode(self.encoding, self.split, rows, self.is_context_only)
        rewards = np.zeros(codes.shape)
        for fold, model in self.by_fold.items():
            in_fold = np.flatnonzero(data.fold == fold)
            if len(in_fold):
                rewards[in_fold] = model.scores(data.inputs[in_fold], codes[in_fold])
        return rewards


def _families(log: LogData, data: EncodedRows, kinds: Kinds, seed: int) -> list[Family]:
    """Return the linear model, and shallow trees where there are features and the log's size suits them."""
    families = [reward.linear_family(data)]
    needs_trees = log.roles.estimates_propensity and len(data) >= LEAST_TREE_ROWS
    if kinds and (needs_trees or log.whole.rows in TREE_ROWS):
        rng = Stream.REWARD_MODELS.generator(seed)
        families += reward.tree_families(data, rng, learning_rate=QUICK_RATE)[:1]
    return families


def _with_one_action(encoding: Encoding) -> Encoding:
    """Return an encoding of the same contexts with one nameless action, so a model sees only those."""
    return Encoding(
        space=CHOICE,
        encoder=encoding.encoder,
        actions=Vocabulary([""]),
        action_features=np.ones((1, 1), np.float32),
        action_encoder=Encoder.fit({}, {}, 1),
    )


def _encode(encoding: Encoding, split: Split, rows: Rows, is_context_only: bool) -> EncodedRows:
    """Encode rows with their folds. If `is_context_only`, all take the encoding's one action."""
    if is_context_only:
        same_action = Ids(np.zeros(len(rows), np.int32), encoding.actions)
        rows = replace(rows, action=same_action, contexts=replace(rows.contexts, eligible=None))
    return encoding.decisions(rows, split.fold(rows).clip(max=FOLDS - 1))
