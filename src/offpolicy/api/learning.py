"""`learn`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path as FilePath
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from offpolicy.api import naming
from offpolicy.api.evaluating import call_text
from offpolicy.api.policy import Policy
from offpolicy.api.reading import Demos, Log, Path, read_demos, usable
from offpolicy.api.results import Evaluation, LearnResult
from offpolicy.data.arrays import Bools
from offpolicy.data.cells.parse import Kinds
from offpolicy.data.notices import Notice
from offpolicy.data.seeds import Stream
from offpolicy.data.workers import Progress, Threads, silent
from offpolicy.errors import require as insist
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.diagnostics.leaks import leak_notices
from offpolicy.evaluation.judging.choices import choices_of
from offpolicy.evaluation.judging.evaluator import measure_policies, prepare_study
from offpolicy.evaluation.measuring.study import Study
from offpolicy.evaluation.results import LogDescription, SampledChoices
from offpolicy.evaluation.targets import NamedPolicy, PiecewiseTarget, PolicyTarget
from offpolicy.learning import behaviour, learners
from offpolicy.learning.deployment import ready_to_run
from offpolicy.learning.holdout import held_out
from offpolicy.learning.job import TrainingJob
from offpolicy.learning.limits import OUT_OF_REACH
from offpolicy.learning.recency import latest_window
from offpolicy.learning.request import SLATE_TEST_SHARE, TEST_SHARE, Request
from offpolicy.learning.results import LearnedPolicy, RowCounts
from offpolicy.logs.batches.histories import HISTORY, USUAL_MEMORY
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.cells import Cells
from offpolicy.logs.checks.fingerprint import Fingerprint, Sketch, total_hash
from offpolicy.logs.loading.demo_overlap import without_test_listens
from offpolicy.logs.loading.demos import DemoData
from offpolicy.logs.log import LogData, NeededColumns, Step
from offpolicy.logs.splits import FOLDS, Split, TestRows
from offpolicy.policies.file import StoredPolicy, rewards_record

TUNING_ROWS, TUNING_CELLS, LEAST_TUNING_ROWS = 250_000, 25_000_000, 5_000
ITEM_ROWS, ITEM_CELLS = 20_000_000, 100_000_000
"""The rows held in memory while learning: a few hundred megabytes either way."""
SHOWN_ROWS = 5_000
"""From which a report says who gets what, where there are no test rows."""


def learn(
    log: Log | None = None,
    *,
    demos: Demos | Path | list[Path] | None = None,
    method: str = "auto",
    test: float | None = None,
    progressive: bool = False,
    require: str | None = None,
    against: Any = None,
    guard: Sequence[str] | str = (),
    cost: Mapping[Any, float] | str | None = None,
    budget: float | None = None,
    level: float = 0.95,
    estimator: str = "auto",
    depth: int | None = None,
    variance_penalty: float | None = None,
    clip: float | None = None,
    l2: float | None = None,
    divergence: str | None = None,
    start: str | None = None,
    temperature: float | None = None,
    dim: int | None = None,
    negatives: int | None = None,
    alpha: float | None = None,
    tie: float | None = None,
    epochs: int | None = None,
    nce_loss: str | None = None,
    tables: str | None = None,
    memory: int | None = None,
    support: str = "logged",
    seed: int = 0,
    threads: int | None = None,
    cluster: str | None = None,
    progress: Progress = silent,
) -> LearnResult:
    """Learn a policy from a log, from demos, or from both.

    Settings that are not given are tuned on validation rows. The policy is then refitted, and judged
    once on test rows that nothing else touched. The keywords are the command line's options, which
    docs/reference.md describes. `progress` is called with a short phrase as the work moves on.
    """
    settings = {
        "variance_penalty": variance_penalty, "clip": clip, "l2": l2, "divergence": divergence,
        "start": start, "temperature": temperature, "dim": dim, "negatives": negatives, "alpha": alpha,
        "tie": tie, "epochs": epochs, "nce_loss": nce_loss, "tables": tables, "depth": depth,
        "memory": memory,
    }  # fmt: skip
    given = {name: value for name, value in settings.items() if value is not None}
    if test is None:
        slates = isinstance(log, Log) and "slate" in log._data.roles.columns and not log._data.roles.marginal
        test = SLATE_TEST_SHARE if slates and not progressive else TEST_SHARE
    request = Request(method, test, progressive, support, abs(seed), given)
    config = EvaluationConfig(estimator, level, require, seed=request.seed)
    insist(log is not None or demos is not None, "Nothing to learn from: give a log, --demos, or both.")
    insist(
        (log is not None and (test > 0 or progressive)) or (require is None and against is None),
        "--require and --against are judged on test rows, so they need a log and a --test above 0.",
    )
    insist(log is not None or not progressive, "--progressive judges on a log, so it needs one.")
    shown = (demos if isinstance(demos, Demos) else read_demos(demos))._data if demos is not None else None
    insist(
        log is not None or not (guard or cost or budget is not None),
        "--guard, --cost and --budget need a log.",
    )
    asked = {"require": require, "against": against, "guard": guard or None, "cost": cost, "budget": budget}
    asked |= {} if estimator == "auto" else {"estimator": estimator}
    call = call_text("learn", log, asdict(request) | given | asked)
    data = None if log is None else naming.with_columns(log, usable(log, cluster, threads), [against])
    learners.check_request(request, data, shown)
    run = _Learning(request, shown, Threads(threads), progress, call, naming.file_of(against))
    with threadpool_limits(1):
        if log is None or data is None:
            return run.from_demos()
        data, config = naming.with_limits(log, data, config, guard, cost, budget)
        config = replace(config, against=naming.against(against, log, data))
        return run.from_log(data, config)


@dataclass(frozen=True)
class _Learning:
    request: Request
    demos: DemoData | None
    threads: Threads
    progress: Progress
    call: str
    baseline_file: FilePath | None

    def from_demos(self) -> LearnResult:
        assert self.demos is not None
        race, held = learners.demo_race(self.demos, self.request, self.threads, self.progress)
        learned = race.run()
        held = held if learned.folds else 0
        saved = self._saved(learned, None, None)
        return self._result(learned, RowCounts(len(self.demos) - held, held, 0), None, saved, [], None, None)

    def from_log(self, log: LogData, config: EvaluationConfig) -> LearnResult:
        request, unsought = self.request, learners.check_limits(self.request, log, config)
        judged_share = request.test if request.test and not request.progressive else 1.0
        study = prepare_study(log, [], config, self.threads, self.progress, judged_share)
        log, design = study.log, study.design
        settled = log.where(design.is_settled) if design.waits else log
        keys = settled.sample(TUNING_ROWS, NeededColumns(decision=False), request.seed)
        test = 1 / (FOLDS + 1) if request.progressive else request.test
        split = held_out(study, keys, test, request.seed, request.progressive)

        def blocks(of: LogData, start: int, stop: int) -> LogData:
            part = of.where(partial(split.among, range(start, stop)))
            _insist_on_rows(part.whole.rows, keys)
            return part

        evaluation, tested = None, None
        test_share = 1 - test if request.progressive else test
        fit = partial(self._fit, study, config, round(test_share * settled.whole.rows), split)
        if request.progressive:
            demos = self._unseen_demos(settled, split, 1)
            earlier = {block: fit(blocks(settled, 0, block), demos)[0] for block in range(1, FOLDS + 1)}
            learned, job = fit(settled, self.demos)
            evaluation = self._judge(blocks(log, 1, FOLDS + 1), study, split, earlier, learned, config)
        elif request.test:
            tested, demos = blocks(log, FOLDS, FOLDS + 1), self._unseen_demos(settled, split, FOLDS)
            learned, job = fit(blocks(settled, 0, FOLDS), demos)
            judged = (
                tested if job.since is None else tested.where(partial(_is_since, design.cells, job.since))
            )
            evaluation = self._judge(judged, study, split, {FOLDS: learned}, learned, config)
        else:
            learned, job = fit(settled, self.demos)

        used = learned.policy.schema.features
        notices = evaluation.warnings if evaluation else _untested_notices(study, used)
        if request.progressive and request.test != TEST_SHARE:
            notices = [*notices, Notice("unused-options", "--test had no effect beside --progressive.")]
        if evaluation and all(guard.status == "met" for guard in evaluation.guards):
            learned = replace(learned, notices=[one for one in learned.notices if one.code != OUT_OF_REACH])
        held = partial(_count_fold, job.split, job.folds[0])
        validation = int(job.log.total(held, NeededColumns(decision=False)) or 0) if learned.folds else 0
        sizes = RowCounts(job.log.whole.rows - validation, validation, evaluation.rows if evaluation else 0)
        sketch = log.total(partial(Sketch.of, used), NeededColumns(used))
        assert sketch is not None
        total = tested.total(partial(total_hash, used), NeededColumns(used)) if tested else None
        saved = self._saved(
            learned, sketch.fingerprint(), None if total is None else TestRows(split, total % 2**64)
        )
        decision = evaluation.decision if evaluation else None
        saved = replace(saved, decision=decision, guards=tuple(guard.text for guard in config.guards))
        choices = None
        if evaluation is None and log.space.is_single_choice and not log.has_items:
            choices = choices_of(
                PolicyTarget(learned.policy), job.rows[:: len(job.rows) // SHOWN_ROWS + 1], log
            )
        return self._result(learned, sizes, evaluation, saved, [*notices, *unsought], log, choices)

    def _unseen_demos(self, log: LogData, split: Split, first_tested: int) -> DemoData | None:
        """Return the demos without the listens of the test rows."""
        if self.demos is None:
            return None
        rows = log.sample(ITEM_ROWS, NeededColumns(), self.request.seed)
        return without_test_listens(self.demos, rows, split.fold(rows) >= first_tested)

    def _fit(
        self,
        study: Study,
        config: EvaluationConfig,
        test_rows: int,
        split: Split,
        log: LogData,
        demos: DemoData | None,
    ) -> tuple[LearnedPolicy, TrainingJob]:
        """Learn from the rows of this log, or from the latest of them if tastes have changed."""
        self.progress("Reading the rows")
        design = study.design
        if (since := latest_window(log, design.cells, self.request.seed)) is not None:
            log = log.where(partial(_is_since, design.cells, since))
        costs, is_net = config.costs, not learners.prices(self.request, log) and config.costs is not None
        log = costs.taken_off(log) if costs and is_net else log
        rows = _sample(log, config, self.request)
        if costs:
            costs.insist_affordable(costs.least(rows, log.space))
        # Dated loggers that took turns each had their own season, which mixing them would take for skill.
        side_by_side = not (design.shares_move and design.span)
        if not side_by_side:
            log, rows = log.without_mixture(), replace(rows, mixture=None)
        if since is not None or split.held_units or self.request.progressive:  # its folds no longer fit
            salt, by_time = (
                Stream.VALIDATION_FOLDS.salt(self.request.seed),
                split.by_time and not split.held_units,
            )
            split = Split.of(rows, 0, salt, by_time)
            split = split if len(np.unique(split.fold(rows))) >= 2 else Split.of(rows, 0, salt)
        _insist_on_rows(len(np.unique(split.fold(rows))) >= 2, rows)
        job = TrainingJob(
            log,
            rows,
            side_by_side,
            split,
            self.request,
            self.threads,
            self.progress,
            config,
            test_rows,
            is_net,
            design.in_use | design.recent_run,
            since,
        )
        learned = ready_to_run(learners.learned_by(job, demos), rows, costs)
        if since is not None:
            message = (
                f"What pays has changed, so the policy was learned from the {log.whole.rows:,} rows since "
                f"{design.cells.clock.in_words(since)}, and not from the older ones. Learn again often."
            )
            learned = replace(learned, notices=[Notice("tastes-changed", message), *learned.notices])
        if costs and learned.spent is None:
            learned = replace(learned, spent=behaviour.spent(learned.policy, rows, costs, self.request.seed))
        return learned, job

    def _judge(
        self,
        tested: LogData,
        whole: Study,
        split: Split,
        by_block: dict[int, LearnedPolicy],
        last: LearnedPolicy,
        config: EvaluationConfig,
    ) -> Evaluation:
        """Each block of the tested rows, by a policy that was learned without it."""
        policies = PiecewiseTarget(
            split, {block: PolicyTarget(one.policy) for block, one in by_block.items()}
        )
        if last.best_action:
            singles = {
                block: PolicyTarget(one.best_action[1]) for block, one in by_block.items() if one.best_action
            }
            config = replace(
                config, best_action=NamedPolicy(last.best_action[0], PiecewiseTarget(split, singles))
            )
        subject = NamedPolicy(
            "the learning procedure" if self.request.progressive else "the new policy", policies
        )
        study = whole.part(
            tested, NeededColumns.of_all(target.need for target in (policies, *config.baselines.values()))
        )
        found = measure_policies(study, [subject], config, self.threads, self.progress, whole)[0].judgement()
        return Evaluation(**vars(replace(found, _details=replace(found._details, call=self.call))))

    @staticmethod
    def _saved(
        learned: LearnedPolicy, fingerprint: Fingerprint | None, tested: TestRows | None
    ) -> StoredPolicy:
        settings = {name: "inf" if value == np.inf else value for name, value in learned.settings.items()}
        rewards = learned.rewards and rewards_record(learned.rewards)
        return StoredPolicy(
            learned.policy,
            learned.method,
            settings,
            fingerprint,
            learned.within_eligible,
            rewards or None,
            tested,
            learned.needs_draws,
            scales=learned.scales,
        )

    def _result(
        self,
        learned: LearnedPolicy,
        rows: RowCounts,
        evaluation: Evaluation | None,
        saved: StoredPolicy,
        notices: list[Notice],
        log: LogData | None,
        choices: SampledChoices | None,
    ) -> LearnResult:
        judged = {name: logger.weight for name, logger in evaluation.loggers.items()} if evaluation else {}
        return LearnResult(
            method=learned.method,
            settings=learned.settings,
            rows=rows,
            folds=learned.folds,
            candidates=learned.candidates,
            learning_curve=learned.curve,
            logger_weights=learned.logger_weights or judged,
            demos=learned.transfer,
            behaviour=learned.behaviour,
            warnings=[*notices, *learned.notices],
            _description=learned.description,
            spent=evaluation.spent if evaluation and not self.request.progressive else learned.spent,
            _about=LogDescription() if log is None else LogDescription.of(log),
            _choices=choices,
            _is_loss=log is not None and log.roles.reward.is_loss,
            _has_log=log is not None,
            _seed=self.request.seed,
            _progressive=self.request.progressive,
            _call=self.call,
            evaluation=evaluation,
            policy=Policy(saved, baseline_file=self.baseline_file),
        )


def _is_since(cells: Cells, moment: float, rows: Rows) -> Bools:
    assert rows.time is not None
    return np.asarray(cells.clock.moments(rows.time) >= moment)


def _untested_notices(study: Study, used: Kinds) -> list[Notice]:
    """Return the warnings for a policy that was learned with the features `used`, and is not judged."""
    return [*leak_notices(study.sample, used, study.design, study.has_sound_propensities), *study.notices]


def _remembering(memory: int, rows: Rows) -> Rows:
    history = rows.contexts.history
    return replace(rows, contexts=replace(rows.contexts, history=history and history.latest(memory)))


def _sample(log: LogData, config: EvaluationConfig, request: Request) -> Rows:
    if log.has_items:
        memory = request.given.get("memory", USUAL_MEMORY) if HISTORY in log.roles.columns else 0
        most = min(ITEM_ROWS, ITEM_CELLS // (1 + len(log.kinds) + memory))
        return log.then(Step(partial(_remembering, memory))).sample(most, log.everything, config.seed)
    most = min(TUNING_ROWS, max(TUNING_CELLS // (len(log.kinds) + 1), LEAST_TUNING_ROWS))
    needs = [target.need for target in config.baselines.values() if config.guards]
    return log.sample(most, NeededColumns.of_all([log.everything, *needs]), config.seed)


def _insist_on_rows(enough: object, rows: Rows) -> None:
    units = next(iter(rows.units), "rows")
    insist(enough, f"The log has too few {units} to set some aside for validation and testing. Log more.")


def _count_fold(split: Split, fold: int, rows: Rows) -> int:
    inside = split.fold(rows) == fold
    return int(inside.sum() if rows.count is None else rows.count[inside].sum())
