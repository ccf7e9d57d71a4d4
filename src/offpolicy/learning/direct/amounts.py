"""The learner for amounts, such as prices or doses."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offpolicy.actions.amounts import STEPS, Amount
from offpolicy.actions.choice import softmax
from offpolicy.data.arrays import Floats
from offpolicy.learning import behaviour
from offpolicy.learning.direct.adapted import AdaptedDirectLearner
from offpolicy.learning.direct.blend import BlendSettings
from offpolicy.learning.direct.tables import ActionTables
from offpolicy.learning.estimates import doubly_robust_rows, mean_and_error
from offpolicy.learning.features.data import FeatureData
from offpolicy.learning.learner import Configuration, Fit
from offpolicy.learning.settings import rounded
from offpolicy.models.scoring.model import Model
from offpolicy.policies.amounts import AmountScorer, best_scores
from offpolicy.policies.policy import StochasticPolicy

SMOOTHINGS = (1 / 16, 1 / 32, 1 / 10)
"""The bandwidths to try, as shares of the range. Another must beat the first by a standard error."""
WIDTHS = (1 / 64, 1 / 45, 1 / 32, 1 / 22, 1 / 16, 1 / 8)
"""The standard deviations of the draws to try, as shares of the range."""
COMPARED_WIDTH = 1 / 22
"""The width at which the smoothings are compared."""
COMPARED_CELLS = 400_000
"""The most rows × steps of the range on which smoothings and widths are compared."""


@dataclass(frozen=True)
class AmountSettings(BlendSettings):
    """The reward model, and the shape of the policy that is built on it.

    Attributes:
        smoothing: The bandwidth with which predicted rewards are smoothed, as a share of the range.
        width: The standard deviation of the draws, as a share of the range.
        span: The length of the range, in the user's unit.
    """

    smoothing: float
    width: float
    span: float

    def shown(self) -> dict[str, Any]:
        """Return the blend's weights, and the smoothing and the width in the user's unit."""
        shape = {"smoothing": rounded(self.smoothing * self.span), "width": rounded(self.width * self.span)}
        return super().shown() | shape


class AmountLearner(AdaptedDirectLearner[AmountSettings]):
    """Draws from a normal curve around the best amount under a reward model, smoothed along the range."""

    @classmethod
    def suits(cls, data: FeatureData) -> bool:
        """Say whether the log's actions are amounts."""
        return data.rows.space.is_continuous

    def candidates(self) -> list[Configuration[AmountSettings]]:
        """Return the one configuration, whose shape is chosen here from the cross-fitted rewards."""
        space = self.data.rows.space
        assert isinstance(space, Amount)
        rewards = self.direct.blend_settings().rewards
        smoothing, width = self._best_shape()
        settings = AmountSettings(rewards, smoothing=smoothing, width=width, span=space.high - space.low)
        return [Configuration(settings, is_final=True, temperatures=[])]

    def fit(self, fold: int | None, settings: AmountSettings, start: Fit[Model] | None) -> Fit[Model]:
        """Refit the reward model, and package the policy that draws around its best amount."""
        assert fold is None, "A lone final configuration is never validated."
        job = self.job
        packager = self.problem.packager
        fit = self.direct.fit(None, settings, start)
        greedy = packager.package(fit.model, 1.0, fit.reward_model)
        scorer = AmountScorer(
            packager.scorer(fit.reward_model), settings.smoothing, settings.width, *self._logged_steps()
        )
        policy = StochasticPolicy(greedy.policy.schema, self.data.rows.space, scorer)
        described = behaviour.describe(policy, job.rows, job.request.seed, greedy.behaviour.features)
        description = (
            f"draws with a standard deviation of {settings.shown()['width']:g} around the best amount under "
            "a reward model"
        )
        packaged = replace(greedy, policy=policy, behaviour=described)
        return replace(fit, description=description, packaged=packaged)

    def _logged_steps(self) -> tuple[int, int]:
        """Return the first and the last step of the range that the log tried, apart from exact amounts."""
        action = self.data.rows.action
        steps = action[action < STEPS]
        if not len(steps):
            return 0, STEPS - 1
        return int(steps.min()), int(steps.max())

    def _best_shape(self) -> tuple[float, float]:
        """Choose the smoothing and then the width, by doubly robust value under the cross-fitted rewards.

        Narrow draws earn more, but leave fewer rows to judge them. So a width's value is lowered by the
        standard error that its test would have.
        """
        tables = ActionTables(self.problem, COMPARED_CELLS)
        rows = tables.encoded
        first, last = self._logged_steps()

        def row_values(smoothing: float, width: float) -> Floats:
            probabilities = softmax(best_scores(tables.rewards, smoothing, width, first, last))[0]
            return doubly_robust_rows(
                expected=(probabilities * tables.rewards).sum(axis=1),
                importance_weight=tables.at_logged(probabilities) / rows.denominator,
                residual=rows.reward - tables.at_logged(tables.rewards),
            )

        def sure_gain(smoothing: float) -> float:
            gains = row_values(smoothing, COMPARED_WIDTH) - row_values(SMOOTHINGS[0], COMPARED_WIDTH)
            gain, error = mean_and_error(gains, rows.weight, rows.unit)
            return gain - error

        smoothing = max(SMOOTHINGS, key=sure_gain)
        test_error_ratio = np.sqrt(len(rows) / (self.job.test_rows or len(self.data.rows)))

        def sure_value(width: float) -> float:
            value, error = mean_and_error(row_values(smoothing, width), rows.weight, rows.unit)
            return float(value - test_error_ratio * error)

        return smoothing, max(WIDTHS, key=sure_value)
