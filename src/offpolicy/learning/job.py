"""The rows that a learner may use."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Bools, Ints
from offpolicy.data.cells.parse import Kinds
from offpolicy.data.workers import Progress, Threads
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.learning.request import Request
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.loading.contexts import Schema
from offpolicy.logs.log import LogData
from offpolicy.logs.splits import FOLDS, Split

SCARCE_ROWS, SCARCE_REWARDS = 20_000, 2_000
"""With fewer rows, or fewer unusual rewards, one fold is too noisy to choose on."""


@dataclass(frozen=True)
class TrainingJob:
    log: LogData
    """Without its test rows."""
    rows: Rows
    """All of `log`, or a sample of it."""
    weighs_loggers: bool
    """Whether one logger's rows may count for more than another's."""
    split: Split
    request: Request
    threads: Threads
    progress: Progress
    config: EvaluationConfig
    """What the policy will be asked: its baseline, costs and guards."""
    test_rows: int
    is_net: bool
    """Whether the costs have been taken off these rewards."""
    in_use: Bools
    """For each logger, whether it may be the baseline."""
    since: float | None = None
    """The moment at which these rows begin, if older ones were left out because tastes changed."""

    @property
    def is_unsampled(self) -> bool:
        return len(self.rows) == self.log.whole.rows

    @cached_property
    def fold(self) -> Ints:
        return self.split.fold(self.rows)

    @cached_property
    def folds(self) -> list[int]:
        """Those to validate on, the usual one first: all of them when rows or rewards are few.

        Under a split by time only the latest is used, so that no candidate is judged on the past.
        """
        reward, filled = self.rows.reward, np.unique(self.fold).tolist()[::-1]
        unusual = np.count_nonzero(reward != np.sort(reward)[len(reward) // 2])
        scarce = len(reward) < SCARCE_ROWS or unusual < SCARCE_REWARDS
        return list(filled[: FOLDS if scarce and not self.split.by_time else 1])

    def strata(self, logger: Ints) -> Ints:
        """The loggers to weigh in validation. Balanced weights have done that already."""
        return logger if self.weighs_loggers and self.rows.mixture is None else np.zeros_like(logger)

    def schema(self, features: Kinds, needs_time: bool = False) -> Schema:
        columns = self.log.roles.columns
        schema = Schema(features, columns["action"], columns.get("item"), columns.get("eligible", "eligible"))
        schema = replace(schema, positions=len(self.log.roles.positions))
        return (
            replace(schema, time=columns["time"], time_kind=self.log.roles.time_kind)
            if needs_time
            else schema
        )
