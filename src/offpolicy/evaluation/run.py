"""One evaluation, of one policy or several: look at a sample, make the pass, and judge."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from offpolicy.actions.amounts import RULE_WIDTH, Amount
from offpolicy.data.arrays import Bools
from offpolicy.data.cells.parse import Kinds
from offpolicy.data.hashing import uniform
from offpolicy.data.notices import Notice
from offpolicy.data.sources.base import key
from offpolicy.data.workers import Progress, Threads, silent
from offpolicy.errors import require
from offpolicy.evaluation import confounds, periods
from offpolicy.evaluation.case import Case
from offpolicy.evaluation.checkup import SAMPLE_ROWS, log_notices, sample_size
from offpolicy.evaluation.control import Control
from offpolicy.evaluation.estimates import TARGET
from offpolicy.evaluation.estimators import ESTIMATORS, TAMED, Estimator, Weighing
from offpolicy.evaluation.gate import OWN_LOG
from offpolicy.evaluation.intervals import Slack
from offpolicy.evaluation.lifts import LEAST_GAIN, UNEXPLORED, ArmLifts, Lifts, as_run
from offpolicy.evaluation.measure import Findings, Measure, Tried
from offpolicy.evaluation.propensities import is_experiment, wrong_propensities
from offpolicy.evaluation.question import AT_RANDOM, CHEAPEST, Question
from offpolicy.evaluation.results import About, Choices
from offpolicy.evaluation.slates import ASSUMPTIONS, SlateWeights, slate_weights
from offpolicy.evaluation.targets import (
    FAVOURITE,
    Favourite,
    Named,
    OfLogger,
    OfPolicy,
    OfProbabilities,
    Piecewise,
    Target,
    cheapest,
    dealt_at_random,
)
from offpolicy.evaluation.timeline import looks_at
from offpolicy.evaluation.verdict import Judge
from offpolicy.logs.fingerprint import Traces
from offpolicy.logs.log import LogData, Need
from offpolicy.logs.reading import UNSTEADY
from offpolicy.logs.roles import PROBABILITY_OF
from offpolicy.logs.rows import Rows
from offpolicy.policies.amounts import AmountScorer
from offpolicy.policies.rules import RuleScorer

MOST_REPLAYED = 8
"""Loggers whose own policies are judged on the others' rows; the largest come first."""
SURE_SEASON = 2.5
"""Standard errors at which the same actions are taken to have earned differently."""
NEARLY_DETERMINISTIC = 0.95
"""A logger's mean propensity."""
MOSTLY_FAVOURED = 0.7
"""The share of a sample's contexts that must seem to have a favourite, for the whole log to be asked."""
CHOICE_SCORES, LEAST_CHOICES = 2_000_000, 50
"""Rows × offers from which the report says who gets what."""


def untested_notices(log: LogData, rows: Rows, used: Kinds) -> list[Notice]:
    """For a policy that was learned from these rows, with the features `used`, and is not judged."""
    rows = rows[:: max(len(rows) // SAMPLE_ROWS, 1)]
    found = [*confounds.leaks(rows, used), *periods.periods_of(log, rows).notices()]
    return [
        *found,
        *confounds.audiences(rows, log.kinds, log.loggers),
        *log_notices(log),
    ]


def choices_of(target: Target, rows: Rows, log: LogData, most_scores: int = CHOICE_SCORES) -> Choices:
    """In as many of these rows as can be scored at little cost."""
    offers = rows.contexts.eligible
    width = len(log.actions) if offers is None else offers.sizes.mean()
    rows = rows[:: math.ceil(len(rows) / max(most_scores // width, LEAST_CHOICES))]
    marginals = target.chances(rows, uniform(rows.contexts.number, 0))[1]
    lone = (
        next(iter(target.by_block.values()))
        if isinstance(target, Piecewise) and len(target.by_block) == 1
        else target
    )
    scorer = lone.policy.scorer if isinstance(lone, OfPolicy) else None
    own = (scorer.tree, scorer.actions) if isinstance(scorer, RuleScorer) else None
    return Choices(rows, log.kinds, marginals, log.truths, own)


def measured(
    log: LogData,
    subjects: Sequence[Named],
    question: Question,
    threads: Threads,
    progress: Progress = silent,
    background: LogData | None = None,
) -> list[Case]:
    """In the subjects' order, from one pass.

    `background` is a larger log that these rows are part of, for the reward model and the warnings.
    """
    # A policy reads a column as it did when it learned, whatever that looks like in this log.
    targets = [*(one.target for one in subjects), *question.rivals.values()]
    learned = Need.of_all(one.need for one in targets).features
    kinds = {name: learned.get(name, kind) for name, kind in log.kinds.items()}
    if question.costs is not None:
        log, background = question.costs.taken_off(log), background and question.costs.taken_off(background)
    log = replace(log, kinds=kinds)
    wider = log if background is None else replace(background, kinds=kinds)
    first = next((k for k, one in enumerate(subjects) if one.target.is_whole), 0)
    keyed = {TARGET if k == first else f"candidate {k}": one for k, one in enumerate(subjects)}
    return _Run(log, wider, keyed, question, threads, progress).cases()


@dataclass(frozen=True)
class _Run:
    log: LogData
    background: LogData
    subjects: Mapping[str, Named]
    question: Question
    threads: Threads
    progress: Progress

    def estimators(self, target: Target) -> list[str]:
        """All that are to be computed."""
        log, asked = self.log, self.question.formula
        balanced = log.reader.shares is not None
        if isinstance(target, OfLogger):
            require(asked == "auto", "logger:NAME is that logger's own mean, so it takes no --estimator.")
            return []
        whole = target.is_whole and not self.is_blind
        if asked == "auto":
            return [
                name
                for name, one in ESTIMATORS.items()
                if (balanced or not one.balanced) and (whole or not one.needs_whole_policy)
                if (len(log.loggers) > 1 or one.weighing == "pooled") and not one.is_biased
            ]
        require(
            balanced or not ESTIMATORS[asked].balanced or len(log.loggers) == 1,
            f"`--estimator {asked}` needs a propensity_<logger> column for every logger, such as "
            f'"propensity_{log.loggers[0]}". Add them, or use weighted-snips.',
        )
        require(
            all(one.is_whole for one in (target, *self.question.rivals.values()))
            or not ESTIMATORS[asked].needs_whole_policy,
            f"`--estimator {asked}` needs the target's probability of every action, and --target-probability "
            "gives only the logged one. Use sndr, or pass --policy or --target-action.",
        )
        require(
            whole or not ESTIMATORS[asked].needs_whole_policy,
            f"`--estimator {asked}` needs a model of each position's own reward, which these slates do not "
            "allow. Use sndr.",
        )
        return [asked]

    @cached_property
    def _standing_rivals(self) -> tuple[dict[str, Target], dict[str, str]]:
        """Every rival but the replayed loggers, and the columns that some of them are."""
        rivals, columns = self.question.rivals | self._budget_rivals(), {}
        if self.unexplored_column:
            columns[UNEXPLORED] = self.unexplored_column
            rivals[UNEXPLORED] = OfProbabilities(PROBABILITY_OF + self.unexplored_column)
        elif self._may_have_favourites():
            rivals[UNEXPLORED] = Favourite()
        return rivals, columns

    def _with_columns(self, columns: Mapping[str, str]) -> LogData:
        return self.log.with_roles({PROBABILITY_OF + column: column for column in columns.values()})

    @cached_property
    def slates(self) -> SlateWeights | None:
        asked = self.question.estimator if self.question.estimator in ASSUMPTIONS else None
        if not self.log.space.is_ranked:
            return slate_weights(self.log, self.sample, asked, {})
        rivals, columns = self._standing_rivals
        targets = {name: one.target for name, one in self.subjects.items()} | rivals
        return slate_weights(self._with_columns(columns), self.sample, asked, targets)

    @property
    def is_blind(self) -> bool:
        """Whether the reward model must look at the context alone.

        In a slate, what it expects of one policy depends on the logged items above, and so is no baseline
        for another.
        """
        if self.slates is None:
            return not self.subjects[TARGET].target.is_whole
        every = (*self.targets, *self._standing_rivals[0].values())
        return not (self.slates.allows_model and all(one.is_whole for one in every))

    @property
    def targets(self) -> list[Target]:
        return [one.target for one in self.subjects.values()]

    @property
    def pooling(self) -> Estimator:
        """For loggers that ran side by side: by what the log holds, never by the answer."""
        if self.question.formula != "auto":
            return ESTIMATORS[self.question.formula]
        weighing: Weighing = "by weights" if len(self.log.loggers) > 1 else "pooled"
        return Estimator("sndr", weighing if self.log.reader.shares is None else "balanced")

    def _sample(self, log: LogData) -> Rows:
        need = Need.of_all(target.need for target in self.targets) | Need(lenient=log.kinds)
        return log.quick_sample(sample_size(log), need, self.question.seed)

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
        log, rows = self.background, self.background_sample
        wanted = any(ESTIMATORS[name].modelled for one in self.targets for name in self.estimators(one))
        if not wanted or (self.is_blind and not (log.kinds or log.has_items or log.space.is_ranked)):
            return None
        self.progress("Fitting a reward model")
        unfit = confounds.outcomes_among(rows, log.kinds)
        if log.kinds and not log.roles.estimates_propensity:
            draws = uniform(self.sample.contexts.number, 0)
            chances = [
                one.chances(self.sample, draws)[0] for one in self.targets if not isinstance(one, OfLogger)
            ]
            unfit += confounds.about_the_action(self.sample, log.kinds, chances)
        kinds = {name: kind for name, kind in log.kinds.items() if name not in unfit}
        control = Control.fit(log, rows, kinds, self.is_blind, self.question, self.threads)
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
        if self.log.space.vocabulary is not None:  # a density has no favourite
            return False
        standing_for = np.where(rows.propensity > FAVOURITE, rows.weight / rows.propensity, 0)
        favoured = np.bincount(rows.logger, standing_for, loggers)
        return bool((favoured >= MOSTLY_FAVOURED * np.bincount(rows.logger, rows.weight, loggers)).any())

    @cached_property
    def choices(self) -> Choices | None:
        """Of a lone policy that is known whole."""
        target, *others = self.targets
        if self.log.space.enumerable and not self.log.space.is_plain:
            return None
        return None if others or not target.is_whole else choices_of(target, self.sample, self.log)

    def _budget_rivals(self) -> dict[str, Target]:
        if (costs := self.question.costs) is None or costs.budget is None:
            return {}
        costs.insist_affordable(costs.least(self.sample, self.log.space))
        rivals = {CHEAPEST: cheapest(self.log, costs)}
        if self.choices:
            rivals[AT_RANDOM] = dealt_at_random(self.log, self.choices.rows, self.choices.marginals)
        return rivals

    def _measure(self, replayed: list[int]) -> Findings:
        columns = {
            as_run(code): self.log.roles.columns[f"propensity_{self.log.loggers[code]}"] for code in replayed
        }
        rivals = self._standing_rivals[0] | {
            name: OfProbabilities(PROBABILITY_OF + column) for name, column in columns.items()
        }
        log = self._with_columns(columns | self._standing_rivals[1])
        whole = any(policy.is_whole for policy in (*self.targets, *rivals.values()))
        clock, pivot = periods.Clock.of(log, self.sample), log.whole.reward / log.whole.weight
        tame, moments = TAMED.get(self.question.formula), self.sample.time
        measure = Measure(
            self.subjects,
            rivals,
            self.control,
            Tried.of(log) if whole and not self.slates else None,
            clock,
            pivot,
            self.question.seed,
            tame and partial(tame, rows=log.whole.rows),
            looks_at(moments) if self.question.anytime and moments is not None else None,
            self.question.costs,
            self.slates,
        )
        self.progress("Judging")
        findings = log.total(measure, measure.need)
        assert findings is not None
        return findings

    def _warnings(self, subject: Named, traces: Traces | None) -> list[Notice]:
        rows, need = self.background_sample, subject.target.need
        raw = set(map(key, need.raw or ()))
        rows = replace(rows, contexts=rows.contexts.read_as(need.features))
        used = {**need.features, **{name: kind for name, kind in self.log.kinds.items() if key(name) in raw}}
        found = [*confounds.leaks(rows, used), *self.audiences, *self._wrong_propensities]
        if isinstance(subject.target, OfPolicy):
            drift = subject.target.policy.scorer.drift(replace(rows.contexts, eligible=None))
            found += [Notice("contexts-changed", message) for message in drift.values()]
        if subject.fingerprint and traces and subject.fingerprint.recognises(traces):
            message = (
                "The policy learned from this log, so these figures flatter it. "
                "Use the verdict that `learn` gave on its test rows, or judge it on a later log."
            )
            found.append(Notice(OWN_LOG, message))
        is_learning = self.background is not self.log  # to a verdict alone, such a column is mere noise
        return found + [one for one in log_notices(self.log) if is_learning or one.code != UNSTEADY]

    @cached_property
    def _wrong_propensities(self) -> list[Notice]:
        estimated = self.log.roles.estimates_propensity
        return (
            [] if estimated else wrong_propensities(self.background_sample, self.log.loggers, self.log.space)
        )

    def _assumes(self, target: Target) -> str | None:
        if self.slates and not isinstance(target, OfLogger):
            that = "" if ASSUMPTIONS[self.slates.kind].startswith("nothing") else "that "
            return (
                f"Figures are for each position. The verdict assumes {that}{ASSUMPTIONS[self.slates.kind]}."
            )
        if not isinstance(space := self.log.space, Amount):
            return None
        learned = isinstance(target, Piecewise) or (
            isinstance(target, OfPolicy) and isinstance(target.policy.scorer, AmountScorer)
        )
        smoothed = (
            " A rule that names one amount is smoothed by a normal curve with a standard deviation of "
            f"{RULE_WIDTH * (space.high - space.low):.3g}."
        )
        return "The verdict is on amounts as the policy draws them." + smoothed * (
            target.is_whole and not learned
        )

    def _case(self, name: str, findings: Findings, when: periods.Periods, experiment: bool) -> Case:
        log, subject = self.log, self.subjects[name]
        lifts = Lifts(
            findings.sums,
            self.pooling if len(log.loggers) > 1 else replace(self.pooling, weighing="pooled"),
            when.apart or bool(self.audiences),
            lambda ours, others: self.season(when.dated, ours, others),
            log.roles.estimates_propensity,
            experiment,
            name,
            self.slates.ceilings(name, subject.target, self.sample) if self.slates else {},
        )
        if isinstance(subject.target, OfLogger):
            lifts = ArmLifts(**vars(replace(lifts, estimator=Estimator("snips"))), arm=subject.target.code)
        warnings = [*when.notices(), *self._warnings(subject, findings.traces.get(name))]
        warnings += self.slates.notices(name, len(log.roles.positions)) if self.slates else []
        if not lifts.apart and lifts.loggers_disagree():
            message = (
                "The policy earns differently on different loggers' rows, as if they had different seasons "
                "or audiences, so each lift comes from that logger's own rows."
            )
            lifts, warnings = replace(lifts, apart=True), [Notice(periods.PERIODS_DIFFER, message), *warnings]
        exact, question = self.unexplored_column is not None, self.question
        judge = Judge(
            lifts,
            question,
            log.loggers.tolist(),
            when.retired,
            exact,
            log.roles.reward.sign,
            question.confidence,
        )
        return Case(
            subject.name,
            judge,
            self.estimators(subject.target),
            warnings,
            findings.histograms[name],
            findings.periods,
            findings.outcomes,
            About.of(log),
            self.choices if log.space.is_plain else None,
            self._assumes(subject.target),
        )

    def cases(self) -> list[Case]:
        """A second pass replays the loggers whose own rows cannot judge some subject, if the log can."""
        for target in self.targets:
            self.estimators(target)
        findings = self._measure([])
        when, experiment = (
            periods.periods_of(self.log, self.sample, findings.schedule),
            is_experiment(self.sample, self.log.space),
        )
        cases = [self._case(name, findings, when, experiment) for name in self.subjects]
        unable = np.flatnonzero(np.any([case.judge.lifts.unable for case in cases], axis=0))
        if len(unable) and self.log.reader.shares is not None:
            findings = self._measure(unable[np.argsort(-findings.sums.rows[unable])[:MOST_REPLAYED]].tolist())
            cases = [self._case(name, findings, when, experiment) for name in self.subjects]
        return cases
