"""The steps of `learn`: split the log, train on one part, judge on the other, and gather the results."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from offpolicy.data.notices import Notice
from offpolicy.data.workers import Progress, Threads
from offpolicy.evaluation.analyses.readout import readout
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.judging.choices import sample_for
from offpolicy.evaluation.judging.evaluator import measure_policies, prepare_study
from offpolicy.evaluation.measuring.study import Study
from offpolicy.evaluation.results import EvaluationResult, LogDescription
from offpolicy.evaluation.targets import NamedPolicy, PiecewiseTarget, PolicyTarget
from offpolicy.learning.direct.constraints import OUT_OF_REACH
from offpolicy.learning.job import TrainingJob
from offpolicy.learning.procedure import warm_start
from offpolicy.learning.procedure.checks import check_actions, check_constraints
from offpolicy.learning.procedure.recency import rows_since
from offpolicy.learning.procedure.splitting import require_enough, split_for_testing
from offpolicy.learning.procedure.training import ITEM_ROWS, TUNING_ROWS, Training
from offpolicy.learning.registry import select_on_demos
from offpolicy.learning.request import TEST_SHARE, Request
from offpolicy.learning.results import LearnedPolicy, LearnSummary, RowCounts
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.checks.fingerprint import Sketch, total_hash
from offpolicy.logs.loading.demo_overlap import without_test_listens
from offpolicy.logs.loading.demos import DemoData
from offpolicy.logs.log import LogData, NeededColumns
from offpolicy.logs.splits import FOLDS, Split, TestRows
from offpolicy.policies.file import StoredPolicy, rewards_record
from offpolicy.policies.policy import StochasticPolicy

TEST_BLOCK = FOLDS
"""A split numbers its training folds from 0, and gives the test rows the next number."""


@dataclass(frozen=True)
class LearningOutcome:
    """All that `learn` hands back.

    Attributes:
        summary: How the policy was learned.
        stored: The policy, as it is saved.
        judgement: Its verdict, or None if no rows were tested.
    """

    summary: LearnSummary
    stored: StoredPolicy
    judgement: EvaluationResult | None


@dataclass(frozen=True)
class LearningProcedure:
    """One call of `learn`.

    Attributes:
        request: The method and settings that the user asked for.
        demos: The demos, if any.
        threads: The threads to work on.
        progress: Called with a short phrase as the work moves on.
        call: The call as Python text, for the foot of a report.
    """

    request: Request
    demos: DemoData | None
    threads: Threads
    progress: Progress
    call: str

    def on_demos(self) -> LearningOutcome:
        """Learn from the demos alone. With no rewards there is no verdict."""
        assert self.demos is not None
        learned, counts = select_on_demos(self.demos, self.request, self.threads, self.progress)
        return LearningOutcome(self._summary(learned, counts), _stored(learned), judgement=None)

    def on_log(self, log: LogData, config: EvaluationConfig) -> LearningOutcome:
        """Learn from a log and any demos, and judge the policy by `config` on rows that it never saw."""
        request = self.request
        check_actions(request, log)
        log = warm_start.new_rows(request.warm_start, log)
        ignored_guards = check_constraints(request, log, config)
        has_one_test = bool(request.test) and not request.progressive
        judged_share = request.test if has_one_test else 1.0
        study = prepare_study(log, [], config, self.threads, self.progress, judged_share)

        experiment = _SplitLog(self, study, config)
        if request.progressive:
            tested = experiment.train_progressively()
        elif request.test:
            tested = experiment.train_and_test()
        else:
            tested = experiment.train_on_all()
        return self._outcome(tested, study, config, ignored_guards)

    def _outcome(
        self, tested: "_TestedPolicy", study: Study, config: EvaluationConfig, ignored_guards: list[Notice]
    ) -> LearningOutcome:
        """Gather the warnings, the counts and the fingerprint of the log around a trained policy."""
        log = study.log
        learned = tested.learned
        judgement = tested.judgement
        features = learned.policy.schema.features
        if judgement:
            warnings = list(judgement.warnings)
        else:
            leaks = study.leak_notices(features)
            warnings = [*leaks, *study.notices]
        if self.request.progressive and self.request.test != TEST_SHARE:
            warnings.append(Notice("unused-options", "--test had no effect beside --progressive."))
        warnings += ignored_guards
        passed_guards = judgement is not None and all(guard.status == "met" for guard in judgement.guards)
        warnings += [
            notice for notice in learned.notices if not (passed_guards and notice.code == OUT_OF_REACH)
        ]

        summary = replace(
            self._summary(learned, _row_counts(tested)),
            warnings=warnings,
            _about=LogDescription.of(log),
            _choices=None if judgement else sample_for(study, PolicyTarget(learned.policy), config.seed),
            _is_loss=log.roles.reward.is_loss,
            _has_log=True,
        )
        if judgement:
            in_verdict = {name: logger.weight for name, logger in judgement.loggers.items()}
            summary = replace(
                summary,
                logger_weights=learned.logger_weights or in_verdict,
                spent=learned.spent if self.request.progressive else judgement.spent,
            )

        sketch = log.total(partial(Sketch.of, features), NeededColumns(features))
        assert sketch is not None
        stored = replace(
            _stored(learned),
            fingerprint=sketch.fingerprint(),
            tested=tested.test_rows,
            decision=judgement.decision if judgement else None,
            guards=tuple(guard.text for guard in config.guards),
        )
        stored = warm_start.with_lineage(stored, self.request.warm_start, tested.job)
        return LearningOutcome(summary, stored, judgement)

    def _summary(self, learned: LearnedPolicy, counts: RowCounts) -> LearnSummary:
        """Return the summary of a policy, without anything that only a log or a verdict can add."""
        return LearnSummary(
            method=learned.method,
            settings=learned.settings,
            rows=counts,
            folds=learned.folds,
            candidates=learned.candidates,
            learning_curve=learned.curve,
            logger_weights=learned.logger_weights,
            demos=learned.transfer,
            behaviour=learned.behaviour,
            warnings=learned.notices,
            spent=learned.spent,
            ranking=learned.ranked.ranking if learned.ranked else None,
            _ranked=learned.ranked,
            _about=LogDescription(),
            _choices=None,
            _description=learned.description,
            _is_loss=False,
            _has_log=False,
            _seed=self.request.seed,
            _progressive=self.request.progressive,
            _call=self.call,
        )


@dataclass(frozen=True)
class _TestedPolicy:
    """A trained policy and its test.

    Attributes:
        learned: The policy to hand out.
        job: The rows that it was trained on.
        judgement: The verdict, or None if there was no test.
        test_rows: What a policy file needs to find the test rows again, if this very policy was tested.
    """

    learned: LearnedPolicy
    job: TrainingJob
    judgement: EvaluationResult | None = None
    test_rows: TestRows | None = None


class _SplitLog:
    """A log that is cut into blocks, the training folds and then the test, and the three ways to use them.

    Rows whose rewards may still arrive are never trained on.
    """

    def __init__(self, procedure: LearningProcedure, study: Study, config: EvaluationConfig) -> None:
        request = procedure.request
        self._procedure = procedure
        self._study = study
        self._config = config
        self._settled = study.log.where(study.design.is_settled) if study.design.waits else study.log
        self._sample = self._settled.sample(TUNING_ROWS, NeededColumns(decision=False), request.seed)
        last_share = 1 / (FOLDS + 1) if request.progressive else request.test
        tested_share = 1 - last_share if request.progressive else last_share
        self._split = split_for_testing(study, self._sample, last_share, request.seed, request.progressive)
        self._training = Training(
            request=request,
            study=study,
            config=config,
            split=self._split,
            test_rows=round(tested_share * self._settled.whole.rows),
            threads=procedure.threads,
            progress=procedure.progress,
        )

    def train_on_all(self) -> _TestedPolicy:
        """Train on every block, and test nothing."""
        return _TestedPolicy(*self._training.train(self._settled, self._procedure.demos))

    def train_and_test(self) -> _TestedPolicy:
        """Train on the training folds, and judge that policy on the test block."""
        test_log = self._blocks(self._study.log, TEST_BLOCK, TEST_BLOCK + 1)
        demos = self._demos_before(TEST_BLOCK)
        learned, job = self._training.train(self._blocks(self._settled, 0, TEST_BLOCK), demos)
        judged = test_log if job.since is None else rows_since(test_log, self._study.design.cells, job.since)
        judgement = self._judge("the new policy", judged, {TEST_BLOCK: learned}, learned)
        features = learned.policy.schema.features
        row_hash = test_log.total(partial(total_hash, features), NeededColumns(features))
        test_rows = None if row_hash is None else TestRows(self._split, row_hash % 2**64)
        return _TestedPolicy(learned, job, judgement, test_rows)

    def train_progressively(self) -> _TestedPolicy:
        """Judge each block but the first by a policy trained on those before it, then train on them all."""
        demos = self._demos_before(1)
        by_block = {}
        for block in range(1, TEST_BLOCK + 1):
            by_block[block], _ = self._training.train(self._blocks(self._settled, 0, block), demos)
        final = self.train_on_all()
        judged = self._blocks(self._study.log, 1, TEST_BLOCK + 1)
        return replace(
            final, judgement=self._judge("the learning procedure", judged, by_block, final.learned)
        )

    def _blocks(self, log: LogData, start: int, stop: int) -> LogData:
        """Return the rows of a log in the blocks from `start` up to `stop`. Refuse it if there are none."""
        part = log.where(partial(self._split.among, range(start, stop)))
        require_enough(part.whole.rows > 0, self._sample)
        return part

    def _demos_before(self, first_tested_block: int) -> DemoData | None:
        """Return the demos without the events that are also tested rows of the log."""
        demos = self._procedure.demos
        if demos is None:
            return None
        rows = self._settled.sample(ITEM_ROWS, NeededColumns(), self._procedure.request.seed)
        return without_test_listens(demos, rows, self._split.fold(rows) >= first_tested_block)

    def _judge(
        self, name: str, log: LogData, by_block: Mapping[int, LearnedPolicy], final: LearnedPolicy
    ) -> EvaluationResult:
        """Judge each block of some rows by a policy that was learned without it.

        Args:
            name: What the verdict calls its subject.
            log: The rows to judge on.
            by_block: The policy for each of their blocks.
            final: The policy that is handed out, whose best single action names that baseline.
        """
        procedure = self._procedure
        config = self._config
        policies = {block: PolicyTarget(learned.policy) for block, learned in by_block.items()}
        target = PiecewiseTarget(self._split, policies)
        if final.best_action:
            single_actions = {
                block: PolicyTarget(learned.best_action[1])
                for block, learned in by_block.items()
                if learned.best_action
            }
            baseline = NamedPolicy(final.best_action[0], PiecewiseTarget(self._split, single_actions))
            config = replace(config, best_action=baseline)
        needs = NeededColumns.of_all(scored.need for scored in (target, *config.baselines.values()))
        study = self._study.part(log, needs)
        # In a progressive test, the final reward model has learned from the rows that are judged.
        rewards = None if procedure.request.progressive else final.rewards
        subjects = [NamedPolicy(name, target, rewards=None if rewards is None else partial(_given, rewards))]
        (measured,) = measure_policies(
            study, subjects, config, procedure.threads, procedure.progress, self._study
        )
        judgement = readout(measured, procedure.threads)
        return replace(judgement, _details=replace(judgement._details, call=procedure.call))


def _given(rewards: StochasticPolicy) -> StochasticPolicy:
    """Return a reward model that is open already. Unlike a lambda, this can be sent to a cluster."""
    return rewards


def _stored(learned: LearnedPolicy) -> StoredPolicy:
    """Return a policy as it is saved, without anything that only a log or a verdict can add."""
    # JSON has no infinity, which is the clip of a user who wants none.
    settings = {name: "inf" if value == np.inf else value for name, value in learned.settings.items()}
    rewards = learned.rewards and rewards_record(learned.rewards)
    return StoredPolicy(
        policy=learned.policy,
        method=learned.method,
        settings=settings,
        within_eligible=learned.within_eligible,
        rewards=rewards or None,
        needs_draws=learned.needs_draws,
        scales=learned.scales,
    )


def _row_counts(tested: _TestedPolicy) -> RowCounts:
    """Count the rows of the first validation fold, the other training rows, and the test rows."""
    job = tested.job
    validation = 0
    if tested.learned.folds:
        count_in_fold = partial(_count_in_fold, job.split, job.folds[0])
        validation = int(job.log.total(count_in_fold, NeededColumns(decision=False)) or 0)
    test = tested.judgement.rows if tested.judgement else 0
    return RowCounts(train=job.log.whole.rows - validation, validation=validation, test=test)


def _count_in_fold(split: Split, fold: int, rows: Rows) -> int:
    """Count the decisions of a batch that are in a fold. A row may stand for several."""
    in_fold = split.fold(rows) == fold
    return int(in_fold.sum() if rows.count is None else rows.count[in_fold].sum())
