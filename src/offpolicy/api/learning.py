"""`learn`."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from offpolicy.api.evaluating import call_text, rival, with_propensities
from offpolicy.api.policy import Policy
from offpolicy.api.reading import Demos, Log, Path, read_demos, usable
from offpolicy.api.results import Evaluation, LearnResult
from offpolicy.data.arrays import Ints
from offpolicy.data.demos import DemoData
from offpolicy.data.fingerprint import Fingerprint
from offpolicy.data.log import LogData, Need, Step
from offpolicy.data.notices import Notice
from offpolicy.data.pool import Progress, Threads, silent
from offpolicy.data.rows import Rows
from offpolicy.data.splits import FOLDS, Split
from offpolicy.errors import require as insist
from offpolicy.evaluation import confounds
from offpolicy.evaluation.run import Named, Question, judge, log_notices
from offpolicy.evaluation.targets import OfRule
from offpolicy.learning.job import Job
from offpolicy.learning.results import Outcome, RowCounts
from offpolicy.learning.settings import NCE, Settings
from offpolicy.policies.file import Saved

TUNING_ROWS = 250_000
TUNING_CELLS = 25_000_000
ITEM_ROWS = 20_000_000


def learn(
    log: Log | None = None,
    *,
    demos: Demos | Path | list[Path] | None = None,
    method: str = "auto",
    test: float = 0.2,
    require: str | None = None,
    against: Policy | Path | None = None,
    level: float = 0.95,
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
    settings = Settings(
        method, test, abs(seed), variance_penalty, clip, l2, divergence, start, temperature,
        dim, negatives, alpha, tie, epochs, nce_loss, tables, support,
    )  # fmt: skip
    question = Question(level=level, require=require, seed=settings.seed)
    insist(log is not None or demos is not None, "Nothing to learn from: give a log, --demos, or both.")
    insist(
        (log is not None and test > 0) or (require is None and against is None),
        "--require and --against are judged on test rows, so they need a log and a --test above 0.",
    )
    shown = (demos if isinstance(demos, Demos) else read_demos(demos))._data if demos is not None else None
    call = call_text("learn", log, asdict(settings) | {"require": require, "against": against})
    data = None if log is None else usable(log, cluster, threads)
    embedding = data is None or data.has_items
    _check_method(settings, data, shown)
    unused = settings.unused(embedding)
    notices = (
        [Notice("unused-options", f"{', '.join(unused)} had no effect on this method.")] if unused else []
    )
    with threadpool_limits(1):
        if log is None or data is None:
            from offpolicy.learning.nce.demos_only import learn_demos

            assert shown is not None
            outcome, rows = learn_demos(shown, settings, Threads(threads), progress)
            return _result(outcome, rows, None, None, notices, 1, settings.seed, call)
        question = replace(question, against=rival(against, log, data))
        data = with_propensities(data, settings.seed, progress)
        return _learn_log(data, shown, settings, question, Threads(threads), progress, notices, call)


def _check_method(settings: Settings, data: LogData | None, demos: DemoData | None) -> None:
    method = settings.method
    if data is None:
        insist(
            method in ("auto", *NCE),
            f"--method {method} needs a log. Demos alone are fitted by nce-likelihood.",
        )
        insist(not settings.alpha, "--alpha is the weight of the log, so above 0 it needs one.")
    elif data.has_items:
        column = data.roles.columns["item"]
        insist(
            method in ("auto", *NCE),
            f'"{column}" is the log\'s item column, which calls for an nce method, not {method}.\n'
            f"Pass --ignore {column}, or list it in --features to use it as an ordinary feature.",
        )
    else:
        what = "--demos" if demos else f"--method {method}"
        insist(
            not demos and method not in NCE,
            f"{what} needs a log whose context is an item. Name its column with --item.",
        )


def _count_folds(split: Split, rows: Rows) -> Ints:
    return np.bincount(split.fold(rows), minlength=FOLDS + 1)


def _learn_log(
    data: LogData,
    demos: DemoData | None,
    settings: Settings,
    question: Question,
    threads: Threads,
    progress: Progress,
    notices: list[Notice],
    call: str,
) -> LearnResult:
    progress("Reading the rows")
    most = (
        ITEM_ROWS if data.has_items else min(TUNING_ROWS, max(TUNING_CELLS // (len(data.kinds) + 1), 5_000))
    )
    rows, is_whole = (
        data.sample(most, Need() if data.has_items else data.everything, settings.seed),
        data.whole.rows <= most,
    )
    split = Split.of(rows, settings.test, settings.seed, by_time="time" in data.roles.columns)
    counts: Any = (
        _count_folds(split, rows)
        if is_whole
        else data.total(partial(_count_folds, split), Need(decision=False))
    )
    units = "points in time" if split.by_time else "groups" if rows.group is not None else "rows"
    insist(
        np.count_nonzero(_count_folds(split, rows)[:FOLDS]) >= 2 and (counts[FOLDS] or not settings.test),
        f"The log has too few {units} to set some aside for "
        f"validation{' and testing' * bool(settings.test)}. Log more.",
    )
    job = Job(
        data.then(Step(split.other_rows)),
        split.other_rows(rows),
        is_whole,
        split,
        settings,
        threads,
        progress,
    )
    if data.has_items:
        from offpolicy.learning.nce.race import ItemRace

        outcome = ItemRace(job, demos).run()
    else:
        from offpolicy.learning.race import Race

        outcome = Race(job).run()

    used = outcome.rule.schema.features
    some = rows[:: max(len(rows) // 60_000, 1)]
    found = [
        *confounds.leaks(some, used),
        *confounds.drift(some, {} if data.has_items else data.kinds, data.loggers),
    ]
    evaluation = None
    if settings.test:
        single = outcome.best_action and Named(outcome.best_action[0], OfRule(outcome.best_action[1]))
        subject, tested = Named("the new policy", OfRule(outcome.rule)), data.then(Step(split.test_rows))
        judgement = judge(tested, subject, replace(question, best_action=single), threads, progress, found)
        assert judgement is not None
        evaluation = Evaluation(**vars(replace(judgement, _details=replace(judgement._details, call=call))))
    notices = [*(evaluation.warnings if evaluation else [*found, *log_notices(data)]), *notices]
    validation = int(counts[job.folds()[0]]) if outcome.folds else 0
    sizes = RowCounts(int(counts[:FOLDS].sum()) - validation, validation, int(counts[FOLDS]))
    fingerprint = data.total(partial(Fingerprint.of, used), Need(used))
    return _result(outcome, sizes, evaluation, fingerprint, notices, data.roles.sign, settings.seed, call)


def _result(
    outcome: Outcome,
    rows: RowCounts,
    evaluation: Evaluation | None,
    fingerprint: Fingerprint | None,
    notices: list[Notice],
    sign: int,
    seed: int,
    call: str,
) -> LearnResult:
    settings = {name: "inf" if value == np.inf else value for name, value in outcome.settings.items()}
    judged = {name: logger.weight for name, logger in evaluation.loggers.items()} if evaluation else {}
    return LearnResult(
        method=outcome.method,
        settings=outcome.settings,
        rows=rows,
        folds=outcome.folds,
        candidates=outcome.candidates,
        learning_curve=outcome.curve,
        logger_weights=outcome.logger_weights or judged,
        demos=outcome.transfer,
        behaviour=outcome.behaviour,
        warnings=[*notices, *outcome.notices],
        _is_loss=sign < 0,
        _has_log=fingerprint is not None,
        _seed=seed,
        _call=call,
        evaluation=evaluation,
        policy=Policy(Saved(outcome.rule, outcome.method, settings, fingerprint)),
    )
