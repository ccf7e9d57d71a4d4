"""Train a policy on a part of a log: choose its rows and folds, run model selection, and ready it to run."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from offpolicy.data.notices import Notice
from offpolicy.data.seeds import Stream
from offpolicy.data.workers import Progress, Threads
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.measuring.study import Study
from offpolicy.learning import behaviour
from offpolicy.learning.job import TrainingJob
from offpolicy.learning.procedure.deployment import ready_to_run
from offpolicy.learning.procedure.recency import latest_window, rows_since
from offpolicy.learning.procedure.splitting import require_enough
from offpolicy.learning.registry import select_on_log
from offpolicy.learning.request import Request
from offpolicy.learning.results import LearnedPolicy
from offpolicy.logs.batches.histories import HISTORY, USUAL_MEMORY
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.loading.demos import DemoData
from offpolicy.logs.log import LogData, NeededColumns, Step
from offpolicy.logs.splits import Split
from offpolicy.policies.embedding import EmbeddingScorer

TUNING_ROWS = 250_000
"""The most rows of a feature log that are held in memory for model selection."""
TUNING_CELLS = 25_000_000
"""The most rows × features of it, which come to a few hundred megabytes."""
LEAST_TUNING_ROWS = 5_000
"""This many rows are held, however many features they have."""
ITEM_ROWS = 20_000_000
"""The most rows of an item log that are held in memory."""
ITEM_CELLS = 100_000_000
"""The most rows × (features and earlier items) of it, which also come to a few hundred megabytes."""


@dataclass(frozen=True)
class Training:
    """What is the same for every policy that one call of `learn` trains on a part of its log.

    Attributes:
        request: The method and settings that the user asked for.
        study: The whole log with its design.
        config: What the policy will be judged by.
        split: Assigns each row to a training fold or to the test.
        test_rows: The number of rows that will be tested.
        threads: The threads to work on.
        progress: Called with a short phrase as the work moves on.
    """

    request: Request
    study: Study
    config: EvaluationConfig
    split: Split
    test_rows: int
    threads: Threads
    progress: Progress

    def train(self, log: LogData, demos: DemoData | None) -> tuple[LearnedPolicy, TrainingJob]:
        """Learn a policy from this part of the log. Return it with the job, which says what rows it used."""
        self.progress("Reading the rows")
        job = self._job(log)
        costs = self.config.costs
        learned = ready_to_run(select_on_log(job, demos), job.rows, costs)
        if job.since is not None:
            message = (
                f"The best actions have changed, so the policy was learned from the {job.log.whole.rows:,} "
                f"rows since {self.study.design.cells.clock.in_words(job.since)}, and not from the older "
                "ones. Learn again often."
            )
            learned = replace(learned, notices=[Notice("tastes-changed", message), *learned.notices])
        if costs and learned.spent is None:
            spent = behaviour.mean_cost(learned.policy, job.rows, costs, self.request.seed)
            learned = replace(learned, spent=spent)
        return learned, job

    def _job(self, log: LogData) -> TrainingJob:
        """Read the rows to learn from: only the latest if the best actions have changed, and net of costs."""
        design = self.study.design
        costs = self.config.costs
        since = latest_window(log, design.cells, self.request.seed)
        if since is not None:
            log = rows_since(log, design.cells, since)
        is_net = costs is not None and not self.request.keeps_to_constraints(log)
        if costs and is_net:
            log = costs.subtracted_from(log)
        rows = self._rows_in_memory(log)
        if costs:
            costs.require_affordable(costs.least(rows, log.space))

        # Loggers that took turns each had their own time effect, which mixing them would take for skill.
        ran_side_by_side = not (design.shares_move and design.span)
        if not ran_side_by_side:
            log = log.without_mixture()
            rows = replace(rows, mixture=None)
        return TrainingJob(
            log=log,
            rows=rows,
            weighs_loggers=ran_side_by_side,
            split=self._validation_split(rows, is_recent_part=since is not None),
            request=self.request,
            threads=self.threads,
            progress=self.progress,
            config=self.config,
            test_rows=self.test_rows,
            is_net=is_net,
            in_use=design.in_use | design.recent_run,
            since=since,
        )

    def _rows_in_memory(self, log: LogData) -> Rows:
        """Read all the rows, or as large a sample as fits in memory."""
        seed = self.config.seed
        if log.has_items:
            given = self.request.given.memory
            memory = USUAL_MEMORY if given is None else given
            start = self.request.warm_start
            if start is not None and isinstance(start.policy.scorer, EmbeddingScorer):
                memory = max(memory, start.policy.scorer.tables.reach)
            if HISTORY not in log.roles.columns:
                memory = 0
            most = min(ITEM_ROWS, ITEM_CELLS // (1 + len(log.kinds) + memory))
            return log.then(Step(partial(_with_short_history, memory))).sample(most, log.everything, seed)
        most = min(TUNING_ROWS, max(TUNING_CELLS // (len(log.kinds) + 1), LEAST_TUNING_ROWS))
        needs = [log.everything]
        if self.config.guards:  # a guard is measured against the baseline, which must be scored too
            needs += [target.need for target in self.config.baselines.values()]
        return log.sample(most, NeededColumns.of_all(needs), seed)

    def _validation_split(self, rows: Rows, is_recent_part: bool) -> Split:
        """Return the whole log's split into folds, or a new one where these rows would not fill its folds."""
        split = self.split
        if is_recent_part or split.held_units or self.request.progressive:
            salt = Stream.VALIDATION_FOLDS.salt(self.request.seed)
            split = Split.of(rows, 0, salt, split.by_time and not split.held_units)
            if not _fills_two_folds(split, rows):
                split = Split.of(rows, 0, salt)
        require_enough(_fills_two_folds(split, rows), rows)
        return split


def _fills_two_folds(split: Split, rows: Rows) -> bool:
    return len(np.unique(split.fold(rows))) >= 2


def _with_short_history(memory: int, rows: Rows) -> Rows:
    """Keep only the latest `memory` items of each row's history."""
    history = rows.contexts.history
    return replace(rows, contexts=replace(rows.contexts, history=history and history.latest(memory)))
