"""A linear imitation of the best logger, which a low temperature then sharpens."""

from dataclasses import dataclass, replace

from offpolicy.learning.features.data import FeatureData
from offpolicy.learning.features.imitation import LoggerImitation
from offpolicy.learning.features.learner import FeatureLearner
from offpolicy.learning.learner import Configuration, Fit
from offpolicy.learning.settings import LearnerSettings
from offpolicy.models.scoring.model import Model


@dataclass(frozen=True)
class CloneSettings(LearnerSettings):
    """The name of the logger that is imitated. It is there to be shown, and is not tuned."""

    logger: str


class Clone(FeatureLearner[CloneSettings]):
    """Behaviour cloning. It wins where a good logger lost reward only by exploring."""

    name = "clone"
    description = "a sharpened copy of the best logger"

    @classmethod
    def suits(cls, data: FeatureData) -> bool:
        """Say whether the best logger looks at the context. Otherwise its clone is a single action."""
        return LoggerImitation(data).logger_uses_context

    def candidates(self) -> list[Configuration[CloneSettings]]:
        """Return the one configuration, which has nothing to tune but its temperature."""
        return [Configuration(CloneSettings(self.job.log.loggers[self.problem.imitation.best_logger]))]

    def fit(self, fold: int | None, settings: CloneSettings, start: Fit[Model] | None) -> Fit[Model]:
        """Return the problem's imitation of the best logger's rows outside this fold."""
        fit = self.problem.imitation.fit(fold)
        return replace(fit, notices=self.data.sampling_notices("the same rows"))
