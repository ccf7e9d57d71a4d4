"""Value policies on a log's validation folds. Logs of features and logs of items share this."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.workers import Threads
from offpolicy.evaluation.estimators.logger_weights import merge_small_loggers, row_factors, weight_divergence
from offpolicy.learning.estimates import doubly_robust_rows
from offpolicy.learning.job import TrainingJob
from offpolicy.learning.learner import ModelT
from offpolicy.learning.problem import Problem
from offpolicy.learning.validation import Validation


@dataclass(frozen=True)
class HeldOutFold:
    """The validation rows of one fold. Every field has shape (rows,).

    Attributes:
        reward: The logged reward.
        predicted: The prediction for the logged action, by a reward model that did not see this fold.
        denominator: The denominator of the importance weight: the propensity, or the loggers' mixture.
        weight: The sampling weight.
        stratum: The logger, or 0 everywhere if loggers are not weighed against each other.
        unit: The unit, such as the user, by which errors are clustered.
    """

    reward: Floats
    predicted: Floats
    denominator: Floats
    weight: Floats
    stratum: Ints
    unit: Ints

    def values(self, probability: Floats, expected: Floats, clip: float) -> Floats:
        """Return each row's clipped doubly robust value. Loggers close to the policy count for more.

        Args:
            probability: The policy's probability of each logged action.
            expected: The reward model's value of the policy in each row.
            clip: The largest importance weight.
        """
        ratio = probability / self.denominator
        merged = merge_small_loggers(np.bincount(self.stratum))
        size = np.bincount(self.stratum, self.weight)
        total = np.bincount(self.stratum, self.weight * ratio)
        squares = np.bincount(self.stratum, self.weight * ratio**2)
        factor = row_factors(size, weight_divergence(size, total, squares, merged))[self.stratum]
        return doubly_robust_rows(expected, np.minimum(factor * ratio, clip), self.reward - self.predicted)


class HeldOutRows(ABC, Generic[ModelT]):
    """The validation rows of a log. A subclass says which rows they are, and how a model scores them."""

    def __init__(self, job: TrainingJob) -> None:
        self.job = job

    @abstractmethod
    def _rows_of(self, fold: int) -> HeldOutFold:
        """Return the rows of a fold, or as many of them as can be afforded."""

    @abstractmethod
    def _score(self, model: ModelT, fold: int, temperatures: Sequence[float]) -> tuple[Floats, Floats]:
        """Return the policy's probability of each logged action, and the reward model's value of the policy.

        Both are for the rows of `_rows_of`, with shape (temperatures, rows).
        """

    @cached_property
    def _folds(self) -> dict[int, HeldOutFold]:
        return {fold: self._rows_of(fold) for fold in self.job.folds}

    @cached_property
    def validation(self) -> Validation:
        """The paired comparisons on these rows."""
        return Validation(
            weights={fold: rows.weight for fold, rows in self._folds.items()},
            units={fold: rows.unit for fold, rows in self._folds.items()},
            sign=self.job.log.roles.reward.sign,
        )

    def values(self, model: ModelT, fold: int, temperatures: Sequence[float]) -> Floats:
        """Return a model's doubly robust value in each row of a fold, with shape (temperatures, rows)."""
        rows = self._folds[fold]
        by_temperature = zip(*self._score(model, fold, temperatures), strict=True)
        clip = self.validation.clip
        return np.array(
            [rows.values(probability, expected, clip) for probability, expected in by_temperature]
        )


class LogProblem(Problem[ModelT]):
    """A problem with a log, whose models are judged by their doubly robust value on held-out rows.

    Attributes:
        job: The training rows and what was asked.
        has_one_learner: Whether a single learner takes part, and so may spend more on its own tuning.
    """

    def __init__(
        self, job: TrainingJob, held_out: HeldOutRows[ModelT], threads: Threads, has_one_learner: bool
    ) -> None:
        super().__init__(job.request, threads, job.progress, job.folds)
        self.job = job
        self.has_one_learner = has_one_learner
        self._held_out = held_out

    @property
    def validation(self) -> Validation:
        """The paired comparisons on the held-out rows."""
        return self._held_out.validation

    def values(self, model: ModelT, fold: int, temperatures: Sequence[float]) -> Floats:
        """Return a model's doubly robust value in each row of a fold, with shape (temperatures, rows)."""
        return self._held_out.values(model, fold, temperatures)
