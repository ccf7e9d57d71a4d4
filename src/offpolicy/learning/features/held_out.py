"""The validation rows of a feature log."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.learning.features.data import TUNING_CELLS, FeatureData
from offpolicy.learning.features.reward_models import SharedRewardModels
from offpolicy.learning.held_out import HeldOutFold, HeldOutRows
from offpolicy.models.fitting.training import Shard, shards_of
from offpolicy.models.scoring.model import Blend, Model


class FeatureHeldOutRows(HeldOutRows[Model]):
    """Each fold's rows in shards, with the scores of the blended reward model that did not see them."""

    def __init__(self, data: FeatureData, reward_models: SharedRewardModels) -> None:
        super().__init__(data.job)
        self._data = data
        self._reward_models = reward_models

    @cached_property
    def _shards(self) -> dict[int, list[Shard]]:
        rows = self._data.rows
        rewards = self._reward_models.blended

        def shards_of_fold(fold: int) -> list[Shard]:
            affordable = rows[rows.fold == fold].thinned(TUNING_CELLS // rows.width)
            return shards_of(affordable, rewards.without(fold))

        folds = self.job.folds
        return dict(zip(folds, self.job.threads.map(shards_of_fold, folds), strict=True))

    def _rows_of(self, fold: int) -> HeldOutFold:
        shards = self._shards[fold]
        return HeldOutFold(
            reward=np.concatenate([shard.data.reward for shard in shards]),
            predicted=np.concatenate([np.asarray(shard.predicted) for shard in shards]),
            denominator=np.concatenate([shard.data.denominator for shard in shards]),
            weight=np.concatenate([shard.data.weight for shard in shards]),
            stratum=self.job.strata(np.concatenate([shard.data.logger for shard in shards])),
            unit=np.concatenate([shard.data.unit for shard in shards]),
        )

    def _score(self, model: Model, fold: int, temperatures: Sequence[float]) -> tuple[Floats, Floats]:
        rewards = self._reward_models.blended.without(fold)
        by_shard = []
        for shard in self._shards[fold]:
            if isinstance(model, Blend) and model.parts[0] is rewards:
                scores = np.asarray(shard.rewards) * model.weights[0]  # the shard holds these already
            else:
                scores = shard.data.scores(model, shard.eligible)
            passes = (shard.forward(scores / temperature) for temperature in temperatures)
            by_shard.append([(np.exp(forward.log_probability), forward.expected) for forward in passes])
        table: Floats = np.concatenate(by_shard, axis=2)  # (temperatures, 2, rows)
        return table[:, 0], table[:, 1]
