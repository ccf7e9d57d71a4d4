"""One evaluation: choose the estimators, make the pass, and judge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.decisions import Space
from offpolicy.data.log import LogData, Need
from offpolicy.data.notices import Notice
from offpolicy.data.pool import Progress, Threads, silent
from offpolicy.data.rows import Rows
from offpolicy.data.splits import FOLDS, Split
from offpolicy.errors import one_of, require
from offpolicy.evaluation import confounds
from offpolicy.evaluation.diagnostics import refusal
from offpolicy.evaluation.estimators import RECIPES, default_estimator
from offpolicy.evaluation.results import Comparison, Details, Diagnostics, Judgement
from offpolicy.evaluation.targets import CrossFitted, Measure, OfProbabilities, OfRule, Target
from offpolicy.evaluation.verdict import Judge, notices_of

SAMPLE_ROWS = 50_000
SAMPLE_CELLS = 4_000_000
OWN_LOG = "learned-from-this-log"


@dataclass(frozen=True)
class Named:
    name: str
    target: Target


@dataclass(frozen=True)
class Question:
    estimator: str = "auto"
    level: float = 0.95
    require: str | None = None
    against: Named | str | None = None
    """Another policy, or a logger's name."""
    best_action: Named | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        one_of("--estimator", self.estimator, ("auto", *RECIPES))
        one_of("--require", self.require, ("better",))
        require(0 < self.level < 1, f"--level must be between 0 and 1, such as 0.95, not {self.level}.")


def _estimators(log: LogData, target: Target, asked: str) -> tuple[str, list[str]]:
    """The headline estimator, and all that are to be computed."""
    balanced, modelled = log.reader.shares is not None, not isinstance(target, OfProbabilities)
    if asked != "auto":
        require(
            balanced or not RECIPES[asked].balanced or len(log.loggers) == 1,
            f"--estimator {asked} needs a propensity_<logger> column for every logger, such as "
            f'"propensity_{log.loggers[0]}". Add them, or use weighted-snips.',
        )
        require(
            modelled or not RECIPES[asked].modelled,
            f"--estimator {asked} needs the target's probability of every action, and --target-probability "
            "gives only the logged one. Use snips, or pass --policy or --target-action.",
        )
        return asked, [asked]
    allowed = [
        name
        for name, recipe in RECIPES.items()
        if (balanced or not recipe.balanced) and (modelled or not recipe.modelled)
        if len(log.loggers) > 1 or recipe.loggers == "pooled"
    ]
    return default_estimator(len(log.loggers), balanced), allowed


def _fit_reward(log: LogData, rows: Rows, seed: int, threads: Threads) -> CrossFitted:
    from offpolicy.models import reward

    space, split = Space.fit(log, rows, log.kinds), Split.of(rows, 0, seed + 3)
    data = space.decisions(rows, split.fold(rows))
    families = reward.linear_family(data, space)
    # Trees are slow to apply, and every row of the log must go through the model.
    if not data.label_sets and log.kinds and len(rows) >= 1_000 and log.whole.rows <= 100_000:
        families += reward.tree_families(data, space, np.random.default_rng(seed))[:1]
    model = reward.blend(reward.cross_fit(families, data, space, threads), data)
    return CrossFitted(
        space, split, {fold: model.without(fold) for fold in range(FOLDS)}, float(rows.reward.mean())
    )


def judge(
    log: LogData,
    subject: Named,
    question: Question,
    threads: Threads,
    progress: Progress = silent,
    known: Sequence[Notice] | None = None,
) -> Judgement | None:
    """None if the log's filters leave no row. `known` replaces the search for confounds."""
    headline, estimators = _estimators(log, subject.target, question.estimator)
    rivals = {"against": question.against, "best_action": question.best_action}
    policies = {"target": subject.target} | {
        key: one.target for key, one in rivals.items() if isinstance(one, Named)
    }
    need = Need(decision=False)
    for policy in policies.values():
        need |= policy.need
    used = subject.target.need.features
    modelled = any(RECIPES[name].modelled for name in estimators)
    clash = {name: kind for name, kind in need.features.items() if name in log.kinds}
    log = replace(log, kinds={**log.kinds, **clash})

    model, found = None, list(known or [])
    wants_drift = len(log.loggers) > 1 and bool(log.kinds or log.has_items or "time" in log.roles.columns)
    if modelled or (known is None and (used or wants_drift)):
        most = min(SAMPLE_ROWS, max(SAMPLE_CELLS // (len(log.kinds) + 1), 2_000))
        sample = log.glance(most, Need(used) | log.everything, question.seed)
        if sample is None:
            return None
        if known is None:
            found = [*confounds.leaks(sample, used), *confounds.drift(sample, log.kinds, log.loggers)]
        if modelled:
            progress("Fitting a reward model")
            model, need = _fit_reward(log, sample, question.seed, threads), need | log.everything

    if question.estimator == "auto" and any(notice.code == confounds.CONTEXTS_DIFFER for notice in found):
        # The loggers' mixture is a row's true propensity only if they all drew from the same traffic.
        headline = default_estimator(len(log.loggers), balanced=False)

    progress("Judging")
    pivot = log.whole.reward / log.whole.weight
    denominators = tuple(sorted({RECIPES[name].balanced for name in estimators}))
    measure = Measure(
        policies, denominators, model, pivot, len(log.loggers), "weight" in log.roles.columns, question.seed
    )
    findings = log.total(measure, need)
    if findings is None:
        return None
    if isinstance(subject.target, OfRule) and subject.target.fingerprint and findings.traces:
        found += _own_log(subject.target.fingerprint.recognises(findings.traces))
    bench = Judge(findings.sums, pivot, headline, question.level, log.roles.sign)
    details = Details(subject.name, log.roles.is_loss, tuple(findings.histogram.tolist()), seed=question.seed)
    return _judgement(bench, log, question, estimators, found, details)


def _own_log(recognised: bool) -> list[Notice]:
    message = (
        "The policy learned from this log, so these figures flatter it. "
        "Use the verdict that `learn` gave on its test rows, or judge it on a later log."
    )
    return [Notice(OWN_LOG, message)] if recognised else []


def log_notices(log: LogData) -> list[Notice]:
    """What every result on this log must say."""
    message = (
        "The propensities were estimated, so this rests on that model: it holds only if the columns include "
        "all that the loggers acted on, and intervals leave out the model's error. Log the real propensities."
    )
    return [
        *log.notices,
        *([Notice("estimated-propensities", message)] if log.roles.estimates_propensity else []),
    ]


def _judgement(
    bench: Judge,
    log: LogData,
    question: Question,
    estimators: list[str],
    found: list[Notice],
    details: Details,
) -> Judgement:
    target, names = bench.estimate(), log.loggers.tolist()
    overall, loggers = bench.compare("the log", target, bench.logged()), bench.loggers(names, target)

    def versus(key: str, rival: Named | str | None) -> Comparison | None:
        if isinstance(rival, Named):
            return bench.compare(rival.name, target, bench.estimate(key))
        if rival is None:
            return None
        absent = Comparison(rival, None, None, None, "unsupported", None)
        return bench.compare(rival, target, bench.logged(names.index(rival))) if rival in loggers else absent

    against, refused = versus("against", question.against), refusal(target)
    warnings = [*notices_of(target), *found, *log_notices(log)]
    if against and against.verdict == "unsupported" and not refused:
        theirs = refusal(bench.estimate("against")) if isinstance(question.against, Named) else None
        why = theirs.message if theirs else "It wrote none of these rows. Compare with another logger."
        warnings.append(Notice("rival-unsupported", f"These rows cannot judge {against.name}. {why}"))
    gates: list[Comparison] = [against] if against else [*loggers.values()]
    passed = all(gate.verdict == "better" for gate in gates) and all(w.code != OWN_LOG for w in warnings)
    each = {name: bench.estimate(estimator=name) for name in estimators}
    intervals = {name: bench.interval(estimate) for name, estimate in each.items()}
    return Judgement(
        rows=int(bench.sums.rows.sum()),
        estimator=bench.estimator,
        level=question.level,
        value=bench.shown(target.value),
        interval=intervals[bench.estimator],
        logged_value=float(overall.value or 0),
        lift=overall.lift,
        lift_interval=overall.lift_interval,
        verdict=overall.verdict,
        rows_needed=overall.rows_needed,
        effective_rows=target.effective_rows,
        estimates={name: bench.shown(estimate.value) for name, estimate in each.items()},
        loggers=loggers,
        against=against,
        best_action=versus("best_action", question.best_action),
        diagnostics=Diagnostics(target.effective_groups, target.largest_share, 1 - target.unseen[0]),
        passed=passed if question.require else None,
        warnings=warnings,
        _details=replace(
            details,
            logger_intervals={name: bench.logged_interval(names.index(name)) for name in loggers},
            estimate_intervals={name: ends for name, ends in intervals.items() if ends},
            reason=refused.message if refused else None,
        ),
    )
