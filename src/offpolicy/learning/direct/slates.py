"""The learner for slates."""

from dataclasses import replace

from offpolicy.learning.direct.adapted import AdaptedDirectLearner
from offpolicy.learning.direct.blend import BlendSettings
from offpolicy.learning.features.data import FeatureData
from offpolicy.learning.learner import GREEDY_TEMPERATURE, Configuration, Fit
from offpolicy.models.scoring.model import Model


class SlateLearner(AdaptedDirectLearner[BlendSettings]):
    """Fills each position with the best item that is left, under a reward model that knows the position.

    Policy search learns only a first choice, and not a ranking, so no other learner is tried on slates.
    """

    @classmethod
    def suits(cls, data: FeatureData) -> bool:
        """Say whether the log's rows are the positions of slates."""
        return data.rows.space.is_slate

    def candidates(self) -> list[Configuration[BlendSettings]]:
        """Return the one configuration, which is greedy and has nothing to tune."""
        return [Configuration(self.direct.blend_settings(), is_final=True, temperatures=[GREEDY_TEMPERATURE])]

    def fit(self, fold: int | None, settings: BlendSettings, start: Fit[Model] | None) -> Fit[Model]:
        """Fit as the direct learner does. The position is one of its features."""
        fit = self.direct.fit(fold, settings, start)
        return replace(fit, description=f"{self.direct.description}, for each position")
