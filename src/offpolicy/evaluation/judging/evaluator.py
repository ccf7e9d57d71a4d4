"""One evaluation, of one policy or several: set up the pass, make it, and hand each policy to its judge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from offpolicy.actions.amounts import RULE_WIDTH, Amount
from offpolicy.data.hashing import uniform
from offpolicy.data.notices import Notice
from offpolicy.data.sources.base import key
from offpolicy.data.workers import Progress, Threads, silent
from offpolicy.evaluation.baselines import AT_RANDOM, CHEAPEST, UNEXPLORED, Side
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.contrasts import LEAST_GAIN, Contrasts
from offpolicy.evaluation.diagnostics import leaks
from offpolicy.evaluation.diagnostics.propensities import adaptive_actions, is_experiment, unlogged_share
from offpolicy.evaluation.diagnostics.rounding import rounding_error
from offpolicy.evaluation.estimators.estimates import LOGGED, TARGET, Support
from offpolicy.evaluation.estimators.formulas import ESTIMATORS, SNIPS, TAMED
from offpolicy.evaluation.gate.judge import Judge
from offpolicy.evaluation.gate.requirements import OWN_LOG
from offpolicy.evaluation.gate.spending import Spending
from offpolicy.evaluation.intervals.tails import with_tails
from offpolicy.evaluation.judging.case import Case
from offpolicy.evaluation.judging.choices import choices_of
from offpolicy.evaluation.judging.disagreement import disagreement
from offpolicy.evaluation.measuring.measure import COST, Findings, Measure, Tried
from offpolicy.evaluation.measuring.reward_model import Control
from offpolicy.evaluation.measuring.segments import Segmenting
from offpolicy.evaluation.measuring.selection import headline_estimator, listed_estimators
from offpolicy.evaluation.measuring.study import Study, unexplored_column
from offpolicy.evaluation.results import LogDescription, SampledChoices
from offpolicy.evaluation.slate_weights import ASSUMPTIONS, SlateWeights, slate_weights
from offpolicy.evaluation.targets import (
    FAVOURITE,
    Favourite,
    LoggerTarget,
    NamedPolicy,
    PiecewiseTarget,
    PolicyTarget,
    ProbabilityTarget,
    Target,
    cheapest,
    dealt_at_random,
    one_sided,
)
from offpolicy.logs.checks.fingerprint import Traces
from offpolicy.logs.columns.roles import OUTCOME, PROBABILITY_OF
from offpolicy.logs.loading.reading import UNSTEADY
from offpolicy.logs.log import LogData

MOSTLY_FAVOURED = 0.7
"""The share of a sample's contexts that must seem to have a favourite, for the whole log to be asked."""


def prepare_study(
    log: LogData,
    subjects: Sequence[NamedPolicy],
    config: EvaluationConfig,
    threads: Threads,
    progress: Progress = silent,
    judged_share: float = 1.0,
) -> Study:
    """Make a log ready to judge these subjects, on all its rows or on this share of the latest."""
    targets = [*(subject.target for subject in subjects), *config.baselines.values()]
    return Study.of(log, (target.need for target in targets), config.seed, judged_share).with_propensities(
        threads, progress
    )


def measure_policies(
    study: Study,
    subjects: Sequence[NamedPolicy],
    config: EvaluationConfig,
    threads: Threads,
    progress: Progress = silent,
    background: Study | None = None,
    early: Findings | None = None,
) -> list[Case]:
    """Measure the subjects in one pass, and return a case for each, in their order.

    `background` is a larger log that these rows are part of, for the reward model and the warnings. `early`
    are the findings of a pass over the log's preview, which spare another if they fit the log's design.
    """
    notices = (background or study).notices
    if background is None:  # to a verdict alone, a column that differs within slates is mere noise
        notices = [notice for notice in notices if notice.code != UNSTEADY]
    if config.costs is not None:
        study = study.following(config.costs.taken_off(study.log))
        background = background and background.following(config.costs.taken_off(background.log))
    first = next((k for k, subject in enumerate(subjects) if subject.target.has_full_distribution), 0)
    keyed = {TARGET if k == first else f"candidate {k}": subject for k, subject in enumerate(subjects)}
    return Evaluator(study, background or study, keyed, config, threads, progress).cases(notices, early)


def early_findings(
    study: Study, subject: NamedPolicy, config: EvaluationConfig, threads: Threads, progress: Progress
) -> Findings | None:
    """Make the pass over the preview of a log, which checks its rows on the way."""
    return Evaluator(study, study, {TARGET: subject}, config, threads, progress).make_pass()


@dataclass(frozen=True)
class Evaluator:
    """Sets up the pass over a log, and makes it."""

    study: Study
    background: Study
    subjects: Mapping[str, NamedPolicy]
    """By their names among the terms."""
    config: EvaluationConfig
    threads: Threads
    progress: Progress

    @property
    def targets(self) -> dict[str, Target]:
        """Return the subjects' policies, by their names among the terms."""
        return {name: subject.target for name, subject in self.subjects.items()}

    @cached_property
    def baselines(self) -> dict[str, Target]:
        """Return every policy that a baseline may be made of, and the smoothings of rules for amounts."""
        log, found = self.study.log, self.config.baselines
        for name, target in (self.targets | found).items():
            found |= one_sided(name, target, log.space)
        if (costs := self.config.costs) is not None and costs.budget is not None:
            costs.insist_affordable(costs.least(self.study.sample, log.space))
            found[CHEAPEST] = cheapest(log, costs)
            if self.choices:
                found[AT_RANDOM] = dealt_at_random(log, self.choices.rows, self.choices.marginals)
        if column := unexplored_column(log):
            found[UNEXPLORED] = ProbabilityTarget(PROBABILITY_OF + column)
        elif self._may_have_favourites():
            found[UNEXPLORED] = Favourite()
        return found

    def _may_have_favourites(self) -> bool:
        rows, log = self.study.sample, self.study.log
        if log.space.is_continuous:  # a density has no favourite
            return False
        standing_for = np.where(rows.propensity > FAVOURITE, rows.weight / rows.propensity, 0)
        favoured, sizes = (np.bincount(rows.logger, values) for values in (standing_for, rows.weight))
        return bool((favoured > MOSTLY_FAVOURED * sizes).any())

    @cached_property
    def choices(self) -> SampledChoices | None:
        """Return what a lone policy does, if it is known whole."""
        log, (target, *others) = self.study.log, self.targets.values()
        if (
            others
            or not target.has_full_distribution
            or (log.space.is_enumerable and not log.space.is_single_choice)
        ):
            return None
        return choices_of(target, self.study.settled_sample, log)

    @cached_property
    def slates(self) -> SlateWeights | None:
        """Return how a slate's rows are weighed, in a log of slates."""
        asked = self.config.estimator if self.config.estimator in ASSUMPTIONS else None
        return slate_weights(self.study.log, self.background.sample, asked, self.targets | self.baselines)

    @property
    def is_blind(self) -> bool:
        """Say whether the reward model must look at the context alone.

        In a slate, what it expects of one policy depends on the logged items above, and so is no control
        variate for another.
        """
        if self.slates is None:
            return not self.targets[TARGET].has_full_distribution
        every = (self.targets | self.baselines).values()
        return not (self.slates.allows_model and all(policy.has_full_distribution for policy in every))

    def _estimators(self, target: Target) -> list[str]:
        return listed_estimators(self.study.log, target, self.config, not self.is_blind)

    def _control(self) -> Control | None:
        """Fit the reward model, without the features that may follow from the action."""
        log, rows, sample = self.background.log, self.background.settled_sample, self.study.sample
        names = [name for target in self.targets.values() for name in self._estimators(target)]
        has_inputs = not self.is_blind or log.kinds or log.has_items or log.space.is_slate
        if not has_inputs or not any(ESTIMATORS[name].modelled for name in names):
            return None
        self.progress("Fitting a reward model")
        unfit = leaks.outcomes_among(rows, log.kinds)
        if log.kinds and not log.roles.estimates_propensity:
            draws = uniform(sample.contexts.number, 0)
            policies = [target for target in self.targets.values() if not isinstance(target, LoggerTarget)]
            unfit += leaks.about_the_action(
                sample, log.kinds, [own.probabilities(sample, draws)[0] for own in policies]
            )
        kinds = {name: kind for name, kind in log.kinds.items() if name not in unfit}
        control = Control.fit(log, rows, kinds, self.is_blind, self.config, self.threads)
        explains = control.residuals.var() < (1 - LEAST_GAIN / 2) * rows.reward.var()
        return control if explains or not control.blind else None

    @property
    def _pivot(self) -> float:
        return self.study.log.whole.reward / self.study.log.whole.weight

    def make_pass(self) -> Findings | None:
        """Sum the terms of every row."""
        log, tame = self.study.log, TAMED.get(self.config.formula)
        knows_untried = any(
            policy.has_full_distribution for policy in (self.targets | self.baselines).values()
        )
        measure = Measure(
            self.study.design,
            self.subjects,
            self.baselines,
            self._pivot,
            self.config.seed,
            self._control(),
            Tried.of(log) if knows_untried and not self.slates else None,
            tame and partial(tame, rows=log.whole.rows),
            self.config.costs,
            self.slates,
            rounding_error(self.background.log, self.background.sample),
        )
        self.progress("Judging")
        return log.total(measure, measure.need)

    def _findings(self, early: Findings | None) -> Findings:
        design = self.study.design
        findings = early.under(design) if early and design.sums_like(early.sums.design) else self.make_pass()
        assert findings is not None
        sample = self.background.sample
        outcomes = {
            role: sums if role == COST else with_tails(sums, sample, sample.outcomes[role])
            for role, sums in findings.outcomes.items()
        }
        return replace(findings, sums=with_tails(findings.sums, sample, sample.reward), outcomes=outcomes)

    def cases(self, notices: list[Notice], early: Findings | None) -> list[Case]:
        """Make the pass, and return a case for each subject. `notices` are the warnings about the log."""
        findings = self._findings(early)
        contrasts = {name: self._contrasts(name, findings) for name in self.subjects}
        if differing := disagreement(list(contrasts.values())):
            design = replace(self.study.design, cells=self.study.design.cells.with_loggers_apart())
            findings = findings.under(design)
            contrasts = {name: self._contrasts(name, findings) for name in self.subjects}
        return [self._case(name, findings, own, [*differing, *notices]) for name, own in contrasts.items()]

    @cached_property
    def _is_experiment(self) -> bool:
        return is_experiment(self.study.sample, self.study.log.space)

    def _ceilings(self, name: str) -> dict[str, float]:
        """Return the most that a policy can put on what was never tried, where the design shows that."""
        target, sample = self.targets[name], self.study.sample
        if self.slates:
            return self.slates.ceilings(name, target, sample)
        shares_draws = any(unit.shares_draws for unit in self.study.design.units)
        if (
            not shares_draws
            or not self.study.log.space.is_single_choice
            or sample.contexts.eligible is not None
        ):
            return {}
        return {
            name: unlogged_share(sample, target.probabilities(sample, uniform(sample.contexts.number, 0))[0])
        }

    def _contrasts(self, name: str, findings: Findings) -> Contrasts:
        log, target, design = self.study.log, self.targets[name], findings.sums.design
        loggers, estimator = np.arange(len(log.loggers)), headline_estimator(log, design, self.config)
        is_arm = isinstance(target, LoggerTarget)
        return Contrasts(
            findings.sums,
            Side(LOGGED, loggers == target.code)
            if isinstance(target, LoggerTarget)
            else Side(name, loggers >= 0),
            replace(SNIPS, weighing=estimator.weighing) if is_arm else estimator,
            design.cells.is_settled,
            self.config.formula != "auto",
            log.roles.estimates_propensity,
            Support(self._is_experiment, self._ceilings(name)),
            design.daily_variance,
        )

    @cached_property
    def _adaptive_actions(self) -> int:
        study = self.background
        return 1 if study.log.roles.estimates_propensity else adaptive_actions(study.sample, study.design)

    def _case(self, name: str, findings: Findings, contrasts: Contrasts, notices: list[Notice]) -> Case:
        log, subject, config = self.study.log, self.subjects[name], self.config
        # A bandit has tried every action as its winner, unless the policy is known to be from elsewhere.
        may_be_its_winner = subject.fingerprint is None and not isinstance(
            subject.target, LoggerTarget | PiecewiseTarget
        )
        judge = Judge(
            contrasts,
            config,
            log.loggers.tolist(),
            log.roles.reward.sign,
            config.confidence / (self._adaptive_actions if may_be_its_winner else 1),
            unexplored_column(log) is not None,
            Spending(findings.outcomes[COST], config.budget) if COST in findings.outcomes else None,
        )
        of_slates = self.slates.notices(name, len(log.roles.positions)) if self.slates else []
        return Case(
            subject.name,
            judge,
            self._estimators(subject.target),
            [*self._warnings(subject, findings.traces.get(name)), *notices, *of_slates],
            {term.denominator: counts for term, counts in findings.histograms.items() if term.policy == name},
            {role.removeprefix(OUTCOME): sums for role, sums in findings.outcomes.items() if role != COST},
            LogDescription.of(log),
            self.choices if log.space.is_single_choice else None,
            self._assumes(name),
            Segmenting(findings.sums.design, self.baselines, findings.sums.pivot),
        )

    def _warnings(self, subject: NamedPolicy, traces: Traces | None) -> list[Notice]:
        """Return the warnings about one policy: what it looks at, and what it learned from."""
        study, need = self.background, subject.target.need
        raw = set(map(key, need.raw or ()))
        rows = replace(study.sample, contexts=study.sample.contexts.read_as(need.features))
        used = {**need.features, **{name: kind for name, kind in study.log.kinds.items() if key(name) in raw}}
        found = leaks.leak_notices(rows, used, study.design, study.has_sound_propensities)
        if isinstance(subject.target, PolicyTarget):
            drift = subject.target.policy.scorer.drift(replace(rows.contexts, eligible=None))
            found += [
                Notice(
                    "contexts-changed", message, f'"{name}" is no longer like what the policy learned from.'
                )
                for name, message in drift.items()
            ]
        if subject.fingerprint and traces and subject.fingerprint.recognises(traces):
            message = (
                "The policy learned from this log, so these figures flatter it. "
                "Use the verdict that `learn` gave on its test rows, or judge it on a later log."
            )
            found.append(Notice(OWN_LOG, message))
        return found

    def _assumes(self, name: str) -> str | None:
        """Say what a verdict on slates or amounts takes for granted."""
        target, space = self.targets[name], self.study.log.space
        if self.slates and not isinstance(target, LoggerTarget):
            return f"Figures are for each position. The verdict assumes {self.slates.assumption(name)}."
        if not isinstance(space, Amount):
            return None
        smoothed = (
            " A rule that names one amount is smoothed by a normal curve with a standard deviation of "
            f"{RULE_WIDTH * (space.high - space.low):.3g}, and the lift must hold from below and from above."
        )
        return "The verdict is on amounts as the policy draws them." + smoothed * bool(
            one_sided(name, target, space)
        )
