"""One training job: the rows that learners may use, and what the policy will be asked."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Bools, Ints
from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.workers import Progress, Threads
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.learning.request import Request
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.loading.contexts import Schema
from offpolicy.logs.log import LogData
from offpolicy.logs.splits import FOLDS, Split

SCARCE_ROWS = 20_000
"""With fewer rows than this, one validation fold is too noisy to choose on."""
SCARCE_REWARDS = 2_000
"""With fewer rewards than this that differ from the median, one fold is too noisy as well."""


@dataclass(frozen=True)
class TrainingJob:
    """The training part of a log, with everything that a learner may know about it.

    Attributes:
        log: The log without its test rows.
        rows: The rows of `log` in memory: all of them, or a sample.
        weighs_loggers: Whether one logger's rows may count for more than another's.
        split: Assigns each row to a validation fold.
        request: The method and settings that the user asked for.
        threads: The threads to work on.
        progress: Called with a short phrase as the work moves on.
        config: What the policy will be judged by: its baseline, costs, budget and guards.
        test_rows: The number of rows that it will be judged on; 0 if there will be no test.
        is_net: Whether the costs have already been taken off these rewards.
        in_use: For each logger, whether it is still in use, and so may be the baseline.
        since: The moment at which these rows begin, if older ones were left out because the best actions
            have changed.
    """

    log: LogData
    rows: Rows
    weighs_loggers: bool
    split: Split
    request: Request
    threads: Threads
    progress: Progress
    config: EvaluationConfig
    test_rows: int
    is_net: bool
    in_use: Bools
    since: float | None = None

    @property
    def is_unsampled(self) -> bool:
        """Whether `rows` holds every row of the log."""
        return len(self.rows) == self.log.whole.rows

    @cached_property
    def fold(self) -> Ints:
        """The fold of each of `rows`."""
        return self.split.fold(self.rows)

    @cached_property
    def folds(self) -> list[int]:
        """The folds to validate on, from the last backwards: one, or all when rows or rewards are few.

        Under a split by time only the latest is used, so that no candidate is judged on the past.
        """
        reward = self.rows.reward
        median = np.sort(reward)[len(reward) // 2]
        is_scarce = len(reward) < SCARCE_ROWS or np.count_nonzero(reward != median) < SCARCE_REWARDS
        count = FOLDS if is_scarce and not self.split.by_time else 1
        last_first: list[int] = np.unique(self.fold).tolist()[::-1]
        return last_first[:count]

    def strata(self, logger: Ints) -> Ints:
        """Return the stratum of each row for validation: its logger, or 0 if loggers are not weighed.

        Balanced weights, whose denominator is the loggers' mixture, have weighed them already.
        """
        return logger if self.weighs_loggers and self.rows.mixture is None else np.zeros_like(logger)

    def schema(self, features: Kinds, needs_time: bool = False) -> Schema:
        """Return the columns that a policy with these features must find in its contexts."""
        roles = self.log.roles
        schema = Schema(
            features,
            action=roles.columns["action"],
            item=roles.columns.get("item"),
            eligible=roles.columns.get("eligible", "eligible"),
            positions=len(roles.positions),
        )
        if needs_time:
            return replace(schema, time=roles.columns["time"], time_kind=roles.time_kind)
        return schema
