"""One evaluation: look at a sample, make the pass, and judge."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Bools
from offpolicy.data.cells.parse import Kinds
from offpolicy.data.hashing import uniform
from offpolicy.data.notices import Notice
from offpolicy.data.workers import Progress, Threads, silent
from offpolicy.errors import require
from offpolicy.evaluation import confounds, periods
from offpolicy.evaluation.control import Control
from offpolicy.evaluation.estimators import ESTIMATORS, Estimator, Weighing
from offpolicy.evaluation.gate import OWN_LOG
from offpolicy.evaluation.intervals import Slack
from offpolicy.evaluation.lifts import LEAST_GAIN, UNEXPLORED, Lifts, as_run
from offpolicy.evaluation.measure import Findings, Measure, Tried
from offpolicy.evaluation.propensities import is_experiment, wrong_propensities
from offpolicy.evaluation.question import Question
from offpolicy.evaluation.results import Judgement
from offpolicy.evaluation.targets import FAVOURITE, Favourite, Named, OfPolicy, OfProbabilities, Target
from offpolicy.evaluation.verdict import Judge
from offpolicy.logs.log import LogData, Need
from offpolicy.logs.roles import PROBABILITY_OF
from offpolicy.logs.rows import Rows

SAMPLE_ROWS = 50_000
SAMPLE_CELLS = 4_000_000
"""For the reward model and the warnings. More rows than these hardly improve either."""
MOST_REPLAYED = 8
"""Loggers whose own policies are judged on the others' rows; the largest come first."""
SURE_SEASON = 2.5
"""Standard errors at which the same actions are taken to have earned differently."""
NEARLY_DETERMINISTIC = 0.95
"""A logger's mean propensity."""
MOSTLY_FAVOURED = 0.7
"""The share of a sample's contexts that must seem to have a favourite, for the whole log to be asked."""
LEAST_SAMPLE = 2_000


def log_notices(log: LogData) -> list[Notice]:
    """What every result on this log must say."""
    message = (
        "The propensities were estimated, so this holds only if the columns include all that the loggers "
        "acted on. Log the real propensities."
    )
    return [
        *log.notices,
        *([Notice("estimated-propensities", message)] if log.roles.estimates_propensity else []),
    ]


def untested_notices(log: LogData, rows: Rows, used: Kinds) -> list[Notice]:
    """For a policy that was learned from these rows, with the features `used`, and is not judged."""
    rows = rows[:: max(len(rows) // SAMPLE_ROWS, 1)]
    found = [*confounds.leaks(rows, used), *periods.periods_of(log, rows).notices()]
    return [
        *found,
        *confounds.audiences(rows, {} if log.has_items else log.kinds, log.loggers),
        *log_notices(log),
    ]


def judge(
    log: LogData,
    subject: Named,
    question: Question,
    threads: Threads,
    progress: Progress = silent,
    background: LogData | None = None,
) -> Judgement:
    """`background` is a larger log that these rows are part of, for the reward model and the warnings."""
    # A policy reads a column as it did when it learned, whatever that looks like in this log.
    learned = Need.of_all(one.need for one in (subject.target, *question.rivals.values())).features
    kinds = {name: learned.get(name, kind) for name, kind in log.kinds.items()}
    log = replace(log, kinds=kinds)
    wider = log if background is None else replace(background, kinds=kinds)
    return _Run(log, wider, subject, question, threads, progress).judgement()


@dataclass(frozen=True)
class _Run:
    log: LogData
    background: LogData
    subject: Named
    question: Question
    threads: Threads
    progress: Progress

    @cached_property
    def estimators(self) -> list[str]:
        """All that are to be computed."""
        log, asked = self.log, self.question.estimator
        balanced, whole = log.reader.shares is not None, self.subject.target.is_whole
        if asked == "auto":
            return [
                name
                for name, one in ESTIMATORS.items()
                if (balanced or not one.balanced) and (whole or one.formula != "dr")
                if len(log.loggers) > 1 or one.weighing == "pooled"
            ]
        require(
            balanced or not ESTIMATORS[asked].balanced or len(log.loggers) == 1,
            f"`--estimator {asked}` needs a propensity_<logger> column for every logger, such as "
            f'"propensity_{log.loggers[0]}". Add them, or use weighted-snips.',
        )
        require(
            whole or ESTIMATORS[asked].formula != "dr",
            f"`--estimator {asked}` needs the target's probability of every action, and --target-probability "
            "gives only the logged one. Use sndr, or pass --policy or --target-action.",
        )
        return [asked]

    @property
    def pooling(self) -> Estimator:
        """For loggers that ran side by side: by what the log holds, never by the answer."""
        if self.question.estimator != "auto":
            return ESTIMATORS[self.question.estimator]
        weighing: Weighing = "by weights" if len(self.log.loggers) > 1 else "pooled"
        return Estimator("sndr", weighing if self.log.reader.shares is None else "balanced")

    def _sample(self, log: LogData) -> Rows:
        most = min(SAMPLE_ROWS, max(SAMPLE_CELLS // (len(log.kinds) + 1), LEAST_SAMPLE))
        return log.quick_sample(most, self.subject.target.need | Need(lenient=log.kinds), self.question.seed)

    @cached_property
    def sample(self) -> Rows:
        return self._sample(self.log)

    @cached_property
    def background_sample(self) -> Rows:
        return self.sample if self.background is self.log else self._sample(self.background)

    @cached_property
    def audiences(self) -> list[Notice]:
        return confounds.audiences(self.sample, self.log.kinds, self.log.loggers)

    @cached_property
    def control(self) -> Control | None:
        log, rows, target = self.background, self.background_sample, self.subject.target
        wanted = any(ESTIMATORS[name].modelled for name in self.estimators)
        if not wanted or not (target.is_whole or log.kinds or log.has_items):
            return None
        self.progress("Fitting a reward model")
        unfit = confounds.outcomes_among(rows, log.kinds)
        if not log.roles.estimates_propensity:
            chance = target.chances(self.sample, uniform(self.sample.contexts.number, 0))[0]
            unfit += confounds.about_the_action(self.sample, log.kinds, chance)
        kinds = {name: kind for name, kind in log.kinds.items() if name not in unfit}
        control = Control.fit(log, rows, kinds, not target.is_whole, self.question.seed, self.threads)
        explains = control.residuals.var() < (1 - LEAST_GAIN / 2) * rows.reward.var()
        return control if explains or not control.blind else None

    def season(self, dated: bool, ours: Bools, others: Bools) -> Slack | None:
        """A logger that knows more than the features do also earns differently with the same actions. So
        without dates, a gap only widens the interval, unless the logger hardly explores.
        """
        rows = self.background_sample
        residuals = rows.reward if self.control is None else self.control.residuals
        slack = periods.season(rows, residuals, ours[rows.logger], others[rows.logger])
        if slack is None or self.audiences:
            return None
        fixed = rows.propensity[ours[rows.logger]].mean() > NEARLY_DETERMINISTIC
        return (
            None if (dated or fixed) and abs(slack.shift) > SURE_SEASON * np.sqrt(slack.variance) else slack
        )

    @property
    def unexplored_column(self) -> str | None:
        columns = {piece.source.unexplored for piece in self.log.pieces}
        return columns.pop() if len(columns) == 1 else None

    def _may_have_favourites(self) -> bool:
        rows, loggers = self.sample, len(self.log.loggers)
        standing_for = np.where(rows.propensity > FAVOURITE, rows.weight / rows.propensity, 0)
        favoured = np.bincount(rows.logger, standing_for, loggers)
        return bool((favoured >= MOSTLY_FAVOURED * np.bincount(rows.logger, rows.weight, loggers)).any())

    def _measure(self, replayed: list[int]) -> Findings:
        columns = {
            as_run(code): self.log.roles.columns[f"propensity_{self.log.loggers[code]}"] for code in replayed
        }
        rivals: dict[str, Target] = self.question.rivals
        if self.unexplored_column:
            columns[UNEXPLORED] = self.unexplored_column
        elif self._may_have_favourites():
            rivals[UNEXPLORED] = Favourite()
        rivals |= {name: OfProbabilities(PROBABILITY_OF + column) for name, column in columns.items()}
        log = self.log.with_roles({PROBABILITY_OF + column: column for column in columns.values()})
        whole = any(policy.is_whole for policy in (self.subject.target, *rivals.values()))
        clock, pivot = periods.Clock.of(log, self.sample), log.whole.reward / log.whole.weight
        measure = Measure(
            self.subject,
            rivals,
            self.control,
            Tried.of(log) if whole else None,
            clock,
            pivot,
            self.question.seed,
        )
        self.progress("Judging")
        findings = log.total(measure, measure.need)
        assert findings is not None
        return findings

    def _warnings(self, findings: Findings) -> list[Notice]:
        rows, fingerprint = self.background_sample, self.subject.fingerprint
        found = [*confounds.leaks(rows, self.subject.target.need.features), *self.audiences]
        if not self.log.roles.estimates_propensity:
            found += wrong_propensities(rows, self.log.loggers)
        if isinstance(target := self.subject.target, OfPolicy):
            drift = target.policy.scorer.drift(replace(rows.contexts, eligible=None))
            found += [Notice("contexts-changed", message) for message in drift.values()]
        if fingerprint and findings.traces and fingerprint.recognises(findings.traces):
            message = (
                "The policy learned from this log, so these figures flatter it. "
                "Use the verdict that `learn` gave on its test rows, or judge it on a later log."
            )
            found.append(Notice(OWN_LOG, message))
        return found + log_notices(self.log)

    def judgement(self) -> Judgement:
        log, estimators = self.log, self.estimators
        findings = self._measure([])
        when = periods.periods_of(log, self.sample, findings.schedule)
        pooling = self.pooling if len(log.loggers) > 1 else replace(self.pooling, weighing="pooled")
        lifts = Lifts(
            findings.sums,
            pooling,
            when.apart or bool(self.audiences),
            lambda ours, others: self.season(when.dated, ours, others),
            log.roles.estimates_propensity,
            is_experiment(self.sample),
        )
        warnings = [*when.notices(), *self._warnings(findings)]
        if not lifts.apart and lifts.loggers_disagree():
            message = (
                "The policy earns differently on different loggers' rows, as if they had different seasons "
                "or audiences, so each lift comes from that logger's own rows."
            )
            lifts, warnings = replace(lifts, apart=True), [Notice(periods.PERIODS_DIFFER, message), *warnings]
        if lifts.unable.any() and log.reader.shares is not None:
            unable = np.flatnonzero(lifts.unable)
            largest = unable[np.argsort(-findings.sums.rows[unable])[:MOST_REPLAYED]]
            lifts = replace(lifts, sums=self._measure(largest.tolist()).sums)
        exact = self.unexplored_column is not None
        found = Judge(
            lifts, self.question, log.loggers.tolist(), when.retired, exact, log.roles.reward.sign
        ).judgement(estimators, warnings, self.subject.name)
        histogram = findings.histograms[int(lifts.headline.estimator.balanced)]
        return replace(found, _details=replace(found._details, histogram=tuple(histogram.tolist())))
