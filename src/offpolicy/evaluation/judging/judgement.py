"""Build the result of an evaluation from what was measured of one policy."""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.notices import Notice
from offpolicy.evaluation import baselines
from offpolicy.evaluation.baselines import AT_RANDOM, BEST_ACTION, Baseline
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.contrasts import Contrast
from offpolicy.evaluation.estimators.estimates import Estimate
from offpolicy.evaluation.estimators.formulas import ESTIMATOR_NAMES, ESTIMATORS, Estimator
from offpolicy.evaluation.estimators.overlap import overlap_warnings, unsupported_notice
from offpolicy.evaluation.gate.baseline_selection import BaselineSelection
from offpolicy.evaluation.gate.lifts import LiftTest, LiftTester
from offpolicy.evaluation.gate.notices import decision_notices
from offpolicy.evaluation.gate.outcomes import OutcomeEffect, guard_requirement
from offpolicy.evaluation.gate.requirements import deciding_requirement, warning_requirements
from offpolicy.evaluation.gate.reward_requirements import reward_requirements
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.judging.caveats import assumption
from offpolicy.evaluation.judging.policy_set import PolicySet
from offpolicy.evaluation.judging.timeline import timeline
from offpolicy.evaluation.measuring.breakdown import Breakdown
from offpolicy.evaluation.measuring.measure import COST, RATIO, BatchMeasurer, Measurements
from offpolicy.evaluation.results import (
    Comparison,
    Details,
    Diagnostics,
    EvaluationResult,
    LogDescription,
    LoggerComparison,
    Requirement,
)
from offpolicy.evaluation.sums import Sums, Term
from offpolicy.logs.columns.roles import OUTCOME

AT_RANDOM_NAME = "the same labels at random"
"""The name that results give to the `AT_RANDOM` policy."""


@dataclass(frozen=True)
class MeasuredPolicy:
    """One policy after the pass over the log, whose result is still to be built.

    The two steps are separate because a leaderboard picks one confidence and one baseline for all its
    policies in between.

    Attributes:
        key: The policy's key.
        policies: All the policies of the pass.
        measurements: What the pass collected.
        selection: The policy's baselines, and its tests against them.
        notices: The warnings that depend on neither the estimate nor the baseline.
    """

    key: str
    policies: PolicySet
    measurements: Measurements
    selection: BaselineSelection
    notices: list[Notice]

    @property
    def name(self) -> str:
        """The name that results give the policy."""
        return self.policies.subjects[self.key].name

    @property
    def config(self) -> EvaluationConfig:
        """The options of the evaluation."""
        return self.policies.config

    @property
    def sums(self) -> Sums:
        """The sums of the reward."""
        return self.measurements.sums

    @property
    def measurer(self) -> BatchMeasurer:
        """The function that summed the rows."""
        assert self.measurements.measurer is not None
        return self.measurements.measurer

    @property
    def tester(self) -> LiftTester:
        """The tester of the policy's lifts."""
        return self.selection.tester

    def with_confidence(self, confidence: Confidence) -> "MeasuredPolicy":
        """Return the policy to be tested at this confidence, unless its own is stricter."""
        stricter = min(confidence, self.tester.confidence, key=lambda candidate: candidate.error_rate)
        tester = replace(self.tester, confidence=stricter)
        return replace(self, selection=replace(self.selection, tester=tester))

    def test_against(self, baseline: Baseline | None) -> LiftTest:
        """Test the policy against a baseline or, for None, against its hardest one."""
        return self.selection.hardest if baseline is None else self.tester.test(baseline)

    def judgement(self, baseline: Baseline | None = None) -> EvaluationResult:
        """Build the result, with its lift over `baseline` or, by default, over the hardest baseline.

        The decision rests on all the policy's required baselines, whichever one is reported.
        """
        config = self.config
        tester = self.tester
        spending = self.selection.spending
        test = self.test_against(baseline)
        target = test.builder.subject_estimate(test.contrast)

        effects = self.outcome_effects(test)
        guards = [effects[guard.column].test_guard(guard) for guard in config.guards]
        on_reward = reward_requirements(self.selection)
        warnings = [*self._warnings(test, target), *decision_notices(self.selection, test, on_reward)]
        requirements = [*warning_requirements(warnings), *on_reward, *map(guard_requirement, guards)]
        if spending:
            requirements += spending.requirements(target, tester.confidence)
        deciding = deciding_requirement(requirements)

        estimator = _estimator_in_effect(target) if config.estimator == "auto" else config.estimator
        estimates = self._textbook_estimates(estimator, target)
        details = self._details(test, target, requirements, estimates)
        design = self.sums.design
        best_action = config.best_action
        return EvaluationResult(
            rows=int(self.sums.rows[design.cells.is_settled].sum()),
            design=details.about.design,
            estimator=estimator,
            level=config.level,
            value=tester.user_value(target.value),
            interval=tester.user_interval(target),
            logged_value=tester.user_value(Estimate.of_settled_rows(self.sums).value) or 0.0,
            baseline=test.baseline.name,
            lift=test.comparison.lift,
            lift_interval=test.comparison.lift_interval,
            verdict=test.comparison.verdict,
            decision=deciding.decision,
            effective_rows=target.effective_rows,
            estimates={name: tester.user_value(estimate.value) for name, estimate in estimates.items()},
            loggers=self._logger_comparisons(target),
            against=None if config.against is None else test.comparison,
            best_action=self._comparison_with(BEST_ACTION, best_action.name, test) if best_action else None,
            diagnostics=Diagnostics(
                effective_groups=target.effective_groups,
                largest_share=target.largest_share,
                mean_weight=1 - target.unseen.share,
            ),
            passed=deciding.decision == "ship" if config.require else None,
            warnings=warnings,
            assumes=assumption(self.policies, self.key),
            anytime=config.anytime,
            timeline=timeline(tester, test.baseline) if config.anytime and design.span else None,
            outcomes={column: effect.change for column, effect in effects.items()},
            guards=guards,
            spent=spending.mean_cost(target) if spending else None,
            rival_spent=spending.baseline_cost(test.contrast) if spending else None,
            at_random=self._comparison_with(AT_RANDOM, AT_RANDOM_NAME, test),
            frontier=None,
            by=[],
            _details=details,
        )

    # Below, `test` is the test against the reported baseline, and `target` the policy's estimate in it.

    def outcome_effects(self, test: LiftTest) -> dict[str, OutcomeEffect]:
        """Estimate the effect on each outcome other than the reward, and on each ratio, by its name."""
        confidence = self.tester.confidence
        # Where costs were subtracted, the reward is no longer what its column holds.
        reward_role = None if self._is_net else OUTCOME + self.policies.study.log.roles.columns["reward"]
        effects = {}
        for role, sums in self.measurements.outcomes.items():
            if role == reward_role:
                effects[role.removeprefix(OUTCOME)] = OutcomeEffect.of_reward(self.tester, test)
            elif role in self.measurer.ratios:
                centre = self.measurer.ratios[role].centre
                effects[role.removeprefix(RATIO)] = OutcomeEffect.of_ratio(sums, centre, test, confidence)
            elif role != COST:
                effects[role.removeprefix(OUTCOME)] = OutcomeEffect.of(sums, test, confidence)
        return effects

    @property
    def _is_net(self) -> bool:
        """Whether the actions' costs were subtracted from the rewards."""
        return self.config.costs is not None and self.config.budget is None

    def _warnings(self, test: LiftTest, target: Estimate) -> list[Notice]:
        """Return the warnings about the estimate, then any with other codes, then those about spending."""
        warnings = []
        if target.rows.value:
            unsupported = unsupported_notice(target)
            warnings = [unsupported] if unsupported else overlap_warnings(target)
        codes = {notice.code for notice in warnings}
        warnings += [notice for notice in self.notices if notice.code not in codes]
        if self.selection.spending:
            warnings += self.selection.spending.notices(target, test.baseline, test.contrast)
        return warnings

    def _textbook_estimates(self, headline: str, target: Estimate) -> dict[str, Estimate]:
        """Return the estimate of each listed estimator, by its name. The `headline` is always among them."""
        estimates = {}
        for name in self.policies.estimator_names(self.key):
            estimate = self.tester.builder.textbook_estimate(ESTIMATORS[name])
            repeats_snips = estimate.estimator.formula == "sndr" and not estimate.control_coefficient
            if name == headline or not repeats_snips:
                estimates[name] = estimate
        estimates.setdefault(headline, target)
        return estimates

    def _contrast_with(self, key: str, name: str, test: LiftTest) -> Contrast | None:
        """Contrast the policy with another policy of the pass, on the cells that `test` counts."""
        return test.builder.against(baselines.of_policy(name, key, len(self.selection.logger_names)))

    def _comparison_with(self, key: str, name: str, test: LiftTest) -> Comparison | None:
        """Compare the policy with the one that has this key, or return None if that was not measured."""
        if Term("weight", key) not in self.sums.columns:
            return None
        return self.tester.compare(name, self._contrast_with(key, name, test))

    def _logger_comparisons(self, target: Estimate) -> dict[str, LoggerComparison]:
        """Compare the policy with each logger, and return the comparisons by the logger's name."""
        cells = self.sums.design.cells
        settled_rows = np.bincount(cells.logger, self.sums.rows * cells.is_settled)
        weight_shares = target.logger_shares
        unexplored = {test.baseline.name: test.comparison for test in self.selection.unexplored_tests}
        comparisons = {}
        for code, test in self.selection.logger_tests.items():
            logger = test.baseline
            value = test.comparison.value
            if test.comparison.verdict == "unsupported":  # the logger's own mean is known all the same
                value = self.tester.user_value(self.tester.builder.standalone_estimate(logger.side).value)
            within_budget = self.selection.test_within_budget(logger)
            comparisons[logger.name] = LoggerComparison(
                name=logger.name,
                value=value,
                lift=test.comparison.lift,
                lift_interval=test.comparison.lift_interval,
                verdict=test.comparison.verdict,
                rows=int(settled_rows[code]),
                weight=float(weight_shares[code]),
                unexplored=unexplored.get(logger.without_exploration().name),
                within_budget=within_budget.comparison if within_budget else None,
            )
        return comparisons

    def _details(
        self,
        test: LiftTest,
        target: Estimate,
        requirements: list[Requirement],
        estimates: dict[str, Estimate],
    ) -> Details:
        """Collect what the summary and the report need beyond the public fields."""
        histograms = self.measurements.histograms
        own_histogram = histograms[Term("weight", self.key)]
        histogram = histograms.get(Term("weight", self.key, target.denominator), own_histogram)
        intervals = {name: self.tester.user_interval(estimate) for name, estimate in estimates.items()}
        return Details(
            deciding=deciding_requirement(requirements),
            requirements=requirements,
            in_use=[required.comparison for required in self.selection.required_tests],
            counted_rows=test.rows,
            baseline_requirement=test.requirement,
            target=self.name,
            is_loss=self.tester.sign < 0,
            histogram=tuple(histogram.tolist()),
            estimate_intervals={name: interval for name, interval in intervals.items() if interval},
            seed=self.config.seed,
            about=self._log_description(),
            budget=self.config.budget,
            breakdown=Breakdown(
                study=self.policies.study,
                background=self.policies.background,
                target=self.policies.targets[self.key],
                measurer=self.measurer,
                sums=self.sums,
                factors=target.factors,
                contrast=test.contrast if test.comparison.lift_interval else None,
                confidence=self.tester.confidence,
            ),
            has_faded=test.has_faded,
        )

    def _log_description(self) -> LogDescription:
        """Describe the log, with what the pass showed about its rewards."""
        sums = self.sums
        sign = self.tester.sign
        is_never_negative = min(sign * sums.best.value, -sign * sums.worst.value) >= 0
        return LogDescription.of(
            self.policies.background.log,
            is_rate=is_never_negative and not self._is_net and sums.is_rate,
            is_never_negative=is_never_negative,
            is_net=self._is_net,
            design=sums.design.sentence(self.selection.logger_names),
        )


def _estimator_in_effect(estimate: Estimate) -> str:
    """Return the name of the simplest estimator that gives an estimate made with `auto`.

    `sndr` with no control variate is SNIPS, and loggers are not weighted if no stratum has two of them.
    """
    cells = estimate.sums.design.cells
    is_used = estimate.factors > 0
    strata = cells.stratum[is_used]
    stratum_logger_pairs = set(zip(strata, cells.logger[is_used], strict=True))
    pools_loggers = len(stratum_logger_pairs) > len(set(strata))
    weighting = estimate.estimator.weighting if pools_loggers else "pooled"
    return ESTIMATOR_NAMES[Estimator("sndr" if estimate.control_coefficient else "snips", weighting)]
