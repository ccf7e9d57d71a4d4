"""The validation rows of an item log."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.ids import Sets
from offpolicy.learning.held_out import HeldOutFold, HeldOutRows
from offpolicy.learning.items.data import ItemData
from offpolicy.learning.items.reward_tuning import ItemRewardModels
from offpolicy.models.scoring.embedding import EmbeddingTables
from offpolicy.policies.embedding import EmbeddingScorer

VALIDATION_CELLS = 3_000_000
"""The most rows × actions to score in each fold."""
SCORED_IN_FULL = 5_000
"""A catalogue with more items than this is validated on logged pairs only, even under `--support all`."""


class ItemHeldOutRows(HeldOutRows[EmbeddingTables]):
    """As many rows of each fold as can be afforded, valued with the best reward model."""

    def __init__(self, data: ItemData, reward_models: ItemRewardModels) -> None:
        super().__init__(data.job)
        self._data = data
        self._reward_models = reward_models

    @cached_property
    def _supports(self) -> dict[int, Sets | None]:
        """For each fold, the actions that a policy may propose after each item; None for no such limit."""
        has_eligible = self.job.rows.contexts.eligible is not None
        scores_all = self.job.request.support == "all" and len(self._data.items) <= SCORED_IN_FULL
        if has_eligible or scores_all:
            return dict.fromkeys(self.job.folds)
        return {fold: self._data.logged_support(fold) for fold in self.job.folds}

    @cached_property
    def _row_numbers(self) -> dict[int, Ints]:
        return {fold: self._affordable_rows(fold) for fold in self.job.folds}

    def _affordable_rows(self, fold: int) -> Ints:
        """Return rows of a fold within the budget of scores. Those with very many actions are taken last."""
        in_fold = np.flatnonzero(self.job.fold == fold)
        eligible = self.job.rows.contexts.eligible
        support = self._supports[fold]
        if eligible:
            limits = eligible.sizes[in_fold]
        elif support:
            limits = support.sizes[self._data.item[in_fold]]
        else:
            limits = np.zeros(len(in_fold), int)
        widths = np.where(limits > 0, limits, len(self._data.items))  # with no limit, every item is scored
        order = np.argsort(widths > SCORED_IN_FULL, kind="stable")
        count = max(int(np.searchsorted(np.cumsum(widths[order]), VALIDATION_CELLS)), 1)
        return np.sort(in_fold[order[:count]])

    def _rows_of(self, fold: int) -> HeldOutFold:
        rows = self.job.rows
        held = self._row_numbers[fold]
        reward_model = self._reward_models.best.by_fold[fold]
        predicted = reward_model.rewards(self._data.contexts.queries(held), rows.action.codes[held, None])
        return HeldOutFold(
            reward=rows.reward[held],
            predicted=predicted[:, 0],
            denominator=rows.denominator[held],
            weight=rows.weight[held],
            stratum=self.job.strata(rows.logger[held]),
            unit=rows.unit[held],
        )

    def _score(
        self, model: EmbeddingTables, fold: int, temperatures: Sequence[float]
    ) -> tuple[Floats, Floats]:
        data = self._data
        held = self._row_numbers[fold]
        queries = data.contexts.queries(held)
        logged = self.job.rows.action[held]
        reward_model = self._reward_models.best.by_fold[fold]
        scorer = EmbeddingScorer(
            data.items,
            model,
            self._supports[fold],
            skips_seen=data.skips_seen,
            listener=data.contexts.user_encoder,
        )
        probability = np.zeros((len(temperatures), len(held)))
        expected = np.zeros_like(probability)
        for run in data.policy(scorer).runs(self.job.rows.contexts[held]):
            for block, distribution in run:
                rewards = reward_model.rewards(queries[block], distribution.eligible)
                for index, temperature in enumerate(temperatures):
                    tempered = replace(distribution, scores=distribution.scores.astype(float) / temperature)
                    probability[index, block] = tempered.probability(logged[block])
                    expected[index, block] = tempered.expectation(rewards)
        return probability, expected
