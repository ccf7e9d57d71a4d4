"""`learn`."""

from dataclasses import asdict, replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from offpolicy.api.evaluating import call_text, rival, with_propensities
from offpolicy.api.policy import Policy
from offpolicy.api.reading import Demos, Log, Path, read_demos, usable
from offpolicy.api.results import Evaluation, LearnResult
from offpolicy.data.demos import DemoData
from offpolicy.data.fingerprint import Fingerprint, Sketch
from offpolicy.data.log import LogData, Need
from offpolicy.data.notices import Notice
from offpolicy.data.pool import Progress, Threads, silent
from offpolicy.data.rows import Rows
from offpolicy.data.splits import FOLDS, Split
from offpolicy.errors import require as insist
from offpolicy.evaluation.periods import periods_of
from offpolicy.evaluation.question import Question
from offpolicy.evaluation.run import judge, untested_notices
from offpolicy.evaluation.targets import Named, OfRule, Piecewise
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
    progressive: bool = False,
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
        dim, negatives, alpha, tie, epochs, nce_loss, tables, support, progressive,
    )  # fmt: skip
    question = Question(level=level, require=require, seed=settings.seed)
    insist(log is not None or demos is not None, "Nothing to learn from: give a log, --demos, or both.")
    insist(
        (log is not None and (test > 0 or progressive)) or (require is None and against is None),
        "--require and --against are judged on test rows, so they need a log and a --test above 0.",
    )
    insist(log is not None or not progressive, "--progressive judges on a log, so it needs one.")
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
            return _result(outcome, rows, None, None, notices, 1, settings, call)
        question = replace(question, against=rival(against, log, data))
        data = with_propensities(data, settings.seed, Threads(threads), progress)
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


def _fit(
    log: LogData,
    split: Split | None,
    demos: DemoData | None,
    settings: Settings,
    threads: Threads,
    progress: Progress,
) -> tuple[Outcome, Job]:
    """Learn from every row of this log. Without a split, it is cut into folds afresh."""
    progress("Reading the rows")
    rows = _sample(log, settings.seed)
    # Dated loggers that took turns each had their own season, which pooling them would take for skill.
    when = periods_of(log, rows)
    pools = not (when.apart and when.dated)
    if not pools:
        log, rows = log.without_mixture(), replace(rows, mixture=None)
    split = split or Split.of(rows, 0, settings.seed + 5, by_time=rows.time is not None)
    _insist_on_rows(len(np.unique(split.fold(rows))) >= 2, rows)
    job = Job(log, rows, len(rows) == log.whole.rows, pools, split, settings, threads, progress)
    if log.has_items:
        from offpolicy.learning.nce.race import ItemRace

        return ItemRace(job, demos).run(), job
    from offpolicy.learning.race import Race

    return Race(job).run(), job


def _sample(log: LogData, seed: int) -> Rows:
    if log.has_items:
        return log.sample(ITEM_ROWS, Need(), seed)
    return log.sample(
        min(TUNING_ROWS, max(TUNING_CELLS // (len(log.kinds) + 1), 5_000)), log.everything, seed
    )


def _insist_on_rows(enough: object, rows: Rows) -> None:
    units = "points in time" if rows.time is not None else "groups" if rows.group is not None else "rows"
    insist(enough, f"The log has too few {units} to set some aside for validation and testing. Log more.")


def _count_fold(split: Split, fold: int, rows: Rows) -> int:
    inside = split.fold(rows) == fold
    return int(inside.sum() if rows.count is None else rows.count[inside].sum())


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
    keys = data.sample(TUNING_ROWS, Need(decision=False), settings.seed)
    test = 1 / (FOLDS + 1) if settings.progressive else settings.test
    split = Split.of(keys, test, settings.seed, by_time=keys.time is not None)
    fit = partial(_fit, demos=demos, settings=settings, threads=threads, progress=progress)

    def blocks(start: int, stop: int) -> LogData:
        part = data.where(partial(split.among, range(start, stop)))
        _insist_on_rows(part.whole.rows, keys)
        return part

    earlier: dict[int, Outcome] = {}
    if settings.progressive:
        earlier = {block: fit(blocks(0, block), None)[0] for block in range(1, FOLDS + 1)}
        tested, (outcome, job) = blocks(1, FOLDS + 1), fit(data, None)
    elif settings.test:
        tested, (outcome, job) = blocks(FOLDS, FOLDS + 1), fit(blocks(0, FOLDS), split)
        earlier = {FOLDS: outcome}
    else:
        outcome, job = fit(data, split)

    used, evaluation = outcome.rule.schema.features, None
    if earlier:
        rules = Piecewise(split, {block: OfRule(one.rule) for block, one in earlier.items()})
        if outcome.best_action:
            singles = {block: OfRule(one.best_action[1]) for block, one in earlier.items() if one.best_action}
            question = replace(question, best_action=Named(outcome.best_action[0], Piecewise(split, singles)))
        subject = Named("the learning procedure" if settings.progressive else "the new policy", rules)
        judgement = judge(tested, subject, question, threads, progress, data)
        evaluation = Evaluation(**vars(replace(judgement, _details=replace(judgement._details, call=call))))
        notices = [*evaluation.warnings, *notices]
    else:
        notices = [*untested_notices(data, job.rows[:: max(len(job.rows) // 60_000, 1)], used), *notices]
    held = partial(_count_fold, job.split, job.folds()[0])
    validation = int(job.log.total(held, Need(decision=False)) or 0) if outcome.folds else 0
    sizes = RowCounts(job.log.whole.rows - validation, validation, evaluation.rows if evaluation else 0)
    sketch = data.total(partial(Sketch.of, used), Need(used))
    assert sketch is not None
    return _result(outcome, sizes, evaluation, sketch.fingerprint(), notices, data.roles.sign, settings, call)


def _result(
    outcome: Outcome,
    rows: RowCounts,
    evaluation: Evaluation | None,
    fingerprint: Fingerprint | None,
    notices: list[Notice],
    sign: int,
    asked: Settings,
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
        _seed=asked.seed,
        _progressive=asked.progressive,
        _call=call,
        evaluation=evaluation,
        policy=Policy(Saved(outcome.rule, outcome.method, settings, fingerprint, outcome.within_offers)),
    )
