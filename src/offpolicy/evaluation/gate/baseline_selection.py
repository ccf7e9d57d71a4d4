"""Select the baselines that a policy must beat, and the hardest of them, which its result reports."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Bools
from offpolicy.evaluation import baselines
from offpolicy.evaluation.baselines import AGAINST, UNEXPLORED, Baseline
from offpolicy.evaluation.diagnostics.propensities import ROUNDING_TOLERANCE
from offpolicy.evaluation.estimators.estimates import SIGNIFICANT_Z, Estimate
from offpolicy.evaluation.estimators.overlap import is_supported
from offpolicy.evaluation.gate.lifts import LiftTest, LiftTester
from offpolicy.evaluation.gate.requirements import satisfaction
from offpolicy.evaluation.gate.spending import Spending
from offpolicy.evaluation.results import Requirement
from offpolicy.evaluation.sums import Term
from offpolicy.evaluation.targets import NamedPolicy

MOSTLY_GREEDY_SHARE = 0.75
"""A logger that takes its most probable action at least this often is a rule with some exploration. One that
takes it less often is an uneven A/B test, and settling on that action is a change like any other."""
MAX_MEAN_WEIGHT_ERROR = 0.05
"""A mean weight near 1 shows that no context is missed only if its standard error is at most this."""


@dataclass(frozen=True, eq=False)
class BaselineSelection:
    """The baselines of one policy, each with the test of the policy against it. Tests are made on demand.

    Attributes:
        tester: The tester of the policy's lifts.
        logger_names: The names of the log's loggers.
        against: The baseline that the user named, as in `EvaluationConfig`. With None, the policy must beat
            every logger in use.
        knows_unexplored: Whether each logger without its exploration is known exactly, as from a journal.
        spending: The costs and the budget, if the actions have costs.
    """

    tester: LiftTester
    logger_names: list[str]
    against: NamedPolicy | str | None
    knows_unexplored: bool
    spending: Spending | None

    @cached_property
    def present_loggers(self) -> Bools:
        """Which loggers wrote any of the rows that were summed, with shape (loggers,)."""
        sums = self.tester.builder.sums
        return np.bincount(sums.design.cells.logger, sums.rows, len(self.logger_names)) > 0

    @property
    def _other_loggers(self) -> Bools:
        """The present loggers other than the policy itself, or all of them if that leaves none."""
        subject = self.tester.builder.subject
        others = self.present_loggers & ~subject.loggers if subject.is_logged else self.present_loggers
        return others if others.any() else self.present_loggers

    @cached_property
    def _required_baselines(self) -> list[Baseline]:
        """The baselines to beat: the one that the user named, or else the loggers in use."""
        names = self.logger_names
        if isinstance(self.against, NamedPolicy):
            return [baselines.of_policy(self.against.name, AGAINST, len(names))]
        if self.against in names:
            return [baselines.of_logger(names, names.index(self.against))]
        if self.against is not None:
            return [baselines.of_whole_log(names)]
        return baselines.in_use(self.tester.builder.sums.design, names, self._other_loggers)

    @property
    def retired_loggers(self) -> list[int]:
        """The codes of the other loggers that are not a required baseline by themselves."""
        is_retired = self._other_loggers.copy()
        for baseline in self._required_baselines:
            if baseline.side.loggers.sum() == 1:
                is_retired &= ~baseline.side.loggers
        return [int(code) for code in np.flatnonzero(is_retired)]

    @cached_property
    def logger_tests(self) -> dict[int, LiftTest]:
        """The test against each present logger as it ran, by the logger's code."""
        codes = np.flatnonzero(self.present_loggers).tolist()
        return {code: self.tester.test(baselines.of_logger(self.logger_names, code)) for code in codes}

    @cached_property
    def required_tests(self) -> list[LiftTest]:
        """The test against each required baseline. One that the user did not name is kept to the budget."""
        tests = []
        for baseline in self._required_baselines:
            within_budget = self.test_within_budget(baseline) if self.against is None else None
            tests.append(within_budget or self._test_as_it_ran(baseline))
        return tests

    @cached_property
    def unexplored_tests(self) -> list[LiftTest]:
        """The test against each required logger without its exploration, where the log shows that."""
        names_many_loggers = self.against is not None and self._required_baselines[0].side.loggers.sum() > 1
        if names_many_loggers:  # the whole log, or another policy
            return []
        loggers = [test.baseline for test in self.required_tests if test.baseline.funded_share == 1]
        return list(filter(None, map(self._test_without_exploration, loggers)))

    @cached_property
    def hardest(self) -> LiftTest:
        """The test against the result's baseline: the named one, or else the one that is hardest to beat.

        A logger without its exploration is that baseline only if nothing else stands in the policy's way.
        """
        hardest = _least_satisfied(self.required_tests)
        failed_unexplored = [test for test in self.unexplored_tests if not test.passes]
        if failed_unexplored and hardest.passes and self.against is None:
            return _least_satisfied(failed_unexplored)
        return hardest

    def test_within_budget(self, logger: Baseline) -> LiftTest | None:
        """Test against a logger cut back to the budget, or return None if it keeps to the budget already."""
        funded_share = self.spending.affordable_share(logger) if self.spending else 1.0
        return None if funded_share == 1 else self.tester.test(logger.cut_back(funded_share))

    def _test_as_it_ran(self, baseline: Baseline) -> LiftTest:
        """Test against a baseline, reusing `logger_tests` if it is a single logger."""
        side = baseline.side
        is_one_logger = side.is_logged and side.loggers.sum() == 1
        known = self.logger_tests.get(int(side.loggers.argmax())) if is_one_logger else None
        return known or self.tester.test(baseline)

    def _test_without_exploration(self, logger: Baseline) -> LiftTest | None:
        """Test against a logger's greedy policy, since merely not exploring is no improvement.

        There is no such test if that policy is not known, or if the policy under evaluation is that policy
        and the logger was an uneven A/B test.
        """
        greedy = self._greedy_estimate(logger)
        if greedy is None:
            return None
        test = self.tester.test(logger.without_exploration())
        if test.contrast is None or not test.contrast.is_same_policy:
            return test
        greedy_share = greedy.effective_rows / greedy.sums.rows[greedy.factors > 0].sum()
        if self.knows_unexplored or greedy_share >= MOSTLY_GREEDY_SHARE:
            return replace(test, requirement=Requirement("do-not-ship", "only-unexplored", test.comparison))
        return None

    def _greedy_estimate(self, logger: Baseline) -> Estimate | None:
        """Estimate a logger without its exploration, on its own rows.

        It is None if the logger did not explore, or if some contexts have no action with a propensity above
        one half. A mean weight short of 1 shows the latter.
        """
        builder = self.tester.builder
        was_measured = Term("weight", UNEXPLORED) in builder.sums.columns
        if not was_measured or builder.subject.is_logged or not logger.side.is_logged:
            return None
        contrast = replace(builder, subject=logger.without_exploration().side).against(logger)
        if contrast is None or not is_supported(contrast.target) or contrast.is_same_policy:
            return None
        unseen = contrast.target.unseen
        covers_every_context = (
            unseen.standard_error <= MAX_MEAN_WEIGHT_ERROR
            and abs(unseen.share) <= SIGNIFICANT_Z * unseen.standard_error + ROUNDING_TOLERANCE
        )
        return contrast.target if self.knows_unexplored or covers_every_context else None


def _least_satisfied(tests: list[LiftTest]) -> LiftTest:
    return min(tests, key=lambda test: satisfaction(test.requirement))
