"""Behaviour cloning: a linear policy that acts as the best logger did."""

from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.evaluation.estimators.logger_weights import FEW_ROWS
from offpolicy.learning.features.data import FeatureData
from offpolicy.learning.learner import Fit
from offpolicy.models.encoding.rows import EncodedRows
from offpolicy.models.fitting.imitation import STRENGTHS, MatchedPropensity, imitate, tune_imitation
from offpolicy.models.fitting.training import RowMean
from offpolicy.models.scoring.model import Model

CLONING_CELLS = 150_000
"""The budget of scores for one pass over the rows that are imitated."""


class LoggerImitation:
    """Imitates the best logger, once for each fold. That is a candidate, and a start for policy search."""

    def __init__(self, data: FeatureData) -> None:
        self._data = data
        self._weights_by_fold: dict[int | None, Floats] = {}

    @cached_property
    def best_logger(self) -> int:
        """The code of the logger with enough rows whose mean reward less a standard error is best."""
        rows = self._data.rows
        counts = np.bincount(rows.logger)
        total_weight = np.bincount(rows.logger, rows.weight).clip(min=1e-300)
        mean = np.bincount(rows.logger, rows.weight * rows.reward) / total_weight
        error = rows.reward.std() / np.sqrt(counts.clip(min=1))
        has_enough_rows = counts >= min(FEW_ROWS, counts.max())
        return int(np.argmax(np.where(has_enough_rows, mean - error, -np.inf)))

    @cached_property
    def logger_uses_context(self) -> bool:
        """Whether the best logger's propensity depends on more than the action."""
        rows = self._data.rows
        if not rows.space.is_enumerable:
            return True
        is_best = rows.logger == self.best_logger
        action = rows.action[is_best]
        propensity = rows.propensity[is_best]
        last_propensity = np.zeros(len(rows.encoding.actions))
        last_propensity[action] = propensity
        return not np.allclose(last_propensity[action], propensity, rtol=0.01, atol=0)

    def fit(self, fold: int | None) -> Fit[Model]:
        """Return the linear policy that imitates the best logger's rows outside this fold."""
        if fold not in self._weights_by_fold:
            self._weights_by_fold[fold] = imitate(self._rows(fold), self._penalty, None, self._objective)
        weights = self._weights_by_fold[fold]
        return Fit(self._data.form.unpack(weights), parameters=weights)

    def _rows(self, fold: int | None) -> EncodedRows:
        """Return as many of the best logger's rows outside this fold as can be afforded."""
        rows = self._data.rows
        is_imitated = (rows.logger == self.best_logger) & (rows.fold != fold)
        return self._data.within_budget(rows[is_imitated], CLONING_CELLS)

    @cached_property
    def _penalty(self) -> float:
        """The L2 penalty: tuned, or the strongest if the logger ignores the context."""
        if not self.logger_uses_context:
            return STRENGTHS[0]
        return tune_imitation(self._rows(None), self._objective)[0]

    @property
    def _objective(self) -> RowMean:
        """The plain likelihood, or also a match to the propensities where those were logged."""
        return RowMean() if self._data.job.log.roles.estimates_propensity else MatchedPropensity()
