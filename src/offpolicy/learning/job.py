"""The rows that a learner may use."""

from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Ints
from offpolicy.data.contexts import Schema
from offpolicy.data.log import LogData
from offpolicy.data.pool import Progress, Threads
from offpolicy.data.rows import Kinds, Rows
from offpolicy.data.splits import FOLDS, Split
from offpolicy.learning.settings import Settings

SCARCE_ROWS = 20_000
SCARCE_REWARDS = 2_000


@dataclass(frozen=True)
class Job:
    log: LogData
    """Without its test rows."""
    rows: Rows
    """All of `log`, or a sample of it."""
    is_whole: bool
    pools_loggers: bool
    """Whether one logger's rows may count for more than another's."""
    split: Split
    settings: Settings
    threads: Threads
    progress: Progress

    @property
    def fold(self) -> Ints:
        return self.split.fold(self.rows)

    def folds(self) -> list[int]:
        """Those to validate on, the usual one first: all of them when rows or rewards are few.

        Under a split by time only the latest is used, so that no candidate is judged on the past.
        """
        reward, filled = self.rows.reward, np.unique(self.fold).tolist()[::-1]
        unusual = np.count_nonzero(reward != np.sort(reward)[len(reward) // 2])
        scarce = len(reward) < SCARCE_ROWS or unusual < SCARCE_REWARDS
        return list(filled[: FOLDS if scarce and not self.split.by_time else 1])

    def rng(self, purpose: int) -> np.random.Generator:
        """A stream of its own for each purpose, so that threads do not change the result."""
        return np.random.default_rng([self.settings.seed, purpose])

    def schema(self, features: Kinds) -> Schema:
        columns = self.log.roles.columns
        return Schema(features, columns["action"], columns.get("item"), columns.get("eligible", "eligible"))
