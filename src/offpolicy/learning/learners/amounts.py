"""Amounts: a normal curve around the best amount under a reward model that is smoothed along the range."""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.actions.amounts import STEPS, Amount
from offpolicy.actions.choice import softmax
from offpolicy.data.arrays import Floats
from offpolicy.learning import behaviour
from offpolicy.learning.learner import rounded
from offpolicy.learning.learners.blend import BlendedRewards
from offpolicy.learning.problems.features import FeatureProblem
from offpolicy.learning.results import LearnedPolicy, unraced
from offpolicy.learning.tables import Tables
from offpolicy.learning.validation import mean_and_error
from offpolicy.policies.amounts import AmountScorer, best_scores
from offpolicy.policies.policy import StochasticPolicy

SMOOTHINGS = (1 / 16, 1 / 32, 1 / 10)
WIDTHS = (1 / 64, 1 / 45, 1 / 32, 1 / 22, 1 / 16, 1 / 8)
"""Shares of the range. The first smoothing is the usual one, which another must beat by a standard error."""
JUDGED_WIDTH = 1 / 22
"""At which smoothings are compared."""
JUDGED_CELLS = 400_000


@dataclass(frozen=True)
class Amounts:
    problem: FeatureProblem
    learner: BlendedRewards

    def _shape(self, first: int, last: int) -> tuple[float, float]:
        """The smoothing and the width, by doubly robust value on rows that the models did not see.

        Narrow draws earn more, and leave fewer rows to judge them; so a width's value is lowered by the
        standard error that its test would have.
        """
        tables = Tables(self.problem, JUDGED_CELLS)
        data, rows = tables.data, np.arange(len(tables.data))
        errors = (data.reward - tables.rewards[rows, data.action]) / data.denominator

        def values(smoothing: float, width: float) -> Floats:
            chances = softmax(best_scores(tables.rewards, smoothing, width, first, last))[0]
            return np.asarray((chances * tables.rewards).sum(axis=1) + chances[rows, data.action] * errors)

        def lead(smoothing: float) -> float:
            gain, error = mean_and_error(
                values(smoothing, JUDGED_WIDTH) - values(SMOOTHINGS[0], JUDGED_WIDTH), data.weight, data.unit
            )
            return gain - error

        smoothing = max(SMOOTHINGS, key=lead)
        scarcity = np.sqrt(len(rows) / (self.problem.job.test_rows or len(self.problem.data)))

        def worth(width: float) -> float:
            value, error = mean_and_error(values(smoothing, width), data.weight, data.unit)
            return float(value - scarcity * error)

        return smoothing, max(WIDTHS, key=worth)

    def run(self) -> LearnedPolicy:
        problem, job, space = self.problem, self.problem.job, self.problem.data.space
        assert isinstance(space, Amount)
        steps = problem.data.action[problem.data.action < STEPS]
        first, last = (int(steps.min()), int(steps.max())) if len(steps) else (0, STEPS - 1)
        (settings,), (smoothing, width) = self.learner.entrants(), self._shape(first, last)
        fit = self.learner.refit(settings)
        greedy = problem.as_learned(fit, 1.0)
        scorer = AmountScorer(problem.scorer(fit.rewards), smoothing, width, first, last)
        policy = StochasticPolicy(greedy.policy.schema, space, scorer)
        does = replace(
            behaviour.describe(policy, job.rows, job.request.seed), features=greedy.behaviour.features
        )
        shape = {"smoothing": smoothing, "width": width}
        shown = self.learner.shown(settings) | {
            name: rounded(share * (space.high - space.low)) for name, share in shape.items()
        }
        description = (
            f"draws with a standard deviation of {shown['width']:g} around the best amount under a reward "
            "model"
        )
        return unraced(
            replace(greedy, policy=policy, behaviour=does), self.learner.name, description, shown, fit.notices
        )
